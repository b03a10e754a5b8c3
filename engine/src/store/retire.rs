//! Retiring the oldest journal file: only what is still live moves on to a segment.

use std::io;
use std::ops::Range;
use std::rc::Rc;

use segment_format::layout::DISK_BLOCK_BYTES;
use segment_format::layout::file::FileId;
use segment_format::layout::frame::{FRAME_HEADER_BYTES, FrameBuilder, FrameHeader, Seal};
use segment_format::layout::index::{Run, Span, encode_spans};
use segment_format::layout::record::{Content, Record};
use segment_format::layout::replay::PlacedBlock;

use super::Store;
use super::files::read_extent;
use super::journal::JournalFile;
use super::segment_writer::{NewSegment, SPAN_BYTES, SegmentWriter, push_label};
use crate::error::{IoContext, StoreError};
use crate::log::LogCore;
use crate::seam::{self, AlignedBytes, File};

/// A log with less of the file than this is copied out even so: reading it would mean reading the others.
const MIN_LOG_PERCENT_TO_STAY: u64 = 20;
/// The file becomes a segment as it is if the logs that would stay fill this much of it.
const MIN_PERCENT_TO_RENAME: u64 = 75;

/// One log's live blocks in the file.
struct Tenant {
    log: Rc<LogCore>,
    blocks: Vec<PlacedBlock>,
    live_bytes: u64,
}

impl Store {
    pub(super) fn holds_live_blocks(&self, oldest: FileId) -> bool {
        self.logs.borrow().values().any(|log| log.data.borrow().blocks_in(oldest).next().is_some())
    }

    /// Returns the file unless it has become a segment. It may be reused after the next checkpoint.
    pub(super) async fn retire(&self, file: JournalFile) -> Result<Option<JournalFile>, StoreError> {
        let tenants: Vec<Tenant> = self.all_logs().into_iter().filter_map(|log| tenant(log, file.id)).collect();
        let logs: Vec<_> = tenants.iter().map(|tenant| tenant.log.clone()).collect();
        let percent = |bytes: u64| bytes * 100 / file.bytes;
        let (mut staying, mut leaving): (Vec<_>, Vec<_>) = tenants.into_iter().partition(|tenant| {
            // A reader of the segment could not tell void blocks from the ones that replaced them.
            let has_voids = tenant.log.data.borrow().last_file_with_voids >= Some(file.id);
            !has_voids && percent(tenant.live_bytes) >= MIN_LOG_PERCENT_TO_STAY
        });
        if percent(staying.iter().map(|tenant| tenant.live_bytes).sum()) < MIN_PERCENT_TO_RENAME {
            leaving.append(&mut staying);
            leaving.sort_by_key(|tenant| tenant.log.id);
        }

        let copied = if leaving.is_empty() { None } else { Some(self.copy_out(&file, leaving).await?) };
        let renamed =
            if staying.is_empty() { Ok(None) } else { self.rename_to_segment(&file, staying).await.map(Some) };
        if let (Err(_), Some(copied)) = (&renamed, &copied) {
            self.remove_file(&self.segment_path(copied.info.file)).await?;
        }
        let renamed = renamed?;

        let reusable = renamed.is_none().then(|| file.clone());
        for segment in copied.into_iter().chain(renamed) {
            self.segments.borrow_mut().insert(segment.info.file, segment.info);
            for (id, run) in segment.runs {
                if let Some(log) = self.logs.borrow().get(&id) {
                    log.data.borrow_mut().add_run_from(file.id, run);
                }
            }
        }
        logs.iter().for_each(|log| log.data.borrow_mut().forget_blocks_in(file.id));
        self.journal.files.borrow_mut().sealed.pop_front();
        Ok(reusable)
    }

    async fn copy_out(&self, file: &JournalFile, tenants: Vec<Tenant>) -> Result<NewSegment, StoreError> {
        let mut wanted: Vec<_> =
            tenants.iter().flat_map(|tenant| tenant.blocks.iter().map(|block| (&tenant.log, block))).collect();
        wanted.sort_by_key(|(_, block)| block.payload.start);
        let mut blocks = self.fetch_placed(&*file.handle, &wanted).await?.into_iter().peekable();
        SegmentWriter::write(self, false, async |writer| {
            for Tenant { log, .. } in &tenants {
                let needed = log.data.borrow().needed();
                writer.begin_run(log);
                while let Some((_, block)) = blocks.next_if(|(id, _)| *id == log.id) {
                    writer.push(block.live_parts(&needed)).await?;
                }
            }
            Ok(())
        })
        .await
    }

