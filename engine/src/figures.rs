//! What a store counts as it works, for metrics and listings.

use std::ops::AddAssign;
use std::time::Duration;

use segment_format::layout::entry::Vote;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Histogram {
    /// Of those above the bound before and up to the bound itself. The last is for all the rest.
    pub counts: [u64; Histogram::BOUNDS_US.len() + 1],
    pub sum_us: u64,
}

impl Histogram {
    pub const BOUNDS_US: [u64; 16] = [
        100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 2_500_000,
        5_000_000, 10_000_000,
    ];

    pub fn record(&mut self, time: Duration, count: u64) {
        let us = time.as_micros() as u64;
        self.counts[Self::BOUNDS_US.partition_point(|bound| *bound < us)] += count;
        self.sum_us = self.sum_us.saturating_add(us.saturating_mul(count));
    }
}

impl AddAssign<&Self> for Histogram {
    fn add_assign(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(sum, more)| *sum += more);
        self.sum_us = self.sum_us.saturating_add(other.sum_us);
    }
}

/// All but the last three count from the node's start.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct StoreFigures {
    pub syncs: Histogram,
    pub journal_written_bytes: u64,
    pub compactions: u64,
    pub compaction_written_bytes: u64,
    pub segments: u64,
    pub segment_bytes: u64,
    pub history_bytes: u64,
}

impl AddAssign<&Self> for StoreFigures {
    fn add_assign(&mut self, other: &Self) {
        self.syncs += &other.syncs;
        self.journal_written_bytes += other.journal_written_bytes;
        self.compactions += other.compactions;
        self.compaction_written_bytes += other.compaction_written_bytes;
        self.segments += other.segments;
        self.segment_bytes += other.segment_bytes;
        self.history_bytes += other.history_bytes;
    }
}

/// A log as it lies in its store. Looking opens and wakes nothing.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Glance {
    pub live_items: u64,
    /// The number after the last that is committed.
    pub next_item: u64,
    /// It is fetching these from other replicas.
    pub missing_items: u64,
    pub vote: Option<Vote>,
    pub last_index: Option<u64>,
    pub applied_index: Option<u64>,
}
