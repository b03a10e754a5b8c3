//! One log's items in order, from wherever they are.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use bytes::Bytes;

use super::census::blocks_of;
use super::snapshot::{ATTEMPTS, within};
use super::{Error, Finding, Store};
use crate::layout::file::FileId;
use crate::layout::index::Run;
use crate::layout::record::Content;
use crate::layout::replay::{Harm, PlacedBlock};
use crate::layout::scan::{Frame, Window, scan};
use crate::layout::{LogId, Numbers, block};

/// Which of a log's items to read. The default is all the live ones.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Selection {
    pub offsets: RangeInclusive<u64>,
    /// Compared with [`Item::time_ms`].
    pub times_ms: RangeInclusive<u64>,
    /// Also the released items that are still on disk. This reads all of the store's files first.
    pub released: bool,
    /// Where an item is damaged, look for a copy in any other file. This reads all of the store's files first.
    pub salvage: bool,
}

impl Default for Selection {
    fn default() -> Self {
        Self { offsets: 0..=u64::MAX, times_ms: 0..=u64::MAX, released: false, salvage: false }
    }
}

/// One message, checksummed and as it was stored.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Item {
    /// Its number in its log.
    pub offset: u64,
    /// When the broker stored it, in milliseconds since the Unix epoch.
    pub time_ms: u64,
    /// How to read [`Item::bytes`]: 1 is a message, 2 a delayed one and 3 one from the stream protocol, as in
    /// `docs/format.md`.
    pub encoding: u8,
    pub is_live: bool,
    bytes: Bytes,
}

impl Item {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

/// Somewhere that items may be read from.
enum Source {
    Run { run: Run, is_listed: bool },
    Block(Candidate),
}

struct Candidate {
    block: PlacedBlock,
    /// Those of the block's numbers that count.
    numbers: Range<u64>,
    /// The checkpoint or replay names it. Any other is a stray copy, and the last resort.
    is_listed: bool,
    compressed_in: Option<Arc<Frame>>,
}

/// See [`Store::items`]. After [`Error::Lost`] it goes on; after any other error it ends.
pub struct Items<'a> {
    store: &'a mut Store,
    log: LogId,
    selection: Selection,
    /// Every number before these has been dealt with.
    rest: Range<u64>,
    /// By first number, and then by arrival.
    ahead: BTreeMap<(u64, usize), Source>,
    arrivals: usize,
    /// The blocks that hold the next number.
    reached: Vec<Candidate>,
    last_run: Option<Run>,
    /// The log's intact payloads in the last compressed frame, by first number.
    unpacked: Option<(Arc<Frame>, BTreeMap<u64, Bytes>)>,
    ready: std::vec::IntoIter<Item>,
}

impl<'a> Items<'a> {
    pub(super) fn new(store: &'a mut Store, log: LogId, selection: Selection) -> Self {
        let rest = *selection.offsets.start()..selection.offsets.end().saturating_add(1);
        let (ahead, reached, ready) = Default::default();
        let mut items =
            Self { store, log, selection, rest, ahead, arrivals: 0, reached, last_run: None, unpacked: None, ready };
        items.list_sources();
        items
    }

    fn list_sources(&mut self) {
        let census = self.store.census.as_ref().filter(|_| self.selection.released || self.selection.salvage);
        let mut sources = Vec::new();
        for (logs, is_listed) in [(Some(&self.store.snapshot.logs), true), (census, false)] {
            let Some(log) = logs.and_then(|logs| logs.get(&self.log)) else { continue };
            sources.extend(log.runs.iter().cloned().map(|run| Source::Run { run, is_listed }));
            sources.extend(log.blocks.iter().cloned().map(|block| {
                Source::Block(Candidate { numbers: block.header.numbers(), block, is_listed, compressed_in: None })
            }));
        }
        self.ahead.clear();
        self.reached.clear();
        sources.into_iter().for_each(|source| self.expect(source));
    }

    fn expect(&mut self, source: Source) {
        let (Source::Run { run: Run { numbers, .. }, .. } | Source::Block(Candidate { numbers, .. })) = &source;
        self.arrivals += 1;
        self.ahead.insert((numbers.start, self.arrivals), source);
    }

