//! Frames, and the descriptors of what they carry.

use bytes::BufMut;
use leveret_broker::message::Cursor;
use leveret_broker::message::amqp10::{Compound, Datum, Items, put_descriptor, put_list};

use super::Fault;
use super::fault::{DECODE_ERROR, FRAMING_ERROR};

pub const SASL_HEADER: &[u8; 8] = b"AMQP\x03\x01\x00\x00";
pub const AMQP_HEADER: &[u8; 8] = b"AMQP\x00\x01\x00\x00";
pub const HEARTBEAT: &[u8; 8] = b"\0\0\0\x08\x02\0\0\0";
/// Every peer must take frames this large.
pub const MIN_FRAME_MAX: u32 = 512;
const HEADER_BYTES: usize = 8;

macro_rules! descriptors {
    ($($constant:ident $name:literal $code:literal,)*) => {
        $(pub const $constant: u8 = $code;)*
        pub const NAMES: &[(&str, u8)] = &[$(($name, $code)),*];
    };
}

descriptors! {
    OPEN "open" 0x10,
    BEGIN "begin" 0x11,
    ATTACH "attach" 0x12,
    FLOW "flow" 0x13,
    TRANSFER "transfer" 0x14,
    DISPOSITION "disposition" 0x15,
    DETACH "detach" 0x16,
    END "end" 0x17,
    CLOSE "close" 0x18,
    ERROR "error" 0x1d,
    RECEIVED "received" 0x23,
    ACCEPTED "accepted" 0x24,
    REJECTED "rejected" 0x25,
    RELEASED "released" 0x26,
    MODIFIED "modified" 0x27,
    SOURCE "source" 0x28,
    TARGET "target" 0x29,
    DELETE_ON_CLOSE "delete-on-close" 0x2b,
    COORDINATOR "coordinator" 0x30,
    SASL_MECHANISMS "sasl-mechanisms" 0x40,
    SASL_INIT "sasl-init" 0x41,
    SASL_CHALLENGE "sasl-challenge" 0x42,
    SASL_RESPONSE "sasl-response" 0x43,
    SASL_OUTCOME "sasl-outcome" 0x44,
}

/// The fields of a list with that descriptor.
pub fn described(datum: Datum<'_>, code: u8) -> Option<Items<'_>> {
    datum.described(NAMES).filter(|(found, _)| *found == code).map(|(_, fields)| fields.items())
}

pub enum Parsed<'a> {
    /// Its `body` is empty in a heartbeat.
    Frame { channel: u16, body: &'a [u8], length: usize },
    /// The input must be this long to hold the frame.
    Needs(usize),
}

/// A frame that is too large is refused on its first bytes.
#[inline]
pub fn parse(input: &[u8], frame_max: u32) -> Result<Parsed<'_>, Fault> {
    let Some(&[a, b, c, d, offset, kind, high, low]) = input.first_chunk() else {
        return Ok(Parsed::Needs(HEADER_BYTES));
    };
    let (length, start) = (u32::from_be_bytes([a, b, c, d]) as usize, usize::from(offset) * 4);
    if length > frame_max as usize {
        return Err(Fault::new(
            FRAMING_ERROR,
            format!("frame size ({length} bytes) > maximum frame size ({frame_max} bytes)"),
        ));
    }
    if start < HEADER_BYTES || start > length || kind > 1 {
        return Err(Fault::new(FRAMING_ERROR, "a frame's header is malformed"));
    }
    let channel = u16::from_be_bytes([high, low]);
    Ok(input.get(start..length).map_or(Parsed::Needs(length), |body| Parsed::Frame { channel, body, length }))
}

#[derive(Clone, Copy)]
pub struct Performative<'a> {
    pub code: u8,
    pub fields: Items<'a>,
    /// Of a transfer.
    pub payload: &'a [u8],
}

impl<'a> Performative<'a> {
    #[inline]
    pub fn read(body: &'a [u8]) -> Result<Self, Fault> {
        let mut rest = Cursor(body);
        match Datum::read(&mut rest)?.described(NAMES) {
            Some((code, list @ Datum::List(fields))) => {
                Ok(list.check().map(|_| Self { code, fields, payload: rest.0 })?)
            }
            _ => Err(Fault::new(DECODE_ERROR, "a frame holds no performative")),
        }
    }
}

/// `payload_bytes` more are to follow it.
#[inline]
pub fn put_with_payload(
    out: &mut Vec<u8>,
    channel: u16,
    code: u8,
    payload_bytes: usize,
    fill: impl FnOnce(&mut Compound<'_>),
) {
    let start = out.len();
    out.put_slice(&[0, 0, 0, 0, 2, u8::from(code >= SASL_MECHANISMS)]);
    out.put_u16(channel);
    put_list(put_descriptor(out, code), fill);
    let length = (out.len() - start + payload_bytes) as u32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

#[inline]
pub fn put(out: &mut Vec<u8>, channel: u16, code: u8, fill: impl FnOnce(&mut Compound<'_>)) {
    put_with_payload(out, channel, code, 0, fill);
}

/// An `end` or a `close`.
pub fn put_parting(out: &mut Vec<u8>, channel: u16, code: u8, fault: Option<&Fault>) {
    put(out, channel, code, |fields| fault.into_iter().for_each(|fault| fault.put(fields.slot())));
}

/// Settles the deliveries from `first` to `last`. A rejection may have a `fault`.
pub fn put_disposition(out: &mut Vec<u8>, channel: u16, (first, last): (u32, u32), outcome: u8, fault: Option<&Fault>) {
    put(out, channel, DISPOSITION, |fields| {
        let state = fields.put(true).put(first).put(last).put(true).slot();
        put_list(put_descriptor(state, outcome), |fields| fault.into_iter().for_each(|fault| fault.put(fields.slot())));
    });
}
