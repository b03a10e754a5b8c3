//! Why reading failed.

use std::io;
use std::path::{Path, PathBuf};

use super::Finding;
use crate::layout::file::FORMAT_VERSION;

/// Why reading failed. Damage is an error only where it stands between the caller and an item.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system refused.
    #[error("cannot read {}: {cause}", path.display())]
    #[non_exhaustive]
    Io { path: PathBuf, cause: io::Error },
    /// The path names nothing that Leveret wrote.
    #[error("{} is not a Leveret data directory, store, journal, segment or checkpoint", path.display())]
    #[non_exhaustive]
    Foreign { path: PathBuf },
    /// A later release wrote this file.
    #[error(
        "{} is written in format version {version}, but this release reads up to {FORMAT_VERSION}; use a newer Leveret",
        path.display()
    )]
    #[non_exhaustive]
    NewerFormat { path: PathBuf, version: u32 },
    /// A running node replaced the store's files faster than they could be read, many times over.
    #[error("{} changes faster than it can be read; try again under less load", path.display())]
    #[non_exhaustive]
    Busy { path: PathBuf },
    /// Some live items cannot be read. [`Items`](super::Items) goes on with those after them.
    #[error("{0}")]
    Lost(Box<Finding>),
}

pub(super) trait IoContext<T> {
    fn at(self, path: &Path) -> Result<T, Error>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::Io { path: path.to_owned(), cause })
    }
}
