//! The properties and headers of AMQP 0-9-1, in the types of AMQP 1.0.

use super::encoding::{put_array, put_long};
use super::section::{APPLICATION_PROPERTIES, PROPERTIES};
use super::{Compound, Datum, put, put_descriptor, put_list, put_map, queue_address};
use crate::message::{Properties, Table, Value};

/// As in RabbitMQ, a longer string is not searched for whether it is text.
const MAX_TEXT_BYTES: usize = 4096;

pub(super) fn is_annotation(header: &[u8]) -> bool {
    header.starts_with(b"x-")
}

/// A string must be UTF-8, which names and properties of AMQP 0-9-1 need not be.
pub(super) fn text_or_binary(bytes: &[u8]) -> Datum<'_> {
    if str::from_utf8(bytes).is_ok() { Datum::Text(bytes) } else { Datum::Binary(bytes) }
}

fn milliseconds(seconds: u64) -> Datum<'static> {
    Datum::Timestamp(seconds.saturating_mul(1000).try_into().unwrap_or(i64::MAX))
}

/// `letter` tells the widths of numbers apart.
pub(super) fn put_value(out: &mut Vec<u8>, letter: u8, value: Value<'_>) {
    let datum = match (value, letter) {
        (Value::Void, _) => Datum::Null,
        (Value::Bool(is), _) => Datum::Bool(is),
        (Value::Integer(number), b'b') => Datum::Byte(number as i8),
        (Value::Integer(number), b'B') => Datum::Ubyte(number as u8),
        (Value::Integer(number), b's' | b'U') => Datum::Short(number as i16),
        (Value::Integer(number), b'u') => Datum::Ushort(number as u16),
        (Value::Integer(number), b'I') => Datum::Int(number as i32),
        (Value::Integer(number), b'i') => Datum::Uint(number as u32),
        (Value::Integer(number), _) => Datum::Long(number),
        (Value::Float(number), b'f') => Datum::Float(number as f32),
        (Value::Float(number), _) => Datum::Double(number),
        (Value::Decimal { scale, value }, _) => Datum::Double(f64::from(value) / 10_f64.powi(scale.into())),
        (Value::Timestamp(seconds), _) => milliseconds(seconds),
        (Value::Text(text), _) if text.len() <= MAX_TEXT_BYTES && !text.contains(&0) => text_or_binary(text),
        (Value::Text(bytes) | Value::Bytes(bytes), _) => Datum::Binary(bytes),
        (Value::Array(array), _) => {
            return put_list(out, |list| {
                Value::lettered_elements(array).for_each(|(letter, value)| put_value(list.slot(), letter, value));
            });
        }
        (Value::Table(table), _) => return put_table(out, table, Datum::Symbol),
    };
    put(out, datum);
}

/// As a map, whose keys `key` makes.
pub fn put_table<'a>(out: &mut Vec<u8>, table: Table<'a>, key: fn(&'a [u8]) -> Datum<'a>) {
    put_map(out, |map| {
        table.lettered_fields().for_each(|(name, letter, value)| put_value(map.put(key(name)).slot(), letter, value));
    });
}

/// The broker's own `x-death`.
pub(super) fn put_deaths(annotations: &mut Compound<'_>, records: &[u8]) {
    let records = Value::elements(records).filter_map(|it| if let Value::Table(it) = it { Some(it) } else { None });
    put_array(annotations.put(Datum::Symbol(b"x-opt-deaths")).slot(), 0xd1, records, |out, record| {
        let text = |name| record.get(name).and_then(Value::text).unwrap_or_default();
        let count = record.get("count").and_then(Value::integer).unwrap_or(1);
        let time = milliseconds(if let Some(Value::Timestamp(seconds)) = record.get("time") { seconds } else { 0 });
        let keys = if let Some(Value::Array(keys)) = record.get("routing-keys") { keys } else { &[] };
        put_map(out, |map| {
            if let Ok(ttl) = String::from_utf8_lossy(text("original-expiration")).parse::<u64>() {
                map.entry("ttl", u32::try_from(ttl).unwrap_or(u32::MAX));
            }
            map.entry("queue", text_or_binary(text("queue"))).entry("reason", Datum::Symbol(text("reason")));
            map.entry("count", Datum::Ulong(count.cast_unsigned())).entry("first-time", time).entry("last-time", time);
            map.entry("exchange", text_or_binary(text("exchange"))).put(Datum::Symbol(b"routing-keys"));
            put_array(map.slot(), 0xb1, Value::elements(keys).filter_map(Value::text), |out, key| {
                put_long(out, 0xb1, String::from_utf8_lossy(key).as_bytes());
            });
        });
    });
}

fn identifier(id: &[u8]) -> Datum<'_> {
    let uuid = || {
        let text = str::from_utf8(id.strip_prefix(b"urn:uuid:")?).ok()?;
        let is_in_place = |(at, byte): (usize, u8)| {
            if [8, 13, 18, 23].contains(&at) { byte == b'-' } else { byte.is_ascii_hexdigit() }
        };
        (text.len() == 36 && text.bytes().enumerate().all(is_in_place)).then_some(())?;
        u128::from_str_radix(&text.replace('-', ""), 16).ok()
    };
    uuid().map_or_else(|| text_or_binary(id), |uuid| Datum::Uuid(uuid.to_be_bytes()))
}

/// The two sections that begin the bare message, each unless it would be empty.
pub(super) fn put_properties(out: &mut Vec<u8>, properties: &Properties<'_>) {
    let reply_to = properties.reply_to.map(queue_address);
    let fields = [
        properties.message_id.map(identifier),
        properties.user_id.map(Datum::Binary),
        None,
        None,
        reply_to.as_deref().map(Datum::from),
        properties.correlation_id.map(identifier),
        properties.content_type.map(Datum::Symbol),
        properties.content_encoding.map(Datum::Symbol),
        None,
        properties.timestamp.map(milliseconds),
        properties.app_id.map(text_or_binary),
    ];
    if let Some(last) = fields.iter().rposition(Option::is_some) {
        put_list(put_descriptor(out, PROPERTIES), |list| fields[..=last].iter().for_each(|field| _ = list.put(*field)));
    }
    let is_simple = |(name, _, value): &(&[u8], u8, Value<'_>)| {
        !is_annotation(name) && str::from_utf8(name).is_ok() && !matches!(value, Value::Array(_) | Value::Table(_))
    };
    let mut simple = properties.headers.unwrap_or_default().lettered_fields().filter(is_simple).peekable();
    if simple.peek().is_some() {
        put_map(put_descriptor(out, APPLICATION_PROPERTIES), |map| {
            simple.for_each(|(name, letter, value)| put_value(map.put(Datum::Text(name)).slot(), letter, value));
        });
    }
}
