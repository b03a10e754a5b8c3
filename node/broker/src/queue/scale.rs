//! The bytes of a queue's ready messages, for a queue that has a limit on them.
//!
//! No size is logged. A new leader reads the messages once, and until then counts too little, never too much.

use super::reader::Reader;
use super::{Turn, Wait};
use crate::Numbers;
use crate::message::{Message, Messages};

/// Publishes and gets wait this long for the weighing to end.
const PATIENCE_MS: u64 = 1000;

#[derive(Default)]
pub struct Scale {
    pub bytes: u64,
    pub unweighed: Numbers,
    reader: Reader,
    patient_until_ms: Option<u64>,
}

impl Scale {
    pub fn new(unweighed: Numbers) -> Self {
        Self { unweighed, ..Self::default() }
    }

    pub fn remove(&mut self, messages: &Messages) {
        if !self.unweighed.contains_range(messages.numbers()) {
            let weighed = messages.numbered().filter(|(number, _)| !self.unweighed.contains(*number));
            let bytes: usize = weighed.map(|(_, item)| Message::stored(item).body.len()).sum();
            self.bytes = self.bytes.saturating_sub(bytes as u64);
        }
        self.unweighed.remove_range(messages.numbers());
    }

    pub fn weigh(&mut self, turn: &mut Turn<'_>) -> Result<(), Wait> {
        while !self.unweighed.is_empty() {
            let until_ms = *self.patient_until_ms.get_or_insert(turn.now_ms + PATIENCE_MS);
            turn.wake_at(Some(until_ms).filter(|until_ms| *until_ms > turn.now_ms));
            turn.require_strength()?;
            let messages = self.reader.pop(&mut self.unweighed, turn.shelf)?;
            turn.spend_on(&messages);
            self.bytes += messages.block.body_bytes();
        }
        (self.patient_until_ms, self.reader) = Default::default();
        Ok(())
    }

    pub fn is_worth_waiting_for(&self, now_ms: u64) -> bool {
        !self.unweighed.is_empty() && self.patient_until_ms.is_none_or(|until_ms| now_ms < until_ms)
    }
}
