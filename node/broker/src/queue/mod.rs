//! The state machine of a classic queue, a quorum queue or a stream. It cannot tell what kind of log it stands on.
//!
//! Its host must [`Queue::apply`] the log's committed entries. From [`Queue::lead`] until [`Queue::follow`] it must also
//! [`Queue::handle`] requests, [`Queue::dispatch`], and append each [`Queue::proposal`] until there is none.
//! A stream that follows still serves its readers. Only the horizon, the set of live messages and the senders'
//! serials are logged. Consumers and what they hold exist at the leader alone, and proxies bring them to the next.

mod consumers;
mod contents;
mod dispatch;
mod horizon;
mod mail;
mod proxy;
mod requests;
mod senders;
mod visit;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::message::{MessageBlock, Messages};
use crate::metadata::{QueueDefinition, QueueKind};
use crate::{Name, Numbers, Unreadable, from_cbor, to_cbor};
use consumers::Consumers;
use contents::Contents;
use horizon::Horizon;
pub use mail::*;
pub use proxy::Proxy;
use senders::Serials;
pub use visit::*;

/// An entry takes no more publishes once it has this much.
const FULL_ENTRY_BYTES: usize = 1 << 20;

pub type Outbox = Vec<(ChannelId, Notice)>;

/// The log's messages.
pub trait Shelf {
    /// The block that holds `number`, or `None` if it must be read first; the host then dispatches again.
    fn block(&self, number: u64) -> Option<Messages>;
}

/// One entry's worth of changes.
#[derive(Debug, Default)]
pub struct Proposal {
    pub blocks: Vec<MessageBlock>,
    pub released: Numbers,
    pub command: Bytes,
}

/// An entry's command, and also the snapshot.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Logged {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    horizon: Option<u64>,
    #[serde(default, skip_serializing_if = "Serials::is_empty")]
    serials: Serials,
}

impl Logged {
    fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        if bytes.is_empty() { Ok(Self::default()) } else { from_cbor(bytes) }
    }
}

#[derive(Debug, PartialEq, Eq)]
enum Phase {
    Following,
    /// A new leader takes only publishes and acks until the proxies have said what their channels have.
    Gathering,
    Serving,
    /// The lead is about to end, and nothing more is delivered.
    Stopping,
    /// Its deletion is on the way through the metadata log. Requests wait to see it done.
    Doomed,
}

/// A publish that is in no entry yet. One that was taken before has no blocks.
struct Unproposed {
    blocks: Vec<MessageBlock>,
    serial: Option<(Sender, u64)>,
    confirm: (ChannelId, Notice),
}

/// What a leader has in hand, and drops when its lead ends.
#[derive(Default)]
struct Pending {
    gets: VecDeque<ChannelId>,
    /// The end of all messages proposed so far, and of those among them that outlive a restart.
    proposed_end: u64,
    stored_end: u64,
    /// Of every publish taken, whether committed or not.
    serials: Serials,
    unproposed: VecDeque<Unproposed>,
    released: Numbers,
    /// What to say once `released` is committed: those that someone waits for, and those that can wait.
    after_releases: Outbox,
    whenever_released: Outbox,
    /// What to say as each proposal is committed.
    in_flight: VecDeque<Outbox>,
    after_deletion: Outbox,
    /// Requests that wait for the phase to end.
    postponed: Vec<(ChannelId, Request)>,
    was_forced: bool,
}

pub struct Queue {
    vhost: Name,
    definition: Arc<QueueDefinition>,
    phase: Phase,
    horizon: Horizon,
    serials: Serials,
    contents: Contents,
    consumers: Consumers,
    visits: BTreeMap<u32, Sender>,
    /// An auto-delete queue whose last consumer has gone, in a way that may not be for good.
    is_orphaned: bool,
    /// The node and shard of each visit to such a queue that ended while it had consumers.
    absent: BTreeSet<(u64, u32)>,
    pending: Pending,
}

impl Queue {
    pub fn new(vhost: Name, definition: Arc<QueueDefinition>, snapshot: &[u8]) -> Result<Self, Unreadable> {
        let mut queue = Self {
            vhost,
            definition,
            phase: Phase::Following,
            horizon: Horizon::new(0),
            serials: Serials::default(),
            contents: Contents::default(),
            consumers: Consumers::default(),
            visits: BTreeMap::new(),
            is_orphaned: false,
            absent: BTreeSet::new(),
            pending: Pending::default(),
        };
        queue.restore(snapshot).map(|()| queue)
    }

    pub fn snapshot(&self) -> Bytes {
        to_cbor(&Logged { horizon: Some(self.horizon.committed), serials: self.serials.clone() })
    }

    pub fn restore(&mut self, snapshot: &[u8]) -> Result<(), Unreadable> {
        let Logged { horizon, serials } = Logged::decode(snapshot)?;
        (self.horizon, self.serials) = (Horizon::new(horizon.unwrap_or(0)), serials);
        Ok(())
    }

    /// `command` is `None` if damage took it: it may have raised the horizon over any message before it.
    pub fn apply(
        &mut self,
        command: Option<&[u8]>,
        messages: Range<u64>,
        released: &Numbers,
        outbox: &mut Outbox,
    ) -> Result<(), Unreadable> {
        let lost = || Ok(Logged { horizon: Some(messages.end), ..Logged::default() });
        let Logged { horizon, serials } = command.map_or_else(lost, Logged::decode)?;
        horizon.into_iter().for_each(|horizon| self.horizon.commit(horizon));
        self.serials.extend(serials);
        if self.phase != Phase::Following {
            self.contents.add(messages);
            outbox.extend(self.pending.in_flight.pop_front().unwrap_or_default());
        } else if self.definition.kind == QueueKind::Stream {
            self.contents.add(messages);
            self.contents.forget(released);
        }
        Ok(())
    }

