//! Reading a file that a node may rename, remove or overwrite meanwhile.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::error::{Error, IoContext};
use super::mapping::Mapping;
use crate::layout::file::{FileError, FileHeader, HEADER_BYTES};
use crate::layout::{DISK_BLOCK_BYTES, by_disk_block};

pub const WHOLE: Range<u32> = 0..u32::MAX;
/// Where a file's first frame starts.
pub const FIRST_FRAME: u32 = DISK_BLOCK_BYTES as u32;
const EIO: i32 = 5;

pub struct DataFile {
    pub path: PathBuf,
    access: Access,
}

enum Access {
    Mapped(Mapping),
    /// Bytes that may change are copied before they are checked, so that they cannot change after.
    Copied(File),
}

impl DataFile {
    /// `None` if there is no regular file of that name.
    pub fn open(path: &Path, is_segment: bool) -> Result<Option<Self>, Error> {
        let open = || {
            if !fs::metadata(path)?.is_file() {
                return Err(io::ErrorKind::NotFound.into());
            }
            let file = File::open(path)?;
            if is_segment { Mapping::new(&file).map(Access::Mapped) } else { Ok(Access::Copied(file)) }
        };
        match open() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            access => Ok(Some(Self { path: path.to_owned(), access: access.at(path)? })),
        }
    }

    pub fn is_mapped(&self) -> bool {
        matches!(self.access, Access::Mapped(_))
    }

    pub fn bytes(&self) -> Result<u64, Error> {
        match &self.access {
            Access::Mapped(mapping) => Ok(mapping.bytes()),
            Access::Copied(file) => Ok(file.metadata().at(&self.path)?.len()),
        }
    }

    /// As much of `extent` as the file has. Bad sectors read as zeros.
    pub fn read(&self, extent: Range<u32>) -> Result<Cow<'_, [u8]>, Error> {
        let end = self.bytes()?.min(extent.end.into()) as usize;
        let extent = end.min(extent.start as usize)..end;
        match &self.access {
            Access::Mapped(mapping) => Ok(mapping.read(extent)),
            Access::Copied(file) => copy(file, extent).map(Cow::Owned).at(&self.path),
        }
    }

    /// A newer format is an error; a damaged header is only an answer.
    pub fn header(&self) -> Result<Result<FileHeader, FileError>, Error> {
        let header = FileHeader::decode(&self.read(0..HEADER_BYTES as u32)?);
        self.release_pages();
        match header {
            Err(FileError::Newer(version)) => Err(Error::NewerFormat { path: self.path.clone(), version }),
            header => Ok(header),
        }
    }

    pub fn release_pages(&self) {
        if let Access::Mapped(mapping) = &self.access {
            mapping.release_pages();
        }
    }
}

fn copy(file: &File, extent: Range<usize>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; extent.len()];
    if file.read_exact_at(&mut bytes, extent.start as u64).is_ok() {
        return Ok(bytes);
    }
    for Range { start, end } in by_disk_block(&extent) {
        let part = &mut bytes[start - extent.start..end - extent.start];
        match file.read_exact_at(part, start as u64) {
            Err(error) if error.raw_os_error() == Some(EIO) || error.kind() == io::ErrorKind::UnexpectedEof => {
                part.fill(0);
            }
            outcome => outcome?,
        }
    }
    Ok(bytes)
}

/// In order. A missing folder is an empty one.
pub fn names_in(folder: &Path) -> Result<Vec<String>, Error> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.at(folder)?,
    };
    let mut names = Vec::new();
    for entry in entries {
        names.extend(entry.at(folder)?.file_name().into_string().ok());
    }
    names.sort();
    Ok(names)
}
