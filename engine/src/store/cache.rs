//! Blocks in memory: those that exist nowhere else, and a bounded number that are expected to be read.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use segment_format::layout::LogId;
use segment_format::layout::block::Block;

/// What the maps spend on a block, so that tiny blocks are bounded too.
const OVERHEAD_BYTES: usize = 256;
/// History is large, and this bounds how many blocks there are to drop at once.
const MIN_HISTORY_COST: usize = 4 << 10;
/// Memory that is new to the process costs page faults: as much time again as all else that a block needs.
const GROWTH_BYTES_PER_SECOND: f64 = (64 << 20) as f64;
const GROWTH_BURST_BYTES: usize = 32 << 20;

type Key = (LogId, u64);

/// Why a block that is on disk stays in memory. Each reason has a limit of its own, so reading old items evicts no new ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pool {
    /// It is about to be read.
    Working,
    /// It is among the latest of a log whose items are read again and again.
    History,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    /// On its way to the journal.
    Unwritten,
    /// Transient, and never written.
    MemoryOnly,
    /// On disk too; the oldest goes first.
    Evictable { pool: Pool, age: u64 },
}

struct Cached {
    block: Block,
    standing: Standing,
    /// Reading this block is the cue to load the items from this number on.
    read_ahead: Option<u64>,
    /// As it went into the journal.
    crc: Option<u32>,
}

#[derive(Default)]
struct Evictables {
    by_age: BTreeMap<u64, Key>,
    bytes: usize,
    limit_bytes: usize,
}

#[derive(Default)]
pub struct Cache {
    blocks: BTreeMap<Key, Cached>,
    pools: [Evictables; 2],
    clock: u64,
    memory_only_bytes: usize,
    /// How far the history has grown ahead of its pace.
    early_bytes: usize,
}

fn cost(block: &Block) -> usize {
    block.payload.len() + OVERHEAD_BYTES
}

impl Pool {
    fn cost(self, block: &Block) -> usize {
        match self {
            Self::Working => cost(block),
            Self::History => cost(block).max(MIN_HISTORY_COST),
        }
    }
}

impl Cache {
    /// It keeps no history until it is given a limit for that.
    pub fn new(working_bytes: usize) -> Self {
        let mut cache = Self::default();
        cache.set_limit(Pool::Working, working_bytes);
        cache
    }

    pub fn set_limit(&mut self, pool: Pool, bytes: usize) {
        self.pools[pool as usize].limit_bytes = bytes;
        self.trim();
    }

    pub fn has_room_in(&self, pool: Pool, block_bytes: usize) -> bool {
        block_bytes < self.pools[pool as usize].limit_bytes
    }

    pub fn history_bytes(&self) -> usize {
        self.pools[Pool::History as usize].bytes
    }

    pub fn memory_only_bytes(&self) -> usize {
        self.memory_only_bytes
    }

    pub fn hold(&mut self, log: LogId, block: Block, will_be_written: bool) {
        let standing = if will_be_written { Standing::Unwritten } else { Standing::MemoryOnly };
        self.insert(log, Cached { block, standing, read_ahead: None, crc: None });
    }

    /// The block is now on disk.
    pub fn written(&mut self, log: LogId, first: u64, crc: u32, keep_in: Option<Pool>) {
        if let Some((block, pool)) = self.remove(log, first).zip(keep_in) {
            self.admit(log, block, pool, None, Some(crc));
        }
    }

    /// Takes a block that is on disk, unless all of it is here already.
    pub fn offer(&mut self, log: LogId, block: Block, read_ahead: Option<u64>) {
        self.admit(log, block, Pool::Working, read_ahead, None);
    }

    fn admit(&mut self, log: LogId, block: Block, pool: Pool, read_ahead: Option<u64>, crc: Option<u32>) {
        let numbers = block.header.numbers();
        if !(self.holds(log, numbers.start) && self.holds(log, numbers.end - 1)) {
            self.clock += 1;
            self.insert(
                log,
                Cached { block, standing: Standing::Evictable { pool, age: self.clock }, read_ahead, crc },
            );
        }
    }

    fn insert(&mut self, log: LogId, cached: Cached) {
        let key = (log, cached.block.header.first);
        self.remove(log, key.1);
        match cached.standing {
            Standing::Unwritten => {}
            Standing::MemoryOnly => self.memory_only_bytes += cost(&cached.block),
            Standing::Evictable { pool, age } => {
                self.pools[pool as usize].bytes += pool.cost(&cached.block);
                self.pools[pool as usize].by_age.insert(age, key);
            }
        }
        self.blocks.insert(key, cached);
    }

    pub fn remove(&mut self, log: LogId, first: u64) -> Option<Block> {
        let Cached { block, standing, .. } = self.blocks.remove(&(log, first))?;
        match standing {
            Standing::Unwritten => {}
            Standing::MemoryOnly => self.memory_only_bytes -= cost(&block),
            Standing::Evictable { pool, age } => {
                self.pools[pool as usize].bytes -= pool.cost(&block);
                self.pools[pool as usize].by_age.remove(&age);
            }
        }
        Some(block)
    }

