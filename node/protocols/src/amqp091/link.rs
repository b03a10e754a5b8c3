//! What a connection's channels share: the socket's output, the requests for the node, and the budgets.

use std::sync::Arc;
use std::time::Duration;

use leveret_broker::access::Principal;
use leveret_broker::metadata::{QueueId, Vhost};
use leveret_broker::{Code, Name, Refusal};

use super::Settings;
use super::frame::put_method;
use super::method::Method;
use crate::{Context, Happening, Outgoing, Output, ReplyAddress, Usage};

/// Published bytes that the queues have not stored yet. Past this, the socket is not read.
const PUBLISH_CREDIT_BYTES: usize = 4 << 20;
/// Frames held for channels that wait for an answer.
const MAX_DEFERRED_BYTES: usize = 1 << 20;
/// Output other than deliveries, which their consumers' windows bound, that the client has not read.
const MAX_UNREAD_REPLY_BYTES: usize = 4 << 20;
/// Deliveries past this count as replies: each new consumer brings a new window, so windows alone bound nothing.
const MAX_UNREAD_DELIVERY_BYTES: usize = 64 << 20;
/// Routing's cost grows with the key's length. After this many bytes of keys, other connections get a turn.
const ROUTED_BYTES_PER_TURN: usize = 16 << 10;

#[derive(Clone, Copy, Debug, Default)]
pub struct Capabilities {
    pub authentication_failure_close: bool,
    pub connection_blocked: bool,
    pub consumer_cancel_notify: bool,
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

pub struct Link {
    pub settings: Arc<Settings>,
    pub connection: u64,
    pub principal: Principal,
    pub vhost: Name,
    pub capabilities: Capabilities,
    pub frame_max: u32,
    pub output: Output,
    pub outgoing: Vec<Outgoing>,
    pub usage: Usage,
    pub last_route: LastRoute,
    pub has_exclusive_queues: bool,
    pub unstored_bytes: usize,
    pub deferred_bytes: usize,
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

impl Link {
    pub fn new(settings: Arc<Settings>, connection: u64) -> Self {
        Self {
            frame_max: settings.initial_frame_max,
            settings,
            connection,
            principal: Principal::default(),
            vhost: Name::default(),
            capabilities: Capabilities::default(),
            output: Output::default(),
            outgoing: Vec::new(),
            usage: Usage::default(),
            last_route: LastRoute::default(),
            has_exclusive_queues: false,
            unstored_bytes: 0,
            deferred_bytes: 0,
            partial_bytes: 0,
            delivery_bytes: 0,
            input_ahead_bytes: 0,
            routed_bytes: 0,
            now: Duration::ZERO,
            next_timeout: None,
        }
    }

    #[inline]
    pub fn send(&mut self, channel: u16, method: Method<'_>) {
        put_method(self.output.open(), channel, &method);
    }

    pub fn happened(&mut self, happening: Happening) {
        self.outgoing.push(Outgoing::Happened(happening));
    }

    pub fn vhost<'a>(&self, cx: &Context<'a>) -> Result<&'a Vhost, Refusal> {
        cx.metadata
            .vhost(&self.vhost)
            .ok_or_else(|| Code::NotAllowed.because(format!("vhost {} not found", self.vhost)))
    }

    /// The node, not the client, is what holds things up.
    #[inline]
    pub fn waits_for_node(&self) -> bool {
        self.unstored_bytes >= PUBLISH_CREDIT_BYTES || self.deferred_bytes >= MAX_DEFERRED_BYTES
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
    pub fn has_used_its_turn(&self) -> bool {
        self.routed_bytes >= ROUTED_BYTES_PER_TURN
    }

    #[inline]
    pub fn has_publish_credit(&self) -> bool {
        self.unstored_bytes < PUBLISH_CREDIT_BYTES
    }
}
