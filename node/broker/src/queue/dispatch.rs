//! Handing messages to gets and consumers, and the order of a leader's other work.

use super::lane::RETRIED;
use super::{Answer, ChannelId, Mode, Notice, Outbox, Parcel, Phase, Queue, Turn, Wait};

/// Competing consumers take turns message by message until the backlog is this deep for each of them.
const DEPTH_PER_EXTRA_MESSAGE: u64 = 64;
const MAX_TURN: u64 = 64;

impl Queue {
    /// Does all that can be done now. The consumers' windows and the turn's allowance bound how much that is.
    ///
    /// The log loads one block at a time, for the first to ask, so what must be punctual comes first.
    pub fn dispatch(&mut self, turn: &mut Turn<'_>, outbox: &mut Outbox) {
        self.now_ms = turn.now_ms;
        let earlier = outbox.len();
        if self.is_leading() {
            self.open_era(turn.origin.random);
        }
        let wait = match self.mode {
            Mode::Active if self.stream.is_some() => self.dispatch_stream(turn, outbox),
            Mode::Active => self.dispatch_queue(turn, outbox),
            Mode::Frozen | Mode::Copying => {
                self.lead.pending.after_releases.append(&mut self.lead.pending.after_letters);
                None
            }
        };
        self.consumers.see_to_budget(wait, turn, outbox);
        let _ = self.serve_browses(turn, outbox);
        self.serve_outlines(turn.origin.node, outbox);
        self.serve_taps(turn, outbox);
        self.report_positions(turn.shelf, outbox);
        self.count_deliveries(&outbox[earlier..]);
        self.report_demand(outbox);
    }

    fn report_demand(&mut self, outbox: &mut Outbox) {
        for (channel, told) in &mut self.lead.pending.watchers {
            let has_demand =
                self.phase == Phase::Serving && self.consumers.want_more_than(self.lead.contents.ready_count());
            if told.replace(has_demand) != Some(has_demand) {
                outbox.push((*channel, Notice::Demand(has_demand)));
            }
        }
    }

    /// Returns what its consumers have to wait for.
    fn dispatch_queue(&mut self, turn: &mut Turn<'_>, outbox: &mut Outbox) -> Option<Wait> {
        let mut wait = None;
        if self.phase == Phase::Serving {
            let _ = self.release_due(turn.rested());
            let _ = self.back_off(turn.rested());
        }
        if matches!(self.phase, Phase::Serving | Phase::Doomed) {
            let _ = self.collect_dead(turn.rested());
        }
        if self.phase == Phase::Serving {
            let served = self.serve_gets(turn.rested(), outbox).and_then(|()| self.serve_consumers(turn));
            self.consumers.send(served.is_ok(), outbox);
            wait = served.err();
            let is_tidy = self.tidy(served, turn, outbox).is_ok();
            let _ = self.collect_dead(turn.rested());
            self.forward(turn);
            let _ = self.merge_delayed(turn);
            if is_tidy || self.has_readers() {
                self.expire_if_unused(turn);
            }
        } else if self.phase == Phase::Doomed {
            self.forward(turn);
        }
        self.see_letters_off(turn);
        wait
    }

    fn tidy(&mut self, served: Result<(), Wait>, turn: &mut Turn<'_>, outbox: &mut Outbox) -> Result<(), Wait> {
        // New messages get one chance of a waiting consumer, however short their life or the queue.
        let awaits_horizon = served == Err(Wait::Horizon);
        let is_head_fresh = || self.lead.contents.head().is_some_and(|(_, first, _)| first >= self.lead.fresh_from);
        if awaits_horizon && is_head_fresh() {
            return served;
        }
        self.lead.fresh_from = self.last_batch.end;
        let expired = self.expire(turn.rested());
        let _ = self.lead.contents.scale.as_mut().map(|scale| scale.weigh(turn.rested()));
        // What has expired makes room first, and may also stand behind what was dropped.
        let trimmed = expired.and_then(|()| self.trim(turn.rested())).and_then(|()| self.expire(turn));
        served.and_then(|()| self.serve_gets(turn.rested(), outbox)).and(trimmed)
    }

