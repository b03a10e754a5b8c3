//! The `x-` arguments of queues, exchanges and consumers.
//!
//! An argument that RabbitMQ acts on is either honoured or refused, never ignored. Unknown and obsolete ones are kept.

use super::QueueKind;
use crate::message::{Table, Value};
use crate::queue::StreamStart;
use crate::{Refusal, Resource};

const UNSUPPORTED_FOR_QUEUES: &[&str] = &[
    "x-consumer-disconnected-timeout",
    "x-consumer-timeout",
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-dead-letter-strategy",
    "x-delayed-retry-max",
    "x-delayed-retry-min",
    "x-delayed-retry-type",
    "x-delivery-limit",
    "x-expires",
    "x-max-age",
    "x-max-length",
    "x-max-length-bytes",
    "x-max-priority",
    "x-member-placement-tag",
    "x-message-ttl",
    "x-overflow",
    "x-quorum-target-group-size",
    "x-single-active-consumer",
    "x-stream-filter-size-bytes",
    "x-stream-max-segment-size-bytes",
];
const UNSUPPORTED_FOR_EXCHANGES: &[&str] = &["alternate-exchange"];
const UNSUPPORTED_FOR_CONSUMERS: &[&str] = &["x-consumer-timeout", "x-stream-filter", "x-stream-match-unfiltered"];

const QUORUM_SIZE: &str = "x-quorum-initial-group-size";
const STREAM_SIZE: &str = "x-initial-cluster-size";
const LOCATOR: &str = "x-queue-leader-locator";

/// An argument about where a queue lives.
struct PlacementArgument {
    name: &'static str,
    kinds: &'static [QueueKind],
    expected: &'static str,
    accepts: fn(Value<'_>) -> bool,
}

const PLACEMENT: [PlacementArgument; 3] = [
    PlacementArgument {
        name: QUORUM_SIZE,
        kinds: &[QueueKind::Quorum],
        expected: "a positive integer",
        accepts: is_positive,
    },
    PlacementArgument {
        name: STREAM_SIZE,
        kinds: &[QueueKind::Stream],
        expected: "a positive integer",
        accepts: is_positive,
    },
    PlacementArgument {
        name: LOCATOR,
        kinds: &QueueKind::ALL,
        expected: "client-local or balanced",
        accepts: is_locator,
    },
];

fn is_positive(value: Value<'_>) -> bool {
    matches!(value, Value::Integer(1..))
}

fn is_locator(value: Value<'_>) -> bool {
    matches!(value, Value::Text(b"client-local" | b"balanced" | b"random" | b"least-leaders" | b"min-masters"))
}

fn refuse_unsupported(owner: Resource<'_>, unsupported: &[&str], arguments: Table<'_>) -> Result<(), Refusal> {
    // `false` switches a feature off, which is what is on offer.
    let is_asked_for = |name: &&&str| arguments.get(name).is_some_and(|value| value != Value::Bool(false));
    unsupported.iter().find(is_asked_for).map_or(Ok(()), |name| Err(owner.unsupported_argument(name)))
}

/// The type that `x-queue-type` asks for, if it is there.
pub fn queue_kind(queue: Resource<'_>, arguments: Table<'_>) -> Result<Option<QueueKind>, Refusal> {
    let Some(value) = arguments.get("x-queue-type") else { return Ok(None) };
    let kind = QueueKind::ALL.into_iter().find(|kind| value == Value::Text(kind.name().as_bytes()));
    kind.map(Some)
        .ok_or_else(|| queue.invalid_argument("x-queue-type", format_args!("unsupported queue type '{value}'")))
}

pub(super) fn check_for_queue(queue: Resource<'_>, kind: QueueKind, arguments: Table<'_>) -> Result<(), Refusal> {
    refuse_unsupported(queue, UNSUPPORTED_FOR_QUEUES, arguments)?;
    for PlacementArgument { name, kinds, expected, accepts } in PLACEMENT {
        match arguments.get(name) {
            Some(_) if !kinds.contains(&kind) => {
                return Err(queue.invalid_argument(name, format_args!("not for a {kind} queue")));
            }
            Some(value) if !accepts(value) => {
                return Err(queue.invalid_argument(name, format_args!("expected {expected}, got '{value}'")));
            }
            _ => {}
        }
    }
    Ok(())
}

/// How many members the queue asks for, and whether it asks for a balanced leader. The old locators all mean that.
pub(super) fn placement_wishes(arguments: Table<'_>) -> (Option<usize>, Option<bool>) {
    let size = match arguments.get(QUORUM_SIZE).or(arguments.get(STREAM_SIZE)) {
        Some(Value::Integer(size)) => usize::try_from(size).ok(),
        _ => None,
    };
    (size, arguments.get(LOCATOR).map(|locator| locator != Value::Text(b"client-local")))
}

pub(super) fn check_equivalent(queue: Resource<'_>, received: Table<'_>, current: Table<'_>) -> Result<(), Refusal> {
    let show = |value: Option<Value<'_>>| value.map_or("none".to_owned(), |value| format!("'{value}'"));
    match PLACEMENT.iter().map(|placement| placement.name).find(|name| received.get(name) != current.get(name)) {
        Some(name) => Err(queue.inequivalent(name, &show(received.get(name)), &show(current.get(name)))),
        None => Ok(()),
    }
}

pub(super) fn check_for_exchange(exchange: Resource<'_>, arguments: Table<'_>) -> Result<(), Refusal> {
    refuse_unsupported(exchange, UNSUPPORTED_FOR_EXCHANGES, arguments)
}

/// Checks a consumer's arguments, and returns where it starts if the queue is a stream.
pub fn consumer_start(queue: Resource<'_>, kind: QueueKind, arguments: Table<'_>) -> Result<StreamStart, Refusal> {
    const OFFSET: &str = "x-stream-offset";
    refuse_unsupported(queue, UNSUPPORTED_FOR_CONSUMERS, arguments)?;
    if arguments.get("x-priority").is_some_and(|priority| priority != Value::Integer(0)) {
        return Err(queue.unsupported_argument("x-priority"));
    }
    match arguments.get(OFFSET) {
        None => Ok(StreamStart::Next),
        Some(_) if kind != QueueKind::Stream => {
            Err(queue.invalid_argument(OFFSET, format_args!("not for a {kind} queue")))
        }
        Some(Value::Text(b"first")) => Ok(StreamStart::First),
        Some(Value::Text(b"last")) => Ok(StreamStart::Last),
        Some(Value::Text(b"next")) => Ok(StreamStart::Next),
        Some(Value::Integer(offset)) => Ok(StreamStart::Offset(offset.try_into().unwrap_or(0))),
        Some(other) => {
            let why = format_args!("this release of Leveret takes first, last, next or a number, not '{other}'");
            Err(queue.invalid_argument(OFFSET, why))
        }
    }
}
