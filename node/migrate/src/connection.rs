//! A blocking AMQP connection to one vhost, with one channel for messages and one for questions.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use leveret_broker::message::{Message, Table};
use leveret_protocols::Mechanism;
use leveret_protocols::amqp091::client::{Broken, Client, Event, Login, Reply};
use leveret_protocols::amqp091::method::Method;
use rustls::pki_types::ServerName;
use rustls::{ClientConnection, StreamOwned};

use crate::broker::Broker;

pub const MESSAGES: u16 = 1;
const QUESTIONS: u16 = 2;
/// The longest that one read or write waits, so that the other connection and signals are seen to.
const TURN: Duration = Duration::from_millis(20);
const READ_BYTES: usize = 256 << 10;
const NOT_FOUND: u16 = 404;

trait Socket: Read + Write {}
impl<T: Read + Write> Socket for T {}

pub struct Delivery {
    pub tag: u64,
    item: Vec<u8>,
}

impl Delivery {
    pub fn message(&self) -> Message<'_> {
        Message::stored(&self.item)
    }

    pub fn bytes(&self) -> usize {
        self.item.len()
    }
}

pub enum Receipt {
    Returned,
    Confirmed { sequence: u64, multiple: bool, is_stored: bool },
}

#[derive(Clone, Copy)]
pub struct Depth {
    pub ready: u64,
    pub consumers: u64,
}

pub struct Connection<'a> {
    pub broker: &'a Broker,
    pub client: Client,
    /// Bounded by the prefetch, as `receipts` is by what was published.
    pub deliveries: VecDeque<Delivery>,
    pub receipts: VecDeque<Receipt>,
    socket: Box<dyn Socket>,
    buffer: Vec<u8>,
    opened_at: Instant,
    has_message_channel: bool,
    is_lost: bool,
}

fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted)
}

fn dial(broker: &Broker) -> anyhow::Result<Box<dyn Socket>> {
    let host = broker.amqp.host.trim_matches(['[', ']']);
    let mut stream = Err(io::Error::other("the host has no address"));
    for address in (host, broker.amqp.port).to_socket_addrs()? {
        stream = stream.or_else(|_| TcpStream::connect_timeout(&address, broker.patience));
    }
    let stream = stream?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(TURN))?;
    stream.set_write_timeout(Some(TURN))?;
    if !broker.amqp.is_secure {
        return Ok(Box::new(stream));
    }
    let session = ClientConnection::new(broker.trust.for_amqp.clone(), ServerName::try_from(host.to_owned())?)?;
    Ok(Box::new(StreamOwned::new(session, stream)))
}

impl<'a> Connection<'a> {
    pub fn open(broker: &'a Broker, vhost: &str) -> anyhow::Result<Self> {
        let open = || {
            let client = Client::new(Login {
                connection_name: "leveret migrate".to_owned(),
                user: broker.credentials.user.clone(),
                password: broker.credentials.password.clone(),
                vhost: vhost.to_owned(),
                mechanisms: vec![Mechanism::Plain, Mechanism::AmqPlain],
                heartbeat_seconds: 0,
                frame_max: 0,
                channel_max: 0,
            });
            let (deliveries, receipts, has_message_channel, is_lost) = Default::default();
            let (socket, buffer, opened_at) = (dial(broker)?, vec![0; READ_BYTES], Instant::now());
            let mut this =
                Self { broker, client, deliveries, receipts, socket, buffer, opened_at, has_message_channel, is_lost };
            this.wait(|this| this.client.is_open().then_some(()))?;
            this.call(QUESTIONS, Method::ChannelOpen { reserved: b"" })?;
            anyhow::Ok(this)
        };
        open()
            .with_context(|| format!("cannot connect to vhost '{vhost}' of {} at {}", broker.side.name(), broker.amqp))
    }

