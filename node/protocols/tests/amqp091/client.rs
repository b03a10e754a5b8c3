//! A client's side of the wire.

use leveret_broker::message::Table;
use leveret_protocols::amqp091::frame::{self, Frame, Kind, Parsed};
use leveret_protocols::amqp091::method::Method;

use crate::wired_node::FRAME_MAX;

const PERSISTENT: &[u8] = &[0x10, 0, 2];
const NO_PROPERTIES: &[u8] = &[0, 0];

pub fn raw_frame(kind: Kind, channel: u16, payload: &[u8]) -> Vec<u8> {
    [&[kind as u8][..], &channel.to_be_bytes(), &(payload.len() as u32).to_be_bytes(), payload, &[0xCE]].concat()
}

/// On channel 1.
pub fn method(method: Method<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame::put_method(&mut bytes, 1, &method);
    bytes
}

pub fn publish(exchange: &str, key: &str, is_persistent: bool, body: &[u8]) -> Vec<u8> {
    let (exchange, key) = (exchange.as_bytes(), key.as_bytes());
    let mut bytes = method(Method::BasicPublish { ticket: 0, exchange, key, mandatory: true, immediate: false });
    let properties = if is_persistent { PERSISTENT } else { NO_PROPERTIES };
    frame::put_content_header(&mut bytes, 1, body.len(), |out| out.extend_from_slice(properties));
    let pieces = body.chunks(FRAME_MAX as usize - frame::OVERHEAD_BYTES);
    bytes.extend(pieces.flat_map(|piece| raw_frame(Kind::Body, 1, piece)));
    bytes
}

pub fn consume(queue: &str, tag: &[u8]) -> Vec<u8> {
    let (queue, arguments, [no_local, no_ack, exclusive, no_wait]) = (queue.as_bytes(), Table::default(), [false; 4]);
    method(Method::BasicConsume { ticket: 0, queue, tag, no_local, no_ack, exclusive, no_wait, arguments })
}

pub fn bind(queue: &str, exchange: &str) -> Vec<u8> {
    let (queue, exchange, arguments) = (queue.as_bytes(), exchange.as_bytes(), Table::default());
    method(Method::QueueBind { ticket: 0, queue, exchange, key: b"", no_wait: false, arguments })
}

/// Panics unless `bytes` are whole frames.
pub fn frames(mut bytes: &[u8]) -> impl Iterator<Item = Frame<'_>> {
    std::iter::from_fn(move || match frame::parse(bytes, FRAME_MAX).unwrap() {
        Parsed::Frame(frame) => {
            bytes = &bytes[frame.encoded_len()..];
            Some(frame)
        }
        Parsed::Needs(_) if bytes.is_empty() => None,
        Parsed::Needs(_) => panic!("half a frame"),
    })
}

/// Panics if `frame` is a method that cannot be read.
pub fn method_in(frame: Frame<'_>) -> Option<Method<'_>> {
    (frame.kind == Kind::Method).then(|| Method::decode(frame.payload).unwrap())
}
