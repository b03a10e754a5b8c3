//! A message of AMQP 1.0 as a reader of AMQP 0-9-1 gets it.

use std::borrow::Cow;
use std::collections::BTreeSet;

use bytes::BufMut;
use percent_encoding::percent_decode;

use super::from_0_9_1::is_annotation;
use super::section::DATA;
use super::{Datum, Items, Sections};
use crate::message::{Message, Properties, Table, TableBuilder, Value};

/// The `type` of a message whose body is AMQP 1.0's sections.
pub(super) const ENCODED_BODY: &[u8] = b"amqp-1.0";

fn short(text: &[u8]) -> Option<&[u8]> {
    (text.len() <= u8::MAX.into()).then_some(text)
}

fn put_nested(out: &mut Vec<u8>, letter: u8, fill: impl FnOnce(&mut Vec<u8>)) {
    out.put_slice(&[letter, 0, 0, 0, 0]);
    let start = out.len();
    fill(out);
    let length = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
}

/// Returns whether AMQP 0-9-1 has such a value.
fn put_value(out: &mut Vec<u8>, datum: Datum<'_>) -> bool {
    let mut fixed = |letter: u8, bytes: &[u8]| {
        out.put_u8(letter);
        out.put_slice(bytes);
    };
    match datum {
        Datum::Null => fixed(b'V', &[]),
        Datum::Bool(is) => fixed(b't', &[is.into()]),
        Datum::Ubyte(number) => fixed(b'B', &[number]),
        Datum::Ushort(number) => fixed(b'u', &number.to_be_bytes()),
        Datum::Uint(number) => fixed(b'i', &number.to_be_bytes()),
        Datum::Ulong(number) => fixed(b'l', &number.to_be_bytes()),
        Datum::Byte(number) => fixed(b'b', &number.to_be_bytes()),
        Datum::Short(number) => fixed(b's', &number.to_be_bytes()),
        Datum::Int(number) => fixed(b'I', &number.to_be_bytes()),
        Datum::Long(number) => fixed(b'l', &number.to_be_bytes()),
        Datum::Float(number) => fixed(b'f', &number.to_be_bytes()),
        Datum::Double(number) => fixed(b'd', &number.to_be_bytes()),
        Datum::Timestamp(ms) => fixed(b'T', &(ms.max(0) / 1000).to_be_bytes()),
        Datum::Uuid(bytes) => put_nested(out, b'S', |out| out.put_slice(&urn(bytes))),
        Datum::Binary(bytes) | Datum::Text(bytes) | Datum::Symbol(bytes) => {
            put_nested(out, b'S', |out| out.put_slice(bytes))
        }
        Datum::List(items) | Datum::Array(items) => {
            put_nested(out, b'A', |out| items.iter().for_each(|item| _ = put_value(out, item)));
        }
        Datum::Map(entries) => put_nested(out, b'F', |out| put_entries(out, entries, Some)),
        Datum::Opaque(..) | Datum::Described(_) => return false,
    }
    true
}

fn put_field(out: &mut Vec<u8>, name: &[u8], datum: Datum<'_>) {
    let Some(name) = short(name) else { return };
    let start = out.len();
    out.put_u8(name.len() as u8);
    out.put_slice(name);
    if !put_value(out, datum) {
        out.truncate(start);
    }
}

/// `rename` gives each key's name as a field, if it is to be one.
pub(super) fn put_entries<'a>(out: &mut Vec<u8>, entries: Items<'a>, rename: impl Fn(&'a [u8]) -> Option<&'a [u8]>) {
    for (key, value) in entries.pairs() {
        key.text().and_then(&rename).into_iter().for_each(|name| put_field(out, name, value));
    }
}

/// A map as the fields of a table.
pub fn table_of(entries: Items<'_>) -> Vec<u8> {
    let mut fields = Vec::new();
    put_entries(&mut fields, entries, Some);
    fields
}

/// The header `x-death`, from the `x-opt-deaths` that a dead letter was published with.
fn put_history(headers: &mut Vec<u8>, deaths: Items<'_>) {
    let record = |death: Items<'_>| {
        let Datum::Timestamp(ms @ 0..) = death.get("first-time") else { return None };
        let keys = Value::array_of(death.get("routing-keys").items().iter().filter_map(Datum::text).map(Value::Text));
        let record = TableBuilder::default()
            .text("queue", death.get("queue").text()?)
            .text("reason", death.get("reason").text()?)
            .with("time", Value::Timestamp(ms.cast_unsigned() / 1000))
            .text("exchange", death.get("exchange").text()?)
            .with("routing-keys", Value::Array(&keys))
            .with("count", Value::Integer(death.get("count").to()?));
        let ttl_ms = death.get("ttl").integer();
        Some(ttl_ms.into_iter().fold(record, |record, ms| record.text("original-expiration", ms.to_string())))
    };
    let records: Vec<TableBuilder> = deaths.iter().map(Datum::items).filter_map(record).collect();
    let records = Value::array_of(records.iter().map(|record| Value::Table(record.table())));
    crate::message::table::put_field(headers, "x-death", Value::Array(&records));
}

