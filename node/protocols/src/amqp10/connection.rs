//! One connection: SASL, `open`, its sessions, and `close`.

use std::collections::{BTreeMap, BTreeSet};

use leveret_broker::Refusal;
use leveret_broker::access::Seat;
use leveret_broker::message::amqp10::{Datum, Items, put_map, put_symbols, table_of};
use leveret_broker::queue::{ChannelId, Notice};

use super::Fault;
use super::fault::{FRAMING_ERROR, ILLEGAL_STATE, UNAUTHORIZED};
use super::frame::{self, *};
use super::session::Session;
use crate::dialect::{Dialect, Stop};
use crate::heartbeat::Heartbeat;
use crate::trunk::{Phase, Trunk};
use crate::{ChannelDescription, ConsumerDescription, Context, Happening, Headcount, Mechanism, Protocol};

/// An alarm shuts the sessions' windows, so that consumers can go on. This much may still have been on its way.
const BYTES_AFTER_ALARM: usize = 8 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
enum Awaited {
    #[default]
    SaslHeader,
    SaslInit,
    /// To an empty challenge, for this mechanism.
    SaslResponse(Vec<u8>),
    Verdict,
    AmqpHeader,
    Open,
    Anything,
    /// Its exclusive queues are being deleted, so that their names are free by its `close`.
    Release,
}

#[derive(Default)]
pub struct Connection {
    awaited: Awaited,
    has_sent_open: bool,
    /// More exact than the refusal that stands for it.
    fault: Option<Fault>,
    outgoing_frame_max: u32,
    sessions: BTreeMap<u16, Box<Session>>,
    /// Tells sessions and links apart from earlier ones.
    last_incarnation: u32,
    touched: BTreeSet<u16>,
    /// The sessions that wait for the output to drain, or for publish credit.
    held_up: BTreeSet<u16>,
    /// Since an alarm began, if there is one.
    bytes_in_alarm: Option<usize>,
}

impl Connection {
    #[inline]
    fn consume_one(&mut self, rest: &mut &[u8], trunk: &mut Trunk, cx: &Context<'_>) -> Result<Option<Stop>, Fault> {
        match (&self.awaited, trunk.phase) {
            (_, Phase::Draining | Phase::Ended) => return Ok(Some(Stop::Needs(1))),
            (Awaited::Verdict, _) => return Ok(Some(Stop::Paused)),
            (Awaited::SaslHeader | Awaited::AmqpHeader, _) => {
                let header = rest.split_off(..SASL_HEADER.len());
                header.inspect(|header| self.greet(header, trunk, cx));
                return Ok(header.is_none().then_some(Stop::Needs(SASL_HEADER.len())));
            }
            _ => {}
        }
        let (channel, body, length) = match frame::parse(rest, trunk.frame_max) {
            Ok(Parsed::Frame { channel, body, length }) => (channel, body, length),
            Ok(Parsed::Needs(length)) => return Ok(Some(Stop::Needs(length))),
            Err(fault) => {
                // Where the next frame starts cannot be told, so the client's `close` is not waited for.
                self.fail_with(fault, trunk, cx);
                self.end(trunk, cx);
                return Ok(None);
            }
        };
        if trunk.phase == Phase::Running && trunk.must_pause() {
            return Ok(Some(Stop::Paused));
        }
        let performative = (!body.is_empty()).then(|| Performative::read(body));
        if let (Some(bytes), Some(Ok(Performative { code: TRANSFER, .. }))) = (&mut self.bytes_in_alarm, &performative)
        {
            if *bytes > BYTES_AFTER_ALARM && trunk.phase == Phase::Running {
                return Ok(Some(Stop::Blocked));
            }
            *bytes += length;
        }
        *rest = &rest[length..];
        trunk.input_ahead_bytes = rest.len();
        performative.map_or(Ok(()), |performative| self.handle(channel, performative?, body, trunk, cx)).map(|()| None)
    }

