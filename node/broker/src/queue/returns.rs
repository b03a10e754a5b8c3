//! What becomes of messages that leave a consumer or the queue without an ack.

use super::groups::Groups;
use super::{ChannelId, Queue, Settlement};
use crate::Numbers;
use crate::message::Reason;
use crate::metadata::QueueKind;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Return {
    /// By `basic.nack` or `basic.recover`.
    Declined,
    /// By `basic.reject`, or with the consumer's channel.
    Failed,
}

impl Queue {
    pub(super) fn settle(&mut self, channel: ChannelId, settlement: Settlement) {
        let Settlement { removed, rejected, declined, failed } = settlement;
        self.lead.contents.settle(channel, removed, &mut self.lead.draft.released);
        let [rejected, declined, failed] = [rejected, declined, failed].map(|ranges| {
            let mut numbers = Numbers::new();
            self.lead.contents.settle(channel, ranges, &mut numbers);
            numbers
        });
        self.condemn(&rejected, Reason::Rejected);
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
        if self.definition.kind == QueueKind::Quorum && (how == Return::Failed || retry.is_none()) {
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
        if retry.is_some_and(|retry| if how == Return::Failed { retry.delays_failed } else { retry.delays_returned }) {
            self.lead.backing_off |= numbers;
        } else {
            self.lead.contents.make_ready(numbers, &self.ledger.levels);
        }
    }
}
