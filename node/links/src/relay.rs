//! The messages between a link's two ends, whatever protocol each speaks.
//!
//! It outlives both connections. A message is held until the destination confirms it, and is published again after a
//! refusal or a reconnection, so the source never gets it back, and never counts a failed delivery against it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use leveret_broker::message::Message;
use xxhash_rust::xxh3::xxh3_128;

use crate::AckMode;

/// Published and not yet confirmed.
const MAX_WINDOW: usize = 8192;
/// What a held message takes beyond its bytes.
const OVERHEAD_BYTES: usize = 128;

#[derive(Clone, Copy, Default)]
pub struct Terms {
    pub ack_mode: AckMode,
    /// Whether the source delivers again, after a reconnection, what was not acknowledged.
    pub source_redelivers: bool,
}

pub struct Delivery {
    pub tag: u64,
    /// As it is to be published. `None` if it is only to be acknowledged.
    pub item: Option<Vec<u8>>,
    pub stream_offset: Option<u64>,
}

struct Held {
    /// Its place in the order of arrival.
    number: u64,
    item: Vec<u8>,
    /// Until it is acknowledged at the source.
    tag: Option<u64>,
    stream_offset: Option<u64>,
    /// It may be one that came back altered.
    is_suspect: bool,
    /// The source will deliver it again, so it is only kept to account for its confirm.
    is_abandoned: bool,
}

impl Held {
    fn route(&self) -> &[u8] {
        let Message { exchange, routing_key, .. } = Message::stored(&self.item);
        &self.item[..exchange.len() + routing_key.len() + 2]
    }
}

#[derive(Default)]
pub struct Relay {
    terms: Terms,
    arrived: u64,
    held: u64,
    held_bytes: usize,
    waiting: VecDeque<Held>,
    /// By sequence number, from the one after `confirmed`. A gap was confirmed out of turn.
    sent: VecDeque<Option<Held>>,
    confirmed: u64,
    /// Returns come in the order of publishing, so the next is at or after this sequence number.
    next_return: u64,
    /// A return names no message, so of several identical ones, the first to be confirmed answers for it. By digest.
    returns: BTreeMap<u128, u32>,
    window: usize,
    /// Those that the destination has refused, and later ones with their routes, which must not overtake them.
    set_aside: Vec<Held>,
    refused_routes: BTreeSet<Vec<u8>>,
    /// Why, and the last message to arrive that it concerns.
    refusal: Option<(String, u64)>,
    unacked: BTreeSet<u64>,
    to_ack: Vec<u64>,
    /// How many more acks may go out. Each lets the source deliver another message.
    ack_allowance: u64,
    remaining: Option<u64>,
    offset_end: Option<u64>,
    pub forwarded: u64,
}

impl Relay {
    pub fn new(terms: Terms) -> Self {
        Self { terms, window: MAX_WINDOW, ack_allowance: u64::MAX, ..Self::default() }
    }