    fn greet(&mut self, header: &[u8], trunk: &mut Trunk, cx: &Context<'_>) {
        let expected = if self.awaited == Awaited::SaslHeader { SASL_HEADER } else { AMQP_HEADER };
        trunk.output.open().extend_from_slice(expected);
        if header != expected {
            tracing::warn!("the client of AMQP 1.0 does not begin with SASL, or does not go on after it");
            self.end(trunk, cx);
        } else if expected == SASL_HEADER {
            let names: Vec<_> =
                trunk.mechanisms().filter(|it| *it != Mechanism::AmqPlain).map(Mechanism::name).collect();
            frame::put(trunk.output.open(), 0, SASL_MECHANISMS, |fields| put_symbols(fields.slot(), names));
            self.awaited = Awaited::SaslInit;
        } else {
            self.awaited = Awaited::Open;
        }
    }

    #[inline]
    fn handle(
        &mut self,
        channel: u16,
        frame: Performative<'_>,
        body: &[u8],
        trunk: &mut Trunk,
        cx: &Context<'_>,
    ) -> Result<(), Fault> {
        match (&self.awaited, frame.code) {
            (_, CLOSE) if trunk.phase == Phase::Closing => self.end(trunk, cx),
            _ if trunk.phase == Phase::Closing => {}
            (Awaited::Anything, ATTACH..=END) => {
                let session = self.sessions.get_mut(&channel);
                let session =
                    session.ok_or_else(|| Fault::new(ILLEGAL_STATE, format!("channel {channel} has no session")))?;
                session.receive(frame, body, &mut self.last_incarnation, trunk, cx);
                if session.has_ended() {
                    self.remove(channel, trunk);
                } else if !std::mem::replace(&mut session.is_touched, true) {
                    self.touched.insert(channel);
                }
                trunk.limit_partial_bytes()?;
            }
            (Awaited::Anything, BEGIN) => self.begin(channel, frame.fields, trunk, cx)?,
            (Awaited::Anything, CLOSE) => {
                self.sessions.values_mut().for_each(|session| session.end_with_connection());
                (self.touched, trunk.phase) = (self.sessions.keys().copied().collect(), Phase::Draining);
            }
            (Awaited::SaslInit, SASL_INIT) => {
                let [mechanism, response] = frame.fields.fields();
                match (mechanism.text().unwrap_or_default(), response.binary()) {
                    (mechanism @ b"PLAIN", None) => {
                        frame::put(trunk.output.open(), 0, SASL_CHALLENGE, |fields| _ = fields.put(Datum::Binary(b"")));
                        self.awaited = Awaited::SaslResponse(mechanism.to_vec());
                    }
                    (mechanism, response) => self.log_in(mechanism, response, trunk, cx),
                }
            }
            (Awaited::SaslResponse(mechanism), SASL_RESPONSE) => {
                self.log_in(&mechanism.clone(), frame.fields.fields::<1>()[0].binary(), trunk, cx);
            }
            (Awaited::Open, OPEN) => self.open(frame.fields, trunk, cx)?,
            (_, code) => return Err(Fault::new(ILLEGAL_STATE, format!("performative {code:#x} is out of place"))),
        }
        Ok(())
    }

    fn log_in(&mut self, mechanism: &[u8], response: Option<&[u8]>, trunk: &mut Trunk, cx: &Context<'_>) {
        self.awaited = Awaited::Verdict;
        let outcome = trunk.log_in(mechanism, response.unwrap_or_default(), cx);
        if let Some(is_admitted) =
            outcome.inspect_err(|it| tracing::warn!("{:?}", Fault::from(it.clone()).description)).unwrap_or(Some(false))
        {
            self.logged_in(is_admitted, trunk, cx);
        }
    }

