//! Publisher confirms: which sequence numbers still wait for a queue.

use std::collections::VecDeque;
use std::ops::Range;

use crate::batches::push_number;

/// A message that was confirmed or refused ahead of its turn.
const CONFIRMED: u32 = u32::MAX;

pub struct Confirms {
    /// How many queues each message from `first` on still waits for.
    waiting: VecDeque<u32>,
    first: u64,
    /// Where messages may have completed since the last confirms were sent.
    progress: Vec<Range<u64>>,
}

impl Confirms {
    pub fn new() -> Self {
        Self { waiting: VecDeque::new(), first: 1, progress: Vec::new() }
    }

    /// Returns the message's sequence number.
    #[inline]
    pub fn published(&mut self, queues: usize) -> u64 {
        let sequence = self.first + self.waiting.len() as u64;
        self.waiting.push_back(queues as u32);
        if queues == 0 {
            push_number(&mut self.progress, sequence);
        }
        sequence
    }

    pub fn stored(&mut self, sequences: Vec<Range<u64>>) {
        for range in &sequences {
            let positions = self.positions(range);
            self.waiting.range_mut(positions).filter(|queues| **queues != CONFIRMED).for_each(|queues| *queues -= 1);
        }
        self.progress.extend(sequences);
    }

    /// Calls `refuse` for each of these that no other queue has failed already.
    pub fn not_stored(&mut self, sequences: Vec<Range<u64>>, mut refuse: impl FnMut(u64)) {
        for position in sequences.iter().flat_map(|range| self.positions(range)).collect::<Vec<_>>() {
            if std::mem::replace(&mut self.waiting[position], CONFIRMED) != CONFIRMED {
                refuse(self.first + position as u64);
            }
        }
        self.progress.extend(sequences);
    }

    /// A message that one queue has failed may be gone before the others have answered.
    fn positions(&self, range: &Range<u64>) -> Range<usize> {
        range.start.saturating_sub(self.first) as usize..range.end.saturating_sub(self.first) as usize
    }

    /// Calls `confirm(sequence, multiple)`: once for all that is complete in order, and singly for any ahead of that.
    /// Returns how many messages those were.
    pub fn drain(&mut self, mut confirm: impl FnMut(u64, bool)) -> u64 {
        if self.progress.is_empty() {
            return 0;
        }
        let (mut last, mut count) = (0, 0);
        while let Some(queues) = self.waiting.pop_front_if(|queues| matches!(*queues, 0 | CONFIRMED)) {
            if queues == 0 {
                (last, count) = (self.first, count + 1);
            }
            self.first += 1;
        }
        if count > 0 {
            confirm(last, count > 1);
        }
        for sequence in self.progress.drain(..).flat_map(|range| range.start.max(self.first)..range.end) {
            let queues = &mut self.waiting[(sequence - self.first) as usize];
            if *queues == 0 {
                *queues = CONFIRMED;
                confirm(sequence, false);
                count += 1;
            }
        }
        count
    }

    /// How far the oldest unconfirmed message is behind the newest.
    pub fn span(&self) -> usize {
        self.waiting.len()
    }
}
