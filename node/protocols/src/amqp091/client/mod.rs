//! The client's side of a connection, as links and migrations use it. Bytes in; events and bytes out.

mod content;
mod opening;

use std::collections::VecDeque;
use std::time::Duration;

use leveret_broker::message::Message;

use super::frame::{self, Frame, Kind, PROTOCOL_HEADER, Parsed};
use super::method::{Method, MethodId, id_of};
use crate::Output;
use crate::heartbeat::{Beat, Heartbeat};
use content::{Content, Envelope};
pub use opening::{Greeting, Login};

/// Answers that nobody has taken. A broker sends none unasked.
const MAX_REPLIES: usize = 64;

/// Why a connection or a channel is of no more use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Broken {
    /// The reply code, if the broker closed it.
    pub code: Option<u16>,
    pub reason: String,
}

impl<T: Into<String>> From<T> for Broken {
    fn from(reason: T) -> Self {
        Self { code: None, reason: reason.into() }
    }
}

fn closed(code: u16, text: &[u8]) -> Broken {
    Broken { code: Some(code), reason: String::from_utf8_lossy(text).into() }
}

#[derive(Debug)]
pub enum Event<'a> {
    Delivered { tag: u64, is_redelivered: bool, message: Message<'a> },
    Returned(Message<'a>),
    Confirmed { sequence: u64, multiple: bool, is_stored: bool },
}

#[derive(Debug, PartialEq, Eq)]
pub enum Reply {
    Done(MethodId),
    Queue {
        name: Vec<u8>,
        messages: u32,
        consumers: u32,
    },
    /// The channel must be opened again before it is used.
    ChannelClosed(Broken),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Opening,
    Open,
    Closing,
    Closed,
}

/// Only one of its channels may carry messages.
pub struct Client {
    pub output: Output,
    pub greeting: Greeting,
    pub replies: VecDeque<Reply>,
    /// Why the broker takes no publishes, if it says so.
    pub blocked_by: Option<String>,
    login: Login,
    state: State,
    frame_max: u32,
    heartbeat: Option<Heartbeat>,
    /// The start of a frame that straddles two reads.
    unread: Vec<u8>,
    content: Content,
}

impl Client {
    pub fn new(login: Login) -> Self {
        let (mut output, greeting, replies, blocked_by, heartbeat, unread, content): (Output, _, _, _, _, _, _) =
            Default::default();
        output.open().extend_from_slice(PROTOCOL_HEADER);
        let (state, frame_max) = (State::Opening, opening::USUAL_FRAME_MAX);
        Self { output, greeting, replies, blocked_by, login, state, frame_max, heartbeat, unread, content }
    }

    pub fn is_open(&self) -> bool {
        self.state == State::Open
    }

    pub fn is_closed(&self) -> bool {
        self.state == State::Closed
    }

    pub fn send(&mut self, channel: u16, method: Method<'_>) {
        frame::put_method(self.output.open(), channel, &method);
    }

    #[inline]
    pub fn publish(&mut self, channel: u16, message: Message<'_>, mandatory: bool) {
        let Message { exchange, routing_key: key, properties, body, .. } = message;
        self.send(channel, Method::BasicPublish { ticket: 0, exchange, key, mandatory, immediate: false });
        frame::put_content_header(self.output.open(), channel, body.len(), |out| out.extend_from_slice(properties));
        frame::put_body(&mut self.output, channel, self.frame_max, body, None);
    }

    /// Once it [is closed](Client::is_closed), the broker has acted on all that was sent before.
    pub fn close(&mut self) {
        if self.is_open() {
            self.send(0, Method::ConnectionClose { code: 200, text: b"the link stops", class: 0, method: 0 });
            self.state = State::Closing;
        } else if self.state == State::Opening {
            self.state = State::Closed;
        }
    }

    pub fn wrote(&mut self, bytes: usize) {
        self.output.advance(bytes);
        self.heartbeat.iter_mut().for_each(|heartbeat| heartbeat.has_sent = true);
    }

    /// When to call [`Client::tick`].
    pub fn deadline(&self) -> Option<Duration> {
        self.heartbeat.as_ref().map(|heartbeat| heartbeat.next_tick)
    }

    /// Silence is excused while the host does not read.
    pub fn tick(&mut self, now: Duration, is_reading: bool) -> Result<(), Broken> {
        let Some(heartbeat) = &mut self.heartbeat else { return Ok(()) };
        match heartbeat.tick(now, !is_reading) {
            Beat::PeerIsDead => return Err("it has missed its heartbeats".into()),
            Beat::Send if self.output.is_empty() => frame::put_heartbeat(self.output.open()),
            Beat::Send | Beat::Nothing => {}
        }
        Ok(())
    }

    pub fn receive(&mut self, input: &[u8], now: Duration, on: &mut dyn FnMut(Event<'_>)) -> Result<(), Broken> {
        self.heartbeat.iter_mut().for_each(|heartbeat| heartbeat.has_received = true);
        let mut joined = std::mem::take(&mut self.unread);
        if !joined.is_empty() {
            joined.extend_from_slice(input);
        }
        let mut rest = if joined.is_empty() { input } else { &joined };
        while let Some(frame) = self.next_frame(rest)? {
            rest = &rest[frame.encoded_len()..];
            self.handle(frame, now, on)?;
        }
        self.unread = if rest.len() == joined.len() && !joined.is_empty() { joined } else { rest.to_vec() };
        Ok(())
    }

    fn next_frame<'a>(&self, input: &'a [u8]) -> Result<Option<Frame<'a>>, Broken> {
        match frame::parse(input, self.frame_max) {
            Ok(Parsed::Frame(frame)) => Ok(Some(frame)),
            Ok(Parsed::Needs(_)) => Ok(None),
            Err(_) if self.state == State::Opening => {
                Err("it does not speak AMQP 0-9-1 on that port, or only with TLS".into())
            }
            Err(refusal) => Err(refusal.reason.into()),
        }
    }

    #[inline]
    fn handle(&mut self, frame: Frame<'_>, now: Duration, on: &mut dyn FnMut(Event<'_>)) -> Result<(), Broken> {
        let method = match frame.kind {
            Kind::Heartbeat => return Ok(()),
            Kind::Header => return self.content.header(frame.payload, on),
            Kind::Body => return self.content.body(frame.payload, on),
            Kind::Method => Method::decode(frame.payload).map_err(|refusal| refusal.reason)?,
        };
        match method {
            Method::BasicDeliver { tag, redelivered, exchange, key, .. }
            | Method::BasicGetOk { tag, redelivered, exchange, key, .. } => {
                self.content.begin(Envelope::Delivery { tag, is_redelivered: redelivered }, exchange, key)?;
            }
            Method::BasicReturn { exchange, key, .. } => self.content.begin(Envelope::Return, exchange, key)?,
            Method::BasicAck { tag, multiple } => on(Event::Confirmed { sequence: tag, multiple, is_stored: true }),
            Method::BasicNack { tag, multiple, .. } => {
                on(Event::Confirmed { sequence: tag, multiple, is_stored: false })
            }
            Method::BasicCancel { .. } => {
                return Err("it has cancelled the consumer: the queue is gone or out of reach".into());
            }
            Method::ConnectionBlocked { reason } => self.blocked_by = Some(String::from_utf8_lossy(reason).into()),
            Method::ConnectionUnblocked {} => self.blocked_by = None,
            Method::ConnectionCloseOk {} => self.state = State::Closed,
            Method::ConnectionClose { code, text, .. } => {
                self.send(0, Method::ConnectionCloseOk {});
                self.state = State::Closed;
                return Err(closed(code, text));
            }
            _ if self.state == State::Opening => self.open(method, now)?,
            Method::ExchangeBindOk {} | Method::ExchangeUnbindOk {} => {}
            _ if self.replies.len() >= MAX_REPLIES => return Err("it answers what it was not asked".into()),
            Method::ChannelClose { code, text, .. } => {
                self.send(frame.channel, Method::ChannelCloseOk {});
                self.replies.push_back(Reply::ChannelClosed(closed(code, text)));
            }
            Method::QueueDeclareOk { queue, messages, consumers } => {
                self.replies.push_back(Reply::Queue { name: queue.to_vec(), messages, consumers });
            }
            _ => self.replies.push_back(Reply::Done(id_of(frame.payload))),
        }
        Ok(())
    }
}
