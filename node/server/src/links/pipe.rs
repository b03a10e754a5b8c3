//! A connection in memory, between a link and a session on the same shard.

use std::collections::VecDeque;
use std::io::{self, IoSlice, Read};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use leveret_engine::seam::Socket;

const CAPACITY_BYTES: usize = 256 << 10;

/// One direction.
#[derive(Default)]
struct Lane {
    bytes: VecDeque<u8>,
    is_closed: bool,
    /// The reader if it is empty, or the writer if it is full.
    waiting: Option<Waker>,
}

impl Lane {
    fn wake(&mut self) {
        self.waiting.take().into_iter().for_each(Waker::wake);
    }

    fn wait<T>(&mut self, cx: &Context<'_>) -> Poll<T> {
        self.waiting = Some(cx.waker().clone());
        Poll::Pending
    }
}

/// The locks are never contended. They are there because a socket must be able to change shards.
pub struct Pipe {
    incoming: Arc<Mutex<Lane>>,
    outgoing: Arc<Mutex<Lane>>,
}

pub fn pair() -> (Pipe, Pipe) {
    let (there, back): (Arc<_>, Arc<_>) = Default::default();
    (Pipe { incoming: Arc::clone(&back), outgoing: Arc::clone(&there) }, Pipe { incoming: there, outgoing: back })
}

fn lock(lane: &Mutex<Lane>) -> MutexGuard<'_, Lane> {
    lane.lock().unwrap_or_else(PoisonError::into_inner)
}

fn close(lane: &Mutex<Lane>) {
    let mut lane = lock(lane);
    lane.is_closed = true;
    lane.wake();
}

impl Socket for Pipe {
    fn poll_read(&mut self, cx: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
        let mut lane = lock(&self.incoming);
        if lane.bytes.is_empty() && !lane.is_closed {
            // An idle link keeps no buffer.
            lane.bytes = VecDeque::new();
            return lane.wait(cx);
        }
        lane.wake();
        Poll::Ready(lane.bytes.read(into))
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, pieces: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let mut lane = lock(&self.outgoing);
        let before = lane.bytes.len();
        if lane.is_closed {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        } else if before == CAPACITY_BYTES {
            return lane.wait(cx);
        }
        for piece in pieces {
            let room = CAPACITY_BYTES - lane.bytes.len();
            lane.bytes.extend(&piece[..piece.len().min(room)]);
        }
        lane.wake();
        Poll::Ready(Ok(lane.bytes.len() - before))
    }

    fn finish_writing(&mut self) {
        close(&self.outgoing);
    }

    fn release(&mut self) {}
}

impl Drop for Pipe {
    fn drop(&mut self) {
        close(&self.incoming);
        close(&self.outgoing);
    }
}
