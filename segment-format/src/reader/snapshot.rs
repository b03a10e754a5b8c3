//! One store at one moment, taken while a node may be writing it.
//!
//! | The node meanwhile                     | The reader                                                     |
//! |----------------------------------------|----------------------------------------------------------------|
//! | Renames or removes a file              | Opened them all under one checkpoint, and keeps them open      |
//! | Appends to the journal                 | Finds the end first, then reads up to it: all before is whole  |
//! | Recycles a file that is yet to replay  | Starts again                                                   |
//! | Recycles a file that only held blocks  | Looks up where they went in the newer checkpoint               |

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::data_file::{DataFile, WHOLE, names_in};
use super::documents::newest_checkpoint;
use super::{Error, Finding, FindingKind, LogName};
use crate::layout::checkpoint::{Checkpoint, Label, LogState};
use crate::layout::file::FileId;
use crate::layout::index::Run;
use crate::layout::replay::{Damage, Harm, PlacedBlock, Replay, Replayed};
use crate::layout::scan::{Window, scan};
use crate::layout::{LogId, Numbers};

pub const ATTEMPTS: usize = 100;

/// What is live in one log, and where its items are.
#[derive(Default)]
pub struct LogView {
    pub label: Label,
    pub live: Numbers,
    pub next_item: u64,
    pub runs: Vec<Run>,
    pub blocks: Vec<PlacedBlock>,
}

impl LogView {
    pub fn new(state: LogState, blocks: Vec<PlacedBlock>) -> Self {
        let next_item = state.tail.last().map_or(state.next_item, |entry| entry.items.end);
        Self { live: state.live_after_tail(), label: state.label, next_item, runs: state.runs, blocks }
    }

    /// The stretches of numbers that files answer for.
    pub fn claims(&self) -> impl Iterator<Item = (FileId, Range<u64>)> {
        let runs = self.runs.iter().map(|run| (run.segment, run.numbers.clone()));
        runs.chain(self.blocks.iter().map(|block| (block.file, block.header.numbers())))
    }

    /// Forgets the live items that no file answers for.
    fn keep_only_claimed(&mut self) {
        let mut unclaimed = self.live.clone();
        self.claims().for_each(|(_, numbers)| _ = unclaimed.remove_range(numbers));
        self.live -= unclaimed;
    }
}

pub fn within(numbers: &Numbers, range: Range<u64>) -> impl Iterator<Item = u64> {
    let mut numbers = numbers.iter();
    numbers.advance_to(range.start);
    numbers.skip_while(move |number| *number < range.start).take_while(move |number| *number < range.end)
}

#[derive(Default)]
pub struct Snapshot {
    pub folder: PathBuf,
    pub salt: u64,
    /// Without its logs. `None` if there is none to read, and `logs` is a guess.
    pub checkpoint: Option<Checkpoint>,
    pub files: BTreeMap<FileId, DataFile>,
    pub logs: BTreeMap<LogId, LogView>,
    /// Without its logs.
    pub replayed: Replayed,
}

impl Snapshot {
    /// Without a checkpoint, it only opens the files.
    pub fn take(folder: &Path) -> Result<Self, Error> {
        let mut snapshot = Self { folder: folder.to_owned(), ..Self::default() };
        for _ in 0..ATTEMPTS {
            let Some(checkpoint) = snapshot.open_files()? else { return Ok(snapshot) };
            if snapshot.replay(checkpoint)? {
                return Ok(snapshot);
            }
        }
        Err(Error::Busy { path: folder.to_owned() })
    }