    pub fn lead(&mut self, live: Numbers, last_batch: Range<u64>) {
        self.horizon = Horizon::new(self.horizon.committed.min(last_batch.end));
        let (end, serials) = (last_batch.end, self.serials.clone());
        self.pending = Pending { proposed_end: end, stored_end: end, serials, ..Pending::default() };
        (self.contents.ready, self.contents.last_batch) = (live, last_batch);
        self.contents.delivered_end = self.horizon.committed;
        self.phase = Phase::Serving;
    }

    /// The host ends the visits that needed a leader. Their proxies ask the next one again.
    pub fn follow(&mut self, live: impl FnOnce() -> Numbers, last_batch: Range<u64>) {
        (self.phase, self.pending, self.contents) = (Phase::Following, Pending::default(), Contents::default());
        if self.definition.kind == QueueKind::Stream {
            (self.contents.ready, self.contents.last_batch) = (live(), last_batch);
        }
    }

    /// Right after [`Queue::lead`]. Returns whether it needs [`Queue::gathered`]: a stream's readers hold nothing.
    pub fn gather(&mut self) -> bool {
        self.phase = if self.definition.kind == QueueKind::Stream { Phase::Serving } else { Phase::Gathering };
        self.phase == Phase::Gathering
    }

    pub fn gathered(&mut self, outbox: &mut Outbox) {
        if self.phase == Phase::Gathering {
            self.resume(outbox);
        }
    }

    /// Another node may have been elected, and may have delivered whatever the horizon allows.
    pub fn suspect_rival(&mut self) {
        self.contents.delivered_end = self.contents.delivered_end.max(self.horizon.committed);
    }

    /// The group was forced to go on without entries that may have raised the horizon over any message.
    pub fn suspect_all(&mut self) {
        if self.definition.kind != QueueKind::Stream {
            self.contents.delivered_end = self.contents.last_batch.end;
            self.pending.was_forced = true;
        }
    }

    /// Leaves a tombstone for messages that cannot be read.
    pub fn forget(&mut self, lost: &Numbers) {
        self.contents.forget(lost);
        self.pending.released |= lost;
    }

    /// Whether there are settlements that wait for an entry to ride along in.
    pub fn has_unlogged_releases(&self) -> bool {
        !self.pending.released.is_empty()
    }

    pub fn has_unproposed_messages(&self) -> bool {
        !self.pending.unproposed.is_empty()
    }

    pub fn has_readers(&self) -> bool {
        !self.consumers.is_empty()
    }

    /// What has happened since the last proposal, if some of it cannot wait. Settlements alone make an entry
    /// only when they are `overdue`, and new messages wait while the disk has no room for them.
    pub fn proposal(&mut self, overdue: bool, has_room: bool, outbox: &mut Outbox) -> Option<Proposal> {
        let (mut blocks, mut notices, mut serials) = (Vec::new(), Vec::new(), Serials::default());
        let (pending, mut bytes) = (&mut self.pending, 0);
        while let Some(publish) = pending.unproposed.pop_front_if(|_| has_room && bytes < FULL_ENTRY_BYTES) {
            bytes += publish.blocks.iter().map(|block| block.bytes.len()).sum::<usize>();
            blocks.extend(publish.blocks);
            notices.push(publish.confirm);
            // Nothing is sent again to a classic queue that has restarted.
            if let Some((sender, serial)) = publish.serial.filter(|_| self.definition.kind != QueueKind::Classic) {
                serials.advance(sender, serial);
            }
        }
        for block in &blocks {
            pending.proposed_end += u64::from(block.count);
            pending.stored_end = if block.is_transient { pending.stored_end } else { pending.proposed_end };
        }
        let releases_are_due = (overdue || !pending.after_releases.is_empty()) && self.has_unlogged_releases();
        let horizon = self.next_horizon(blocks.iter().any(|block| !block.is_transient));
        let (pending, is_due) = (&mut self.pending, !blocks.is_empty() || horizon.is_some() || releases_are_due);
        notices.append(&mut pending.after_releases);
        if is_due || pending.released.is_empty() {
            notices.append(&mut pending.whenever_released);
        }
        if !is_due {
            pending.in_flight.back_mut().unwrap_or(outbox).append(&mut notices);
            return None;
        }
        pending.in_flight.push_back(notices);
        let has_command = horizon.is_some() || !serials.is_empty();
        let command = if has_command { to_cbor(&Logged { horizon, serials }) } else { Bytes::new() };
        Some(Proposal { blocks, released: std::mem::take(&mut pending.released), command })
    }

    fn next_horizon(&mut self, rides_along: bool) -> Option<u64> {
        let delivered_end = self.contents.delivered_end;
        match self.phase {
            _ if self.definition.kind == QueueKind::Stream => None,
            Phase::Stopping => self.horizon.pull_back(delivered_end),
            Phase::Serving if self.has_readers() || !self.pending.gets.is_empty() => {
                let next = self.contents.ready.min().unwrap_or(self.contents.last_batch.end).max(delivered_end);
                self.horizon.raise(next, self.pending.stored_end, rides_along)
            }
            _ => None,
        }
    }

    /// Stops delivering. The next proposal pulls the horizon back to what was really delivered.
    pub fn stop(&mut self) {
        if matches!(self.phase, Phase::Gathering | Phase::Serving) {
            self.phase = Phase::Stopping;
        }
    }

    pub fn has_proposals_in_flight(&self) -> bool {
        !self.pending.in_flight.is_empty()
    }
}
