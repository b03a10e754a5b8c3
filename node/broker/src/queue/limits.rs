//! Expiry and length limits. As in RabbitMQ, both take messages from the head.

use super::groups::numbers_in;
use super::lane::Level;
use super::scale::Scale;
use super::{Phase, Queue, Turn, Wait};
use crate::message::{Form, Message, Messages, Reason};
use crate::metadata::Overflow;

const NEVER: u64 = u64::MAX;
const DROPS_PER_STEP: u64 = 4096;

#[derive(Clone, Copy)]
struct Lifetimes {
    ttl_ms: Option<u64>,
    expiring_end: u64,
}

impl Lifetimes {
    /// When each of the messages is first found expired.
    fn deadlines(self, messages: &Messages) -> impl Iterator<Item = (u64, u64)> {
        messages.numbered().map(move |(number, item)| {
            let own = (number < self.expiring_end).then(|| Message::stored(item).parsed_properties().ttl_ms());
            let deadline_ms = match self.ttl_ms.into_iter().chain(own.flatten()).min() {
                None => NEVER,
                Some(0) => 0,
                Some(ttl_ms) => messages.time_ms.saturating_add(ttl_ms + 1),
            };
            (number, deadline_ms)
        })
    }
}

impl Queue {
    fn lifetimes(&self, first: u64) -> Option<Lifetimes> {
        let lifetimes = Lifetimes { ttl_ms: self.rules.message_ttl_ms, expiring_end: self.ledger.expiring_end };
        (lifetimes.ttl_ms.is_some() || first < lifetimes.expiring_end).then_some(lifetimes)
    }

    /// How many of the first `count` messages from `first` on may be delivered before one that has expired.
    pub(super) fn count_unexpired(
        &mut self,
        level: Level,
        first: u64,
        count: u64,
        turn: &Turn<'_>,
    ) -> Result<u64, Wait> {
        let (lifetimes, fresh_from) = (self.lifetimes(first), self.lead.fresh_from);
        let rest = self.lead.contents.lane(level).reader.seek(first, turn.shelf)?;
        let Some(lifetimes) = lifetimes else { return Ok(count) };
        let deadlines = lifetimes.deadlines(rest).take(count.try_into().unwrap_or(usize::MAX));
        Ok(deadlines.take_while(|(number, deadline_ms)| *number >= fresh_from || turn.now_ms < *deadline_ms).count()
            as u64)
    }

    /// Takes expired messages from the head of a lane, as far as one block goes. Returns whether there were any.
    pub(super) fn expire_some(&mut self, level: Level, turn: &mut Turn<'_>) -> Result<bool, Wait> {
        let first = self.lead.contents.lane(level).ready.min().filter(|first| *first < self.lead.fresh_from);
        let Some((first, lifetimes)) = first.and_then(|first| Some((first, self.lifetimes(first)?))) else {
            return Ok(false);
        };
        let may_go_soon = self.has_readers() && self.consumers.may_spend();
        let (fresh_from, lane) = (self.lead.fresh_from, self.lead.contents.lane(level));
        let deadline_ms = match lane.known_deadline.filter(|(number, _)| *number == first) {
            Some((_, deadline_ms)) => deadline_ms,
            None => lifetimes.deadlines(lane.reader.seek(first, turn.shelf)?).next().map_or(NEVER, |(_, ms)| ms),
        };
        lane.known_deadline = Some((first, deadline_ms));
        if turn.now_ms < deadline_ms {
            if !may_go_soon {
                lane.reader.drop_if_large();
            }
            turn.wake_at(Some(deadline_ms).filter(|deadline_ms| *deadline_ms != NEVER));
            return Ok(false);
        }
        turn.require_strength()?;
        let deadlines = lifetimes.deadlines(lane.reader.seek(first, turn.shelf)?);
        let is_over = |(number, deadline_ms): &(u64, u64)| {
            *number < fresh_from && *deadline_ms <= turn.now_ms && lane.ready.contains(*number)
        };
        let count = deadlines.take_while(is_over).count() as u64;
        self.drop_from(level, count, Reason::Expired, turn).map(|()| true)
    }

    pub(super) fn expire(&mut self, turn: &mut Turn<'_>) -> Result<(), Wait> {
        if self.rules.message_ttl_ms.is_none() && self.ledger.expiring_end == 0 {
            return Ok(());
        }
        for level in self.lead.contents.lanes.keys().copied().collect::<Vec<_>>() {
            while self.expire_some(level, turn)? {}
        }
        Ok(())
    }

    fn drop_from(&mut self, level: Level, count: u64, reason: Reason, turn: &mut Turn<'_>) -> Result<(), Wait> {
        if !self.rescue_delayed(level, turn)? {
            let messages = self.lead.contents.take(level, (count, usize::MAX), turn.shelf)?;
            turn.spend_on(&messages);
            self.condemn(&numbers_in(messages.numbers()), reason);
        }
        Ok(())
    }

    /// A delayed message is found in a lane only if damage took the command that listed it. Returns whether one was.
    pub(super) fn rescue_delayed(&mut self, level: Level, turn: &mut Turn<'_>) -> Result<bool, Wait> {
        let lane = self.lead.contents.lane(level);
        let first = lane.ready.min().ok_or(Wait::Block)?;
        if lane.reader.seek(first, turn.shelf)?.block.traits.form != Form::Delayed {
            return Ok(false);
        }
        turn.require_strength()?;
        turn.has_room().then_some(()).ok_or(Wait::Block)?;
        let message = self.lead.contents.take(level, (1, usize::MAX), turn.shelf)?;
        turn.spend_on(&message);
        self.lead.delays.adopt(&message, &mut self.lead.draft);
        Ok(true)
    }

    pub(super) fn fit_scale(&mut self) {
        let contents = &mut self.lead.contents;
        let needs_one = self.rules.max_bytes.is_some() && self.stream.is_none() && self.phase != Phase::Following;
        contents.scale = needs_one.then(|| contents.scale.take().unwrap_or_else(|| Scale::new(contents.ready())));
        contents.lanes.values_mut().for_each(|lane| lane.known_deadline = None);
    }

    pub(super) fn is_being_weighed(&self) -> bool {
        self.lead.contents.scale.as_ref().is_some_and(|scale| scale.is_worth_waiting_for(self.now_ms))
    }

    /// At least how many messages must make room.
    pub(super) fn excess(&self) -> u64 {
        let (contents, rules) = (&self.lead.contents, &self.rules);
        if rules.overflow != Overflow::DropHead {
            return 0;
        }
        let is_too_heavy =
            contents.scale.as_ref().zip(rules.max_bytes).is_some_and(|(scale, limit)| scale.bytes > limit);
        rules.max_length.map_or(0, |limit| contents.ready_count().saturating_sub(limit)).max(is_too_heavy.into())
    }

    pub(super) fn trim(&mut self, turn: &mut Turn<'_>) -> Result<(), Wait> {
        while let excess @ 1.. = self.excess()
            && let Some((level, _, count)) = self.lead.contents.head()
        {
            turn.require_strength()?;
            if self.lead.contents.scale.is_some() {
                self.drop_from(level, excess.min(count), Reason::MaxLength, turn)?;
            } else {
                let dropped = self.lead.contents.drop_unread(level, excess.min(count).min(DROPS_PER_STEP));
                turn.spend(0, dropped.len());
                self.condemn(&dropped, Reason::MaxLength);
            }
        }
        Ok(())
    }
}