    /// A get must not see what a limit is about to drop.
    fn serve_gets(&mut self, turn: &mut Turn<'_>, outbox: &mut Outbox) -> Result<(), Wait> {
        while let Some(&channel) =
            self.lead.pending.gets.front().filter(|_| self.excess() == 0 && !self.is_being_weighed())
        {
            let answer = match self.check_out(channel, (1, usize::MAX), true, turn)? {
                Some(parcel) => Answer::Got { parcel, remaining: self.lead.contents.ready_count() },
                None => Answer::Empty,
            };
            outbox.push((channel, Notice::Answer(answer)));
            self.lead.pending.gets.pop_front();
        }
        Ok(())
    }

    fn serve_consumers(&mut self, turn: &mut Turn<'_>) -> Result<(), Wait> {
        let share = match self.consumers.competitors() as u64 {
            0 | 1 => u64::MAX,
            consumers => (self.lead.contents.ready_count() / (consumers * DEPTH_PER_EXTRA_MESSAGE)).clamp(1, MAX_TURN),
        };
        while self.lead.contents.head().is_some()
            && let may_spend = self.consumers.may_spend()
            && let Some(((channel, _), consumer)) = self.consumers.front()
        {
            match consumer.room(may_spend) {
                (0, _) | (_, 0) => self.consumers.dismiss_front(),
                (count, bytes) => {
                    let parcel = self.check_out(channel, (count.min(share), bytes), may_spend, turn)?;
                    parcel.into_iter().for_each(|parcel| self.consumers.serve_front(parcel));
                }
            }
        }
        Ok(())
    }

    /// Hands the first ready messages to `channel`. Those that outlive a restart must lie below their lane's horizon.
    fn check_out(
        &mut self,
        channel: ChannelId,
        room: (u64, usize),
        may_spend: bool,
        turn: &mut Turn<'_>,
    ) -> Result<Option<Parcel>, Wait> {
        while let Some((level, first, count)) = self.lead.contents.head() {
            self.lead.contents.lane(level).reader.require_affordable(first, may_spend, turn.shelf)?;
            if self.rescue_delayed(level, turn)? {
                continue;
            }
            let mut count = self.count_unexpired(level, first, count.min(room.0), turn)?;
            if count == 0 {
                self.lead.contents.lane(level).known_deadline = None;
                self.expire_some(level, turn)?;
                continue;
            }
            let (lane, returns) = (self.lead.contents.lane(level), &self.lead.returns);
            let block = &lane.reader.seek(first, turn.shelf)?.block;
            let (was_delivered, delivery_count) = (first < lane.delivered_end, returns.key_of(first));
            let end = match (was_delivered, block.traits.is_transient) {
                (true, _) => lane.delivered_end,
                (false, true) => u64::MAX,
                (false, false) if first < lane.horizon.committed => lane.horizon.committed,
                (false, false) => {
                    lane.horizon.held_up_a_delivery();
                    return Err(Wait::Horizon);
                }
            };
            count = count.min(end - first).min(block.count.into());
            let is_redelivered = was_delivered || level == RETRIED;
            if is_redelivered && !returns.is_empty() {
                count = (first..first + count).take_while(|number| returns.key_of(*number) == delivery_count).count()
                    as u64;
            }
            let messages = self.lead.contents.take(level, (count, room.1), turn.shelf)?;
            let lane = self.lead.contents.lane(level);
            lane.delivered_end = lane.delivered_end.max(messages.numbers().end);
            self.lead.contents.lend(channel, messages.numbers());
            return Ok(Some(Parcel { messages, is_redelivered, delivery_count: delivery_count.unwrap_or(0) }));
        }
        Ok(None)
    }
}
