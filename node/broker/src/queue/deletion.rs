//! How a queue comes to be deleted, on request or for want of consumers, and who hears of it.

use super::{Answer, Mode, Notice, Outbox, Phase, Queue};
use crate::{Code, Name, Refusal};

impl Queue {
    pub(super) fn is_auto_delete_due(&self) -> bool {
        self.definition.auto_delete && self.consumers.is_empty() && self.mode == Mode::Active
    }

    pub(super) fn check_deletable(&self, if_unused: bool, if_empty: bool) -> Result<(), Refusal> {
        let lead = &self.lead;
        let is_empty = !lead.forwarder.is_stuck
            && matches!(self.count(), Answer::Counted { messages: 0, .. })
            && lead.delays.waiting() == 0
            && lead.backing_off.is_empty()
            && lead.draft.numbers.end == self.last_batch.end
            && lead.pending.unproposed.is_empty();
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
        if self.is_orphaned && self.phase == Phase::Serving && self.mode == Mode::Active {
            self.phase = Phase::Doomed;
        }
    }

    /// The host should have the queue deleted from the metadata. Its dead letters leave first, unless they are stuck.
    pub fn is_doomed(&self) -> bool {
        self.phase == Phase::Doomed && !self.is_sending_letters()
    }

    /// Empty unless a user has asked for the deletion.
    pub fn take_deleter(&mut self) -> Name {
        std::mem::take(&mut self.lead.deleter)
    }

    /// The metadata could not be changed. The queue goes on, and whoever asked for its deletion hears why.
    pub fn reprieve(&mut self, refusal: &Refusal, outbox: &mut Outbox) {
        if self.phase != Phase::Doomed {
            return;
        }
        for (channel, notice) in std::mem::take(&mut self.lead.pending.after_deletion) {
            if notice == Notice::Answer(Answer::Done) {
                self.is_orphaned = true;
                self.lead.pending.after_releases.push((channel, notice));
            } else {
                outbox.push((channel, Notice::Answer(Answer::Refused(refusal.clone()))));
            }
        }
        self.lead.unused_since_ms = None;
        self.resume(outbox);
    }

    /// The queue's deletion is committed: tells everyone who waits on it.
    pub fn deleted(&mut self, outbox: &mut Outbox) {
        let pending = std::mem::take(&mut self.lead.pending);
        self.consumers.share = None;
        outbox.extend(pending.in_flight.into_iter().flat_map(|entry| entry.notices));
        outbox.extend(pending.unproposed.into_iter().map(|publish| (publish.from, Notice::Stored(publish.receipt))));
        outbox.extend(pending.after_releases.into_iter().chain(pending.after_letters));
        outbox.extend(self.consumers.keys().map(|(channel, id)| (channel, Notice::Cancelled(id))));
        let asking = pending.gets.into_iter().chain(pending.searches.into_iter().map(|search| search.channel));
        let asking = asking.chain(pending.browses.into_iter().map(|browse| browse.channel));
        let shipping = pending.taps.into_iter().filter(|(_, tap)| tap.is_asked).map(|(channel, _)| channel);
        let asking = asking.chain(shipping).chain(pending.tappings.into_iter().map(|(channel, _)| channel));
        let asking = asking.chain(pending.positions).chain(pending.copies.into_iter().map(|(channel, _)| channel));
        let asking = asking.chain(pending.outlines).chain(pending.mark_queries.into_iter().map(|query| query.channel));
        let asking = asking.chain(pending.offsets.into_iter().map(|(channel, ..)| channel));
        outbox.extend(asking.map(|channel| (channel, Notice::Answer(Answer::Gone))));
        let watching = pending.watchers.into_keys().chain(pending.listeners.into_keys());
        outbox.extend(watching.map(|channel| (channel, Notice::Severed(self.definition.id))));
        outbox.extend(pending.after_deletion);
        outbox.extend(
            pending.postponed.into_iter().filter_map(|(from, request)| Some((from, request.answer_if_gone()?))),
        );
    }
}