    async fn rename_to_segment(&self, file: &JournalFile, tenants: Vec<Tenant>) -> Result<NewSegment, StoreError> {
        let (disk, from) = (seam::disk(), self.journal_path(file.id));
        let (mut runs, mut indexes) = (Vec::new(), Vec::new());
        // The last write's echo is in the next journal file, which will not last as long as this one.
        let last_frame =
            tenants.iter().filter_map(|tenant| tenant.blocks.last()).find(|block| block.frame.end == file.end);
        let mut echo = match last_frame {
            Some(block) => read_echo(&*file.handle, block.frame.start).await.during("read", &from)?,
            None => Vec::new(),
        };
        for Tenant { log, blocks, .. } in &tenants {
            let spans = spans_of(blocks);
            let offset = file.end + indexes.len() as u32;
            indexes.extend(index_frame(log, &spans, file.id.stamp(self.salt), offset, &std::mem::take(&mut echo)));
            let (first, last) = (&blocks[0], &blocks[blocks.len() - 1]);
            let run = Run {
                segment: file.id,
                numbers: first.header.first..last.header.numbers().end,
                items: blocks.iter().map(|block| u64::from(block.header.count)).sum(),
                bytes: blocks.iter().map(|block| block.payload.len() as u64).sum(),
                first_time_ms: first.header.time_ms,
                extent: first.frame.start..last.frame.end,
                index: Some(offset..file.end + indexes.len() as u32),
            };
            runs.push((log.id, run));
        }
        file.handle.write_at(file.end.into(), AlignedBytes::padded(&indexes)).await.during("index", &from)?;
        // No folder sync: recovery goes by the checkpoint, and finds the file under either name.
        disk.rename(&from, &self.segment_path(file.id)).await.during("rename", &from)?;
        Ok(NewSegment::new(file.id, file.bytes.max(u64::from(file.end) + indexes.len() as u64), false, runs))
    }
}

fn tenant(log: Rc<LogCore>, file: FileId) -> Option<Tenant> {
    let data = log.data.borrow();
    let blocks: Vec<PlacedBlock> = data.blocks_in(file).cloned().collect();
    let live_bytes = |block: &PlacedBlock| {
        block.payload.len() as u64 * data.needed_among(block.header.numbers()) / u64::from(block.header.count)
    };
    let live_bytes = blocks.iter().map(live_bytes).sum();
    drop(data);
    (!blocks.is_empty()).then_some(Tenant { log, blocks, live_bytes })
}

fn spans_of(blocks: &[PlacedBlock]) -> Vec<Span> {
    let mut spans: Vec<Span> = Vec::new();
    for PlacedBlock { header, frame, .. } in blocks {
        match spans.last_mut() {
            Some(span) if span.extent.end == frame.end || (frame.start - span.extent.start) < SPAN_BYTES as u32 => {
                span.extent.end = frame.end;
            }
            _ => spans.push(Span { first: header.first, time_ms: header.time_ms, extent: frame.clone() }),
        }
    }
    spans
}

/// The header and directory of the frame at `offset`; nothing if that header is damaged already.
async fn read_echo(file: &dyn File, offset: u32) -> io::Result<Vec<u8>> {
    let read = async |extent: Range<u32>| {
        Ok::<_, io::Error>(read_extent(file, extent.clone()).await?.window().clip(extent).to_vec())
    };
    let header = read(offset..offset + FRAME_HEADER_BYTES as u32).await?;
    let Some(directory) = FrameHeader::decode(&header).map(|header| header.directory()) else { return Ok(Vec::new()) };
    Ok([header, read(offset + directory.start as u32..offset + directory.end as u32).await?].concat())
}

fn index_frame(log: &LogCore, spans: &[Span], stamp: u64, offset: u32, echo: &[u8]) -> Vec<u8> {
    let (mut frame, payload) = (FrameBuilder::new(Vec::new()), encode_spans(spans));
    push_label(&mut frame, log);
    frame.push(&Record::new(log.id, Content::Index, &payload, false), &payload);
    frame.seal(Seal { stamp, sequence: 0, synced: 0, offset, pad_to: DISK_BLOCK_BYTES, echo }).0
}
