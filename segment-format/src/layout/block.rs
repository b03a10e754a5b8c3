//! Blocks: consecutive items under one checksum.
//!
//! The payload is each item behind a big-endian length, checksummed with CRC-32 and nothing else: exactly the data
//! and checksum of a stream-protocol chunk.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{MAX_NUMBER, Numbers};

pub const ITEM_PREFIX_BYTES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlockHeader {
    pub first: u64,
    pub count: u32,
    /// The leader's clock at the entry that brought these items.
    pub time_ms: u64,
    /// The log owner's name for how the items are encoded.
    pub encoding: u8,
    /// On disk only to save memory, and void after a restart.
    pub transient: bool,
}

impl BlockHeader {
    pub fn numbers(&self) -> Range<u64> {
        self.first..self.first + u64::from(self.count)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    pub header: BlockHeader,
    pub payload: Bytes,
}

/// The items in a block's payload. Ends early at a length that points outside it.
pub fn items(mut payload: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = payload.split_first_chunk::<ITEM_PREFIX_BYTES>()?;
        let (item, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        payload = rest;
        Some(item)
    })
}

impl Block {
    /// Whether a record made from this could be read back.
    pub fn is_sane(&self) -> bool {
        let BlockHeader { first, count, time_ms, .. } = self.header;
        first.max(time_ms) < MAX_NUMBER && (1..=self.payload.len() / ITEM_PREFIX_BYTES).contains(&(count as usize))
    }

    /// The stretches of this block whose items are in `live`, each as a block of its own.
    pub fn live_parts(self, live: &Numbers) -> Vec<Block> {
        if live.contains_range(self.header.numbers()) {
            return vec![self];
        }
        let mut parts: Vec<(BlockHeader, Range<usize>)> = Vec::new();
        let mut at = 0;
        for (number, item) in self.header.numbers().zip(items(&self.payload)) {
            let bytes = at..at + ITEM_PREFIX_BYTES + item.len();
            at = bytes.end;
            match parts.last_mut() {
                _ if !live.contains(number) => {}
                Some((header, part)) if part.end == bytes.start => (header.count, part.end) = (header.count + 1, at),
                _ => parts.push((BlockHeader { first: number, count: 1, ..self.header }, bytes)),
            }
        }
        parts.into_iter().map(|(header, bytes)| Block { header, payload: self.payload.slice(bytes) }).collect()
    }
}
