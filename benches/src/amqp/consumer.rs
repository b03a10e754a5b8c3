//! One connection that consumes from one queue, and checks what it gets.

use anyhow::{Context, Result, bail, ensure};

use super::assembly::{Assembly, Delivery};
use super::body::Stamp;
use super::client::{Connection, Frame, Reply, Uri, request};
use super::order::Order;
use super::queues::Queue;
use super::tally::{Clock, Ledger, Tally};
use super::workload::Workload;

/// Bounds memory when, with no prefetch to stop it, a broker goes on delivering and reads nothing.
const MAX_UNSENT_BYTES: usize = 64 << 20;

/// What a queue's consumers have had between them.
#[derive(Default)]
pub struct Receipts {
    pub own: Ledger,
    pub all_messages: u64,
}

pub struct Consumer<'a> {
    pub connection: Connection,
    workload: &'a Workload,
    assembly: Assembly,
    order: Order,
    messages: u64,
    messages_at_last_tick: u64,
    last_tag: u64,
    unacknowledged: u16,
}

impl<'a> Consumer<'a> {
    pub fn open(uri: &Uri, workload: &'a Workload, queue: &Queue) -> Result<Self> {
        let mut connection = Connection::open(uri, workload.stall_timeout)?;
        connection.call(|out| request::basic_qos(out, workload.prefetch), Reply::QosOk)?;
        let skips_backlog = workload.publishes() && !queue.created;
        let offset = workload.is_stream().then_some(if skips_backlog { "next" } else { "first" });
        let consume = |out: &mut _| request::basic_consume(out, &queue.name, workload.ack_every == 0, offset);
        if workload.publishes() {
            connection.call(consume, Reply::ConsumeOk)?;
        } else {
            // Sent on the first turn, so that a drain does not start before the clock.
            consume(connection.output());
        }
        Ok(Self {
            connection,
            workload,
            assembly: Assembly::new(if workload.checks_messages { workload.body_bytes as u64 } else { 0 }),
            order: Order::new(workload.consumers_see_everything()),
            messages: 0,
            messages_at_last_tick: 0,
            last_tag: 0,
            unacknowledged: 0,
        })
    }

    /// Reads once and writes once, at most. Deliveries beyond the queue's `quota` are left unacknowledged.
    pub fn turn(&mut self, clock: Clock, quota: u64, receipts: &mut Receipts, tally: &mut Tally) -> Result<()> {
        if self.connection.receive()? {
            self.take_deliveries(clock.now_ns(), quota, receipts, tally)?;
        }
        ensure!(self.connection.output().len() < MAX_UNSENT_BYTES, "the broker is not reading acknowledgements");
        self.connection.send()
    }

    fn take_deliveries(&mut self, now_ns: u64, quota: u64, receipts: &mut Receipts, tally: &mut Tally) -> Result<()> {
        while let Some(frame) = self.connection.next_frame()? {
            match frame {
                Frame::Heartbeat | Frame::Method(Reply::ConsumeOk | Reply::Blocked { .. } | Reply::Unblocked) => {
                    continue;
                }
                Frame::Method(Reply::Cancel) => bail!("the broker cancelled the consumer; was the queue deleted?"),
                _ => {}
            }
            let Some(delivery) = self.assembly.push(frame)? else { continue };
            if (if self.workload.is_stream() { self.messages } else { receipts.all_messages }) >= quota {
                continue;
            }
            match check(&delivery, self.workload, &mut self.order)? {
                // A drain's messages bear the times of another run.
                Some(_) if !self.workload.publishes() => {}
                Some(stamp) => {
                    receipts.own.enter(stamp.fingerprint());
                    tally.delivery_latencies.record_ns(stamp.age_ns(now_ns));
                }
                None => tally.foreign_messages += 1,
            }
            tally.delivered.count(now_ns, delivery.body_bytes);
            receipts.all_messages += 1;
            self.messages += 1;
            if self.workload.ack_every > 0 {
                self.last_tag = delivery.tag;
                self.unacknowledged += 1;
                if self.unacknowledged == self.workload.ack_every {
                    self.acknowledge();
                }
            }
        }
        Ok(())
    }

    /// A broker may hold to a lower prefetch than was asked for, so an idle consumer owes it nothing.
    pub fn tick(&mut self) {
        if std::mem::replace(&mut self.messages_at_last_tick, self.messages) == self.messages {
            self.acknowledge();
        }
    }

    pub fn close(mut self) -> Result<()> {
        self.acknowledge();
        self.connection.close()
    }

    fn acknowledge(&mut self) {
        if self.unacknowledged > 0 {
            request::basic_ack(self.connection.output(), self.last_tag, self.unacknowledged > 1);
            self.unacknowledged = 0;
        }
    }
}

/// The stamp, if the message bears this run's id.
fn check(delivery: &Delivery, workload: &Workload, order: &mut Order) -> Result<Option<Stamp>> {
    let Some(stamp) = Stamp::read(delivery.body).filter(|stamp| stamp.run == workload.run) else { return Ok(None) };
    let Stamp { publisher, sequence, .. } = stamp;
    ensure!(stamp.matches(delivery.body), "the body of message {sequence} of publisher {publisher} is damaged");
    match order.check(publisher, sequence) {
        outcome @ Err(_) if delivery.redelivered => outcome.context("the broker redelivered a message unasked")?,
        outcome => outcome?,
    }
    Ok(Some(stamp))
}
