//! Streams as the stream protocol declares them, and super streams: a direct exchange with a stream for each partition.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;

use super::{
    Binding, Change, Declaration, Destination, ExchangeDefinition, ExchangeKind, Journey, Origin, Provision,
    QueueDefinition, QueueKind, Vhost,
};
use crate::access::Permission::{Configure, Read, Write};
use crate::access::Principal;
use crate::message::{Message, NO_PROPERTIES, Table, TableBuilder, Value};
use crate::{Code, Name, Refusal, Resource};

pub const MAX_PARTITIONS: usize = 1000;
const PARTITION_ORDER: &str = "x-stream-partition-order";
const LOCATOR: &str = "queue-leader-locator";
const TEXT_SETTINGS: [&str; 2] = ["max-age", LOCATOR];
const NUMBER_SETTINGS: [&str; 4] =
    ["max-length-bytes", "stream-max-segment-size-bytes", "initial-cluster-size", "stream-filter-size-bytes"];

/// Queue arguments without their `x-`, all as text. As in RabbitMQ, unknown ones are dropped.
pub type StreamSettings<'a> = &'a [(&'a str, &'a str)];

fn checked_name(name: &str) -> Result<Name, Refusal> {
    let name = name.replace(['\r', '\n'], "");
    if name.is_empty() || name.len() > u8::MAX.into() || name.starts_with("amq.") {
        return Err(Code::PreconditionFailed.because("a name must have 1 to 255 bytes, and not begin with 'amq.'"));
    }
    Ok(name.into())
}

fn order_of(binding: &Binding) -> Option<u64> {
    match Table::stored(&binding.arguments).get(PARTITION_ORDER)? {
        Value::Text(text) => str::from_utf8(text).ok()?.parse().ok(),
        other => other.integer()?.try_into().ok(),
    }
}

impl Vhost {
    pub fn stream(&self, name: &str) -> Option<&Arc<QueueDefinition>> {
        self.queues.get(name).filter(|queue| queue.kind == QueueKind::Stream)
    }