    fn live(&self, numbers: Range<u64>) -> impl Iterator<Item = u64> {
        self.store.snapshot.logs.get(&self.log).into_iter().flat_map(move |log| within(&log.live, numbers.clone()))
    }

    /// Deals with some numbers from the next wanted one on.
    fn advance(&mut self) -> Result<(), Error> {
        let mut damaged: Option<Candidate> = None;
        let mut moves = 0;
        loop {
            if !self.selection.released {
                let next_live = self.live(self.rest.clone()).next();
                self.rest.start = next_live.unwrap_or(self.rest.end);
            }
            if self.rest.is_empty() {
                return Ok(());
            }
            self.reach(self.rest.start)?;
            let end = self.ahead.first_key_value().map_or(u64::MAX, |((first, _), _)| *first).min(self.rest.end);
            // A number comes twice with other bytes only after a truncation, and then the later block counts.
            let rank = |Candidate { is_listed, block, .. }: &Candidate| (*is_listed, block.file, block.frame.start);
            let Some(best) = (0..self.reached.len()).max_by_key(|at| rank(&self.reached[*at])) else {
                return self.skip_unreadable(end, damaged);
            };
            let (header, end) = (self.reached[best].block.header, self.reached[best].numbers.end.min(end));
            if !self.selection.times_ms.contains(&header.time_ms) {
                self.rest.start = end;
                return Ok(());
            }
            if let Some(payload) = self.read(best)? {
                let mut live = self.live(self.rest.start..end).peekable();
                let numbered = header.numbers().zip(block::items(&payload));
                let wanted = numbered.filter(|(offset, _)| (self.rest.start..end).contains(offset));
                let items = wanted.map(|(offset, item)| Item {
                    offset,
                    time_ms: header.time_ms,
                    encoding: header.encoding,
                    is_live: live.next_if_eq(&offset).is_some(),
                    bytes: payload.slice_ref(item),
                });
                let items: Vec<_> = items.filter(|item| item.is_live || self.selection.released).collect();
                drop(live);
                (self.ready, self.rest.start) = (items.into_iter(), end);
                return Ok(());
            }
            let failed = self.reached.swap_remove(best);
            if failed.is_listed && self.store.snapshot.has_moved(failed.block.file)? {
                moves += 1;
                if moves > ATTEMPTS {
                    return Err(Error::Busy { path: self.store.path().to_owned() });
                }
                self.store.snapshot.catch_up()?;
                self.list_sources();
            } else {
                damaged.get_or_insert(failed);
            }
        }
    }

    /// Brings every block that holds `number` into `reached`.
    fn reach(&mut self, number: u64) -> Result<(), Error> {
        while let Some(next) = self.ahead.first_entry().filter(|next| next.key().0 <= number) {
            match next.remove() {
                Source::Block(candidate) => self.reached.push(candidate),
                Source::Run { run, is_listed } if run.numbers.end > number => self.open_run(run, is_listed)?,
                Source::Run { .. } => {}
            }
        }
        self.reached.retain(|candidate| candidate.numbers.end > number);
        Ok(())
    }

    fn open_run(&mut self, run: Run, is_listed: bool) -> Result<(), Error> {
        self.release_pages();
        let frames = self.frames_of(&run)?;
        let mut candidates: Vec<Candidate> = Vec::new();
        for frame in frames.into_iter().map(Arc::new) {
            for (_, block, _) in blocks_of(run.segment, &frame).filter(|(log, ..)| *log == self.log) {
                let numbers =
                    block.header.first.max(run.numbers.start)..block.header.numbers().end.min(run.numbers.end);
                // In a former journal file, a later block replaces those that a truncation made void.
                candidates.truncate(candidates.partition_point(|earlier| earlier.numbers.start < numbers.start));
                let compressed_in = frame.header.is_compressed().then(|| frame.clone());
                candidates.push(Candidate { block, numbers, is_listed, compressed_in });
            }
        }
        candidates.into_iter().for_each(|candidate| self.expect(Source::Block(candidate)));
        self.last_run = Some(run);
        Ok(())
    }

