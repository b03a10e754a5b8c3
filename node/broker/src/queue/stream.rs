//! What only a stream does: readers with places of their own, starts by time, and retention.

use std::ops::Range;

use super::groups::first_from;
use super::ledger::Extent;
use super::reader::Reader;
use super::{Answer, ChannelId, Filter, Notice, Outbox, Parcel, Phase, Queue, StreamStart, Turn, Wait};
use crate::Numbers;
use crate::message::Message;

/// Extents grow with a stream that would have more.
const MAX_EXTENTS: u64 = 1024;

#[derive(Default)]
pub struct Stream {
    pub readable: Numbers,
}

/// A consumer's place in a stream.
#[derive(Default)]
pub struct Bookmark {
    pub next: u64,
    pub filter: Option<Box<Filter>>,
    pub reader: Reader,
    /// It has more to read, once a block is loaded or its queue has budget or another turn.
    pub is_held_up: bool,
}

/// A binary search for the first message stored at or after a time.
pub struct Search {
    pub channel: ChannelId,
    start: StreamStart,
    among: Range<u64>,
}

impl Filter {
    fn takes(&self, message: Message<'_>, now_ms: u64) -> bool {
        let has_value = || {
            let value = message.parsed_properties().header("x-stream-filter-value").and_then(|value| value.text());
            value.map_or(self.takes_unfiltered, |value| self.values.contains(value))
        };
        match &self.expression {
            Some(expression) => (self.values.is_empty() || has_value()) && expression.takes(message, now_ms),
            None => has_value(),
        }
    }
}

impl Stream {
    /// `None` if the reader has come to the end.
    fn read(
        &self,
        bookmark: &mut Bookmark,
        room: (u64, usize),
        may_spend: bool,
        turn: &mut Turn<'_>,
    ) -> Result<Option<Parcel>, Wait> {
        while let Some(first) = first_from(&self.readable, bookmark.next) {
            bookmark.reader.require_affordable(first, may_spend, turn.shelf)?;
            let mut count = room.0;
            if let Some(filter) = &bookmark.filter {
                turn.require_strength()?;
                let rest = bookmark.reader.seek(first, turn.shelf)?;
                let unwanted =
                    rest.items().take_while(|item| !filter.takes(rest.block.read(item), turn.now_ms)).count() as u64;
                if unwanted > 0 {
                    turn.spend_on(&rest.take_front(unwanted, usize::MAX));
                    bookmark.next = first + unwanted;
                    continue;
                }
                let wanted = rest.items().take(count.try_into().unwrap_or(usize::MAX));
                count = wanted.take_while(|item| filter.takes(rest.block.read(item), turn.now_ms)).count() as u64;
            }
            let messages = bookmark.reader.take(first, &self.readable, (count, room.1), turn.shelf)?;
            bookmark.next = messages.numbers().end;
            return Ok(Some(Parcel { messages, is_redelivered: false, delivery_count: 0 }));
        }
        Ok(None)
    }

    fn narrow(&self, search: &mut Search, turn: &Turn<'_>) -> Result<u64, Wait> {
        let time_ms = match search.start {
            StreamStart::Age { ms } => turn.now_ms.saturating_sub(ms),
            StreamStart::Time { ms } => ms,
            _ => 0,
        };
        search.start = StreamStart::Time { ms: time_ms };
        let among = &mut search.among;
        while !among.is_empty() {
            let middle = among.start.midpoint(among.end);
            let probe = first_from(&self.readable, middle).filter(|number| *number < among.end);
            match probe.map(|number| turn.shelf.block(number).ok_or(Wait::Block)).transpose()? {
                Some(block) if block.time_ms < time_ms => among.start = block.numbers().end.min(among.end),
                Some(block) => among.end = block.first.clamp(among.start, middle),
                None => among.end = middle,
            }
        }
        Ok(among.start)
    }
}

impl Queue {
    /// `None` for a start by time, which takes a search.
    pub(super) fn offset_of(&self, start: StreamStart) -> Option<u64> {
        match start {
            StreamStart::First => Some(0),
            StreamStart::Last => Some(self.last_batch.start),
            StreamStart::Next => Some(self.last_batch.end),
            StreamStart::Offset(offset) => Some(offset),
            StreamStart::Time { .. } | StreamStart::Age { .. } => None,
        }
    }

    pub(super) fn locate(&mut self, channel: ChannelId, start: StreamStart, outbox: &mut Outbox) {
        match self.offset_of(start) {
            Some(offset) => outbox.push((channel, Notice::Answer(Answer::Located(offset)))),
            None => self.lead.pending.searches.push_back(Search { channel, start, among: 0..self.last_batch.end }),
        }
    }

