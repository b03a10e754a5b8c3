//! What a queue's arguments, policy and operator policy come to, by RabbitMQ's precedence.

use bytes::Bytes;

use super::keys::{TARGET_SIZE, interval_ms, policy_key};
use super::{QueueDefinition, QueueKind};
use crate::message::{Table, Value};

const DEFAULT_DELIVERY_LIMIT: u64 = 20;
const DEFAULT_SEGMENT_BYTES: u64 = 500_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overflow {
    DropHead,
    Reject,
    RejectAndDeadLetter,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLettering {
    pub exchange: Bytes,
    pub routing_key: Option<Bytes>,
    /// At least once: a letter is kept until all its queues have taken it.
    pub insists: bool,
    /// At least once was asked for, and the overflow rules it out.
    pub cannot_insist: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    pub delays_failed: bool,
    pub delays_returned: bool,
    min_ms: u64,
    max_ms: u64,
}

impl Retry {
    pub fn delay_ms(&self, delivery_count: u32) -> u64 {
        self.min_ms.saturating_mul(delivery_count.max(1).into()).min(self.max_ms)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rules {
    pub message_ttl_ms: Option<u64>,
    pub expires_ms: Option<u64>,
    pub max_length: Option<u64>,
    pub max_bytes: Option<u64>,
    pub overflow: Overflow,
    pub dead_lettering: Option<DeadLettering>,
    pub delivery_limit: Option<u64>,
    pub retry: Option<Retry>,
    pub max_priority: u8,
    pub has_single_active_consumer: bool,
    pub consumer_timeout_ms: Option<u64>,
    pub max_age_ms: Option<u64>,
    pub segment_bytes: u64,
    pub initial_members: Option<usize>,
    pub target_members: Option<usize>,
    /// The old locators all mean `balanced`.
    pub balances_leader: Option<bool>,
}

/// The arguments, the policy and the operator policy.
struct Sources<'a>([Table<'a>; 3]);

impl<'a> Sources<'a> {
    fn values(&self, argument: &str) -> impl DoubleEndedIterator<Item = Value<'a>> + use<'a> {
        let ([arguments, policy, operator], key) = (self.0, policy_key(argument));
        [arguments.get(argument), policy.get(key), operator.get(key)].into_iter().flatten()
    }

    /// Negative values stand for no limit.
    fn least(&self, argument: &str) -> Option<u64> {
        self.values(argument).filter_map(natural).min()
    }

    fn argument_first(&self, argument: &str) -> Option<Value<'a>> {
        let mut policies = self.values(argument);
        self.0[0].get(argument).or_else(|| policies.next_back())
    }

    fn policy_first(&self, argument: &str) -> Option<Value<'a>> {
        self.values(argument).next_back()
    }

    fn retry(&self) -> Option<Retry> {
        let kind = self.policy_first("x-delayed-retry-type")?.text().filter(|kind| *kind != b"disabled")?;
        let min_ms = self.least("x-delayed-retry-min")?;
        let max_ms = self.least("x-delayed-retry-max").unwrap_or(0).max(min_ms);
        Some(Retry { delays_failed: kind != b"returned", delays_returned: kind != b"failed", min_ms, max_ms })
    }
}

fn natural(value: Value<'_>) -> Option<u64> {
    value.integer()?.try_into().ok()
}

impl QueueDefinition {
    pub fn rules(&self) -> Rules {
        let [policy, operator] =
            self.policies.each_ref().map(|policy| policy.as_ref().map_or(&[][..], |policy| &policy.definition));
        let sources = Sources([&self.arguments[..], policy, operator].map(Table::stored));
        let (is_quorum, max_length) = (self.kind == QueueKind::Quorum, sources.least("x-max-length"));
        let max_bytes = match self.kind {
            QueueKind::Stream if sources.values("x-max-length-bytes").count() > 1 => {
                Sources([&[][..], policy, operator].map(Table::stored)).least("x-max-length-bytes")
            }
            _ => sources.least("x-max-length-bytes"),
        };
        let overflow =
            if is_quorum { sources.policy_first("x-overflow") } else { sources.argument_first("x-overflow") };
        let overflow = match overflow.and_then(Value::text) {
            Some(b"reject-publish") => Overflow::Reject,
            Some(b"reject-publish-dlx") => Overflow::RejectAndDeadLetter,
            _ => Overflow::DropHead,
        };
        let text = |argument| sources.argument_first(argument)?.text().map(Bytes::copy_from_slice);
        // Keeping what overflows would leave the queue with no limit at all.
        let may_insist = overflow == Overflow::Reject || max_length.or(max_bytes).is_none();
        let should_insist = text("x-dead-letter-strategy").is_some_and(|strategy| strategy == "at-least-once");
        let dead_lettering = text("x-dead-letter-exchange").map(|exchange| DeadLettering {
            exchange,
            routing_key: text("x-dead-letter-routing-key"),
            insists: should_insist && may_insist,
            cannot_insist: should_insist && !may_insist,
        });
        let has_default_limit = is_quorum && sources.values("x-delivery-limit").next().is_none();
        let members = |value| natural(value).and_then(|count| usize::try_from(count).ok());
        let initial_members =
            sources.policy_first("x-initial-cluster-size").or(sources.policy_first("x-quorum-initial-group-size"));
        Rules {
            message_ttl_ms: sources.least("x-message-ttl"),
            expires_ms: sources.least("x-expires"),
            max_length,
            max_bytes,
            overflow,
            dead_lettering,
            delivery_limit: sources.least("x-delivery-limit").or(has_default_limit.then_some(DEFAULT_DELIVERY_LIMIT)),
            retry: sources.retry(),
            max_priority: sources.least("x-max-priority").unwrap_or(0) as u8,
            has_single_active_consumer: self.has_single_active_consumer(),
            consumer_timeout_ms: sources.least("x-consumer-timeout"),
            max_age_ms: sources.policy_first("x-max-age").and_then(interval_ms),
            segment_bytes: sources
                .policy_first("x-stream-max-segment-size-bytes")
                .and_then(natural)
                .unwrap_or(DEFAULT_SEGMENT_BYTES),
            initial_members: initial_members.and_then(members),
            target_members: sources.values(TARGET_SIZE).filter_map(members).max(),
            balances_leader: sources
                .policy_first("x-queue-leader-locator")
                .map(|locator| locator != Value::Text(b"client-local")),
        }
    }
}
