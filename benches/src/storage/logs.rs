//! One case's logs: written, read back and erased.

use std::ops::Range;
use std::rc::Rc;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use futures_util::future::try_join_all;
use leveret_engine::{Block, Event, Label, Log, LogId, Proposal, Replication, Store, seam};

use super::case::Case;
use super::contents::Contents;
use super::meter::{Phase, Tally};

/// A reader lets the shard's other tasks run this often, as a consumer's window makes it do.
const TURN_BYTES: usize = 256 << 10;

pub struct Logs {
    case: Case,
    contents: Contents,
    logs: Vec<(LogId, Log)>,
}

impl Logs {
    pub async fn open(store: &Rc<Store>, case: Case, ids: Range<u64>, replication: Replication) -> Self {
        let label = Label { kind: "benchmark".to_owned(), ..Label::default() };
        let open = |id| (id, Log::open(store.clone(), id, label.clone(), replication.clone()));
        let mut logs: Vec<_> = ids.map(LogId).map(open).collect();
        for (_, log) in &mut logs {
            // With no readers a block leaves memory once it is written, so reading it back must go to the disk.
            log.set_has_readers(false);
            while !matches!(log.event().await, Event::Leading) {}
        }
        Self { case, contents: Contents::new(case.entry_bytes), logs }
    }

    /// `appends` times the call that hands a batch over, and `syncs` from that call until the batch is committed.
    pub async fn write(&mut self, max_bytes: u64, phase: &Phase<'_>, appends: &Tally, syncs: &Tally) -> Result<()> {
        let (case, contents) = (self.case, &self.contents);
        let (batch_entries, block_entries) = (u64::from(case.batch_entries), u64::from(case.block_entries()));
        let write_log = async |(id, log): &mut (LogId, Log)| -> Result<()> {
            for round in 0..max_bytes / case.round_disk_bytes() {
                let (first, end) = (round * batch_entries, (round + 1) * batch_entries);
                let block = |first| contents.block(*id, first..end.min(first + block_entries));
                let blocks = (first..end).step_by(block_entries as usize).map(block).collect();
                let start = Instant::now();
                log.propose(Proposal { blocks, ..Proposal::default() }).await;
                appends.time_since(start);
                appends.add(batch_entries, case.entry_bytes);
                while !matches!(log.event().await, Event::Committed(entry) if entry.items.end == end) {}
                syncs.time_since(start);
                syncs.add(batch_entries, case.entry_bytes);
                if !phase.has_time_left(syncs)? {
                    break;
                }
            }
            Ok(())
        };
        try_join_all(self.logs.iter_mut().map(&write_log)).await.map(drop)
    }

    /// Reads all logs at once, each from its start. `reads` times the waits for a block that was not read ahead.
    pub async fn read(&mut self, phase: &Phase<'_>, reads: &Tally) -> Result<()> {
        let (case, contents) = (self.case, &self.contents);
        let read_log = async |(id, log): &mut (LogId, Log)| -> Result<()> {
            let (mut next, end, mut turn_bytes) = (0, log.last_batch().end, 0);
            while next < end {
                let block = match log.block(next) {
                    Some(_) if next == 0 => bail!("log {} is still in memory, so its reads would not count", id.0),
                    Some(block) => block,
                    None => load(*id, log, next, reads).await?,
                };
                let numbers = block.header.numbers();
                ensure!(numbers.contains(&next), "log {} gave entries {numbers:?} for entry {next}", id.0);
                contents.verify(*id, &block)?;
                reads.add(numbers.end - next, case.entry_bytes);
                (next, turn_bytes) = (numbers.end, turn_bytes + block.payload.len());
                if !phase.has_time_left(reads)? {
                    break;
                }
                if turn_bytes >= TURN_BYTES {
                    turn_bytes = 0;
                    seam::yield_now().await;
                }
            }
            Ok(())
        };
        try_join_all(self.logs.iter_mut().map(&read_log)).await.map(drop)
    }

    pub async fn erase(self) {
        for (_, log) in self.logs {
            log.erase().await;
        }
    }
}

async fn load(id: LogId, log: &mut Log, number: u64, reads: &Tally) -> Result<Block> {
    let start = Instant::now();
    loop {
        if let Event::Lost(numbers) = log.event().await {
            bail!("{} entries of log {} cannot be read back from the disk", numbers.len(), id.0);
        }
        if let Some(block) = log.block(number) {
            reads.time_since(start);
            return Ok(block);
        }
    }
}
