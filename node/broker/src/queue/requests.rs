//! What a queue does with requests and visits.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::returns::Return;
use super::{
    Answer, Browse, ChannelId, ConsumerId, Consumption, Holdings, Mode, Notice, Outbox, Phase, Queue, Request, Sender,
    Unproposed,
};
use crate::message::Reason;
use crate::metadata::QueueKind;
use crate::traffic::Counter;
use crate::{Code, Refusal, Resource};

fn channels_of(visit: u32) -> RangeInclusive<ChannelId> {
    let last = ChannelId { visit, connection: u64::MAX, number: u16::MAX, incarnation: u32::MAX };
    ChannelId { visit, ..ChannelId::default() }..=last
}

impl Queue {
    pub fn handle(&mut self, from: ChannelId, request: Request, outbox: &mut Outbox) {
        let needs_everyone = matches!(
            request,
            Request::Count | Request::Purge | Request::Delete { .. } | Request::Consume(_) | Request::Browse { .. }
        );
        let is_unready = self.phase == Phase::Gathering || self.mode == Mode::Copying;
        if self.phase == Phase::Doomed || is_unready && needs_everyone {
            return self.lead.pending.postponed.push((from, request));
        }
        if matches!(request, Request::Count | Request::Get | Request::Consume(_)) {
            self.lead.unused_since_ms = None;
        }
        let mut answer = |answer| outbox.push((from, Notice::Answer(answer)));
        match request {
            Request::Publish { receipt, blocks } => {
                let sender = self.visits.get(&from.visit).copied();
                self.lead.pending.unproposed.push_back(Unproposed { from, sender, receipt, blocks, producer: None });
            }
            Request::PublishOnce { receipt, blocks, producer } => {
                let (sender, producer) = (self.visits.get(&from.visit).copied(), Some(producer));
                self.lead.pending.unproposed.push_back(Unproposed { from, sender, receipt, blocks, producer });
            }
            Request::StoreOffset(name, offset) => self.store_offset(from, name, offset, outbox),
            Request::FindMarks(which) => self.query_marks(from, which, outbox),
            Request::Outline => self.lead.pending.outlines.push(from),
            // The proxy does the watching.
            Request::WatchExistence => {}
            Request::Enlist(candidacy) => answer(self.lead.pending.teams.enlist(from, *candidacy)),
            Request::StepDown => self.lead.pending.teams.step_down(from),
            Request::Heard(serial) => {
                let refusals = &mut self.lead.draft.changes.refusals;
                self.visits.get(&from.visit).into_iter().for_each(|sender| refusals.heard(*sender, serial));
                self.lead.pending.refusals.extend(refusals);
            }
            Request::Settle(consumer, settlement) => {
                consumer.into_iter().for_each(|id| self.consumers.settled((from, id), settlement.count()));
                let acked = settlement.removed.iter().map(|range| range.end.saturating_sub(range.start));
                self.uncounted[Counter::Acked] = acked.fold(self.uncounted[Counter::Acked], u64::wrapping_add);
                self.settle(from, settlement);
            }
            Request::Drained(id, bytes) => self.consumers.drained((from, id), bytes),
            Request::Allow(id, allowance) => self.consumers.allow((from, id), allowance),
            Request::AwaitSettled => self.lead.pending.whenever_released.push((from, Notice::Settled)),
            Request::Locate(start) => self.locate(from, start, outbox),
            Request::Consume(subscription) => {
                let rank = self.consumers.next_rank();
                let added = self.add_consumer(from, Consumption::new(subscription, rank));
                answer(added.map_or_else(Answer::Refused, |()| Answer::Subscribed(rank)));
            }
            Request::Cancel(id) => {
                self.remove_consumers(from, Some(id));
                // Whoever sets up again at once must find the auto-delete done, with all that it takes along.
                let notices = if self.phase == Phase::Doomed { &mut self.lead.pending.after_deletion } else { outbox };
                notices.push((from, Notice::Answer(Answer::Done)));
            }
            Request::Get => self.lead.pending.gets.push_back(from),
            Request::Browse { from: first, count, borrows } => {
                self.lead.pending.browses.push_back(Browse { channel: from, from: first, count, borrows });
            }
            Request::PutBack => {
                self.lead.pending.browses.retain(|browse| browse.channel != from);
                let held = self.lead.contents.take_held(from..=from);
                self.lead.contents.make_ready(held, &self.ledger.levels);
                answer(Answer::Done);
            }
            Request::WatchDemand => _ = self.lead.pending.watchers.insert(from, None),
            Request::WatchChanges => _ = self.lead.pending.listeners.insert(from, false),
            Request::Tap(copy) => self.lead.pending.tappings.push_back((from, *copy)),
            Request::Ship => self.ask_to_ship(from, outbox),
            Request::Untap => self.lead.pending.forget(|channel| *channel == from),
            Request::Position => self.lead.pending.positions.push_back(from),
            Request::Copy(shipment) => self.lead.pending.copies.push_back((from, *shipment)),
            Request::Commit { is_last } => {
                self.lead.is_closed |= is_last && self.mode == Mode::Frozen;
                self.lead.draft.must_log_changes = true;
                self.lead.pending.after_releases.push((from, Notice::Answer(Answer::Done)));
            }
            Request::Purge => {
                self.lead.pending.after_releases.push((from, Notice::Answer(self.count())));
                self.purge();
            }
            Request::Count => answer(self.count()),
            Request::Delete { if_unused, if_empty, by } => match self.check_deletable(if_unused, if_empty) {
                Ok(()) => {
                    self.lead.pending.after_deletion.push((from, Notice::Answer(self.count())));
                    (self.phase, self.lead.deleter) = (Phase::Doomed, by);
                }
                Err(refusal) => answer(Answer::Refused(refusal)),
            },
            Request::Detach => {
                self.lead.pending.forget(|channel| *channel == from);
                let held = self.lead.contents.take_held(from..=from);
                self.take_back(held, Return::Failed);
                self.remove_consumers(from, None);
                let notices = match self.phase {
                    Phase::Doomed => &mut self.lead.pending.after_deletion,
                    _ if self.definition.kind == QueueKind::Stream => outbox,
                    // It may go with the connection, which waits for this.
                    _ if self.definition.owner.is_some() => &mut self.lead.pending.after_letters,
                    // A closed channel's acks are on disk.
                    _ => &mut self.lead.pending.after_releases,
                };
                notices.push((from, Notice::Answer(Answer::Done)));
            }
        }
    }

