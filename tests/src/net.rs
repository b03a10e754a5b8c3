//! Clients' sockets, which go around the network, have small buffers and end reads anywhere; and doorbells.

use std::collections::VecDeque;
use std::io::{self, IoSlice, Read};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use leveret_engine::seam::{Doorbell, Listener, Socket};

use crate::random_below;

const BUFFER_BYTES: usize = 48 << 10;

#[derive(Default)]
struct Pipe {
    bytes: VecDeque<u8>,
    has_no_writer: bool,
    has_no_reader: bool,
    /// The reader and the writer never both wait.
    waiter: Option<Waker>,
}

impl Pipe {
    fn wake(&mut self) {
        self.waiter.take().into_iter().for_each(Waker::wake);
    }

    fn wait<T>(&mut self, cx: &Context<'_>) -> Poll<T> {
        self.waiter = Some(cx.waker().clone());
        Poll::Pending
    }
}

pub struct SimSocket {
    incoming: Arc<Mutex<Pipe>>,
    outgoing: Arc<Mutex<Pipe>>,
}

impl Socket for SimSocket {
    fn poll_read(&mut self, cx: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
        let mut pipe = self.incoming.lock().unwrap();
        if pipe.bytes.is_empty() && !pipe.has_no_writer {
            return pipe.wait(cx);
        }
        let at_most = if random_below(4) == 0 { 1 + random_below(pipe.bytes.len() + 1) } else { usize::MAX };
        let at_most = at_most.min(into.len());
        pipe.wake();
        Poll::Ready(pipe.bytes.read(&mut into[..at_most]))
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, pieces: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let mut pipe = self.outgoing.lock().unwrap();
        let before = pipe.bytes.len();
        if pipe.has_no_reader {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        } else if before == BUFFER_BYTES {
            return pipe.wait(cx);
        }
        for piece in pieces {
            let room = BUFFER_BYTES - pipe.bytes.len();
            pipe.bytes.extend(&piece[..piece.len().min(room)]);
        }
        pipe.wake();
        Poll::Ready(Ok(pipe.bytes.len() - before))
    }

    fn finish_writing(&mut self) {
        let mut pipe = self.outgoing.lock().unwrap();
        pipe.has_no_writer = true;
        pipe.wake();
    }

    fn release(&mut self) {}
}

impl Drop for SimSocket {
    fn drop(&mut self) {
        self.finish_writing();
        let mut pipe = self.incoming.lock().unwrap();
        pipe.has_no_reader = true;
        pipe.wake();
    }
}

#[derive(Default)]
struct Backlog {
    waiting: VecDeque<(SimSocket, SocketAddr)>,
    is_closed: bool,
    acceptor: Option<Waker>,
}

/// Where clients connect.
#[derive(Clone, Default)]
pub struct Port(Arc<Mutex<Backlog>>);

struct SimListener(Port);

impl Port {
    pub fn listener(&self) -> Box<dyn Listener> {
        Box::new(SimListener(self.clone()))
    }

    pub fn connect(&self, from: Ipv4Addr) -> SimSocket {
        let (there, back) = (Arc::<Mutex<Pipe>>::default(), Arc::<Mutex<Pipe>>::default());
        let far_end = SimSocket { incoming: there.clone(), outgoing: back.clone() };
        let mut backlog = self.0.lock().unwrap();
        if !backlog.is_closed {
            backlog.waiting.push_back((far_end, (from, 50_000).into()));
            backlog.acceptor.take().into_iter().for_each(Waker::wake);
        }
        SimSocket { incoming: back, outgoing: there }
    }
}

impl Listener for SimListener {
    fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<(Box<dyn Socket>, SocketAddr)>> {
        let mut backlog = self.0.0.lock().unwrap();
        backlog.acceptor = Some(cx.waker().clone());
        backlog
            .waiting
            .pop_front()
            .map_or(Poll::Pending, |(socket, peer)| Poll::Ready(Ok((Box::new(socket) as _, peer))))
    }
}

impl Drop for SimListener {
    fn drop(&mut self) {
        *self.0.0.lock().unwrap() = Backlog { is_closed: true, ..Backlog::default() };
    }
}

#[derive(Default)]
pub struct SimDoorbell(Mutex<(bool, Option<Waker>)>);

impl Doorbell for SimDoorbell {
    fn ring(&self) {
        let (_, waiter) = std::mem::replace(&mut *self.0.lock().unwrap(), (true, None));
        waiter.into_iter().for_each(Waker::wake);
    }

    fn poll_rung(&self, cx: &mut Context<'_>) -> Poll<()> {
        let (has_rung, _) = std::mem::replace(&mut *self.0.lock().unwrap(), (false, Some(cx.waker().clone())));
        if has_rung { Poll::Ready(()) } else { Poll::Pending }
    }
}