    pub fn stream_declaration(
        &self,
        by: &Principal,
        name: &str,
        settings: StreamSettings<'_>,
    ) -> Result<Declaration<'_>, Refusal> {
        let name = checked_name(name)?;
        let mut arguments = TableBuilder::default().text("x-queue-type", "stream");
        for key in TEXT_SETTINGS.into_iter().chain(NUMBER_SETTINGS) {
            let Some((_, text)) = settings.iter().rfind(|(name, _)| *name == key) else { continue };
            let number = text.parse().ok().filter(|_| NUMBER_SETTINGS.contains(&key));
            let value = number.map_or(Value::Text(text.as_bytes()), Value::Integer);
            arguments = arguments.with(&format!("x-{key}"), value);
        }
        let arguments = Bytes::copy_from_slice(arguments.table().as_bytes());
        self.declaration(by, QueueDefinition { arguments, ..QueueDefinition::durable(name, QueueKind::Stream) })
    }

    /// In their order, each with its index if it has one. `None` if there is no such exchange.
    pub fn partitions(&self, super_stream: &str) -> Option<Vec<(&Arc<QueueDefinition>, Option<u64>)>> {
        let mut partitions = Vec::new();
        for binding in self.exchanges.get(super_stream)?.outbound() {
            if let Destination::Queue(name) = &binding.destination {
                partitions.extend(self.stream(name).map(|stream| (stream, order_of(binding))));
            }
        }
        partitions.sort_by_key(|(_, order)| order.unwrap_or(u64::MAX));
        let by_name = |stream: &QueueDefinition| stream.name.rsplit_once('-')?.1.parse().ok();
        Some(partitions.into_iter().map(|(stream, order)| (stream, order.or_else(|| by_name(stream)))).collect())
    }

    /// The streams that a message with this key would reach. `None` if there is no such exchange.
    pub fn route_to_streams(&self, super_stream: &str, key: &str, origin: Origin) -> Option<Vec<&Name>> {
        self.exchanges.get(super_stream)?;
        let message = Message { routing_key: key.as_bytes(), properties: NO_PROPERTIES, ..Message::default() };
        let mut reached = Vec::new();
        if key.len() <= u8::MAX.into() {
            Journey::new(self, origin, message).route_from(super_stream, &mut reached);
        }
        let queues = reached.into_iter().filter_map(|queue| self.queue_with_id(queue));
        Some(queues.filter(|queue| queue.kind == QueueKind::Stream).map(|stream| &stream.name).collect())
    }

    fn check_super_stream<'a>(
        &self,
        by: &Principal,
        name: &str,
        mut partitions: impl Iterator<Item = &'a Name>,
    ) -> Result<(), Refusal> {
        [Configure, Read].into_iter().try_for_each(|permission| by.check_exchange(self, permission, name))?;
        partitions.try_for_each(|it| by.check_queue(self, Configure, it).and_then(|()| by.check_queue(self, Write, it)))
    }

    /// `partitions` are names and binding keys. `None` if the exchange or any of the streams is there already.
    pub fn to_create_super_stream(
        &self,
        by: &Principal,
        name: &str,
        partitions: &[(&str, &str)],
        settings: StreamSettings<'_>,
    ) -> Result<Option<Vec<Provision>>, Refusal> {
        let name = checked_name(name)?;
        let refuse = |why: &str| {
            Err(Code::PreconditionFailed.because(format!("{} {why}", Resource::exchange(&self.name, &name))))
        };
        if partitions.len() > MAX_PARTITIONS {
            return refuse(&format!("may have {MAX_PARTITIONS} partitions at most"));
        }
        let streams = partitions.iter().map(|(stream, _)| checked_name(stream)).collect::<Result<Vec<_>, _>>()?;
        self.check_super_stream(by, &name, streams.iter())?;
        if streams.iter().collect::<BTreeSet<_>>().len() < streams.len() {
            return refuse("would have two partitions of one name");
        }
        if partitions.iter().any(|(_, key)| key.len() > u8::MAX.into()) {
            return refuse("would have a binding key of more than 255 bytes");
        }
        if self.exchanges.contains_key(&name) || streams.iter().any(|stream| self.queues.contains_key(stream)) {
            return Ok(None);
        }
        let one_field =
            |key, value| Bytes::copy_from_slice(TableBuilder::default().with(key, value).table().as_bytes());
        let mut changes = vec![Change::DeclareExchange(ExchangeDefinition {
            name: name.clone(),
            kind: ExchangeKind::Direct,
            durable: true,
            auto_delete: false,
            internal: false,
            arguments: one_field("x-super-stream", Value::Bool(true)),
        })];
        let is_known = |(key, _): &&(&str, &str)| TEXT_SETTINGS.contains(key) || NUMBER_SETTINGS.contains(key);
        let settings: BTreeMap<_, _> =
            [(LOCATOR, "balanced")].iter().chain(settings.iter().filter(is_known)).copied().collect();
        let settings = Vec::from_iter(settings);
        for (order, (stream, (_, key))) in (0..).zip(streams.into_iter().zip(partitions)) {
            if let Declaration::New(queue) = self.stream_declaration(by, &stream, &settings)? {
                changes.push(Change::DeclareQueue(queue));
            }
            changes.push(Change::Bind(Binding {
                destination: Destination::Queue(stream),
                source: name.clone(),
                key: Bytes::copy_from_slice(key.as_bytes()),
                arguments: one_field(PARTITION_ORDER, Value::Integer(order)),
            }));
        }
        Ok(Some(self.provisions_of(changes)))
    }

    /// With every stream that is bound to it.
    pub fn to_delete_super_stream(&self, by: &Principal, name: &str) -> Result<Vec<Provision>, Refusal> {
        let partitions = self.partitions(name);
        self.check_super_stream(by, name, partitions.iter().flatten().map(|(stream, _)| &stream.name))?;
        let partitions = partitions.ok_or_else(|| Resource::exchange(&self.name, name).not_found())?;
        let streams: BTreeSet<_> = partitions.into_iter().map(|(stream, _)| (stream.name.clone(), stream.id)).collect();
        let streams = streams.into_iter().map(|(name, id)| Change::DeleteQueue { name, id });
        Ok(self.provisions_of(self.to_delete_exchange(by, name.into(), false)?.into_iter().chain(streams)))
    }

    fn provisions_of(&self, changes: impl IntoIterator<Item = Change>) -> Vec<Provision> {
        changes.into_iter().map(|change| Provision::Change { vhost: self.name.clone(), change }).collect()
    }
}
