//! One connection: its handshake, its channels, and its close.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use leveret_broker::access::Seat;
use leveret_broker::queue::{ChannelId, DIRECT, Notice};
use leveret_broker::{Code, Refusal};

use super::channel::{Channel, Failure};
use super::frame::{self, Frame, Kind, PROTOCOL_HEADER, Parsed};
use super::handshake::{self, Capabilities};
use super::method::{Method, MethodId, PUBLISH, id_of, reply_text};
use crate::dialect::{Dialect, Stop};
use crate::heartbeat::Heartbeat;
use crate::trunk::{Phase, Trunk};
use crate::{ChannelDescription, ConsumerDescription, Context, Happening, Headcount, Protocol, Settings};

/// What clients of AMQP 0-9 send. They speak the same protocol.
const OLDER_HEADER: &[u8; 8] = b"AMQP\x01\x01\x00\x09";
const START_OK: MethodId = (10, 11);
const UPDATE_SECRET: MethodId = (10, 70);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Awaited {
    #[default]
    Header,
    StartOk,
    Verdict,
    TuneOk,
    Open,
    Anything,
    /// Its exclusive queues are being deleted, so that their names are free by `close-ok`.
    Release,
}

#[derive(Default)]
pub struct Connection {
    awaited: Awaited,
    capabilities: Capabilities,
    knows_it_is_blocked: bool,
    /// The method that the node's close is to name.
    culprit: MethodId,
    channels: BTreeMap<u16, Box<Channel>>,
    channels_opened: u32,
    /// The channels with something to flush.
    touched: Vec<u16>,
    /// The channels that wait for the output to drain, or for publish credit.
    held_up: Vec<u16>,
    /// Frames that were deferred behind a channel's close.
    orphans: VecDeque<(u16, Kind, Bytes)>,
}

impl Connection {
    #[inline]
    fn consume_one(&mut self, rest: &mut &[u8], trunk: &mut Trunk, cx: &Context<'_>) -> Option<Stop> {
        if matches!(trunk.phase, Phase::Draining | Phase::Ended) {
            return Some(Stop::Needs(1));
        }
        let frame = match frame::parse(rest, trunk.frame_max) {
            Ok(Parsed::Frame(frame)) => frame,
            Ok(Parsed::Needs(length)) => return Some(Stop::Needs(length)),
            Err(refusal) => {
                // Where the next frame starts cannot be told, so the client's `close-ok` is not waited for.
                self.fail(&refusal, trunk, cx);
                self.end(trunk, cx);
                return None;
            }
        };
        if trunk.phase == Phase::Running {
            let is_publish = || frame.kind == Kind::Method && id_of(frame.payload) == PUBLISH;
            // On a full disk a publisher can run out of credit, in the middle of a message, before the alarm rings.
            if let Some(reason) = cx.alarm.filter(|_| is_publish() || !trunk.has_publish_credit()) {
                if self.capabilities.connection_blocked && !std::mem::replace(&mut self.knows_it_is_blocked, true) {
                    trunk.send(0, Method::ConnectionBlocked { reason: reason.as_bytes() });
                }
                return Some(if is_publish() { Stop::Blocked } else { Stop::Paused });
            }
            if trunk.must_pause() {
                return Some(Stop::Paused);
            }
        }
        *rest = &rest[frame.encoded_len()..];
        trunk.input_ahead_bytes = rest.len();
        self.handle(frame, trunk, cx);
        None
    }

    fn greet(&mut self, header: &[u8], trunk: &mut Trunk, cx: &Context<'_>) {
        self.awaited = Awaited::StartOk;
        if header == PROTOCOL_HEADER || header == OLDER_HEADER {
            return handshake::send_start(trunk, cx);
        }
        tracing::warn!("the client does not speak AMQP");
        trunk.output.open().extend_from_slice(PROTOCOL_HEADER);
        trunk.phase = Phase::Ended;
    }