    /// Writes what waits, or else reads once. Returns whether any bytes went either way.
    pub fn turn(&mut self) -> anyhow::Result<bool> {
        let has_written = self.flush()?;
        if has_written && !self.client.output.is_empty() {
            return Ok(true);
        }
        let outcome = self.read();
        self.is_lost |= outcome.is_err();
        Ok(outcome.with_context(|| format!("the connection to {} has failed", self.broker.side.name()))? || has_written)
    }

    /// Also sends the heartbeats, so call it while the other connection is being waited for.
    pub fn flush(&mut self) -> anyhow::Result<bool> {
        self.client.tick(self.opened_at.elapsed(), false).map_err(|broken| anyhow!(broken.reason))?;
        let mut slices = [IoSlice::new(&[])];
        if self.client.output.gather(&mut slices) == 0 {
            return Ok(false);
        }
        match self.socket.write(&slices[0]) {
            Ok(bytes) => {
                self.client.wrote(bytes);
                Ok(bytes > 0)
            }
            Err(error) if is_timeout(&error) => Ok(false),
            Err(error) => {
                self.is_lost = true;
                Err(error).context(format!("the connection to {} has failed", self.broker.side.name()))
            }
        }
    }

    fn read(&mut self) -> anyhow::Result<bool> {
        let bytes = match self.socket.read(&mut self.buffer) {
            Ok(0) => bail!("it has hung up"),
            Err(error) if is_timeout(&error) => return Ok(false),
            outcome => outcome?,
        };
        let mut on = |event: Event<'_>| match event {
            Event::Delivered { tag, message, .. } => {
                self.deliveries.push_back(Delivery { tag, item: message.encode() })
            }
            Event::Returned(_) => self.receipts.push_back(Receipt::Returned),
            Event::Confirmed { sequence, multiple, is_stored } => {
                self.receipts.push_back(Receipt::Confirmed { sequence, multiple, is_stored });
            }
        };
        self.client
            .receive(&self.buffer[..bytes], self.opened_at.elapsed(), &mut on)
            .map_err(|broken| anyhow!(broken.reason))?;
        Ok(true)
    }

    pub fn wait<T>(&mut self, mut look: impl FnMut(&mut Self) -> Option<T>) -> anyhow::Result<T> {
        let mut since = Instant::now();
        loop {
            if let Some(found) = look(self) {
                return Ok(found);
            }
            let held = self.deliveries.len();
            self.turn()?;
            if self.deliveries.len() > held {
                since = Instant::now();
            }
            self.check_patience(since)?;
        }
    }

    pub fn check_patience(&mut self, since: Instant) -> anyhow::Result<()> {
        let (side, seconds) = (self.broker.side.name(), self.broker.patience.as_secs());
        if since.elapsed() < self.broker.patience {
            return Ok(());
        }
        self.is_lost = true;
        match &self.client.blocked_by {
            Some(alarm) => bail!("{side} has blocked publishers for {seconds} s: {alarm}"),
            None => bail!("{side} has not answered for {seconds} s"),
        }
    }

    /// Whether it has failed as a whole, and not just for one queue.
    pub fn is_lost(&self) -> bool {
        self.is_lost
    }

    pub fn has_message_channel(&self) -> bool {
        self.has_message_channel
    }

    fn refusal(&self, broken: &Broken) -> anyhow::Error {
        anyhow!("{} says: {}", self.broker.side.name(), broken.reason)
    }

    fn reply(&mut self, channel: u16, method: Method<'_>) -> anyhow::Result<Reply> {
        self.client.send(channel, method);
        self.wait(|this| this.client.replies.pop_front())
    }

    /// On the channel for messages, or to open one.
    pub fn call(&mut self, channel: u16, method: Method<'_>) -> anyhow::Result<()> {
        self.check_channel()?;
        self.client.send(channel, method);
        self.wait(|this| this.client.replies.front().map(drop))?;
        self.check_channel()?;
        self.client.replies.clear();
        Ok(())
    }

    /// Fails if the broker has closed the channel for messages.
    pub fn check_channel(&mut self) -> anyhow::Result<()> {
        let Some(Reply::ChannelClosed(broken)) =
            self.client.replies.pop_front_if(|it| matches!(it, Reply::ChannelClosed(_)))
        else {
            return Ok(());
        };
        self.has_message_channel = false;
        Err(self.refusal(&broken))
    }

    /// A refusal comes back as a value, and leaves the connection fit for more.
    pub fn ask(&mut self, method: Method<'_>) -> anyhow::Result<Reply> {
        self.check_channel()?;
        let reply = self.reply(QUESTIONS, method)?;
        if matches!(reply, Reply::ChannelClosed(_)) {
            self.call(QUESTIONS, Method::ChannelOpen { reserved: b"" })?;
        }
        Ok(reply)
    }

    /// `None` if there is no such queue.
    pub fn depth(&mut self, queue: &str) -> anyhow::Result<Option<Depth>> {
        match self.ask(declaration(queue, true))? {
            Reply::Queue { messages, consumers, .. } => {
                Ok(Some(Depth { ready: messages.into(), consumers: consumers.into() }))
            }
            Reply::ChannelClosed(broken) if broken.code == Some(NOT_FOUND) && broken.reason.contains("no queue") => {
                Ok(None)
            }
            Reply::ChannelClosed(broken) => Err(self.refusal(&broken)),
            Reply::Done(_) => bail!("{} has answered out of turn", self.broker.side.name()),
        }
    }

    pub fn ready(&mut self, queue: &str) -> anyhow::Result<u64> {
        Ok(self.depth(queue)?.map_or(0, |depth| depth.ready))
    }

    pub fn open_channel(&mut self) -> anyhow::Result<()> {
        self.close_channel()?;
        self.call(MESSAGES, Method::ChannelOpen { reserved: b"" })?;
        self.has_message_channel = true;
        Ok(())
    }

    /// Once it returns, the broker has acted on the acks, and taken back what had none.
    pub fn close_channel(&mut self) -> anyhow::Result<()> {
        ensure!(!self.is_lost, "the connection to {} has failed", self.broker.side.name());
        if self.check_channel().is_ok() && std::mem::take(&mut self.has_message_channel) {
            self.client.send(MESSAGES, Method::ChannelClose { code: 200, text: b"", class: 0, method: 0 });
            self.wait(|this| {
                this.deliveries.clear();
                this.client.replies.pop_front().filter(|reply| *reply == Reply::Done(CHANNEL_CLOSE_OK))
            })?;
        }
        self.deliveries.clear();
        self.receipts.clear();
        Ok(())
    }

    pub fn consume(&mut self, queue: &str, prefetch: u16, arguments: Table<'_>) -> anyhow::Result<()> {
        self.open_channel()?;
        self.call(MESSAGES, Method::BasicQos { prefetch_bytes: 0, prefetch, global: false })?;
        let (queue, tag) = (queue.as_bytes(), crate::PREFIX.as_bytes());
        let [no_local, no_ack, exclusive, no_wait] = [false; 4];
        self.call(
            MESSAGES,
            Method::BasicConsume { ticket: 0, queue, tag, no_local, no_ack, exclusive, no_wait, arguments },
        )
    }

    pub fn ack(&mut self, tag: u64) {
        self.client.send(MESSAGES, Method::BasicAck { tag, multiple: false });
    }
}

const CHANNEL_CLOSE_OK: (u16, u16) = (20, 41);

/// Of an exclusive queue, unless it is `passive`.
pub fn declaration(queue: &str, passive: bool) -> Method<'_> {
    let (queue, arguments, [durable, auto_delete, no_wait]) = (queue.as_bytes(), Table::default(), [false; 3]);
    Method::QueueDeclare { ticket: 0, queue, passive, durable, exclusive: !passive, auto_delete, no_wait, arguments }
}

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        if !self.is_lost {
            self.client.close();
            // Hanging up has the same effect, but for a warning in the broker's log.
            let _ = self.wait(|this| this.client.is_closed().then_some(()));
        }
    }
}
