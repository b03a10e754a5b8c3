//! What a queue does with requests and visits, and how it comes to be deleted.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::{
    Answer, ChannelId, ConsumerId, Consumption, Holdings, Notice, Outbox, Phase, Queue, Receipt, Request, Sender,
    Unproposed,
};
use crate::message::MessageBlock;
use crate::metadata::QueueKind;
use crate::{Code, Refusal, Resource};

fn channels_of(visit: u32) -> RangeInclusive<ChannelId> {
    let last = ChannelId { visit, connection: u64::MAX, number: u16::MAX, incarnation: u32::MAX };
    ChannelId { visit, ..ChannelId::default() }..=last
}

impl Queue {
    pub fn handle(&mut self, from: ChannelId, request: Request, outbox: &mut Outbox) {
        let needs_everyone =
            matches!(request, Request::Count | Request::Purge | Request::Delete { .. } | Request::Consume(_));
        if self.phase == Phase::Doomed || self.phase == Phase::Gathering && needs_everyone {
            return self.pending.postponed.push((from, request));
        }
        let mut answer = |answer| outbox.push((from, Notice::Answer(answer)));
        match request {
            Request::Publish { receipt, blocks } => self.publish(from, receipt, blocks),
            Request::Settle(consumer, settlement) => {
                consumer.into_iter().for_each(|id| self.consumers.settled((from, id), settlement.count()));
                self.contents.settle(from, settlement, &mut self.pending.released);
            }
            Request::Drained(id, bytes) => self.consumers.drained((from, id), bytes),
            Request::Allow(id, allowance) => self.consumers.allow((from, id), allowance),
            Request::AwaitSettled => self.pending.whenever_released.push((from, Notice::Settled)),
            Request::Locate(start) => answer(Answer::Located(self.contents.locate(start))),
            Request::Consume(subscription) => {
                let added = self.add_consumer(from, Consumption::new(subscription));
                answer(added.map_or_else(Answer::Refused, |()| Answer::Done));
            }
            Request::Cancel(id) => {
                self.remove_consumers(from, Some(id));
                // Whoever sets up again at once must find the auto-delete done, with all that it takes along.
                let notices = if self.is_doomed() { &mut self.pending.after_deletion } else { outbox };
                notices.push((from, Notice::Answer(Answer::Done)));
            }
            Request::Get => self.pending.gets.push_back(from),
            Request::Purge => {
                self.pending.after_releases.push((from, Notice::Answer(self.count())));
                self.pending.released |= self.contents.purge();
            }
            Request::Count => answer(self.count()),
            Request::Delete { if_unused, if_empty } => match self.check_deletable(if_unused, if_empty) {
                Ok(()) => {
                    self.pending.after_deletion.push((from, Notice::Answer(self.count())));
                    self.phase = Phase::Doomed;
                }
                Err(refusal) => answer(Answer::Refused(refusal)),
            },
            Request::Detach => {
                self.pending.gets.retain(|channel| *channel != from);
                self.pending.postponed.retain(|(channel, _)| *channel != from);
                self.contents.requeue_all(from..=from);
                self.remove_consumers(from, None);
                let notices = match self.phase {
                    Phase::Doomed => &mut self.pending.after_deletion,
                    _ if self.definition.kind == QueueKind::Stream => outbox,
                    // A closed channel's acks are on disk.
                    _ => &mut self.pending.after_releases,
                };
                notices.push((from, Notice::Answer(Answer::Done)));
            }
        }
    }

    fn publish(&mut self, from: ChannelId, receipt: Receipt, mut blocks: Vec<MessageBlock>) {
        let mut serial = self.visits.get(&from.visit).map(|sender| (*sender, receipt.batch));
        if serial.take_if(|(sender, serial)| !self.pending.serials.advance(*sender, *serial)).is_some() {
            // It is confirmed all the same, once all that came before it is committed.
            blocks.clear();
        }
        let (is_short_lived, keeps_all) =
            (!self.definition.outlives_restart(), self.definition.kind != QueueKind::Classic);
        blocks.iter_mut().for_each(|block| block.is_transient = is_short_lived || block.is_transient && !keeps_all);
        self.pending.unproposed.push_back(Unproposed { blocks, serial, confirm: (from, Notice::Stored(receipt)) });
    }

    /// From now on the proxy's channels come with `visit` in their ids, which must be new to this queue.
    pub fn begin_visit(&mut self, visit: u32, sender: Sender, holdings: Holdings, outbox: &mut Outbox) {
        self.visits.insert(visit, sender);
        self.absent.remove(&(sender.node, sender.shard));
        self.pending.released |= self.contents.take_claimed(holdings.removed);
        let mut severed = BTreeSet::new();
        for (channel, held) in holdings.held {
            let channel = ChannelId { visit, ..channel };
            // The group was forced to go on without these, and their numbers will be given to other messages.
            if self.pending.was_forced
                && self.phase == Phase::Gathering
                && held.max() >= Some(self.contents.delivered_end)
            {
                severed.insert(channel);
                outbox.push((channel, Notice::Severed(self.definition.id)));
            } else {
                self.contents.hold(channel, held);
            }
        }
        for (channel, consumption) in holdings.consumers {
            let (channel, id) = (ChannelId { visit, ..channel }, consumption.subscription.id);
            if severed.contains(&channel) || self.add_consumer(channel, consumption).is_err() {
                outbox.push((channel, Notice::Cancelled(id)));
            }
        }
    }

