//! Where the socket is, and who may open it.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

const FOLDER: &str = "control";
const SOCKET: &str = "socket";

/// The folder keeps other users out, since a socket is open for a moment before it can be given a mode.
pub struct SocketFolder {
    handle: File,
    socket: PathBuf,
}

pub fn socket_path(data_dir: &Path) -> PathBuf {
    data_dir.join(FOLDER).join(SOCKET)
}

impl SocketFolder {
    pub fn open(data_dir: &Path) -> io::Result<Self> {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let handle = rustix::fs::open(data_dir.join(FOLDER), flags, Mode::empty())?.into();
        Ok(Self { handle, socket: socket_path(data_dir) })
    }

    pub fn create(data_dir: &Path) -> io::Result<Self> {
        match DirBuilder::new().mode(0o700).create(data_dir.join(FOLDER)) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
        let folder = Self::open(data_dir)?;
        if folder.handle.metadata()?.uid() != rustix::process::geteuid().as_raw() {
            return Err(io::Error::other("its folder belongs to another user"));
        }
        folder.handle.set_permissions(Permissions::from_mode(0o700))?;
        Ok(folder)
    }

    /// The caller holds the data directory's lock, so a socket that is there already was left by a crash.
    pub fn listen(&self) -> io::Result<UnixListener> {
        self.remove_socket()?;
        let listener = UnixListener::bind_addr(&self.address()?)?;
        fs::set_permissions(&self.socket, Permissions::from_mode(0o600))?;
        Ok(listener)
    }

    /// Who can have put the socket there.
    pub fn owner(&self) -> io::Result<u32> {
        let folder = self.handle.metadata()?;
        if folder.mode() & 0o022 == 0 {
            Ok(folder.uid())
        } else {
            Err(io::Error::other("others can write to its folder"))
        }
    }

    /// If the owner matters, the path is not followed again, since it may lead elsewhere by now.
    pub fn connect(&self, owner: Option<u32>) -> io::Result<UnixStream> {
        match owner {
            None => UnixStream::connect_addr(&self.address()?),
            Some(owner) if owner == self.owner()? => UnixStream::connect_addr(&self.address_by_handle()?),
            Some(_) => Err(io::Error::other("its folder has changed hands")),
        }
    }

    pub fn remove_socket(&self) -> io::Result<()> {
        match fs::remove_file(&self.socket) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }

    /// An address holds only 107 bytes. A longer path is reached through the open folder.
    fn address(&self) -> io::Result<SocketAddr> {
        SocketAddr::from_pathname(&self.socket).or_else(|_| self.address_by_handle())
    }

    fn address_by_handle(&self) -> io::Result<SocketAddr> {
        SocketAddr::from_pathname(format!("/proc/self/fd/{}/{SOCKET}", self.handle.as_raw_fd()))
    }
}
