//! What each entry holds: noise that follows from its log and number, so that making or checking it is one pass.

use std::ops::Range;

use anyhow::{Result, ensure};
use leveret_engine::{Block, LogId, NewBlock};
use segment_format::layout::block::{ITEM_PREFIX_BYTES, items};

/// How many different entries there are. Prime, so that no likely slip of a number lands on the same one.
const VARIETY: u64 = 1_048_573;

pub struct Contents {
    noise: Vec<u8>,
    entry_bytes: usize,
}

/// Bytes that no disk or file system can compress.
pub fn noise(bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    rand::fill(&mut noise[..]);
    noise
}

impl Contents {
    pub fn new(entry_bytes: u64) -> Self {
        Self { noise: noise((VARIETY + entry_bytes) as usize), entry_bytes: entry_bytes as usize }
    }

    fn entry(&self, log: LogId, number: u64) -> &[u8] {
        let start = (log.0 * 104_729 + number * 7919) % VARIETY;
        &self.noise[start as usize..][..self.entry_bytes]
    }

    pub fn block(&self, log: LogId, numbers: Range<u64>) -> NewBlock {
        let count = (numbers.end - numbers.start) as usize;
        let mut payload = Vec::with_capacity(count * (ITEM_PREFIX_BYTES + self.entry_bytes));
        for number in numbers {
            payload.extend_from_slice(&(self.entry_bytes as u32).to_be_bytes());
            payload.extend_from_slice(self.entry(log, number));
        }
        NewBlock { encoding: 0, transient: false, count: count as u32, payload: payload.into() }
    }

    pub fn verify(&self, log: LogId, block: &Block) -> Result<()> {
        let numbers = block.header.numbers();
        let is_intact = items(&block.payload).eq(numbers.clone().map(|number| self.entry(log, number)));
        ensure!(is_intact, "entries {numbers:?} of log {} came back changed", log.0);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use segment_format::layout::block::BlockHeader;

    use super::*;

    #[test]
    fn a_block_passes_only_whole_and_in_its_own_place() {
        let contents = Contents::new(16);
        let written = contents.block(LogId(1), 5..8).payload;
        let passes = |log, first, payload: &[u8]| {
            let header = BlockHeader { first, count: 3, time_ms: 0, encoding: 0, transient: false };
            contents.verify(LogId(log), &Block { header, payload: payload.to_vec().into() }).is_ok()
        };
        let mut flipped = written.to_vec();
        flipped[30] ^= 1;
        assert!(passes(1, 5, &written));
        assert!(!passes(2, 5, &written) && !passes(1, 6, &written));
        assert!(!passes(1, 5, &written[..40]) && !passes(1, 5, &flipped));
    }
}
