//! One queue's publishers and consumers. It decides when they are finished, and whether anything was lost.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::client::{Connection, Uri};
use super::consumer::{Consumer, Receipts};
use super::publisher::Publisher;
use super::queues::Queue;
use super::schedule::share;
use super::tally::{Clock, Ledger, Tally};
use super::watchdog::Watchdog;
use super::workload::Workload;

/// The silence that ends a drain which has no count to go by. It is not part of the measured time.
const DRAINED_SILENCE: Duration = Duration::from_secs(2);

pub struct Lane<'a> {
    workload: &'a Workload,
    queue: &'a Queue,
    publishers: Vec<Publisher<'a>>,
    consumers: Vec<Consumer<'a>>,
    published: Ledger,
    receipts: Receipts,
    /// How many messages a drain is to take, if known.
    drain_messages: Option<u64>,
    drain_ended: bool,
    watchdog: Watchdog,
}

impl<'a> Lane<'a> {
    pub fn open(uri: &Uri, workload: &'a Workload, queue: &'a Queue) -> Result<Self> {
        let consumers = (0..workload.consumers_per_queue).map(|_| Consumer::open(uri, workload, queue));
        let publishers = (0..workload.publishers_per_queue).map(|number| Publisher::open(uri, workload, queue, number));
        let drain_messages = match workload.messages {
            _ if workload.publishes() => None,
            Some(total) => Some(share(total, workload.queues.into(), queue.number.into())),
            // RabbitMQ's count of a stream's messages runs seconds behind.
            None if workload.is_stream() => None,
            None => Some(queue.backlog_messages),
        };
        Ok(Self {
            workload,
            queue,
            consumers: consumers.collect::<Result<_>>().with_context(|| format!("consuming from {queue}"))?,
            publishers: publishers.collect::<Result<_>>().with_context(|| format!("publishing to {queue}"))?,
            published: Ledger::default(),
            receipts: Receipts::default(),
            drain_messages,
            drain_ended: false,
            watchdog: Watchdog::default(),
        })
    }

    pub fn connection_count(&self) -> usize {
        self.publishers.len() + self.consumers.len()
    }

    pub fn connection(&mut self, index: usize) -> &mut Connection {
        match index.checked_sub(self.publishers.len()) {
            None => &mut self.publishers[index].connection,
            Some(index) => &mut self.consumers[index].connection,
        }
    }

    /// Gives every connection a turn. Returns when the next turn is needed, if no socket asks for one sooner.
    pub fn turn(&mut self, clock: Clock, tally: &mut Tally) -> Result<u64> {
        let (queue, quota) = (self.queue, self.drain_messages.unwrap_or(u64::MAX));
        let mut next_turn_ns = u64::MAX;
        for consumer in &mut self.consumers {
            consumer
                .turn(clock, quota, &mut self.receipts, tally)
                .with_context(|| format!("consuming from {queue}"))?;
            if consumer.connection.is_ready() {
                next_turn_ns = 0;
            }
        }
        for publisher in &mut self.publishers {
            publisher.turn(clock, &mut self.published, tally).with_context(|| format!("publishing to {queue}"))?;
            let due_ns = if publisher.connection.is_ready() { Some(0) } else { publisher.next_due_ns() };
            next_turn_ns = next_turn_ns.min(due_ns.unwrap_or(u64::MAX));
        }
        Ok(next_turn_ns)
    }

    /// The checks that need not run on every turn.
    pub fn tick(&mut self, now_ns: u64, tally: &mut Tally) -> Result<()> {
        let (queue, timeout) = (self.queue, self.workload.stall_timeout);
        for publisher in &mut self.publishers {
            publisher.tick(now_ns, tally).with_context(|| format!("publishing to {queue}"))?;
        }
        self.consumers.iter_mut().for_each(Consumer::tick);

        let missing = self.missing_deliveries();
        let silence = self.watchdog.stalled_for(now_ns, missing != Some(0), self.receipts.all_messages);
        if !self.workload.publishes() {
            self.drain_ended |=
                now_ns >= self.workload.deadline_ns() || (missing.is_none() && silence >= DRAINED_SILENCE);
        }
        // A publisher that is itself held up will soon give the better explanation.
        if let Some(missing) = missing
            && silence >= timeout
            && !self.drain_ended
            && !self.publishers.iter().any(Publisher::is_held_up)
        {
            bail!("{queue} delivered nothing for {timeout:?}: {missing} messages are lost, or the broker has stalled");
        }
        Ok(())
    }

    pub fn is_done(&self) -> bool {
        self.drain_ended || (self.missing_deliveries() == Some(0) && self.publishers.iter().all(Publisher::is_done))
    }

    /// Once done: counts alone would let a duplicate to one consumer hide a loss to another.
    pub fn check_nothing_lost(&self) -> Result<()> {
        let (copies, delivered) = (self.workload.deliveries_per_message(), self.receipts.own);
        ensure!(
            delivered.messages == self.published.messages * copies
                && delivered.fingerprint_sum == self.published.fingerprint_sum.wrapping_mul(copies),
            "{} did not deliver the messages that were published: some were repeated, lost or changed",
            self.queue
        );
        Ok(())
    }

    pub fn close(self) -> Result<()> {
        self.publishers.into_iter().for_each(Publisher::close);
        let closed = self.consumers.into_iter().try_for_each(Consumer::close);
        closed.with_context(|| format!("sending the last acknowledgements to {}", self.queue))
    }

    fn missing_deliveries(&self) -> Option<u64> {
        let (messages, delivered) = match self.workload.publishes() {
            true => (self.published.messages, self.receipts.own.messages),
            false => (self.drain_messages?, self.receipts.all_messages),
        };
        Some(messages.saturating_mul(self.workload.deliveries_per_message()).saturating_sub(delivered))
    }
}
