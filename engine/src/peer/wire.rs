//! Messages both ways on one connection, in order, until either end falls silent.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::frame::{FrameError, Splitter, decode};
use super::output::Output;
use crate::seam::channel::Waiters;
use crate::seam::{self, Instant, Sleep, Socket};

const TICK_MS: u64 = 200;
/// A write this shortly before a tick stands in for the tick's sign of life.
const RECENT: Duration = Duration::from_millis(20);
const FRESH: Duration = Duration::from_millis(800);
const SILENCE: Duration = Duration::from_millis(1200);
const ROOM_BYTES: usize = 4 << 20;
const MAX_UNSENT_BYTES: usize = 2 << 30;
const READ_BYTES_PER_TURN: usize = 512 << 10;
const WRITE_BYTES_PER_TURN: usize = 1 << 20;

thread_local! {
    /// All of a shard's wires read into this, so an idle one pins no buffer.
    static READ_BUFFER: Cell<Option<Vec<u8>>> = const { Cell::new(None) };
}

#[derive(Debug, thiserror::Error)]
pub enum WireError {
    #[error("this node closed the connection")]
    Closed,
    #[error("the peer closed the connection")]
    HungUp,
    #[error("the connection failed: {0}")]
    Io(#[from] io::Error),
    #[error("nothing was heard from the peer for {} ms", .0.as_millis())]
    Silent(Duration),
    #[error("the peer sent garbage: {0}")]
    Garbage(FrameError),
    #[error("cannot send to the peer: {0}")]
    Unsendable(FrameError),
    #[error("the peer does not keep up: over {} GiB wait to be sent", MAX_UNSENT_BYTES >> 30)]
    Backlog,
}

impl WireError {
    pub fn is_garbage(&self) -> bool {
        matches!(self, Self::Garbage(_))
    }
}

/// Any task of one shard may send on it, while one task runs it.
#[derive(Default)]
pub struct Wire {
    /// Silence is borne this much longer than between the nodes of a cluster.
    grace: Duration,
    output: RefCell<Output>,
    is_closed: Cell<bool>,
    /// Why a send closed the wire.
    failure: Cell<Option<WireError>>,
    heard_at: Cell<Option<Instant>>,
    runner: Waiters,
    senders: Waiters,
}

impl Wire {
    pub fn new() -> Rc<Self> {
        Rc::default()
    }

    /// For a way between sites, where a lost packet can hold everything up for seconds.
    pub fn with_patience(patience: Duration) -> Rc<Self> {
        Rc::new(Self { grace: patience.saturating_sub(SILENCE), ..Self::default() })
    }

    /// Queues `message`, which must encode to a byte or more, as any enum does. Does nothing once the wire is closed.
    pub fn send(&self, message: &impl Serialize) {
        if self.is_closed() {
            return;
        }
        let was_idle = self.unsent_bytes() == 0;
        let pushed = self.output.borrow_mut().push_frame(message);
        match pushed {
            Err(error) => self.fail(WireError::Unsendable(error)),
            Ok(()) if self.unsent_bytes() > MAX_UNSENT_BYTES => self.fail(WireError::Backlog),
            Ok(()) if was_idle => self.runner.wake(),
            // The runner is awake already, or waits for the socket.
            Ok(()) => {}
        }
    }

    /// No message is delivered after this. What was sent before is written only if the socket takes it at once.
    pub fn close(&self) {
        self.is_closed.set(true);
        self.runner.wake();
        self.senders.wake();
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.get()
    }

    /// Whether the peer was heard lately. The start of [`Wire::run`] counts, because a greeting has just ended then.
    pub fn is_fresh(&self) -> bool {
        !self.is_closed() && self.heard_at.get().is_some_and(|heard_at| seam::now() - heard_at <= FRESH)
    }

    pub fn has_room(&self) -> bool {
        self.unsent_bytes() < ROOM_BYTES
    }

    /// Returns once little waits to be sent, or the wire is closed.
    pub async fn room(&self) {
        self.senders.until(|| (self.is_closed() || self.has_room()).then_some(())).await;
    }

    /// Reads and writes until the wire ends, and says why. Dropping the future closes the wire too.
    ///
    /// `after_batch` follows each read's messages. Both callbacks may send on, and close, any wire.
    pub async fn run<M: DeserializeOwned>(
        &self,
        socket: Box<dyn Socket>,
        mut on_message: impl FnMut(M),
        mut after_batch: impl FnMut(),
    ) -> WireError {
        let now = seam::now();
        self.heard_at.set(Some(now));
        let alarm = seam::sleep_until(next_tick(now));
        let mut runner = Runner { wire: self, socket, splitter: Splitter::default(), alarm, written_at: now };
        let mut on_body = |body: &[u8]| if self.is_closed() { Ok(()) } else { decode(body).map(&mut on_message) };
        poll_fn(|cx| runner.turn(cx, &mut on_body, &mut after_batch).map_or_else(Poll::Ready, |()| Poll::Pending)).await
    }

