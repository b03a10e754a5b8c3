//! A queue's consumers: whose turn it is, and how much each may take. They live at the leader and are never logged.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;

use super::budget::{Share, beyond_assured};
use super::stream::Bookmark;
use super::{
    ASSURED_WINDOW_BYTES, Allowance, ChannelId, ConsumerId, Consumption, DELIVERY_WINDOW_BYTES, Notice, Outbox, Parcel,
    Turn, Wait,
};
use crate::metadata::QueueKind;

pub type Key = (ChannelId, ConsumerId);

pub struct Consumer {
    prefetch: Option<u16>,
    is_exclusive: bool,
    priority: i64,
    rank: u64,
    unsettled: u64,
    undrained_bytes: usize,
    allowance: Option<u64>,
    has_asked_for_allowance: bool,
    is_in_line: bool,
    pub reads_chunks: bool,
    pub bookmark: Bookmark,
    /// Taken during this dispatch, to be sent together.
    parcels: Vec<Parcel>,
}

impl Consumer {
    fn prefetch_room(&self) -> u64 {
        self.prefetch.map_or(u64::MAX, |prefetch| u64::from(prefetch).saturating_sub(self.unsettled))
    }

    /// How many messages it may take, and how many bytes.
    pub fn room(&self, may_spend: bool) -> (u64, usize) {
        let messages = self.prefetch_room().min(self.allowance.unwrap_or(u64::MAX));
        let window_bytes = if may_spend { DELIVERY_WINDOW_BYTES } else { ASSURED_WINDOW_BYTES };
        (messages, window_bytes.saturating_sub(self.undrained_bytes))
    }
}

#[derive(Default)]
pub struct Consumers {
    all: BTreeMap<Key, Consumer>,
    /// Those that may have room, by priority, next in turn first. The others cost nothing until something frees them.
    lines: BTreeMap<i64, VecDeque<Key>>,
    has_single_active: bool,
    /// Whether a higher priority makes a consumer the active one.
    ranks_by_priority: bool,
    active: Option<Key>,
    /// Of all of them together.
    unsettled: u64,
    last_rank: u64,
    served: Vec<Key>,
    hungry: Vec<Key>,
    recalled: Vec<Key>,
    pub share: Option<Share>,
}

impl Consumers {
    pub fn new(has_single_active: bool, kind: QueueKind) -> Self {
        Self { has_single_active, ranks_by_priority: kind == QueueKind::Quorum, ..Self::default() }
    }

    pub fn competitors(&self) -> usize {
        if self.has_single_active { 1 } else { self.len() }
    }

    /// Later than every consumer's so far. Proxies bring ranks to the next leader, which so finds the same order.
    pub fn next_rank(&self) -> u64 {
        self.last_rank + 1
    }

    /// Of those that could take a message now.
    fn rooms(&self, lowest_priority: i64) -> impl Iterator<Item = (u64, usize)> {
        let waiting =
            self.lines.range(lowest_priority..).flat_map(|(_, line)| line).filter_map(|key| self.all.get(key));
        let rooms = waiting.filter(|consumer| self.may_serve(consumer)).map(|consumer| consumer.room(true));
        rooms.filter(|(count, bytes)| *count > 0 && *bytes > 0)
    }

    pub fn total_room(&self) -> (u64, usize) {
        self.rooms(i64::MIN).fold((0, 0), |(count, bytes), room| (count.saturating_add(room.0), bytes + room.1))
    }

