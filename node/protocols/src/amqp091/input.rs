//! Cutting a session's input into frames, in place wherever a frame has arrived whole.

use super::frame::{self, Kind, PROTOCOL_HEADER, Parsed};
use super::handshake;
use super::method::{Method, PUBLISH, id_of};
use super::session::{Session, State};
use crate::Context;

/// What clients of AMQP 0-9 send. They speak the same protocol.
const OLDER_HEADER: &[u8; 8] = b"AMQP\x01\x01\x00\x09";
/// A blocked publisher is read this much further, so that a small one's hanging up is noticed.
const READ_WHILE_BLOCKED_BYTES: usize = 64 << 10;

/// Why the input was not used up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stop {
    /// The rest must be this long before more can be done.
    Needs(usize),
    /// A budget is spent.
    Paused,
    /// The next frame is a publish, and there is an alarm.
    Blocked,
}

impl Session {
    pub fn wants_input(&self) -> bool {
        match self.stop {
            Stop::Needs(_) => !self.has_input_ended,
            Stop::Blocked => !self.has_input_ended && self.unread.len() < READ_WHILE_BLOCKED_BYTES,
            Stop::Paused => false,
        }
    }

    pub fn receive(&mut self, mut input: &[u8], cx: &Context<'_>) {
        if let Some(heartbeat) = &mut self.heartbeat {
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

    /// Goes on with input that was put off.
    pub(super) fn resume(&mut self, cx: &Context<'_>) {
        self.link.routed_bytes = 0;
        if cx.alarm.is_none() && self.state == State::Running && std::mem::take(&mut self.knows_it_is_blocked) {
            self.link.send(0, Method::ConnectionUnblocked {});
        }
        if !matches!(self.stop, Stop::Needs(_)) {
            self.consume_unread(cx);
        }
    }

    fn consume_unread(&mut self, cx: &Context<'_>) {
        let mut unread = std::mem::take(&mut self.unread);
        let used = self.consume(&unread, cx);
        if used < unread.len() {
            unread.drain(..used);
            self.unread = unread;
        }
    }

    /// Returns how much it used.
    fn consume(&mut self, input: &[u8], cx: &Context<'_>) -> usize {
        let mut rest = input;
        self.stop = loop {
            if let Some(stop) = self.consume_one(&mut rest, cx) {
                break stop;
            }
        };
        input.len() - rest.len()
    }

    #[inline]
    fn consume_one(&mut self, rest: &mut &[u8], cx: &Context<'_>) -> Option<Stop> {
        match self.state {
            State::AwaitingHeader => return self.consume_protocol_header(rest, cx),
            State::Draining | State::Releasing | State::Ended => *rest = &[],
            _ => {}
        }
        let frame = match frame::parse(rest, self.link.frame_max) {
            Ok(Parsed::Frame(frame)) => frame,
            Ok(Parsed::Needs(length)) => return Some(Stop::Needs(length)),
            Err(refusal) => {
                // Where the next frame starts cannot be told, so the client's `close-ok` is not waited for.
                self.fail(&refusal, (0, 0), cx);
                self.end(cx);
                return None;
            }
        };
        if self.state == State::Running {
            let is_publish = || frame.kind == Kind::Method && id_of(frame.payload) == PUBLISH;
            // On a full disk a publisher can run out of credit, in the middle of a message, before the alarm rings.
            if let Some(reason) = cx.alarm.filter(|_| is_publish() || !self.link.has_publish_credit()) {
                if self.link.capabilities.connection_blocked && !std::mem::replace(&mut self.knows_it_is_blocked, true)
                {
                    self.link.send(0, Method::ConnectionBlocked { reason: reason.as_bytes() });
                }
                return Some(if is_publish() { Stop::Blocked } else { Stop::Paused });
            }
            if self.link.waits_for_node() || !self.link.has_room_to_reply() || self.link.has_used_its_turn() {
                return Some(Stop::Paused);
            }
        }
        *rest = &rest[frame.encoded_len()..];
        self.link.input_ahead_bytes = rest.len();
        self.handle(frame, cx);
        None
    }

    fn consume_protocol_header(&mut self, rest: &mut &[u8], cx: &Context<'_>) -> Option<Stop> {
        let Some(header) = rest.split_off(..PROTOCOL_HEADER.len()) else {
            return Some(Stop::Needs(PROTOCOL_HEADER.len()));
        };
        if header == PROTOCOL_HEADER || header == OLDER_HEADER {
            let mechanisms: Vec<_> = self.mechanisms().collect();
            handshake::send_start(&mut self.link, &mechanisms, cx);
            self.state = State::AwaitingStartOk;
        } else {
            tracing::warn!("the client does not speak AMQP 0-9-1");
            self.link.output.open().extend_from_slice(PROTOCOL_HEADER);
            self.state = State::Ended;
        }
        None
    }
}
