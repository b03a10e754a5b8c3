//! Finding the frames in a stretch of a file, whatever state it is in.

use std::borrow::Cow;
use std::ops::Range;

use super::frame::{FRAME_ALIGNMENT, FRAME_HEADER_BYTES, FrameHeader, MAGIC, MAX_COMPRESSED_PAYLOAD_BYTES};
use super::record::{RECORD_BYTES, Record};

/// Some bytes of a file, and where in it they start.
#[derive(Clone, Copy, Debug)]
pub struct Window<'a> {
    pub bytes: &'a [u8],
    pub offset: u32,
}

impl<'a> Window<'a> {
    pub fn whole(bytes: &'a [u8]) -> Self {
        Self { bytes: &bytes[..bytes.len().min(u32::MAX as usize)], offset: 0 }
    }

    pub fn narrowed(&self, extent: Range<u32>) -> Self {
        Self { offset: extent.start, bytes: self.clip(extent) }
    }

    /// As much of `extent` as the window holds, provided that it holds the start.
    pub fn clip(&self, extent: Range<u32>) -> &'a [u8] {
        let from = extent.start.checked_sub(self.offset).and_then(|start| self.bytes.get(start as usize..));
        let from = from.unwrap_or_default();
        &from[..from.len().min(extent.len())]
    }
}

/// A frame's header and directory, both verified. Its payloads may still be damaged.
#[derive(Clone, Debug)]
pub struct Frame {
    pub header: FrameHeader,
    pub records: Vec<Record>,
    /// Its own header or directory is damaged: this is the next frame's copy.
    pub from_echo: bool,
}

/// One record with what could be read of its payload.
#[derive(Clone, Debug)]
pub struct Found<'a> {
    pub record: &'a Record,
    /// Where in the file the payload is; the whole payload area if that is compressed.
    pub extent: Range<u32>,
    /// `None` if no copy matches its checksum.
    pub payload: Option<&'a [u8]>,
    /// The first copy is damaged and `payload` is the second.
    pub from_mirror: bool,
}

/// A frame's payload area, decompressed.
pub struct Payloads<'a> {
    frame: &'a Frame,
    area: Cow<'a, [u8]>,
    mirror: &'a [u8],
}

impl Frame {
    fn decode(header: FrameHeader, directory: &[u8], from_echo: bool) -> Option<Self> {
        if directory.len() != header.directory().len() || crc32fast::hash(directory) != header.directory_crc {
            return None;
        }
        let records: Vec<Record> =
            directory.as_chunks::<RECORD_BYTES>().0.iter().map(Record::decode).collect::<Option<_>>()?;
        let payload_bytes: u64 = records.iter().map(|record| u64::from(record.payload_bytes)).sum();
        let adds_up = payload_bytes == u64::from(header.raw_payload_bytes)
            && (!header.is_compressed() || payload_bytes <= MAX_COMPRESSED_PAYLOAD_BYTES as u64);
        adds_up.then_some(Self { header, records, from_echo })
    }

    fn from_echo(echo: &[u8]) -> Option<Self> {
        Self::decode(FrameHeader::decode(echo)?, &echo[FRAME_HEADER_BYTES..], true)
    }

    pub fn payloads<'a>(&'a self, window: Window<'a>) -> Payloads<'a> {
        let bytes = window.clip(self.header.extent());
        let stored = bytes.get(FRAME_HEADER_BYTES..bytes.len().min(self.header.directory().start)).unwrap_or_default();
        let area = if self.header.is_compressed() {
            Cow::Owned(zstd::bulk::decompress(stored, self.header.raw_payload_bytes as usize).unwrap_or_default())
        } else {
            Cow::Borrowed(stored)
        };
        Payloads { frame: self, area, mirror: bytes.get(self.header.mirror_at as usize..).unwrap_or_default() }
    }
}

impl Payloads<'_> {
    /// The records that `wanted` accepts, in order. Only their payloads are checksummed.
    pub fn records(&self, wanted: impl Fn(&Record) -> bool) -> impl Iterator<Item = Found<'_>> {
        let header = &self.frame.header;
        let area_start = header.offset + FRAME_HEADER_BYTES as u32;
        let (mut at, mut mirror_at) = (0, 0);
        self.frame.records.iter().filter_map(move |record| {
            let length = record.payload_bytes as usize;
            let (first, second) = (at..at + length, mirror_at..mirror_at + length);
            at += length;
            mirror_at += if record.mirrored { length } else { 0 };
            if !wanted(record) {
                return None;
            }
            let extent = if header.is_compressed() {
                area_start..area_start + header.stored_payload_bytes
            } else {
                area_start + first.start as u32..area_start + first.end as u32
            };
            let original = self.area.get(first).filter(|payload| record.matches(payload));
            let mirrored = || self.mirror.get(second).filter(|payload| record.mirrored && record.matches(payload));
            let payload = original.or_else(mirrored);
            Some(Found { record, extent, payload, from_mirror: original.is_none() && payload.is_some() })
        })
    }
}

#[derive(Debug, Default)]
pub struct Scan {
    /// In file order.
    pub frames: Vec<Frame>,
    /// The frame before the window, as echoed by the first one in it.
    pub preceding: Option<Frame>,
    /// The highest `synced` mark of any header, even one whose directory is lost.
    pub synced: u64,
}

/// Every frame in `window` that carries `stamp`. `last` is the window's last frame as echoed from beyond it.
pub fn scan(window: Window<'_>, stamp: u64, last: Option<Frame>) -> Scan {
    let mut scan = Scan::default();
    let mut at = 0;
    while let Some(rest) = window.bytes.get(at..).filter(|rest| rest.len() >= FRAME_HEADER_BYTES) {
        let header = if rest.starts_with(MAGIC) { FrameHeader::decode(rest) } else { None };
        let is_here = |header: &FrameHeader| header.offset as usize == window.offset as usize + at;
        let Some(header) = header.filter(|header| header.stamp == stamp && is_here(header)) else {
            at += FRAME_ALIGNMENT;
            continue;
        };
        scan.synced = scan.synced.max(header.synced);
        let directory = header.directory();
        let follows_on = scan.frames.last().is_some_and(|frame| frame.header.extent().end == header.offset);
        if !follows_on
            && let Some(echo) = rest.get(directory.end..directory.end + header.echo_bytes as usize)
            && let Some(echoed) = Frame::from_echo(echo)
        {
            if echoed.header.stamp != stamp || echoed.header.offset < window.offset {
                scan.preceding = Some(echoed);
            } else if echoed.header.extent().end == header.offset {
                scan.adopt(echoed);
            }
        }
        scan.frames.extend(rest.get(directory).and_then(|directory| Frame::decode(header, directory, false)));
        at += header.bytes as usize;
    }
    if let Some(last) = last.filter(|last| last.header.stamp == stamp) {
        scan.adopt(last);
    }
    scan
}

impl Scan {
    fn adopt(&mut self, echoed: Frame) {
        if self.frames.last().is_none_or(|frame| frame.header.extent().end <= echoed.header.offset) {
            self.frames.push(echoed);
        }
    }
}
