//! One connection, from its handshake to its close.
//!
//! Its host calls [`Session::flush`] after each [`Session::receive`] and each round of [`Session::notify`], passes on
//! [`Session::outgoing`], and only then writes [`Session::output`].

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use leveret_broker::access::{Principal, Seat};
use leveret_broker::metadata::Command;
use leveret_broker::queue::{ChannelId, DIRECT, Notice};
use leveret_broker::{Code, Refusal};

use super::channel::{Channel, Failure};
use super::frame::{self, Frame, Kind};
use super::heartbeat::{Beat, Heartbeat};
use super::input::Stop;
use super::link::Link;
use super::method::{Method, MethodId, id_of, reply_text};
use super::{Mechanism, Settings, handshake};
use crate::{Arrival, Context, Happening, Outgoing, Output};

/// How long a client has to answer a close, and to read what was sent last.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);
/// Longer after its own close, whose answer may be behind many deliveries.
const CLOSE_OK_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum State {
    AwaitingHeader,
    AwaitingStartOk,
    /// Its token is being checked.
    AwaitingVerdict,
    AwaitingTuneOk,
    AwaitingOpen,
    Running,
    /// The client has said `close`. What it sent before still takes effect.
    Draining,
    /// Its exclusive queues are being deleted, so that their names are free by `close-ok`.
    Releasing,
    AwaitingCloseOk,
    Ended,
}

pub struct Session {
    pub(super) state: State,
    pub(super) link: Link,
    pub(super) unread: Vec<u8>,
    pub(super) stop: Stop,
    pub(super) has_input_ended: bool,
    pub(super) knows_it_is_blocked: bool,
    pub(super) heartbeat: Option<Heartbeat>,
    pub(super) arrival: Arrival,
    pub(super) mechanism: Mechanism,
    pub(super) client_properties: Bytes,
    pub(super) heartbeat_seconds: u16,
    pub(super) awaits_verdict: bool,
    pub(super) vouched_for: Option<Principal>,
    /// Its token's end.
    pub(super) expires_at: Option<Duration>,
    pub(super) has_opened: bool,
    /// While it is in a vhost.
    pub(super) seat: Option<Seat>,
    /// For the handshake, and later for the close.
    deadline: Option<Duration>,
    has_timed_out: bool,
    pub(super) channel_max: u16,
    pub(super) channels: BTreeMap<u16, Box<Channel>>,
    channels_opened: u32,
    /// The channels with something to flush.
    touched: Vec<u16>,
    /// The channels that wait for the output to drain, or for publish credit.
    held_up: Vec<u16>,
    /// Frames that were deferred behind a channel's close.
    orphans: VecDeque<(u16, Kind, Bytes)>,
}

impl Session {
    pub fn new(settings: Arc<Settings>, connection: u64, arrival: Arrival, now: Duration) -> Self {
        Self {
            state: State::AwaitingHeader,
            deadline: Some(now + settings.handshake_timeout),
            link: Link::new(settings, connection),
            unread: Vec::new(),
            stop: Stop::Needs(1),
            has_input_ended: false,
            knows_it_is_blocked: false,
            heartbeat: None,
            arrival,
            mechanism: Mechanism::Plain,
            client_properties: Bytes::new(),
            heartbeat_seconds: 0,
            awaits_verdict: false,
            vouched_for: None,
            expires_at: None,
            has_opened: false,
            seat: None,
            has_timed_out: false,
            channel_max: 0,
            channels: BTreeMap::new(),
            channels_opened: 0,
            touched: Vec::new(),
            held_up: Vec::new(),
            orphans: VecDeque::new(),
        }
    }

    pub fn outgoing(&mut self) -> impl Iterator<Item = Outgoing> {
        self.link.outgoing.drain(..)
    }

    pub fn output(&self) -> &Output {
        &self.link.output
    }

    /// The socket has taken this much of the output.
    pub fn wrote(&mut self, bytes: usize) {
        self.link.output.advance(bytes);
        if let Some(heartbeat) = &mut self.heartbeat {
            heartbeat.has_sent = true;
            // While we do not read, its taking our output is the only sign of life that a client can give.
            heartbeat.has_received |= self.stop == Stop::Paused;
        }
        if self.link.output.is_empty() {
            self.link.delivery_bytes = 0;
            self.wake_held_up();
        }
    }

