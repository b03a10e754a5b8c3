//! Taking publishes into the next entry: each message is made ready, delayed or refused.

use std::ops::Range;

use super::lane::{HIGH, Level, NORMAL};
use super::{ChannelId, FRAMING_BYTES, Mode, Notice, Outbox, Phase, Producer, Queue, Receipt, Sender, push_range};
use crate::message::{Delayed, Form, Message, MessageBlock, Properties, Reason, Traits};
use crate::metadata::{Overflow, QueueKind};
use crate::traffic::Counter;

/// An entry takes no more publishes once it has this much.
const FULL_ENTRY_BYTES: usize = 1 << 20;
const HIGHEST_NORMAL_PRIORITY: u8 = 4;

/// A publish that is in no entry yet.
pub struct Unproposed {
    pub from: ChannelId,
    pub sender: Option<Sender>,
    pub receipt: Receipt,
    pub blocks: Vec<MessageBlock>,
    pub producer: Option<Box<Producer>>,
}

/// What a queue that refuses publishes can still take.
struct Room {
    /// What waiting consumers will take at once, and so never counts.
    wanted: (u64, usize),
    count: u64,
    body_bytes: u64,
}

impl Room {
    fn take(&mut self, item: &[u8], body_bytes: u64, is_delayed: bool) -> bool {
        match (self.wanted, self.count.checked_sub(1).zip(self.body_bytes.checked_sub(body_bytes))) {
            ((count @ 1.., bytes @ 1..), _) if !is_delayed => {
                self.wanted = (count - 1, bytes.saturating_sub(item.len() + FRAMING_BYTES));
            }
            (_, Some(left)) => (self.count, self.body_bytes) = left,
            (_, None) => return false,
        }
        true
    }
}

impl Queue {
    /// Returns what to tell the publishers once the entry is committed.
    pub(super) fn admit(&mut self) -> Outbox {
        let mut notices = Outbox::new();
        if self.lead.pending.unproposed.is_empty() || self.must_hold_publishes() {
            return notices;
        }
        let (mut room, mut admitted) = (self.room(), Vec::new());
        let mut bytes = self.lead.draft.bytes;
        while let Some(publish) = self.lead.pending.unproposed.pop_front_if(|_| bytes < FULL_ENTRY_BYTES) {
            bytes += publish.blocks.iter().map(|block| block.bytes.len()).sum::<usize>();
            admitted.push(publish);
        }
        self.lead.pending.admitted += admitted.len() as u64;
        let mut delayed = Vec::new();
        for Unproposed { from, sender, receipt, blocks, producer } in &admitted {
            let pending = &mut self.lead.pending;
            let refused = match *sender {
                // It gets its answer again, once all that came before it is committed.
                Some(sender) if !pending.serials.advance(sender, receipt.batch) => {
                    pending.refusals.get(sender, receipt.batch)
                }
                _ => {
                    let new = producer.as_ref().map(|producer| self.without_repeats(producer, blocks));
                    let refused = match &new {
                        Some(new) => self.admit_blocks(new, None, &mut Vec::new()),
                        None => self.admit_blocks(blocks, room.as_mut(), &mut delayed),
                    };
                    let blocks = new.as_ref().unwrap_or(blocks);
                    self.uncounted[Counter::Published] += blocks.iter().map(|it| u64::from(it.count)).sum::<u64>();
                    sender.iter().for_each(|sender| self.note_outcome(*sender, receipt.batch, &refused));
                    refused
                }
            };
            let notice = if refused.is_empty() { Notice::Stored(*receipt) } else { Notice::Full(*receipt, refused) };
            notices.push((*from, notice));
        }
        self.lead.delays.add(delayed, &mut self.lead.draft);
        self.extend_stream();
        notices
    }

    fn note_outcome(&mut self, sender: Sender, serial: u64, refused: &[Range<u64>]) {
        let (pending, draft) = (&mut self.lead.pending, &mut self.lead.draft);
        // Nothing is sent again to a classic queue that has restarted.
        let is_logged = self.definition.kind != QueueKind::Classic;
        if !refused.is_empty() {
            pending.refusals.insert(sender, serial, refused.to_vec());
        }
        if is_logged {
            draft.changes.serials.advance(sender, serial);
            draft.must_log_changes = true;
        }
        if is_logged && !refused.is_empty() {
            draft.changes.refusals.insert(sender, serial, refused.to_vec());
        }
    }

    fn refuses_when_full(&self) -> bool {
        self.rules.overflow != Overflow::DropHead && self.rules.max_length.or(self.rules.max_bytes).is_some()
    }

    /// Until it is known how full the queue is, or until merging has caught up with delayed messages.
    fn must_hold_publishes(&self) -> bool {
        match self.phase {
            _ if self.mode != Mode::Active => self.mode == Mode::Copying || self.lead.is_closed,
            Phase::Gathering => self.refuses_when_full(),
            Phase::Serving => self.refuses_when_full() && self.is_being_weighed() || self.lead.delays.is_crowded(),
            _ => false,
        }
    }

