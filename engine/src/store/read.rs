//! Loading blocks into the cache for a log's owner, with read-ahead.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::lock::MutexGuard;
use segment_format::layout::block::Block;
use segment_format::layout::replay::PlacedBlock;
use segment_format::layout::{LogId, numbers_in};

use super::Store;
use super::files::read_extent;
use super::segment_reader::{SegmentReader, Stretch};
use crate::error::{IoContext, StoreError};
use crate::log::{LogCore, Voids};
use crate::seam::{self, File};

const CONCURRENT_READS: usize = 4;
/// Reads of more than this take turns, since each holds twice its size for a while.
const LARGE_READ_BYTES: usize = 4 << 20;
const JOURNAL_READ_BYTES: u32 = 1 << 20;
/// Blocks further apart than this are read separately.
const MAX_GAP_BYTES: u32 = 128 << 10;

/// Each log has at most one load here, so none can crowd out the others.
#[derive(Default)]
pub struct Queue {
    /// With whether the owner waits for it, or it only reads ahead.
    waiting: VecDeque<(Rc<LogCore>, u64, bool)>,
    readers: usize,
}

/// Reads a log's items for another node, past the cache, so that catching a replica up evicts nothing.
pub(crate) struct ItemReader {
    store: Rc<Store>,
    log: Rc<LogCore>,
    ahead: VecDeque<Block>,
    voids: Voids,
}

impl ItemReader {
    pub fn new(store: Rc<Store>, log: Rc<LogCore>) -> Self {
        let voids = log.data.borrow().voids();
        Self { store, log, ahead: VecDeque::new(), voids }
    }

    /// Whether items have been taken back since the reader was made, so that what it gave may be void.
    pub fn is_outdated(&self) -> bool {
        self.log.data.borrow().voids() != self.voids
    }

    /// The block that holds `number`. `None` if it has been released, is lacking here, or has just moved.
    pub async fn block(&mut self, number: u64) -> Option<Block> {
        let holds_it = |block: &Block| block.header.numbers().contains(&number);
        if let Some(block) = self.store.cache.borrow().holding(self.log.id, number) {
            return Some(block.clone());
        }
        if !self.ahead.iter().any(holds_it) && !self.log.data.borrow().lacks(number) {
            let read = self.store.read_from(&self.log, number).await;
            self.ahead = read.inspect_err(|error| tracing::error!("{error}")).unwrap_or_default().into();
        }
        let at = self.ahead.iter().position(holds_it)?;
        self.ahead.drain(..=at).next_back()
    }
}

impl Store {
    /// The block that holds `number` if it is in memory. Otherwise the log's owner is notified when to ask again.
    pub(crate) fn block(self: &Rc<Self>, log: &Rc<LogCore>, number: u64) -> Option<Block> {
        let just_loaded = log.data.borrow_mut().just_loaded.take_if(|block| block.header.numbers().contains(&number));
        let cached = self.cache.borrow_mut().get(log.id, number);
        let (block, to_load) = match (cached, just_loaded) {
            (Some((block, read_ahead)), _) => {
                (Some(block), read_ahead.and_then(|from| log.data.borrow().next_live(from)))
            }
            (None, Some(block)) => (Some(block), None),
            (None, None) => (None, Some(number)),
        };
        let needs_no_load = |from: &u64| self.cache.borrow().holds(log.id, *from) || log.data.borrow().lacks(*from);
        if let Some(from) = to_load.filter(|from| !needs_no_load(from)) {
            self.load(log, from, block.is_none());
        }
        block
    }

    pub(crate) fn crc_of(&self, log: LogId, block: &Block) -> Option<u32> {
        self.cache.borrow().crc_of(log, block)
    }

    fn load(self: &Rc<Self>, log: &Rc<LogCore>, from: u64, is_awaited: bool) {
        if std::mem::replace(&mut log.data.borrow_mut().is_loading, true) {
            return;
        }
        let mut reads = self.reads.borrow_mut();
        reads.waiting.push_back((log.clone(), from, is_awaited));
        if reads.readers < CONCURRENT_READS {
            reads.readers += 1;
            seam::spawn(self.clone().serve_loads());
        }
    }

    async fn serve_loads(self: Rc<Self>) {
        let next = || self.reads.borrow_mut().waiting.pop_front();
        while let Some((log, from, is_awaited)) = next() {
            match self.read_from(&log, from).await {
                Ok(blocks) => self.cache_loaded(&log, from, is_awaited, blocks),
                Err(error @ StoreError::File { .. }) => return self.fail(error),
                Err(error) => {
                    tracing::error!("{error}; will try again");
                    seam::sleep(Duration::from_secs(1)).await;
                }
            }
            log.data.borrow_mut().is_loading = false;
            log.notify();
        }
        self.reads.borrow_mut().readers -= 1;
    }

