//! A socket that encrypts.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, IoSlice, Read, Write};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use leveret_engine::seam::{self, Socket};
use rustls::Connection;

use crate::failure;

const MAX_UNSENT_BYTES: usize = 128 << 10;
const MIN_READ_BYTES: usize = 4 << 10;
const MAX_READ_BYTES: usize = 256 << 10;

thread_local! {
    /// rustls would ask the kernel for 4 KiB at a time. All of a shard's sockets share this, so an idle one pins none.
    static READ_BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; MAX_READ_BYTES]);
}

pub struct TlsSocket {
    inner: Box<dyn Socket>,
    pub session: Connection,
    /// The rest of a read for which the caller had no room.
    undecrypted: Vec<u8>,
    has_ended: bool,
    /// The inner socket is finished once all has been flushed.
    is_finishing: bool,
}

impl TlsSocket {
    pub async fn handshake(inner: Box<dyn Socket>, mut session: Connection, patience: Duration) -> io::Result<Self> {
        session.set_buffer_limit(Some(MAX_UNSENT_BYTES));
        let mut socket = Self { inner, session, undecrypted: Vec::new(), has_ended: false, is_finishing: false };
        let outcome = seam::timeout_at(seam::now() + patience, poll_fn(|cx| socket.poll_handshake(cx))).await;
        let late = || format!("the TLS handshake took over {} ms (`ssl_handshake_timeout`)", patience.as_millis());
        outcome.unwrap_or_else(|| Err(io::Error::new(io::ErrorKind::TimedOut, late()))).map(|()| socket)
    }

    fn poll_handshake(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            ready!(self.poll_flush(cx))?;
            if !self.session.is_handshaking() {
                return Poll::Ready(Ok(()));
            }
            if self.has_ended {
                let problem = "the peer hung up during the TLS handshake";
                return Poll::Ready(Err(io::Error::new(io::ErrorKind::UnexpectedEof, problem)));
            }
            ready!(self.poll_decrypt(cx, &mut []))?;
        }
    }

    /// Takes in one read's worth, which may hold no whole record.
    fn poll_decrypt(&mut self, cx: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
        let earlier = std::mem::take(&mut self.undecrypted);
        if !earlier.is_empty() {
            return Poll::Ready(self.decrypt(cx, &earlier, into));
        }
        READ_BUFFER.with_borrow_mut(|buffer| {
            let buffer = &mut buffer[..into.len().clamp(MIN_READ_BYTES, MAX_READ_BYTES)];
            let read = ready!(self.inner.poll_read(cx, buffer))?;
            self.has_ended = read == 0;
            Poll::Ready(self.decrypt(cx, &buffer[..read], into))
        })
    }

    fn decrypt(&mut self, cx: &mut Context<'_>, mut encrypted: &[u8], into: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while !encrypted.is_empty() && !self.has_ended {
            self.session.read_tls(&mut encrypted)?;
            let state = self.session.process_new_packets().map_err(|error| {
                // The alert tells the peer why.
                let _ = self.poll_flush(cx);
                failure::explain(&error)
            })?;
            self.has_ended = state.peer_has_closed();
            let taken = self.take_decrypted(&mut into[filled..]);
            filled += taken;
            if taken < state.plaintext_bytes_to_read() {
                self.undecrypted = encrypted.to_vec();
                break;
            }
        }
        Ok(filled)
    }

    fn take_decrypted(&mut self, into: &mut [u8]) -> usize {
        // Its errors only say that there is nothing.
        self.session.reader().read(into).unwrap_or(0)
    }
}

impl Socket for TlsSocket {
    /// An end without `close_notify` counts as an end, since the protocols above frame their own messages.
    fn poll_read(&mut self, cx: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
        if self.is_finishing {
            // The read reports a peer that is gone.
            let _ = self.poll_flush(cx);
        }
        let mut filled = self.take_decrypted(into);
        // Twice, since the first may only use up what was left over.
        for _ in 0..2 {
            if filled == 0 && !self.has_ended {
                filled = ready!(self.poll_decrypt(cx, into))?;
            }
        }
        if filled == 0 && !self.has_ended {
            // Records without data must not keep the shard to themselves.
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(Ok(filled))
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, pieces: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        ready!(self.poll_flush(cx))?;
        let taken = self.session.writer().write_vectored(pieces)?;
        let _ = self.poll_flush(cx)?;
        Poll::Ready(Ok(taken))
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.session.wants_write() {
            match self.session.write_tls(&mut Sink { socket: &mut *self.inner, cx }) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Poll::Pending,
                Err(error) => return Poll::Ready(Err(error)),
                Ok(0) => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                Ok(_) => {}
            }
        }
        if std::mem::take(&mut self.is_finishing) {
            self.inner.finish_writing();
        }
        Poll::Ready(Ok(()))
    }

    /// What does not leave at once does so during later reads and flushes.
    fn finish_writing(&mut self) {
        self.session.send_close_notify();
        self.is_finishing = true;
        let _ = self.poll_flush(&mut Context::from_waker(Waker::noop()));
    }

    fn release(&mut self) {
        self.inner.release();
    }
}

/// A socket as rustls writes to it.
struct Sink<'a, 'b> {
    socket: &'a mut dyn Socket,
    cx: &'a mut Context<'b>,
}

impl Write for Sink<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        match self.socket.poll_write(self.cx, pieces) {
            Poll::Ready(written) => written,
            Poll::Pending => Err(io::ErrorKind::WouldBlock.into()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
