//! Giving back the space of released items: deciding which segments to remove, rewrite, merge and compress.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use segment_format::layout::checkpoint::SegmentInfo;
use segment_format::layout::file::FileId;

use super::Store;
use crate::error::StoreError;
use crate::seam::{self, Instant};

const SURVEY_INTERVAL: Duration = Duration::from_secs(1);
/// While the journal is still. A survey takes time for each log.
const IDLE_SURVEY_INTERVAL: Duration = Duration::from_secs(4);
/// A segment that consumers are still emptying is not worth rewriting.
const SETTLED_AFTER: Duration = Duration::from_secs(3);
const COLD_AFTER: Duration = Duration::from_secs(60);
/// A follower never reads its segments otherwise, and rot must be found while other copies are good.
const SCRUB_INTERVAL: Duration = Duration::from_secs(7 * 24 * 3600);
const RETRY_AFTER: Duration = Duration::from_secs(5);
/// The shard has time to compress if its journal took less than this since the last survey.
const QUIET_JOURNAL_BYTES: u64 = 8 << 20;
/// Small or finely divided segments are merged this many at a time.
const MERGE_COUNT: usize = 8;
const FINE_RUN_BYTES: u64 = 32 << 10;
const MAX_SOURCES: usize = 32;
/// Keeps offsets within 32 bits even if every item is live and tiny.
const MAX_SOURCE_BYTES: u64 = 1 << 30;

struct Usage {
    info: SegmentInfo,
    /// Estimated from each run's share of live items.
    live_bytes: u64,
    runs: u64,
    unchanged_since: Instant,
    /// It has been read since it last changed, and is at least half live by its bytes too.
    is_known_to_be_dense: bool,
    scrub_due: Instant,
}

struct Job {
    sources: BTreeSet<FileId>,
    compresses: bool,
}

impl Store {
    pub(super) async fn tend_segments(self: Rc<Self>) {
        let (mut usage, mut unwanted, mut journal_bytes) = (BTreeMap::new(), Vec::new(), 0);
        let (mut pause, mut surveyed_at) = (SURVEY_INTERVAL, seam::now());
        loop {
            seam::sleep(pause).await;
            let written = self.journal.bytes_written();
            if written == journal_bytes && pause == SURVEY_INTERVAL && seam::now() < surveyed_at + IDLE_SURVEY_INTERVAL
            {
                continue;
            }
            surveyed_at = seam::now();
            let has_time = written - std::mem::replace(&mut journal_bytes, written) < QUIET_JOURNAL_BYTES;
            usage = self.survey(&usage, &mut unwanted);
            let tend = async {
                self.remove_segments(&mut unwanted).await?;
                let Some(job) = self.choose(&mut usage, has_time).await? else { return Ok(SURVEY_INTERVAL) };
                self.rewrite(&job.sources, job.compresses).await?;
                Ok::<_, StoreError>(if job.compresses { SURVEY_INTERVAL } else { Duration::ZERO })
            };
            pause = tend.await.unwrap_or_else(|error| {
                tracing::warn!("compaction is put off: {error}");
                RETRY_AFTER
            });
        }
    }

    /// Drops the runs that hold nothing live, and moves the segments that have none left to `unwanted`.
    fn survey(&self, before: &BTreeMap<FileId, Usage>, unwanted: &mut Vec<FileId>) -> BTreeMap<FileId, Usage> {
        let (now, mut segments) = (seam::now(), self.segments.borrow_mut());
        let mut usage = BTreeMap::new();
        if segments.is_empty() {
            return usage;
        }
        for log in self.logs.borrow().values() {
            let mut data = log.data.borrow_mut();
            let mut runs = std::mem::take(&mut data.state.runs);
            runs.retain(|run| {
                let live = data.needed_among(run.numbers.clone()).min(run.items);
                let Some(&info) = segments.get(&run.segment).filter(|_| live > 0) else { return false };
                let usage = usage.entry(info.file).or_insert(Usage {
                    info,
                    live_bytes: 0,
                    runs: 0,
                    unchanged_since: now,
                    is_known_to_be_dense: false,
                    scrub_due: before.get(&info.file).map_or(now + COLD_AFTER, |before| before.scrub_due),
                });
                usage.live_bytes += (u128::from(run.bytes) * u128::from(live) / u128::from(run.items)) as u64;
                usage.runs += 1;
                true
            });
            data.state.runs = runs;
        }
        unwanted.extend(segments.extract_if(.., |file, _| !usage.contains_key(file)).map(|(file, _)| file));
        for (file, usage) in &mut usage {
            if let Some(before) = before.get(file).filter(|before| before.live_bytes == usage.live_bytes) {
                (usage.unchanged_since, usage.is_known_to_be_dense) =
                    (before.unchanged_since, before.is_known_to_be_dense);
            }
        }
        usage
    }

