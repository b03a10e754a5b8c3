//! Puts a delivery together from its method, header and body frames.

use anyhow::{Result, bail};

use super::client::{Frame, Reply};

#[derive(Debug, PartialEq)]
pub struct Delivery<'a> {
    pub tag: u64,
    pub redelivered: bool,
    pub body_bytes: u64,
    /// Empty unless it has the size that this run publishes, so that other messages cost no memory.
    pub body: &'a [u8],
}

#[derive(Clone, Copy)]
enum Awaiting {
    Method,
    Header,
    Body { missing_bytes: u64 },
}

pub struct Assembly {
    own_body_bytes: u64,
    awaiting: Awaiting,
    tag: u64,
    redelivered: bool,
    body_bytes: u64,
    pieces: Vec<u8>,
}

impl Assembly {
    pub fn new(own_body_bytes: u64) -> Self {
        Self {
            own_body_bytes,
            awaiting: Awaiting::Method,
            tag: 0,
            redelivered: false,
            body_bytes: 0,
            pieces: Vec::new(),
        }
    }

    /// The delivery that `frame` completes, if any. A body in a single frame is not copied.
    #[inline]
    pub fn push<'a>(&'a mut self, frame: Frame<'a>) -> Result<Option<Delivery<'a>>> {
        let (piece, missing_bytes): (&[u8], u64) = match (self.awaiting, frame) {
            (Awaiting::Method, Frame::Method(Reply::Deliver { delivery_tag, redelivered })) => {
                (self.tag, self.redelivered, self.awaiting) = (delivery_tag, redelivered, Awaiting::Header);
                return Ok(None);
            }
            (Awaiting::Header, Frame::Header { body_bytes }) => {
                self.body_bytes = body_bytes;
                self.pieces.clear();
                (&[], body_bytes)
            }
            (Awaiting::Body { missing_bytes }, Frame::Body(piece)) if piece.len() as u64 <= missing_bytes => {
                (piece, missing_bytes - piece.len() as u64)
            }
            (_, Frame::Method(reply)) => bail!("the broker sent an unexpected method: {reply:?}"),
            _ => bail!("the broker sent content that does not fit its delivery"),
        };
        let mut body = if self.body_bytes == self.own_body_bytes { piece } else { &[] };
        if missing_bytes > 0 || !self.pieces.is_empty() {
            self.pieces.extend_from_slice(body);
            body = &self.pieces;
        }
        if missing_bytes > 0 {
            self.awaiting = Awaiting::Body { missing_bytes };
            return Ok(None);
        }
        self.awaiting = Awaiting::Method;
        Ok(Some(Delivery { tag: self.tag, redelivered: self.redelivered, body_bytes: self.body_bytes, body }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn deliver(assembly: &mut Assembly, body_bytes: u64, pieces: &[&[u8]]) -> Result<Option<Vec<u8>>> {
        assembly.push(Frame::Method(Reply::Deliver { delivery_tag: 1, redelivered: false }))?;
        let mut body = None;
        for frame in [Frame::Header { body_bytes }].into_iter().chain(pieces.iter().map(|piece| Frame::Body(piece))) {
            body = assembly.push(frame)?.map(|delivery| delivery.body.to_vec());
        }
        Ok(body)
    }

    #[test]
    fn a_body_may_come_in_any_pieces() {
        let mut assembly = Assembly::new(4);
        assert_eq!(deliver(&mut assembly, 4, &[b"a", b"bcd"]).unwrap().unwrap(), b"abcd");
        assert_eq!(deliver(&mut assembly, 4, &[b"efgh"]).unwrap().unwrap(), b"efgh");
    }

    #[test]
    fn a_body_of_another_size_is_not_kept() {
        let mut assembly = Assembly::new(4);
        assert_eq!(deliver(&mut assembly, 0, &[]).unwrap().unwrap(), b"");
        assert_eq!(deliver(&mut assembly, 3, &[b"a", b"bc"]).unwrap().unwrap(), b"");
    }

    #[test]
    fn a_body_longer_than_its_header_says_is_an_error() {
        assert!(deliver(&mut Assembly::new(4), 4, &[b"abcde"]).is_err());
    }
}
