//! Consecutive messages in one piece of memory, each behind a big-endian 32-bit length. The same bytes go to the
//! journal, to segments and to consumers.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use super::Cursor;

/// A block takes no more messages past this size. A larger message is a block by itself.
pub const BLOCK_BYTES: usize = 64 << 10;
const PREFIX_BYTES: usize = 4;

/// Messages on their way to a queue, not yet numbered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MessageBlock {
    pub is_transient: bool,
    pub count: u32,
    pub bytes: Bytes,
}

#[derive(Debug, Default)]
pub struct BlockBuilder {
    closed: Vec<MessageBlock>,
    open: Vec<u8>,
    count: u32,
    is_transient: bool,
}

impl BlockBuilder {
    /// `expected_bytes` says how much more is likely to follow, which saves growing the block.
    #[inline]
    pub fn push(&mut self, item: &[u8], is_transient: bool, expected_bytes: usize) {
        let length = PREFIX_BYTES + item.len();
        if is_transient != self.is_transient || self.open.len() + length > BLOCK_BYTES {
            self.close();
        }
        if self.open.is_empty() {
            self.open.reserve_exact((length + expected_bytes).min(BLOCK_BYTES).max(length));
        }
        self.open.put_u32(item.len() as u32);
        self.open.extend_from_slice(item);
        (self.count, self.is_transient) = (self.count + 1, is_transient);
    }

    pub fn push_block(&mut self, block: MessageBlock) {
        self.close();
        self.closed.push(block);
    }

    fn close(&mut self) {
        if self.count > 0 {
            let bytes = std::mem::take(&mut self.open).into_boxed_slice().into();
            self.closed.push(MessageBlock {
                is_transient: self.is_transient,
                count: std::mem::take(&mut self.count),
                bytes,
            });
        }
    }

    pub fn finish(mut self) -> Vec<MessageBlock> {
        self.close();
        self.closed
    }
}

/// Numbered messages: a stored block, or part of one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Messages {
    pub first: u64,
    pub block: MessageBlock,
}

impl Messages {
    pub fn numbers(&self) -> Range<u64> {
        self.first..self.first + u64::from(self.block.count)
    }

    pub fn items(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = Cursor(&self.block.bytes);
        self.numbers().map(move |_| rest.long().unwrap_or_default())
    }

    /// The length of the first `count` messages, or of fewer if they reach `max_bytes`; and how many those are.
    fn measure(&self, count: u64, max_bytes: usize) -> (usize, u32) {
        let MessageBlock { count: all, bytes, .. } = &self.block;
        if count >= u64::from(*all) && bytes.len() <= max_bytes {
            return (bytes.len(), *all);
        }
        let (mut length, mut taken) = (0, 0);
        for item in self.items().take(count.try_into().unwrap_or(usize::MAX)) {
            (length, taken) = (length + PREFIX_BYTES + item.len(), taken + 1);
            if length >= max_bytes {
                break;
            }
        }
        (length.min(bytes.len()), taken)
    }

    pub fn skip_to(&mut self, number: u64) {
        let (length, count) = self.measure(number.saturating_sub(self.first), usize::MAX);
        self.block.bytes.advance(length);
        (self.first, self.block.count) = (self.first + u64::from(count), self.block.count - count);
    }

    /// Splits off up to `count` messages, stopping after the one that reaches `max_bytes`.
    pub fn take_front(&mut self, count: u64, max_bytes: usize) -> Self {
        let (length, count) = self.measure(count, max_bytes);
        let block =
            MessageBlock { is_transient: self.block.is_transient, count, bytes: self.block.bytes.split_to(length) };
        let front = Self { first: self.first, block };
        (self.first, self.block.count) = (self.first + u64::from(count), self.block.count - count);
        front
    }
}
