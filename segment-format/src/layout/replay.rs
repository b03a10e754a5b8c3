//! From a checkpoint and journal files to the state of every log, with a verdict on any damage.
//!
//! | Found                                          | Verdict                                            |
//! |------------------------------------------------|----------------------------------------------------|
//! | Anything amiss above the highest synced mark   | A torn tail, never confirmed: the journal ends there |
//! | A damaged header or directory                  | Read the next write's echo                         |
//! | A damaged payload that is mirrored             | Read the mirror                                    |
//! | A damaged block whose items are all released   | Ignore                                             |
//! | Live items in no intact block and no run       | [`Harm::Items`]                                    |
//! | A damaged entry that the checkpoint lacks      | [`Harm::Entry`]; a stand-in keeps its place        |
//! | Writes missing, with no echo                   | [`Harm::Writes`]                                   |

use std::collections::BTreeMap;
use std::ops::Range;

use super::block::BlockHeader;
use super::checkpoint::{Checkpoint, LogState, SealedJournal};
use super::entry::{Entry, EntryKind, Position};
use super::file::FileId;
use super::index::clip_end;
use super::record::{Content, Record};
use super::scan::{Frame, Window, scan};
use super::{DISK_BLOCK_BYTES, LogId, Numbers, numbers_in};

/// More entries than fit in any journal. A larger gap is nonsense, and the entry after it is passed over.
const MAX_STAND_INS: u64 = 1 << 20;

/// A block in a journal file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlacedBlock {
    pub header: BlockHeader,
    pub crc: u32,
    pub file: FileId,
    pub frame: Range<u32>,
    pub payload: Range<u32>,
}