    pub fn forget_from(&mut self, log: LogId, number: u64) {
        while let Some((&(_, first), _)) = self.blocks.range((log, number)..=(log, u64::MAX)).next() {
            self.remove(log, first);
        }
    }

    pub fn trim(&mut self) {
        for pool in [Pool::Working, Pool::History] {
            self.shrink(pool, self.pools[pool as usize].limit_bytes);
        }
    }

    /// Blocks that are read as they come may never be wanted again, so they enlarge the history only at a pace that
    /// costs little. Past that they take the place of the oldest. `followed_bytes` of them have come in `elapsed`.
    pub fn pace_history(&mut self, followed_bytes: usize, elapsed: Duration) {
        let (allowed, before) = ((elapsed.as_secs_f64() * GROWTH_BYTES_PER_SECOND) as usize, self.history_bytes());
        let early = (self.early_bytes.saturating_sub(allowed) + followed_bytes).min(before);
        self.shrink(Pool::History, before - early.saturating_sub(GROWTH_BURST_BYTES));
        self.early_bytes = early.saturating_sub(before - self.history_bytes());
    }

    fn shrink(&mut self, pool: Pool, to_bytes: usize) {
        while self.pools[pool as usize].bytes > to_bytes
            && let Some((_, &(log, first))) = self.pools[pool as usize].by_age.first_key_value()
        {
            self.remove(log, first);
        }
    }

    /// The block that holds `number` and, the first time, where to read ahead from.
    pub fn get(&mut self, log: LogId, number: u64) -> Option<(Block, Option<u64>)> {
        let (_, cached) = self.blocks.range_mut((log, 0)..=(log, number)).next_back()?;
        cached.block.header.numbers().contains(&number).then(|| (cached.block.clone(), cached.read_ahead.take()))
    }

    pub fn peek(&self, log: LogId, first: u64) -> Option<&Block> {
        self.blocks.get(&(log, first)).map(|cached| &cached.block)
    }

    pub fn crc_of(&self, log: LogId, block: &Block) -> Option<u32> {
        let cached = self.blocks.get(&(log, block.header.first))?;
        cached.crc.filter(|_| std::ptr::eq(&*cached.block.payload, &*block.payload))
    }

    pub fn holding(&self, log: LogId, number: u64) -> Option<&Block> {
        let (_, cached) = self.blocks.range((log, 0)..=(log, number)).next_back()?;
        cached.block.header.numbers().contains(&number).then_some(&cached.block)
    }

    pub fn holds(&self, log: LogId, number: u64) -> bool {
        self.reaching(log, number).is_some_and(|numbers| numbers.contains(&number))
    }

    /// The numbers of the first block that ends after `number`.
    pub fn reaching(&self, log: LogId, number: u64) -> Option<Range<u64>> {
        let before = self.blocks.range((log, 0)..=(log, number)).next_back();
        let after = self.blocks.range((log, number)..=(log, u64::MAX));
        let mut candidates = before.into_iter().chain(after).map(|(_, cached)| cached.block.header.numbers());
        candidates.find(|numbers| numbers.end > number)
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use segment_format::layout::block::BlockHeader;

    use super::*;

    const MIB: usize = 1 << 20;
    const LOG: LogId = LogId(1);

    fn cache_with_history_of(limit_mib: usize) -> Cache {
        let mut cache = Cache::new(0);
        cache.set_limit(Pool::History, limit_mib * MIB);
        cache
    }

    /// Writes blocks that cost 1 MiB each, and returns the size of the history in MiB.
    fn write(cache: &mut Cache, numbers: Range<u64>, every_ms: u64, is_followed: bool) -> usize {
        let payload = Bytes::from(vec![0; MIB - OVERHEAD_BYTES]);
        for first in numbers {
            let header = BlockHeader { first, count: 1, time_ms: 0, encoding: 0, transient: false };
            cache.hold(LOG, Block { header, payload: payload.clone() }, true);
            cache.written(LOG, first, 0, Some(Pool::History));
            cache.pace_history(if is_followed { MIB } else { 0 }, Duration::from_millis(every_ms));
            cache.trim();
            assert!(cache.holds(LOG, first));
        }
        cache.history_bytes() / MIB
    }

    #[test]
    fn a_flood_that_readers_follow_enlarges_the_history_at_its_pace() {
        assert_eq!(write(&mut cache_with_history_of(1000), 0..1005, 1, true), 32 + 64);
    }

    #[test]
    fn what_comes_slowly_or_has_no_readers_is_all_kept() {
        assert_eq!(write(&mut cache_with_history_of(1000), 0..500, 20, true), 500);
        assert_eq!(write(&mut cache_with_history_of(1000), 0..500, 1, false), 500);
    }

    #[test]
    fn a_flood_does_not_shrink_a_full_history() {
        let mut cache = cache_with_history_of(200);
        write(&mut cache, 0..300, 1, false);
        assert_eq!(write(&mut cache, 300..900, 1, true), 200);
    }

    #[test]
    fn a_history_that_was_emptied_in_a_flood_takes_a_burst_again() {
        let mut cache = cache_with_history_of(1000);
        write(&mut cache, 0..100, 1, true);
        cache.forget_from(LOG, 0);
        assert_eq!(write(&mut cache, 0..30, 1, true), 30);
    }
}