    pub(super) fn serve_outlines(&mut self, leader: u64, outbox: &mut Outbox) {
        for channel in self.lead.pending.outlines.drain(..) {
            let first = self.stream.as_ref().and_then(|stream| stream.readable.min());
            outbox.push((
                channel,
                Notice::Answer(Answer::Outline { leader, first, last_batch: self.last_batch.clone() }),
            ));
        }
    }

    /// Returns what its readers have to wait for: the budget, if any of them does.
    pub(super) fn dispatch_stream(&mut self, turn: &mut Turn<'_>, outbox: &mut Outbox) -> Option<Wait> {
        if self.phase == Phase::Serving {
            self.retain(turn);
            self.lead.pending.teams.appoint(outbox);
        }
        let stream = self.stream.as_ref().filter(|_| matches!(self.phase, Phase::Serving | Phase::Following))?;
        while let Some(search) = self.lead.pending.searches.front_mut()
            && let Ok(offset) = stream.narrow(search, turn)
        {
            outbox.push((search.channel, Notice::Answer(Answer::Located(offset))));
            self.lead.pending.searches.pop_front();
        }
        let (mut passed, mut wait) = (0, None);
        while passed < self.consumers.in_line()
            && let may_spend = self.consumers.may_spend()
            && let Some((_, consumer)) = self.consumers.front()
        {
            let parcel = match consumer.room(may_spend) {
                (0, _) | (_, 0) if first_from(&stream.readable, consumer.bookmark.next).is_some() => {
                    if !may_spend {
                        // It may stand still for long, and be one of many.
                        consumer.bookmark.reader = Reader::default();
                    }
                    self.consumers.dismiss_front();
                    continue;
                }
                (count, bytes) => {
                    let room = (count, if consumer.reads_chunks { usize::MAX } else { bytes });
                    let read = stream.read(&mut consumer.bookmark, room, may_spend, turn);
                    consumer.bookmark.is_held_up = read.is_err();
                    wait = wait.filter(|wait| *wait == Wait::Budget).or(read.as_ref().err().copied()).or(wait);
                    read.ok().flatten()
                }
            };
            passed = if parcel.is_some() { 0 } else { passed + 1 };
            match parcel {
                Some(parcel) => self.consumers.serve_front(parcel),
                None => self.consumers.pass_turn(),
            }
        }
        // The log loads for one reader at a time, the first to ask: next time, let that be another.
        self.consumers.pass_turn();
        self.consumers.tell_last_batch(self.last_batch.start, outbox);
        self.consumers.send(true, outbox);
        wait
    }

    /// Counts the next entry's messages into the last extent, or begins a new one with them.
    pub(super) fn extend_stream(&mut self) {
        let lead = &mut self.lead;
        if self.stream.is_none() || lead.draft.numbers.is_empty() {
            return;
        }
        let total_bytes = || self.ledger.extents.values().map(|extent| extent.bytes).sum::<u64>();
        let is_open = |(_, extent): &(u64, Extent)| {
            extent.bytes < self.rules.segment_bytes || extent.bytes < total_bytes() / MAX_EXTENTS
        };
        let (first, Extent { bytes, .. }) =
            lead.last_extent.filter(is_open).unwrap_or((lead.draft.numbers.start, Extent::default()));
        let extent = Extent { bytes: bytes + lead.draft.bytes as u64, last_time_ms: self.now_ms };
        lead.last_extent = Some((first, extent));
        lead.draft.changes.extents.insert(first, extent);
    }

    /// As in RabbitMQ, whole extents go, and never the last.
    fn retain(&mut self, turn: &mut Turn<'_>) {
        let (rules, lead) = (&self.rules, &mut self.lead);
        let Some(stream) = self.stream.as_mut().filter(|_| rules.max_bytes.or(rules.max_age_ms).is_some()) else {
            return;
        };
        let extents = || self.ledger.extents.range(lead.trimmed_end..);
        let (mut bytes, mut end) = (extents().map(|(_, extent)| extent.bytes).sum::<u64>(), None);
        for ((_, extent), (next, _)) in extents().zip(extents().skip(1)) {
            let deadline_ms = rules.max_age_ms.map(|age_ms| extent.last_time_ms.saturating_add(age_ms));
            if rules.max_bytes.is_none_or(|limit| bytes <= limit) && deadline_ms.is_none_or(|ms| turn.now_ms < ms) {
                turn.wake_at(deadline_ms);
                break;
            }
            (bytes, end) = (bytes - extent.bytes, Some(*next));
        }
        let Some(end) = end else { return };
        let mut dropped = stream.readable.clone();
        dropped.remove_range(end..);
        stream.readable.remove_range(..end);
        lead.draft.released |= dropped;
        (lead.trimmed_end, lead.draft.changes.trimmed_end, lead.draft.has_verdicts) = (end, end, true);
    }
}
