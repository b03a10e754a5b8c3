//! One connection that publishes to one lane.

use std::time::Duration;

use anyhow::{Result, bail};

use super::body::{Stamp, WORD_BYTES};
use super::client::{Connection, Frame, Reply, Uri, request, write_body_frame};
use super::confirm_window::ConfirmWindow;
use super::exchange::Preamble;
use super::queues::Queue;
use super::schedule::Schedule;
use super::tally::{Clock, Ledger, Tally};
use super::watchdog::Watchdog;
use super::workload::Workload;

/// Enough to make a write cheap, and well under what a consumer reads in a turn, so that consumers keep up.
const BATCH_BYTES: usize = 64 << 10;

#[derive(PartialEq)]
enum Phase {
    Publishing,
    /// Waiting for the broker to show that it has everything.
    Settling,
    Done,
}

pub struct Publisher<'a> {
    pub connection: Connection,
    workload: &'a Workload,
    queue: &'a Queue,
    number: u16,
    schedule: Schedule,
    preamble: Preamble,
    window: Option<ConfirmWindow>,
    sequence: u64,
    phase: Phase,
    blocked_reason: Option<String>,
    watchdog: Watchdog,
    stalled_for: Duration,
}

impl<'a> Publisher<'a> {
    pub fn open(uri: &Uri, workload: &'a Workload, queue: &'a Queue, number: u16) -> Result<Self> {
        let mut connection = Connection::open(uri, workload.stall_timeout)?;
        if workload.confirms() {
            connection.call(request::confirm_select, Reply::SelectOk)?;
        }
        Ok(Self {
            connection,
            workload,
            queue,
            number,
            schedule: Schedule::new(workload, queue.number, number),
            preamble: Preamble::new(workload, queue),
            window: workload.confirms().then(|| ConfirmWindow::new(workload.confirm_window as usize)),
            sequence: 0,
            phase: Phase::Publishing,
            blocked_reason: None,
            watchdog: Watchdog::default(),
            stalled_for: Duration::ZERO,
        })
    }

    pub fn is_done(&self) -> bool {
        self.phase == Phase::Done
    }

    pub fn is_held_up(&self) -> bool {
        !self.stalled_for.is_zero()
    }

    /// When there is next something to publish; `None` if that is up to the broker.
    pub fn next_due_ns(&self) -> Option<u64> {
        self.is_free().then(|| self.schedule.due_ns(self.sequence).unwrap_or(0))
    }

    /// Reads once and writes once, at most. It takes the lane's `published` no further than `ceiling`.
    pub fn turn(&mut self, clock: Clock, ceiling: u64, published: &mut Ledger, tally: &mut Tally) -> Result<()> {
        if self.connection.receive()? {
            self.take_replies(clock.now_ns(), tally)?;
        }
        if self.is_free() && published.messages < ceiling {
            self.write_batch(clock.now_ns(), ceiling, published, tally);
        }
        if self.phase == Phase::Settling && self.window.as_ref().is_some_and(ConfirmWindow::is_empty) {
            self.phase = Phase::Done;
        }
        self.connection.send()
    }

    /// The checks that need not run on every turn.
    pub fn tick(&mut self, now_ns: u64, tally: &mut Tally) -> Result<()> {
        if self.blocked_reason.is_some() {
            tally.blocked_reason.clone_from(&self.blocked_reason);
        }
        let (waiting, progress, verb) = match &self.window {
            Some(window) => (!window.is_empty(), window.oldest_tag(), "confirmed"),
            None => {
                (self.connection.has_output() || self.phase == Phase::Settling, self.connection.sent_bytes(), "read")
            }
        };
        let timeout = self.workload.stall_timeout;
        self.stalled_for = self.watchdog.stalled_for(now_ns, waiting, progress);
        if self.stalled_for >= timeout {
            match &self.blocked_reason {
                Some(reason) => bail!("the broker has blocked publishing for {timeout:?}: {reason}"),
                None => bail!("the broker has stalled: it {verb} nothing for {timeout:?}"),
            }
        }
        Ok(())
    }