    /// Requeues what its channels hold. They may well come back, so an auto-delete queue is only orphaned.
    pub fn end_visit(&mut self, visit: u32) {
        let sender = self.visits.remove(&visit);
        self.pending.gets.retain(|channel| channel.visit != visit);
        self.pending.postponed.retain(|(channel, _)| channel.visit != visit);
        self.contents.requeue_all(channels_of(visit));
        if self.consumers.remove(channels_of(visit), None) && self.definition.auto_delete {
            self.absent.extend(sender.map(|sender| (sender.node, sender.shard)));
            self.is_orphaned = self.consumers.is_empty();
        }
    }

    pub(super) fn resume(&mut self, outbox: &mut Outbox) {
        self.phase = Phase::Serving;
        for (from, request) in std::mem::take(&mut self.pending.postponed) {
            self.handle(from, request, outbox);
        }
    }

    fn resource(&self) -> Resource<'_> {
        Resource::queue(&self.vhost, &self.definition.name)
    }

    fn count(&self) -> Answer {
        Answer::Counted { messages: self.contents.ready.len(), consumers: self.consumers.len() }
    }

    fn add_consumer(&mut self, channel: ChannelId, consumption: Consumption) -> Result<(), Refusal> {
        let reader = self.contents.stream_reader(consumption.subscription.start);
        self.is_orphaned = false;
        let added = self.consumers.add(channel, consumption, reader);
        added.map_err(|()| Code::AccessRefused.because(format!("{} in exclusive use", self.resource())))
    }

    fn remove_consumers(&mut self, channel: ChannelId, only: Option<ConsumerId>) {
        if self.consumers.remove(channel..=channel, only) && self.is_auto_delete_due() && self.phase == Phase::Serving {
            self.is_orphaned = !self.absent.is_empty();
            self.phase = if self.is_orphaned { Phase::Serving } else { Phase::Doomed };
        }
    }

    fn is_auto_delete_due(&self) -> bool {
        self.definition.auto_delete && self.consumers.is_empty()
    }

    fn check_deletable(&self, if_unused: bool, if_empty: bool) -> Result<(), Refusal> {
        let is_empty = self.contents.ready.is_empty()
            && self.pending.proposed_end == self.contents.last_batch.end
            && self.pending.unproposed.is_empty();
        let obstacle = match (if_empty && !is_empty, if_unused && !self.consumers.is_empty()) {
            (true, _) => "not empty",
            (_, true) => "in use",
            _ => return Ok(()),
        };
        Err(Code::PreconditionFailed.because(format!("{} {obstacle}", self.resource())))
    }

    /// If this lasts, the host should call [`Queue::abandon`].
    pub fn awaits_consumers(&self) -> bool {
        (self.is_orphaned || !self.absent.is_empty()) && self.phase == Phase::Serving
    }

    pub fn abandon(&mut self) {
        self.absent.clear();
        if self.is_orphaned && self.phase == Phase::Serving {
            self.phase = Phase::Doomed;
        }
    }

    /// The host should have the queue deleted from the metadata.
    pub fn is_doomed(&self) -> bool {
        self.phase == Phase::Doomed
    }

    /// The metadata could not be changed. The queue goes on, and whoever asked for its deletion hears why.
    pub fn reprieve(&mut self, refusal: &Refusal, outbox: &mut Outbox) {
        if !self.is_doomed() {
            return;
        }
        for (channel, notice) in std::mem::take(&mut self.pending.after_deletion) {
            if notice == Notice::Answer(Answer::Done) {
                self.is_orphaned = true;
                self.pending.after_releases.push((channel, notice));
            } else {
                outbox.push((channel, Notice::Answer(Answer::Refused(refusal.clone()))));
            }
        }
        self.resume(outbox);
    }

    /// The queue's deletion is committed: tells everyone who waits on it.
    pub fn deleted(&mut self, outbox: &mut Outbox) {
        let pending = std::mem::take(&mut self.pending);
        outbox.extend(pending.in_flight.into_iter().flatten());
        outbox.extend(pending.unproposed.into_iter().map(|publish| publish.confirm));
        outbox.extend(pending.after_releases);
        outbox.extend(self.consumers.keys().map(|(channel, id)| (channel, Notice::Cancelled(id))));
        outbox.extend(pending.gets.into_iter().map(|channel| (channel, Notice::Answer(Answer::Gone))));
        outbox.extend(pending.after_deletion);
        outbox.extend(
            pending.postponed.into_iter().filter_map(|(from, request)| Some((from, request.answer_if_gone()?))),
        );
    }
}