    /// Whether [`Session::flush`] has something to do that no input or notice will bring about.
    pub fn needs_flush(&self) -> bool {
        !self.touched.is_empty()
            || self.stop == Stop::Paused && !self.link.waits_for_node() && self.link.has_room_to_reply()
    }

    /// Nothing more will be added to the output.
    pub fn has_ended(&self) -> bool {
        self.state == State::Ended
    }

    /// The socket may be dropped.
    pub fn is_finished(&self) -> bool {
        self.has_timed_out || self.has_ended() && self.has_input_ended && self.link.output.is_empty()
    }

    /// Whatever is unsent is given up.
    pub fn is_aborted(&self) -> bool {
        self.has_timed_out
    }

    /// When to call [`Session::tick`].
    pub fn deadline(&self) -> Option<Duration> {
        let next_tick = self.heartbeat.as_ref().map(|heartbeat| heartbeat.next_tick);
        [self.deadline, next_tick, self.link.next_timeout, self.expires_at].into_iter().flatten().min()
    }

    pub fn tick(&mut self, cx: &Context<'_>) {
        if self.deadline.is_some_and(|deadline| deadline <= cx.now) {
            if self.state < State::Running {
                tracing::warn!("the handshake timed out");
            }
            return self.abort(cx);
        }
        if self.expires_at.take_if(|end| *end <= cx.now).is_some() {
            return self.force_close("credential expired", cx);
        }
        if self.link.next_timeout.take_if(|timeout| *timeout <= cx.now).is_some() {
            self.channels.values_mut().for_each(|channel| channel.enforce_timeouts(&mut self.link, cx.now));
            self.touched = self.channels.keys().copied().collect();
        }
        let Some(heartbeat) = self.heartbeat.as_mut().filter(|heartbeat| heartbeat.next_tick <= cx.now) else { return };
        // Silence is excused while the node is what keeps the socket unread.
        heartbeat.has_received |=
            self.stop == Stop::Blocked || self.link.waits_for_node() && self.link.has_room_to_reply();
        match heartbeat.tick(cx.now) {
            Beat::Send if self.link.output.is_empty() => frame::put_heartbeat(self.link.output.open()),
            Beat::Send | Beat::Nothing => {}
            Beat::PeerIsDead => {
                tracing::warn!("missed heartbeats from the client");
                self.abort(cx);
            }
        }
    }

    /// The client has closed its side of the socket.
    pub fn input_ended(&mut self) {
        if self.state == State::Running {
            tracing::warn!("the client hung up without closing the connection");
        }
        self.has_input_ended = true;
    }

    /// The socket is of no more use.
    pub fn abort(&mut self, cx: &Context<'_>) {
        self.end(cx);
        self.has_timed_out = true;
    }

    /// Closes the connection because the node is stopping, or an operator says so.
    pub fn force_close(&mut self, reason: &str, cx: &Context<'_>) {
        match self.state {
            State::Running => self.fail(&Code::ConnectionForced.because(reason), (0, 0), cx),
            State::Draining | State::Releasing | State::AwaitingCloseOk | State::Ended => {
                self.deadline = self.deadline.into_iter().chain([cx.now + CLOSE_TIMEOUT]).min();
            }
            _ => self.abort(cx),
        }
    }

    #[inline]
    pub(super) fn handle(&mut self, frame: Frame<'_>, cx: &Context<'_>) {
        let outcome = match (frame.channel, self.channels.get_mut(&frame.channel)) {
            (number, Some(channel)) => {
                if channel.touch() {
                    self.touched.push(number);
                }
                channel.receive(frame.kind, frame.payload, &mut self.link, cx)
            }
            _ => {
                let id = if frame.kind == Kind::Method { id_of(frame.payload) } else { (0, 0) };
                self.handle_without_channel(frame, cx).map_err(|refusal| Failure { refusal, method: id })
            }
        };
        self.after_channel_call(frame.channel, outcome, cx);
    }

    #[inline]
    fn after_channel_call(&mut self, number: u16, outcome: Result<bool, Failure>, cx: &Context<'_>) {
        match outcome {
            Ok(true) => {}
            Ok(false) => self.remove_channel(number),
            Err(Failure { refusal, method }) => self.fail(&refusal, method, cx),
        }
    }