    fn unsent_bytes(&self) -> usize {
        self.output.borrow().unsent_bytes()
    }

    fn fail(&self, failure: WireError) {
        self.failure.set(Some(failure));
        self.output.take();
        self.close();
    }
}

/// The same for all of a shard's wires, so that an idle shard wakes once for them all.
fn next_tick(now: Instant) -> Instant {
    Instant(Duration::from_millis((now.0.as_millis() as u64 / TICK_MS + 1) * TICK_MS))
}

struct Runner<'a> {
    wire: &'a Wire,
    socket: Box<dyn Socket>,
    splitter: Splitter,
    alarm: Sleep,
    written_at: Instant,
}

impl Runner<'_> {
    fn turn(
        &mut self,
        cx: &mut Context<'_>,
        on_body: &mut dyn FnMut(&[u8]) -> Result<(), FrameError>,
        after_batch: &mut dyn FnMut(),
    ) -> Result<(), WireError> {
        let now = seam::now();
        if !self.wire.is_closed() {
            // Before reading: what waits in the socket of a process that was frozen is too old to act on.
            let silence = now - self.heard_at();
            if silence >= SILENCE + self.wire.grace {
                return Err(WireError::Silent(silence));
            }
            self.read(cx, now, on_body, after_batch)?;
            self.keep_time(cx, now);
        }
        let written = self.write(cx, now);
        if self.wire.is_closed() {
            return Err(self.wire.failure.take().unwrap_or(WireError::Closed));
        }
        self.wire.runner.register(cx);
        written
    }

    fn heard_at(&self) -> Instant {
        self.wire.heard_at.get().unwrap_or_default()
    }

    fn read(
        &mut self,
        cx: &mut Context<'_>,
        now: Instant,
        on_body: &mut dyn FnMut(&[u8]) -> Result<(), FrameError>,
        after_batch: &mut dyn FnMut(),
    ) -> Result<(), WireError> {
        let mut buffer = READ_BUFFER.take().unwrap_or_else(|| vec![0; READ_BYTES_PER_TURN]);
        let outcome = match self.socket.poll_read(cx, &mut buffer) {
            Poll::Pending => Ok(()),
            Poll::Ready(Err(error)) => Err(error.into()),
            Poll::Ready(Ok(0)) => Err(WireError::HungUp),
            Poll::Ready(Ok(read)) => {
                self.wire.heard_at.set(Some(now));
                let split = self.splitter.split(&buffer[..read], on_body);
                after_batch();
                // There may be more, but the shard's other tasks go first.
                cx.waker().wake_by_ref();
                split.map_err(WireError::Garbage)
            }
        };
        READ_BUFFER.set(Some(buffer));
        outcome
    }

    fn keep_time(&mut self, cx: &mut Context<'_>, now: Instant) {
        if Pin::new(&mut self.alarm).poll(cx).is_pending() {
            return;
        }
        if self.wire.unsent_bytes() == 0 && now - self.written_at >= RECENT {
            self.wire.output.borrow_mut().push_empty_frame();
        }
        self.alarm = seam::sleep_until(next_tick(now).min(self.heard_at() + SILENCE + self.wire.grace));
        if Pin::new(&mut self.alarm).poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
    }

    fn write(&mut self, cx: &mut Context<'_>, now: Instant) -> Result<(), WireError> {
        let (mut output, mut turn_bytes) = (self.wire.output.borrow_mut(), 0);
        while output.unsent_bytes() > 0 {
            if turn_bytes >= WRITE_BYTES_PER_TURN {
                cx.waker().wake_by_ref();
                break;
            }
            match output.with_pieces(|pieces| self.socket.poll_write(cx, pieces))? {
                Poll::Pending => break,
                Poll::Ready(0) => return Err(WireError::HungUp),
                Poll::Ready(written) => {
                    output.advance(written);
                    (turn_bytes, self.written_at) = (turn_bytes + written, now);
                }
            }
        }
        // If it has to wait, it wakes this task.
        let _ = self.socket.poll_flush(cx)?;
        if output.unsent_bytes() < ROOM_BYTES {
            self.wire.senders.wake();
        }
        Ok(())
    }
}

impl Drop for Runner<'_> {
    fn drop(&mut self) {
        self.wire.output.take();
        self.wire.close();
    }
}
