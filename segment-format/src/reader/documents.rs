//! Checkpoints and the identity, which a node overwrites in place, one copy at a time.

use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use super::data_file::{DataFile, WHOLE};
use super::{Error, Finding, FindingKind};
use crate::layout::checkpoint::Checkpoint;
use crate::layout::file::{CHECKPOINT_NAMES, FileError, FileKind, Identity, decode_document};

/// A copy that is unreadable this many times in a row is damaged, and not merely being written.
const LOOKS: usize = 8;
const BETWEEN_LOOKS: Duration = Duration::from_millis(25);

type Decoder<T> = fn(&[u8]) -> Result<T, FileError>;

pub fn identity(file: &[u8]) -> Result<Identity, FileError> {
    decode_document(FileKind::Identity, file)
}

/// A missing file reads as an empty one.
fn contents(path: &Path) -> Result<Vec<u8>, Error> {
    DataFile::open(path, false)?.map_or(Ok(Vec::new()), |file| Ok(file.read(WHOLE)?.into_owned()))
}

/// A newer format is an error; damage is only an answer.
pub fn read<T>(decode: Decoder<T>, path: &Path) -> Result<Result<T, FileError>, Error> {
    match decode(&contents(path)?) {
        Err(FileError::Newer(version)) => Err(Error::NewerFormat { path: path.to_owned(), version }),
        document => Ok(document),
    }
}

pub fn checkpoint_paths(folder: &Path) -> [PathBuf; 2] {
    CHECKPOINT_NAMES.map(|name| folder.join(name))
}

pub fn newest_checkpoint(folder: &Path) -> Result<Option<Checkpoint>, Error> {
    let paths = checkpoint_paths(folder);
    // One copy is always whole, but a slow reader can catch each while it is being written.
    for _ in 0..LOOKS {
        match Checkpoint::newest([&contents(&paths[0])?, &contents(&paths[1])?]) {
            Ok((checkpoint, _)) => return Ok(Some(checkpoint)),
            Err((FileError::Newer(version), copy)) => {
                return Err(Error::NewerFormat { path: paths[copy].clone(), version });
            }
            Err(_) => thread::yield_now(),
        }
    }
    Ok(None)
}

/// A finding for each of `copies` that cannot be read.
pub fn check<T>(decode: Decoder<T>, copies: &[PathBuf]) -> Result<Vec<Finding>, Error> {
    let mut damaged: Vec<(&PathBuf, FileError)> = copies.iter().map(|path| (path, FileError::Foreign)).collect();
    for look in 0..LOOKS {
        if look > 0 && !damaged.is_empty() {
            thread::sleep(BETWEEN_LOOKS);
        }
        for (path, _) in std::mem::take(&mut damaged) {
            damaged.extend(read(decode, path)?.err().map(|cause| (path, cause)));
        }
    }
    let has_good_copy = damaged.len() < copies.len();
    let finding = |(path, cause): (&PathBuf, FileError)| {
        let cause = if path.exists() { cause.to_string() } else { "missing".to_owned() };
        match has_good_copy {
            true => Finding::new(FindingKind::Repaired, path, None, format!("{cause}; the other copy stands in")),
            false => Finding::new(FindingKind::LostDocument, path, None, cause),
        }
    };
    Ok(damaged.into_iter().map(finding).collect())
}
