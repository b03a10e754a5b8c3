//! What a leader does unasked: releasing delayed messages, sending dead letters, and noticing that nobody uses it.

use super::delays::delayed_in;
use super::forwarder::Forwarding;
use super::groups::numbers_in;
use super::lane::RETRIED;
use super::{Lead, Notice, Phase, Queue, Turn, Wait};
use crate::message::{Delayed, Form, Message, Messages, Traits};

const PARTING_PATIENCE_MS: u64 = 3000;
/// More would hold up the entries that release messages on time.
const MERGING_ENTRIES_IN_FLIGHT: usize = 2;

impl Queue {
    pub(super) fn insists(&self) -> bool {
        self.rules.dead_lettering.as_ref().is_some_and(|dead_lettering| dead_lettering.insists)
    }

    /// A message whose time has come is appended again, and so takes its place behind those that are ready.
    pub(super) fn release_due(&mut self, turn: &mut Turn<'_>) -> Result<(), Wait> {
        let is_holder = self.definition.holds_for.is_some();
        while !self.lead.delays.is_empty()
            && if is_holder { self.lead.forwarder.has_room() } else { turn.has_room() }
            && let Some(message) = self.lead.delays.pop_due(turn)?
        {
            let Delayed { returns, item, .. } = delayed_in(&message);
            if is_holder {
                self.lead.forwarder.push(message.first, item, None);
                continue;
            }
            let properties = Message::stored(item).parsed_properties();
            let level = if returns.is_some() { RETRIED } else { self.level_of(&properties) };
            let number = self.enqueue(item, &properties, Traits { form: Form::Plain, ..message.block.traits }, level);
            let draft = &mut self.lead.draft;
            draft.moved.insert(number);
            draft.released.insert(message.first);
            if let Some(count @ 1..) = returns {
                self.lead.returns.insert(count, number);
                draft.changes.returns.insert(count, number);
            }
        }
        Ok(())
    }

    pub(super) fn back_off(&mut self, turn: &mut Turn<'_>) -> Result<(), Wait> {
        let (lead, mut read, mut outcome) = (&mut self.lead, Vec::<Messages>::new(), Ok(()));
        while outcome.is_ok() && !lead.backing_off.is_empty() && turn.has_room() {
            let messages = turn.require_strength().and_then(|()| lead.reader.pop(&mut lead.backing_off, turn.shelf));
            outcome = messages.inspect(|messages| turn.spend_on(messages)).map(|messages| read.push(messages));
        }
        let (mut delayed, returned) = (Vec::new(), || read.iter().flat_map(Messages::numbered));
        let amended: Vec<_> = returned().map(|(number, item)| lead.amendments.take(number, item)).collect();
        for ((number, item), amended) in returned().zip(&amended) {
            let (item, waits) = amended.as_ref().map_or((item, true), |(item, waits)| (item, *waits));
            let count = lead.returns.key_of(number).unwrap_or(0);
            let due_ms = turn.now_ms + self.rules.retry.filter(|_| waits).map_or(0, |retry| retry.delay_ms(count) + 1);
            delayed.push((Delayed { due_ms, returns: Some(count), item }, false));
            lead.draft.released.insert(number);
        }
        let first = lead.draft.numbers.end;
        lead.delays.add(delayed, &mut lead.draft);
        lead.draft.moved.insert_range(first..lead.draft.numbers.end);
        outcome
    }

    pub(super) fn merge_delayed(&mut self, turn: &mut Turn<'_>) -> Result<(), Wait> {
        let lead = &mut self.lead;
        if lead.delays.is_empty() {
            return Ok(());
        }
        lead.delays.plan();
        let moving = lead.pending.in_flight.iter().filter(|entry| !entry.moved.is_empty()).count();
        let may_merge =
            moving < MERGING_ENTRIES_IN_FLIGHT || lead.draft.bytes > 0 && moving < 4 * MERGING_ENTRIES_IN_FLIGHT;
        if may_merge { lead.delays.merge(&mut lead.draft, turn) } else { Ok(()) }
    }

    /// Oldest first, whatever they died of.
    pub(super) fn collect_dead(&mut self, turn: &mut Turn<'_>) -> Result<(), Wait> {
        let lead = &mut self.lead;
        if self.rules.dead_lettering.is_none() && !lead.dead.is_empty() {
            lead.draft.released |= std::mem::take(&mut lead.dead).union();
        }
        while lead.forwarder.has_room()
            && let Some((reason, dead)) = lead.dead.iter().min_by_key(|(_, dead)| dead.min())
        {
            turn.require_strength()?;
            let messages = lead.reader.take(dead.min().unwrap_or(0), dead, (u64::MAX, usize::MAX), turn.shelf)?;
            turn.spend_on(&messages);
            lead.dead.remove(&numbers_in(messages.numbers()));
            let is_delayed = messages.block.traits.form == Form::Delayed;
            for (number, item) in messages.numbered() {
                let item = if is_delayed { Delayed::stored(item).item } else { item };
                let amended = lead.amendments.take(number, item);
                lead.forwarder.push(number, amended.as_ref().map_or(item, |(item, _)| item), Some(reason));
            }
        }
        Ok(())
    }

