//! A queue's consumers: whose turn it is, and how much each may take. They live at the leader and are never logged.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;

use super::contents::Reader;
use super::{Allowance, ChannelId, ConsumerId, Consumption, DELIVERY_WINDOW_BYTES, Notice, Outbox, Parcel};

pub type Key = (ChannelId, ConsumerId);

pub struct Consumer {
    prefetch: Option<u16>,
    is_exclusive: bool,
    unsettled: u64,
    undrained_bytes: usize,
    allowance: Option<u64>,
    has_asked_for_allowance: bool,
    is_in_line: bool,
    /// Where it is in a stream.
    pub reader: Reader,
    /// Taken during this dispatch, to be sent together.
    parcels: Vec<Parcel>,
}

impl Consumer {
    fn prefetch_room(&self) -> u64 {
        self.prefetch.map_or(u64::MAX, |prefetch| u64::from(prefetch).saturating_sub(self.unsettled))
    }

    /// How many messages it may take, and how many bytes.
    pub fn room(&self) -> (u64, usize) {
        let messages = self.prefetch_room().min(self.allowance.unwrap_or(u64::MAX));
        (messages, DELIVERY_WINDOW_BYTES.saturating_sub(self.undrained_bytes))
    }
}

#[derive(Default)]
pub struct Consumers {
    all: BTreeMap<Key, Consumer>,
    /// Those that may have room, next in turn first. The others cost nothing until something frees them.
    line: VecDeque<Key>,
    served: Vec<Key>,
    hungry: Vec<Key>,
    recalled: Vec<Key>,
}

impl Consumers {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn in_line(&self) -> usize {
        self.line.len()
    }

    pub fn keys(&self) -> impl Iterator<Item = Key> {
        self.all.keys().copied()
    }

    /// Fails if an exclusive consumer would have company.
    pub fn add(&mut self, channel: ChannelId, consumption: Consumption, reader: Reader) -> Result<(), ()> {
        let Consumption { subscription, unsettled, undrained_bytes, allowance, is_being_recalled } = consumption;
        if self.all.values().next().is_some_and(|other| other.is_exclusive || subscription.is_exclusive) {
            return Err(());
        }
        let consumer = Consumer {
            prefetch: subscription.prefetch,
            is_exclusive: subscription.is_exclusive,
            unsettled,
            undrained_bytes,
            allowance,
            has_asked_for_allowance: false,
            is_in_line: false,
            reader,
            parcels: Vec::new(),
        };
        let key = (channel, subscription.id);
        self.all.insert(key, consumer);
        self.update(key, |_| {});
        self.recalled.extend(is_being_recalled.then_some(key));
        Ok(())
    }

    /// Returns whether there were any.
    pub fn remove(&mut self, channels: RangeInclusive<ChannelId>, only: Option<ConsumerId>) -> bool {
        let ids = only.map_or((ConsumerId(0), ConsumerId(u64::MAX)), |id| (id, id));
        let keys = (*channels.start(), ids.0)..=(*channels.end(), ids.1);
        let removed = self.all.extract_if(keys.clone(), |_, _| true).count();
        if removed > 0 {
            self.line.retain(|key| !keys.contains(key));
        }
        removed > 0
    }

    fn update(&mut self, key: Key, change: impl FnOnce(&mut Consumer)) {
        if let Some(consumer) = self.all.get_mut(&key) {
            change(consumer);
            if !std::mem::replace(&mut consumer.is_in_line, true) {
                self.line.push_back(key);
            }
        }
    }

    pub fn settled(&mut self, key: Key, count: u64) {
        self.update(key, |consumer| consumer.unsettled = consumer.unsettled.saturating_sub(count));
    }

    pub fn drained(&mut self, key: Key, bytes: usize) {
        self.update(key, |consumer| consumer.undrained_bytes = consumer.undrained_bytes.saturating_sub(bytes));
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
        let key = *self.line.front()?;
        Some((key, self.all.get_mut(&key)?))
    }

    pub fn pass_turn(&mut self) {
        self.line.rotate_left(1);
    }

    pub fn serve_front(&mut self, parcel: Parcel) {
        let Some((key, consumer)) = self.front() else { return };
        let count = u64::from(parcel.messages.block.count);
        consumer.unsettled += count;
        consumer.undrained_bytes += parcel.weight();
        consumer.allowance = consumer.allowance.map(|allowance| allowance - count);
        consumer.parcels.push(parcel);
        if consumer.parcels.len() == 1 {
            self.served.push(key);
        }
        self.pass_turn();
    }

    /// Messages wait for the consumer in front, and it has no room.
    pub fn dismiss_front(&mut self) {
        let Some((key, consumer)) = self.front() else { return };
        consumer.is_in_line = false;
        let lacks_only_allowance =
            consumer.allowance == Some(0) && consumer.prefetch_room() > 0 && consumer.room().1 > 0;
        if lacks_only_allowance && !std::mem::replace(&mut consumer.has_asked_for_allowance, true) {
            self.hungry.push(key);
        }
        self.line.pop_front();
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
        for key @ (channel, id) in self.recalled.extract_if(.., |_| ran_to_the_end) {
            self.all.entry(key).and_modify(|consumer| consumer.allowance = Some(0));
            outbox.push((channel, Notice::Recalled(id)));
        }
    }
}