    #[inline]
    fn handle(&mut self, frame: Frame<'_>, trunk: &mut Trunk, cx: &Context<'_>) {
        let outcome = match (frame.channel, self.channels.get_mut(&frame.channel)) {
            (number, Some(channel)) => {
                if channel.touch() {
                    self.touched.push(number);
                }
                channel.receive(frame.kind, frame.payload, trunk, cx)
            }
            _ => {
                let id = if frame.kind == Kind::Method { id_of(frame.payload) } else { (0, 0) };
                self.handle_without_channel(frame, trunk, cx).map_err(|refusal| Failure { refusal, method: id })
            }
        };
        self.after_channel_call(frame.channel, outcome, trunk, cx);
    }

    #[inline]
    fn after_channel_call(&mut self, number: u16, outcome: Result<bool, Failure>, trunk: &mut Trunk, cx: &Context<'_>) {
        match outcome {
            Ok(true) => {}
            Ok(false) => self.remove_channel(number, trunk),
            Err(Failure { refusal, method }) => self.blame(method, &refusal, trunk, cx),
        }
    }

    fn blame(&mut self, method: MethodId, refusal: &Refusal, trunk: &mut Trunk, cx: &Context<'_>) {
        self.culprit = method;
        self.fail(refusal, trunk, cx);
    }

    fn remove_channel(&mut self, number: u16, trunk: &mut Trunk) {
        let Some(channel) = self.channels.remove(&number) else { return };
        trunk.seat.iter_mut().for_each(Seat::close_channel);
        let frames = channel.into_deferred(trunk);
        if trunk.phase == Phase::Running {
            self.orphans.extend(frames.into_iter().map(|(kind, payload)| (number, kind, payload)));
        }
    }

    fn handle_without_channel(
        &mut self,
        frame: Frame<'_>,
        trunk: &mut Trunk,
        cx: &Context<'_>,
    ) -> Result<bool, Refusal> {
        let method = (frame.kind == Kind::Method).then(|| Method::decode(frame.payload));
        match (trunk.phase, frame.channel, method) {
            (Phase::Closing, 0, Some(Ok(Method::ConnectionCloseOk {}))) => self.end(trunk, cx),
            (Phase::Closing, 0, Some(Ok(Method::ConnectionClose { .. }))) => {
                trunk.send(0, Method::ConnectionCloseOk {});
                self.end(trunk, cx);
            }
            (Phase::Closing, ..) => {}
            (_, 0, None) if frame.kind == Kind::Heartbeat => {}
            (_, number, None) if number == 0 || frame.kind == Kind::Heartbeat => {
                return Err(Code::UnexpectedFrame.because(format!("a {:?} frame on channel {number}", frame.kind)));
            }
            (_, 0, Some(method)) => self.handle_connection_method(method?, id_of(frame.payload), trunk, cx)?,
            (Phase::Running, number, Some(Ok(Method::ChannelOpen { .. }))) => self.open_channel(number, trunk, cx)?,
            // The answer to a close that crossed the client's own.
            (Phase::Running, _, Some(Ok(Method::ChannelCloseOk {}))) => {}
            (_, _, Some(Err(refusal))) => return Err(refusal),
            _ => return Err(Code::ChannelError.because("expected 'channel.open'")),
        }
        Ok(true)
    }