    /// Returns a checkpoint that was the newest before and after. A node gives up no file that the newest needs.
    fn open_files(&mut self) -> Result<Option<Checkpoint>, Error> {
        let mut checkpoint = newest_checkpoint(&self.folder)?;
        for _ in 0..ATTEMPTS {
            let mut ids: Vec<_> = names_in(&self.folder)?.iter().filter_map(|name| FileId::from_name(name)).collect();
            // A listing can miss a file that is being renamed.
            if let Some(checkpoint) = &checkpoint {
                ids.extend(checkpoint.sealed.iter().map(|sealed| sealed.file).chain([checkpoint.open_from]));
            }
            let mut earlier = std::mem::take(&mut self.files);
            for id in ids {
                if self.files.contains_key(&id) {
                    continue;
                }
                let is_journal = checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.journal_end(id).is_some());
                // A segment that was not yet listed may have grown since it was mapped.
                let is_final = |file: &DataFile| {
                    let info = checkpoint.as_ref().and_then(|checkpoint| {
                        let at = checkpoint.segments.binary_search_by_key(&id, |segment| segment.file).ok()?;
                        checkpoint.segments.get(at)
                    });
                    file.is_mapped() && info.is_some_and(|info| file.bytes().ok() == Some(info.file_bytes))
                };
                let file = match earlier.remove(&id).filter(is_final) {
                    Some(file) => Some(file),
                    None => self.open_file(id, is_journal)?,
                };
                self.files.extend(file.map(|file| (id, file)));
            }
            let after = newest_checkpoint(&self.folder)?;
            if after.as_ref().map(|after| after.serial) == checkpoint.as_ref().map(|before| before.serial) {
                return Ok(checkpoint);
            }
            checkpoint = after;
        }
        Err(Error::Busy { path: self.folder.clone() })
    }

    fn open_file(&self, id: FileId, is_journal: bool) -> Result<Option<DataFile>, Error> {
        let file = match DataFile::open(&self.folder.join(id.journal_name()), false)? {
            None => DataFile::open(&self.folder.join(id.segment_name()), !is_journal)?,
            journal => journal,
        };
        file.map(|file| file.header().map(|_| file)).transpose()
    }

    /// Returns whether the node left it time to.
    fn replay(&mut self, mut checkpoint: Checkpoint) -> Result<bool, Error> {
        self.salt = checkpoint.salt;
        let logs = std::mem::take(&mut checkpoint.logs);
        let (mut replay, mut have_blocks_moved) = (Replay::new(Checkpoint { logs, ..checkpoint.clone() }), false);
        let mut written_end = None;
        for (&id, file) in self.files.iter().rev() {
            let Some(end) = checkpoint.journal_end(id) else { continue };
            let is_open = end == u32::MAX;
            // Only the newest file that has frames can still be growing.
            let end = if is_open && written_end.is_none() {
                written_end = self.written_end(id, file)?;
                written_end.unwrap_or(0)
            } else {
                end
            };
            let bytes = file.read(0..end)?;
            match (self.was_recycled(id)?, is_open) {
                (false, _) => replay.read_older_file(id, &bytes),
                (true, false) => have_blocks_moved = true,
                (true, true) => return Ok(false),
            }
        }
        self.replayed = replay.finish();
        let logs = std::mem::take(&mut self.replayed.logs).into_iter();
        self.logs = logs.map(|(id, log)| (id, LogView::new(log.state, log.blocks.into_values().collect()))).collect();
        self.checkpoint = Some(checkpoint);
        if have_blocks_moved {
            self.catch_up()?;
        }
        Ok(true)
    }

    /// Where the last frame ends, if there is one. In a single pass a frame could be seen unwritten, and further on
    /// a later frame that calls it synced.
    fn written_end(&self, id: FileId, file: &DataFile) -> Result<Option<u32>, Error> {
        let frames = scan(Window::whole(&file.read(WHOLE)?), id.stamp(self.salt), None).frames;
        Ok(frames.last().map(|frame| frame.header.extent().end))
    }

    /// Whether the file has become a later journal file. The node rewrites its header before anything else.
    fn was_recycled(&self, id: FileId) -> Result<bool, Error> {
        let Some(file) = self.files.get(&id).filter(|file| !file.is_mapped()) else { return Ok(false) };
        if !file.header()?.is_ok_and(|header| header.stamp != id.stamp(self.salt)) {
            return Ok(false);
        }
        // Not so a spare that still has its old header, or a stranger's file.
        let Some(newest) = newest_checkpoint(&self.folder)? else { return Ok(false) };
        Ok(newest.journal_end(id).is_none() && newest.segments.iter().all(|segment| segment.file != id))
    }

    /// Whether the blocks that were in this file are worth looking for elsewhere.
    pub fn has_moved(&self, id: FileId) -> Result<bool, Error> {
        Ok(self.checkpoint.is_some() && self.was_recycled(id)?)
    }

    /// Follows the live items to where the node has moved them, and forgets those that it has released since.
    pub fn catch_up(&mut self) -> Result<(), Error> {
        let Some(mut newer) = self.open_files()? else { return Err(Error::Busy { path: self.folder.clone() }) };
        let mut states: BTreeMap<_, _> = newer.logs.drain(..).map(|state| (state.id, state)).collect();
        for (id, log) in &mut self.logs {
            log.blocks.retain(|block| newer.journal_end(block.file).is_some());
            let Some(now) = states.remove(id).map(|state| LogView::new(state, Vec::new())) else {
                // Erased since, or too young for this checkpoint.
                log.runs.clear();
                log.keep_only_claimed();
                continue;
            };
            let mut released = &log.live - &now.live;
            released.remove_range(now.next_item..);
            log.live -= released;
            log.runs = now.runs;
        }
        self.replayed.damage.retain_mut(|damage| {
            let Harm::Items { log, numbers } = &mut damage.harm else { return true };
            let Some(log) = self.logs.get(log) else { return false };
            *numbers &= &log.live;
            log.runs.iter().for_each(|run| _ = numbers.remove_range(run.numbers.clone()));
            !numbers.is_empty()
        });
        self.checkpoint = Some(newer);
        Ok(())
    }

    /// Forgets the items in all other files.
    pub fn keep_only(&mut self, file: FileId) {
        self.replayed.damage.retain(|damage| damage.place.as_ref().is_some_and(|(place, _)| *place == file));
        for log in self.logs.values_mut() {
            log.runs.retain(|run| run.segment == file);
            log.blocks.retain(|block| block.file == file);
            log.keep_only_claimed();
        }
        for damage in &self.replayed.damage {
            if let Harm::Items { log, numbers } = &damage.harm {
                self.logs.entry(*log).or_default().live |= numbers;
            }
        }
    }

    /// How much of a file counts: of a journal file, the writes that replay accepted.
    pub fn end_of(&self, id: FileId) -> u32 {
        if self.checkpoint.as_ref().is_none_or(|checkpoint| checkpoint.journal_end(id).is_none()) {
            return u32::MAX;
        }
        self.replayed.journals.iter().find(|journal| journal.file == id).map_or(0, |journal| journal.end)
    }

    /// Where the file is, or should be.
    pub fn path_of(&self, id: FileId) -> PathBuf {
        let is_journal = self.checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.journal_end(id).is_some());
        let expected = || self.folder.join(if is_journal { id.journal_name() } else { id.segment_name() });
        self.files.get(&id).map_or_else(expected, |file| file.path.clone())
    }

    pub fn name_of(&self, id: LogId) -> LogName {
        let Label { kind, vhost, name } = self.logs.get(&id).map(|log| log.label.clone()).unwrap_or_default();
        LogName { id: id.0, kind, vhost, queue: name }
    }

    /// Replay's verdicts.
    pub fn findings(&self) -> Vec<Finding> {
        let at = |kind, (file, bytes): &(FileId, Range<u32>), what: &str| {
            Finding::new(kind, &self.path_of(*file), Some(bytes.clone()), what)
        };
        let Replayed { damage, repaired, torn_tail, .. } = &self.replayed;
        let repaired = repaired.iter().map(|place| at(FindingKind::Repaired, place, REPAIRED));
        let torn_tail = torn_tail.iter().map(|place| at(FindingKind::TornTail, place, TORN_TAIL));
        damage.iter().map(|damage| self.describe(damage)).chain(repaired).chain(torn_tail).collect()
    }

    fn describe(&self, Damage { harm, place }: &Damage) -> Finding {
        let path = place.as_ref().map_or_else(|| self.folder.clone(), |(file, _)| self.path_of(*file));
        let bytes = place.as_ref().and_then(|(file, bytes)| {
            let end = self.files.get(file)?.bytes().ok()?.min(bytes.end.into()) as u32;
            Some(bytes.start..end.max(bytes.start))
        });
        match harm {
            Harm::Items { log, numbers } => Finding::lost_items(&path, bytes, self.name_of(*log), numbers),
            Harm::Entry { log, index } => {
                let log = self.name_of(*log);
                let what = format!("checksum mismatch in entry {index} of {log}; what it settled may come again");
                Finding { log: Some(log), ..Finding::new(FindingKind::LostEntry, &path, bytes, what) }
            }
            Harm::Writes { count } => {
                let what = format!("{count} synced writes are missing; any queue in this store may have lost messages");
                Finding::new(FindingKind::LostWrites, &path, bytes, what)
            }
        }
    }
}

pub const REPAIRED: &str = "this frame is damaged, but a second copy of the damaged part stands in";
pub const TORN_TAIL: &str = "the last write is incomplete; it was never confirmed";
