//! One socket and its buffers. It blocks while being set up and closed, and never in between.

use std::fmt;
use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use mio::event::Event;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use serde::Serialize;

use super::frame::{Frame, MAX_FRAME_BYTES, OVERHEAD_BYTES};
use super::reply::Reply;
use super::request;
use super::transport::Transport;
use super::uri::Uri;

/// The input grows to this as reads fill it, so that thousands of quiet connections take little memory.
const MAX_INPUT_BYTES: usize = 2 * MAX_FRAME_BYTES;
const MIN_FRAME_BYTES: usize = 4096;

/// Who answered.
#[derive(Clone, Serialize)]
pub struct Broker {
    pub address: String,
    pub vhost: String,
    pub product: Option<String>,
}

impl fmt::Display for Broker {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} at {}, vhost {}", self.product.as_deref().unwrap_or("Broker"), self.address, self.vhost)
    }
}

pub struct Connection {
    transport: Transport,
    timeout: Duration,
    product: Option<String>,
    frame_bytes: usize,
    input: Vec<u8>,
    parsed: usize,
    filled: usize,
    output: Vec<u8>,
    sent: usize,
    sent_in_all: u64,
    /// Frames may have arrived together with the last blocking answer.
    left_from_set_up: bool,
    // Readiness is edge-triggered, so it is remembered until a call uses it up.
    readable: bool,
    writable: bool,
    hung_up: bool,
}

impl Connection {
    /// Connects, logs in and opens the channel. `timeout` bounds each blocking step.
    pub fn open(uri: &Uri, timeout: Duration) -> Result<Self> {
        let open = || Self::new(Transport::connect(&uri.address, uri.trust.as_ref(), timeout)?, timeout).handshake(uri);
        open().with_context(|| format!("cannot connect to {}", uri.address))
    }

    fn new(transport: Transport, timeout: Duration) -> Self {
        Self {
            transport,
            timeout,
            product: None,
            frame_bytes: MAX_FRAME_BYTES,
            input: vec![0; MIN_FRAME_BYTES],
            parsed: 0,
            filled: 0,
            output: Vec::new(),
            sent: 0,
            sent_in_all: 0,
            left_from_set_up: false,
            readable: true,
            writable: true,
            hung_up: false,
        }
    }

    fn handshake(mut self, uri: &Uri) -> Result<Self> {
        request::protocol_header(&mut self.output);
        self.product = self.wait_for(|reply| match reply {
            Reply::Start { product } => Some(product),
            _ => None,
        })?;
        request::connection_start_ok(&mut self.output, uri);
        let offered_bytes = self.wait_for(|reply| match reply {
            Reply::Tune { frame_bytes } => Some(frame_bytes as usize),
            _ => None,
        })?;
        if offered_bytes != 0 {
            ensure!(offered_bytes >= MIN_FRAME_BYTES, "the broker's frame_max of {offered_bytes} is below the minimum");
            self.frame_bytes = offered_bytes.min(MAX_FRAME_BYTES);
        }
        request::connection_tune_ok(&mut self.output, self.frame_bytes as u32);
        self.call(|out| request::connection_open(out, &uri.vhost), Reply::ConnectionOpenOk)?;
        self.call(request::channel_open, Reply::ChannelOpenOk)?;
        Ok(self)
    }

    pub fn broker(&self, uri: &Uri) -> Broker {
        Broker { address: uri.address.clone(), vhost: uri.vhost.clone(), product: self.product.clone() }
    }

    pub fn max_payload_bytes(&self) -> usize {
        self.frame_bytes - OVERHEAD_BYTES
    }

    /// Sends a request and blocks until its answer.
    pub fn call(&mut self, request: impl FnOnce(&mut Vec<u8>), answer: Reply) -> Result<()> {
        request(&mut self.output);
        self.wait_for(|reply| (reply == answer).then_some(()))
    }

    /// Sends the output, then blocks until `pick` takes a method. Other frames are dropped.
    pub fn wait_for<T>(&mut self, pick: impl Fn(Reply) -> Option<T>) -> Result<T> {
        while self.has_output() {
            ensure!(self.write()?, "the broker read nothing for {:?}", self.timeout);
        }
        loop {
            while let Some(frame) = self.next_frame()? {
                if let Frame::Method(reply) = frame
                    && let Some(answer) = pick(reply)
                {
                    return Ok(answer);
                }
            }
            ensure!(self.read()?, "the broker did not answer within {:?}", self.timeout);
        }
    }