    fn room(&self) -> Option<Room> {
        self.refuses_when_full().then_some(())?;
        let (lead, rules) = (&self.lead, &self.rules);
        let loads = || lead.pending.in_flight.iter().map(|entry| entry.load).chain([lead.draft.load]);
        let (count, bytes) = if self.phase == Phase::Serving { self.consumers.total_room() } else { (0, 0) };
        let coming_bytes: usize = lead.pending.in_flight.iter().map(|entry| entry.bytes).sum();
        let waiting = lead.contents.ready_count() + loads().map(|load| load.count).sum::<u64>();
        let wanted = (count.saturating_sub(waiting), bytes.saturating_sub(coming_bytes));
        let (mut length, mut body_bytes) = (lead.delays.waiting(), 0);
        if wanted.0 == 0 || wanted.1 == 0 {
            length += waiting.saturating_sub(if wanted.1 == 0 { 0 } else { count });
            body_bytes = loads().map(|load| load.body_bytes).sum::<u64>()
                + lead.contents.scale.as_ref().map_or(0, |scale| scale.bytes);
        }
        if self.insists() {
            length += lead.dead.len() + lead.forwarder.len();
        }
        let left = |limit: Option<u64>, used| limit.map_or(u64::MAX, |limit| limit.saturating_sub(used));
        Some(Room { wanted, count: left(rules.max_length, length), body_bytes: left(rules.max_bytes, body_bytes) })
    }

    /// Returns the positions of the messages that were refused.
    fn admit_blocks<'a>(
        &mut self,
        blocks: &'a [MessageBlock],
        mut room: Option<&mut Room>,
        delayed: &mut Vec<(Delayed<'a>, bool)>,
    ) -> Vec<Range<u64>> {
        let (mut refused, mut position) = (Vec::new(), 0);
        let (is_short_lived, is_holder) = (!self.definition.outlives_restart(), self.definition.holds_for.is_some());
        for block in blocks {
            let is_transient =
                is_short_lived || block.traits.is_transient && self.definition.kind == QueueKind::Classic;
            let form = if block.traits.form == Form::Raw { Form::Raw } else { Form::Plain };
            let traits = Traits { is_transient, form };
            let is_marked = block.traits.form == Form::Marked || is_holder;
            if self.stream.is_some() || room.is_none() && !is_marked {
                self.lead.draft.load.count += u64::from(block.count);
                self.lead.draft.push_block(MessageBlock { traits, ..block.clone() });
                continue;
            }
            for item in block.items() {
                let message = Message::stored(item);
                let properties = if is_marked { message.parsed_properties() } else { Properties::default() };
                let due_ms = match is_holder {
                    // The clock is read in whole milliseconds, and nothing may come early.
                    true => Some(self.now_ms.saturating_add(properties.delay_ms().unwrap_or(0) + 1)),
                    false => properties.delivery_time_ms().filter(|due_ms| *due_ms > self.now_ms),
                };
                if room.as_mut().is_some_and(|room| !room.take(item, message.body.len() as u64, due_ms.is_some())) {
                    push_range(&mut refused, position..position + 1);
                    if self.rules.overflow == Overflow::RejectAndDeadLetter && self.rules.dead_lettering.is_some() {
                        let number = self.lead.draft.push(item, traits);
                        self.lead.draft.changes.dead.insert(Reason::MaxLength, number);
                    }
                } else if let Some(due_ms) = due_ms {
                    self.lead.draft.load.count += 1;
                    delayed.push((Delayed { due_ms, returns: None, item }, is_transient));
                } else {
                    self.enqueue(item, &properties, traits, self.level_of(&properties));
                }
                position += 1;
            }
        }
        refused
    }

    pub(super) fn level_of(&self, properties: &Properties<'_>) -> Level {
        match (self.definition.kind, properties.priority.unwrap_or(0)) {
            (QueueKind::Classic, priority) => priority.min(self.rules.max_priority).into(),
            (_, ..=HIGHEST_NORMAL_PRIORITY) => NORMAL,
            _ => HIGH,
        }
    }

    /// Adds a message that will be ready once the entry is committed, and returns its number.
    pub(super) fn enqueue(&mut self, item: &[u8], properties: &Properties<'_>, traits: Traits, level: Level) -> u64 {
        let draft = &mut self.lead.draft;
        let number = draft.push(item, traits);
        draft.rank(number, level);
        draft.load.count += 1;
        draft.load.body_bytes += Message::stored(item).body.len() as u64;
        if properties.expiration.is_some() {
            draft.changes.expiring_end = number + 1;
        }
        number
    }
}
