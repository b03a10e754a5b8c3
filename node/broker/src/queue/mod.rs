//! The state machine of a classic queue, a quorum queue or a stream. It cannot tell what kind of log it stands on.
//!
//! Its host must, in this order: [`Queue::apply`] the log's committed entries; call [`Queue::lead`] once it has caught
//! up; and from then on [`Queue::handle`] requests, [`Queue::dispatch`], and append each [`Queue::proposal`]
//! until there is none.
//! Only the horizon and the set of live messages are logged. Consumers and what they hold exist at the leader alone.

mod consumers;
mod contents;
mod dispatch;
mod horizon;
mod mail;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::message::{MessageBlock, Messages};
use crate::metadata::{QueueDefinition, QueueKind};
use crate::{Code, Name, Numbers, Refusal, Resource, Unreadable, from_cbor, to_cbor};
use consumers::Consumers;
use contents::Contents;
use horizon::Horizon;
pub use mail::*;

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
    horizon: u64,
}

#[derive(Debug, PartialEq, Eq)]
enum Phase {
    CatchingUp,
    Serving,
    /// The node is stopping, and nothing more is delivered.
    Stopping,
    /// Its deletion is on the way through the metadata log. Requests wait to see it done.
    Doomed,
}

pub struct Queue {
    vhost: Name,
    definition: Arc<QueueDefinition>,
    phase: Phase,
    horizon: Horizon,
    contents: Contents,
    consumers: Consumers,
    gets: VecDeque<ChannelId>,
    /// The end of all messages proposed so far, and of those among them that outlive a restart.
    proposed_end: u64,
    stored_end: u64,
    /// Each publish, with what to say once it is committed.
    unproposed: VecDeque<(Vec<MessageBlock>, (ChannelId, Notice))>,
    released: Numbers,
    /// What to say once `released` is committed.
    after_releases: Outbox,
    /// What to say as each proposal is committed.
    in_flight: VecDeque<Outbox>,
    after_deletion: Outbox,
}

impl Queue {
    pub fn new(vhost: Name, definition: Arc<QueueDefinition>, snapshot: &[u8]) -> Result<Self, Unreadable> {
        let logged: Logged = if snapshot.is_empty() { Logged::default() } else { from_cbor(snapshot)? };
        Ok(Self {
            vhost,
            definition,
            phase: Phase::CatchingUp,
            horizon: Horizon::new(logged.horizon),
            contents: Contents::default(),
            consumers: Consumers::default(),
            gets: VecDeque::new(),
            proposed_end: 0,
            stored_end: 0,
            unproposed: VecDeque::new(),
            released: Numbers::new(),

            after_releases: Vec::new(),
            in_flight: VecDeque::new(),
            after_deletion: Vec::new(),
        })
    }

    pub fn snapshot(&self) -> Bytes {
        to_cbor(&Logged { horizon: self.horizon.committed })
    }

    /// `command` is `None` if damage took it: it may have raised the horizon over any message before it.
    pub fn apply(
        &mut self,
        command: Option<&[u8]>,
        messages: Range<u64>,
        outbox: &mut Outbox,
    ) -> Result<(), Unreadable> {
        match command {
            None => self.horizon.commit(messages.end),
            Some([]) => {}
            Some(command) => self.horizon.commit(from_cbor::<Logged>(command)?.horizon),
        }
        if self.phase != Phase::CatchingUp {
            self.contents.add(messages);
            outbox.extend(self.in_flight.pop_front().unwrap_or_default());
        }
        Ok(())
    }

    pub fn lead(&mut self, live: Numbers, last_batch: Range<u64>) {
        self.horizon = Horizon::new(self.horizon.committed.min(last_batch.end));
        (self.proposed_end, self.stored_end) = (last_batch.end, last_batch.end);
        (self.contents.ready, self.contents.last_batch) = (live, last_batch);
        self.contents.delivered_end = self.horizon.committed;
        self.phase = Phase::Serving;
    }

