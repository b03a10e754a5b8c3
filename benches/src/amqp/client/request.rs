//! The methods that this client sends. Each function appends whole frames.

use super::frame::{CHANNEL, HEADER, METHOD, write_frame, write_sized};
use super::uri::Uri;

const CONNECTION_CLASS: u16 = 10;
const BASIC_CLASS: u16 = 60;

enum Field<'a> {
    Byte(u8),
    Short(u16),
    Long(u32),
    LongLong(u64),
    ShortText(&'a str),
    LongText(&'a str),
    Table(&'a [(&'a str, Field<'a>)]),
}
use Field::{Byte, Long, LongLong, LongText, Short, ShortText, Table};

const RESERVED: Field = Short(0);

impl Field<'_> {
    fn write(&self, out: &mut Vec<u8>) {
        match *self {
            Byte(value) => out.push(value),
            Short(value) => out.extend(value.to_be_bytes()),
            Long(value) => out.extend(value.to_be_bytes()),
            LongLong(value) => out.extend(value.to_be_bytes()),
            ShortText(text) => {
                out.push(u8::try_from(text.len()).expect("names are checked with the options"));
                out.extend(text.as_bytes());
            }
            LongText(text) => write_sized(out, |out| out.extend(text.as_bytes())),
            Table(entries) => write_sized(out, |out| {
                for (name, value) in entries {
                    ShortText(name).write(out);
                    out.push(match value {
                        Byte(_) => b't',
                        LongText(_) => b'S',
                        Table(_) => b'F',
                        _ => unreachable!("no table here holds other types"),
                    });
                    value.write(out);
                }
            }),
        }
    }
}

fn write_method(out: &mut Vec<u8>, (class, method): (u16, u16), fields: &[Field]) {
    let channel = if class == CONNECTION_CLASS { 0 } else { CHANNEL };
    write_frame(out, METHOD, channel, |out| {
        [Short(class), Short(method)].iter().chain(fields).for_each(|field| field.write(out));
    });
}

pub fn protocol_header(out: &mut Vec<u8>) {
    out.extend(b"AMQP\0\0\x09\x01");
}

pub fn connection_start_ok(out: &mut Vec<u8>, uri: &Uri) {
    // Unless asked, a broker keeps quiet about each of these.
    let capabilities =
        ["authentication_failure_close", "connection.blocked", "consumer_cancel_notify"].map(|name| (name, Byte(1)));
    let properties = [("product", LongText("leveret bench")), ("capabilities", Table(&capabilities))];
    let response = format!("\0{}\0{}", uri.user, uri.password);
    write_method(out, (10, 11), &[Table(&properties), ShortText("PLAIN"), LongText(&response), ShortText("en_US")]);
}

/// Turns heartbeats off: the stall timeout does their job.
pub fn connection_tune_ok(out: &mut Vec<u8>, frame_bytes: u32) {
    write_method(out, (10, 31), &[Short(CHANNEL), Long(frame_bytes), Short(0)]);
}

pub fn connection_open(out: &mut Vec<u8>, vhost: &str) {
    write_method(out, (10, 40), &[ShortText(vhost), ShortText(""), Byte(0)]);
}

pub fn connection_close(out: &mut Vec<u8>) {
    write_method(out, (10, 50), &[Short(200), ShortText("done"), Short(0), Short(0)]);
}

pub fn channel_open(out: &mut Vec<u8>) {
    write_method(out, (20, 10), &[ShortText("")]);
}

pub fn channel_close(out: &mut Vec<u8>) {
    write_method(out, (20, 40), &[Short(200), ShortText("done"), Short(0), Short(0)]);
}

pub fn channel_close_ok(out: &mut Vec<u8>) {
    write_method(out, (20, 41), &[]);
}

pub fn exchange_declare(out: &mut Vec<u8>, exchange: &str, kind: &str, passive: bool) {
    let passive_or_durable = Byte(if passive { 0b01 } else { 0b10 });
    write_method(out, (40, 10), &[RESERVED, ShortText(exchange), ShortText(kind), passive_or_durable, Table(&[])]);
}

pub fn exchange_delete(out: &mut Vec<u8>, exchange: &str) {
    write_method(out, (40, 20), &[RESERVED, ShortText(exchange), Byte(0)]);
}

pub fn queue_declare_passive(out: &mut Vec<u8>, queue: &str) {
    write_method(out, (50, 10), &[RESERVED, ShortText(queue), Byte(0b01), Table(&[])]);
}

pub fn queue_declare_durable(out: &mut Vec<u8>, queue: &str, queue_type: &str) {
    let arguments = [("x-queue-type", LongText(queue_type))];
    write_method(out, (50, 10), &[RESERVED, ShortText(queue), Byte(0b10), Table(&arguments)]);
}

pub fn queue_bind(out: &mut Vec<u8>, queue: &str, exchange: &str, key: &str) {
    write_method(
        out,
        (50, 20),
        &[RESERVED, ShortText(queue), ShortText(exchange), ShortText(key), Byte(0), Table(&[])],
    );
}

pub fn queue_delete(out: &mut Vec<u8>, queue: &str) {
    write_method(out, (50, 40), &[RESERVED, ShortText(queue), Byte(0)]);
}

pub fn basic_qos(out: &mut Vec<u8>, prefetch: u16) {
    write_method(out, (60, 10), &[Long(0), Short(prefetch), Byte(0)]);
}

pub fn basic_consume(out: &mut Vec<u8>, queue: &str, no_ack: bool, stream_offset: Option<&str>) {
    let offset = stream_offset.map(|offset| ("x-stream-offset", LongText(offset)));
    // The tag comes back with every delivery, so it is short.
    let fields = [RESERVED, ShortText(queue), ShortText("c"), Byte(u8::from(no_ack) << 1), Table(offset.as_slice())];
    write_method(out, (60, 20), &fields);
}

/// A mandatory publish and its content header. Body frames must follow. Returns where in `out` the key is.
pub fn basic_publish(out: &mut Vec<u8>, exchange: &str, key: &str, body_bytes: u64, persistent: bool) -> usize {
    const HAS_DELIVERY_MODE: u16 = 1 << 12;
    write_method(out, (60, 40), &[RESERVED, ShortText(exchange), ShortText(key), Byte(1)]);
    // Only the flags and the end mark follow it.
    let key_offset = out.len() - 2 - key.len();
    let delivery_mode = Byte(if persistent { 2 } else { 1 });
    let header = [Short(BASIC_CLASS), RESERVED, LongLong(body_bytes), Short(HAS_DELIVERY_MODE), delivery_mode];
    write_frame(out, HEADER, CHANNEL, |out| header.iter().for_each(|field| field.write(out)));
    key_offset
}

pub fn basic_ack(out: &mut Vec<u8>, delivery_tag: u64, multiple: bool) {
    write_method(out, (60, 80), &[LongLong(delivery_tag), Byte(multiple.into())]);
}

pub fn confirm_select(out: &mut Vec<u8>) {
    write_method(out, (85, 10), &[Byte(0)]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_publish_is_a_method_and_a_content_header() {
        let mut wire = Vec::new();
        let key_offset = basic_publish(&mut wire, "", "q", 16, true);
        assert_eq!(wire[key_offset], b'q');
        let method = b"\x01\0\x01\0\0\0\x0a\0\x3c\0\x28\0\0\0\x01q\x01\xCE";
        let header = b"\x02\0\x01\0\0\0\x0f\0\x3c\0\0\0\0\0\0\0\0\0\x10\x10\0\x02\xCE";
        assert_eq!(wire, [&method[..], header].concat());
    }

    #[test]
    fn a_table_is_sized_and_its_values_typed() {
        let mut wire = Vec::new();
        Table(&[("a", Table(&[("b", LongText("c"))]))]).write(&mut wire);
        assert_eq!(wire, b"\0\0\0\x0f\x01aF\0\0\0\x08\x01bS\0\0\0\x01c");
    }
}
