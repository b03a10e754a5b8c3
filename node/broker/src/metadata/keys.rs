//! The settings of queues, which are arguments with `x-` in front and policy keys without.

use std::ops::RangeInclusive;

use super::QueueKind::{self, Classic, Quorum, Stream};
use crate::message::{MAX_TTL_MS, Value};

pub enum Takes {
    Integer(RangeInclusive<i64>),
    Bool,
    /// An exchange's name or a routing key.
    ShortText,
    Word(&'static [&'static str]),
    Interval,
    /// It is obsolete: kept, and neither checked nor compared.
    Anything,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SetBy {
    Argument,
    /// An argument or a policy.
    Policy,
    /// Either of those, or an operator policy.
    Operator,
}

pub struct Key {
    pub argument: &'static str,
    pub kinds: &'static [QueueKind],
    pub takes: Takes,
    pub set_by: SetBy,
}

const ALL: &[QueueKind] = &QueueKind::ALL;
const QUEUES: &[QueueKind] = &[Classic, Quorum];
pub const NATURAL: Takes = Takes::Integer(0..=i64::MAX);
const POSITIVE: Takes = Takes::Integer(1..=i64::MAX);
const MILLISECONDS: Takes = Takes::Integer(1..=MAX_TTL_MS as i64);
const LOCATORS: &[&str] = &["client-local", "balanced", "random", "least-leaders", "min-masters"];

const fn key(argument: &'static str, kinds: &'static [QueueKind], takes: Takes, set_by: SetBy) -> Key {
    Key { argument, kinds, takes, set_by }
}

pub static KEYS: [Key; 27] = [
    key("x-message-ttl", QUEUES, Takes::Integer(0..=MAX_TTL_MS as i64), SetBy::Operator),
    key("x-expires", QUEUES, MILLISECONDS, SetBy::Operator),
    key("x-max-length", QUEUES, NATURAL, SetBy::Operator),
    key("x-max-length-bytes", ALL, NATURAL, SetBy::Operator),
    key("x-overflow", QUEUES, Takes::Word(&["drop-head", "reject-publish", "reject-publish-dlx"]), SetBy::Operator),
    key("x-dead-letter-exchange", QUEUES, Takes::ShortText, SetBy::Policy),
    key("x-dead-letter-routing-key", QUEUES, Takes::ShortText, SetBy::Policy),
    key("x-dead-letter-strategy", &[Quorum], Takes::Word(&["at-most-once", "at-least-once"]), SetBy::Policy),
    key("x-delivery-limit", &[Quorum], Takes::Integer(i64::MIN..=i64::MAX), SetBy::Operator),
    key("x-delayed-retry-type", &[Quorum], Takes::Word(&["disabled", "all", "failed", "returned"]), SetBy::Policy),
    key("x-delayed-retry-min", &[Quorum], MILLISECONDS, SetBy::Policy),
    key("x-delayed-retry-max", &[Quorum], MILLISECONDS, SetBy::Policy),
    key("x-max-priority", &[Classic], Takes::Integer(0..=255), SetBy::Argument),
    key("x-single-active-consumer", QUEUES, Takes::Bool, SetBy::Argument),
    key("x-consumer-timeout", ALL, NATURAL, SetBy::Policy),
    key("x-max-age", &[Stream], Takes::Interval, SetBy::Policy),
    key("x-stream-max-segment-size-bytes", &[Stream], NATURAL, SetBy::Policy),
    // Filters are exact, which is as good as any size.
    key("x-stream-filter-size-bytes", &[Stream], Takes::Integer(16..=255), SetBy::Policy),
    key("x-quorum-initial-group-size", &[Quorum], POSITIVE, SetBy::Argument),
    key("x-initial-cluster-size", &[Stream], POSITIVE, SetBy::Policy),
    key("x-queue-leader-locator", ALL, Takes::Word(LOCATORS), SetBy::Policy),
    key(TARGET_SIZE, &[Quorum], POSITIVE, SetBy::Operator),
    key("x-queue-mode", &[Classic], Takes::Anything, SetBy::Policy),
    key("x-queue-version", ALL, Takes::Anything, SetBy::Operator),
    key("x-queue-master-locator", &[Classic], Takes::Anything, SetBy::Policy),
    key("x-max-in-memory-length", &[Quorum], Takes::Anything, SetBy::Operator),
    key("x-max-in-memory-bytes", &[Quorum], Takes::Anything, SetBy::Operator),
];
pub const TARGET_SIZE: &str = "x-quorum-target-group-size";

pub fn policy_key(argument: &str) -> &str {
    if argument == TARGET_SIZE { "target-group-size" } else { argument.trim_start_matches("x-") }
}

pub fn by_policy_key(name: &[u8]) -> Option<&'static Key> {
    KEYS.iter().find(|key| key.set_by > SetBy::Argument && policy_key(key.argument).as_bytes() == name)
}

/// The likes of `7D` and `90s`.
pub fn interval_ms(value: Value<'_>) -> Option<u64> {
    const DAY: u64 = 24 * 3600;
    let (unit, count) = value.text()?.split_last()?;
    let units = [(b's', 1), (b'm', 60), (b'h', 3600), (b'D', DAY), (b'M', 30 * DAY), (b'Y', 365 * DAY)];
    let (_, seconds) = units.into_iter().find(|(letter, _)| letter == unit)?;
    let count: u64 = str::from_utf8(count).ok()?.parse().ok().filter(|count| *count > 0)?;
    Some(count.saturating_mul(seconds * 1000))
}

impl Takes {
    /// Fails with what was expected.
    pub fn check(&self, value: Value<'_>) -> Result<(), String> {
        let is_good = match self {
            Self::Integer(range) => value.integer().is_some_and(|integer| range.contains(&integer)),
            Self::Bool => matches!(value, Value::Bool(_)),
            Self::ShortText => value.text().is_some_and(|text| text.len() <= u8::MAX.into()),
            Self::Word(words) => words.iter().any(|word| value == Value::Text(word.as_bytes())),
            Self::Interval => interval_ms(value).is_some(),
            Self::Anything => true,
        };
        let expected = match self {
            Self::Integer(range) if !is_good => match (*range.start(), *range.end()) {
                (i64::MIN, _) => "an integer".to_owned(),
                (1, i64::MAX) => "a positive integer".to_owned(),
                (_, i64::MAX) => "a non-negative integer".to_owned(),
                (least, most) => format!("an integer from {least} to {most}"),
            },
            Self::Bool if !is_good => "a boolean".to_owned(),
            Self::ShortText if !is_good => "a string of 255 bytes at most".to_owned(),
            Self::Word(words) if !is_good => format!("one of {}", words.join(", ")),
            Self::Interval if !is_good => "a number followed by Y, M, D, h, m or s".to_owned(),
            _ => return Ok(()),
        };
        let sort = if value.text().is_some() { "the string " } else { "" };
        Err(format!("expected {expected}, got {sort}'{value}'"))
    }
}
