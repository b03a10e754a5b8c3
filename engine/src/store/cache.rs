//! Blocks in memory: those that exist nowhere else, and a bounded number that are expected to be read.

use std::collections::BTreeMap;
use std::ops::Range;

use segment_format::layout::LogId;
use segment_format::layout::block::Block;

/// What the maps spend on a block, so that tiny blocks are bounded too.
const OVERHEAD_BYTES: usize = 256;
/// History is large, and this bounds how many blocks there are to drop at once.
const MIN_HISTORY_COST: usize = 4 << 10;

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
        while let Some(pool) = self.pools.iter().find(|pool| pool.bytes > pool.limit_bytes)
            && let Some((_, &(log, first))) = pool.by_age.first_key_value()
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
