//! Reading a log's blocks back from a segment.

use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use bytes::Bytes;
use segment_format::layout::block::Block;
use segment_format::layout::file::{FileError, FileHeader, FileId, HEADER_BYTES};
use segment_format::layout::index::{Run, Span, decode_spans, overlapping};
use segment_format::layout::record::{Content, Record};
use segment_format::layout::scan::{Found, Frame, scan};
use segment_format::layout::{LogId, Numbers, numbers_in};

use super::Store;
use super::files::{Excerpt, read_extent};
use super::segment_writer::SPAN_BYTES;
use crate::error::{IoContext, StoreError};
use crate::log::LogCore;
use crate::seam::{self, Access, File};

/// Consecutive spans are read together up to this size, on disk and once decompressed.
const READ_BYTES: usize = 1 << 20;

/// Some consecutive spans of a run.
pub struct Stretch {
    pub numbers: Range<u64>,
    pub extent: Range<u32>,
}

impl Stretch {
    /// The span that holds `number`, and as many after it as make one read.
    pub fn at(number: u64, run: &Run, spans: &[Span]) -> Self {
        let start = spans.partition_point(|span| span.first <= number).saturating_sub(1);
        let offset = spans[start].extent.start;
        let expanded_span_bytes = (run.bytes as usize / spans.len()).max(SPAN_BYTES);
        let following = spans[start..].iter().take(READ_BYTES / expanded_span_bytes).skip(1);
        let more = following.take_while(|span| (offset..span.extent.end).len() <= READ_BYTES).count();
        let end = spans.get(start + more + 1).map_or(run.numbers.end, |next| next.first.min(run.numbers.end));
        Self {
            numbers: spans[start].first.min(number).max(run.numbers.start)..end,
            extent: offset..spans[start + more].extent.end,
        }
    }
}

pub struct SegmentReader<'a> {
    store: &'a Store,
    path: PathBuf,
    stamp: u64,
    /// `None` if the file is gone, which reads as damage to all of it.
    file: Option<Rc<dyn File>>,
    /// Small logs share frames, and compaction asks for them one after another.
    last_read: Option<Excerpt>,
    last_scan: Option<(Range<u32>, Vec<Frame>)>,
}

impl<'a> SegmentReader<'a> {
    pub async fn open(store: &'a Store, segment: FileId) -> Result<Self, StoreError> {
        let path = store.segment_path(segment);
        let file = match seam::disk().open(&path, Access::Read).await.during("open", &path) {
            Err(error) if error.is_not_found() => None,
            file => Some(file?),
        };
        Ok(Self { store, path, stamp: segment.stamp(store.salt), file, last_read: None, last_scan: None })
    }

    /// Never empty. If the index is damaged, the whole run is one span.
    pub async fn spans(&mut self, log: LogId, run: &Run) -> Result<Vec<Span>, StoreError> {
        let mut spans = Vec::new();
        if let Some(index) = &run.index {
            let is_index = |record: &Record| record.log == log && record.content == Content::Index;
            self.visit(index.clone(), is_index, |found| spans = decode_spans(found.payload.unwrap_or_default()))
                .await?;
        }
        if spans.is_empty() {
            spans.push(Span { first: run.numbers.start, time_ms: run.first_time_ms, extent: run.extent.clone() });
        }
        Ok(spans)
    }

    /// The stretch's intact blocks that hold needed items. Needed items that it lacks are reported as lost.
    pub async fn read(&mut self, log: &LogCore, run: &Run, stretch: &Stretch) -> Result<Vec<Block>, StoreError> {
        let (blocks, _) = self.blocks(log, stretch, stretch.extent.clone()).await?;
        if self.missing(log, run, stretch, &blocks).is_empty() {
            return Ok(blocks);
        }
        self.refuse_newer_format().await?;
        // The last frame's echo lies beyond the stretch.
        let (blocks, damaged) = self.blocks(log, stretch, stretch.extent.start..u32::MAX).await?;
        let place = Some((self.path.clone(), damaged.unwrap_or(stretch.extent.clone())));
        self.store.lose_items(log, self.missing(log, run, stretch, &blocks), place).await;
        Ok(blocks)
    }

