//! Consecutive messages in one piece of memory, each behind a big-endian 32-bit length. The same bytes go to the
//! journal, to segments and to consumers.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use super::{Cursor, Delayed, Message};

/// A block takes no more messages past this size. A larger message is a block by itself.
pub const BLOCK_BYTES: usize = 64 << 10;
const PREFIX_BYTES: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Form {
    #[default]
    Plain,
    /// Some message has a priority, an expiration or a delivery time, so its queue must look. Stored as plain.
    Marked,
    /// The items are [`Delayed`], earliest first.
    Delayed,
    /// The items are [`Message::raw`], so that the block is a chunk of the stream protocol. Only streams have these.
    Raw,
}

impl Form {
    pub fn encoding(self) -> u8 {
        match self {
            Self::Plain | Self::Marked => 1,
            Self::Delayed => 2,
            Self::Raw => 3,
        }
    }

    pub fn of_encoding(encoding: u8) -> Option<Self> {
        [Self::Plain, Self::Delayed, Self::Raw].into_iter().find(|form| form.encoding() == encoding)
    }

    #[inline]
    pub fn read(self, item: &[u8]) -> Message<'_> {
        match self {
            Self::Plain | Self::Marked => Message::stored(item),
            Self::Delayed => Message::stored(Delayed::stored(item).item),
            Self::Raw => Message::raw(item),
        }
    }
}

/// What a block's messages have in common.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traits {
    pub is_transient: bool,
    pub form: Form,
}

/// Messages on their way to a queue, not yet numbered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MessageBlock {
    pub traits: Traits,
    pub count: u32,
    pub bytes: Bytes,
}

impl MessageBlock {
    pub fn of_one(item: &[u8], traits: Traits) -> Self {
        Self { traits, count: 1, bytes: [&(item.len() as u32).to_be_bytes(), item].concat().into() }
    }

    pub fn items(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = Cursor(&self.bytes);
        (0..self.count).map(move |_| rest.long().unwrap_or_default())
    }

    /// One of its items.
    #[inline]
    pub fn read<'a>(&self, item: &'a [u8]) -> Message<'a> {
        self.traits.form.read(item)
    }

    pub fn body_bytes(&self) -> u64 {
        self.items().map(|item| self.read(item).body.len() as u64).sum()
    }
}

#[derive(Debug, Default)]
pub struct BlockBuilder {
    closed: Vec<MessageBlock>,
    open: Vec<u8>,
    count: u32,
    traits: Traits,
}

impl BlockBuilder {
    /// `expected_bytes` says how much more is likely to follow, which saves growing the block.
    #[inline]
    pub fn push(&mut self, item: &[u8], traits: Traits, expected_bytes: usize) {
        let length = PREFIX_BYTES + item.len();
        let storage = |traits: Traits| (traits.is_transient, traits.form.encoding());
        if storage(traits) != storage(self.traits) || self.open.len() + length > BLOCK_BYTES {
            self.close();
        }
        if self.open.is_empty() {
            self.open.reserve_exact((length + expected_bytes).min(BLOCK_BYTES).max(length));
            self.traits = traits;
        }
        self.open.put_u32(item.len() as u32);
        self.open.extend_from_slice(item);
        (self.count, self.traits.form) = (self.count + 1, self.traits.form.max(traits.form));
    }

    pub fn push_block(&mut self, block: MessageBlock) {
        self.close();
        self.closed.push(block);
    }

    fn close(&mut self) {
        if self.count > 0 {
            let bytes = std::mem::take(&mut self.open).into_boxed_slice().into();
            self.closed.push(MessageBlock { traits: self.traits, count: std::mem::take(&mut self.count), bytes });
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
    /// The leader's clock when they were stored.
    pub time_ms: u64,
    pub block: MessageBlock,
    /// The CRC-32 of the block's bytes, if the log knew it and they have not been cut since.
    #[serde(skip)]
    pub crc: Option<u32>,
}

impl Messages {
    pub fn new(first: u64, time_ms: u64, block: MessageBlock) -> Self {
        Self { first, time_ms, block, crc: None }
    }

    pub fn numbers(&self) -> Range<u64> {
        self.first..self.first + u64::from(self.block.count)
    }

    pub fn items(&self) -> impl Iterator<Item = &[u8]> {
        self.block.items()
    }

    pub fn numbered(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.numbers().zip(self.items())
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
        self.crc.take_if(|_| length > 0);
        (self.first, self.block.count) = (self.first + u64::from(count), self.block.count - count);
    }

    /// Splits off up to `count` messages, stopping after the one that reaches `max_bytes`.
    pub fn take_front(&mut self, count: u64, max_bytes: usize) -> Self {
        let (length, count) = self.measure(count, max_bytes);
        let block = MessageBlock { traits: self.block.traits, count, bytes: self.block.bytes.split_to(length) };
        let crc = self.crc.take().filter(|_| self.block.bytes.is_empty());
        let front = Self { first: self.first, time_ms: self.time_ms, block, crc };
        (self.first, self.block.count) = (self.first + u64::from(count), self.block.count - count);
        front
    }
}