    /// Those of negative priority do not count, since federation links consume so. One that shares its channel's limit
    /// is granted room only once messages wait, so it is judged by whether it has had to ask in vain.
    pub fn want_more_than(&self, ready: u64) -> bool {
        let is_metered_and_waiting = |key| {
            self.all.get(key).is_some_and(|it: &Consumer| {
                it.allowance.is_some() && !it.has_asked_for_allowance && it.prefetch_room() > 0
            })
        };
        let mut wanted = 0_u64;
        self.rooms(0).any(|(count, _)| {
            wanted = wanted.saturating_add(count);
            wanted > ready
        }) || ready == 0 && self.lines.range(0..).flat_map(|(_, line)| line).any(is_metered_and_waiting)
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn active(&self) -> Option<Key> {
        self.active
    }

    pub fn in_line(&self) -> usize {
        self.lines.values().map(VecDeque::len).sum()
    }

    pub fn keys(&self) -> impl Iterator<Item = Key> {
        self.all.keys().copied()
    }

    /// Fails if an exclusive consumer would have company.
    pub fn add(&mut self, channel: ChannelId, consumption: Consumption, start: u64) -> Result<(), ()> {
        let Consumption { subscription, rank, unsettled, undrained_bytes, allowance, is_being_recalled } = consumption;
        if subscription.is_exclusive && self.has_single_active
            || self.all.values().next().is_some_and(|other| other.is_exclusive || subscription.is_exclusive)
        {
            return Err(());
        }
        let consumer = Consumer {
            prefetch: subscription.prefetch,
            is_exclusive: subscription.is_exclusive,
            priority: subscription.priority,
            rank,
            unsettled,
            undrained_bytes,
            allowance,
            has_asked_for_allowance: false,
            is_in_line: false,
            reads_chunks: subscription.reads_chunks,
            bookmark: Bookmark { next: start, filter: subscription.filter, ..Bookmark::default() },
            parcels: Vec::new(),
        };
        let key = (channel, subscription.id);
        let replaced_bytes = self.all.insert(key, consumer).map_or(0, |replaced| replaced.undrained_bytes);
        self.account(replaced_bytes, undrained_bytes);
        (self.unsettled, self.last_rank) = (self.unsettled + unsettled, self.last_rank.max(rank));
        self.choose_active(self.active.into_iter().chain([key]).collect());
        self.update(key, |_| {});
        self.recalled.extend(is_being_recalled.then_some(key));
        Ok(())
    }

    /// Returns whether there were any.
    pub fn remove(&mut self, channels: RangeInclusive<ChannelId>, only: Option<ConsumerId>) -> bool {
        let ids = only.map_or((ConsumerId(0), ConsumerId(u64::MAX)), |id| (id, id));
        let keys = (*channels.start(), ids.0)..=(*channels.end(), ids.1);
        let removed: Vec<Consumer> = self.all.extract_if(keys.clone(), |_, _| true).map(|(_, gone)| gone).collect();
        for gone in &removed {
            self.unsettled -= gone.unsettled;
            self.account(gone.undrained_bytes, 0);
        }
        if !removed.is_empty() {
            self.lines.values_mut().for_each(|line| line.retain(|key| !keys.contains(key)));
            self.lines.retain(|_, line| !line.is_empty());
            if self.active.take_if(|active| keys.contains(active)).is_some() {
                self.choose_active(self.keys().collect());
            }
        }
        !removed.is_empty()
    }

    fn choose_active(&mut self, candidates: Vec<Key>) {
        let standing =
            |key: &Key| self.all.get(key).map(|it| (Reverse(it.priority * i64::from(self.ranks_by_priority)), it.rank));
        let best = candidates.into_iter().filter(|_| self.has_single_active).min_by_key(standing);
        let before = std::mem::replace(&mut self.active, best);
        if before != best {
            self.lines.clear();
            before.and_then(|key| self.all.get_mut(&key)).into_iter().for_each(|before| before.is_in_line = false);
            best.into_iter().for_each(|key| self.update(key, |_| {}));
        }
    }

    fn update(&mut self, key: Key, change: impl FnOnce(&mut Consumer)) {
        if let Some(consumer) = self.all.get_mut(&key) {
            change(consumer);
            if self.active.is_none_or(|active| active == key) && !std::mem::replace(&mut consumer.is_in_line, true) {
                self.lines.entry(consumer.priority).or_default().push_back(key);
            }
        }
    }

    pub fn settled(&mut self, key: Key, count: u64) {
        let count = self.all.get(&key).map_or(0, |consumer| consumer.unsettled.min(count));
        self.unsettled -= count;
        self.update(key, |consumer| consumer.unsettled -= count);
    }

    pub fn drained(&mut self, key: Key, bytes: usize) {
        let before = self.all.get(&key).map_or(0, |consumer| consumer.undrained_bytes);
        self.update(key, |consumer| consumer.undrained_bytes = before.saturating_sub(bytes));
        self.account(before, before.saturating_sub(bytes));
    }

    /// Whether they may have more than their assured windows now.
    pub fn may_spend(&self) -> bool {
        self.share.as_ref().is_none_or(Share::may_spend)
    }

    /// One consumer's undrained bytes have changed.
    fn account(&mut self, before: usize, after: usize) {
        match (&mut self.share, beyond_assured(before), beyond_assured(after)) {
            (Some(share), before, after) if before < after => share.spend(after - before),
            (Some(share), before, after) => share.refund(before - after),
            (None, ..) => {}
        }
    }

    /// Ends a dispatch, in which deliveries have had to `wait`.
    pub fn see_to_budget(&mut self, wait: Option<Wait>, turn: &mut Turn<'_>, outbox: &mut Outbox) {
        let Some(share) = &mut self.share else { return };
        share.take_place(wait);
        let (should_remind, next_reminder_ms) = share.remind(wait, turn.now_ms);
        turn.wake_at(next_reminder_ms);
        if should_remind {
            let holding = self.all.iter().filter(|(_, consumer)| beyond_assured(consumer.undrained_bytes) > 0);
            outbox.extend(holding.map(|((channel, _), _)| (*channel, Notice::Demand(true))));
        }
    }

    pub fn allow(&mut self, key: Key, allowance: Allowance) {
        self.update(key, |consumer| match allowance {
            Allowance::Grant(count) => {
                consumer.allowance = Some(consumer.allowance.unwrap_or(0) + u64::from(count));
                consumer.has_asked_for_allowance = false;
            }
            Allowance::Recall => consumer.allowance = consumer.allowance.or(Some(0)),
            Allowance::Unlimited => (consumer.allowance, consumer.has_asked_for_allowance) = (None, false),
        });
        match allowance {
            Allowance::Recall => self.recalled.push(key),
            Allowance::Unlimited => self.recalled.retain(|recalled| *recalled != key),
            Allowance::Grant(_) => {}
        }
    }

    /// The consumer whose turn it is. It keeps its place until one of the calls below.
    pub fn front(&mut self) -> Option<(Key, &mut Consumer)> {
        let key = *self.lines.last_key_value()?.1.front()?;
        self.may_serve(self.all.get(&key)?).then_some(())?;
        Some((key, self.all.get_mut(&key)?))
    }

    /// One that has become the active one waits until the last has settled all that it holds.
    fn may_serve(&self, consumer: &Consumer) -> bool {
        !self.has_single_active || consumer.unsettled == self.unsettled
    }

    pub fn pass_turn(&mut self) {
        self.lines.last_entry().into_iter().for_each(|mut line| line.get_mut().rotate_left(1));
    }

    pub fn serve_front(&mut self, parcel: Parcel) {
        let Some((key, consumer)) = self.front() else { return };
        let count = u64::from(parcel.messages.block.count);
        consumer.unsettled += count;
        let (before, after) = (consumer.undrained_bytes, consumer.undrained_bytes + parcel.weight());
        consumer.undrained_bytes = after;
        consumer.allowance = consumer.allowance.map(|allowance| allowance - count);
        consumer.parcels.push(parcel);
        if consumer.parcels.len() == 1 {
            self.served.push(key);
        }
        self.unsettled += count;
        self.account(before, after);
        self.pass_turn();
    }

    /// Messages wait for the consumer in front, and it has no room.
    pub fn dismiss_front(&mut self) {
        let Some((key, consumer)) = self.front() else { return };
        (consumer.is_in_line, consumer.bookmark.is_held_up) = (false, false);
        let lacks_only_allowance =
            consumer.allowance == Some(0) && consumer.prefetch_room() > 0 && consumer.room(true).1 > 0;
        if lacks_only_allowance && !std::mem::replace(&mut consumer.has_asked_for_allowance, true) {
            self.hungry.push(key);
        }
        if let Some(mut line) = self.lines.last_entry() {
            line.get_mut().pop_front();
            if line.get().is_empty() {
                line.remove();
            }
        }
    }

    pub fn tell_last_batch(&self, first: u64, outbox: &mut Outbox) {
        let wanting = self.served.iter().filter(|key| self.all.get(key).is_some_and(|it| it.reads_chunks));
        outbox.extend(wanting.map(|(channel, _)| (*channel, Notice::LastBatch(first))));
    }

    /// Ends a dispatch. Recalls wait for one that `ran_to_the_end`, or two consumers could take an allowance from
    /// each other for ever before either had spent it.
    pub fn send(&mut self, ran_to_the_end: bool, outbox: &mut Outbox) {
        for key @ (channel, id) in self.served.drain(..) {
            if let Some(consumer) = self.all.get_mut(&key) {
                outbox.push((channel, Notice::Deliveries(id, std::mem::take(&mut consumer.parcels))));
            }
        }
        outbox.extend(self.hungry.drain(..).map(|(channel, id)| (channel, Notice::Hungry(id))));
        let is_reading = |key: &Key| self.all.get(key).is_some_and(|it| it.bookmark.is_held_up);
        let ended: Vec<Key> = self.recalled.extract_if(.., |key| ran_to_the_end && !is_reading(key)).collect();
        for key @ (channel, id) in ended {
            self.all.entry(key).and_modify(|consumer| consumer.allowance = Some(0));
            outbox.push((channel, Notice::Recalled(id)));
        }
    }
}
