//! Delayed messages of which the lower number is due no later. Only the first one's time is in memory.

use std::collections::VecDeque;
use std::ops::Range;

use super::draft::Draft;
use super::reader::Reader;
use super::{Shelf, Wait};
use crate::Numbers;
use crate::message::{Delayed, Messages};

#[derive(Default)]
pub struct Run {
    /// Those that are committed, in order.
    stretches: VecDeque<Range<u64>>,
    pub waiting: u64,
    pub uncommitted: u64,
    first_due_ms: Option<u64>,
    pub last_due_ms: u64,
    reader: Reader,
    /// It is an input or the output of a merge, and takes nothing else.
    pub is_merging: bool,
}

impl Run {
    pub fn len(&self) -> u64 {
        self.waiting + self.uncommitted
    }

    pub fn numbers(&self) -> Numbers {
        let mut numbers = Numbers::new();
        self.stretches.iter().for_each(|stretch| _ = numbers.insert_range(stretch.clone()));
        numbers
    }

    /// With committed messages that come after those it has.
    pub fn extend(&mut self, numbers: &Numbers) {
        for number in numbers {
            match self.stretches.back_mut() {
                Some(last) if last.end == number => last.end += 1,
                _ => self.stretches.push_back(number..number + 1),
            }
        }
        self.waiting += numbers.len();
    }

    pub fn forget(&mut self, lost: &Numbers) {
        let left = self.numbers() - lost;
        (self.stretches, self.waiting, self.first_due_ms, self.reader) = Default::default();
        self.extend(&left);
    }

    /// `None` if none of its messages is committed.
    #[inline]
    pub fn first_due_ms(&mut self, shelf: &dyn Shelf) -> Result<Option<u64>, Wait> {
        if let Some(first) = self.stretches.front().filter(|_| self.first_due_ms.is_none()) {
            let rest = self.reader.seek(first.start, shelf)?;
            self.first_due_ms = rest.items().next().map(|item| Delayed::stored(item).due_ms);
            self.reader.drop_if_large();
        }
        Ok(self.first_due_ms.filter(|_| self.waiting > 0))
    }

    pub fn pop(&mut self, shelf: &dyn Shelf) -> Result<Messages, Wait> {
        let first = self.stretches.front_mut().ok_or(Wait::Block)?;
        let message = self.reader.take_one(first.start, shelf)?;
        (first.start, self.waiting, self.first_due_ms) = (first.start + 1, self.waiting - 1, None);
        self.stretches.pop_front_if(|first| first.is_empty());
        Ok(message)
    }

    /// Returns its number.
    pub fn push(&mut self, id: u64, delayed: Delayed<'_>, is_transient: bool, draft: &mut Draft) -> u64 {
        if self.len() == 0 {
            self.first_due_ms = Some(delayed.due_ms);
        }
        (self.uncommitted, self.last_due_ms) = (self.uncommitted + 1, delayed.due_ms);
        draft.push_delayed(id, delayed, is_transient)
    }
}
