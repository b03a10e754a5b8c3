//! Checking the arguments of queues and consumers.
//!
//! An argument that RabbitMQ acts on is either honoured or refused, never ignored. Unknown and obsolete ones are kept.

use bytes::Bytes;

use super::QueueKind;
use super::keys::{KEYS, NATURAL, TARGET_SIZE, Takes, interval_ms};
use crate::message::{Table, Value};
use crate::queue::{Filter, StreamStart};
use crate::{Refusal, Resource};

const UNSUPPORTED: [&str; 2] = ["x-consumer-disconnected-timeout", "x-member-placement-tag"];

/// The type that `x-queue-type` asks for, if it is there.
pub fn queue_kind(queue: Resource<'_>, arguments: Table<'_>) -> Result<Option<QueueKind>, Refusal> {
    let Some(value) = arguments.get("x-queue-type") else { return Ok(None) };
    let kind = QueueKind::ALL.into_iter().find(|kind| value == Value::Text(kind.name().as_bytes()));
    kind.map(Some)
        .ok_or_else(|| queue.invalid_argument("x-queue-type", format_args!("unsupported queue type '{value}'")))
}

pub(super) fn check_for_queue(queue: Resource<'_>, kind: QueueKind, arguments: Table<'_>) -> Result<(), Refusal> {
    if let Some(name) = UNSUPPORTED.into_iter().find(|name| arguments.get(name).is_some()) {
        return Err(queue.invalid_argument(name, "not supported by this release of Leveret"));
    }
    for key in KEYS.iter().filter(|key| !matches!(key.takes, Takes::Anything)) {
        if checked(queue, arguments, key.argument, &key.takes)?.is_some() && !key.kinds.contains(&kind) {
            return Err(queue.invalid_argument(key.argument, format_args!("not for a {kind} queue")));
        }
    }
    let delay = |name| arguments.get(name).and_then(Value::integer);
    if delay("x-delayed-retry-max").is_some_and(|max| Some(max) < delay("x-delayed-retry-min")) {
        return Err(queue.invalid_argument("x-delayed-retry-max", "it is below 'x-delayed-retry-min'"));
    }
    let needs =
        [("x-dead-letter-routing-key", "x-dead-letter-exchange"), ("x-delayed-retry-type", "x-delayed-retry-min")];
    let is_on = |name: &str| {
        arguments.get(name).is_some_and(|value| !name.ends_with("type") || value != Value::Text(b"disabled"))
    };
    match needs.into_iter().find(|(name, needed)| is_on(name) && !is_on(needed)) {
        Some((name, needed)) => Err(queue.invalid_argument(name, format_args!("it needs '{needed}'"))),
        None => Ok(()),
    }
}

pub(super) fn checked<'a>(
    owner: Resource<'_>,
    arguments: Table<'a>,
    name: &str,
    takes: &Takes,
) -> Result<Option<Value<'a>>, Refusal> {
    let check = |value| takes.check(value).map(|()| value).map_err(|why| owner.invalid_argument(name, why));
    arguments.get(name).map(check).transpose()
}

/// Those that a second declaration must repeat.
pub(super) fn compared_for_queues() -> impl Iterator<Item = &'static str> {
    const PASSED_OVER_BY_RABBITMQ: [&str; 3] = ["x-consumer-timeout", "x-stream-filter-size-bytes", TARGET_SIZE];
    let checked = KEYS.iter().filter(|key| !matches!(key.takes, Takes::Anything));
    checked.map(|key| key.argument).filter(|name| !PASSED_OVER_BY_RABBITMQ.contains(name))
}

pub(super) fn check_equivalent(
    owner: Resource<'_>,
    names: impl IntoIterator<Item = &'static str>,
    received: &[u8],
    current: &[u8],
) -> Result<(), Refusal> {
    let (received, current) = (Table::stored(received), Table::stored(current));
    let show = |value: Option<Value<'_>>| value.map_or("none".to_owned(), |value| format!("'{value}'"));
    match names.into_iter().find(|name| received.get(name) != current.get(name)) {
        Some(name) => Err(owner.inequivalent(name, &show(received.get(name)), &show(current.get(name)))),
        None => Ok(()),
    }
}

pub struct ConsumerArguments {
    pub priority: i64,
    pub timeout_ms: Option<u64>,
    pub start: StreamStart,
    pub filter: Option<Box<Filter>>,
}

impl ConsumerArguments {
    pub fn parse(queue: Resource<'_>, kind: QueueKind, arguments: Table<'_>) -> Result<Self, Refusal> {
        const OFFSET: &str = "x-stream-offset";
        const FILTER: &str = "x-stream-filter";
        const UNFILTERED: &str = "x-stream-match-unfiltered";
        let foreign = if kind == QueueKind::Stream { &["x-priority"][..] } else { &[OFFSET, FILTER, UNFILTERED] };
        // Some clients send a priority of 0 to every queue.
        let is_set =
            |name: &&&str| arguments.get(name).is_some_and(|value| **name == OFFSET || value != Value::Integer(0));
        if let Some(name) = foreign.iter().find(is_set) {
            return Err(queue.invalid_argument(name, format_args!("not for a {kind} queue")));
        }
        let integer = |name, takes| checked(queue, arguments, name, &takes).map(|value| value?.integer());
        let start = match arguments.get(OFFSET) {
            None | Some(Value::Text(b"next")) => StreamStart::Next,
            Some(Value::Text(b"first")) => StreamStart::First,
            Some(Value::Text(b"last")) => StreamStart::Last,
            Some(Value::Integer(offset)) => StreamStart::Offset(offset.try_into().unwrap_or(0)),
            Some(Value::Timestamp(seconds)) => StreamStart::Time { ms: seconds.saturating_mul(1000) },
            Some(other) => interval_ms(other).map(|ms| StreamStart::Age { ms }).ok_or_else(|| {
                let expected = "first, last, next, a number, a timestamp or an interval such as 1h";
                queue.invalid_argument(OFFSET, format_args!("expected {expected}, got '{other}'"))
            })?,
        };
        let takes_unfiltered = checked(queue, arguments, UNFILTERED, &Takes::Bool)? == Some(Value::Bool(true));
        let filter = arguments.get(FILTER).map(|wanted| {
            let values = if let Value::Array(array) = wanted { Value::elements(array).collect() } else { vec![wanted] };
            let values = values.into_iter().map(|value| value.text().map(Bytes::copy_from_slice));
            let values =
                values.collect::<Option<_>>().map(|values| Filter { values, takes_unfiltered, expression: None });
            values.ok_or_else(|| queue.invalid_argument(FILTER, "expected a string or an array of strings"))
        });
        Ok(Self {
            priority: integer("x-priority", Takes::Integer(i64::MIN..=i64::MAX))?.unwrap_or(0),
            timeout_ms: integer("x-consumer-timeout", NATURAL)?.map(i64::cast_unsigned),
            start,
            filter: filter.transpose()?.map(Box::new),
        })
    }
}