    fn remove_channel(&mut self, number: u16) {
        let Some(channel) = self.channels.remove(&number) else { return };
        self.seat.iter_mut().for_each(Seat::close_channel);
        let frames = channel.into_deferred(&mut self.link);
        if self.state == State::Running {
            self.orphans.extend(frames.into_iter().map(|(kind, payload)| (number, kind, payload)));
        }
    }

    fn handle_without_channel(&mut self, frame: Frame<'_>, cx: &Context<'_>) -> Result<bool, Refusal> {
        let method = (frame.kind == Kind::Method).then(|| Method::decode(frame.payload));
        match (self.state, frame.channel, method) {
            (State::AwaitingCloseOk, 0, Some(Ok(Method::ConnectionCloseOk {}))) => self.end(cx),
            (State::AwaitingCloseOk, 0, Some(Ok(Method::ConnectionClose { .. }))) => {
                self.link.send(0, Method::ConnectionCloseOk {});
                self.end(cx);
            }
            (State::AwaitingCloseOk, ..) => {}
            (_, 0, None) if frame.kind == Kind::Heartbeat => {}
            (_, number, None) if number == 0 || frame.kind == Kind::Heartbeat => {
                return Err(Code::UnexpectedFrame.because(format!("a {:?} frame on channel {number}", frame.kind)));
            }
            (_, 0, Some(method)) => self.handle_connection_method(method?, id_of(frame.payload), cx)?,
            (State::Running, number, Some(Ok(Method::ChannelOpen { .. }))) => self.open_channel(number, cx)?,
            // The answer to a close that crossed the client's own.
            (State::Running, _, Some(Ok(Method::ChannelCloseOk {}))) => {}
            (_, _, Some(Err(refusal))) => return Err(refusal),
            _ => return Err(Code::ChannelError.because("expected 'channel.open'")),
        }
        Ok(true)
    }

    fn handle_connection_method(&mut self, method: Method<'_>, id: MethodId, cx: &Context<'_>) -> Result<(), Refusal> {
        self.state = match (self.state, method) {
            (State::AwaitingStartOk, Method::ConnectionStartOk { client_properties, mechanism, response, .. }) => {
                self.link.capabilities = handshake::capabilities(client_properties);
                self.client_properties = Bytes::copy_from_slice(client_properties.as_bytes());
                return self.log_in(mechanism, response, cx);
            }
            (State::AwaitingTuneOk, Method::ConnectionTuneOk { channel_max, frame_max, heartbeat }) => {
                (self.channel_max, self.link.frame_max) =
                    handshake::agree(&self.link.settings, channel_max, frame_max)?;
                (self.heartbeat, self.heartbeat_seconds) = (Heartbeat::new(heartbeat, cx.now), heartbeat);
                State::AwaitingOpen
            }
            (State::AwaitingOpen, Method::ConnectionOpen { vhost, .. }) => {
                self.enter_vhost(vhost, cx)?;
                self.deadline = None;
                State::Running
            }
            (State::Running, Method::ConnectionUpdateSecret { secret, .. }) => return self.update_secret(secret),
            (_, Method::ConnectionClose { .. }) => {
                self.channels.values_mut().for_each(|channel| channel.close_with_connection(&mut self.link));
                self.touched = self.channels.keys().copied().collect();
                State::Draining
            }
            _ if id.0 == 10 => return Err(Code::CommandInvalid.because(format!("unexpected method {id:?}"))),
            _ => return Err(Code::ChannelError.because("unexpected method in connection state running")),
        };
        Ok(())
    }

    fn open_channel(&mut self, number: u16, cx: &Context<'_>) -> Result<(), Refusal> {
        if self.channels.len() >= self.channel_max.into() {
            let (open, limit) = (self.channels.len(), self.channel_max);
            let reason = format!("number of channels opened ({open}) has reached the negotiated channel_max ({limit})");
            return Err(Code::NotAllowed.because(reason));
        }
        self.seat.iter_mut().try_for_each(|seat| seat.open_channel(cx.metadata))?;
        self.link.happened(Happening::ChannelOpened(number));
        self.channels_opened = self.channels_opened.wrapping_add(1);
        let id =
            ChannelId { visit: DIRECT, connection: self.link.connection, number, incarnation: self.channels_opened };
        self.channels.insert(number, Box::new(Channel::new(id)));
        self.link.send(number, Method::ChannelOpenOk { reserved: b"" });
        Ok(())
    }