    pub fn held(&self) -> u64 {
        self.held
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    /// Whether any message is still on its way, as against set aside.
    pub fn is_moving(&self) -> bool {
        !self.waiting.is_empty() || !self.sent.is_empty()
    }

    /// How many of those held no source will deliver again.
    pub fn only_copies(&self) -> usize {
        let is_elsewhere = |it: &Held| {
            it.is_abandoned || it.stream_offset.is_some() || it.tag.is_some() && self.terms.source_redelivers
        };
        self.all().filter(|held| !is_elsewhere(held)).count()
    }

    fn all(&self) -> impl Iterator<Item = &Held> {
        self.waiting.iter().chain(self.sent.iter().flatten()).chain(&self.set_aside)
    }

    /// It moves this many messages in all, and takes no more.
    pub fn limit_to(&mut self, count: u64) {
        self.remaining = Some(count);
    }

    pub fn remaining(&self) -> Option<u64> {
        self.remaining
    }

    /// How many more it takes from the source.
    pub fn wanted(&self) -> Option<u64> {
        self.remaining.map(|remaining| remaining.saturating_sub(self.held))
    }

    /// Where a stream is read on from after a reconnection; and after a new start, which holds nothing.
    pub fn stream_offsets(&self) -> Option<(u64, u64)> {
        self.offset_end.map(|end| (end, self.all().filter_map(|held| held.stream_offset).min().unwrap_or(end)))
    }

    /// The source is a stream, which delivers nothing again. Offsets in an earlier one mean nothing in a new one.
    pub fn read_stream(&mut self, is_new: bool) {
        self.terms.source_redelivers = false;
        if is_new {
            self.offset_end = None;
            let all = self.waiting.iter_mut().chain(self.sent.iter_mut().flatten()).chain(&mut self.set_aside);
            all.for_each(|held| held.stream_offset = None);
        }
    }

    /// Returns the prefetch to consume with, which keeps the source from delivering more than is wanted.
    pub fn source_connected(&mut self, prefetch: u16) -> u16 {
        let Some(wanted) = self.wanted() else { return prefetch };
        let prefetch = wanted.min(if prefetch == 0 { u16::MAX } else { prefetch }.into()).max(1);
        self.ack_allowance = wanted.saturating_sub(prefetch);
        prefetch as u16
    }

    /// The consumer is cancelled, so acks bring no more messages.
    pub fn consumer_cancelled(&mut self) {
        self.ack_allowance = u64::MAX;
    }

    pub fn source_lost(&mut self) {
        self.unacked.clear();
        self.to_ack.clear();
        let all = self.waiting.iter_mut().chain(self.sent.iter_mut().flatten()).chain(&mut self.set_aside);
        for held in all {
            if held.tag.take().is_some() && self.terms.source_redelivers {
                (held.is_abandoned, self.held, self.held_bytes) =
                    (true, self.held - 1, self.held_bytes - held.item.len() - OVERHEAD_BYTES);
            }
        }
        self.waiting.retain(|held| !held.is_abandoned);
        self.set_aside.retain(|held| !held.is_abandoned);
        if self.set_aside.is_empty() {
            self.refused_routes.clear();
        }
    }

    pub fn take_in(&mut self, Delivery { tag, item, stream_offset }: Delivery) {
        let tag = (self.terms.ack_mode != AckMode::NoAck).then_some(tag);
        if self.wanted() == Some(0) {
            return self.unacked.extend(tag);
        }
        self.offset_end = stream_offset.map(|offset| offset.saturating_add(1)).or(self.offset_end);
        let Some(item) = item else { return self.to_ack.extend(tag) };
        self.unacked.extend(tag);
        (self.arrived, self.held, self.held_bytes) =
            (self.arrived + 1, self.held + 1, self.held_bytes + item.len() + OVERHEAD_BYTES);
        self.waiting.push_back(Held {
            number: self.arrived,
            item,
            tag,
            stream_offset,
            is_suspect: false,
            is_abandoned: false,
        });
    }

    pub fn has_acks(&self) -> bool {
        !self.to_ack.is_empty() && self.ack_allowance > 0
    }

    /// Calls `ack(tag, multiple)`: once for all that is done in order, and singly for any ahead of that.
    pub fn drain_acks(&mut self, mut ack: impl FnMut(u64, bool)) {
        self.to_ack.sort_unstable();
        let count = self.to_ack.len().min(self.ack_allowance.try_into().unwrap_or(usize::MAX));
        let in_order = self.to_ack[..count].partition_point(|tag| self.unacked.first().is_none_or(|first| tag < first));
        self.to_ack[..in_order].last().into_iter().for_each(|tag| ack(*tag, in_order > 1));
        self.to_ack.drain(..count).skip(in_order).for_each(|tag| ack(tag, false));
        self.ack_allowance -= count as u64;
    }

    fn acknowledge(&mut self, held: &mut Held) {
        if let Some(tag) = held.tag.take() {
            self.unacked.remove(&tag);
            self.to_ack.push(tag);
        }
    }

    /// Its sequence number is one more than that of the last, from 1 on each connection.
    pub fn next_to_publish(&mut self) -> Option<Message<'_>> {
        while self.sent.len() < self.window {
            let mut held = self.waiting.pop_front()?;
            if !self.refused_routes.is_empty() && self.refused_routes.contains(held.route()) {
                self.set_aside.push(held);
                continue;
            }
            held.is_suspect = false;
            // While messages are refused, early acks would draw the whole source into memory.
            if self.terms.ack_mode == AckMode::OnPublish && self.refusal.is_none() {
                self.acknowledge(&mut held);
            }
            self.sent.push_back(Some(held));
            return self.sent.back()?.as_ref().map(|held| Message::stored(&held.item));
        }
        None
    }

