//! Which messages of a queue are ready, and who holds the others. The messages themselves stay in the log.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use super::groups::Groups;
use super::lane::{HIGH, Lane, Level, NORMAL};
use super::scale::Scale;
use super::{ChannelId, Shelf, Wait};
use crate::Numbers;
use crate::message::Messages;

/// A quorum queue lets an older normal message through after this many of high priority.
const HIGH_PER_NORMAL: u64 = 2;

#[derive(Default)]
pub struct Contents {
    pub lanes: BTreeMap<Level, Lane>,
    held: BTreeMap<ChannelId, Numbers>,
    pub scale: Option<Scale>,
    /// `None` where priorities are strict.
    pub high_streak: Option<u64>,
}

impl Contents {
    pub fn lane(&mut self, level: Level) -> &mut Lane {
        self.lanes.entry(level).or_insert_with(|| Lane::new(0, 0))
    }

    pub fn ready_count(&self) -> u64 {
        self.lanes.values().map(|lane| lane.ready.len()).sum()
    }

    pub fn ready(&self) -> Numbers {
        self.lanes.values().fold(Numbers::new(), |ready, lane| ready | &lane.ready)
    }

    pub fn held(&self) -> impl Iterator<Item = &Numbers> {
        self.held.values()
    }

    pub fn make_ready(&mut self, numbers: Numbers, levels: &Groups<Level>) {
        self.scale.iter_mut().for_each(|scale| scale.unweighed |= &numbers);
        for (level, part) in levels.split(numbers, NORMAL) {
            self.lane(level).ready |= part;
        }
    }

    /// The lane whose turn it is, its first message, and how many may follow that.
    pub fn head(&self) -> Option<(Level, u64, u64)> {
        let (level, first) = self.lanes.iter().rev().find_map(|(level, lane)| Some((*level, lane.ready.min()?)))?;
        let normal = || self.lanes.get(&NORMAL)?.ready.min();
        Some(match self.high_streak.filter(|_| level == HIGH).and_then(|streak| Some((streak, normal()?))) {
            Some((_, normal)) if normal > first => (level, first, normal - first),
            Some((HIGH_PER_NORMAL.., normal)) => (NORMAL, normal, 1),
            Some((streak, _)) => (level, first, HIGH_PER_NORMAL - streak),
            None => (level, first, u64::MAX),
        })
    }

    /// Takes messages from the head of a lane.
    pub fn take(&mut self, level: Level, room: (u64, usize), shelf: &dyn Shelf) -> Result<Messages, Wait> {
        let Lane { reader, ready, .. } = self.lane(level);
        let messages = reader.take(ready.min().ok_or(Wait::Block)?, ready, room, shelf)?;
        ready.remove_range(messages.numbers());
        self.scale.iter_mut().for_each(|scale| scale.remove(&messages));
        self.note_turn(level, messages.block.count.into());
        Ok(messages)
    }

    /// As [`Contents::take`], for a queue that has no scale and so need not read them.
    pub fn drop_unread(&mut self, level: Level, count: u64) -> Numbers {
        let ready = &mut self.lane(level).ready;
        let dropped: Numbers = ready.iter().take(count.try_into().unwrap_or(usize::MAX)).collect();
        *ready -= &dropped;
        self.note_turn(level, dropped.len());
        dropped
    }

    fn note_turn(&mut self, level: Level, count: u64) {
        self.high_streak = self.high_streak.map(|streak| if level == HIGH { streak.saturating_add(count) } else { 0 });
    }

    pub fn lend(&mut self, channel: ChannelId, numbers: Range<u64>) {
        self.held.entry(channel).or_default().insert_range(numbers);
    }

    /// For ready messages from anywhere in a lane.
    pub fn lend_unseen(&mut self, channel: ChannelId, messages: &Messages) {
        self.lanes.values_mut().for_each(|lane| _ = lane.ready.remove_range(messages.numbers()));
        self.scale.iter_mut().for_each(|scale| scale.remove(messages));
        self.lend(channel, messages.numbers());
    }

    /// Moves to `settled` those of `ranges` that the channel holds.
    pub fn settle(&mut self, channel: ChannelId, ranges: Vec<Range<u64>>, settled: &mut Numbers) {
        let Some(held) = self.held.get_mut(&channel).filter(|_| !ranges.is_empty()) else { return };
        for numbers in ranges {
            if held.contains_range(numbers.clone()) {
                held.remove_range(numbers.clone());
                settled.insert_range(numbers);
            } else {
                settled.extend(numbers.filter(|number| held.remove(*number)));
            }
        }
        if held.is_empty() {
            self.held.remove(&channel);
        }
    }

    pub fn take_held(&mut self, channels: RangeInclusive<ChannelId>) -> Numbers {
        self.held.extract_if(channels, |_, _| true).fold(Numbers::new(), |all, (_, held)| all | held)
    }

    /// Takes out of the lanes those of `claimed` that an earlier leader can have delivered.
    pub fn take_claimed(&mut self, claimed: &Numbers) -> Numbers {
        let mut taken = Numbers::new();
        for lane in self.lanes.values().filter(|_| !claimed.is_empty()) {
            let mut part = claimed & &lane.ready;
            part.remove_range(lane.delivered_end..);
            taken |= part;
        }
        self.remove_unread(&taken);
        taken
    }

    pub fn hold(&mut self, channel: ChannelId, claimed: &Numbers) {
        let taken = self.take_claimed(claimed);
        if !taken.is_empty() {
            *self.held.entry(channel).or_default() |= taken;
        }
    }

    fn remove_unread(&mut self, numbers: &Numbers) {
        self.lanes.values_mut().for_each(|lane| lane.ready -= numbers);
        match &mut self.scale {
            Some(scale) if numbers.is_subset(&scale.unweighed) => scale.unweighed -= numbers,
            Some(_) => self.scale = Some(Scale::new(self.ready())),
            None => {}
        }
    }

    pub fn purge(&mut self) -> Numbers {
        let ready = self.ready();
        self.lanes.values_mut().for_each(|lane| (lane.ready, lane.reader) = Default::default());
        self.scale.iter_mut().for_each(|scale| *scale = Scale::default());
        ready
    }

    pub fn forget(&mut self, lost: &Numbers) {
        self.held.values_mut().for_each(|held| *held -= lost);
        self.remove_unread(lost);
    }
}