    pub fn notify(&mut self, to: ChannelId, notice: Notice, cx: &Context<'_>) {
        if let Notice::Stored(receipt) | Notice::Full(receipt, _) | Notice::NotStored(receipt) = &notice {
            self.link.unstored_bytes -= receipt.bytes;
            self.wake_held_up();
        }
        if to.number == 0 && self.state == State::Releasing {
            return self.confirm_close(cx);
        }
        if let Some(channel) = self.channels.get_mut(&to.number).filter(|channel| channel.id == to) {
            if channel.touch() {
                self.touched.push(to.number);
            }
            let outcome = channel.notify(notice, &mut self.link, cx);
            self.after_channel_call(to.number, outcome, cx);
        }
    }

    fn wake_held_up(&mut self) {
        for number in self.held_up.drain(..) {
            if let Some(channel) = self.channels.get_mut(&number) {
                channel.is_held_up = false;
                if channel.touch() {
                    self.touched.push(number);
                }
            }
        }
    }

    /// Goes on with whatever was put off, and turns what has gathered into batches and confirms.
    pub fn flush(&mut self, cx: &Context<'_>) {
        self.link.now = cx.now;
        self.flush_channels(cx);
        self.resume(cx);
        while !self.touched.is_empty() {
            self.flush_channels(cx);
        }
        if self.state == State::Draining && self.channels.is_empty() {
            self.state = State::Releasing;
            if !self.release_exclusive_queues() {
                self.confirm_close(cx);
            }
        }
        let has_work = self.stop == Stop::Paused || self.link.deferred_bytes > 0;
        if self.has_input_ended && !has_work && !matches!(self.state, State::Draining | State::Releasing) {
            self.end(cx);
        }
    }

    fn flush_channels(&mut self, cx: &Context<'_>) {
        for at in 0..self.touched.len() {
            let number = self.touched[at];
            let Some(channel) = self.channels.get_mut(&number) else { continue };
            let outcome = channel.flush(&mut self.link, cx);
            if channel.needs_room() && !std::mem::replace(&mut channel.is_held_up, true) {
                self.held_up.push(number);
            }
            self.after_channel_call(number, outcome, cx);
        }
        self.touched.clear();
        while let Some((channel, kind, payload)) = self.orphans.pop_front() {
            if self.state == State::Running {
                self.handle(Frame { kind, channel, payload: &payload }, cx);
            }
        }
    }

    /// Returns whether there are any, and so whether an answer will come.
    fn release_exclusive_queues(&mut self) -> bool {
        let connection = self.link.connection;
        let has_any = std::mem::take(&mut self.link.has_exclusive_queues);
        if has_any {
            let from = ChannelId { connection, ..ChannelId::default() };
            let (command, user) = (Command::Disconnected { connection }, self.user().clone());
            self.link.outgoing.push(Outgoing::Metadata { from, command, user });
        }
        has_any
    }

    fn confirm_close(&mut self, cx: &Context<'_>) {
        self.link.send(0, Method::ConnectionCloseOk {});
        let set_by_shutdown = self.deadline;
        self.end(cx);
        self.deadline = set_by_shutdown.or(Some(cx.now + CLOSE_OK_TIMEOUT));
    }

    pub(super) fn fail(&mut self, refusal: &Refusal, (class, method): MethodId, cx: &Context<'_>) {
        if matches!(self.state, State::AwaitingCloseOk | State::Ended) {
            return;
        }
        let text = reply_text(refusal);
        match refusal.code {
            Code::ConnectionForced => tracing::info!("closing the connection: {text:?}"),
            _ => tracing::warn!("closing the connection: {text:?}"),
        }
        self.end(cx);
        self.link.send(0, Method::ConnectionClose { code: refusal.code as u16, text: text.as_bytes(), class, method });
        self.state = State::AwaitingCloseOk;
    }

    /// Lets go of all that the connection has on the node.
    pub(super) fn end(&mut self, cx: &Context<'_>) {
        for channel in std::mem::take(&mut self.channels).into_values() {
            channel.abandon(&mut self.link);
        }
        self.release_exclusive_queues();
        self.expires_at = None;
        if self.seat.take().is_some() {
            self.link.happened(Happening::Closed);
        }
        if self.state != State::Ended {
            (self.state, self.deadline, self.heartbeat) = (State::Ended, Some(cx.now + CLOSE_TIMEOUT), None);
        }
    }
}