    /// Its confirm follows. A broker may have changed its properties; then every message that it could be is retried.
    pub fn returned(&mut self, message: Message<'_>) {
        let (from, mut alike) = (self.next_return.saturating_sub(self.confirmed + 1) as usize, Vec::new());
        for (at, held) in self.sent.iter().enumerate().skip(from).filter_map(|(at, held)| Some((at, held.as_ref()?))) {
            let own = Message::stored(&held.item);
            if own == message {
                *self.returns.entry(xxh3_128(&held.item)).or_default() += 1;
                (alike, self.next_return) = (Vec::new(), self.confirmed + at as u64 + 2);
                break;
            } else if !held.is_suspect && (Message { properties: message.properties, ..own }) == message {
                alike.push(at);
            }
        }
        let (exchange, key) = (String::from_utf8_lossy(message.exchange), String::from_utf8_lossy(message.routing_key));
        let reason = match &*exchange {
            "" => format!("the destination has no queue '{key}'"),
            _ => format!("the destination's exchange '{exchange}' has no route for the key '{key}'"),
        };
        for at in alike {
            self.sent[at].iter_mut().for_each(|held| held.is_suspect = true);
        }
        self.refusal = Some((reason, self.arrived));
    }

    pub fn confirmed(&mut self, sequence: u64, multiple: bool, is_stored: bool) {
        // In a confirm of many, 0 stands for all.
        let end = if multiple && sequence == 0 { u64::MAX } else { sequence.saturating_sub(self.confirmed) };
        let first = if multiple { 0 } else { end.saturating_sub(1) };
        if !is_stored {
            // Its other queues may have stored it, and get a copy with each retry.
            self.window = 1;
            self.refusal = Some((
                "the destination has refused a message: a queue is full, missing or out of reach".to_owned(),
                self.arrived,
            ));
        }
        for at in first..end.min(self.sent.len() as u64) {
            let Some(mut held) = self.sent[at as usize].take() else { continue };
            let is_refused = !is_stored || self.answers_for_return(&held) || held.is_suspect;
            if held.is_abandoned {
                continue;
            } else if is_refused {
                self.refused_routes.insert(held.route().to_vec());
                self.set_aside.push(held);
                continue;
            }
            self.acknowledge(&mut held);
            (self.held, self.held_bytes) = (self.held - 1, self.held_bytes - held.item.len() - OVERHEAD_BYTES);
            (self.forwarded, self.remaining) =
                (self.forwarded + 1, self.remaining.map(|count| count.saturating_sub(1)));
            self.window = MAX_WINDOW.min(self.window + 1);
        }
        while self.sent.pop_front_if(|held| held.is_none()).is_some() {
            self.confirmed += 1;
        }
        if self
            .refusal
            .as_ref()
            .is_some_and(|(_, last)| self.set_aside.is_empty() && self.all().all(|held| held.number > *last))
        {
            self.refusal = None;
        }
    }

    fn answers_for_return(&mut self, held: &Held) -> bool {
        let digest = (!self.returns.is_empty()).then(|| xxh3_128(&held.item));
        let Some((digest, count)) = digest.and_then(|digest| self.returns.remove_entry(&digest)) else { return false };
        self.returns.extend((count > 1).then_some((digest, count - 1)));
        true
    }

    /// Why some messages are held back, if any are.
    pub fn refusal(&self) -> Option<&str> {
        self.refusal.as_ref().filter(|_| self.held > 0).map(|(reason, _)| reason.as_str())
    }

    /// Its place in the order of arrival.
    pub fn first_set_aside(&self) -> Option<u64> {
        self.set_aside.first().map(|held| held.number)
    }

    /// Puts what was set aside in front again, in its order.
    pub fn retry(&mut self) {
        self.refused_routes.clear();
        self.waiting.extend(self.set_aside.drain(..));
        self.waiting.make_contiguous().sort_by_key(|held| held.number);
    }

    /// A destination that `has_objected` to one message will do so again, and the confirms of those just before it may
    /// be lost each time. Beginning with one at a time keeps those from being repeated for ever.
    pub fn destination_lost(&mut self, has_objected: bool) {
        let unconfirmed = self.sent.drain(..).flatten().filter(|held| !held.is_abandoned);
        self.set_aside.extend(unconfirmed);
        self.returns.clear();
        (self.confirmed, self.next_return) = (0, 0);
        self.window = if has_objected { 1 } else { self.window };
        self.retry();
    }
}
