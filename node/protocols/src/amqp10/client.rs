//! The client's side of a connection with one link, as a shovel uses it. Bytes in; events and bytes out.

use std::time::Duration;

use bytes::Bytes;
use leveret_broker::message::Message;
use leveret_broker::message::amqp10::{Datum, Items, Remarks, Sections, put_descriptor, put_list, put_map};

use super::Fault;
use super::frame::{self, *};
use super::transfers::{Assembly, Delivery, LinkFlow, Transfers, left_of};
use crate::amqp091::client::{Broken, Event};
use crate::heartbeat::{Beat, Heartbeat};
use crate::{Mechanism, Output};

const FRAME_MAX: u32 = 1 << 20;
const MAX_MESSAGE_BYTES: usize = 512 << 20;
/// More than a link ever has unsettled.
const MAX_OUTCOMES_AT_ONCE: u64 = 1 << 16;
const HANDLE: u32 = 0;
/// A terminus that outlives the link, which makes RabbitMQ declare a durable queue and others keep a subscription.
const UNSETTLED_STATE: u32 = 2;

/// Holds a password, so it has no `Debug`.
pub struct Login {
    /// Tells this connection from every other to the same broker, and is the same after a reconnection.
    pub container: String,
    pub name: String,
    pub hostname: String,
    /// `None` leaves SASL out.
    pub mechanism: Option<Mechanism>,
    /// Inside a node, which then takes any mechanism, whatever it offers.
    pub is_vouched_for: bool,
    pub user: String,
    pub password: String,
    pub heartbeat_seconds: u16,
    pub frame_max: u32,
}

#[derive(Clone, Copy)]
pub enum Role {
    /// It never asks for settled deliveries, since those that are on their way when it stops would be lost.
    Receiver { accepts_at_once: bool },
    /// `drops_released` counts a message that reached no queue as taken.
    Sender { drops_released: bool },
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    AwaitingSaslHeader,
    LoggingIn,
    AwaitingHeader,
    Attaching,
    Open,
    Closing,
    Closed,
}

pub struct Client {
    pub output: Output,
    login: Login,
    address: String,
    role: Role,
    state: State,
    heartbeat: Option<Heartbeat>,
    /// The start of a frame that straddles two reads.
    unread: Vec<u8>,
    transfers: Transfers,
    assembly: Assembly,
    delivery_count: u32,
    credit: u32,
    is_shut_out: bool,
    /// Of the last delivery that came. Tags begin at 1, and do not wrap around as ids do.
    last: Option<(u64, u32)>,
    accepted_end: u64,
    room: Vec<u8>,
}

impl From<Fault> for Broken {
    fn from(fault: Fault) -> Self {
        fault.to_string().into()
    }
}

/// With a code, since the broker may have objected to one message.
fn closed(what: &str, error: Datum<'_>) -> Broken {
    let reason = Fault::read(error).map_or_else(|| format!("it has closed the {what}"), |fault| fault.to_string());
    Broken { code: Some(0), reason }
}

impl Client {
    pub fn new(login: Login, address: String, role: Role) -> Self {
        let (output, heartbeat, unread, transfers, assembly, is_shut_out, last, room) = Default::default();
        let (state, delivery_count, credit, accepted_end) = (State::AwaitingSaslHeader, 0, 0, 1);
        let mut client = Self {
            output,
            login,
            address,
            role,
            state,
            heartbeat,
            unread,
            transfers,
            assembly,
            delivery_count,
            credit,
            is_shut_out,
            last,
            accepted_end,
            room,
        };
        match client.login.mechanism {
            Some(_) => client.output.open().extend_from_slice(SASL_HEADER),
            None => client.put_open(),
        }
        client
    }

    /// Its link is attached.
    pub fn is_open(&self) -> bool {
        self.state == State::Open
    }

    pub fn is_closed(&self) -> bool {
        self.state == State::Closed
    }

    pub fn credit(&self) -> u32 {
        self.credit
    }

    /// For a receiver: how many more messages may come.
    pub fn set_credit(&mut self, credit: u32) {
        self.credit = credit;
        let flow = LinkFlow { handle: HANDLE, delivery_count: self.delivery_count, credit, ..LinkFlow::default() };
        self.transfers.put_flow(Some(flow), &mut self.output);
    }

    /// With `multiple`, all before it too.
    pub fn accept(&mut self, tag: u64, multiple: bool) {
        let Some((last_tag, last_id)) = self.last else { return };
        let first = if multiple { std::mem::replace(&mut self.accepted_end, tag + 1).min(tag) } else { tag };
        let [first, last] = [first, tag].map(|tag| last_id.wrapping_sub(last_tag.wrapping_sub(tag) as u32));
        self.accepted_end += u64::from(self.accepted_end == tag);
        put_disposition(self.output.open(), 0, (first, last), ACCEPTED, None);
    }

    pub fn can_publish(&self) -> bool {
        self.credit > 0 && self.transfers.can_send()
    }

    /// The broker has said that it takes no frames at all.
    pub fn is_shut_out(&self) -> bool {
        self.is_shut_out
    }