    fn frames_of(&self, run: &Run) -> Result<Vec<Frame>, Error> {
        let Some(file) = self.store.snapshot.files.get(&run.segment) else { return Ok(Vec::new()) };
        let frames_up_to = |end| {
            let window = Window { bytes: &file.read(run.extent.start..end)?, offset: run.extent.start };
            Ok::<_, Error>(scan(window, run.segment.stamp(self.store.snapshot.salt), None).frames)
        };
        let mut frames = frames_up_to(run.extent.end)?;
        if frames.last().is_none_or(|last| last.header.extent().end < run.extent.end) {
            // The last frame's echo lies beyond the run.
            frames = frames_up_to(u32::MAX)?;
            frames.retain(|frame| frame.header.offset < run.extent.end);
        }
        Ok(frames)
    }

    /// `None` if it is damaged.
    fn read(&mut self, reached: usize) -> Result<Option<Bytes>, Error> {
        let Candidate { block, compressed_in, .. } = &self.reached[reached];
        let Some(file) = self.store.snapshot.files.get(&block.file) else { return Ok(None) };
        let Some(frame) = compressed_in else {
            let payload = file.read(block.payload.clone())?.into_owned();
            return Ok(block.matches(&payload).then(|| payload.into()));
        };
        if self.unpacked.as_ref().is_none_or(|(last, _)| !Arc::ptr_eq(last, frame)) {
            let window = Window { bytes: &file.read(block.frame.clone())?, offset: block.frame.start };
            let mut blocks = BTreeMap::new();
            for found in frame.payloads(window).records(|record| record.log == self.log) {
                if let (Content::Block(header), Some(payload)) = (&found.record.content, found.payload) {
                    blocks.insert(header.first, Bytes::copy_from_slice(payload));
                }
            }
            self.unpacked = Some((frame.clone(), blocks));
        }
        Ok(self.unpacked.as_ref().and_then(|(_, blocks)| blocks.get(&block.header.first).cloned()))
    }

    /// No block holds the next number, and none begins before `end`.
    fn skip_unreadable(&mut self, end: u64, damaged: Option<Candidate>) -> Result<(), Error> {
        let end = damaged.as_ref().map_or(end, |damaged| end.min(damaged.numbers.end.max(self.rest.start + 1)));
        let lost: Numbers = self.live(self.rest.start..end).collect();
        self.rest.start = end;
        let Some(first) = lost.min() else { return Ok(()) };
        let place = damaged.map(|damaged| (damaged.block.file, damaged.block.payload)).or_else(|| self.place_of(first));
        let snapshot = &self.store.snapshot;
        let path = place.as_ref().map_or_else(|| snapshot.folder.clone(), |(file, _)| snapshot.path_of(*file));
        let bytes = place.filter(|(file, _)| snapshot.files.contains_key(file)).map(|(_, bytes)| bytes);
        Err(Error::Lost(Box::new(Finding::lost_items(&path, bytes, snapshot.name_of(self.log), &lost))))
    }

    fn place_of(&self, lost: u64) -> Option<(FileId, Range<u32>)> {
        let holds =
            |harm: &Harm| matches!(harm, Harm::Items { log, numbers } if *log == self.log && numbers.contains(lost));
        match self.store.snapshot.replayed.damage.iter().find(|damage| holds(&damage.harm)) {
            Some(damage) => damage.place.clone(),
            None => {
                self.last_run.clone().filter(|run| run.numbers.contains(&lost)).map(|run| (run.segment, run.extent))
            }
        }
    }

    fn release_pages(&self) {
        if let Some(file) = self.last_run.as_ref().and_then(|run| self.store.snapshot.files.get(&run.segment)) {
            file.release_pages();
        }
    }
}

impl Iterator for Items<'_> {
    type Item = Result<Item, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.len() == 0 && !self.rest.is_empty() {
            if let Err(error) = self.advance() {
                if !matches!(error, Error::Lost(_)) {
                    self.rest.start = self.rest.end;
                }
                return Some(Err(error));
            }
        }
        self.ready.next().map(Ok).or_else(|| {
            self.release_pages();
            None
        })
    }
}

impl fmt::Debug for Items<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Items").field("log", &self.log.0).field("rest", &self.rest).finish_non_exhaustive()
    }
}