    fn open(&mut self, open: Items<'_>, trunk: &mut Trunk, cx: &Context<'_>) -> Result<(), Fault> {
        let [container, host, frame_max, channel_max, idle_ms, _, _, _, _, properties] = open.fields();
        let (settings, frame_max) = (trunk.settings.clone(), frame_max.to().unwrap_or(u32::MAX));
        if frame_max < MIN_FRAME_MAX {
            return Err(Fault::new("amqp:frame-size-too-small", format!("max-frame-size is below {MIN_FRAME_MAX}")));
        }
        (trunk.frame_max, self.outgoing_frame_max) = (settings.frame_max, frame_max.min(settings.frame_max));
        trunk.channel_max = channel_max.to().unwrap_or(u16::MAX).min(settings.max_sessions - 1);
        let mut own = Vec::new();
        put_map(&mut own, |map| _ = map.entry("container_id", container));
        trunk.client_properties = [table_of(properties.items()), table_of(Datum::stored(&own).items())].concat().into();
        let vhost = host.text().and_then(|host| host.strip_prefix(b"vhost:"));
        trunk.enter_vhost(vhost.unwrap_or(settings.default_vhost.as_bytes()), cx)?;

        trunk.heartbeat = Heartbeat::of_idle_times(idle_ms.to(), u32::from(settings.heartbeat_seconds) * 1000, cx.now);
        (trunk.heartbeat_seconds, self.awaited) = (settings.heartbeat_seconds, Awaited::Anything);
        self.put_open(trunk, Some(cx));
        Ok(())
    }

    /// With no context, it is only there to come before a `close`.
    fn put_open(&mut self, trunk: &mut Trunk, cx: Option<&Context<'_>>) {
        let Trunk { settings, output, channel_max, .. } = trunk;
        self.has_sent_open = true;
        frame::put(output.open(), 0, OPEN, |fields| {
            let Some(cx) = cx else {
                fields.put("");
                return;
            };
            fields.put(cx.metadata.cluster_name(settings.cluster_name.as_deref())).put(Datum::Null);
            // As the specification advises, half of what it really waits.
            fields
                .put(settings.frame_max)
                .put(Datum::Ushort(*channel_max))
                .put(u32::from(settings.heartbeat_seconds) * 500);
            put_symbols(fields.put(Datum::Null).put(Datum::Null).slot(), ["LINK_PAIR_V1_0", "ANONYMOUS-RELAY"]);
            put_map(fields.put(Datum::Null).slot(), |map| {
                map.entry("node", &*cx.metadata.roster().name_of(cx.origin.node));
                settings.announced(cx.metadata).for_each(|(name, text)| _ = map.entry(name, text));
            });
        });
    }

    fn begin(&mut self, channel: u16, begin: Items<'_>, trunk: &mut Trunk, cx: &Context<'_>) -> Result<(), Fault> {
        if channel > trunk.channel_max {
            let limit = trunk.channel_max;
            return Err(Fault::new(
                FRAMING_ERROR,
                format!("channel number ({channel}) exceeds maximum channel number ({limit})"),
            ));
        }
        if self.sessions.contains_key(&channel) {
            return Err(Fault::new(ILLEGAL_STATE, format!("channel {channel} has a session already")));
        }
        self.last_incarnation = self.last_incarnation.wrapping_add(1);
        let id = ChannelId {
            connection: trunk.connection,
            number: channel,
            incarnation: self.last_incarnation,
            ..ChannelId::default()
        };
        trunk.seat.iter_mut().try_for_each(|seat| seat.open_channel(cx.metadata))?;
        self.sessions.insert(channel, Box::new(Session::begin(id, begin, self.outgoing_frame_max, trunk)?));
        self.touched.insert(channel);
        trunk.happened(Happening::ChannelOpened(channel));
        Ok(())
    }

    fn remove(&mut self, channel: u16, trunk: &mut Trunk) {
        self.sessions.remove(&channel).into_iter().for_each(|session| session.abandon(trunk));
        trunk.seat.iter_mut().for_each(Seat::close_channel);
    }

    fn fail_with(&mut self, fault: Fault, trunk: &mut Trunk, cx: &Context<'_>) {
        let refusal = leveret_broker::Code::CommandInvalid.because(fault.to_string());
        self.fault = Some(fault);
        self.fail(&refusal, trunk, cx);
        if !self.has_sent_open {
            self.end(trunk, cx);
        }
    }
}