    async fn remove_segments(&self, unwanted: &mut Vec<FileId>) -> Result<(), StoreError> {
        if !unwanted.is_empty() {
            if let Err(error) = self.checkpoint().await {
                if error.is_out_of_space() {
                    self.starve(&error).await;
                }
                return Err(error);
            }
            while let Some(&file) = unwanted.last() {
                self.remove_file(&self.segment_path(file)).await?;
                unwanted.pop();
            }
        }
        Ok(())
    }

    async fn choose(&self, usage: &mut BTreeMap<FileId, Usage>, has_time: bool) -> Result<Option<Job>, StoreError> {
        let (now, file_bytes) = (seam::now(), self.options.journal_file_bytes());
        let sparse = || usage.values().filter(|segment| segment.live_bytes < segment.info.item_bytes / 2);
        let is_pressing = sparse().map(|segment| segment.info.file_bytes).sum::<u64>() > 2 * file_bytes;
        let settled = sparse().filter(|segment| is_pressing || now - segment.unchanged_since >= SETTLED_AFTER);
        let sources = take_sources(settled, file_bytes);
        if !sources.is_empty() {
            return Ok(Some(Job { sources, compresses: false }));
        }
        if self.is_starved() {
            return Ok(None);
        }

        let small = usage.values().filter(|segment| segment.info.item_bytes < file_bytes / MERGE_COUNT as u64);
        let sources = take_sources(small, file_bytes);
        if sources.len() >= MERGE_COUNT {
            return Ok(Some(Job { sources, compresses: false }));
        }

        // Many small logs with backlogs leave a run each in every segment, and checkpoints list every run.
        let is_fine = |segment: &&Usage| {
            segment.info.item_bytes <= file_bytes && segment.info.item_bytes / segment.runs < FINE_RUN_BYTES
        };
        let fine: Vec<_> = usage.values().rev().filter(is_fine).take(MERGE_COUNT).collect();
        let sources: BTreeSet<_> = fine.iter().map(|segment| segment.info.file).collect();
        let runs: u64 = fine.iter().map(|segment| segment.runs).sum();
        if sources.len() == MERGE_COUNT && self.groups(&sources).len() as u64 <= runs / 2 {
            return Ok(Some(Job { sources, compresses: false }));
        }

        if has_time { self.choose_cold(usage).await } else { Ok(None) }
    }

    async fn choose_cold(&self, usage: &mut BTreeMap<FileId, Usage>) -> Result<Option<Job>, StoreError> {
        let is_cold = |segment: &Usage| seam::now() - segment.unchanged_since >= COLD_AFTER;
        // The estimate is fooled where the few items that were released are the large ones.
        let is_in_doubt =
            |segment: &Usage| segment.live_bytes < segment.info.item_bytes && !segment.is_known_to_be_dense;
        if let Some(doubted) = usage.values_mut().find(|segment| is_cold(segment) && is_in_doubt(segment)) {
            let sources = BTreeSet::from([doubted.info.file]);
            doubted.is_known_to_be_dense = self.measure_live_bytes(&sources).await? >= doubted.info.item_bytes / 2;
            return Ok((!doubted.is_known_to_be_dense).then_some(Job { sources, compresses: false }));
        }
        let Some(cold) = usage.values().find(|segment| is_cold(segment) && !segment.info.compression_tried) else {
            return self.scrub_one(usage).await.map(|()| None);
        };
        let sources = BTreeSet::from([cold.info.file]);
        if self.sample_compresses(&sources).await? {
            return Ok(Some(Job { sources, compresses: true }));
        }
        self.segments.borrow_mut().entry(cold.info.file).and_modify(|segment| segment.compression_tried = true);
        Ok(None)
    }

    async fn scrub_one(&self, usage: &mut BTreeMap<FileId, Usage>) -> Result<(), StoreError> {
        if let Some(due) = usage.values_mut().find(|segment| segment.scrub_due <= seam::now()) {
            due.scrub_due = seam::now() + SCRUB_INTERVAL;
            let sources = BTreeSet::from([due.info.file]);
            if self.groups(&sources).iter().any(|(log, _)| self.is_shared(log)) {
                self.measure_live_bytes(&sources).await?;
            }
        }
        Ok(())
    }
}

/// As many of `candidates` as make about one segment of `live_bytes`.
fn take_sources<'a>(candidates: impl Iterator<Item = &'a Usage>, live_bytes: u64) -> BTreeSet<FileId> {
    let (mut live, mut total) = (0, 0);
    let fits = |segment: &&Usage| {
        let is_first = total == 0;
        live += segment.live_bytes;
        total += segment.info.item_bytes.max(segment.info.file_bytes);
        is_first || live <= live_bytes && total <= MAX_SOURCE_BYTES
    };
    candidates.take(MAX_SOURCES).take_while(fits).map(|segment| segment.info.file).collect()
}