fn urn(uuid: [u8; 16]) -> Vec<u8> {
    let hex = format!("{:032x}", u128::from_be_bytes(uuid));
    format!("urn:uuid:{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]).into()
}

/// One that is no short text becomes the `header`.
fn identifier<'a>(id: Datum<'a>, header: &str, headers: &mut Vec<u8>) -> Option<Cow<'a, [u8]>> {
    let (letter, bytes) = match id {
        Datum::Uuid(uuid) => return Some(urn(uuid).into()),
        Datum::Ulong(number) => return Some(number.to_string().into_bytes().into()),
        Datum::Text(text) if short(text).is_some() => return Some(text.into()),
        Datum::Text(text) => (b'S', text),
        Datum::Binary(bytes) => (b'x', bytes),
        _ => return None,
    };
    headers.put_u8(header.len() as u8);
    headers.put_slice(header.as_bytes());
    put_nested(headers, letter, |out| out.put_slice(bytes));
    None
}

impl<'a> Message<'a> {
    /// Itself, unless it is of AMQP 1.0. Then `room` takes its properties, and its body if that is in pieces.
    #[inline]
    pub fn as_amqp_0_9_1<'b>(self, room: &'b mut Vec<u8>) -> Message<'b>
    where
        'a: 'b,
    {
        if self.is_amqp_1_0 { self.converted(room) } else { self }
    }

    fn converted<'b>(self, room: &'b mut Vec<u8>) -> Message<'b>
    where
        'a: 'b,
    {
        let plain = Message { is_amqp_1_0: false, ..self };
        // A stream's publisher may have sent any bytes at all.
        let Ok(sections) = Sections::parse(self.body) else { return plain };
        let is_data = sections.contents().next().is_none_or(|(code, _)| code == DATA);
        room.clear();
        self.put_converted_properties(&sections, is_data, room);
        let (length, mut pieces) = (room.len(), sections.contents().filter_map(|(_, piece)| piece.binary()));
        let body = match (is_data, pieces.next(), pieces.next()) {
            (false, ..) => Some(sections.body),
            (true, only, None) => only,
            (true, first, second) => {
                first.into_iter().chain(second).chain(pieces).for_each(|piece| room.put_slice(piece));
                None
            }
        };
        let (properties, joined) = room.split_at(length);
        Message { properties, body: body.unwrap_or(joined), ..plain }
    }

    fn put_converted_properties(&self, sections: &Sections<'_>, is_data: bool, out: &mut Vec<u8>) {
        let [id, user_id, _, _, reply_to, correlation_id, content_type, content_encoding, _, created, group] =
            sections.properties.fields();
        let (envelope, annotations) = (self.parsed_properties(), sections.annotations);
        let own = envelope.headers.unwrap_or_default();
        let mut taken: BTreeSet<_> = own.fields().map(|(name, _)| name).collect();
        let mut headers = own.as_bytes().to_vec();
        for (key, value) in annotations.pairs() {
            let (name, value) = match (key.text().unwrap_or_default(), value) {
                (b"x-cc", _) if !self.has_died => ("CC".as_bytes(), value),
                (b"x-opt-rabbitmq-received-time", Datum::Timestamp(ms)) => {
                    ("timestamp_in_ms".as_bytes(), Datum::Long(ms))
                }
                (b"x-opt-deaths", Datum::Array(deaths)) if taken.insert("x-death".as_bytes()) => {
                    put_history(&mut headers, deaths);
                    continue;
                }
                (b"x-cc" | b"x-opt-deaths" | b"x-death" | b"x-exchange" | b"x-routing-key", _) => continue,
                (name, _) if is_annotation(name) && !name.starts_with(b"x-basic-") => (name, value),
                _ => continue,
            };
            if taken.insert(name) {
                put_field(&mut headers, name, value);
            }
        }
        put_entries(&mut headers, sections.application_properties, |name| (!taken.contains(name)).then_some(name));
        let message_id = identifier(id, "x-message-id", &mut headers);
        let correlation_id = identifier(correlation_id, "x-correlation-id", &mut headers);
        let reply_to = reply_to.text().and_then(short).map(|address| match address.strip_prefix(b"/queues/") {
            Some(queue) => percent_decode(queue).into(),
            None => Cow::Borrowed(address),
        });
        let (_, priority, ttl_ms) = sections.wishes();
        Properties {
            content_type: content_type.text().and_then(short),
            content_encoding: content_encoding.text().and_then(short),
            headers: Some(Table::stored(&headers)).filter(|_| !headers.is_empty()),
            delivery_mode: envelope.delivery_mode,
            priority,
            correlation_id: correlation_id.as_deref(),
            reply_to: reply_to.as_deref(),
            expiration: ttl_ms.filter(|_| !self.has_died).map(|ms| ms.to_string()).as_deref().map(str::as_bytes),
            message_id: message_id.as_deref(),
            timestamp: if let Datum::Timestamp(ms @ 0..) = created { Some(ms.cast_unsigned() / 1000) } else { None },
            kind: if is_data { annotations.get("x-basic-type").text().and_then(short) } else { Some(ENCODED_BODY) },
            user_id: user_id.binary().and_then(short).filter(|name| str::from_utf8(name).is_ok() && !name.contains(&0)),
            app_id: group.text().and_then(short),
            cluster_id: None,
        }
        .encode(out);
    }
}