    /// Its sequence number is one more than that of the last, from 1.
    pub fn publish(&mut self, message: Message<'_>) {
        let remarks = Remarks { is_first_acquirer: true, hides_route: message.is_amqp_1_0, ..Remarks::default() };
        self.room.clear();
        let tail = message.put_amqp_1_0(remarks, &mut self.room);
        self.transfers.send((HANDLE, false), [&self.room, tail], &Bytes::new(), &mut self.output);
        (self.credit, self.delivery_count) = (self.credit.saturating_sub(1), self.delivery_count.wrapping_add(1));
    }

    /// Once it [is closed](Client::is_closed), the broker has acted on all that was sent before.
    pub fn close(&mut self) {
        if matches!(self.state, State::Attaching | State::Open) {
            put_parting(self.output.open(), 0, CLOSE, None);
            self.state = State::Closing;
        } else if self.state < State::Attaching {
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
            Beat::Send if self.output.is_empty() => self.output.open().extend_from_slice(HEARTBEAT),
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
        while self.take_one(&mut rest, now, on)? {}
        self.unread = if rest.len() == joined.len() && !joined.is_empty() { joined } else { rest.to_vec() };
        if self.is_open() {
            self.transfers.keep_window(true, &mut self.output);
            if let (Role::Receiver { accepts_at_once: true }, Some((tag, _))) = (self.role, self.last)
                && tag >= self.accepted_end
            {
                self.accept(tag, true);
            }
        }
        Ok(())
    }

    /// Returns whether there was a whole header or frame.
    fn take_one(&mut self, rest: &mut &[u8], now: Duration, on: &mut dyn FnMut(Event<'_>)) -> Result<bool, Broken> {
        if let State::AwaitingSaslHeader | State::AwaitingHeader = self.state {
            let Some(header) = rest.split_off(..AMQP_HEADER.len()) else { return Ok(false) };
            self.state = match self.state {
                State::AwaitingSaslHeader if header == SASL_HEADER => State::LoggingIn,
                State::AwaitingHeader if header == AMQP_HEADER => State::Attaching,
                _ if header == SASL_HEADER => return Err("it needs SASL".into()),
                _ if header == AMQP_HEADER => return Err("it has no SASL; put `sasl=none` in the URI's query".into()),
                _ => return Err("it does not speak AMQP 1.0 on that port, or only with TLS".into()),
            };
            return Ok(true);
        }
        let Parsed::Frame { body, length, .. } = frame::parse(rest, FRAME_MAX)? else { return Ok(false) };
        *rest = &rest[length..];
        if !body.is_empty() {
            self.handle(Performative::read(body)?, now, on)?;
        }
        Ok(true)
    }

    fn handle(&mut self, frame: Performative<'_>, now: Duration, on: &mut dyn FnMut(Event<'_>)) -> Result<(), Broken> {
        let field = |place| frame.fields.iter().nth(place).unwrap_or_default();
        match (self.state, frame.code) {
            (State::Closing, CLOSE) => self.state = State::Closed,
            (State::Closing | State::Closed, _) => {}
            (State::LoggingIn, SASL_MECHANISMS) => self.log_in(field(0))?,
            (State::LoggingIn, SASL_OUTCOME) if field(0).to() == Some(0) => self.put_open(),
            (State::LoggingIn, SASL_OUTCOME) => return Err("it has refused the login".into()),
            (State::Attaching, OPEN) => self.opened(frame.fields, now)?,
            (State::Attaching, BEGIN) => self.transfers.begun(frame.fields)?,
            // With no terminus, a `detach` follows and says why.
            (State::Attaching, ATTACH) => {
                let is_receiver = matches!(self.role, Role::Receiver { .. });
                self.delivery_count = field(9).to().filter(|_| is_receiver).unwrap_or(0);
                self.state = if field(if is_receiver { 5 } else { 6 }).is_null() { self.state } else { State::Open };
            }
            (State::Attaching | State::Open, FLOW) => {
                self.transfers.flowed(frame.fields, &mut self.output)?;
                self.is_shut_out = field(1).to() == Some(0);
                if let (Role::Sender { .. }, Some(credit)) = (&self.role, field(6).to()) {
                    self.credit = left_of(field(5).to().unwrap_or(0), credit, self.delivery_count);
                }
            }
            (State::Open, TRANSFER) => {
                self.transfers.count_received();
                let delivery = self.assembly.take(frame.fields, frame.payload, MAX_MESSAGE_BYTES)?;
                delivery.into_iter().for_each(|delivery| self.delivered(&delivery, on));
            }
            (State::Open, DISPOSITION) => self.disposed(frame.fields, on),
            (_, DETACH) => return Err(closed("link", field(2))),
            (_, END) => return Err(closed("session", field(0))),
            (_, CLOSE) => {
                self.close();
                self.state = State::Closed;
                return Err(closed("connection", field(0)));
            }
            (_, code) => return Err(format!("it has sent performative {code:#x} out of turn").into()),
        }
        Ok(())
    }

    fn log_in(&mut self, offered: Datum<'_>) -> Result<(), Broken> {
        let Login { mechanism, is_vouched_for, user, password, .. } = &self.login;
        let mechanism = mechanism.unwrap_or_default();
        if !is_vouched_for && offered.multiple().all(|name| name.text() != Some(mechanism.name().as_bytes())) {
            return Err(format!("it does not offer the mechanism {}", mechanism.name()).into());
        }
        let response = if mechanism == Mechanism::Plain { format!("\0{user}\0{password}") } else { String::new() };
        frame::put(self.output.open(), 0, SASL_INIT, |fields| {
            fields.put(Datum::Symbol(mechanism.name().as_bytes())).put(Datum::Binary(response.as_bytes()));
        });
        Ok(())
    }

    fn put_open(&mut self) {
        let Login { container, name, hostname, heartbeat_seconds, frame_max, .. } = &self.login;
        self.output.open().extend_from_slice(AMQP_HEADER);
        frame::put(self.output.open(), 0, OPEN, |fields| {
            let frame_max = if *frame_max == 0 { FRAME_MAX } else { (*frame_max).clamp(MIN_FRAME_MAX, FRAME_MAX) };
            fields.put(&**container).put(&**hostname).put(frame_max).put(Datum::Ushort(0));
            fields.put(u32::from(*heartbeat_seconds) * 1000);
            (0..4).for_each(|_| _ = fields.put(Datum::Null));
            put_map(fields.slot(), |properties| {
                _ = properties.entry("connection_name", &**name).entry("product", "Leveret")
            });
        });
        self.state = State::AwaitingHeader;
    }

    fn opened(&mut self, open: Items<'_>, now: Duration) -> Result<(), Broken> {
        let [_, _, frame_max, _, idle_ms] = open.fields().map(Datum::to::<u32>);
        let frame_max = Some(frame_max.unwrap_or(FRAME_MAX).min(FRAME_MAX)).filter(|bytes| *bytes >= MIN_FRAME_MAX);
        self.transfers = Transfers::new(0, frame_max.ok_or("its frames are smaller than the protocol allows")?);
        self.heartbeat = Heartbeat::of_idle_times(idle_ms, u32::from(self.login.heartbeat_seconds) * 2000, now);
        frame::put(self.output.open(), 0, BEGIN, |fields| self.transfers.put_begin(fields.put(Datum::Null)));
        let is_receiver = matches!(self.role, Role::Receiver { .. });
        frame::put(self.output.open(), 0, ATTACH, |fields| {
            fields.put(&*self.login.container).put(HANDLE).put(is_receiver).put(Datum::Ubyte(0)).put(Datum::Ubyte(0));
            for (code, is_theirs) in [(SOURCE, is_receiver), (TARGET, !is_receiver)] {
                put_list(put_descriptor(fields.slot(), code), |terminus| {
                    is_theirs.then(|| terminus.put(&*self.address).put(UNSETTLED_STATE));
                });
            }
            fields.put(Datum::Null).put(Datum::Null).put((!is_receiver).then_some(0));
        });
        Ok(())
    }

    fn delivered(&mut self, Delivery { id, message, .. }: &Delivery<'_>, on: &mut dyn FnMut(Event<'_>)) {
        (self.credit, self.delivery_count) = (self.credit.saturating_sub(1), self.delivery_count.wrapping_add(1));
        let tag = self.last.map_or(1, |(tag, last_id)| tag + u64::from(id.wrapping_sub(last_id)));
        self.last = Some((tag, *id));
        let Some(body) = message else { return };
        // What is not in sections goes on as a body.
        let sections = Sections::parse(body).unwrap_or_default();
        let route = |name| sections.annotations.get(name).text().filter(|text| text.len() <= u8::MAX.into());
        let [exchange, routing_key] = ["x-exchange", "x-routing-key"].map(|name| route(name).unwrap_or_default());
        self.room.clear();
        sections.with_envelope(|envelope| envelope.encode(&mut self.room));
        let message = Message { exchange, routing_key, properties: &self.room, ..Message::raw(body) };
        on(Event::Delivered { tag, is_redelivered: false, message });
    }

    fn disposed(&mut self, disposition: Items<'_>, on: &mut dyn FnMut(Event<'_>)) {
        let [_, first, last, settled, state] = disposition.fields();
        let (Role::Sender { drops_released }, Some(first)) = (&self.role, first.to()) else { return };
        let is_stored = match state.described(NAMES) {
            None | Some((RECEIVED, _)) if !settled.is_true() => return,
            Some((RELEASED, _)) => *drops_released,
            outcome => matches!(outcome, Some((ACCEPTED, _))),
        };
        let (last, end) = (last.to().unwrap_or(first), self.transfers.last_tag + 1);
        let tags = self.transfers.tags(first, last);
        for sequence in tags.start.max(end.saturating_sub(MAX_OUTCOMES_AT_ONCE))..tags.end.min(end) {
            on(Event::Confirmed { sequence, multiple: false, is_stored });
        }
        if !settled.is_true() {
            frame::put(self.output.open(), 0, DISPOSITION, |fields| {
                _ = fields.put(false).put(first).put(last).put(true)
            });
        }
    }
}
