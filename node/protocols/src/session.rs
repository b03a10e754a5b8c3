//! One connection in any protocol, from its handshake to its close.
//!
//! Its host calls [`Session::flush`] after each [`Session::receive`] and each round of [`Session::notify`], passes on
//! [`Session::outgoing`], and only then writes [`Session::output`].

use std::sync::Arc;
use std::time::Duration;

use leveret_broker::Code;
use leveret_broker::queue::{ChannelId, Notice};

use crate::dialect::{Dialect, Stop};
use crate::heartbeat::Beat;
use crate::load::Probation;
use crate::trunk::{CLOSE_TIMEOUT, Phase, Trunk};
use crate::{Arrival, Context, Outgoing, Output, Settings, amqp091};

pub struct Session {
    pub(crate) trunk: Trunk,
    pub(crate) dialect: Box<dyn Dialect>,
    /// The first bytes will say which AMQP it is.
    pub(crate) awaits_header: bool,
    pub(crate) unread: Vec<u8>,
    pub(crate) stop: Stop,
    pub(crate) has_input_ended: bool,
    pub(crate) probation: Option<Probation>,
    is_aborted: bool,
}

impl Session {
    /// For either version of AMQP.
    pub fn new(settings: Arc<Settings>, connection: u64, arrival: Arrival, now: Duration) -> Self {
        let trunk = Trunk::new(settings, connection, arrival, now);
        Self { awaits_header: true, ..Self::speaking(Box::<amqp091::Connection>::default(), trunk) }
    }

    pub fn for_streams(settings: Arc<Settings>, connection: u64, arrival: Arrival, now: Duration) -> Self {
        Self::speaking(Box::<crate::stream::Connection>::default(), Trunk::new(settings, connection, arrival, now))
    }

    pub(crate) fn speaking(dialect: Box<dyn Dialect>, trunk: Trunk) -> Self {
        let (unread, stop) = (Vec::new(), Stop::Needs(1));
        Self {
            trunk,
            dialect,
            awaits_header: false,
            unread,
            stop,
            has_input_ended: false,
            probation: None,
            is_aborted: false,
        }
    }

    /// Some may stay until publishes have been stored.
    pub fn outgoing(&mut self) -> impl Iterator<Item = Outgoing> {
        let count = if self.is_aborted { self.trunk.outgoing.len() } else { self.trunk.outgoing_due() };
        self.trunk.outgoing.drain(..count)
    }

    pub fn output(&self) -> &Output {
        &self.trunk.output
    }

    /// The socket has taken this much of the output.
    pub fn wrote(&mut self, bytes: usize) {
        self.trunk.output.advance(bytes);
        self.count_progress(bytes);
        if let Some(heartbeat) = &mut self.trunk.heartbeat {
            heartbeat.has_sent = true;
            // While we do not read, its taking our output is the only sign of life that a client can give.
            heartbeat.has_received |= self.stop == Stop::Paused;
        }
        if self.trunk.output.is_empty() {
            self.trunk.delivery_bytes = 0;
            self.dialect.room_freed();
        }
    }

    /// Whether [`Session::flush`] has something to do that no input or notice will bring about.
    pub fn needs_flush(&self) -> bool {
        self.dialect.needs_flush()
            || self.stop == Stop::Paused && !self.trunk.waits_for_node() && self.trunk.has_room_to_reply()
    }

    /// Nothing more will be added to the output.
    pub fn has_ended(&self) -> bool {
        self.trunk.phase == Phase::Ended
    }

    /// The socket may be dropped.
    pub fn is_finished(&self) -> bool {
        let has_said_all = self.trunk.output.is_empty() && self.trunk.outgoing.is_empty();
        self.is_aborted || self.has_ended() && self.has_input_ended && has_said_all
    }

    /// Whatever is unsent is given up.
    pub fn is_aborted(&self) -> bool {
        self.is_aborted
    }

    /// When to call [`Session::tick`].
    pub fn deadline(&self) -> Option<Duration> {
        let Trunk { deadline, heartbeat, next_timeout, credentials, .. } = &self.trunk;
        let next_tick = heartbeat.as_ref().map(|heartbeat| heartbeat.next_tick);
        [*deadline, next_tick, *next_timeout, credentials.expires_at].into_iter().flatten().min()
    }

    pub fn tick(&mut self, cx: &Context<'_>) {
        let trunk = &mut self.trunk;
        if trunk.deadline.is_some_and(|deadline| deadline <= cx.now) {
            if trunk.phase == Phase::Opening {
                tracing::warn!("the handshake timed out");
            }
            return self.abort(cx);
        }
        if trunk.credentials.expires_at.take_if(|end| *end <= cx.now).is_some() {
            return self.force_close("credential expired", cx);
        }
        if trunk.next_timeout.take_if(|timeout| *timeout <= cx.now).is_some() {
            self.dialect.enforce_timeouts(trunk, cx);
        }
        let (is_excused, trunk) = (self.waits_for_node(), &mut self.trunk);
        let Some(heartbeat) = &mut trunk.heartbeat else { return };
        match heartbeat.tick(cx.now, is_excused) {
            Beat::Send if trunk.output.is_empty() => self.dialect.put_heartbeat(trunk.output.open()),
            Beat::Send | Beat::Nothing => {}
            Beat::PeerIsDead => {
                tracing::warn!("missed heartbeats from the client");
                self.abort(cx);
            }
        }
    }

    /// The client has closed its side of the socket.
    pub fn input_ended(&mut self) {
        if self.trunk.phase == Phase::Running {
            tracing::warn!("the client hung up without closing the connection");
        }
        self.has_input_ended = true;
    }

    /// The socket is of no more use.
    pub fn abort(&mut self, cx: &Context<'_>) {
        self.dialect.end(&mut self.trunk, cx);
        self.is_aborted = true;
    }

    /// Closes the connection because the node is stopping, or an operator says so.
    pub fn force_close(&mut self, reason: &str, cx: &Context<'_>) {
        match self.trunk.phase {
            Phase::Opening => self.abort(cx),
            Phase::Running => self.dialect.fail(&Code::ConnectionForced.because(reason), &mut self.trunk, cx),
            _ => self.trunk.deadline = self.trunk.deadline.into_iter().chain([cx.now + CLOSE_TIMEOUT]).min(),
        }
        if self.has_ended() {
            (self.unread, self.stop) = (Vec::new(), Stop::Needs(1));
        }
    }

    pub fn notify(&mut self, to: ChannelId, notice: Notice, cx: &Context<'_>) {
        if let Notice::Stored(receipt) | Notice::Full(receipt, _) | Notice::NotStored(receipt) = &notice {
            self.trunk.unstored_bytes -= receipt.bytes;
            self.dialect.room_freed();
        }
        if let Notice::Demand(_) = notice {
            return self.others_wait(cx);
        }
        self.dialect.notify(to, notice, &mut self.trunk, cx);
    }

    /// Goes on with whatever was put off, and turns what has gathered into batches and confirms.
    pub fn flush(&mut self, cx: &Context<'_>) {
        self.trunk.now = cx.now;
        self.dialect.flush(&mut self.trunk, cx);
        self.trunk.routed_bytes = 0;
        if !matches!(self.stop, Stop::Needs(_)) {
            self.consume_unread(cx);
            self.dialect.flush(&mut self.trunk, cx);
        }
        let has_work = self.stop == Stop::Paused || self.trunk.deferred_bytes > 0;
        if self.has_input_ended && !has_work && self.trunk.phase != Phase::Draining {
            self.dialect.end(&mut self.trunk, cx);
        }
    }
}
