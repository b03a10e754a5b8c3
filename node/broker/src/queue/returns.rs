//! What becomes of messages that leave a consumer or the queue without an ack.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::groups::Groups;
use super::{ChannelId, Queue, Settlement};
use crate::Numbers;
use crate::message::amqp10::Datum;
use crate::message::{Message, Reason};
use crate::metadata::QueueKind;

/// Further messages go without their annotations while this many wait for theirs.
const MAX_AMENDMENTS: usize = 8192;

/// Annotations for messages that are about to be written again, and whether a retry's delay applies to them.
#[derive(Default)]
pub struct Amendments(BTreeMap<u64, (Bytes, bool)>);

impl Amendments {
    /// The new item.
    pub fn take(&mut self, number: u64, item: &[u8]) -> Option<(Vec<u8>, bool)> {
        let (annotations, is_delayed) = self.0.remove(&number)?;
        Some((Message::stored(item).annotated(Datum::stored(&annotations).items()), is_delayed))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Return {
    /// By the outcomes of AMQP 1.0 that count for nothing.
    Released,
    /// By `basic.nack` or `basic.recover`.
    Declined,
    /// By `basic.reject`, or with the consumer's channel.
    Failed,
}

impl Queue {
    pub(super) fn settle(&mut self, channel: ChannelId, settlement: Settlement) {
        let Settlement { removed, rejected, declined, failed, released, annotations } = settlement;
        self.lead.contents.settle(channel, removed, &mut self.lead.draft.released);
        let [rejected, declined, failed, released] = [rejected, declined, failed, released].map(|ranges| {
            let mut numbers = Numbers::new();
            self.lead.contents.settle(channel, ranges, &mut numbers);
            numbers
        });
        if let Some(annotations) = annotations.filter(|_| self.definition.kind == QueueKind::Quorum) {
            let lead = &mut self.lead;
            let is_due = |number: &u64| lead.backing_off.contains(*number) || lead.dead.key_of(*number).is_some();
            if lead.amendments.0.len() >= MAX_AMENDMENTS / 2 {
                lead.amendments.0.retain(|number, _| is_due(number));
            }
            let room = MAX_AMENDMENTS - lead.amendments.0.len();
            let amended = rejected.iter().chain(&failed).chain(&released).take(room);
            lead.amendments.0.extend(amended.map(|number| (number, (annotations.clone(), false))));
        }
        self.condemn(&rejected, Reason::Rejected);
        self.take_back(released, Return::Released);
        self.take_back(declined, Return::Declined);
        self.take_back(failed, Return::Failed);
    }

    /// For messages that are no longer ready or held.
    pub(super) fn condemn(&mut self, numbers: &Numbers, reason: Reason) {
        let draft = &mut self.lead.draft;
        if numbers.is_empty() {
        } else if self.rules.dead_lettering.is_some() {
            self.lead.dead.add(reason, numbers);
            draft.changes.dead.add(reason, numbers);
            draft.has_verdicts = true;
        } else {
            draft.released |= numbers;
        }
    }

    pub(super) fn take_back(&mut self, mut numbers: Numbers, how: Return) {
        if numbers.is_empty() {
            return;
        }
        let retry = self.rules.retry;
        // Delayed retry comes from RabbitMQ 4.3, where only failures count.
        if self.definition.kind == QueueKind::Quorum
            && (how == Return::Failed || how == Return::Declined && retry.is_none())
        {
            let mut raised = Groups::default();
            for (count, part) in self.lead.returns.split(numbers.clone(), 0) {
                if self.rules.delivery_limit.is_some_and(|limit| u64::from(count) >= limit) {
                    numbers -= &part;
                    self.condemn(&part, Reason::DeliveryLimit);
                } else {
                    raised.add(count.saturating_add(1), &part);
                }
            }
            self.lead.returns.reassign(&raised);
            self.lead.draft.changes.returns.reassign(&raised);
            self.lead.draft.has_verdicts = true;
        }
        let is_delayed =
            retry.is_some_and(|it| if how == Return::Failed { it.delays_failed } else { it.delays_returned });
        // An annotated message is written again as a retried one is, but due at once.
        let span = numbers.min().unwrap_or(0)..=numbers.max().unwrap_or(0);
        for (number, (_, waits)) in self.lead.amendments.0.range_mut(span) {
            if numbers.remove(*number) {
                *waits = is_delayed;
                self.lead.backing_off.insert(*number);
            }
        }
        if is_delayed {
            self.lead.backing_off |= numbers;
        } else {
            self.lead.contents.make_ready(numbers, &self.ledger.levels);
        }
    }
}
