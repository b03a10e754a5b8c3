//! The result, as JSON and as tables.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::case::Case;
use super::meter::Measurement;
use super::raw::RawResult;
use super::{Options, store};
use crate::latency::Percentiles;
use crate::table::Table;
use crate::units::{format_bytes, format_count};

/// Every key is always there. Renaming or removing one raises `format_version`.
#[derive(Serialize)]
pub struct Report {
    benchmark: &'static str,
    format_version: u32,
    directory: String,
    raft: bool,
    journal_bytes: u64,
    max_bytes: u64,
    duration_seconds: f64,
    elapsed_seconds: f64,
    cases: Vec<ComparedCase>,
    raw: Vec<RawResult>,
}

#[derive(Serialize)]
pub struct CaseResult {
    #[serde(flatten)]
    pub case: Case,
    pub append: Measurement,
    pub sync: Measurement,
    pub read: Measurement,
}

#[derive(Serialize)]
struct ComparedCase {
    #[serde(flatten)]
    result: CaseResult,
    /// The `call_bytes` of the raw result that it is compared with.
    write_bytes: u64,
    /// What the journal wrote a second, framing and padding included, over what raw writes of that size did.
    share_of_write_new: f64,
    share_of_write_recycled: f64,
}

impl ComparedCase {
    fn new(result: CaseResult, raw: &[RawResult]) -> Self {
        let (case, write_bytes) = (result.case, result.case.write_bytes());
        let raw = raw.iter().find(|raw| raw.call_bytes == write_bytes).expect("each write size was measured");
        let rounds_per_second = result.sync.bytes as f64 / case.round_bytes() as f64 / result.sync.seconds;
        let share_of = |limit: &Measurement| {
            let share = rounds_per_second * case.round_disk_bytes() as f64 / (limit.bytes as f64 / limit.seconds);
            (share * 1e3).round() / 1e3
        };
        let (share_of_write_new, share_of_write_recycled) = (share_of(&raw.write_new), share_of(&raw.write_recycled));
        Self { result, write_bytes, share_of_write_new, share_of_write_recycled }
    }
}

impl Report {
    pub fn new(options: &Options, elapsed: Duration, results: Vec<CaseResult>, raw: Vec<RawResult>) -> Self {
        Self {
            benchmark: "storage",
            format_version: 1,
            directory: options.dir.display().to_string(),
            raft: options.raft,
            journal_bytes: store::journal_bytes(),
            max_bytes: options.max_bytes,
            duration_seconds: options.duration.as_secs_f64(),
            elapsed_seconds: elapsed.as_secs_f64(),
            cases: results.into_iter().map(|result| ComparedCase::new(result, &raw)).collect(),
            raw,
        }
    }

    fn engine_table(&self, pick: fn(&CaseResult) -> &Measurement) -> Table {
        let mut table = Table::new(headings("entry × batch", "entries/s"));
        self.cases.iter().for_each(|case| table.row(cells(&case.result.case, pick(&case.result))));
        table
    }

    fn sync_table(&self) -> Table {
        let mut table = Table::new(headings("entry × batch", "entries/s").chain(["write", "of new", "of recycled"]));
        for ComparedCase { result, write_bytes, share_of_write_new, share_of_write_recycled } in &self.cases {
            let shares = [share_of_write_new, share_of_write_recycled].map(|share| format!("{:.0}%", share * 100.0));
            table.row(cells(&result.case, &result.sync).chain([format_bytes(*write_bytes)]).chain(shares));
        }
        table
    }

    fn raw_table(&self) -> Table {
        let mut table = Table::new(headings("call", "calls/s"));
        for RawResult { call_bytes, write_new, write_recycled, read } in &self.raw {
            for (name, measurement) in [("write, new", write_new), ("write, recycled", write_recycled), ("read", read)]
            {
                table.row(cells(&format!("{} {name}", format_bytes(*call_bytes)), measurement));
            }
        }
        table
    }
}

fn headings(label: &'static str, rate: &'static str) -> impl Iterator<Item = &'static str> {
    [label, rate, "MB/s"].into_iter().chain(Percentiles::HEADINGS)
}

fn cells(label: &dyn fmt::Display, measurement: &Measurement) -> impl Iterator<Item = String> {
    let rate = format_count(measurement.per_second.round() as u64);
    let latencies = measurement.latency.as_ref().map(Percentiles::cells).unwrap_or_default();
    [label.to_string(), rate, format!("{:.2}", measurement.megabytes_per_second)].into_iter().chain(latencies)
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let raw_title = "Raw disk: direct calls, one at a time, every write synced";
        if self.cases.is_empty() {
            return write!(out, "{raw_title}\n{}", self.raw_table());
        }
        let logs = if self.raft { "Raft logs" } else { "unreplicated logs" };
        writeln!(out, "One shard with {logs} in {}, {:.1} s", self.directory, self.elapsed_seconds)?;
        for (title, table) in [
            ("Append: handing a batch over, without waiting for the disk", self.engine_table(|case| &case.append)),
            ("Sync: from the append until the batch is on disk, and the share of the raw disk", self.sync_table()),
            (
                "Read: from the disk, verified; the latencies are waits for a block",
                self.engine_table(|case| &case.read),
            ),
            (raw_title, self.raw_table()),
        ] {
            write!(out, "\n{title}\n{table}")?;
        }
        Ok(())
    }
}