    pub(super) fn forward(&mut self, turn: &mut Turn<'_>) {
        let before = self.lead.forwarder.len();
        if let Some(vhost) = turn.vhost.filter(|_| before > 0) {
            let (source, dead_lettering) = (&*self.definition, self.rules.dead_lettering.as_ref());
            let forwarding = Forwarding { source, dead_lettering, vhost, last_batch: &mut self.last_forwarded_batch };
            self.lead.forwarder.send(forwarding, &mut self.lead.draft.released, turn);
            // Letters with nowhere to go have made room, and no answer will bring another turn.
            let has_more = !self.lead.dead.is_empty() || self.definition.holds_for.is_some();
            turn.wake_at((has_more && self.lead.forwarder.len() < before).then_some(turn.now_ms));
        }
    }

    /// Another queue's answer to one of [`Turn::forwarded`].
    pub fn forwarding_answered(&mut self, notice: Notice) {
        self.lead.patient_until_ms = None;
        self.lead.forwarder.answered(&notice, &mut self.lead.draft.released);
    }

    /// What an operator should know of its dead letters or delayed messages.
    pub fn forwarding_trouble(&self) -> Option<&'static str> {
        if self.lead.forwarder.is_stuck {
            return Some("keeps messages whose target is missing, full or out of reach, and tries again every second");
        }
        let is_weakened = self.rules.dead_lettering.as_ref().is_some_and(|dead_lettering| dead_lettering.cannot_insist);
        (is_weakened && self.phase != Phase::Following)
            .then_some("dead-letters at most once: with a length limit, at-least-once needs overflow reject-publish")
    }

    pub fn is_forwarding(&self) -> bool {
        self.lead.forwarder.awaits_answers()
    }

    /// Whether dead letters are on their way out, or soon will be. Those that have failed do not count.
    pub(super) fn is_sending_letters(&self) -> bool {
        let Lead { dead, forwarder, patient_until_ms, .. } = &self.lead;
        let has_any = forwarder.awaits_answers() || forwarder.has_unsent() || !dead.is_empty() && forwarder.has_room();
        has_any && self.definition.holds_for.is_none() && patient_until_ms.is_none_or(|until_ms| self.now_ms < until_ms)
    }

    /// A queue that is about to go waits for its dead letters, as long as their targets answer.
    pub(super) fn see_letters_off(&mut self, turn: &mut Turn<'_>) {
        if self.phase != Phase::Doomed && self.lead.pending.after_letters.is_empty() {
            self.lead.patient_until_ms = None;
        } else if self.is_sending_letters() {
            let until_ms = *self.lead.patient_until_ms.get_or_insert(turn.now_ms + PARTING_PATIENCE_MS);
            turn.wake_at(Some(until_ms));
        } else {
            self.lead.pending.after_releases.append(&mut self.lead.pending.after_letters);
        }
    }

    pub(super) fn expire_if_unused(&mut self, turn: &mut Turn<'_>) {
        let Some(expires_ms) = self.rules.expires_ms.filter(|_| !self.has_readers()) else {
            return self.lead.unused_since_ms = None;
        };
        let deadline_ms = *self.lead.unused_since_ms.get_or_insert(turn.now_ms) + expires_ms + 1;
        if turn.now_ms < deadline_ms {
            turn.wake_at(Some(deadline_ms));
        } else {
            self.phase = Phase::Doomed;
        }
    }

    /// Whether it has work that no client will ask for, and so needs a leader at all times. `first_live` is the log's.
    pub fn needs_leader(&self, first_live: Option<u64>) -> bool {
        let (rules, ledger) = (&self.rules, &self.ledger);
        let has_limit = rules.max_length.or(rules.max_bytes).or(rules.max_age_ms).or(rules.message_ttl_ms).is_some();
        rules.expires_ms.is_some()
            || first_live.is_some_and(|first| has_limit || first < ledger.expiring_end)
            || !ledger.runs.is_empty()
            || !ledger.dead.is_empty()
    }

    /// As far as it is committed.
    pub fn delayed_count(&self) -> u64 {
        self.ledger.runs.len()
    }
}
