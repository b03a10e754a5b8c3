//! Deliveries as chunks. A block of raw messages is a chunk's data as it stands, and is shared with the log.

use std::collections::VecDeque;

use bytes::{BufMut, Bytes};
use crc32fast::Hasher;
use leveret_broker::message::{Form, Messages};
use leveret_broker::queue::Parcel;

use super::command::{LENGTH_BYTES, key};
use crate::Output;
use crate::output::SHARE_FROM_BYTES;

/// A client gives credit by the chunk, so larger ones need fewer round trips.
const MAX_DATA_BYTES: usize = 256 << 10;
const HEADER_BYTES: usize = 48;
/// The length, key, version, subscription and last batch.
const MAX_FRAMING_BYTES: usize = 17;
const MAGIC_AND_VERSION: u8 = 0x50;
const USER_DATA: u8 = 0;
const EPOCH: u64 = 1;

#[derive(Default)]
pub struct Chunk {
    pub first: u64,
    pub count: u16,
    /// What it has taken of its consumer's window.
    pub weight: usize,
    time_ms: u64,
    pieces: Vec<Bytes>,
    bytes: usize,
    checksum: Hasher,
}

impl Chunk {
    /// Takes consecutive messages of one time, as far as a frame has room. A message that is larger goes alone.
    pub fn take(parcels: &mut VecDeque<Parcel>, frame_max: u32) -> Option<Self> {
        let (first, time_ms) = parcels.front().map(|it| (it.messages.first, it.messages.time_ms))?;
        let mut chunk = Self { first, time_ms, ..Self::default() };
        let frame_max = if frame_max == 0 { usize::MAX } else { frame_max as usize };
        let max_bytes = frame_max.saturating_sub(HEADER_BYTES + MAX_FRAMING_BYTES).min(MAX_DATA_BYTES);
        while let Some(parcel) = parcels.front_mut()
            && (parcel.messages.first, parcel.messages.time_ms) == (first + u64::from(chunk.count), time_ms)
        {
            let before = parcel.weight();
            let taken = chunk.add(&parcel.messages, max_bytes);
            parcel.messages.skip_to(parcel.messages.first + u64::from(taken));
            chunk.weight += before - parcel.weight();
            if parcels.pop_front_if(|parcel| parcel.messages.block.count == 0).is_none() {
                break;
            }
        }
        Some(chunk)
    }

    /// Returns how many of the block's messages it has taken.
    fn add(&mut self, Messages { block, crc, .. }: &Messages, max_bytes: usize) -> u16 {
        let (most, room) = (u16::MAX - self.count, max_bytes.saturating_sub(self.bytes));
        let is_raw = block.traits.form == Form::Raw;
        let (count, piece) = if is_raw && block.count <= most.into() && block.bytes.len() <= room {
            (block.count as u16, block.bytes.clone())
        } else if is_raw && self.count > 0 {
            return 0;
        } else if is_raw && block.count == 1 {
            (1, block.bytes.clone())
        } else {
            let (mut count, mut data) = (0, Vec::with_capacity(block.bytes.len()));
            for item in block.items().take(most.into()) {
                let start = data.len();
                data.put_u32(0);
                block.read(item).put_as_stream_entry(&mut data);
                if data.len() > room && self.count + count > 0 {
                    data.truncate(start);
                    break;
                }
                let length = (data.len() - start - LENGTH_BYTES) as u32;
                data[start..start + LENGTH_BYTES].copy_from_slice(&length.to_be_bytes());
                count += 1;
            }
            (count, data.into())
        };
        (self.count, self.bytes) = (self.count + count, self.bytes + piece.len());
        // Joining two checksums costs as much as reading a few KiB.
        match crc.filter(|_| piece.len() >= SHARE_FROM_BYTES && is_raw && u32::from(count) == block.count) {
            Some(crc) => self.checksum.combine(&Hasher::new_with_initial_len(crc, piece.len() as u64)),
            None => self.checksum.update(&piece),
        }
        self.pieces.push(piece);
        count
    }

    /// With a `last_batch`, in version 2.
    pub fn deliver(self, subscription: u8, last_batch: Option<u64>, output: &mut Output) {
        let (out, framing_bytes) = (output.open(), if last_batch.is_some() { 13 } else { 5 });
        out.put_u32((framing_bytes + HEADER_BYTES + self.bytes) as u32);
        out.put_u16(key::DELIVER);
        out.put_u16(if last_batch.is_some() { 2 } else { 1 });
        out.put_u8(subscription);
        last_batch.into_iter().for_each(|first| out.put_u64(first));
        out.put_slice(&[MAGIC_AND_VERSION, USER_DATA]);
        out.put_u16(self.count);
        out.put_u32(self.count.into());
        [self.time_ms, EPOCH, self.first].into_iter().for_each(|field| out.put_u64(field));
        // It has no trailer and no Bloom filter.
        [self.checksum.finalize(), self.bytes as u32, 0, 0].into_iter().for_each(|field| out.put_u32(field));
        for piece in self.pieces {
            if piece.len() >= SHARE_FROM_BYTES { output.share(piece) } else { output.open().put_slice(&piece) }
        }
    }
}
