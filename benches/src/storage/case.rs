//! One combination of entry size, batch size and number of logs, and what it asks of the disk.

use std::fmt;

use anyhow::{Result, ensure};
use segment_format::layout::DISK_BLOCK_BYTES;
use segment_format::layout::block::ITEM_PREFIX_BYTES;
use segment_format::layout::frame::FRAME_HEADER_BYTES;
use segment_format::layout::record::RECORD_BYTES;
use serde::Serialize;

use super::Options;
use crate::units::format_bytes;

const MAX_ENTRY_BYTES: u64 = 16 << 20;
/// The broker packs messages into blocks of this size.
const BLOCK_BYTES: u64 = 64 << 10;
/// The journal starts another write once one has this much.
const FULL_WRITE_BYTES: u64 = 2 << 20;
/// An append's time, and its empty command and set of releases.
const APPEND_PAYLOAD_BYTES: u64 = 20;
/// All of a round is in memory at once.
const MAX_ROUND_BYTES: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Case {
    pub entry_bytes: u64,
    pub batch_entries: u32,
    pub logs: u32,
}

impl Case {
    pub fn matrix(options: &Options) -> Result<Vec<Self>> {
        let mut cases = Vec::new();
        for &entry_bytes in &options.sizes {
            ensure!((1..=MAX_ENTRY_BYTES).contains(&entry_bytes), "--sizes: an entry has from 1 B to 16 MiB");
            for &batch_entries in &options.batches {
                cases.extend(options.logs.iter().map(|&logs| Self { entry_bytes, batch_entries, logs }));
            }
        }
        for case in &cases {
            let needs = format!("{case}: a batch for each log takes {}", format_bytes(case.round_disk_bytes()));
            ensure!(case.round_disk_bytes() <= MAX_ROUND_BYTES, "{needs}, and 1 GiB is the most; choose less");
            ensure!(case.round_disk_bytes() <= options.max_bytes, "{needs}; choose less, or raise --max-bytes");
        }
        Ok(cases)
    }

    pub fn block_entries(&self) -> u32 {
        (BLOCK_BYTES / (self.entry_bytes + ITEM_PREFIX_BYTES as u64)).max(1) as u32
    }

    /// The entries' own bytes in a round, which is one batch from every log.
    pub fn round_bytes(&self) -> u64 {
        self.entry_bytes * u64::from(self.batch_entries) * u64::from(self.logs)
    }

    pub fn round_disk_bytes(&self) -> u64 {
        self.disk_bytes(self.logs.into())
    }

    /// The size of the journal's writes, when the logs keep in step.
    pub fn write_bytes(&self) -> u64 {
        self.disk_bytes(FULL_WRITE_BYTES.div_ceil(self.framed_batch_bytes()).min(self.logs.into()))
    }

    fn disk_bytes(&self, batches: u64) -> u64 {
        (batches * self.framed_batch_bytes() + 2 * FRAME_HEADER_BYTES as u64).next_multiple_of(DISK_BLOCK_BYTES as u64)
    }

    /// Headers count twice, because the next write echoes them.
    fn framed_batch_bytes(&self) -> u64 {
        let records = u64::from(self.batch_entries.div_ceil(self.block_entries())) + 1;
        let entries = (self.entry_bytes + ITEM_PREFIX_BYTES as u64) * u64::from(self.batch_entries);
        entries + APPEND_PAYLOAD_BYTES + 2 * records * RECORD_BYTES as u64
    }

    /// Names a histogram: `sync-1024B-batch64-logs32`.
    pub fn tag(&self, operation: &str) -> String {
        format!("{operation}-{}B-batch{}-logs{}", self.entry_bytes, self.batch_entries, self.logs)
    }
}

impl fmt::Display for Case {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { entry_bytes, batch_entries, logs } = *self;
        write!(out, "{} × {batch_entries}, {logs} log{}", format_bytes(entry_bytes), if logs == 1 { "" } else { "s" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_is_whole_disk_blocks_and_stops_growing_once_full() {
        let write_bytes = |entry_bytes, logs| Case { entry_bytes, batch_entries: 1, logs }.write_bytes();
        assert_eq!([write_bytes(1, 1), write_bytes(4096, 1), write_bytes(1024, 10)], [4096, 8192, 16384]);
        assert_eq!([write_bytes(1 << 20, 100), write_bytes(8 << 20, 100)], [(2 << 20) + 4096, (8 << 20) + 4096]);
    }
}
