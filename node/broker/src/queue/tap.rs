//! Shipping a queue's committed state to a copy, in rounds.
//!
//! A round is the queue as of one moment, less what the copy has. The entries that commit meanwhile are merged into
//! the next. A tap holds no message back: if one is released before it is shipped, the round takes a later moment.
//! So a copy that lags costs a few bits for each waiting message, and nothing on disk.

use std::ops::Range;

use super::ledger::Ledger;
use super::reader::Reader;
use super::shipment::{Kinship, MAX_BLOCKS, MAX_SPAN, Position, SHIPMENT_BYTES, Shipment};
use super::{Answer, ChannelId, Mode, Notice, Outbox, Queue, Shelf, Turn, Wait};
use crate::message::Messages;
use crate::{Numbers, to_cbor};

/// Committed entries, merged.
#[derive(Default)]
struct Round {
    unshipped: Numbers,
    released: Numbers,
    changes: Ledger,
    end: u64,
}

impl Round {
    fn merge(&mut self, added: &Numbers, changes: &Ledger, released: &Numbers) {
        self.unshipped |= added;
        self.released |= released - &self.unshipped;
        self.unshipped -= released;
        self.changes.apply(changes, released);
        self.changes.trimmed_end = self.changes.trimmed_end.max(changes.trimmed_end);
    }
}

pub struct Tap {
    /// Where the copy's numbers end.
    end: u64,
    round: Round,
    /// When the round was taken, until it is all shipped.
    moment_ms: Option<u64>,
    next: Round,
    is_due: bool,
    is_first: bool,
    pub is_asked: bool,
    has_delays: bool,
}

impl Tap {
    pub(super) fn note(&mut self, messages: &Range<u64>, changes: &Ledger, released: &Numbers) {
        self.next.merge(&super::groups::numbers_in(messages.clone()), changes, released);
        (self.next.end, self.is_due) = (self.next.end.max(messages.end), true);
        self.has_delays |= !changes.runs.is_empty();
    }

    pub(super) fn stir(&mut self) {
        self.is_due = true;
    }

    fn take_moment(&mut self, now_ms: u64) {
        let Round { unshipped, released, changes, end } = std::mem::take(&mut self.next);
        self.round.merge(&unshipped, &changes, &released);
        self.round.end = self.round.end.max(end);
        (self.moment_ms, self.is_due) = (Some(now_ms), false);
    }

    /// As much as is in memory.
    fn gather(&mut self, shelf: &dyn Shelf) -> Result<Vec<Messages>, Wait> {
        let (unshipped, mut reader, mut gathered) = (&mut self.round.unshipped, Reader::default(), Vec::new());
        let (limit, mut bytes) = (unshipped.min().unwrap_or(0) + MAX_SPAN, 0);
        while bytes < SHIPMENT_BYTES
            && gathered.len() < MAX_BLOCKS
            && let Some(first) = unshipped.min().filter(|first| *first < limit)
        {
            let messages = match reader.take(first, unshipped, (limit - first, usize::MAX), shelf) {
                Err(_) if !gathered.is_empty() => break,
                messages => messages?,
            };
            unshipped.remove_range(messages.numbers());
            bytes += messages.block.bytes.len();
            gathered.push(messages);
        }
        Ok(gathered)
    }

    fn ship(&mut self, turn: &Turn<'_>) -> Result<Shipment, Wait> {
        if self.moment_ms.is_none() || !self.round.unshipped.is_disjoint(&self.next.released) {
            self.take_moment(turn.now_ms);
        }
        let (messages, round) = (self.gather(turn.shelf)?, &mut self.round);
        let is_complete =
            round.unshipped.is_empty() && messages.first().is_none_or(|first| round.end - first.first <= MAX_SPAN);
        let end = messages.last().filter(|_| !is_complete).map_or(round.end, |last| last.numbers().end);
        // A delayed message is released as it is appended again, and the copy must not be left with neither.
        let released =
            if is_complete || !self.has_delays { std::mem::take(&mut round.released) } else { Numbers::new() };
        Ok(Shipment {
            numbers: std::mem::replace(&mut self.end, end)..end,
            messages,
            released,
            changes: to_cbor(&round.changes.take_below(end)),
            is_first: std::mem::take(&mut self.is_first),
            has_delays: self.has_delays,
            age_ms: self.moment_ms.take_if(|_| is_complete).map(|ms| turn.now_ms.saturating_sub(ms)),
            remaining: round.unshipped.len() + self.next.unshipped.len(),
            ..Shipment::default()
        })
    }
}

impl Queue {
    pub(super) fn ask_to_ship(&mut self, channel: ChannelId, outbox: &mut Outbox) {
        match self.lead.pending.taps.get_mut(&channel) {
            Some(tap) => tap.is_asked = true,
            None => outbox.push((channel, Notice::Answer(Answer::Shipped(None)))),
        }
    }

    fn tap(&self, copy: Position, live: Numbers) -> (Tap, Kinship) {
        let (end, mut below) = (self.last_batch.end, live.clone());
        below.remove_range(copy.end..);
        let shared_end = self.ledger.eras.shared_end(&copy.eras).min(end).min(copy.end);
        let can_follow = copy.end <= end && below.max() < Some(shared_end) && below.is_subset(&copy.live);
        let (released, unshipped) = (&copy.live - &live, live - below);
        let next = Round { unshipped, released, changes: self.ledger.clone(), end: end.max(copy.end) };
        let has_delays = copy.has_delays || !self.ledger.runs.is_empty() || self.rules.retry.is_some();
        let (round, moment_ms) = (Round::default(), None);
        let tap =
            Tap { end: copy.end, round, moment_ms, next, is_due: true, is_first: true, is_asked: false, has_delays };
        (tap, Kinship { shared_end, can_follow })
    }

    pub(super) fn serve_taps(&mut self, turn: &Turn<'_>, outbox: &mut Outbox) {
        while !self.is_opening_era()
            && let Some((channel, copy)) = self.lead.pending.tappings.pop_front()
        {
            let (tap, kinship) = self.tap(copy, turn.shelf.live());
            self.lead.pending.taps.insert(channel, tap);
            outbox.push((channel, Notice::Answer(Answer::Tapped(kinship))));
        }
        let (pending, lanes) = (&mut self.lead.pending, &self.lead.contents.lanes);
        for (channel, tap) in pending.taps.iter_mut().filter(|(_, tap)| tap.is_asked) {
            let Ok(mut shipment) = tap.ship(turn) else { continue };
            shipment.eras = self.ledger.eras.until(shipment.numbers.end);
            shipment.delivered_ends = (self.mode == Mode::Frozen)
                .then(|| lanes.iter().map(|(level, lane)| (*level, lane.delivered_end)).collect());
            tap.is_asked = false;
            pending.listeners.entry(*channel).and_modify(|was_told| *was_told = false);
            outbox.push((*channel, Notice::Answer(Answer::Shipped(Some(Box::new(shipment))))));
        }
        for (channel, was_told) in pending.listeners.iter_mut().filter(|(_, was_told)| !**was_told) {
            *was_told = pending.taps.get(channel).is_none_or(|tap| tap.is_due || tap.moment_ms.is_some());
            outbox.extend(was_told.then_some((*channel, Notice::News)));
        }
    }
}
