//! A classic queue on a log in memory, which commits, reads and crashes when a test says so.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use leveret_broker::Numbers;
use leveret_broker::message::Messages;
use leveret_broker::queue::{Outbox, Proposal, Queue, Shelf};

#[derive(Default)]
pub struct MemoryLog {
    blocks: BTreeMap<u64, Messages>,
    pub live: Numbers,
    pub transient: Numbers,
    pub last_batch: Range<u64>,
    commands: Vec<Vec<u8>>,
    /// No block is in memory.
    pub is_cold: bool,
}

impl Shelf for MemoryLog {
    fn block(&self, number: u64) -> Option<Messages> {
        assert!(self.live.contains(number), "message {number} is not in the log");
        self.blocks.range(..=number).next_back().map(|(_, block)| block.clone()).filter(|_| !self.is_cold)
    }
}

pub struct HostedQueue {
    pub queue: Queue,
    pub log: MemoryLog,
    pub outbox: Outbox,
    uncommitted: VecDeque<Proposal>,
}

fn new_queue(snapshot: &[u8]) -> Queue {
    Queue::new("/".into(), Arc::new(crate::metadata::queue("q")), snapshot).unwrap()
}

impl HostedQueue {
    pub fn new() -> Self {
        let (queue, log) = (new_queue(&[]), MemoryLog::default());
        let mut host = Self { queue, log, outbox: Outbox::new(), uncommitted: VecDeque::new() };
        host.restart(true);
        host
    }

    pub fn take_turn(&mut self, are_settlements_overdue: bool) {
        self.queue.dispatch(&self.log, &mut self.outbox);
        self.uncommitted.extend(self.queue.proposal(are_settlements_overdue, true, &mut self.outbox));
    }

    /// Commits the oldest proposal, if there is one, and returns its messages' numbers.
    pub fn commit(&mut self) -> Option<Range<u64>> {
        let Proposal { blocks, released, command } = self.uncommitted.pop_front()?;
        let log = &mut self.log;
        let mut numbers = log.last_batch.end..log.last_batch.end;
        for block in blocks {
            let messages = Messages { first: numbers.end, block };
            if messages.block.is_transient {
                log.transient.insert_range(messages.numbers());
            }
            numbers.end = messages.numbers().end;
            log.last_batch = numbers.clone();
            log.blocks.insert(messages.first, messages);
        }
        log.live.insert_range(numbers.clone());
        log.live -= released;
        log.commands.push(command.to_vec());
        self.queue.apply(Some(&command), numbers.clone(), &Numbers::new(), &mut self.outbox).unwrap();
        Some(numbers)
    }

    /// As the log has it, not as the queue remembers it.
    pub fn committed_horizon(&self) -> u64 {
        let horizon =
            |command: &Vec<u8>| ciborium::from_reader::<BTreeMap<String, u64>, _>(&command[..]).unwrap()["horizon"];
        self.log.commands.iter().rfind(|command| !command.is_empty()).map_or(0, horizon)
    }

    /// Loses what was not committed, and starts from a snapshot or by replaying every command.
    pub fn restart(&mut self, has_snapshot: bool) {
        self.queue = new_queue(&if has_snapshot { self.queue.snapshot() } else { Default::default() });
        for command in self.log.commands.iter().filter(|_| !has_snapshot) {
            self.queue.apply(Some(command), 0..0, &Numbers::new(), &mut self.outbox).unwrap();
        }
        self.uncommitted.clear();
        self.log.live -= &self.log.transient;
        self.queue.lead(self.log.live.clone(), self.log.last_batch.clone());
    }
}
