//! Listeners and sockets, polled for readiness.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::task::{Context, Poll};

/// A listening socket. It belongs to the first shard that polls it.
pub trait Listener: Send {
    fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<(Box<dyn Socket>, SocketAddr)>>;
}

/// A connection. It belongs to the first shard that polls it, and closes when dropped.
pub trait Socket: Send {
    fn poll_read(&mut self, cx: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>>;
    fn poll_write(&mut self, cx: &mut Context<'_>, pieces: &[IoSlice<'_>]) -> Poll<io::Result<usize>>;
    /// Ready once all that was written has been handed to the network. Only a socket that encrypts holds any back.
    fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
    fn local_address(&self) -> Option<SocketAddr> {
        None
    }
    /// Tells the peer that nothing more will be written.
    fn finish_writing(&mut self);
    /// Leaves this shard, so that it can be sent to another. It then belongs to the next shard that polls it.
    fn release(&mut self);
}
