//! Log entries, without the bytes of their items.

use std::cmp::Ordering;
use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use super::record::Content;
use super::{MAX_NUMBER, Numbers, numbers_as_bytes};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub index: u64,
    pub term: u64,
    /// The Raft id of the node that made the entry; 0 in an unreplicated log.
    pub leader: u64,
}

/// Raft's order: of two logs, the one with the greater last position is the more up to date.
impl Ord for Position {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.term, self.leader, self.index).cmp(&(other.term, other.leader, other.index))
    }
}

impl PartialOrd for Position {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Vote {
    pub term: u64,
    pub leader: u64,
    pub committed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum EntryKind {
    /// The command belongs to the log's owner.
    #[default]
    Normal = 0,
    /// A new leader's first entry.
    Blank = 1,
    /// The command is the group's [`Members`].
    Membership = 2,
    /// Stands in for an entry whose command and releases were damaged.
    Lost = 3,
}

impl EntryKind {
    pub(super) fn from_tag(tag: u8) -> Option<Self> {
        [Self::Normal, Self::Blank, Self::Membership, Self::Lost].into_iter().find(|kind| *kind as u8 == tag)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Members {
    /// One set of voters, or two during a change.
    pub voters: Vec<Vec<u64>>,
    /// Voters and learners.
    pub nodes: Vec<u64>,
}

impl Members {
    pub fn decode(command: &[u8]) -> Option<Self> {
        ciborium::from_reader(command).ok()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub position: Position,
    pub kind: EntryKind,
    /// The leader's wall clock, never decreasing within a log.
    pub time_ms: u64,
    /// The numbers that this entry uses up.
    pub items: Range<u64>,
    /// Those of `items` that outlive a restart.
    #[serde(with = "numbers_as_bytes")]
    pub stored: Numbers,
    /// Earlier items that nobody needs any more.
    #[serde(with = "numbers_as_bytes")]
    pub released: Numbers,
    pub command: Bytes,
}

impl Entry {
    /// Whether a record made from this could be read back.
    pub fn is_sane(&self) -> bool {
        self.position.index.max(self.position.term).max(self.items.end) < MAX_NUMBER
            && self.items.end.checked_sub(self.items.start).is_some_and(|count| count <= u32::MAX.into())
    }

    pub fn content(&self) -> Content {
        Content::Entry { position: self.position, kind: self.kind, items: self.items.clone() }
    }

    pub fn encode_payload(&self) -> Vec<u8> {
        let mut payload = Vec::with_capacity(12 + self.command.len() + self.released.serialized_size());
        payload.put_u64_le(self.time_ms);
        payload.put_u32_le(self.command.len() as u32);
        payload.put_slice(&self.command);
        self.released.serialize_into(&mut payload).expect("writing to memory cannot fail");
        payload
    }

    /// The time, command and releases in a payload; the other fields are left at their defaults.
    pub fn decode_payload(mut payload: &[u8]) -> Option<Self> {
        let (time_ms, command_bytes) = (payload.try_get_u64_le().ok()?, payload.try_get_u32_le().ok()?);
        let (command, released) = payload.split_at_checked(command_bytes as usize)?;
        let released = Numbers::deserialize_from(released).ok()?;
        Some(Self { time_ms, released, command: Bytes::copy_from_slice(command), ..Self::default() })
    }
}