    fn handle_connection_method(
        &mut self,
        method: Method<'_>,
        id: MethodId,
        trunk: &mut Trunk,
        cx: &Context<'_>,
    ) -> Result<(), Refusal> {
        match (self.awaited, method) {
            (Awaited::StartOk, Method::ConnectionStartOk { client_properties, mechanism, response, .. }) => {
                self.capabilities = handshake::capabilities(client_properties);
                trunk.client_properties = Bytes::copy_from_slice(client_properties.as_bytes());
                self.awaited = Awaited::Verdict;
                if let Some(is_admitted) = trunk.log_in(mechanism, response, cx)? {
                    self.logged_in(is_admitted, trunk, cx);
                }
            }
            (Awaited::TuneOk, Method::ConnectionTuneOk { channel_max, frame_max, heartbeat }) => {
                (trunk.channel_max, trunk.frame_max) = handshake::agree(&trunk.settings, channel_max, frame_max)?;
                (trunk.heartbeat, trunk.heartbeat_seconds) = (Heartbeat::new(heartbeat, cx.now), heartbeat);
                self.awaited = Awaited::Open;
            }
            (Awaited::Open, Method::ConnectionOpen { vhost, .. }) => {
                trunk.enter_vhost(vhost, cx)?;
                trunk.send(0, Method::ConnectionOpenOk { reserved: b"" });
                self.awaited = Awaited::Anything;
            }
            (Awaited::Anything, Method::ConnectionUpdateSecret { secret, .. }) => {
                if trunk.renew_token(secret)? {
                    self.renewed(Ok(()), trunk, cx);
                }
            }
            (_, Method::ConnectionClose { .. }) => {
                self.channels.values_mut().for_each(|channel| channel.close_with_connection(trunk));
                self.touched = self.channels.keys().copied().collect();
                trunk.phase = Phase::Draining;
            }
            _ if id.0 == 10 => return Err(Code::CommandInvalid.because(format!("unexpected method {id:?}"))),
            _ => return Err(Code::ChannelError.because("unexpected method in connection state running")),
        }
        Ok(())
    }

    fn open_channel(&mut self, number: u16, trunk: &mut Trunk, cx: &Context<'_>) -> Result<(), Refusal> {
        if self.channels.len() >= trunk.channel_max.into() {
            let (open, limit) = (self.channels.len(), trunk.channel_max);
            let reason = format!("number of channels opened ({open}) has reached the negotiated channel_max ({limit})");
            return Err(Code::NotAllowed.because(reason));
        }
        trunk.seat.iter_mut().try_for_each(|seat| seat.open_channel(cx.metadata))?;
        trunk.happened(Happening::ChannelOpened(number));
        self.channels_opened = self.channels_opened.wrapping_add(1);
        let id = ChannelId { visit: DIRECT, connection: trunk.connection, number, incarnation: self.channels_opened };
        self.channels.insert(number, Box::new(Channel::new(id, self.capabilities.consumer_cancel_notify)));
        trunk.send(number, Method::ChannelOpenOk { reserved: b"" });
        Ok(())
    }

    fn flush_channels(&mut self, trunk: &mut Trunk, cx: &Context<'_>) {
        for at in 0..self.touched.len() {
            let number = self.touched[at];
            let Some(channel) = self.channels.get_mut(&number) else { continue };
            let outcome = channel.flush(trunk, cx);
            if channel.needs_room() && !std::mem::replace(&mut channel.is_held_up, true) {
                self.held_up.push(number);
            }
            self.after_channel_call(number, outcome, trunk, cx);
        }
        self.touched.clear();
        while let Some((channel, kind, payload)) = self.orphans.pop_front() {
            if trunk.phase == Phase::Running {
                self.handle(Frame { kind, channel, payload: &payload }, trunk, cx);
            }
        }
    }
}

fn confirm_close(trunk: &mut Trunk, cx: &Context<'_>) {
    trunk.send(0, Method::ConnectionCloseOk {});
    trunk.end_as_asked(cx);
}

impl Dialect for Connection {
    fn protocol(&self) -> Protocol {
        Protocol::Amqp091
    }

    fn consume(&mut self, rest: &mut &[u8], trunk: &mut Trunk, cx: &Context<'_>) -> Stop {
        if self.awaited == Awaited::Header {
            self.greet(rest.split_off(..PROTOCOL_HEADER.len()).unwrap_or_default(), trunk, cx);
        }
        loop {
            if let Some(stop) = self.consume_one(rest, trunk, cx) {
                return stop;
            }
        }
    }

