//! What all of a connection shares, in any protocol: who it is, the socket's output, the requests for the node, and the
//! budgets.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use leveret_broker::access::{Principal, Seat};
use leveret_broker::metadata::{Change, Command, QueueId, Vhost};
use leveret_broker::queue::{ChannelId, Request};
use leveret_broker::{Code, Name, Refusal};

use crate::heartbeat::Heartbeat;
use crate::login::Credentials;
use crate::{Arrival, Context, Happening, Outgoing, Output, ReplyAddress, Settings, Usage};

/// Published bytes that the queues have not stored yet. Past this, the socket is not read.
const PUBLISH_CREDIT_BYTES: usize = 4 << 20;
/// Every copy counts, so a wide fan-out gets more, up to [`MAX_SENT_BYTES`]. Its batches would otherwise be tiny.
const CREDIT_PER_QUEUE_BYTES: usize = 256 << 10;
/// Each queue's log copies a message, so the copies of a large one go to their queues this much at a time.
const MAX_SENT_BYTES: usize = 16 << 20;
/// Frames held for channels that wait for an answer.
const MAX_DEFERRED_BYTES: usize = 1 << 20;
/// Output other than deliveries, which their consumers' windows bound, that the client has not read.
const MAX_UNREAD_REPLY_BYTES: usize = 4 << 20;
/// Deliveries past this count as replies: each new consumer brings a new window, so windows alone bound nothing.
const MAX_UNREAD_DELIVERY_BYTES: usize = 64 << 20;
/// Routing's cost grows with the key's length. After this many bytes of keys, other connections get a turn.
const ROUTED_BYTES_PER_TURN: usize = 16 << 10;

/// How long a client has to answer a close, and to read what was sent last.
pub const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);
/// Longer after its own close, whose answer may be behind many deliveries.
const CLOSE_ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// A connection's unfinished and uncommitted messages may together be this large, or twice the largest allowed.
const MAX_PARTIAL_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Opening,
    Running,
    /// The client has said that it closes. What it sent before still takes effect.
    Draining,
    /// The node has said so, and waits for the answer.
    Closing,
    Ended,
}

/// Where the last message went. Most publishers send many with one route.
#[derive(Default)]
pub struct LastRoute {
    /// The exchange and routing key as an item begins with them; empty if the route may not be used again.
    pub route: Vec<u8>,
    pub metadata_version: u64,
    /// As of that version, the user may write to it.
    pub exchange: Option<Name>,
    pub queues: Vec<QueueId>,
    pub requester: Option<ReplyAddress>,
}

pub struct Trunk {
    pub settings: Arc<Settings>,
    pub connection: u64,
    pub arrival: Arrival,
    pub phase: Phase,
    /// For the handshake, and later for the close.
    pub deadline: Option<Duration>,
    pub credentials: Credentials,
    pub principal: Principal,
    pub vhost: Name,
    pub has_opened: bool,
    /// While it is in a vhost.
    pub seat: Option<Seat>,
    /// As a table of AMQP 0-9-1.
    pub client_properties: Bytes,
    pub heartbeat: Option<Heartbeat>,
    pub heartbeat_seconds: u16,
    pub frame_max: u32,
    pub channel_max: u16,
    pub output: Output,
    pub outgoing: Vec<Outgoing>,
    pub usage: Usage,
    pub last_route: LastRoute,
    pub has_exclusive_queues: bool,
    pub unstored_bytes: usize,
    pub deferred_bytes: usize,
    /// The next frame must wait until the node has answered an earlier one.
    pub awaits_answer: bool,
    /// In messages whose last frame is still to come, or whose transaction is not committed.
    pub partial_bytes: usize,
    /// Put into the output since it was last empty.
    pub delivery_bytes: usize,
    /// How much input is waiting behind the frame in hand.
    pub input_ahead_bytes: usize,
    /// The routes that have been worked out since the last flush.
    pub routed_bytes: usize,
    /// Of the last flush.
    pub now: Duration,
    /// No delivery times out before this.
    pub next_timeout: Option<Duration>,
}

impl Trunk {
    pub fn new(settings: Arc<Settings>, connection: u64, arrival: Arrival, now: Duration) -> Self {
        Self {
            deadline: Some(now + settings.handshake_timeout),
            frame_max: settings.initial_frame_max,
            settings,
            connection,
            principal: Principal::default(),
            vhost: Name::default(),
            arrival,
            phase: Phase::Opening,
            credentials: Credentials::default(),
            has_opened: false,
            seat: None,
            client_properties: Bytes::new(),
            heartbeat: None,
            heartbeat_seconds: 0,
            channel_max: 0,
            output: Output::default(),
            outgoing: Vec::new(),
            usage: Usage::default(),
            last_route: LastRoute::default(),
            has_exclusive_queues: false,
            unstored_bytes: 0,
            deferred_bytes: 0,
            awaits_answer: false,
            partial_bytes: 0,
            delivery_bytes: 0,
            input_ahead_bytes: 0,
            routed_bytes: 0,
            now: Duration::ZERO,
            next_timeout: None,
        }
    }

