//! What clients declare, and when a second declaration means the same.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::keys::{NATURAL, Takes};
use super::policy::ALTERNATE_EXCHANGE;
use super::{Placement, Policy, arguments};
use crate::message::{Table, Value};
use crate::{Code, Name, Refusal, Resource};

/// The id of a queue's log. Each declaration that makes a queue takes a new one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct QueueId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum QueueKind {
    Classic,
    Quorum,
    Stream,
}

impl QueueKind {
    pub const ALL: [Self; 3] = [Self::Classic, Self::Quorum, Self::Stream];

    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
            Self::Stream => "stream",
        }
    }
}

impl fmt::Display for QueueKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueDefinition {
    /// These two are given when the declaration is applied.
    pub id: QueueId,
    pub placement: Placement,
    pub name: Name,
    pub kind: QueueKind,
    pub durable: bool,
    pub auto_delete: bool,
    /// The connection that has an exclusive queue to itself.
    pub owner: Option<u64>,
    /// The fields of an AMQP table.
    pub arguments: Bytes,
    /// The delayed-message exchange whose messages wait here. No client reads or writes such a queue.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holds_for: Option<Name>,
    /// The policy and the operator policy that apply.
    #[serde(skip)]
    pub policies: [Option<Arc<Policy>>; 2],
}

impl QueueDefinition {
    pub fn durable(name: Name, kind: QueueKind) -> Self {
        let (id, placement, arguments, policies) = Default::default();
        Self {
            id,
            placement,
            name,
            kind,
            durable: true,
            auto_delete: false,
            owner: None,
            arguments,
            holds_for: None,
            policies,
        }
    }

    /// Whether it was declared without `x-queue-type`.
    pub fn has_default_kind(&self) -> bool {
        Table::stored(&self.arguments).get("x-queue-type").is_none()
    }

    pub fn has_single_active_consumer(&self) -> bool {
        Table::stored(&self.arguments).get("x-single-active-consumer") == Some(Value::Bool(true))
    }

    pub fn refuse_if_hidden(&self, vhost: &str) -> Result<(), Refusal> {
        self.holds_for.as_ref().map_or(Ok(()), |exchange| {
            let queue = Resource::queue(vhost, &self.name);
            Err(Code::AccessRefused.because(format!("{queue} holds the delayed messages of exchange '{exchange}'")))
        })
    }

    pub fn id_unless_stream(&self, vhost: &str, method: &str) -> Result<QueueId, Refusal> {
        let reason = || format!("{method} not supported by stream queues {}", Resource::queue(vhost, &self.name));
        if self.kind == QueueKind::Stream { Err(Code::NotImplemented.because(reason())) } else { Ok(self.id) }
    }

    pub fn outlives_restart(&self) -> bool {
        self.durable && self.owner.is_none()
    }

    /// Whether a queue can be made from this.
    pub fn check(&self, vhost: &str) -> Result<(), Refusal> {
        let queue = Resource::queue(vhost, &self.name);
        arguments::check_for_queue(queue, self.kind, Table::stored(&self.arguments))?;
        let short_lived = [
            ("auto-delete", self.auto_delete),
            ("exclusive-owner", self.owner.is_some()),
            ("non-durable", !self.durable),
        ];
        match short_lived.into_iter().find(|(_, is_set)| *is_set && self.kind != QueueKind::Classic) {
            Some((property, _)) => {
                Err(Code::PreconditionFailed.because(format!("invalid property '{property}' for {queue}")))
            }
            None => Ok(()),
        }
    }

    pub fn check_access(&self, vhost: &str, connection: u64) -> Result<(), Refusal> {
        if self.owner.is_some_and(|owner| owner != connection) { Err(self.locked(vhost)) } else { Ok(()) }
    }

    fn locked(&self, vhost: &str) -> Refusal {
        Code::ResourceLocked.because(format!(
            "cannot obtain exclusive access to locked {}. It could be originally declared on another connection or \
             the exclusive property value does not match that of the original declaration.",
            Resource::queue(vhost, &self.name)
        ))
    }

