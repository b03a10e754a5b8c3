//! Packing live blocks into a new segment file.

use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use segment_format::layout::block::Block;
use segment_format::layout::checkpoint::SegmentInfo;
use segment_format::layout::file::{FileHeader, FileId, FileKind};
use segment_format::layout::frame::{FRAME_ALIGNMENT, FrameBuilder, FrameMemory, Seal};
use segment_format::layout::index::{Run, Span, encode_spans};
use segment_format::layout::record::{Content, Record};
use segment_format::layout::{DISK_BLOCK_BYTES, LogId, to_cbor};

use super::Store;
use crate::error::{IoContext, StoreError};
use crate::log::LogCore;
use crate::seam::{self, Access, AlignedBytes, File};

/// What one index entry covers, and what is compressed as one piece.
pub const SPAN_BYTES: usize = 256 << 10;
const WRITE_BYTES: usize = 2 << 20;

pub struct NewSegment {
    pub info: SegmentInfo,
    pub runs: Vec<(LogId, Run)>,
}

impl NewSegment {
    pub fn new(file: FileId, file_bytes: u64, compression_tried: bool, runs: Vec<(LogId, Run)>) -> Self {
        let item_bytes = runs.iter().map(|(_, run)| run.bytes).sum();
        Self { info: SegmentInfo { file, file_bytes, item_bytes, compression_tried }, runs }
    }
}

/// A segment names its logs, so that a salvage without checkpoints still knows whose messages it finds.
pub fn push_label(frame: &mut FrameBuilder<Vec<u8>>, log: &LogCore) {
    let label = to_cbor(&log.data.borrow().state.label);
    frame.push(&Record::new(log.id, Content::Label, &label, false), &label);
}

struct OpenRun {
    log: LogId,
    end: u64,
    items: u64,
    bytes: u64,
    /// The last has an empty extent while its frame is open.
    spans: Vec<Span>,
}

pub struct SegmentWriter {
    id: FileId,
    path: PathBuf,
    file: Rc<dyn File>,
    stamp: u64,
    compresses: bool,
    written: usize,
    unwritten: AlignedBytes,
    frame: FrameBuilder<Vec<u8>>,
    echo: Vec<u8>,
    runs: Vec<OpenRun>,
    first_run_in_frame: usize,
}

impl SegmentWriter {
    /// Makes a synced segment of what `fill` pushes, or leaves nothing behind.
    pub async fn write(
        store: &Store,
        compresses: bool,
        fill: impl AsyncFnOnce(&mut Self) -> Result<(), StoreError>,
    ) -> Result<NewSegment, StoreError> {
        let id = store.new_file_id(false);
        let (path, stamp) = (store.segment_path(id), id.stamp(store.salt));
        let mut writer = Self {
            id,
            file: seam::disk().open(&path, Access::Write).await.during("create", &path)?,
            path: path.clone(),
            stamp,
            compresses,
            written: 0,
            unwritten: AlignedBytes::padded(&FileHeader::new(FileKind::Segment, stamp).encode()),
            frame: FrameBuilder::new(Vec::new()),
            echo: Vec::new(),
            runs: Vec::new(),
            first_run_in_frame: 0,
        };
        let written = async {
            fill(&mut writer).await?;
            let segment = writer.finish().await?;
            seam::disk().sync_folder(&store.folder).await.during("sync", &store.folder)?;
            Ok(segment)
        };
        let written = written.await;
        if written.is_err() {
            store.remove_file(&path).await?;
        }
        written
    }

    pub fn begin_run(&mut self, log: &LogCore) {
        push_label(&mut self.frame, log);
        self.runs.push(OpenRun { log: log.id, end: 0, items: 0, bytes: 0, spans: Vec::new() });
    }

    pub async fn push(&mut self, blocks: Vec<Block>) -> Result<(), StoreError> {
        for Block { header, payload } in blocks {
            let offset = self.position();
            let run = self.runs.last_mut().expect("a run was begun");
            if run.spans.last().is_none_or(|span| span.extent.start != offset) {
                run.spans.push(Span { first: header.first, time_ms: header.time_ms, extent: offset..offset });
            }
            run.end = header.numbers().end;
            run.items += u64::from(header.count);
            run.bytes += payload.len() as u64;
            self.frame.push(&Record::new(run.log, Content::Block(header), &payload, false), &payload);
            if self.frame.bytes_at_most(0) >= SPAN_BYTES {
                self.close_frame();
                self.write_whole_blocks(WRITE_BYTES).await?;
                seam::yield_now().await;
            }
        }
        Ok(())
    }

    fn position(&self) -> u32 {
        (self.written + self.unwritten.len()) as u32
    }

    fn close_frame(&mut self) -> Range<u32> {
        let mut frame = std::mem::replace(&mut self.frame, FrameBuilder::new(Vec::new()));
        if self.compresses {
            frame.compress();
        }
        let (stamp, offset) = (self.stamp, self.position());
        let (bytes, echo) =
            frame.seal(Seal { stamp, sequence: 0, synced: 0, offset, pad_to: FRAME_ALIGNMENT, echo: &self.echo });
        self.unwritten.append(&bytes);
        self.echo = echo;
        let end = self.position();
        let open_spans = self.runs[self.first_run_in_frame..].iter_mut().filter_map(|run| run.spans.last_mut());
        open_spans.filter(|span| span.extent.is_empty()).for_each(|span| span.extent.end = end);
        self.first_run_in_frame = self.runs.len().saturating_sub(1);
        offset..end
    }

    async fn write_whole_blocks(&mut self, at_least: usize) -> Result<(), StoreError> {
        let whole = self.unwritten.len() / DISK_BLOCK_BYTES * DISK_BLOCK_BYTES;
        if whole >= at_least {
            let rest = self.unwritten[whole..].to_vec();
            let mut bytes = std::mem::replace(&mut self.unwritten, AlignedBytes::with_capacity(0));
            bytes.resize_zeroed(whole);
            self.unwritten = self.file.write_at(self.written as u64, bytes).await.during("write", &self.path)?;
            self.unwritten.resize_zeroed(0);
            self.unwritten.append(&rest);
            self.written += whole;
        }
        Ok(())
    }

    async fn finish(mut self) -> Result<NewSegment, StoreError> {
        if !self.frame.is_empty() {
            self.close_frame();
        }
        self.first_run_in_frame = 0;
        let mut runs = Vec::new();
        for OpenRun { log, end, items, bytes, spans } in std::mem::take(&mut self.runs) {
            let (Some(first), Some(last)) = (spans.first(), spans.last()) else { continue };
            let index = (spans.len() > 1).then(|| {
                let payload = encode_spans(&spans);
                self.frame.push(&Record::new(log, Content::Index, &payload, false), &payload);
                self.close_frame()
            });
            let (numbers, extent) = (first.first..end, first.extent.start..last.extent.end);
            runs.push((
                log,
                Run { segment: self.id, numbers, items, bytes, first_time_ms: first.time_ms, extent, index },
            ));
        }
        // An empty frame, for the last one's echo.
        self.close_frame();
        self.unwritten.resize_zeroed(self.unwritten.len().next_multiple_of(DISK_BLOCK_BYTES));
        self.write_whole_blocks(1).await?;
        Ok(NewSegment::new(self.id, self.written as u64, self.compresses, runs))
    }
}