    fn notify(&mut self, to: ChannelId, notice: Notice, trunk: &mut Trunk, cx: &Context<'_>) {
        if to.number == 0 && (self.awaited, trunk.phase) == (Awaited::Release, Phase::Draining) {
            return confirm_close(trunk, cx);
        }
        if let Some(channel) = self.channels.get_mut(&to.number).filter(|channel| channel.id == to) {
            if channel.touch() {
                self.touched.push(to.number);
            }
            let outcome = channel.notify(notice, trunk, cx);
            self.after_channel_call(to.number, outcome, trunk, cx);
        }
    }

    fn flush(&mut self, trunk: &mut Trunk, cx: &Context<'_>) {
        while !self.touched.is_empty() {
            self.flush_channels(trunk, cx);
        }
        if cx.alarm.is_none() && trunk.phase == Phase::Running && std::mem::take(&mut self.knows_it_is_blocked) {
            trunk.send(0, Method::ConnectionUnblocked {});
        }
        if trunk.phase == Phase::Draining && self.awaited != Awaited::Release && self.channels.is_empty() {
            self.awaited = Awaited::Release;
            if !trunk.release_exclusive_queues() {
                confirm_close(trunk, cx);
            }
        }
    }

    fn needs_flush(&self) -> bool {
        !self.touched.is_empty()
    }

    fn room_freed(&mut self) {
        for number in self.held_up.drain(..) {
            if let Some(channel) = self.channels.get_mut(&number) {
                channel.is_held_up = false;
                if channel.touch() {
                    self.touched.push(number);
                }
            }
        }
    }

    fn enforce_timeouts(&mut self, trunk: &mut Trunk, cx: &Context<'_>) {
        self.channels.values_mut().for_each(|channel| channel.enforce_timeouts(trunk, cx.now));
        self.touched = self.channels.keys().copied().collect();
    }

    fn put_heartbeat(&self, out: &mut Vec<u8>) {
        frame::put_heartbeat(out);
    }

    fn logged_in(&mut self, is_admitted: bool, trunk: &mut Trunk, cx: &Context<'_>) {
        if is_admitted {
            let Settings { channel_max, frame_max, heartbeat_seconds: heartbeat, .. } = *trunk.settings;
            self.awaited = Awaited::TuneOk;
            trunk.send(0, Method::ConnectionTune { channel_max, frame_max, heartbeat });
        } else if self.capabilities.authentication_failure_close {
            let mechanism = trunk.credentials.mechanism.name();
            let reason = format!(
                "Login was refused using authentication mechanism {mechanism}. For details see the broker logfile."
            );
            self.blame(START_OK, &Code::AccessRefused.because(reason), trunk, cx);
        } else {
            self.end(trunk, cx);
        }
    }

    fn renewed(&mut self, outcome: Result<(), Refusal>, trunk: &mut Trunk, cx: &Context<'_>) {
        match outcome {
            Ok(()) => trunk.send(0, Method::ConnectionUpdateSecretOk {}),
            Err(refusal) => self.blame(UPDATE_SECRET, &refusal, trunk, cx),
        }
    }

    fn let_go(&mut self, trunk: &mut Trunk) {
        std::mem::take(&mut self.channels).into_values().for_each(|channel| channel.abandon(trunk));
    }

    fn put_close(&mut self, refusal: &Refusal, trunk: &mut Trunk) {
        let (text, (class, method)) = (reply_text(refusal), self.culprit);
        trunk.send(0, Method::ConnectionClose { code: refusal.code as u16, text: text.as_bytes(), class, method });
    }

    fn consumers(&self) -> Vec<ConsumerDescription> {
        self.channels.values().flat_map(|channel| channel.consumers()).collect()
    }

    fn channels(&self, now_ms: u64) -> Vec<ChannelDescription> {
        self.channels.values().map(|channel| channel.describe(now_ms)).collect()
    }

    fn headcount(&self) -> Headcount {
        let mut headcount = Headcount::default();
        self.channels.values().for_each(|channel| headcount += channel.headcount());
        headcount
    }
}