    /// Only a courtesy, so a failure does not spoil the run, and a broker that may not be reading is not waited for.
    pub fn close(self) {
        if self.is_done() && self.blocked_reason.is_none() {
            let _ = self.connection.close();
        }
    }

    fn is_free(&self) -> bool {
        self.phase == Phase::Publishing && !self.connection.has_output() && self.has_room()
    }

    fn has_room(&self) -> bool {
        !self.window.as_ref().is_some_and(ConfirmWindow::is_full)
    }

    fn take_replies(&mut self, now_ns: u64, tally: &mut Tally) -> Result<()> {
        while let Some(frame) = self.connection.next_frame()? {
            match (frame, &mut self.window) {
                (Frame::Method(Reply::Ack { delivery_tag, multiple }), Some(window)) => {
                    window.confirm(delivery_tag, multiple, |due_ns| {
                        tally.confirmed.count(now_ns, self.workload.body_bytes as u64);
                        tally.confirm_latencies.record_ns(now_ns - due_ns);
                    })?;
                }
                (Frame::Method(Reply::DeclareOk { .. }), None) => {
                    // Until now the last messages may have been sitting in socket buffers.
                    tally.published.last_ns = now_ns;
                    self.phase = Phase::Done;
                }
                (Frame::Method(Reply::Nack { delivery_tag }), _) => {
                    bail!("the broker refused a message (basic.nack, delivery tag {delivery_tag})")
                }
                (Frame::Method(Reply::Return { code, text }), _) => {
                    bail!("the broker returned a message: {code} {text}")
                }
                (Frame::Method(Reply::Blocked { reason }), _) => {
                    tally.blocked_reason = Some(reason.clone());
                    self.blocked_reason = Some(reason);
                }
                (Frame::Method(Reply::Unblocked), _) => self.blocked_reason = None,
                (Frame::Heartbeat, _) => {}
                (Frame::Method(reply), _) => bail!("the broker sent an unexpected method: {reply:?}"),
                (Frame::Header { .. } | Frame::Body(_), _) => bail!("the broker sent content to a publisher"),
            }
        }
        Ok(())
    }

    fn write_batch(&mut self, now_ns: u64, ceiling: u64, published: &mut Ledger, tally: &mut Tally) {
        let due_messages = self.schedule.due_by(now_ns);
        let out_of_time = now_ns >= self.workload.deadline_ns();
        // Out of time, a fixed rate still gets one batch, for what fell due while the worker slept.
        let end = due_messages.unwrap_or(if out_of_time { 0 } else { self.schedule.messages() });
        let end = end.min(self.sequence.saturating_add(ceiling - published.messages));
        while self.sequence < end && self.has_room() && self.connection.output().len() < BATCH_BYTES {
            let due_ns = self.schedule.due_ns(self.sequence).unwrap_or(now_ns);
            let stamp = Stamp { run: self.workload.run, publisher: self.number, sequence: self.sequence, due_ns };
            self.write_message(stamp);
            published.enter(stamp.fingerprint());
            tally.published.count(now_ns, self.workload.body_bytes as u64);
        }
        if out_of_time || self.sequence == self.schedule.messages() {
            tally.unsent_messages += due_messages.map_or(0, |due| due - self.sequence);
            self.phase = Phase::Settling;
            if self.window.is_none() {
                // A channel answers in order, so this answer shows that the broker has read every message.
                request::queue_declare_passive(self.connection.output(), &self.queue.name);
            }
        }
    }

    fn write_message(&mut self, stamp: Stamp) {
        let body_bytes = self.workload.body_bytes;
        let piece_bytes = self.connection.max_payload_bytes() / WORD_BYTES * WORD_BYTES;
        let out = self.connection.output();
        out.extend_from_slice(self.preamble.of_message(self.sequence));
        for offset in (0..body_bytes).step_by(piece_bytes) {
            write_body_frame(out, |out| stamp.write_body(out, offset, piece_bytes.min(body_bytes - offset)));
        }
        if let Some(window) = &mut self.window {
            window.push(stamp.due_ns);
        }
        self.sequence += 1;
    }
}
