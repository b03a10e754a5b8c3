//! Frames: `kind | channel | length | payload | 0xCE`.

use bytes::{BufMut, Bytes};
use leveret_broker::message::{Cursor, Malformed};
use leveret_broker::{Code, Refusal};

use super::method::Method;
use crate::output::{Output, SHARE_FROM_BYTES};

pub const PROTOCOL_HEADER: &[u8; 8] = b"AMQP\0\0\x09\x01";
pub const PREFIX_BYTES: usize = 7;
pub const OVERHEAD_BYTES: usize = PREFIX_BYTES + 1;
const END: u8 = 0xCE;
const BASIC_CLASS: u16 = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Method = 1,
    Header = 2,
    Body = 3,
    Heartbeat = 8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub kind: Kind,
    pub channel: u16,
    pub payload: &'a [u8],
}

#[derive(Debug, PartialEq, Eq)]
pub enum Parsed<'a> {
    Frame(Frame<'a>),
    /// The input must be this long to tell more.
    Needs(usize),
}

impl Frame<'_> {
    pub fn encoded_len(&self) -> usize {
        self.payload.len() + OVERHEAD_BYTES
    }
}

/// The first frame of `input`. A bad kind or size is refused on the first seven bytes.
#[inline]
pub fn parse(input: &[u8], frame_max: u32) -> Result<Parsed<'_>, Refusal> {
    let Some((&[kind, c0, c1, l0, l1, l2, l3], rest)) = input.split_first_chunk() else {
        return Ok(Parsed::Needs(PREFIX_BYTES));
    };
    let kind = match kind {
        1 => Kind::Method,
        2 => Kind::Header,
        3 => Kind::Body,
        8 => Kind::Heartbeat,
        unknown => return Err(Code::FrameError.because(format!("unknown frame type {unknown}"))),
    };
    // Like RabbitMQ, tolerate clients that take the limit to be the payload's.
    let length = u32::from_be_bytes([l0, l1, l2, l3]);
    if length > frame_max {
        return Err(Code::FrameError.because(format!("frame_too_large: {length} bytes, and frame_max is {frame_max}")));
    }
    match rest.split_at_checked(length as usize) {
        Some((payload, [END, ..])) => Ok(Parsed::Frame(Frame { kind, channel: u16::from_be_bytes([c0, c1]), payload })),
        Some((_, [end, ..])) => Err(Code::FrameError.because(format!("invalid_frame_end_marker {end}"))),
        _ => Ok(Parsed::Needs(length as usize + OVERHEAD_BYTES)),
    }
}

/// A content header's body size and properties.
#[inline]
pub fn parse_content_header(payload: &[u8]) -> Result<(u64, &[u8]), Refusal> {
    let mut rest = Cursor(payload);
    let mut fields = || Ok::<_, Malformed>((rest.u16()?, rest.u16()?, rest.u64()?));
    match fields() {
        Ok((BASIC_CLASS, _, body_bytes)) => Ok((body_bytes, rest.0)),
        Ok((class, ..)) => Err(Code::UnexpectedFrame
            .because(format!("expected content header for class 60, got one for class {class} instead"))),
        Err(cause) => Err(malformed("content header", cause)),
    }
}

pub fn malformed(what: &str, cause: Malformed) -> Refusal {
    let code = if cause == Malformed::TooDeep { Code::SyntaxError } else { Code::FrameError };
    code.because(format!("cannot decode {what}: {cause}"))
}

#[inline]
fn put_prefix(out: &mut Vec<u8>, kind: Kind, channel: u16, length: usize) {
    let ([c0, c1], [l0, l1, l2, l3]) = (channel.to_be_bytes(), (length as u32).to_be_bytes());
    out.extend_from_slice(&[kind as u8, c0, c1, l0, l1, l2, l3]);
}

#[inline]
fn put_frame(out: &mut Vec<u8>, kind: Kind, channel: u16, put_payload: impl FnOnce(&mut Vec<u8>)) {
    put_prefix(out, kind, channel, 0);
    let start = out.len();
    put_payload(out);
    let length = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
    out.push(END);
}

#[inline]
pub fn put_method(out: &mut Vec<u8>, channel: u16, method: &Method<'_>) {
    put_frame(out, Kind::Method, channel, |out| method.encode(out));
}

pub fn put_heartbeat(out: &mut Vec<u8>) {
    put_frame(out, Kind::Heartbeat, 0, |_| {});
}

#[inline]
pub fn put_content_header(
    out: &mut Vec<u8>,
    channel: u16,
    body_bytes: usize,
    put_properties: impl FnOnce(&mut Vec<u8>),
) {
    put_frame(out, Kind::Header, channel, |out| {
        out.put_u32(u32::from(BASIC_CLASS) << 16);
        out.put_u64(body_bytes as u64);
        put_properties(out);
    });
}

/// Large pieces are shared rather than copied if `body` lies within `owner`.
#[inline]
pub fn put_body(output: &mut Output, channel: u16, frame_max: u32, body: &[u8], owner: Option<&Bytes>) {
    for piece in body.chunks(frame_max as usize - OVERHEAD_BYTES) {
        put_prefix(output.open(), Kind::Body, channel, piece.len());
        match owner.filter(|_| piece.len() >= SHARE_FROM_BYTES) {
            Some(owner) => output.share(owner.slice_ref(piece)),
            None => output.open().extend_from_slice(piece),
        }
        output.open().push(END);
    }
}