    /// Closes the channel first: a broker finishes a channel's work before it answers that.
    pub fn close(mut self) -> Result<()> {
        self.transport.socket().set_nonblocking(false)?;
        self.call(request::channel_close, Reply::ChannelCloseOk)?;
        self.call(request::connection_close, Reply::ConnectionCloseOk)
    }

    /// Closes in good order, and then resets the socket. Ports that linger for a minute would soon run out.
    pub fn close_and_free_port(self) -> Result<()> {
        socket2::SockRef::from(self.transport.socket()).set_linger(Some(Duration::ZERO))?;
        self.close()
    }

    /// Ends the blocking phase. Pass the token's events to [`Self::notice`].
    pub fn register(&mut self, registry: &Registry, token: Token) -> Result<()> {
        self.transport.socket().set_nonblocking(true)?;
        (self.left_from_set_up, self.readable) = (true, true);
        let interest = Interest::READABLE | Interest::WRITABLE;
        Ok(registry.register(&mut SourceFd(&self.transport.socket().as_raw_fd()), token, interest)?)
    }

    pub fn notice(&mut self, event: &Event) {
        self.hung_up |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable();
        self.writable |= event.is_writable();
    }

    /// Whether [`Self::receive`] or [`Self::send`] has work that no further event will announce.
    pub fn is_ready(&self) -> bool {
        self.readable || self.hung_up || (self.writable && self.has_output())
    }

    /// Reads once at most, so that connections take turns. Follow with [`Self::next_frame`] until it gives `None`.
    pub fn receive(&mut self) -> Result<bool> {
        if std::mem::take(&mut self.left_from_set_up) {
            return Ok(true);
        }
        if self.readable || self.hung_up { self.read() } else { Ok(false) }
    }

    /// A close from the broker comes back as the error [`Closed`](super::Closed).
    #[inline]
    pub fn next_frame(&mut self) -> Result<Option<Frame<'_>>> {
        let Some((frame, length)) = Frame::parse(&self.input[self.parsed..self.filled])? else { return Ok(None) };
        self.parsed += length;
        match frame {
            Frame::Method(Reply::Closed(closed)) => Err(closed.into()),
            frame => Ok(Some(frame)),
        }
    }

    pub fn output(&mut self) -> &mut Vec<u8> {
        &mut self.output
    }

    pub fn has_output(&self) -> bool {
        !self.output.is_empty()
    }

    pub fn sent_bytes(&self) -> u64 {
        self.sent_in_all
    }

    /// Writes once at most.
    pub fn send(&mut self) -> Result<()> {
        if self.writable && self.has_output() {
            self.writable = self.write()?;
        }
        Ok(())
    }

    /// False if the call would block, or timed out.
    fn read(&mut self) -> Result<bool> {
        if self.filled == self.input.len() {
            self.input.resize((2 * self.filled).min(MAX_INPUT_BYTES), 0);
        }
        self.input.copy_within(self.parsed..self.filled, 0);
        (self.parsed, self.filled) = (0, self.filled - self.parsed);
        loop {
            match self.transport.read(&mut self.input[self.filled..]) {
                Ok(0) => bail!("the broker hung up without giving a reason"),
                Ok(bytes) => {
                    self.filled += bytes;
                    // A short read emptied the socket, which saves asking again.
                    self.readable = self.filled == self.input.len() || !self.transport.empties_on_short_read();
                    return Ok(true);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.readable = false;
                    return Ok(false);
                }
                Err(error) => return Err(error).context("lost the connection"),
            }
        }
    }

    /// False if the call would block, or timed out.
    fn write(&mut self) -> Result<bool> {
        match self.transport.write(&self.output[self.sent..]) {
            Ok(bytes) => {
                self.sent += bytes;
                self.sent_in_all += bytes as u64;
                if self.sent == self.output.len() {
                    self.output.clear();
                    self.sent = 0;
                }
                Ok(true)
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(true),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            Err(error) => Err(self.last_words().unwrap_or_else(|| anyhow!(error).context("lost the connection"))),
        }
    }

    /// A broker that hung up may have said why first, which beats "broken pipe".
    fn last_words(&mut self) -> Option<anyhow::Error> {
        loop {
            match self.next_frame() {
                Ok(Some(_)) => {}
                Ok(None) => self.read().ok()?.then_some(())?,
                Err(reason) => return Some(reason),
            }
        }
    }
}