    pub fn happened(&mut self, happening: Happening) {
        self.outgoing.push(Outgoing::Happened(happening));
    }

    #[inline]
    pub fn tell(&mut self, queue: QueueId, from: ChannelId, request: Request) {
        self.outgoing.push(Outgoing::Queue { queue, from, request });
    }

    pub fn submit(&mut self, from: ChannelId, command: Command) {
        self.outgoing.push(Outgoing::Metadata { from, command, user: self.principal.name.clone() });
    }

    /// Submits a change to its own vhost.
    pub fn propose(&mut self, from: ChannelId, change: Change) {
        self.has_exclusive_queues |= matches!(&change, Change::DeclareQueue(queue) if queue.owner.is_some());
        self.submit(from, Command::Change { vhost: self.vhost.clone(), change });
    }

    /// How much of `outgoing` may leave now. The rest keeps its order.
    pub fn outgoing_due(&self) -> usize {
        if self.unstored_bytes <= MAX_SENT_BYTES {
            return self.outgoing.len();
        }
        let credit_of = |outgoing: &Outgoing| match outgoing {
            Outgoing::Queue {
                request: Request::Publish { receipt, .. } | Request::PublishOnce { receipt, .. },
                ..
            }
            | Outgoing::Reply { receipt, .. } => receipt.bytes,
            _ => 0,
        };
        let mut sent_bytes = self.unstored_bytes.saturating_sub(self.outgoing.iter().map(credit_of).sum());
        let is_due = |bytes: &usize| {
            sent_bytes += bytes;
            *bytes == 0 || sent_bytes - bytes < MAX_SENT_BYTES
        };
        self.outgoing.iter().map(credit_of).take_while(is_due).count()
    }

    pub fn vhost<'a>(&self, cx: &Context<'a>) -> Result<&'a Vhost, Refusal> {
        cx.metadata
            .vhost(&self.vhost)
            .ok_or_else(|| Code::NotAllowed.because(format!("vhost {} not found", self.vhost)))
    }

    /// The node, not the client, is what holds things up.
    #[inline]
    pub fn waits_for_node(&self) -> bool {
        !self.has_publish_credit()
            || self.deferred_bytes >= MAX_DEFERRED_BYTES
            || self.awaits_answer
            || self.phase == Phase::Opening && self.credentials.awaits_verdict
    }

    /// Whether the next frame must wait, since a budget is spent.
    #[inline]
    pub fn must_pause(&self) -> bool {
        self.waits_for_node() || !self.has_room_to_reply() || self.routed_bytes >= ROUTED_BYTES_PER_TURN
    }

    #[inline]
    pub fn has_room_to_reply(&self) -> bool {
        self.output.len() < MAX_UNREAD_REPLY_BYTES + self.delivery_bytes.min(MAX_UNREAD_DELIVERY_BYTES)
    }

    /// Nothing else bounds the replies to a client that does not read.
    pub fn has_room_for_direct_reply(&self) -> bool {
        self.output.len() < MAX_UNREAD_DELIVERY_BYTES
    }

    #[inline]
    pub fn has_publish_credit(&self) -> bool {
        let for_fan_out = || (self.last_route.queues.len() * CREDIT_PER_QUEUE_BYTES).min(MAX_SENT_BYTES);
        self.unstored_bytes < PUBLISH_CREDIT_BYTES || self.unstored_bytes < for_fan_out()
    }

    pub fn limit_partial_bytes(&self) -> Result<(), Refusal> {
        let limit = MAX_PARTIAL_BYTES.max(2 * self.settings.max_message_bytes);
        if self.partial_bytes > limit {
            let reason =
                format!("the connection's unfinished messages exceed {limit} bytes, counting uncommitted ones");
            return Err(Code::ResourceError.because(reason));
        }
        Ok(())
    }

    pub fn time_out_at(&mut self, at: Duration) {
        self.next_timeout = Some(self.next_timeout.map_or(at, |next| next.min(at)));
    }

    /// Returns whether there are any, and so whether an answer will come, for the channel that has only zeros.
    pub fn release_exclusive_queues(&mut self) -> bool {
        let (connection, has_any) = (self.connection, std::mem::take(&mut self.has_exclusive_queues));
        if has_any {
            self.submit(ChannelId { connection, ..ChannelId::default() }, Command::Disconnected { connection });
        }
        has_any
    }

    /// Once the dialect has let go of its queues.
    pub fn end(&mut self, cx: &Context<'_>) {
        self.release_exclusive_queues();
        self.credentials.expires_at = None;
        if self.seat.take().is_some() {
            self.happened(Happening::Closed);
        }
        if self.phase != Phase::Ended {
            (self.phase, self.deadline, self.heartbeat) = (Phase::Ended, Some(cx.now + CLOSE_TIMEOUT), None);
        }
    }

    /// The same, when the client's own close has been answered.
    pub fn end_as_asked(&mut self, cx: &Context<'_>) {
        let set_by_shutdown = self.deadline;
        self.end(cx);
        self.deadline = set_by_shutdown.or(Some(cx.now + CLOSE_ANSWER_TIMEOUT));
    }
}
