//! Handing a session's input to its dialect, in place wherever a frame has arrived whole.

use crate::amqp091::frame::PROTOCOL_HEADER;
use crate::dialect::Stop;
use crate::trunk::Phase;
use crate::{Context, Session, amqp10};

/// A blocked publisher is read this much further, so that a small one's hanging up is noticed.
const READ_WHILE_BLOCKED_BYTES: usize = 64 << 10;

impl Session {
    pub fn wants_input(&self) -> bool {
        match self.stop {
            Stop::Needs(_) => !self.has_input_ended,
            Stop::Blocked => !self.has_input_ended && self.unread.len() < READ_WHILE_BLOCKED_BYTES,
            Stop::Paused => false,
        }
    }

    pub fn receive(&mut self, mut input: &[u8], cx: &Context<'_>) {
        if let Some(heartbeat) = &mut self.trunk.heartbeat {
            heartbeat.has_received = true;
        }
        // Only the frame that straddles two reads is copied.
        while let Stop::Needs(length) = self.stop
            && !self.unread.is_empty()
            && let Some(completion) = input.split_off(..length - self.unread.len())
        {
            self.unread.extend_from_slice(completion);
            self.consume_unread(cx);
        }
        if self.unread.is_empty() {
            input = &input[self.consume(input, cx)..];
        }
        self.unread.extend_from_slice(input);
    }

    pub(crate) fn consume_unread(&mut self, cx: &Context<'_>) {
        let mut unread = std::mem::take(&mut self.unread);
        let used = self.consume(&unread, cx);
        if used < unread.len() {
            unread.drain(..used);
            self.unread = unread;
        }
    }

    /// Returns how much it used.
    fn consume(&mut self, input: &[u8], cx: &Context<'_>) -> usize {
        if self.awaits_header && input.len() < PROTOCOL_HEADER.len() {
            self.stop = Stop::Needs(PROTOCOL_HEADER.len());
            return 0;
        }
        if std::mem::take(&mut self.awaits_header) && amqp10::is_meant_by(&input[..PROTOCOL_HEADER.len()]) {
            self.dialect = Box::<amqp10::Connection>::default();
        }
        let (mut rest, is_over) = (input, |phase| matches!(phase, Phase::Draining | Phase::Ended));
        if !is_over(self.trunk.phase) {
            self.stop = self.dialect.consume(&mut rest, &mut self.trunk, cx);
        }
        if is_over(self.trunk.phase) {
            (rest, self.stop) = (&[], Stop::Needs(1));
        }
        input.len() - rest.len()
    }
}