    async fn blocks(
        &mut self,
        log: &LogCore,
        stretch: &Stretch,
        extent: Range<u32>,
    ) -> Result<(Vec<Block>, Option<Range<u32>>), StoreError> {
        let is_wanted = |record: &Record| match &record.content {
            Content::Block(header) if record.log == log.id && header.first < stretch.numbers.end => {
                header.numbers().end > stretch.numbers.start && log.data.borrow().needs_any(header.numbers())
            }
            _ => false,
        };
        let (mut blocks, mut damaged) = (Vec::<Block>::new(), None::<Range<u32>>);
        let wanted = numbers_in(stretch.numbers.clone());
        let keep = |found: Found<'_>| match (&found.record.content, found.payload) {
            (&Content::Block(header), Some(payload)) => {
                // A repair or a truncation may have cut the run short.
                blocks.extend(Block { header, payload: Bytes::copy_from_slice(payload) }.live_parts(&wanted));
            }
            _ => damaged = Some(damaged.as_ref().map_or(found.extent.start, |earlier| earlier.start)..found.extent.end),
        };
        self.visit(extent, is_wanted, keep).await?;
        Ok((blocks, damaged))
    }

    fn missing(&self, log: &LogCore, run: &Run, stretch: &Stretch, blocks: &[Block]) -> Numbers {
        let data = log.data.borrow();
        let mut missing = Numbers::new();
        // Compaction or a repair may have moved the run since the read began.
        for run in overlapping(&data.state.runs, &stretch.numbers).filter(|current| current.segment == run.segment) {
            missing
                .insert_range(run.numbers.start.max(stretch.numbers.start)..run.numbers.end.min(stretch.numbers.end));
        }
        blocks.iter().for_each(|block| _ = missing.remove_range(block.header.numbers()));
        if !missing.is_empty() {
            missing &= data.needed();
            missing -= &data.memory_only;
            missing -= &data.state.missing;
            data.blocks_among(stretch.numbers.clone())
                .for_each(|block| _ = missing.remove_range(block.header.numbers()));
        }
        missing
    }

    async fn refuse_newer_format(&self) -> Result<(), StoreError> {
        let Some(file) = &self.file else { return Ok(()) };
        let head = read_extent(&**file, 0..HEADER_BYTES as u32).await.during("read", &self.path)?;
        match FileHeader::decode(head.window().bytes) {
            Err(cause @ FileError::Newer(_)) => Err(StoreError::File { path: self.path.clone(), cause }),
            _ => Ok(()),
        }
    }

    async fn visit(
        &mut self,
        extent: Range<u32>,
        wanted: impl Fn(&Record) -> bool,
        mut visitor: impl FnMut(Found<'_>),
    ) -> Result<(), StoreError> {
        let Some(file) = &self.file else { return Ok(()) };
        let excerpt = match self.last_read.take().filter(|excerpt| excerpt.covers(&extent)) {
            Some(excerpt) => excerpt,
            None => {
                self.last_scan = None;
                read_extent(&**file, extent.clone()).await.during("read", &self.path)?
            }
        };
        let window = excerpt.window().narrowed(extent.clone());
        self.last_scan.take_if(|(scanned, _)| *scanned != extent);
        let (_, frames) = self.last_scan.get_or_insert_with(|| (extent, scan(window, self.stamp, None).frames));
        for frame in frames.iter().filter(|frame| frame.records.iter().any(&wanted)) {
            frame.payloads(window).records(&wanted).for_each(&mut visitor);
        }
        self.last_read = Some(excerpt).filter(|excerpt| excerpt.window().bytes.len() <= 2 * READ_BYTES);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of a run with 100 spans, each of ten items.
    fn numbers_read_with_25(stored_span_bytes: u32, expanded_span_bytes: u64) -> Range<u64> {
        let span = |at: u32| Span {
            first: u64::from(at) * 10,
            time_ms: 0,
            extent: at * stored_span_bytes..(at + 1) * stored_span_bytes,
        };
        let run = Run {
            segment: FileId(1),
            numbers: 0..1000,
            items: 1000,
            bytes: 100 * expanded_span_bytes,
            first_time_ms: 0,
            extent: 0..100 * stored_span_bytes,
            index: None,
        };
        Stretch::at(25, &run, &(0..100).map(span).collect::<Vec<_>>()).numbers
    }

    #[test]
    fn a_read_is_bounded_both_as_stored_and_as_decompressed() {
        assert_eq!(numbers_read_with_25(256 << 10, 256 << 10), 20..60);
        assert_eq!(numbers_read_with_25(512 << 10, 1 << 10), 20..40);
        assert_eq!(numbers_read_with_25(100, 256 << 10), 20..60);
        assert_eq!(numbers_read_with_25(1000, 16 << 20), 20..30);
    }
}
