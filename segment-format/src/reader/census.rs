//! What a store's files hold by their own account, with no help from a checkpoint.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::Error;
use super::data_file::{FIRST_FRAME, WHOLE};
use super::snapshot::{LogView, Snapshot};
use crate::layout::block::BlockHeader;
use crate::layout::entry::Entry;
use crate::layout::file::FileId;
use crate::layout::frame::{FRAME_ALIGNMENT, FRAME_HEADER_BYTES, FrameHeader};
use crate::layout::index::Run;
use crate::layout::record::Content;
use crate::layout::replay::PlacedBlock;
use crate::layout::scan::{Frame, Window, scan};
use crate::layout::{LogId, Numbers};

/// The salt that most files' stamps imply.
pub fn guess_salt(snapshot: &Snapshot) -> Result<u64, Error> {
    let mut votes = BTreeMap::<u64, usize>::new();
    for (id, file) in &snapshot.files {
        let stamp = match file.header()? {
            Ok(header) => Some(header.stamp),
            Err(_) => first_frame(&file.read(WHOLE)?).map(|frame| frame.stamp),
        };
        if let Some(stamp) = stamp {
            *votes.entry(stamp ^ id.0).or_default() += 1;
        }
    }
    Ok(votes.into_iter().max_by_key(|(_, votes)| *votes).map_or(0, |(salt, _)| salt))
}

fn first_frame(bytes: &[u8]) -> Option<FrameHeader> {
    let mut places = (FIRST_FRAME as usize..bytes.len()).step_by(FRAME_ALIGNMENT);
    places.find_map(|at| FrameHeader::decode(&bytes[at..]).filter(|header| header.offset as usize == at))
}

/// The blocks that a frame lists and that outlive a restart, intact or not, each with its size before compression.
pub fn blocks_of(file: FileId, frame: &Frame) -> impl Iterator<Item = (LogId, PlacedBlock, u32)> {
    let header = &frame.header;
    let start = header.offset + FRAME_HEADER_BYTES as u32;
    let mut at = start;
    frame.records.iter().filter_map(move |record| {
        let payload = if header.is_compressed() {
            start..start + header.stored_payload_bytes
        } else {
            at += record.payload_bytes;
            at - record.payload_bytes..at
        };
        let Content::Block(block @ BlockHeader { transient: false, .. }) = record.content else { return None };
        let block = PlacedBlock { header: block, crc: record.payload_crc, file, frame: header.extent(), payload };
        Some((record.log, block, record.payload_bytes))
    })
}

/// Every block in the files that `is_wanted` accepts, as runs and blocks that may overlap. An item counts as live
/// unless one of those files still says that it was released.
pub fn take(snapshot: &Snapshot, is_wanted: impl Fn(FileId) -> bool) -> Result<BTreeMap<LogId, LogView>, Error> {
    let (mut census, mut echoed) = (Census::default(), None);
    // Newest first, because a journal file's last write is echoed in the next.
    for (&id, file) in snapshot.files.iter().rev().filter(|(id, _)| is_wanted(**id)) {
        let bytes = file.read(0..snapshot.end_of(id))?;
        let window = Window::whole(&bytes);
        let found = scan(window, id.stamp(snapshot.salt), echoed.take_if(|_| id.began_as_journal()));
        echoed = found.preceding.or(echoed);
        for frame in &found.frames {
            // Block by block, the index of all segments would grow with the number of messages.
            let as_runs = file.is_mapped() || frame.header.is_compressed();
            for (log, block, bytes) in blocks_of(id, frame) {
                census.add_block(log, block, bytes.into(), as_runs);
            }
            if frame.records.iter().any(|record| !matches!(record.content, Content::Block(_))) {
                census.read_other_records(frame, window);
            }
        }
        file.release_pages();
    }
    let Census { mut logs, released, erased } = census;
    for (id, log) in &mut logs {
        match released.get(id) {
            _ if erased.contains(id) => log.live.clear(),
            Some(released) => log.live -= released,
            None => {}
        }
    }
    Ok(logs)
}

#[derive(Default)]
struct Census {
    logs: BTreeMap<LogId, LogView>,
    released: BTreeMap<LogId, Numbers>,
    erased: BTreeSet<LogId>,
}

impl Census {
    fn add_block(&mut self, log: LogId, block: PlacedBlock, bytes: u64, as_run: bool) {
        let log = self.logs.entry(log).or_default();
        let numbers = block.header.numbers();
        log.live.insert_range(numbers.clone());
        log.next_item = log.next_item.max(numbers.end);
        let items = u64::from(block.header.count);
        match log.runs.last_mut().filter(|run| run.segment == block.file) {
            _ if !as_run => log.blocks.push(block),
            Some(run) => {
                run.numbers = hull(&run.numbers, &numbers);
                run.extent = hull(&run.extent, &block.frame);
                (run.items, run.bytes) = (run.items + items, run.bytes + bytes);
            }
            None => {
                let (segment, first_time_ms, extent) = (block.file, block.header.time_ms, block.frame);
                log.runs.push(Run { segment, numbers, items, bytes, first_time_ms, extent, index: None });
            }
        }
    }

    fn read_other_records(&mut self, frame: &Frame, window: Window<'_>) {
        for found in frame.payloads(window).records(|record| !matches!(record.content, Content::Block(_))) {
            let id = found.record.log;
            match (&found.record.content, found.payload) {
                (Content::Entry { .. }, Some(payload)) => {
                    *self.released.entry(id).or_default() |=
                        Entry::decode_payload(payload).unwrap_or_default().released;
                }
                (Content::Label, Some(payload)) => {
                    self.logs.entry(id).or_default().label = ciborium::from_reader(payload).unwrap_or_default();
                }
                (Content::Erase, _) => _ = self.erased.insert(id),
                _ => {}
            }
        }
    }
}

fn hull<T: Ord + Copy>(one: &Range<T>, other: &Range<T>) -> Range<T> {
    one.start.min(other.start)..one.end.max(other.end)
}