    /// Delayed messages go too, and dead letters that are being kept for want of a place.
    fn purge(&mut self) {
        let (insists, lead) = (self.insists(), &mut self.lead);
        lead.draft.released |= lead.contents.purge() | lead.delays.purge() | std::mem::take(&mut lead.backing_off);
        for entry in &mut lead.pending.in_flight {
            lead.draft.released |= &entry.moved;
            entry.is_purged = true;
        }
        if insists {
            lead.draft.released |= std::mem::take(&mut lead.dead).union();
        }
        lead.forwarder.purge(&mut lead.draft.released);
    }

    /// From now on the proxy's channels come with `visit` in their ids, which must be new to this queue.
    pub fn begin_visit(&mut self, visit: u32, sender: Sender, holdings: Holdings, outbox: &mut Outbox) {
        self.visits.insert(visit, sender);
        self.absent.remove(&(sender.node, sender.shard));
        self.lead.draft.released |= self.lead.contents.take_claimed(&holdings.removed);
        let rejected = self.lead.contents.take_claimed(&holdings.rejected);
        self.condemn(&rejected, Reason::Rejected);
        let mut severed = BTreeSet::new();
        for (channel, held) in holdings.held {
            let channel = ChannelId { visit, ..channel };
            // The group was forced to go on without these, and their numbers will be given to other messages.
            if self.lead.was_forced && self.phase == Phase::Gathering && held.max() >= Some(self.lead.fresh_from) {
                severed.insert(channel);
                outbox.push((channel, Notice::Severed(self.definition.id)));
            } else {
                self.lead.contents.hold(channel, &held);
            }
        }
        for (channel, consumption) in holdings.consumers {
            let (channel, id) = (ChannelId { visit, ..channel }, consumption.subscription.id);
            if severed.contains(&channel) || self.add_consumer(channel, consumption).is_err() {
                outbox.push((channel, Notice::Cancelled(id)));
            }
        }
    }

    /// Requeues what its channels hold, with no count against it. They may well come back, so an auto-delete queue is only orphaned.
    pub fn end_visit(&mut self, visit: u32) {
        let sender = self.visits.remove(&visit);
        self.lead.pending.forget(|channel| channel.visit == visit);
        let held = self.lead.contents.take_held(channels_of(visit));
        self.lead.contents.make_ready(held, &self.ledger.levels);
        if self.consumers.remove(channels_of(visit), None) && self.definition.auto_delete {
            self.absent.extend(sender.map(|sender| (sender.node, sender.shard)));
            self.is_orphaned = self.consumers.is_empty();
        }
    }

    pub(super) fn resume(&mut self, outbox: &mut Outbox) {
        self.phase = Phase::Serving;
        for (from, request) in std::mem::take(&mut self.lead.pending.postponed) {
            self.handle(from, request, outbox);
        }
    }

    pub(super) fn resource(&self) -> Resource<'_> {
        Resource::queue(&self.vhost, &self.definition.name)
    }

    pub(super) fn count(&self) -> Answer {
        let messages = match &self.stream {
            Some(stream) => stream.readable.len(),
            None if self.definition.holds_for.is_some() => self.delayed_count(),
            None => self.lead.contents.ready_count(),
        };
        Answer::Counted { messages, consumers: self.consumers.len() }
    }

    fn add_consumer(&mut self, channel: ChannelId, consumption: Consumption) -> Result<(), Refusal> {
        let start = self.offset_of(consumption.subscription.start).unwrap_or(self.last_batch.end);
        self.is_orphaned = false;
        let added = self.consumers.add(channel, consumption, start);
        added.map_err(|()| Code::AccessRefused.because(format!("{} in exclusive use", self.resource())))
    }

    fn remove_consumers(&mut self, channel: ChannelId, only: Option<ConsumerId>) {
        if self.consumers.remove(channel..=channel, only) && self.is_auto_delete_due() && self.phase == Phase::Serving {
            self.is_orphaned = !self.absent.is_empty();
            self.phase = if self.is_orphaned { Phase::Serving } else { Phase::Doomed };
        }
    }
}
