//! Frames: one journal write, or one piece of a segment.
//!
//! `header | payloads | directory | echo | padding | mirrored payloads | padding`, where the echo is the previous
//! frame's header and directory, so that the owners of a dead disk block are known.

use std::ops::{DerefMut, Range};

use bytes::{Buf, BufMut};

use super::record::{RECORD_BYTES, Record};
use super::{DISK_BLOCK_BYTES, MAX_NUMBER};

pub const FRAME_HEADER_BYTES: usize = 64;
/// Every frame starts at a multiple of this.
pub const FRAME_ALIGNMENT: usize = 8;
/// Larger payload areas are never compressed, which bounds what reading a frame can allocate.
pub const MAX_COMPRESSED_PAYLOAD_BYTES: usize = 32 << 20;
pub(super) const MAGIC: &[u8; 4] = b"LVfr";
const ZSTD_LEVEL: i32 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FrameHeader {
    pub stamp: u64,
    /// Counts a store's journal writes from 1; 0 in frames that were written into a segment.
    pub sequence: u64,
    /// The highest sequence that was on disk when this write was issued.
    pub synced: u64,
    /// Where in its file the frame starts.
    pub offset: u32,
    /// The whole frame, with padding.
    pub bytes: u32,
    /// The payload area as stored; less than `raw_payload_bytes` means zstd.
    pub stored_payload_bytes: u32,
    pub raw_payload_bytes: u32,
    pub records: u32,
    pub directory_crc: u32,
    pub echo_bytes: u32,
    /// Where in the frame the mirrored payloads start; 0 if there are none.
    pub mirror_at: u32,
}

impl FrameHeader {
    pub fn extent(&self) -> Range<u32> {
        self.offset..self.offset + self.bytes
    }

    pub fn is_compressed(&self) -> bool {
        self.stored_payload_bytes < self.raw_payload_bytes
    }

    /// Within the frame.
    pub fn directory(&self) -> Range<usize> {
        let start = FRAME_HEADER_BYTES + self.stored_payload_bytes as usize;
        start..start + self.records as usize * RECORD_BYTES
    }

    fn encode(&self) -> [u8; FRAME_HEADER_BYTES] {
        let mut header = [0; FRAME_HEADER_BYTES];
        let mut fields = &mut header[8..];
        [self.stamp, self.sequence, self.synced].into_iter().for_each(|field| fields.put_u64_le(field));
        let sizes = [self.offset, self.bytes, self.stored_payload_bytes, self.raw_payload_bytes];
        let rest = [self.records, self.directory_crc, self.echo_bytes, self.mirror_at];
        sizes.into_iter().chain(rest).for_each(|field| fields.put_u32_le(field));
        let crc = crc32fast::hash(&header[8..]);
        header[..4].copy_from_slice(MAGIC);
        header[4..8].copy_from_slice(&crc.to_le_bytes());
        header
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut fields = bytes.get(..FRAME_HEADER_BYTES)?.strip_prefix(MAGIC)?;
        if fields.get_u32_le() != crc32fast::hash(fields) {
            return None;
        }
        let [stamp, sequence, synced] = std::array::from_fn(|_| fields.get_u64_le());
        let [offset, bytes, stored_payload_bytes, raw_payload_bytes] = std::array::from_fn(|_| fields.get_u32_le());
        let [records, directory_crc, echo_bytes, mirror_at] = std::array::from_fn(|_| fields.get_u32_le());
        let header = Self {
            stamp,
            sequence,
            synced,
            offset,
            bytes,
            stored_payload_bytes,
            raw_payload_bytes,
            records,
            directory_crc,
            echo_bytes,
            mirror_at,
        };
        let is_sane = offset.checked_add(bytes).is_some()
            && sequence.max(synced) < MAX_NUMBER
            && (bytes as usize).is_multiple_of(FRAME_ALIGNMENT)
            && header.directory().end + echo_bytes as usize <= bytes as usize;
        is_sane.then_some(header)
    }
}