    pub fn handle(&mut self, from: ChannelId, request: Request, outbox: &mut Outbox) {
        if self.phase == Phase::Doomed {
            return self.after_deletion.extend(request.answer_if_gone().map(|notice| (from, notice)));
        }
        let mut answer = |answer| outbox.push((from, Notice::Answer(answer)));
        match request {
            Request::Publish { receipt, blocks } => {
                let is_short_lived = !self.definition.outlives_restart();
                let keeps_all = self.definition.kind != QueueKind::Classic;
                let classify = |block: MessageBlock| MessageBlock {
                    is_transient: is_short_lived || block.is_transient && !keeps_all,
                    ..block
                };
                self.unproposed
                    .push_back((blocks.into_iter().map(classify).collect(), (from, Notice::Stored(receipt))));
            }
            Request::Settle(consumer, settlement) => {
                let count =
                    settlement.removed.iter().chain(&settlement.requeued).map(|range| range.end - range.start).sum();
                consumer.into_iter().for_each(|id| self.consumers.settled((from, id), count));
                self.contents.settle(from, settlement, &mut self.released);
            }
            Request::Drained(id, bytes) => self.consumers.drained((from, id), bytes),
            Request::Allow(id, allowance) => self.consumers.allow((from, id), allowance),
            Request::Consume(subscription) => {
                let added = self.consumers.add(from, &subscription, self.contents.stream_reader(subscription.start));
                let in_use =
                    || Answer::Refused(Code::AccessRefused.because(format!("{} in exclusive use", self.resource())));
                answer(added.map_or_else(|()| in_use(), |()| Answer::Done));
            }
            Request::Cancel(id) => {
                self.remove_consumers(from, Some(id));
                // Whoever sets up again at once must find the auto-delete done, with all that it takes along.
                let notices = if self.is_doomed() { &mut self.after_deletion } else { outbox };
                notices.push((from, Notice::Answer(Answer::Done)));
            }
            Request::Get => self.gets.push_back(from),
            Request::Purge => {
                self.after_releases.push((from, Notice::Answer(self.count())));
                self.released |= self.contents.purge();
            }
            Request::Count => answer(self.count()),
            Request::Delete { if_unused, if_empty } => match self.check_deletable(if_unused, if_empty) {
                Ok(()) => {
                    self.after_deletion.push((from, Notice::Answer(self.count())));
                    self.phase = Phase::Doomed;
                }
                Err(refusal) => answer(Answer::Refused(refusal)),
            },
            Request::Detach => {
                self.gets.retain(|channel| *channel != from);
                self.contents.requeue_all(from);
                self.remove_consumers(from, None);
                // A closed channel's acks are on disk.
                let notices = if self.is_doomed() { &mut self.after_deletion } else { &mut self.after_releases };
                notices.push((from, Notice::Answer(Answer::Done)));
            }
        }
    }