    fn cache_loaded(&self, log: &LogCore, from: u64, is_awaited: bool, mut blocks: Vec<Block>) {
        let (mut cache, mut data) = (self.cache.borrow_mut(), log.data.borrow_mut());
        blocks.retain(|block| block.header.numbers().end > from && data.needs_any(block.header.numbers()));
        // Kept apart, so that the owner gets what it asked for however quickly the cache turns over.
        data.just_loaded = blocks.first().filter(|_| is_awaited).cloned();
        let mut read_ahead = blocks.last().map(|block| block.header.numbers().end);
        cache.trim();
        blocks.into_iter().for_each(|block| cache.offer(log.id, block, read_ahead.take()));
    }

    async fn read_from(&self, log: &Rc<LogCore>, from: u64) -> Result<Vec<Block>, StoreError> {
        let voids = log.data.borrow().voids();
        let mut blocks = self.read_files_from(log, from).await?;
        blocks.retain(|block| block.header.first < log.data.borrow().void_since(voids));
        Ok(blocks)
    }

    async fn read_files_from(&self, log: &Rc<LogCore>, from: u64) -> Result<Vec<Block>, StoreError> {
        let placed: Vec<PlacedBlock> = {
            let data = log.data.borrow();
            let mut blocks = data.blocks_from(from).peekable();
            let first = blocks.peek().map(|first| (first.file, first.payload.start));
            let is_near = |block: &&PlacedBlock| {
                first
                    .is_some_and(|(file, start)| block.file == file && block.payload.start - start < JOURNAL_READ_BYTES)
            };
            blocks.take_while(is_near).cloned().collect()
        };
        if let Some(file) = placed.first().and_then(|first| self.journal.handle(first.file)) {
            let _turn = self.turn_to_read(placed.iter().map(|block| block.payload.len()).sum()).await;
            let blocks =
                self.fetch_placed(&*file, &placed.iter().map(|block| (log, block)).collect::<Vec<_>>()).await?;
            return Ok(blocks.into_iter().map(|(_, block)| block).collect());
        }
        let run = log.data.borrow().run_at(from).cloned();
        let Some(run) = run else {
            if !self.cache.borrow().holds(log.id, from) {
                let unplaced = log.data.borrow().unplaced_from(from, self.journal.synced());
                self.lose_items(log, unplaced, None).await;
            }
            return Ok(Vec::new());
        };
        let mut reader = SegmentReader::open(self, run.segment).await?;
        let spans = reader.spans(log.id, &run).await?;
        let stretch = Stretch::at(from, &run, &spans);
        let _turn = self.turn_to_read(stretch.extent.len()).await;
        reader.read(log, &run, &stretch).await
    }

    async fn turn_to_read(&self, bytes: usize) -> Option<MutexGuard<'_, ()>> {
        if bytes > LARGE_READ_BYTES { Some(self.large_read.lock().await) } else { None }
    }

    /// Reads blocks of one journal file, asked for in file order and returned by log and number. Damaged ones are
    /// reported and left out.
    pub(super) async fn fetch_placed(
        &self,
        file: &dyn File,
        wanted: &[(&Rc<LogCore>, &PlacedBlock)],
    ) -> Result<Vec<(LogId, Block)>, StoreError> {
        let (mut blocks, mut on_disk) = (Vec::new(), Vec::new());
        for &(log, placed) in wanted {
            match self.cache.borrow().peek(log.id, placed.header.first).filter(|block| block.header == placed.header) {
                Some(block) => blocks.push((log.id, block.clone())),
                None => on_disk.push((log, placed)),
            }
        }
        let mut rest = &on_disk[..];
        while let [(_, first), ..] = rest {
            let joins = |pair: &[(_, &PlacedBlock)]| {
                let (before, next) = (&pair[0].1.payload, &pair[1].1.payload);
                next.start - before.end <= MAX_GAP_BYTES && next.start - first.payload.start < JOURNAL_READ_BYTES
            };
            let together;
            (together, rest) = rest.split_at(1 + rest.windows(2).take_while(|pair| joins(pair)).count());
            let (path, end) = (self.journal_path(first.file), together[together.len() - 1].1.payload.end);
            let excerpt = read_extent(file, first.payload.start..end).await.during("read", &path)?;
            for (log, placed) in together {
                let payload = excerpt.window().clip(placed.payload.clone());
                if placed.matches(payload) {
                    blocks.push((log.id, Block { header: placed.header, payload: Bytes::copy_from_slice(payload) }));
                } else if log.data.borrow().blocks_from(placed.header.first).next() == Some(placed) {
                    // Otherwise the file was retired and reused during the read.
                    let numbers = numbers_in(placed.header.numbers());
                    self.lose_items(log, numbers, Some((path.clone(), placed.payload.clone()))).await;
                }
            }
        }
        blocks.sort_by_key(|(log, block)| (*log, block.header.first));
        Ok(blocks)
    }
}
