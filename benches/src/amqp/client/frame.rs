//! Frames: a type, a channel, a length, the payload and an end mark.

use anyhow::{Context, Result, bail, ensure};

use super::reply::Reply;

pub const METHOD: u8 = 1;
pub const HEADER: u8 = 2;
const BODY: u8 = 3;
const HEARTBEAT: u8 = 8;
const END: u8 = 0xCE;

pub const CHANNEL: u16 = 1;
pub const MAX_FRAME_BYTES: usize = 128 << 10;
pub const OVERHEAD_BYTES: usize = 8;

#[derive(Debug, PartialEq)]
pub enum Frame<'a> {
    Method(Reply),
    Header { body_bytes: u64 },
    Body(&'a [u8]),
    Heartbeat,
}

impl<'a> Frame<'a> {
    /// The first frame of `input` and its length, or `None` until all of it is there.
    #[inline]
    pub fn parse(input: &'a [u8]) -> Result<Option<(Self, usize)>> {
        let Some((&[kind, _, _, length @ ..], rest)) = input.split_first_chunk::<7>() else { return Ok(None) };
        ensure!(matches!(kind, METHOD | HEADER | BODY | HEARTBEAT), "the peer is not speaking AMQP 0-9-1");
        let length = u32::from_be_bytes(length) as usize;
        ensure!(length <= MAX_FRAME_BYTES, "the broker sent a frame of {length} bytes, more than was agreed");
        let payload = match rest.split_at_checked(length) {
            Some((payload, [END, ..])) => payload,
            Some((_, [_, ..])) => bail!("the broker sent a frame with no end mark"),
            _ => return Ok(None),
        };
        let frame = match kind {
            METHOD => Self::Method(Reply::parse(payload).context("the broker sent a malformed method")?),
            HEADER => {
                let size = payload.get(4..).and_then(<[u8]>::first_chunk).context("the broker sent a short header")?;
                Self::Header { body_bytes: u64::from_be_bytes(*size) }
            }
            BODY => Self::Body(payload),
            _ => Self::Heartbeat,
        };
        Ok(Some((frame, length + OVERHEAD_BYTES)))
    }
}

pub fn write_frame(out: &mut Vec<u8>, kind: u8, channel: u16, write_payload: impl FnOnce(&mut Vec<u8>)) {
    let [high, low] = channel.to_be_bytes();
    out.extend_from_slice(&[kind, high, low]);
    write_sized(out, write_payload);
    out.push(END);
}

pub fn write_body_frame(out: &mut Vec<u8>, write_payload: impl FnOnce(&mut Vec<u8>)) {
    write_frame(out, BODY, CHANNEL, write_payload);
}

/// Puts a 32-bit length before whatever `write` appends.
pub fn write_sized(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.extend_from_slice(&[0; 4]);
    let start = out.len();
    write(out);
    let length = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_read_only_once_it_is_whole() {
        let mut wire = Vec::new();
        write_body_frame(&mut wire, |out| out.extend(b"abc"));
        assert_eq!(wire, b"\x03\0\x01\0\0\0\x03abc\xCE");
        assert!((0..wire.len()).all(|cut| Frame::parse(&wire[..cut]).unwrap().is_none()));
        assert_eq!(Frame::parse(&wire).unwrap(), Some((Frame::Body(b"abc"), 11)));
    }

    #[test]
    fn what_is_no_frame_is_an_error_and_not_a_wait() {
        let oversized = b"\x03\0\x01\xff\0\0\0";
        let unmarked = b"\x03\0\x01\0\0\0\0\0";
        let short_header = b"\x02\0\x01\0\0\0\0\xCE";
        for wire in [&b"HTTP/1.1 400"[..], b"AMQP\0\x01\0\0", oversized, unmarked, short_header] {
            assert!(Frame::parse(wire).is_err(), "{wire:?}");
        }
    }
}