    fn resource(&self) -> Resource<'_> {
        Resource::queue(&self.vhost, &self.definition.name)
    }

    fn count(&self) -> Answer {
        Answer::Counted { messages: self.contents.ready.len(), consumers: self.consumers.len() }
    }

    fn check_deletable(&self, if_unused: bool, if_empty: bool) -> Result<(), Refusal> {
        let is_empty = self.contents.ready.is_empty() && self.proposed_end == self.contents.last_batch.end;
        let obstacle =
            match (if_empty && !(is_empty && self.unproposed.is_empty()), if_unused && !self.consumers.is_empty()) {
                (true, _) => "not empty",
                (_, true) => "in use",
                _ => return Ok(()),
            };
        Err(Code::PreconditionFailed.because(format!("{} {obstacle}", self.resource())))
    }

    fn remove_consumers(&mut self, channel: ChannelId, only: Option<ConsumerId>) {
        let was_last = self.consumers.remove(channel, only) && self.consumers.is_empty();
        if was_last && self.definition.auto_delete && self.phase == Phase::Serving {
            self.phase = Phase::Doomed;
        }
    }

    /// Leaves a tombstone for messages that cannot be read.
    pub fn forget(&mut self, lost: &Numbers) {
        self.contents.forget(lost);
        self.released |= lost;
    }

    /// Whether there are settlements that wait for an entry to ride along in.
    pub fn has_unlogged_releases(&self) -> bool {
        !self.released.is_empty()
    }

    pub fn has_unproposed_messages(&self) -> bool {
        !self.unproposed.is_empty()
    }

    pub fn has_readers(&self) -> bool {
        !self.consumers.is_empty()
    }

    /// What has happened since the last proposal, if some of it cannot wait. Settlements alone make an entry
    /// only when they are `overdue`, and new messages wait while the disk has no room for them.
    pub fn proposal(&mut self, overdue: bool, has_room: bool, outbox: &mut Outbox) -> Option<Proposal> {
        let (mut blocks, mut notices) = (Vec::new(), Vec::new());
        let mut bytes = 0;
        while let Some((published, notice)) = self.unproposed.pop_front_if(|_| has_room && bytes < FULL_ENTRY_BYTES) {
            bytes += published.iter().map(|block| block.bytes.len()).sum::<usize>();
            blocks.extend(published);
            notices.push(notice);
        }
        for block in &blocks {
            self.proposed_end += u64::from(block.count);
            self.stored_end = if block.is_transient { self.stored_end } else { self.proposed_end };
        }
        let releases_are_due = (overdue || !self.after_releases.is_empty()) && self.has_unlogged_releases();
        let horizon = self.next_horizon(blocks.iter().any(|block| !block.is_transient));
        notices.append(&mut self.after_releases);
        if blocks.is_empty() && horizon.is_none() && !releases_are_due {
            self.in_flight.back_mut().unwrap_or(outbox).append(&mut notices);
            return None;
        }
        self.in_flight.push_back(notices);
        let command = horizon.map(|horizon| to_cbor(&Logged { horizon })).unwrap_or_default();
        Some(Proposal { blocks, released: std::mem::take(&mut self.released), command })
    }

    fn next_horizon(&mut self, rides_along: bool) -> Option<u64> {
        let delivered_end = self.contents.delivered_end;
        match self.phase {
            _ if self.definition.kind == QueueKind::Stream => None,
            Phase::Stopping => self.horizon.pull_back(delivered_end),
            Phase::Serving if self.has_readers() || !self.gets.is_empty() => {
                let next = self.contents.ready.min().unwrap_or(self.contents.last_batch.end).max(delivered_end);
                self.horizon.raise(next, self.stored_end, rides_along)
            }
            _ => None,
        }
    }

    /// Stops delivering. The next proposal pulls the horizon back to what was really delivered.
    pub fn stop(&mut self) {
        if self.phase == Phase::Serving {
            self.phase = Phase::Stopping;
        }
    }

    pub fn has_proposals_in_flight(&self) -> bool {
        !self.in_flight.is_empty()
    }

    /// The host should have the queue deleted from the metadata.
    pub fn is_doomed(&self) -> bool {
        self.phase == Phase::Doomed
    }

    /// The queue's deletion is committed: tells everyone who waits on it.
    pub fn deleted(&mut self, outbox: &mut Outbox) {
        outbox.extend(self.in_flight.drain(..).flatten());
        outbox.extend(self.unproposed.drain(..).map(|(_, notice)| notice));
        outbox.append(&mut self.after_releases);
        outbox.extend(self.consumers.keys().map(|(channel, id)| (channel, Notice::Cancelled(id))));
        outbox.extend(self.gets.drain(..).map(|channel| (channel, Notice::Answer(Answer::Gone))));
        outbox.append(&mut self.after_deletion);
    }
}
