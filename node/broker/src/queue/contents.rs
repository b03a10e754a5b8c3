//! Which messages a queue or stream has, and who holds them. The messages themselves stay in the log.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use super::{ChannelId, Parcel, Settlement, Shelf, StreamStart};
use crate::Numbers;
use crate::message::Messages;

/// A position in the log, with the rest of the block there, so that taking messages one by one walks it only once.
#[derive(Default)]
pub struct Reader {
    next: u64,
    rest_of_block: Option<Messages>,
}

impl Reader {
    fn seek(&mut self, number: u64, shelf: &impl Shelf) -> Option<&mut Messages> {
        let known = self.rest_of_block.take().filter(|rest| rest.numbers().contains(&number));
        let mut messages = known.or_else(|| shelf.block(number))?;
        messages.skip_to(number);
        Some(self.rest_of_block.insert(messages))
    }

    /// Takes from where the last seek went, as far as `present` has no gap.
    fn take(&mut self, present: &Numbers, count: u64, max_bytes: usize) -> Option<Messages> {
        let rest = self.rest_of_block.as_mut()?;
        let wanted = rest.first..rest.first + count.min(rest.block.count.into());
        let count = if present.contains_range(wanted.clone()) {
            count
        } else {
            wanted.take_while(|number| present.contains(*number)).count() as u64
        };
        let taken = rest.take_front(count, max_bytes);
        self.next = taken.numbers().end;
        self.rest_of_block.take_if(|rest| rest.block.count == 0);
        Some(taken)
    }
}

pub enum Wait {
    ForBlock,
    ForHorizon,
}

#[derive(Default)]
pub struct Contents {
    /// In a stream, all that is readable.
    pub ready: Numbers,
    held: BTreeMap<ChannelId, Numbers>,
    /// Messages go out lowest first, so none from here on has been delivered.
    pub delivered_end: u64,
    pub last_batch: Range<u64>,
    reader: Reader,
}

impl Contents {
    pub fn add(&mut self, numbers: Range<u64>) {
        if !numbers.is_empty() {
            self.ready.insert_range(numbers.clone());
            self.last_batch = numbers;
        }
    }

    /// Hands the first ready messages to `channel`. Those that outlive a restart must lie below `horizon`.
    pub fn check_out(
        &mut self,
        channel: ChannelId,
        (count, max_bytes): (u64, usize),
        horizon: u64,
        shelf: &impl Shelf,
    ) -> Result<Parcel, Wait> {
        let first = self.ready.min().ok_or(Wait::ForBlock)?;
        let is_transient = self.reader.seek(first, shelf).ok_or(Wait::ForBlock)?.block.is_transient;
        let is_redelivered = first < self.delivered_end;
        let end = match (is_redelivered, is_transient) {
            (true, _) => self.delivered_end,
            (false, true) => u64::MAX,
            (false, false) if first < horizon => horizon,
            (false, false) => return Err(Wait::ForHorizon),
        };
        let messages = self.reader.take(&self.ready, count.min(end - first), max_bytes).ok_or(Wait::ForBlock)?;
        self.ready.remove_range(messages.numbers());
        self.held.entry(channel).or_default().insert_range(messages.numbers());
        self.delivered_end = self.delivered_end.max(messages.numbers().end);
        Ok(Parcel { messages, is_redelivered })
    }

    /// Adds what is gone for good to `released`. Only what the channel holds is affected.
    pub fn settle(&mut self, channel: ChannelId, settlement: Settlement, released: &mut Numbers) {
        let Some(held) = self.held.get_mut(&channel) else { return };
        for (ranges, destination) in [(settlement.removed, released), (settlement.requeued, &mut self.ready)] {
            for numbers in ranges {
                if held.contains_range(numbers.clone()) {
                    held.remove_range(numbers.clone());
                    destination.insert_range(numbers);
                } else {
                    destination.extend(numbers.filter(|number| held.remove(*number)));
                }
            }
        }
        if held.is_empty() {
            self.held.remove(&channel);
        }
    }

    pub fn requeue_all(&mut self, channels: RangeInclusive<ChannelId>) {
        self.held.extract_if(channels, |_, _| true).for_each(|(_, held)| self.ready |= held);
    }

    /// Takes out of `ready` those of `claimed` that an earlier leader can have delivered.
    pub fn take_claimed(&mut self, mut claimed: Numbers) -> Numbers {
        claimed.remove_range(self.delivered_end..);
        claimed &= &self.ready;
        self.ready -= &claimed;
        claimed
    }

    pub fn hold(&mut self, channel: ChannelId, claimed: Numbers) {
        let taken = self.take_claimed(claimed);
        if !taken.is_empty() {
            *self.held.entry(channel).or_default() |= taken;
        }
    }

    pub fn purge(&mut self) -> Numbers {
        self.reader = Reader::default();
        std::mem::take(&mut self.ready)
    }

    pub fn forget(&mut self, lost: &Numbers) {
        self.held.values_mut().chain([&mut self.ready]).for_each(|numbers| *numbers -= lost);
    }

    pub fn locate(&self, start: StreamStart) -> u64 {
        match start {
            StreamStart::First => 0,
            StreamStart::Last => self.last_batch.start,
            StreamStart::Next => self.last_batch.end,
            StreamStart::Offset(offset) => offset,
        }
    }

    pub fn stream_reader(&self, start: StreamStart) -> Reader {
        Reader { next: self.locate(start), rest_of_block: None }
    }

    pub fn next_in_stream(&self, reader: &Reader) -> Option<u64> {
        let mut numbers = self.ready.iter();
        (reader.next < self.last_batch.end).then(|| numbers.advance_to(reader.next)).and_then(|()| numbers.next())
    }

    pub fn read_stream(
        &self,
        reader: &mut Reader,
        first: u64,
        room: (u64, usize),
        shelf: &impl Shelf,
    ) -> Option<Parcel> {
        reader.seek(first, shelf)?;
        Some(Parcel { messages: reader.take(&self.ready, room.0, room.1)?, is_redelivered: false })
    }
}
