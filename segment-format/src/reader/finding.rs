//! Damage, and where it is.

use std::fmt;
use std::ops::{Range, RangeInclusive};
use std::path::{Path, PathBuf};

use super::LogName;
use crate::layout::Numbers;

/// What a [`Finding`] means for the data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FindingKind {
    /// Live items cannot be read.
    LostItems,
    /// An entry's command and releases cannot be read, so items that it released count as live.
    LostEntry,
    /// Synced writes are gone, and whose they were cannot be told.
    LostWrites,
    /// No copy of a checkpoint or of the identity can be read.
    LostDocument,
    /// Damaged, but a second copy stands in, or the bytes can be done without.
    Repaired,
    /// A loss that the node has reported, and no operator has cleared.
    LossReport,
    /// Damage to bytes that nobody needs.
    ReleasedBytes,
    /// A last write that is incomplete, and so was never confirmed.
    TornTail,
}

impl FindingKind {
    /// Whether an operator should look into it.
    pub fn is_failure(self) -> bool {
        !matches!(self, Self::ReleasedBytes | Self::TornTail)
    }

    /// A name in snake case that never changes.
    pub fn name(self) -> &'static str {
        match self {
            Self::LostItems => "lost_items",
            Self::LostEntry => "lost_entry",
            Self::LostWrites => "lost_writes",
            Self::LostDocument => "lost_document",
            Self::Repaired => "repaired",
            Self::LossReport => "loss_report",
            Self::ReleasedBytes => "released_bytes",
            Self::TornTail => "torn_tail",
        }
    }
}

/// One thing that is amiss. It displays as its place and its description.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    pub kind: FindingKind,
    /// The file, or the store's folder if no file has a trace of what is lost.
    pub path: PathBuf,
    /// The smallest stretch of the file that is known to hold the damage.
    pub bytes: Option<Range<u64>>,
    pub log: Option<LogName>,
    /// The first and the last lost item. Not all between them need be lost.
    pub offsets: Option<RangeInclusive<u64>>,
    pub lost_items: u64,
    /// For people; the wording may change.
    pub description: String,
}

impl Finding {
    pub(super) fn new(kind: FindingKind, path: &Path, bytes: Option<Range<u32>>, what: impl Into<String>) -> Self {
        let bytes = bytes.map(|bytes| bytes.start.into()..bytes.end.into());
        Self { kind, path: path.to_owned(), bytes, log: None, offsets: None, lost_items: 0, description: what.into() }
    }

    pub(super) fn lost_items(path: &Path, bytes: Option<Range<u32>>, log: LogName, numbers: &Numbers) -> Self {
        let (first, last, count) = (numbers.min().unwrap_or(0), numbers.max().unwrap_or(0), numbers.len());
        let cause = if bytes.is_some() { "checksum mismatch in" } else { "no trace of" };
        let what = match count {
            1 => format!("{cause} the message at offset {first} of {log}"),
            _ => format!("{cause} {count} messages at offsets {first} to {last} of {log}"),
        };
        let finding = Self::new(FindingKind::LostItems, path, bytes, what);
        Self { log: Some(log), offsets: Some(first..=last), lost_items: count, ..finding }
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let extents = self.bytes.as_ref().zip(other.bytes.as_ref());
        self.path == other.path && extents.is_some_and(|(one, other)| one.start < other.end && other.start < one.end)
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.bytes {
            Some(bytes) => write!(f, "{}, bytes {bytes:?}: {}", self.path.display(), self.description),
            None => write!(f, "{}: {}", self.path.display(), self.description),
        }
    }
}
