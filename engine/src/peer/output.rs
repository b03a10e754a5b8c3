//! Frames that wait to be written, in chunks that never grow: a byte is copied once, and freed soon after it has left.

use std::collections::VecDeque;
use std::io::IoSlice;

use serde::Serialize;

use super::frame::{FrameError, MAX_FRAME_BYTES, PREFIX_BYTES};

const MIN_CHUNK_BYTES: usize = 1 << 10;
const MAX_CHUNK_BYTES: usize = 256 << 10;
const MAX_PIECES: usize = 32;

#[derive(Default)]
pub struct Output {
    chunks: VecDeque<Vec<u8>>,
    /// How much of the first chunk has left.
    written_bytes: usize,
    unsent_bytes: usize,
}

impl Output {
    pub fn unsent_bytes(&self) -> usize {
        self.unsent_bytes
    }

    pub fn push_empty_frame(&mut self) {
        self.append(&[0; PREFIX_BYTES]);
    }

    /// After an error the output ends in a broken frame, and must not be written.
    pub fn push_frame(&mut self, message: &impl Serialize) -> Result<(), FrameError> {
        self.push_empty_frame();
        let (chunk, start) = (self.chunks.len() - 1, self.unsent_bytes);
        let prefix_end = self.chunks[chunk].len();
        postcard::serialize_with_flavor(message, &mut *self)?;
        let length = self.unsent_bytes - start;
        debug_assert!(length > 0, "a message of no bytes would pass for a sign of life");
        if length > MAX_FRAME_BYTES {
            return Err(FrameError::Oversized(length));
        }
        self.chunks[chunk][prefix_end - PREFIX_BYTES..prefix_end].copy_from_slice(&(length as u32).to_le_bytes());
        Ok(())
    }

    /// Keeps `bytes` within one chunk.
    #[inline]
    fn append(&mut self, bytes: &[u8]) {
        match self.chunks.back_mut() {
            Some(chunk) if chunk.capacity() - chunk.len() >= bytes.len() => chunk.extend_from_slice(bytes),
            _ => self.begin_chunk(bytes),
        }
        self.unsent_bytes += bytes.len();
    }

    fn begin_chunk(&mut self, bytes: &[u8]) {
        // Room for what follows in proportion to what waits, so a lone message is cheap and a burst takes few chunks.
        let mut chunk = Vec::with_capacity(bytes.len() + self.unsent_bytes.clamp(MIN_CHUNK_BYTES, MAX_CHUNK_BYTES));
        chunk.extend_from_slice(bytes);
        self.chunks.push_back(chunk);
    }

    /// Shows `write` the oldest bytes.
    pub fn with_pieces<T>(&self, write: impl FnOnce(&[IoSlice<'_>]) -> T) -> T {
        let (mut pieces, mut skipped) = ([IoSlice::new(&[]); MAX_PIECES], self.written_bytes);
        for (piece, chunk) in pieces.iter_mut().zip(&self.chunks) {
            *piece = IoSlice::new(&chunk[std::mem::take(&mut skipped)..]);
        }
        write(&pieces[..self.chunks.len().min(MAX_PIECES)])
    }

    pub fn advance(&mut self, bytes: usize) {
        self.unsent_bytes -= bytes;
        self.written_bytes += bytes;
        while let Some(chunk) = self.chunks.pop_front_if(|chunk| chunk.len() <= self.written_bytes) {
            self.written_bytes -= chunk.len();
        }
        if self.chunks.is_empty() {
            self.chunks.shrink_to(MAX_PIECES);
        }
    }
}

impl postcard::ser_flavors::Flavor for &mut Output {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.append(&[byte]);
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        // Fills the last chunk first, so that no room is wasted.
        let room = self.chunks.back().map_or(0, |chunk| chunk.capacity() - chunk.len());
        let (fitting, rest) = bytes.split_at(room.min(bytes.len()));
        self.append(fitting);
        if !rest.is_empty() {
            self.append(rest);
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}