    pub fn check_equivalent(&self, vhost: &str, received: &Self) -> Result<(), Refusal> {
        if received.owner != self.owner {
            return Err(self.locked(vhost));
        }
        let queue = Resource::queue(vhost, &self.name);
        if self.owner.is_none() {
            queue.require_same("durable", received.durable, self.durable)?;
        }
        queue.require_same("auto_delete", received.auto_delete, self.auto_delete)?;
        queue.require_same("x-queue-type", received.kind, self.kind)?;
        arguments::check_equivalent(queue, arguments::compared_for_queues(), &received.arguments, &self.arguments)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExchangeKind {
    Direct,
    Fanout,
    Topic,
    Headers,
    ConsistentHash,
    LocalRandom,
    Delayed,
    /// A fanout that a federation link declares upstream, which holds back what has travelled far enough.
    FederationUpstream,
}

const DELAYED_TYPE: &str = "x-delayed-type";
pub const MAX_HOPS: &str = "x-max-hops";
pub const DOWNSTREAM_NAME: &str = "x-downstream-name";
pub const DOWNSTREAM_VHOST: &str = "x-downstream-vhost";
pub(super) const HASH_HEADER: &str = "hash-header";
pub(super) const HASH_PROPERTY: &str = "hash-property";

impl ExchangeKind {
    pub const ALL: [Self; 8] = [
        Self::Direct,
        Self::Fanout,
        Self::Topic,
        Self::Headers,
        Self::ConsistentHash,
        Self::LocalRandom,
        Self::Delayed,
        Self::FederationUpstream,
    ];

    pub fn parse(name: &[u8]) -> Result<Self, Refusal> {
        let known = Self::ALL.into_iter().find(|kind| kind.name().as_bytes() == name);
        known.ok_or_else(|| {
            Code::PreconditionFailed.because(format!("unknown exchange type '{}'", String::from_utf8_lossy(name)))
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Fanout => "fanout",
            Self::Topic => "topic",
            Self::Headers => "headers",
            Self::ConsistentHash => "x-consistent-hash",
            Self::LocalRandom => "x-local-random",
            Self::Delayed => "x-delayed-message",
            Self::FederationUpstream => "x-federation-upstream",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExchangeDefinition {
    pub name: Name,
    pub kind: ExchangeKind,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: Bytes,
}

impl ExchangeDefinition {
    pub(super) fn predeclared() -> impl Iterator<Item = Self> {
        use ExchangeKind::{Direct, Fanout, Headers, Topic};
        let public = [
            ("amq.direct", Direct),
            ("amq.fanout", Fanout),
            ("amq.topic", Topic),
            ("amq.headers", Headers),
            ("amq.match", Headers),
        ];
        let all = public.into_iter().map(|exchange| (exchange, false)).chain([(("amq.rabbitmq.trace", Topic), true)]);
        all.map(|((name, kind), internal)| Self {
            name: name.into(),
            kind,
            durable: true,
            auto_delete: false,
            internal,
            arguments: Bytes::new(),
        })
    }

    /// How it picks among its bindings. `None` for a delayed one that does not say.
    pub(super) fn routing_kind(&self) -> Option<ExchangeKind> {
        match self.kind {
            ExchangeKind::Delayed => {
                let kind = ExchangeKind::parse(Table::stored(&self.arguments).get(DELAYED_TYPE)?.text()?);
                kind.ok().filter(|kind| *kind != ExchangeKind::Delayed)
            }
            kind => Some(kind),
        }
    }

    pub fn check_arguments(&self, vhost: &str) -> Result<(), Refusal> {
        let exchange = Resource::exchange(vhost, &self.name);
        let checked = |name, takes| arguments::checked(exchange, Table::stored(&self.arguments), name, &takes);
        checked(ALTERNATE_EXCHANGE, Takes::ShortText)?;
        match self.routing_kind() {
            None => Err(exchange.invalid_argument(DELAYED_TYPE, "it must be given, and name another type of exchange")),
            Some(ExchangeKind::ConsistentHash) => {
                let property = checked(HASH_PROPERTY, Takes::Word(&["correlation_id", "message_id", "timestamp"]))?;
                let both: Option<Value<'_>> = checked(HASH_HEADER, Takes::ShortText)?.and(property);
                both.map_or(Ok(()), |_| Err(exchange.invalid_argument(HASH_HEADER, "it excludes 'hash-property'")))
            }
            Some(ExchangeKind::FederationUpstream) => checked(MAX_HOPS, NATURAL)?
                .map(drop)
                .ok_or_else(|| exchange.invalid_argument(MAX_HOPS, "it must be given")),
            Some(_) => Ok(()),
        }
    }

    pub fn check_equivalent(&self, vhost: &str, received: &Self) -> Result<(), Refusal> {
        let exchange = Resource::exchange(vhost, &self.name);
        exchange.require_same("type", received.kind.name(), self.kind.name())?;
        exchange.require_same("durable", received.durable, self.durable)?;
        exchange.require_same("internal", received.internal, self.internal)?;
        exchange.require_same("auto_delete", received.auto_delete, self.auto_delete)?;
        let own = match self.kind {
            ExchangeKind::Delayed => Some(DELAYED_TYPE),
            ExchangeKind::FederationUpstream => Some(MAX_HOPS),
            _ => None,
        };
        let compared = [ALTERNATE_EXCHANGE].into_iter().chain(own);
        arguments::check_equivalent(exchange, compared, &received.arguments, &self.arguments)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Destination {
    Queue(Name),
    Exchange(Name),
}

impl Destination {
    pub fn kind_and_name(&self) -> (&'static str, &Name) {
        match self {
            Self::Queue(name) => ("queue", name),
            Self::Exchange(name) => ("exchange", name),
        }
    }
}

/// Ordered by destination first, so that all the bindings to one are neighbours.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Binding {
    pub destination: Destination,
    pub source: Name,
    pub key: Bytes,
    /// Sorted by name.
    pub arguments: Bytes,
}
