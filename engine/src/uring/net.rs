//! Sockets and doorbells. The ring says when they are ready and a plain system call moves the bytes, so an idle
//! connection pins no buffer.

use std::io::{self, IoSlice, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::OnceLock;
use std::task::{Context, Poll, ready};

use rustix::event::{EventfdFlags, eventfd};
use socket2::{Domain, Type};

use super::lock::retry_while_busy;
use super::ring::{Direction, Ring};
use crate::seam::{Doorbell, Listener, Socket};

/// The kernel would take megabytes for a client that does not read, and cgroup v2 charges them to the node.
const MAX_UNSENT_BYTES: u32 = 64 << 10;

/// Set on a listener; its connections inherit them.
#[derive(Clone, Copy, Debug)]
pub struct SocketOptions {
    pub backlog: u32,
    pub nodelay: bool,
    pub keepalive: bool,
    pub send_buffer_bytes: Option<usize>,
    pub receive_buffer_bytes: Option<usize>,
}

/// Returns the listener and the address it got. `[::]` takes IPv4 connections too.
pub fn listen(address: SocketAddr, options: SocketOptions) -> io::Result<(Box<dyn Listener>, SocketAddr)> {
    let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.set_tcp_nodelay(options.nodelay)?;
    socket.set_tcp_notsent_lowat(MAX_UNSENT_BYTES)?;
    socket.set_keepalive(options.keepalive)?;
    options.send_buffer_bytes.map_or(Ok(()), |bytes| socket.set_send_buffer_size(bytes))?;
    options.receive_buffer_bytes.map_or(Ok(()), |bytes| socket.set_recv_buffer_size(bytes))?;
    retry_while_busy(io::ErrorKind::AddrInUse, || socket.bind(&address.into()))?;
    socket.listen(i32::try_from(options.backlog).unwrap_or(i32::MAX))?;
    let listener = TcpListener::from(socket);
    let bound = listener.local_addr()?;
    Ok((Box::new(Watched::new(listener)), bound))
}

pub fn doorbell() -> io::Result<Box<dyn Doorbell>> {
    Ok(Box::new(EventDoorbell {
        event: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
        key: OnceLock::new(),
    }))
}

/// A descriptor that joins the ring of the first shard to poll it, and is dropped on that shard.
pub(super) struct Watched<T> {
    inner: T,
    key: Option<usize>,
}

impl<T: AsRawFd> Watched<T> {
    pub fn new(inner: T) -> Self {
        Self { inner, key: None }
    }

    /// `attempt` also says whether it left nothing to do, which spares the call that would only get `EAGAIN`.
    pub fn poll_io<R>(
        &mut self,
        cx: &Context<'_>,
        direction: Direction,
        mut attempt: impl FnMut(&mut T) -> io::Result<(R, bool)>,
    ) -> Poll<io::Result<R>> {
        let ring = Ring::current();
        let key = *self.key.get_or_insert_with(|| ring.watch(self.inner.as_raw_fd()));
        loop {
            ready!(ring.poll_ready(key, direction, cx));
            match attempt(&mut self.inner) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => ring.clear_ready(key, direction, true),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Poll::Ready(Err(error)),
                Ok((result, is_exhausted)) => {
                    if is_exhausted {
                        ring.clear_ready(key, direction, false);
                    }
                    return Poll::Ready(Ok(result));
                }
            }
        }
    }
}

impl<T> Watched<T> {
    /// No event is lost, because a new watch begins as ready.
    fn leave_ring(&mut self) {
        if let Some(key) = self.key.take() {
            Ring::current().unwatch(key);
        }
    }
}

impl<T> Drop for Watched<T> {
    fn drop(&mut self) {
        self.leave_ring();
    }
}

impl Listener for Watched<TcpListener> {
    fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<(Box<dyn Socket>, SocketAddr)>> {
        let (stream, peer) = ready!(self.poll_io(cx, Direction::Read, |listener| Ok((listener.accept()?, false))))?;
        stream.set_nonblocking(true)?;
        Poll::Ready(Ok((Box::new(Watched::new(stream)), SocketAddr::new(peer.ip().to_canonical(), peer.port()))))
    }
}

impl Socket for Watched<TcpStream> {
    fn poll_read(&mut self, cx: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
        self.poll_io(cx, Direction::Read, |stream| stream.read(into).map(|read| (read, 0 < read && read < into.len())))
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, pieces: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        self.poll_io(cx, Direction::Write, |stream| Ok((stream.write_vectored(pieces)?, false)))
    }

    fn local_address(&self) -> Option<SocketAddr> {
        self.inner.local_addr().ok().map(|local| SocketAddr::new(local.ip().to_canonical(), local.port()))
    }

    fn finish_writing(&mut self) {
        // Fails only if the peer is gone, which the next read reports.
        let _ = self.inner.shutdown(Shutdown::Write);
    }

    fn release(&mut self) {
        self.leave_ring();
    }
}

struct EventDoorbell {
    event: OwnedFd,
    key: OnceLock<usize>,
}

impl Doorbell for EventDoorbell {
    fn ring(&self) {
        // Each write is an event for the watch. The counter is never read: it would take 2^64 rings to fill it.
        let _ = rustix::io::write(&self.event, &1u64.to_ne_bytes());
    }

    fn poll_rung(&self, cx: &mut Context<'_>) -> Poll<()> {
        let ring = Ring::current();
        let key = *self.key.get_or_init(|| ring.watch(self.event.as_raw_fd()));
        ready!(ring.poll_ready(key, Direction::Read, cx));
        ring.clear_ready(key, Direction::Read, true);
        Poll::Ready(())
    }
}
