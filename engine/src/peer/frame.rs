//! Frames, without I/O: a length (`u32`, little-endian) and one postcard message. An empty frame is a sign of life.

use serde::Serialize;
use serde::de::DeserializeOwned;

pub const MAX_FRAME_BYTES: usize = 1 << 30;
pub(super) const PREFIX_BYTES: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("a frame of {0} bytes is over the limit of {MAX_FRAME_BYTES}")]
    Oversized(usize),
    #[error("a message does not fit the protocol: {0}")]
    Malformed(#[from] postcard::Error),
    #[error("a message is followed by {0} stray bytes")]
    StrayBytes(usize),
}

/// One frame's body.
///
/// # Panics
/// If postcard cannot represent the type.
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(message).expect("postcard can represent every message")
}

pub fn decode<M: DeserializeOwned>(body: &[u8]) -> Result<M, FrameError> {
    match postcard::take_from_bytes(body)? {
        (message, []) => Ok(message),
        (_, rest) => Err(FrameError::StrayBytes(rest.len())),
    }
}

/// Finds the frames in bytes that are cut anywhere. It keeps only what has arrived of an unfinished one.
#[derive(Debug, Default)]
pub struct Splitter {
    unfinished: Vec<u8>,
}

impl Splitter {
    /// Hands over each body that `bytes` complete, except empty ones. After an error the stream is lost.
    pub fn split(
        &mut self,
        mut bytes: &[u8],
        mut on_body: impl FnMut(&[u8]) -> Result<(), FrameError>,
    ) -> Result<(), FrameError> {
        let mut hand_over =
            |frame: &[u8]| if frame.len() > PREFIX_BYTES { on_body(&frame[PREFIX_BYTES..]) } else { Ok(()) };
        while !self.unfinished.is_empty() {
            let missing = needed_bytes(&self.unfinished)? - self.unfinished.len();
            if missing == 0 {
                hand_over(&std::mem::take(&mut self.unfinished))?;
            } else if bytes.is_empty() {
                return Ok(());
            } else {
                let (more, rest) = bytes.split_at(missing.min(bytes.len()));
                self.keep(more, missing);
                bytes = rest;
            }
        }
        while let Some((frame, rest)) = bytes.split_at_checked(needed_bytes(bytes)?) {
            hand_over(frame)?;
            bytes = rest;
        }
        self.keep(bytes, needed_bytes(bytes)?);
        Ok(())
    }

    /// Memory follows the bytes that have come, not the `missing` ones that were announced, but in few steps.
    fn keep(&mut self, bytes: &[u8], missing: usize) {
        if self.unfinished.capacity() - self.unfinished.len() < bytes.len() {
            self.unfinished.reserve_exact(missing.min(8 * (self.unfinished.len() + bytes.len())));
        }
        self.unfinished.extend_from_slice(bytes);
    }
}

/// How long the frame that begins with `start` is, as far as can be told.
fn needed_bytes(start: &[u8]) -> Result<usize, FrameError> {
    match start.first_chunk().map_or(0, |prefix| u32::from_le_bytes(*prefix) as usize) {
        length if length > MAX_FRAME_BYTES => Err(FrameError::Oversized(length)),
        length => Ok(PREFIX_BYTES + length),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_are_found_wherever_the_bytes_are_cut() {
        let stream = b"\x02\0\0\0ab\0\0\0\0\x01\0\0\0c\x05\0\0\0defgh";
        for piece_bytes in 1..=stream.len() {
            let (mut splitter, mut bodies) = (Splitter::default(), Vec::new());
            for piece in stream.chunks(piece_bytes) {
                let keep = |body: &[u8]| {
                    bodies.push(body.to_vec());
                    Ok(())
                };
                splitter.split(piece, keep).unwrap();
            }
            assert_eq!(bodies, [&b"ab"[..], b"c", b"defgh"]);
            assert_eq!(splitter.unfinished.capacity(), 0);
        }
    }

    #[test]
    fn an_announced_length_reserves_no_memory() {
        let mut splitter = Splitter::default();
        splitter.split(&(MAX_FRAME_BYTES as u32).to_le_bytes(), |_| Ok(())).unwrap();
        splitter.split(b"more", |_| Ok(())).unwrap();
        assert!(splitter.unfinished.capacity() < 100);
    }
}
