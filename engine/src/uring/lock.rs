//! Keeping a second process out of a data directory.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// A killed node's rings hold its lock and ports for a moment after the process has gone.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum LockError {
    #[error("the data directory {} is in use by another process", .0.display())]
    InUse(PathBuf),
    #[error("cannot use {} as the data directory: {cause}", path.display())]
    Unusable { path: PathBuf, cause: io::Error },
}

#[derive(Debug)]
pub struct DirectoryLock(File);

impl DirectoryLock {
    /// Creates the directory if it is missing.
    pub fn acquire(path: &Path) -> Result<Self, LockError> {
        let lock = || {
            if !path.is_dir() {
                DirBuilder::new().recursive(true).mode(0o700).create(path)?;
                // Without this a power cut could take the new directory, and all that was confirmed into it.
                for ancestor in path.canonicalize()?.ancestors().skip(1).filter_map(|folder| File::open(folder).ok()) {
                    let _ = ancestor.sync_all();
                }
            }
            let directory = File::open(path)?;
            retry_while_busy(io::ErrorKind::WouldBlock, || Ok(directory.try_lock()?))?;
            Ok(Self(directory))
        };
        lock().map_err(|cause: io::Error| match cause.kind() {
            io::ErrorKind::WouldBlock => LockError::InUse(path.to_owned()),
            _ => LockError::Unusable { path: path.to_owned(), cause },
        })
    }

    pub(super) fn descriptor(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

pub(super) fn retry_while_busy(busy: io::ErrorKind, attempt: impl Fn() -> io::Result<()>) -> io::Result<()> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt() {
            Err(error) if error.kind() == busy && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(5));
            }
            outcome => return outcome,
        }
    }
}
