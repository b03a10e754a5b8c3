//! One dispatch: what the queue sees of the world, how much work it may still do, and what it asks for in return.

use super::{FRAMING_BYTES, Request};
use crate::Numbers;
use crate::message::Messages;
use crate::metadata::{Origin, QueueId, Vhost};

/// After looking at this much for its own ends, a queue lets the shard's other work go first.
const BYTES_PER_TURN: usize = 512 << 10;

/// The log's messages.
pub trait Shelf {
    /// The block that holds `number`, or `None` if it must be read first; the host then dispatches again.
    fn block(&self, number: u64) -> Option<Messages>;
    /// Whether the disk takes new messages. If not, the host dispatches again once it does.
    fn has_room(&self) -> bool;
    /// The messages that are committed and not released.
    fn live(&self) -> Numbers;
}

/// What some work has to wait for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wait {
    Block,
    Budget,
    Horizon,
    NextTurn,
}

pub struct Turn<'a> {
    pub(super) shelf: &'a dyn Shelf,
    pub(super) now_ms: u64,
    pub(super) vhost: Option<&'a Vhost>,
    pub(super) origin: Origin,
    spent_bytes: usize,
    has_room: Option<bool>,
    /// When to dispatch again at the latest.
    pub next_turn_ms: Option<u64>,
    /// Publishes to other queues, whose answers go to [`Queue::forwarding_answered`](super::Queue::forwarding_answered).
    pub forwarded: Vec<(QueueId, Request)>,
}

impl<'a> Turn<'a> {
    /// `now_ms` is the wall clock. Without a `vhost`, nothing is sent to other queues.
    pub fn new(shelf: &'a dyn Shelf, now_ms: u64, vhost: Option<&'a Vhost>, origin: Origin) -> Self {
        Self { shelf, now_ms, vhost, origin, spent_bytes: 0, has_room: None, next_turn_ms: None, forwarded: Vec::new() }
    }

    pub(super) fn wake_at(&mut self, time_ms: Option<u64>) {
        self.next_turn_ms = self.next_turn_ms.into_iter().chain(time_ms).min();
    }

    pub(super) fn has_room(&mut self) -> bool {
        *self.has_room.get_or_insert_with(|| self.shelf.has_room())
    }

    pub(super) fn require_strength(&mut self) -> Result<(), Wait> {
        if self.spent_bytes < BYTES_PER_TURN {
            return Ok(());
        }
        self.wake_at(Some(self.now_ms));
        Err(Wait::NextTurn)
    }

    pub(super) fn spend(&mut self, bytes: usize, messages: u64) {
        self.spent_bytes += bytes + messages as usize * FRAMING_BYTES;
    }

    pub(super) fn spend_on(&mut self, messages: &Messages) {
        self.spend(messages.block.bytes.len(), messages.block.count.into());
    }

    /// Each kind of work has an allowance of its own, so that none starves another.
    pub(super) fn rested(&mut self) -> &mut Self {
        self.spent_bytes = 0;
        self
    }
}
