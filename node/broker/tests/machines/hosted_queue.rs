//! A queue on a log in memory, which commits, reads and crashes when a test says so.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use leveret_broker::Numbers;
use leveret_broker::message::Messages;
use leveret_broker::metadata::{Change, Metadata, Origin, QueueDefinition};
use leveret_broker::queue::{Mode, Notice, Outbox, Proposal, Queue, Request, Shelf, Turn};
use serde::Deserialize;

use crate::metadata::{ORIGIN, VHOST, apply, founded, queue};

/// The one other queue in its vhost.
pub const NEIGHBOUR: &str = "dead";

#[derive(Default)]
pub struct MemoryLog {
    blocks: BTreeMap<u64, Messages>,
    pub live: Numbers,
    pub transient: Numbers,
    pub last_batch: Range<u64>,
    commands: Vec<(Vec<u8>, Numbers)>,
    /// No block is in memory.
    pub is_cold: bool,
}

impl Shelf for MemoryLog {
    fn block(&self, number: u64) -> Option<Messages> {
        assert!(self.live.contains(number), "message {number} is not in the log");
        self.blocks.range(..=number).next_back().map(|(_, block)| block.clone()).filter(|_| !self.is_cold)
    }

    fn has_room(&self) -> bool {
        true
    }

    fn live(&self) -> Numbers {
        self.live.clone()
    }
}

pub struct HostedQueue {
    pub queue: Queue,
    pub log: MemoryLog,
    pub outbox: Outbox,
    pub now_ms: u64,
    pub mode: Mode,
    pub origin: Origin,
    /// When the queue wants its next turn.
    pub next_turn_ms: Option<u64>,
    /// The items that [`NEIGHBOUR`] has been sent.
    pub forwarded: Vec<Vec<u8>>,
    definition: Arc<QueueDefinition>,
    metadata: Metadata,
    uncommitted: VecDeque<Proposal>,
}

impl HostedQueue {
    pub fn new(definition: QueueDefinition) -> Self {
        let (definition, mut metadata) = (Arc::new(definition), founded());
        apply(&mut metadata, Change::DeclareQueue(queue(NEIGHBOUR)));
        let queue = Queue::new(VHOST.into(), definition.clone(), &[]).unwrap();
        let (log, outbox, forwarded, uncommitted) = Default::default();
        let mut host = Self {
            queue,
            log,
            outbox,
            now_ms: 1,
            next_turn_ms: None,
            mode: Mode::Active,
            origin: ORIGIN,
            forwarded,
            definition,
            metadata,
            uncommitted,
        };
        host.restart(true);
        host
    }

    pub fn take_turn(&mut self, are_settlements_overdue: bool) {
        self.queue.turn_to(self.mode, &self.log, &mut self.outbox);
        let mut turn = Turn::new(&self.log, self.now_ms, self.metadata.vhost(VHOST), self.origin);
        self.queue.dispatch(&mut turn, &mut self.outbox);
        self.next_turn_ms = turn.next_turn_ms;
        for (_, request) in turn.forwarded {
            let Request::Publish { receipt, blocks } = request else { panic!("{request:?} was forwarded") };
            self.forwarded.extend(blocks.iter().flat_map(|block| block.items().map(<[u8]>::to_vec)));
            self.queue.forwarding_answered(Notice::Stored(receipt));
        }
        self.uncommitted.extend(self.queue.proposal(are_settlements_overdue, true, &mut self.outbox));
    }

    /// Commits the oldest proposal, if there is one, and returns its messages' numbers.
    pub fn commit(&mut self) -> Option<Range<u64>> {
        let Proposal { blocks, released, command, items, origins } = self.uncommitted.pop_front()?;
        let log = &mut self.log;
        let (start, mut origins) = (log.last_batch.end.max(items.start), origins.into_iter());
        let mut numbers = start..start;
        for block in blocks {
            let (first, time_ms) = origins.next().unwrap_or((numbers.end, self.now_ms));
            let messages = Messages::new(first, time_ms, block);
            if messages.block.traits.is_transient {
                log.transient.insert_range(messages.numbers());
            }
            numbers.end = messages.numbers().end;
            log.last_batch = numbers.clone();
            log.blocks.insert(messages.first, messages);
        }
        numbers.end = numbers.end.max(items.end);
        log.last_batch.end = numbers.end;
        log.live.insert_range(numbers.clone());
        log.live -= &released;
        self.queue.apply(Some(&command), numbers.clone(), &released, &mut self.outbox).unwrap();
        log.commands.push((command.to_vec(), released));
        Some(numbers)
    }

    /// Of the lowest priority, as the log has it and not as the queue remembers it.
    pub fn committed_horizon(&self) -> u64 {
        #[derive(Deserialize)]
        struct Command {
            horizons: BTreeMap<u16, u64>,
        }
        let horizon = |command: &[u8]| ciborium::from_reader::<Command, _>(command).ok()?.horizons.remove(&0);
        self.log.commands.iter().rev().find_map(|(command, _)| horizon(command)).unwrap_or(0)
    }

    /// Loses what was not committed, and starts from a snapshot or by replaying every command.
    pub fn restart(&mut self, has_snapshot: bool) {
        let snapshot = if has_snapshot { self.queue.snapshot() } else { Default::default() };
        self.queue = Queue::new(VHOST.into(), self.definition.clone(), &snapshot).unwrap();
        for (command, released) in self.log.commands.iter().filter(|_| !has_snapshot) {
            self.queue.apply(Some(command), 0..0, released, &mut self.outbox).unwrap();
        }
        self.uncommitted.clear();
        self.log.live -= &self.log.transient;
        self.queue.lead(self.log.live.clone(), self.log.last_batch.clone());
    }
}
