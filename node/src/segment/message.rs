//! One stored message as JSON, which loses nothing, or as a row for people.

use std::io::{self, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::{DateTime, SecondsFormat};
use leveret_broker::message::{Delayed, Form, Message, Properties, Table, Value as Field};
use segment_format::{Item, LogName};
use serde_json::{Map, Value, json};

use super::output::with_owner;
use crate::terminal::printable;

const SHOWN_BODY_BYTES: usize = 80;

fn delayed(item: &Item) -> Option<Delayed<'_>> {
    Delayed::decode(item.bytes()).ok().filter(|_| item.encoding == Form::Delayed.encoding())
}

fn decode(item: &Item) -> Option<Message<'_>> {
    match Form::of_encoding(item.encoding)? {
        Form::Raw => Some(Message::raw(item.bytes())),
        _ => Message::decode(delayed(item).map_or(item.bytes(), |delayed| delayed.item)).ok(),
    }
}

pub fn to_json(log: &LogName, item: &Item) -> Value {
    let mut fields = match decode(item) {
        Some(stored) => {
            let mut room = Vec::new();
            let message = stored.as_amqp_0_9_1(&mut room);
            let (body, body_encoding) = match str::from_utf8(message.body) {
                Ok(text) => (text.to_owned(), "utf8"),
                Err(_) => (BASE64_STANDARD.encode(message.body), "base64"),
            };
            json!({
                "exchange": text(message.exchange),
                "routing_key": text(message.routing_key),
                "properties": Properties::parse(message.properties).ok().map(properties),
                "properties_base64": BASE64_STANDARD.encode(message.properties),
                "body": body,
                "body_encoding": body_encoding,
                "body_bytes": message.body.len(),
            })
        }
        None => json!({ "item_encoding": item.encoding, "item_base64": BASE64_STANDARD.encode(item.bytes()) }),
    };
    if let Some(message) = decode(item).filter(|message| message.is_amqp_1_0) {
        fields["amqp10_base64"] = BASE64_STANDARD.encode(message.body).into();
    }
    if let Some(delayed) = delayed(item) {
        fields["due_ms"] = json!(delayed.due_ms);
    }
    fields["offset"] = json!(item.offset);
    fields["time_ms"] = json!(item.time_ms);
    fields["live"] = json!(item.is_live);
    with_owner(Some(log), fields)
}

pub fn write_heading(out: &mut impl Write, log: &LogName) -> io::Result<()> {
    writeln!(out, "{}", printable(log.to_string()))?;
    writeln!(
        out,
        "{:>10}  {:<24}  {:<8}  {:<16}  {:<20}  {:>8}  BODY",
        "OFFSET", "STORED", "STATE", "EXCHANGE", "ROUTING KEY", "BYTES"
    )
}

pub fn write_row(out: &mut impl Write, item: &Item) -> io::Result<()> {
    let time = i64::try_from(item.time_ms).ok().and_then(DateTime::from_timestamp_millis);
    let time = time.map_or_else(|| item.time_ms.to_string(), |time| time.to_rfc3339_opts(SecondsFormat::Millis, true));
    write!(out, "{:>10}  {time:<24}  {:<8}  ", item.offset, if item.is_live { "live" } else { "released" })?;
    let mut room = Vec::new();
    let message = decode(item).map(|message| message.as_amqp_0_9_1(&mut room));
    let Some(Message { exchange, routing_key, properties: encoded, body, .. }) = message else {
        return writeln!(out, "{} bytes in encoding {}; --json has them", item.bytes().len(), item.encoding);
    };
    let name = |name: &[u8]| if name.is_empty() { "-".to_owned() } else { printable(name) };
    let shown = printable(&body[..body.len().min(SHOWN_BODY_BYTES)]);
    let more = if body.len() > SHOWN_BODY_BYTES { "..." } else { "" };
    writeln!(out, "{:<16}  {:<20}  {:>8}  {shown}{more}", name(exchange), name(routing_key), body.len())?;
    let properties = Properties::parse(encoded).map(properties).unwrap_or_default();
    let pairs: Vec<_> = properties.iter().map(|(name, value)| format!("{name}={value}")).collect();
    if pairs.is_empty() { Ok(()) } else { writeln!(out, "{:>10}  {}", "", printable(pairs.join(" "))) }
}

fn binary(bytes: &[u8]) -> Value {
    json!({ "base64": BASE64_STANDARD.encode(bytes) })
}

fn text(bytes: &[u8]) -> Value {
    str::from_utf8(bytes).map_or_else(|_| binary(bytes), Value::from)
}

fn properties(properties: Properties<'_>) -> Map<String, Value> {
    let all = [
        ("content_type", properties.content_type.map(text)),
        ("content_encoding", properties.content_encoding.map(text)),
        ("headers", properties.headers.map(table)),
        ("delivery_mode", properties.delivery_mode.map(Value::from)),
        ("priority", properties.priority.map(Value::from)),
        ("correlation_id", properties.correlation_id.map(text)),
        ("reply_to", properties.reply_to.map(text)),
        ("expiration", properties.expiration.map(text)),
        ("message_id", properties.message_id.map(text)),
        ("timestamp", properties.timestamp.map(Value::from)),
        ("type", properties.kind.map(text)),
        ("user_id", properties.user_id.map(text)),
        ("app_id", properties.app_id.map(text)),
        ("cluster_id", properties.cluster_id.map(text)),
    ];
    all.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

/// Parsing has bounded the depth.
fn table(table: Table<'_>) -> Value {
    let key = |name| str::from_utf8(name).map_or_else(|_| printable(name), str::to_owned);
    Value::Object(table.fields().map(|(name, value)| (key(name), field(value))).collect())
}

fn field(value: Field<'_>) -> Value {
    match value {
        Field::Void => Value::Null,
        Field::Bool(value) => value.into(),
        Field::Integer(value) => value.into(),
        Field::Float(value) if value.is_finite() => value.into(),
        Field::Float(value) => json!({ "float": value.to_string() }),
        Field::Decimal { .. } => json!({ "decimal": value.to_string() }),
        Field::Timestamp(seconds) => json!({ "timestamp_s": seconds }),
        Field::Text(bytes) => text(bytes),
        Field::Bytes(bytes) => binary(bytes),
        Field::Array(values) => Field::elements(values).map(field).collect(),
        Field::Table(fields) => table(fields),
    }
}
