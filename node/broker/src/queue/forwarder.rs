//! Sending messages on to other queues: dead letters, and those of a delayed-message exchange whose time has come.
//!
//! A message stays in its own log until the others have stored it, so a crash may repeat it but never loses it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use super::{Notice, Receipt, Request, Turn};
use crate::Numbers;
use crate::message::{BLOCK_BYTES, BlockBuilder, Death, Message, MessageBlock, Reason, would_cycle};
use crate::metadata::{DeadLettering, Journey, Overflow, QueueDefinition, QueueId, Vhost};

/// For the messages in hand, and four times this for their copies on the way.
const WINDOW_BYTES: usize = 1 << 20;
const OVERHEAD_BYTES: usize = 128;
const RETRY_AFTER_MS: u64 = 1000;

struct Letter {
    item: Vec<u8>,
    /// `None` for one that was only delayed.
    reason: Option<Reason>,
    /// The queues that have it, and so are left out when it is tried again.
    taken_by: Vec<QueueId>,
    awaited: usize,
    has_failed: bool,
}

/// A publish that is on its way.
struct Batch {
    queue: QueueId,
    numbers: Vec<u64>,
    retries_if_full: bool,
    retries_if_unreachable: bool,
}

#[derive(Default)]
pub struct Forwarder {
    letters: BTreeMap<u64, Letter>,
    bytes: usize,
    unsent: VecDeque<u64>,
    failed: Vec<u64>,
    retry_at_ms: Option<u64>,
    batches: BTreeMap<u64, Batch>,
    /// Some letter has failed since there last were none.
    pub is_stuck: bool,
    bytes_on_the_way: usize,
}

pub struct Forwarding<'a> {
    pub source: &'a QueueDefinition,
    pub dead_lettering: Option<&'a DeadLettering>,
    pub vhost: &'a Vhost,
    /// It outlasts a lead, so that no late answer is taken for another's.
    pub last_batch: &'a mut u64,
}

impl Forwarding<'_> {
    /// The item to send, with its queues in `queues`.
    fn address(&self, letter: &Letter, turn: &Turn<'_>, queues: &mut Vec<QueueId>) -> Option<Vec<u8>> {
        let message = Message::stored(&letter.item);
        let (item, exchange) = match letter.reason {
            Some(reason) => {
                let DeadLettering { exchange, routing_key, .. } = self.dead_lettering?;
                let (queue, time_ms, routing_key) = (&*self.source.name, turn.now_ms, routing_key.as_deref());
                (
                    Death { queue, reason, time_ms, exchange, routing_key }.letter_for(message),
                    String::from_utf8_lossy(exchange),
                )
            }
            None => (message.after_delay(), self.source.holds_for.as_deref()?.into()),
        };
        let message = Message::stored(&item);
        Journey::new(self.vhost, turn.origin, message).with_copies().route_from(&exchange, queues);
        if letter.reason.is_some() {
            let properties = message.parsed_properties();
            queues.retain(|queue| {
                self.vhost.queue_with_id(*queue).is_some_and(|queue| !would_cycle(&properties, &queue.name))
            });
        }
        let is_last_stop = letter.reason.is_none() && message.parsed_properties().header("BCC").is_some();
        Some(if is_last_stop { message.without_blind_copies() } else { item })
    }

    /// A queue that dead-letters what it refuses would do so again at each try.
    fn persists_with(&self, target: QueueId) -> bool {
        let keeps_refused = |queue: &Arc<QueueDefinition>| queue.rules().overflow == Overflow::RejectAndDeadLetter;
        self.insists() && !self.vhost.queue_with_id(target).is_some_and(keeps_refused)
    }

    fn insists(&self) -> bool {
        self.source.holds_for.is_some() || self.dead_lettering.is_some_and(|dead_lettering| dead_lettering.insists)
    }
}

impl Forwarder {
    pub fn len(&self) -> u64 {
        self.letters.len() as u64
    }

