//! Files through the ring, with direct, synchronous I/O.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;

use io_uring::opcode;
use io_uring::types::Fd;
use segment_format::layout::DISK_BLOCK_BYTES;

use super::ring::Ring;
use crate::seam::{Access, AlignedBytes, Disk, File, Pending};

const HERE: Fd = Fd(libc::AT_FDCWD);

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

impl Ring {
    async fn open_with(&self, path: &Path, flags: i32) -> io::Result<RingFile> {
        let open = |path: &mut CString| {
            opcode::OpenAt::new(HERE, path.as_ptr()).flags(flags | libc::O_CLOEXEC).mode(0o600).build()
        };
        // SAFETY: the entry points at the path only.
        let descriptor = unsafe { self.run(c_path(path)?, open) }.await.0?;
        // SAFETY: the kernel has just made this descriptor, and nothing else knows it.
        Ok(RingFile { ring: Ring::current(), file: Rc::new(unsafe { std::fs::File::from_raw_fd(descriptor as i32) }) })
    }
}

impl Disk for Ring {
    fn open<'a>(&'a self, path: &'a Path, access: Access) -> Pending<'a, Rc<dyn File>> {
        Box::pin(async move {
            let flags = match access {
                Access::Read => libc::O_RDONLY,
                Access::Write => libc::O_RDWR | libc::O_CREAT | libc::O_DSYNC,
            };
            let file = match self.open_with(path, flags | libc::O_DIRECT).await {
                // The file system has no direct I/O. Writes are as durable without it.
                Err(error) if error.raw_os_error() == Some(libc::EINVAL) => self.open_with(path, flags).await,
                opened => opened,
            };
            Ok(Rc::new(file?) as Rc<dyn File>)
        })
    }

    fn write_whole<'a>(&'a self, path: &'a Path, contents: Vec<u8>) -> Pending<'a, ()> {
        Box::pin(async move {
            let file = self.open_with(path, libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC | libc::O_DSYNC).await?;
            file.write_all(0, contents).await.map(drop)
        })
    }

    fn rename<'a>(&'a self, from: &'a Path, to: &'a Path) -> Pending<'a, ()> {
        let rename =
            |(from, to): &mut (CString, CString)| opcode::RenameAt::new(HERE, from.as_ptr(), HERE, to.as_ptr()).build();
        // SAFETY: the entry points at the two paths only.
        Box::pin(async move { unsafe { self.run((c_path(from)?, c_path(to)?), rename) }.await.0.map(drop) })
    }

    fn remove<'a>(&'a self, path: &'a Path) -> Pending<'a, ()> {
        let unlink = |path: &mut CString| opcode::UnlinkAt::new(HERE, path.as_ptr()).build();
        // SAFETY: the entry points at the path only.
        Box::pin(async move { unsafe { self.run(c_path(path)?, unlink) }.await.0.map(drop) })
    }

    fn create_folder<'a>(&'a self, path: &'a Path) -> Pending<'a, ()> {
        Box::pin(async move {
            let create = |path: &mut CString| opcode::MkDirAt::new(HERE, path.as_ptr()).mode(0o700).build();
            // SAFETY: the entry points at the path only.
            match unsafe { self.run(c_path(path)?, create) }.await.0 {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
                _ => Ok(()),
            }
        })
    }

    fn sync_folder<'a>(&'a self, path: &'a Path) -> Pending<'a, ()> {
        Box::pin(async move { self.open_with(path, libc::O_RDONLY | libc::O_DIRECTORY).await?.sync().await })
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        let names = std::fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        let mut names: Vec<String> = names.collect::<io::Result<_>>()?;
        names.sort();
        Ok(names)
    }

    fn free_bytes(&self, folder: &Path) -> io::Result<u64> {
        let figures = rustix::fs::statvfs(folder)?;
        Ok(figures.f_bavail.saturating_mul(figures.f_frsize))
    }
}

struct RingFile {
    ring: Rc<Ring>,
    file: Rc<std::fs::File>,
}

impl RingFile {
    fn descriptor(&self) -> Fd {
        Fd(self.file.as_raw_fd())
    }

    async fn write_all<B: std::ops::Deref<Target = [u8]> + 'static>(&self, offset: u64, mut bytes: B) -> io::Result<B> {
        let mut done = 0;
        while done < bytes.len() {
            let write = |(_, bytes): &mut (_, B)| {
                let rest = &bytes[done..];
                opcode::Write::new(self.descriptor(), rest.as_ptr(), rest.len() as u32)
                    .offset(offset + done as u64)
                    .build()
            };
            // SAFETY: the entry points at `bytes` and the file, both owned by the operation.
            let (written, (_, returned)) = unsafe { self.ring.run((self.file.clone(), bytes), write) }.await;
            match written? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => (done, bytes) = (done + written, returned),
            }
        }
        Ok(bytes)
    }
}

impl File for RingFile {
    fn read_at(&self, offset: u64, length: usize) -> Pending<'_, AlignedBytes> {
        Box::pin(async move {
            let mut bytes = AlignedBytes::with_capacity(length);
            while bytes.len() < length && bytes.len().is_multiple_of(DISK_BLOCK_BYTES) {
                let done = bytes.len();
                let read = |(_, bytes): &mut (_, AlignedBytes)| {
                    let rest = bytes.storage().as_mut_ptr().wrapping_add(done);
                    opcode::Read::new(self.descriptor(), rest, (length - done) as u32)
                        .offset(offset + done as u64)
                        .build()
                };
                // SAFETY: the entry points at the spare capacity of `bytes` and the file, both owned by the operation.
                let (read, (_, returned)) = unsafe { self.ring.run((self.file.clone(), bytes), read) }.await;
                bytes = returned;
                match read? {
                    0 => break,
                    // SAFETY: the kernel has filled that many more bytes, within the capacity.
                    read => unsafe { bytes.storage().set_len(done + read) },
                }
            }
            Ok(bytes)
        })
    }

    fn write_at(&self, offset: u64, bytes: AlignedBytes) -> Pending<'_, AlignedBytes> {
        Box::pin(self.write_all(offset, bytes))
    }

    fn allocate(&self, length: u64) -> Pending<'_, ()> {
        Box::pin(async move {
            let allocate = |_: &mut _| opcode::Fallocate::new(self.descriptor(), length).build();
            // SAFETY: the entry points at no memory.
            match unsafe { self.ring.run(self.file.clone(), allocate) }.await.0 {
                // The file system cannot reserve space; the disk alarm is then the only guard.
                Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => {
                    self.file.set_len(length.max(self.length()?))
                }
                allocated => allocated.map(drop),
            }
        })
    }

    fn sync(&self) -> Pending<'_, ()> {
        let sync = |_: &mut _| opcode::Fsync::new(self.descriptor()).build();
        // SAFETY: the entry points at no memory.
        Box::pin(async move { unsafe { self.ring.run(self.file.clone(), sync) }.await.0.map(drop) })
    }

    fn length(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }
}
