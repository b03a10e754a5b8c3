//! The checkpoint: everything about a store that its journal files no longer have to say.

use std::fmt;
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::entry::{Entry, Members, Position, Vote};
use super::file::{FileError, FileId, FileKind, decode_document};
use super::index::{Run, clip_end};
use super::{LogId, MAX_NUMBER, Numbers, numbers_as_bytes};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Of the two copies, the one with the higher serial is the newer.
    pub serial: u64,
    /// Raised at each start: the term of the unreplicated logs.
    pub term: u64,
    pub salt: u64,
    pub next_file: u64,
    /// Journal writes up to this one were synced, are reflected here, and are read only for their blocks.
    pub replay_after: u64,
    pub sealed: Vec<SealedJournal>,
    /// This journal file and all later ones are replayed to their ends.
    pub open_from: FileId,
    pub segments: Vec<SegmentInfo>,
    pub logs: Vec<LogState>,
    /// Synced writes have gone missing at some time, so a log that is absent may once have been here.
    pub has_lost_writes: bool,
}

impl Checkpoint {
    /// Picks the newer readable copy, and says which of the two that was.
    pub fn newest(copies: [&[u8]; 2]) -> Result<(Self, usize), (FileError, usize)> {
        match copies.map(Self::decode) {
            [Err(newer @ FileError::Newer(_)), _] => Err((newer, 0)),
            [_, Err(newer @ FileError::Newer(_))] => Err((newer, 1)),
            [Ok(first), Ok(second)] if second.serial > first.serial => Ok((second, 1)),
            [Ok(first), _] => Ok((first, 0)),
            [_, Ok(second)] => Ok((second, 1)),
            [Err(error), Err(_)] => Err((error, 0)),
        }
    }

    pub fn decode(file: &[u8]) -> Result<Self, FileError> {
        let checkpoint: Self = decode_document(FileKind::Checkpoint, file)?;
        let counters = [checkpoint.serial, checkpoint.term, checkpoint.next_file, checkpoint.replay_after];
        let is_sane = counters.iter().all(|counter| *counter < MAX_NUMBER)
            && checkpoint.segments.is_sorted_by(|left, right| left.file < right.file)
            && checkpoint.segments.iter().all(|segment| segment.file_bytes.max(segment.item_bytes) < 1 << 48)
            && checkpoint.logs.iter().all(LogState::is_sane);
        is_sane
            .then_some(checkpoint)
            .ok_or_else(|| FileError::Malformed("its numbers contradict each other".to_owned()))
    }

    /// How much of a file belongs to the journal, if any does.
    pub fn journal_end(&self, file: FileId) -> Option<u32> {
        let open = (file.began_as_journal() && file >= self.open_from).then_some(u32::MAX);
        self.sealed.iter().find(|sealed| sealed.file == file).map(|sealed| sealed.end).or(open)
    }
}

/// A journal file that takes no more writes. Whatever lies beyond `end` was never confirmed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SealedJournal {
    pub file: FileId,
    pub end: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SegmentInfo {
    pub file: FileId,
    pub file_bytes: u64,
    /// The sum of its runs' bytes when it was made.
    pub item_bytes: u64,
    /// It is compressed, or was found not to be worth it.
    pub compression_tried: bool,
}

/// Says whose a log is, for people.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    pub kind: String,
    pub vhost: String,
    pub name: String,
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self { kind, .. } if kind.is_empty() => f.write_str("an unnamed log"),
            Self { kind, name, .. } if name.is_empty() => write!(f, "the {kind} log"),
            Self { name, vhost, .. } => {
                write!(f, "queue `{}` in vhost `{}`", name.escape_debug(), vhost.escape_debug())
            }
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LogState {
    pub id: LogId,
    pub label: Label,
    pub vote: Option<Vote>,
    /// The last entry that `members`, `live` and `snapshot` reflect.
    pub applied: Option<Position>,
    pub members: Option<(Position, Members)>,
    pub time_ms: u64,
    /// The number of the first item in `tail`.
    pub next_item: u64,
    /// Where the last entry that had items began.
    pub last_batch: u64,
    #[serde(with = "numbers_as_bytes")]
    pub live: Numbers,
    /// The owner's state machine.
    pub snapshot: Bytes,
    pub runs: Vec<Run>,
    /// The entries after `applied`.
    pub tail: Vec<Entry>,
    /// Live items that are still to be fetched from another replica.
    #[serde(with = "numbers_as_bytes")]
    pub missing: Numbers,
    /// The log has reached this far before it lost entries. It helps elect no one who has less.
    pub floor: Option<Position>,
    /// Votes or entries may have been lost, and how many is not known.
    pub is_in_doubt: bool,
}

impl LogState {
    /// What the code that uses a log takes for granted. A checksum says only that the bytes are the ones written.
    pub fn is_sane(&self) -> bool {
        let is_small = |numbers: &Range<u64>| numbers.start <= numbers.end && numbers.end < MAX_NUMBER;
        let positions = || self.applied.iter().chain(self.tail.iter().map(|entry| &entry.position));
        is_small(&(self.last_batch..self.next_item))
            && self.live.max().is_none_or(|last| last < self.next_item)
            && self.vote.is_none_or(|vote| vote.term < MAX_NUMBER)
            && positions().all(|position| position.index.max(position.term) < MAX_NUMBER)
            && positions().is_sorted_by(|before, after| before.index + 1 == after.index)
            && self.tail.iter().all(Entry::is_sane)
            && self.runs.iter().all(|run| is_small(&run.numbers) && run.items > 0 && run.bytes < 1 << 48)
    }

    pub fn last(&self) -> Option<Position> {
        self.tail.last().map(|entry| entry.position).or(self.applied)
    }

    /// Takes on another replica's applied state. Only the items below `kept_end` stay where they are.
    pub fn install(&mut self, state: Self, kept_end: u64) {
        let Self { id, label, vote, mut runs, floor, is_in_doubt, .. } = std::mem::take(self);
        clip_end(&mut runs, kept_end);
        *self = Self { id, label, vote, runs, floor, is_in_doubt, tail: Vec::new(), ..state };
    }

    pub fn live_or_in_tail(&self) -> Numbers {
        self.tail.iter().fold(self.live.clone(), |live, entry| live | &entry.stored)
    }

    /// What is live once the whole tail has been applied.
    pub fn live_after_tail(&self) -> Numbers {
        self.tail.iter().fold(self.live.clone(), |live, entry| (live | &entry.stored) - &entry.released)
    }
}
