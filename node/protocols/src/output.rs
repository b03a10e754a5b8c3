//! What a session has to write. Small pieces are copied together, and large ones shared with the log.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes};

/// Below this, a copy costs less than another piece for the kernel to gather.
pub(crate) const SHARE_FROM_BYTES: usize = 16 << 10;

#[derive(Debug, Default)]
pub struct Output {
    pieces: VecDeque<Bytes>,
    piece_bytes: usize,
    open: Vec<u8>,
}

impl Output {
    pub fn len(&self) -> usize {
        self.piece_bytes + self.open.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Where to append.
    pub fn open(&mut self) -> &mut Vec<u8> {
        &mut self.open
    }

    pub(crate) fn share(&mut self, piece: Bytes) {
        // A copy of its own, so that the open buffer's spare room is not pinned behind a few header bytes.
        let before = Bytes::copy_from_slice(&self.open);
        self.open.clear();
        self.piece_bytes += before.len() + piece.len();
        self.pieces.extend([before, piece].into_iter().filter(|piece| !piece.is_empty()));
    }

    /// Fills `slices` with the next bytes to write, and returns how many it used.
    pub fn gather<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let pieces =
            self.pieces.iter().map(|piece| &piece[..]).chain([&self.open[..]]).filter(|piece| !piece.is_empty());
        slices.iter_mut().zip(pieces).map(|(slice, piece)| *slice = IoSlice::new(piece)).count()
    }

    /// Drops what has been written. An idle connection keeps no buffer.
    pub fn advance(&mut self, mut written: usize) {
        if written > self.piece_bytes {
            self.piece_bytes += self.open.len();
            self.pieces.push_back(std::mem::take(&mut self.open).into());
        }
        self.piece_bytes -= written;
        while let Some(piece) = self.pieces.pop_front_if(|piece| piece.len() <= written) {
            written -= piece.len();
        }
        if let Some(partly_written) = self.pieces.front_mut() {
            partly_written.advance(written);
        }
    }
}
