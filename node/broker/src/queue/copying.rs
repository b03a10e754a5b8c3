//! A queue at a site that does not serve: frozen as it is, or the copy of a queue elsewhere.

use super::draft::Draft;
use super::groups::numbers_in;
use super::lane::NORMAL;
use super::ledger::Ledger;
use super::proposal::InFlight;
use super::{Answer, Notice, Outbox, Phase, Position, Proposal, Queue, Shelf, Shipment};
use crate::message::{MessageBlock, Traits};
use crate::{Code, to_cbor};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Active,
    /// It finishes what is on its way to it, and delivers, drops and sends on nothing.
    Frozen,
    /// Only shipments change it.
    Copying,
}

fn refusal(reason: &str) -> Notice {
    Notice::Answer(Answer::Refused(Code::PreconditionFailed.because(reason)))
}

impl Queue {
    /// Before each dispatch. It freezes at once, and changes any further only when nothing is on its way to the log.
    pub fn turn_to(&mut self, mode: Mode, shelf: &dyn Shelf, outbox: &mut Outbox) {
        let copies = &mut self.lead.pending.copies;
        if mode != Mode::Copying {
            outbox.extend(copies.drain(..).map(|(channel, _)| (channel, refusal("the queue is no longer a copy"))));
        }
        let before = self.mode;
        if before == mode {
            return;
        }
        if self.is_all_committed() {
            self.mode = mode;
        } else if before == Mode::Active {
            self.mode = Mode::Frozen;
        }
        if self.mode != before {
            self.lead.is_closed = false;
            self.lead.pending.taps.values_mut().for_each(|tap| tap.stir());
        }
        if before == Mode::Copying && self.mode != before && self.is_leading() {
            let (phase, pending) = (self.phase, std::mem::take(&mut self.lead.pending));
            self.lead(shelf.live(), self.last_batch.clone());
            (self.phase, self.lead.pending) = (phase, pending);
            if phase == Phase::Serving {
                self.resume(outbox);
            }
        }
    }

    fn is_all_committed(&self) -> bool {
        let draft = &self.lead.draft;
        !self.has_proposals_in_flight()
            && draft.numbers.is_empty()
            && !draft.has_settlements()
            && !draft.must_log_changes
    }

    /// Only once all that it has been shipped is committed.
    pub(super) fn report_positions(&mut self, shelf: &dyn Shelf, outbox: &mut Outbox) {
        if !self.is_all_committed() || !self.lead.pending.copies.is_empty() {
            return;
        }
        for channel in self.lead.pending.positions.drain(..) {
            let (end, eras, has_delays) = (self.last_batch.end, self.ledger.eras.clone(), !self.ledger.runs.is_empty());
            let position = Position { end, live: shelf.live(), eras, has_delays };
            outbox.push((channel, Notice::Answer(Answer::Position(Box::new(position)))));
        }
    }

    pub(super) fn copy_proposal(&mut self, has_room: bool, outbox: &mut Outbox) -> Option<Proposal> {
        while self.mode == Mode::Copying
            && self.is_all_committed()
            && let Some((channel, shipment)) =
                self.lead.pending.copies.pop_front_if(|(_, shipment)| has_room || shipment.messages.is_empty())
        {
            match self.changes_of(&shipment) {
                Err(reason) => outbox.push((channel, refusal(reason))),
                Ok(None) => outbox.push((channel, Notice::Answer(Answer::Done))),
                Ok(Some(changes)) => {
                    let proposal = entry_of(shipment, &changes);
                    self.lead.draft = Draft::starting_at(proposal.items.end);
                    let notices = vec![(channel, Notice::Answer(Answer::Done))];
                    self.lead.pending.in_flight.push_back(InFlight { notices, changes, ..InFlight::default() });
                    return Some(proposal);
                }
            }
        }
        None
    }

    /// `None` if it changes nothing, as for every idle queue when the sites meet again.
    fn changes_of(&self, shipment: &Shipment) -> Result<Option<Ledger>, &'static str> {
        let (ledger, end) = (&self.ledger, shipment.numbers.end);
        let is_start = shipment.is_first && self.last_batch.end == 0;
        if shipment.numbers.start != self.last_batch.end && !is_start {
            return Err("the shipment does not begin where the copy ends");
        }
        let decoded = Ledger::decode(&shipment.changes).ok().filter(|_| shipment.is_sound());
        let mut changes = decoded.ok_or("the shipment is malformed")?.take_below(end);
        (changes.is_whole, changes.is_copy) = (shipment.is_first, true);
        changes.eras =
            Some(shipment.eras.until(end)).filter(|eras| changes.is_whole || *eras != ledger.eras).unwrap_or_default();
        let levels = ledger.levels.iter().chain(changes.levels.iter()).map(|(level, _)| level).chain([NORMAL]);
        let delivered_end = |level| match &shipment.delivered_ends {
            Some(ends) => ends.get(&level).map_or(0, |delivered| end.min(*delivered)),
            None => end,
        };
        changes.horizons = levels.map(|level| (level, delivered_end(level))).collect();
        let leaves_ledger = || {
            let mut after = ledger.clone();
            after.apply(&changes, &shipment.released);
            to_cbor(&after) == to_cbor(ledger)
        };
        let is_idle = end == self.last_batch.end && shipment.released.is_empty() && leaves_ledger();
        Ok((!is_idle).then_some(changes))
    }
}

/// Transient messages are kept like the others, since a copy that lost some could not follow.
fn entry_of(shipment: Shipment, changes: &Ledger) -> Proposal {
    let items = shipment.items();
    let mut gaps = numbers_in(items.clone());
    shipment.messages.iter().for_each(|messages| _ = gaps.remove_range(messages.numbers()));
    let origins = shipment.messages.iter().map(|messages| (messages.first, messages.time_ms)).collect();
    let kept = |block: MessageBlock| MessageBlock { traits: Traits { is_transient: false, ..block.traits }, ..block };
    let blocks = shipment.messages.into_iter().map(|messages| kept(messages.block)).collect();
    Proposal { blocks, released: shipment.released | gaps, command: to_cbor(changes), items, origins }
}