    pub fn has_room(&self) -> bool {
        self.bytes < WINDOW_BYTES
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub fn awaits_answers(&self) -> bool {
        !self.batches.is_empty()
    }

    pub fn push(&mut self, number: u64, item: &[u8], reason: Option<Reason>) {
        self.bytes += item.len() + OVERHEAD_BYTES;
        self.letters.insert(
            number,
            Letter { item: item.to_vec(), reason, taken_by: Vec::new(), awaited: 0, has_failed: false },
        );
        self.unsent.push_back(number);
    }

    pub fn send(&mut self, forwarding: Forwarding<'_>, released: &mut Numbers, turn: &mut Turn<'_>) {
        if self.retry_at_ms.take_if(|retry_at_ms| *retry_at_ms <= turn.now_ms).is_some() {
            self.failed.drain(..).rev().for_each(|number| self.unsent.push_front(number));
        }
        let needs_a_route = forwarding.dead_lettering.is_some_and(|dead_lettering| dead_lettering.insists);
        let (mut open, mut queues) = (BTreeMap::<QueueId, (BlockBuilder, Vec<u64>, usize)>::new(), Vec::new());
        while let Some(number) = self.unsent.pop_front_if(|_| self.bytes_on_the_way < 4 * WINDOW_BYTES) {
            let Some(letter) = self.letters.get_mut(&number) else { continue };
            queues.clear();
            let item = forwarding.address(letter, turn, &mut queues).unwrap_or_default();
            letter.has_failed = needs_a_route && queues.is_empty() && letter.taken_by.is_empty();
            queues.retain(|queue| !letter.taken_by.contains(queue));
            letter.awaited = queues.len();
            let (traits, _) = Message::stored(&item).parsed_properties().check().unwrap_or_default();
            let shared = (item.len() * queues.len() > BLOCK_BYTES).then(|| MessageBlock::of_one(&item, traits));
            for queue in &queues {
                let (blocks, numbers, bytes) = open.entry(*queue).or_default();
                match &shared {
                    Some(block) => blocks.push_block(block.clone()),
                    None => blocks.push(&item, traits, 0),
                }
                numbers.push(number);
                *bytes += item.len() + OVERHEAD_BYTES;
                self.bytes_on_the_way += item.len() + OVERHEAD_BYTES;
            }
            self.conclude(number, released);
        }
        for (queue, (blocks, numbers, bytes)) in open {
            *forwarding.last_batch += 1;
            let receipt = Receipt { batch: *forwarding.last_batch, bytes };
            let (retries_if_full, retries_if_unreachable) = (forwarding.persists_with(queue), forwarding.insists());
            self.batches.insert(receipt.batch, Batch { queue, numbers, retries_if_full, retries_if_unreachable });
            turn.forwarded.push((queue, Request::Publish { receipt, blocks: blocks.finish() }));
        }
        if !self.failed.is_empty() {
            let retry_at_ms = *self.retry_at_ms.get_or_insert(turn.now_ms + RETRY_AFTER_MS);
            turn.wake_at(Some(retry_at_ms));
        }
    }

    pub fn answered(&mut self, notice: &Notice, released: &mut Numbers) {
        const ALL: &[Range<u64>] = &[Range { start: 0, end: u64::MAX }];
        let (Notice::Stored(receipt) | Notice::Full(receipt, _) | Notice::NotStored(receipt)) = notice else { return };
        let Some(batch) = self.batches.remove(&receipt.batch) else { return };
        self.bytes_on_the_way -= receipt.bytes;
        let failed = match notice {
            Notice::Full(_, refused) if batch.retries_if_full => refused,
            Notice::NotStored(_) if batch.retries_if_unreachable => ALL,
            _ => &[],
        };
        let mut failed = failed.iter().peekable();
        for (position, number) in (0..).zip(batch.numbers) {
            while failed.next_if(|range| range.end <= position).is_some() {}
            let Some(letter) = self.letters.get_mut(&number) else { continue };
            letter.awaited -= 1;
            match failed.peek().is_some_and(|range| range.contains(&position)) {
                true => letter.has_failed = true,
                false => letter.taken_by.push(batch.queue),
            }
            self.conclude(number, released);
        }
    }

    fn conclude(&mut self, number: u64, released: &mut Numbers) {
        match self.letters.get(&number).filter(|letter| letter.awaited == 0) {
            Some(letter) if letter.has_failed => {
                self.failed.push(number);
                self.is_stuck = true;
            }
            Some(letter) => {
                self.bytes -= letter.item.len() + OVERHEAD_BYTES;
                self.letters.remove(&number);
                self.is_stuck &= !self.letters.is_empty();
                released.insert(number);
            }
            None => {}
        }
    }

    /// Gives up on those that have failed.
    pub fn purge(&mut self, released: &mut Numbers) {
        for number in std::mem::take(&mut self.failed) {
            self.letters.entry(number).and_modify(|letter| letter.has_failed = false);
            self.conclude(number, released);
        }
    }
}