fn confirm_close(trunk: &mut Trunk, cx: &Context<'_>) {
    frame::put_parting(trunk.output.open(), 0, CLOSE, None);
    trunk.end_as_asked(cx);
}

impl Dialect for Connection {
    fn protocol(&self) -> Protocol {
        Protocol::Amqp10
    }

    fn consume(&mut self, rest: &mut &[u8], trunk: &mut Trunk, cx: &Context<'_>) -> Stop {
        loop {
            match self.consume_one(rest, trunk, cx) {
                Ok(Some(stop)) => return stop,
                Ok(None) => {}
                Err(fault) => self.fail_with(fault, trunk, cx),
            }
        }
    }

    fn notify(&mut self, to: ChannelId, notice: Notice, trunk: &mut Trunk, cx: &Context<'_>) {
        if to.incarnation == 0 && (&self.awaited, trunk.phase) == (&Awaited::Release, Phase::Draining) {
            confirm_close(trunk, cx);
        } else if let Some(session) = self.sessions.get_mut(&to.number) {
            session.notify(to, notice, trunk, cx);
            self.touched.insert(to.number);
        }
    }

    fn flush(&mut self, trunk: &mut Trunk, cx: &Context<'_>) {
        if cx.alarm.is_some() != self.bytes_in_alarm.is_some() {
            (self.bytes_in_alarm, self.touched) = (cx.alarm.map(|_| 0), self.sessions.keys().copied().collect());
        }
        while let Some(channel) = self.touched.pop_first() {
            let Some(session) = self.sessions.get_mut(&channel) else { continue };
            session.flush(&mut self.last_incarnation, trunk, cx);
            if session.has_ended() {
                self.remove(channel, trunk);
            } else if session.needs_room() {
                self.held_up.insert(channel);
            }
        }
        if trunk.phase == Phase::Draining && self.awaited != Awaited::Release && self.sessions.is_empty() {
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
        self.touched.append(&mut self.held_up);
    }

    fn put_heartbeat(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(HEARTBEAT);
    }

    fn logged_in(&mut self, is_admitted: bool, trunk: &mut Trunk, cx: &Context<'_>) {
        frame::put(trunk.output.open(), 0, SASL_OUTCOME, |fields| _ = fields.put(Datum::Ubyte((!is_admitted).into())));
        self.awaited = Awaited::AmqpHeader;
        if !is_admitted {
            self.end(trunk, cx);
        }
    }

    fn renewed(&mut self, outcome: Result<(), Refusal>, trunk: &mut Trunk, cx: &Context<'_>) {
        match outcome {
            Ok(()) => {
                self.sessions.values_mut().for_each(|session| session.token_renewed());
                self.touched = self.sessions.keys().copied().collect();
            }
            Err(refusal) => self.fail_with(Fault::new(UNAUTHORIZED, refusal.reason), trunk, cx),
        }
    }

    fn let_go(&mut self, trunk: &mut Trunk) {
        std::mem::take(&mut self.sessions).into_values().for_each(|session| session.abandon(trunk));
    }

    /// SASL has no way to say why.
    fn put_close(&mut self, refusal: &Refusal, trunk: &mut Trunk) {
        if self.awaited == Awaited::Open {
            self.put_open(trunk, None);
        }
        if self.has_sent_open {
            let fault = self.fault.take().unwrap_or_else(|| refusal.clone().into());
            frame::put_parting(trunk.output.open(), 0, CLOSE, Some(&fault));
        }
    }

    fn consumers(&self) -> Vec<ConsumerDescription> {
        self.sessions.values().flat_map(|session| session.consumers()).collect()
    }

    fn channels(&self, now_ms: u64) -> Vec<ChannelDescription> {
        self.sessions.values().map(|session| session.describe(now_ms)).collect()
    }

    fn headcount(&self) -> Headcount {
        let mut headcount = Headcount::default();
        self.sessions.values().for_each(|session| headcount += session.headcount());
        headcount
    }
}
