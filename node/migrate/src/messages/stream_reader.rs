//! Reading a stream over AMQP, which cannot say where a stream ends.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Context;
use leveret_broker::message::{TableBuilder, Value};

use super::PREFETCH;
use super::publisher::OFFSET_HEADER;
use crate::connection::{Connection, Delivery};

/// Of silence, after which a consumer is taken to have reached the end.
const QUIET: Duration = Duration::from_millis(300);
/// RabbitMQ counts a stream's messages only every few seconds, so one that it calls empty may not be.
const QUIET_IF_EMPTY: Duration = Duration::from_secs(1);
/// For a stream whose last offset so far agrees with the broker's count, as it does until retention sets in.
const QUIET_IF_COUNTED: Duration = Duration::from_millis(40);
/// A stream that is being written is never quiet.
const LONGEST_LOOK: Duration = Duration::from_secs(5);

fn offset_of(delivery: &Delivery) -> anyhow::Result<u64> {
    let offset = delivery.message().parsed_properties().header(OFFSET_HEADER).and_then(Value::integer);
    offset.and_then(|offset| u64::try_from(offset).ok()).context("a message has come with no offset")
}

fn subscribe(connection: &mut Connection<'_>, stream: &str, start: Value<'_>) -> anyhow::Result<()> {
    connection.consume(stream, PREFETCH, TableBuilder::default().with(OFFSET_HEADER, start).table())
}

fn take(connection: &mut Connection<'_>) -> anyhow::Result<(u64, Delivery)> {
    loop {
        connection.wait(|it| (!it.deliveries.is_empty() || !it.client.replies.is_empty()).then_some(()))?;
        connection.check_channel()?;
        connection.client.replies.clear();
        if let Some(delivery) = connection.deliveries.pop_front() {
            return Ok((offset_of(&delivery)?, delivery));
        }
    }
}

/// The offset after its last message. `other` is only kept alive meanwhile.
pub fn end_of(connection: &mut Connection<'_>, other: &mut Connection<'_>, stream: &str) -> anyhow::Result<u64> {
    let counted = connection.ready(stream)?;
    if counted == 0 && connection.broker.is_leveret() {
        return Ok(0);
    }
    subscribe(connection, stream, Value::Text(b"last"))?;
    if counted > 0 {
        connection.wait(|it| it.deliveries.front().map(drop))?;
    }
    let (began, mut heard_at, mut end) = (Instant::now(), Instant::now(), 0);
    loop {
        if connection.turn()? {
            heard_at = Instant::now();
        }
        connection.check_channel()?;
        other.flush()?;
        while let Some(delivery) = connection.deliveries.pop_front() {
            end = offset_of(&delivery)?.saturating_add(1);
            connection.ack(delivery.tag);
        }
        let quiet = match end {
            0 => QUIET_IF_EMPTY,
            _ if end == counted => QUIET_IF_COUNTED,
            _ => QUIET,
        };
        if heard_at.elapsed() >= quiet || began.elapsed() >= LONGEST_LOOK {
            return connection.close_channel().map(|()| end);
        }
    }
}

/// Goes through the offsets in a range whose last is a message's. Not every offset has one.
pub struct StreamReader {
    unread: Range<u64>,
}

impl StreamReader {
    pub fn open(connection: &mut Connection<'_>, stream: &str, unread: Range<u64>) -> anyhow::Result<Self> {
        if !unread.is_empty() {
            subscribe(connection, stream, Value::Integer(unread.start.try_into()?))?;
        }
        Ok(Self { unread })
    }

    /// The caller acks it, to make room for more.
    pub fn next(&mut self, connection: &mut Connection<'_>) -> anyhow::Result<Option<(u64, Delivery)>> {
        while !self.unread.is_empty() {
            let (offset, delivery) = take(connection)?;
            let is_wanted = self.unread.contains(&offset);
            self.unread.start = self.unread.start.max(offset.saturating_add(1));
            if is_wanted {
                return Ok(Some((offset, delivery)));
            }
            connection.ack(delivery.tag);
        }
        Ok(None)
    }
}
