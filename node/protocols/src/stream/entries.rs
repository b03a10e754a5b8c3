//! What a publish frame holds: entries, each a message or a batch of them that may be compressed.

use std::borrow::Cow;
use std::io::Read;

use leveret_broker::message::Cursor;

use super::command::{Unreadable, nullable};

const IS_BATCH: u8 = 0x80;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub sequence: u64,
    pub filter_value: Option<&'a [u8]>,
    pub content: Content<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content<'a> {
    Message(&'a [u8]),
    Batch(Batch<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batch<'a> {
    pub compression: u8,
    pub count: u16,
    pub unpacked_bytes: u32,
    pub data: &'a [u8],
}

/// All of them have been found to fit their frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entries<'a> {
    rest: &'a [u8],
    has_filter_values: bool,
}

impl<'a> Entries<'a> {
    pub(super) fn parse(counted: &'a [u8], has_filter_values: bool) -> Result<Self, Unreadable> {
        let mut from = Cursor(counted);
        let (count, rest) = (from.u32()?, from.0);
        (0..count).try_for_each(|_| read(&mut from, has_filter_values).map(drop))?;
        from.finish()?;
        Ok(Self { rest, has_filter_values })
    }

    pub fn bytes_left(&self) -> usize {
        self.rest.len()
    }
}

impl<'a> Iterator for Entries<'a> {
    type Item = Entry<'a>;

    #[inline]
    fn next(&mut self) -> Option<Entry<'a>> {
        let mut from = Cursor(self.rest);
        let entry = read(&mut from, self.has_filter_values).ok()?;
        self.rest = from.0;
        Some(entry)
    }
}

#[inline]
fn read<'a>(from: &mut Cursor<'a>, has_filter_value: bool) -> Result<Entry<'a>, Unreadable> {
    let sequence = from.u64()?;
    let filter_value = if has_filter_value { nullable(from)? } else { None };
    let content = match from.0.first() {
        Some(first) if first & IS_BATCH != 0 => Content::Batch(Batch {
            compression: (from.u8()? & !IS_BATCH) >> 4,
            count: from.u16()?,
            unpacked_bytes: from.u32()?,
            data: from.long()?,
        }),
        _ => Content::Message(from.long()?),
    };
    Ok(Entry { sequence, filter_value, content })
}

impl<'a> Batch<'a> {
    /// Its messages, each behind its length. It inflates no further than `unpacked_bytes`, whatever the data says.
    pub fn unpack(&self) -> Result<Cow<'a, [u8]>, Unreadable> {
        let limit = self.unpacked_bytes as usize;
        let read_all = |decoder: &mut dyn Read| {
            let mut unpacked = Vec::new();
            decoder.take(limit as u64 + 1).read_to_end(&mut unpacked).map(|_| Cow::Owned(unpacked))
        };
        let unpacked = match self.compression {
            0 => Ok(Cow::Borrowed(self.data)),
            1 => read_all(&mut flate2::bufread::MultiGzDecoder::new(self.data)),
            2 => read_all(&mut snap::read::FrameDecoder::new(self.data)),
            3 => read_all(&mut lz4_flex::frame::FrameDecoder::new(self.data)),
            4 => zstd::bulk::decompress(self.data, limit).map(Cow::Owned),
            _ => return Err(Unreadable),
        };
        let unpacked = unpacked.ok().filter(|it| it.len() <= limit || self.compression == 0).ok_or(Unreadable)?;
        let mut rest = Cursor(&unpacked);
        (0..self.count).try_for_each(|_| rest.long().map(drop))?;
        rest.finish()?;
        Ok(unpacked)
    }
}

/// Of what [`Batch::unpack`] has returned.
pub fn messages_in(unpacked: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = Cursor(unpacked);
    std::iter::from_fn(move || rest.long().ok())
}