impl PlacedBlock {
    pub fn matches(&self, payload: &[u8]) -> bool {
        payload.len() == self.payload.len() && crc32fast::hash(payload) == self.crc
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Harm {
    /// These live items cannot be read.
    Items { log: LogId, numbers: Numbers },
    /// This entry's command and releases cannot be read.
    Entry { log: LogId, index: u64 },
    /// This many synced writes are gone, and whose they were cannot be told.
    Writes { count: u64 },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Damage {
    pub harm: Harm,
    /// `None` for items of which no trace is left.
    pub place: Option<(FileId, Range<u32>)>,
}

#[derive(Debug, Default)]
pub struct ReplayedLog {
    pub state: LogState,
    /// Intact, and with some item live, by first number.
    pub blocks: BTreeMap<u64, PlacedBlock>,
    /// The journal also holds blocks whose numbers were taken back.
    pub has_void_blocks: bool,
    pub committed: Option<Position>,
}

impl ReplayedLog {
    fn new(state: LogState) -> Self {
        Self { state, ..Self::default() }
    }

    fn void_blocks_from(&mut self, number: u64) {
        self.has_void_blocks |= !self.blocks.split_off(&number).is_empty();
    }
}

#[derive(Debug, Default)]
pub struct Replayed {
    pub logs: BTreeMap<LogId, ReplayedLog>,
    /// The files that hold accepted writes, oldest first.
    pub journals: Vec<SealedJournal>,
    pub last_sequence: u64,
    pub damage: Vec<Damage>,
    /// Damaged places for which an echo or a mirror stood in.
    pub repaired: Vec<(FileId, Range<u32>)>,
    pub torn_tail: Option<(FileId, Range<u32>)>,
}

struct ReadRecord {
    record: Record,
    extent: Range<u32>,
    /// `None` if damaged. Empty for blocks, whose bytes stay on disk.
    payload: Option<Vec<u8>>,
}

struct Write {
    file: FileId,
    sequence: u64,
    extent: Range<u32>,
    records: Vec<ReadRecord>,
    needed_copy: bool,
}

/// Takes the journal files one at a time, newest first, because a file's last write is echoed in the next.
pub struct Replay {
    checkpoint: Checkpoint,
    synced: u64,
    writes_newest_first: Vec<Write>,
    echoed: Option<Frame>,
    has_open_file: bool,
}

impl Replay {
    pub fn new(checkpoint: Checkpoint) -> Self {
        // A store that has never been started has no journal file to miss.
        let (synced, has_open_file) = (checkpoint.replay_after, checkpoint.term == 0);
        Self { checkpoint, synced, writes_newest_first: Vec::new(), echoed: None, has_open_file }
    }

    pub fn read_older_file(&mut self, file: FileId, bytes: &[u8]) {
        let Some(end) = self.checkpoint.journal_end(file) else { return };
        self.has_open_file |= file == self.checkpoint.open_from;
        let window = Window::whole(&bytes[..bytes.len().min(end as usize)]);
        let found = scan(window, file.stamp(self.checkpoint.salt), self.echoed.take());
        self.synced = self.synced.max(found.synced);
        self.echoed = found.preceding;
        for frame in found.frames.iter().rev().filter(|frame| frame.header.sequence > 0) {
            let (sequence, extent) = (frame.header.sequence, frame.header.extent());
            let mut write = Write { file, sequence, extent, records: Vec::new(), needed_copy: frame.from_echo };
            for found in frame.payloads(window).records(|_| true) {
                let is_block = matches!(found.record.content, Content::Block(_));
                let payload = found.payload.map(|payload| if is_block { Vec::new() } else { payload.to_vec() });
                write.needed_copy |= found.from_mirror;
                write.records.push(ReadRecord { record: found.record.clone(), extent: found.extent, payload });
            }
            self.writes_newest_first.push(write);
        }
    }

    pub fn finish(self) -> Replayed {
        let Self { checkpoint, synced, writes_newest_first, has_open_file, .. } = self;
        let mut state = State { stand_ins_left: MAX_STAND_INS, ..State::default() };
        for log in checkpoint.logs {
            state.result.logs.insert(log.id, ReplayedLog::new(log));
        }
        let mut last = checkpoint.replay_after;
        for write in writes_newest_first.into_iter().rev() {
            let missing_until = (write.sequence - 1).min(synced);
            if last < missing_until {
                state.note_missing_writes(missing_until - last, write.file, write.extent.start);
                last = missing_until;
            }
            let is_whole = write.sequence <= last + 1 && write.records.iter().all(|read| read.payload.is_some());
            if write.sequence > synced && !is_whole {
                state.result.torn_tail = Some((write.file, write.extent));
                break;
            }
            let is_new = write.sequence > last;
            last = last.max(write.sequence);
            state.accept(write, is_new);
        }
        if last < synced || !has_open_file {
            state.note_missing_writes(synced.saturating_sub(last).max(1), checkpoint.open_from, u32::MAX);
        }
        state.result.last_sequence = last.max(synced);
        state.find_lost_items();
        state.result
    }
}

#[derive(Default)]
struct State {
    result: Replayed,
    damaged_blocks: BTreeMap<LogId, Vec<PlacedBlock>>,
    stand_ins_left: u64,
}

impl State {
    fn note_missing_writes(&mut self, count: u64, file: FileId, before: u32) {
        let previous = self.result.journals.last().filter(|journal| journal.file == file);
        let start = previous.map_or(DISK_BLOCK_BYTES as u32, |journal| journal.end);
        self.result
            .damage
            .push(Damage { harm: Harm::Writes { count }, place: Some((file, start.min(before)..before)) });
    }

    fn accept(&mut self, write: Write, is_new: bool) {
        let Write { file, extent: frame, .. } = write;
        self.result.journals.pop_if(|journal| journal.file == file);
        self.result.journals.push(SealedJournal { file, end: frame.end });
        if write.needed_copy {
            self.result.repaired.push((file, frame.clone()));
        }
        let mut blocks: Vec<(PlacedBlock, bool)> = Vec::new();
        for ReadRecord { record, extent, payload } in write.records {
            let id = record.log;
            if is_new {
                let new_log = || ReplayedLog::new(LogState { id, ..LogState::default() });
                self.result.logs.entry(id).or_insert_with(new_log);
            }
            let Some(log) = self.result.logs.get_mut(&id) else { continue };
            match record.content {
                Content::Block(header) if !header.transient => {
                    let crc = record.payload_crc;
                    let block = PlacedBlock { header, crc, file, frame: frame.clone(), payload: extent };
                    blocks.push((block, payload.is_some()));
                }
                Content::Entry { position, kind, items } => {
                    // A number comes twice only after a truncation, and then the later entry counts.
                    log.void_blocks_from(items.start);
                    let mut stored = Numbers::new();
                    for (block, is_intact) in blocks.drain(..) {
                        stored.insert_range(block.header.numbers());
                        match is_intact {
                            true => drop(log.blocks.insert(block.header.first, block)),
                            false => self.damaged_blocks.entry(id).or_default().push(block),
                        }
                    }
                    if !is_new {
                        continue;
                    }
                    let entry = match payload.as_deref().and_then(Entry::decode_payload) {
                        Some(read) => Entry { position, kind, items, stored, ..read },
                        None => Entry { position, kind: EntryKind::Lost, items, stored, ..Entry::default() },
                    };
                    let is_lost = entry.kind == EntryKind::Lost;
                    if append(&mut log.state, entry, &mut self.stand_ins_left) && is_lost {
                        let harm = Harm::Entry { log: id, index: position.index };
                        self.result.damage.push(Damage { harm, place: Some((file, extent)) });
                    }
                }
                Content::Install { kept_end } => {
                    log.void_blocks_from(kept_end);
                    let state = payload.and_then(|payload| ciborium::from_reader(&payload[..]).ok());
                    match state.filter(LogState::is_sane) {
                        _ if !is_new => {}
                        Some(state) => log.state.install(state, kept_end),
                        None => {
                            log.state.install(LogState::default(), 0);
                            log.void_blocks_from(0);
                            log.state.is_in_doubt = true;
                        }
                    }
                }
                _ if !is_new => {}
                Content::Floor(floor) => (log.state.floor, log.state.is_in_doubt) = (floor, false),
                Content::Commit(position) => log.committed = Some(position),
                Content::Vote(vote) => log.state.vote = Some(vote),
                Content::Truncate { index } => truncate(&mut log.state, index),
                Content::Label => {
                    let label = payload.and_then(|payload| ciborium::from_reader(&payload[..]).ok());
                    log.state.label = label.unwrap_or_default();
                }
                Content::Erase => drop(self.result.logs.remove(&id)),
                Content::Block(_) | Content::Index => {}
            }
        }
    }

    fn find_lost_items(&mut self) {
        let Replayed { logs, damage, .. } = &mut self.result;
        damage.retain(|damage| !matches!(damage.harm, Harm::Entry { log, .. } if !logs.contains_key(&log)));
        for (&id, log) in logs {
            let mut missing = log.state.live_after_tail();
            // A replicated log's tail may yet be taken back, and then what it released is needed again.
            let kept = if log.state.vote.is_some() { log.state.live_or_in_tail() } else { missing.clone() };
            log.state.missing &= &kept;
            log.blocks.retain(|_, block| kept.range_cardinality(block.header.numbers()) > 0);
            log.blocks.values().for_each(|block| _ = missing.remove_range(block.header.numbers()));
            for run in &log.state.runs {
                missing.remove_range(run.numbers.clone());
            }
            for block in self.damaged_blocks.remove(&id).unwrap_or_default() {
                let numbers = numbers_in(block.header.numbers()) & &missing;
                missing -= &numbers;
                if !numbers.is_empty() {
                    let place = Some((block.file, block.payload));
                    damage.push(Damage { harm: Harm::Items { log: id, numbers }, place });
                }
            }
            if !missing.is_empty() {
                damage.push(Damage { harm: Harm::Items { log: id, numbers: missing }, place: None });
            }
        }
    }
}

/// Returns whether the entry was new to the log.
fn append(log: &mut LogState, entry: Entry, stand_ins_left: &mut u64) -> bool {
    let index = entry.position.index;
    let next = log.last().map_or(0, |last| last.index.saturating_add(1));
    if log.applied.is_some_and(|applied| index <= applied.index) {
        return false;
    }
    truncate(log, index);
    let Some(left) = stand_ins_left.checked_sub(index.saturating_sub(next)) else { return false };
    *stand_ins_left = left;
    for index in next..index {
        let position = Position { index, ..entry.position };
        let items = entry.items.start..entry.items.start;
        log.tail.push(Entry { position, kind: EntryKind::Lost, items, ..Entry::default() });
    }
    log.tail.push(entry);
    true
}

fn truncate(log: &mut LogState, index: u64) {
    let kept = log.tail.partition_point(|entry| entry.position.index < index);
    if let Some(first_void) = log.tail.get(kept) {
        clip_end(&mut log.runs, first_void.items.start);
        log.missing.remove_range(first_void.items.start..);
    }
    log.tail.truncate(kept);
}
