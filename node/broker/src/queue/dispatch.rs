//! Handing messages to gets and consumers.

use super::contents::Wait;
use super::{Answer, Notice, Outbox, Phase, Queue, Shelf};
use crate::metadata::QueueKind;

/// Competing consumers take turns message by message until the backlog is this deep for each of them.
const DEPTH_PER_EXTRA_MESSAGE: u64 = 64;
const MAX_TURN: u64 = 64;

impl Queue {
    /// Delivers all that can be delivered now. The consumers' windows bound how much that is.
    pub fn dispatch(&mut self, shelf: &impl Shelf, outbox: &mut Outbox) {
        let is_stream = self.definition.kind == QueueKind::Stream;
        if self.phase != Phase::Serving && !(is_stream && self.phase == Phase::Following) {
            return;
        }
        let served = if is_stream {
            self.serve_readers(shelf);
            Ok(())
        } else {
            self.serve_gets(shelf, outbox).and_then(|()| self.serve_consumers(shelf))
        };
        if let Err(Wait::ForHorizon) = served {
            self.horizon.held_up_a_delivery();
        }
        self.consumers.send(served.is_ok(), outbox);
    }

    fn serve_gets(&mut self, shelf: &impl Shelf, outbox: &mut Outbox) -> Result<(), Wait> {
        while let Some(&channel) = self.pending.gets.front() {
            let answer = if self.contents.ready.is_empty() {
                Answer::Empty
            } else {
                let parcel = self.contents.check_out(channel, (1, usize::MAX), self.horizon.committed, shelf)?;
                Answer::Got { parcel, remaining: self.contents.ready.len() }
            };
            outbox.push((channel, Notice::Answer(answer)));
            self.pending.gets.pop_front();
        }
        Ok(())
    }

    fn serve_consumers(&mut self, shelf: &impl Shelf) -> Result<(), Wait> {
        let turn = match self.consumers.len() as u64 {
            0 | 1 => u64::MAX,
            consumers => (self.contents.ready.len() / (consumers * DEPTH_PER_EXTRA_MESSAGE)).clamp(1, MAX_TURN),
        };
        while !self.contents.ready.is_empty()
            && let Some(((channel, _), consumer)) = self.consumers.front()
        {
            match consumer.room() {
                (0, _) | (_, 0) => self.consumers.dismiss_front(),
                (count, bytes) => {
                    let parcel =
                        self.contents.check_out(channel, (count.min(turn), bytes), self.horizon.committed, shelf)?;
                    self.consumers.serve_front(parcel);
                }
            }
        }
        Ok(())
    }

    fn serve_readers(&mut self, shelf: &impl Shelf) {
        let mut passed = 0;
        while passed < self.consumers.in_line()
            && let Some((_, consumer)) = self.consumers.front()
        {
            let parcel = match (self.contents.next_in_stream(&consumer.reader), consumer.room()) {
                (None, _) => None,
                (Some(_), (0, _) | (_, 0)) => {
                    self.consumers.dismiss_front();
                    continue;
                }
                (Some(first), room) => self.contents.read_stream(&mut consumer.reader, first, room, shelf),
            };
            passed = if parcel.is_some() { 0 } else { passed + 1 };
            match parcel {
                Some(parcel) => self.consumers.serve_front(parcel),
                None => self.consumers.pass_turn(),
            }
        }
        // The log loads for one reader at a time, the first to ask: next time, let that be another.
        if self.consumers.in_line() > 0 {
            self.consumers.pass_turn();
        }
    }
}
