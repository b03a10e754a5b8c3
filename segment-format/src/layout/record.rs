//! The fixed-size record headers that make up a frame's directory.

use std::ops::Range;

use bytes::{Buf, BufMut};

use super::block::{BlockHeader, ITEM_PREFIX_BYTES};
use super::entry::{EntryKind, Position, Vote};
use super::{LogId, MAX_NUMBER};

pub const RECORD_BYTES: usize = 56;
const MIRRORED: u8 = 1;

/// What a record says. All but the payload is here, so a copy of the directory keeps votes and truncations whole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    /// Items of the entry that follows. The payload is the items.
    Block(BlockHeader),
    /// The payload is the entry's time, releases and command.
    Entry {
        position: Position,
        kind: EntryKind,
        items: Range<u64>,
    },
    Vote(Vote),
    /// Entries from this index on are void.
    Truncate {
        index: u64,
    },
    /// The payload is the log's label.
    Label,
    Erase,
    /// The payload is the spans of one run in a segment.
    Index,
    /// The payload is a state that replaces the log's. Items from this number on are void.
    Install {
        kept_end: u64,
    },
    /// The log's floor, which also ends any doubt.
    Floor(Option<Position>),
    /// The log is committed as far as this entry, which a restart can then apply without asking a leader.
    Commit(Position),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub log: LogId,
    pub content: Content,
    pub payload_bytes: u32,
    pub payload_crc: u32,
    /// The frame holds the payload a second time, in other disk blocks.
    pub mirrored: bool,
}

impl Record {
    pub fn new(log: LogId, content: Content, payload: &[u8], mirrored: bool) -> Self {
        Self { log, content, payload_bytes: payload.len() as u32, payload_crc: crc32fast::hash(payload), mirrored }
    }

    pub fn matches(&self, payload: &[u8]) -> bool {
        payload.len() == self.payload_bytes as usize && crc32fast::hash(payload) == self.payload_crc
    }

    pub fn encode(&self, out: &mut impl BufMut) {
        let (tag, detail, count, words) = match &self.content {
            Content::Block(block) => {
                (1, [block.encoding, block.transient.into()], block.count, [block.first, block.time_ms, 0, 0])
            }
            Content::Entry { position, kind, items } => {
                let count = (items.end - items.start) as u32;
                (2, [*kind as u8, 0], count, [position.index, position.term, position.leader, items.start])
            }
            Content::Vote(vote) => (3, [vote.committed.into(), 0], 0, [0, vote.term, vote.leader, 0]),
            Content::Truncate { index } => (4, [0; 2], 0, [*index, 0, 0, 0]),
            Content::Label => (5, [0; 2], 0, [0; 4]),
            Content::Erase => (6, [0; 2], 0, [0; 4]),
            Content::Index => (7, [0; 2], 0, [0; 4]),
            Content::Install { kept_end } => (8, [0; 2], 0, [0, 0, 0, *kept_end]),
            Content::Floor(floor) => {
                let Position { index, term, leader } = floor.unwrap_or_default();
                (9, [floor.is_some().into(), 0], 0, [index, term, leader, 0])
            }
            Content::Commit(Position { index, term, leader }) => (10, [0; 2], 0, [*index, *term, *leader, 0]),
        };
        out.put_slice(&[tag, if self.mirrored { MIRRORED } else { 0 }, detail[0], detail[1]]);
        out.put_u32_le(self.payload_bytes);
        out.put_u32_le(self.payload_crc);
        out.put_u32_le(count);
        out.put_u64_le(self.log.0);
        words.into_iter().for_each(|word| out.put_u64_le(word));
    }

    pub fn decode(bytes: &[u8; RECORD_BYTES]) -> Option<Self> {
        let [tag, flags, detail, second_detail, ..] = *bytes;
        let mut fields = &bytes[4..];
        let (payload_bytes, payload_crc, count) = (fields.get_u32_le(), fields.get_u32_le(), fields.get_u32_le());
        let log = LogId(fields.get_u64_le());
        let [a, b, c, d] = std::array::from_fn(|_| fields.get_u64_le());
        if a >= MAX_NUMBER || b >= MAX_NUMBER || d >= MAX_NUMBER {
            return None;
        }
        let content = match tag {
            1 if count > 0 && count <= payload_bytes / ITEM_PREFIX_BYTES as u32 => Content::Block(BlockHeader {
                first: a,
                count,
                time_ms: b,
                encoding: detail,
                transient: second_detail != 0,
            }),
            2 => Content::Entry {
                position: Position { index: a, term: b, leader: c },
                kind: EntryKind::from_tag(detail)?,
                items: d..d + u64::from(count),
            },
            3 => Content::Vote(Vote { term: b, leader: c, committed: detail != 0 }),
            4 => Content::Truncate { index: a },
            5 => Content::Label,
            6 => Content::Erase,
            7 => Content::Index,
            8 => Content::Install { kept_end: d },
            9 => Content::Floor((detail != 0).then_some(Position { index: a, term: b, leader: c })),
            10 => Content::Commit(Position { index: a, term: b, leader: c }),
            _ => return None,
        };
        Some(Self { log, content, payload_bytes, payload_crc, mirrored: flags & MIRRORED != 0 })
    }
}
