//! One queue's consumers. It decides when they are finished, and whether anything was lost.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::client::Uri;
use super::consumer::{Consumer, Receipts};
use super::queues::Queue;
use super::schedule::share;
use super::tally::{Clock, Ledger, Tally};
use super::watchdog::Watchdog;
use super::workload::Workload;

/// The silence that ends a drain which has no count to go by. It is not part of the measured time.
const DRAINED_SILENCE: Duration = Duration::from_secs(2);

pub struct Audience<'a> {
    pub consumers: Vec<Consumer<'a>>,
    workload: &'a Workload,
    queue: &'a Queue,
    receipts: Receipts,
    /// How many messages a drain is to take, if known.
    drain_messages: Option<u64>,
    drain_ended: bool,
    watchdog: Watchdog,
}

impl<'a> Audience<'a> {
    pub fn open(uri: &Uri, workload: &'a Workload, queue: &'a Queue) -> Result<Self> {
        let consumers = (0..workload.consumers_per_queue).map(|_| Consumer::open(uri, workload, queue));
        let drain_messages = match workload.messages {
            _ if workload.publishes() => None,
            Some(total) => Some(share(total, workload.queues.into(), queue.number.into())),
            // RabbitMQ's count of a stream's messages runs seconds behind.
            None if workload.is_stream() => None,
            None => Some(queue.backlog_messages),
        };
        Ok(Self {
            consumers: consumers.collect::<Result<_>>().with_context(|| format!("consuming from {queue}"))?,
            workload,
            queue,
            receipts: Receipts::default(),
            drain_messages,
            drain_ended: false,
            watchdog: Watchdog::default(),
        })
    }

    /// Gives every consumer a turn. Returns whether one of them needs another at once.
    pub fn turn(&mut self, clock: Clock, tally: &mut Tally) -> Result<bool> {
        let (queue, quota) = (self.queue, self.drain_messages.unwrap_or(u64::MAX));
        let mut is_ready = false;
        for consumer in &mut self.consumers {
            consumer
                .turn(clock, quota, &mut self.receipts, tally)
                .with_context(|| format!("consuming from {queue}"))?;
            is_ready |= consumer.connection.is_ready();
        }
        Ok(is_ready)
    }

    /// Fails on a stall, unless `is_excused`.
    pub fn tick(&mut self, now_ns: u64, published: Ledger, is_excused: bool) -> Result<()> {
        let (queue, timeout) = (self.queue, self.workload.stall_timeout);
        self.consumers.iter_mut().for_each(Consumer::tick);

        let missing = self.missing_deliveries(published);
        let silence = self.watchdog.stalled_for(now_ns, missing != Some(0), self.receipts.all_messages);
        if !self.workload.publishes() {
            self.drain_ended |=
                now_ns >= self.workload.deadline_ns() || (missing.is_none() && silence >= DRAINED_SILENCE);
        }
        if let Some(missing) = missing
            && silence >= timeout
            && !self.drain_ended
            && !is_excused
        {
            bail!("{queue} delivered nothing for {timeout:?}: {missing} messages are lost, or the broker has stalled");
        }
        Ok(())
    }

    /// How many of the run's messages it has had.
    pub fn messages(&self) -> u64 {
        self.receipts.own.messages / self.workload.deliveries_per_message().max(1)
    }

    pub fn is_done(&self, published: Ledger) -> bool {
        self.drain_ended || self.missing_deliveries(published) == Some(0)
    }

    /// Once done: counts alone would let a duplicate to one consumer hide a loss to another.
    pub fn check_nothing_lost(&self, published: Ledger) -> Result<()> {
        let (copies, delivered) = (self.workload.deliveries_per_message(), self.receipts.own);
        ensure!(
            delivered.messages == published.messages * copies
                && delivered.fingerprint_sum == published.fingerprint_sum.wrapping_mul(copies),
            "{} did not deliver the messages that were published: some were repeated, lost or changed",
            self.queue
        );
        Ok(())
    }

    pub fn close(self) -> Result<()> {
        let closed = self.consumers.into_iter().try_for_each(Consumer::close);
        closed.with_context(|| format!("sending the last acknowledgements to {}", self.queue))
    }

    fn missing_deliveries(&self, published: Ledger) -> Option<u64> {
        let (messages, delivered) = match self.workload.publishes() {
            true => (published.messages, self.receipts.own.messages),
            false => (self.drain_messages?, self.receipts.all_messages),
        };
        Some(messages.saturating_mul(self.workload.deliveries_per_message()).saturating_sub(delivered))
    }
}
