//! The next entry, while a leader puts it together.

use std::ops::Range;

use super::lane::{Level, NORMAL};
use super::ledger::Ledger;
use crate::Numbers;
use crate::message::{BlockBuilder, Delayed, Form, MessageBlock, Traits};

/// Messages on their way to being ready, as limits count them.
#[derive(Clone, Copy, Default)]
pub struct Load {
    pub count: u64,
    pub body_bytes: u64,
}

#[derive(Default)]
pub struct Draft {
    /// The numbers of its messages.
    pub numbers: Range<u64>,
    pub blocks: BlockBuilder,
    pub bytes: usize,
    pub load: Load,
    pub changes: Ledger,
    pub released: Numbers,
    /// The end of its messages that outlive a restart, if it has any.
    pub stored_end: Option<u64>,
    /// Without this, changes concern only transient messages, and wait for no sync.
    pub must_log_changes: bool,
    /// It changes earlier messages other than by releasing them.
    pub has_verdicts: bool,
    /// Its messages that are copies of delayed ones.
    pub moved: Numbers,
}

impl Draft {
    pub fn starting_at(number: u64) -> Self {
        Self { numbers: number..number, ..Self::default() }
    }

    pub fn has_settlements(&self) -> bool {
        !self.released.is_empty() || self.has_verdicts
    }

    pub fn push_block(&mut self, block: MessageBlock) {
        self.count(block.count, block.bytes.len(), block.traits);
        self.blocks.push_block(block);
    }

    /// Returns its number.
    pub fn push(&mut self, item: &[u8], traits: Traits) -> u64 {
        self.blocks.push(item, traits, 0);
        self.count(1, item.len(), traits)
    }

    pub fn push_delayed(&mut self, run: u64, delayed: Delayed<'_>, is_transient: bool) -> u64 {
        let mut item = Vec::with_capacity(delayed.item.len() + size_of::<Delayed<'_>>());
        delayed.encode(&mut item);
        let number = self.push(&item, Traits { is_transient, form: Form::Delayed });
        self.changes.runs.insert(run, number);
        self.changes.last_due_ms.insert(run, delayed.due_ms);
        number
    }

    pub fn rank(&mut self, number: u64, level: Level) {
        if level != NORMAL {
            self.changes.levels.insert(level, number);
        }
    }

    fn count(&mut self, count: u32, bytes: usize, traits: Traits) -> u64 {
        let first = self.numbers.end;
        (self.numbers.end, self.bytes) = (first + u64::from(count), self.bytes + bytes);
        self.stored_end = if traits.is_transient { self.stored_end } else { Some(self.numbers.end) };
        first
    }
}