/// `None` unless compression saves an eighth.
pub fn compressed(payloads: &[u8]) -> Option<Vec<u8>> {
    if payloads.len() > MAX_COMPRESSED_PAYLOAD_BYTES {
        return None;
    }
    zstd::bulk::compress(payloads, ZSTD_LEVEL).ok().filter(|packed| packed.len() < payloads.len() / 8 * 7)
}

/// Growable memory for a frame. The journal supplies memory that suits direct I/O.
pub trait FrameMemory: DerefMut<Target = [u8]> {
    fn append(&mut self, bytes: &[u8]);
    fn resize_zeroed(&mut self, length: usize);
}

impl FrameMemory for Vec<u8> {
    fn append(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }

    fn resize_zeroed(&mut self, length: usize) {
        self.resize(length, 0);
    }
}

/// Where a frame goes, which is known only when it is closed.
#[derive(Clone, Copy, Debug)]
pub struct Seal<'a> {
    pub stamp: u64,
    pub sequence: u64,
    pub synced: u64,
    pub offset: u32,
    pub pad_to: usize,
    /// What sealing the previous frame returned.
    pub echo: &'a [u8],
}

pub struct FrameBuilder<M> {
    memory: M,
    directory: Vec<u8>,
    mirror: Vec<u8>,
    raw_payload_bytes: usize,
}

impl<M: FrameMemory> FrameBuilder<M> {
    pub fn new(mut memory: M) -> Self {
        memory.resize_zeroed(FRAME_HEADER_BYTES);
        Self { memory, directory: Vec::new(), mirror: Vec::new(), raw_payload_bytes: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.directory.is_empty()
    }

    /// The most that the frame would take with this echo, were it sealed now.
    pub fn bytes_at_most(&self, echo_bytes: usize) -> usize {
        (self.memory.len() + self.directory.len() + echo_bytes).next_multiple_of(DISK_BLOCK_BYTES)
            + self.mirror.len().next_multiple_of(DISK_BLOCK_BYTES)
    }

    /// Returns where in the frame the payload starts.
    pub fn push(&mut self, record: &Record, payload: &[u8]) -> u32 {
        debug_assert_eq!(record.payload_bytes as usize, payload.len());
        let at = self.memory.len() as u32;
        record.encode(&mut self.directory);
        self.memory.append(payload);
        self.raw_payload_bytes += payload.len();
        if record.mirrored {
            self.mirror.extend_from_slice(payload);
        }
        at
    }

    /// Compresses the payloads if that pays. Nothing may be pushed afterwards.
    pub fn compress(&mut self) {
        if let Some(packed) = compressed(&self.memory[FRAME_HEADER_BYTES..]) {
            self.memory.resize_zeroed(FRAME_HEADER_BYTES);
            self.memory.append(&packed);
        }
    }

    /// Returns the frame, and the echo for the next one.
    pub fn seal(self, seal: Seal<'_>) -> (M, Vec<u8>) {
        let Self { mut memory, directory, mirror, raw_payload_bytes } = self;
        let mut header = FrameHeader {
            stamp: seal.stamp,
            sequence: seal.sequence,
            synced: seal.synced,
            offset: seal.offset,
            stored_payload_bytes: (memory.len() - FRAME_HEADER_BYTES) as u32,
            raw_payload_bytes: raw_payload_bytes as u32,
            records: (directory.len() / RECORD_BYTES) as u32,
            directory_crc: crc32fast::hash(&directory),
            echo_bytes: seal.echo.len() as u32,
            ..FrameHeader::default()
        };
        memory.append(&directory);
        memory.append(seal.echo);
        if !mirror.is_empty() {
            memory.resize_zeroed(memory.len().next_multiple_of(DISK_BLOCK_BYTES));
            header.mirror_at = memory.len() as u32;
            memory.append(&mirror);
        }
        memory.resize_zeroed(memory.len().next_multiple_of(seal.pad_to));
        header.bytes = memory.len() as u32;
        let header = header.encode();
        memory[..FRAME_HEADER_BYTES].copy_from_slice(&header);
        (memory, [&header[..], &directory].concat())
    }
}
