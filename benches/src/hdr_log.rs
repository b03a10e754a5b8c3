//! The HdrHistogram interval log, which HistogramLogAnalyzer and its kin read.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};

use crate::latency::Latencies;

pub struct HdrLog {
    file: File,
    path: PathBuf,
    serializer: V2DeflateSerializer,
}

impl HdrLog {
    /// Separate from [`Self::begin`], so that a bad path fails before any set-up is done.
    pub fn create(path: &Path) -> Result<Self> {
        let file = File::create(path).with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Self { file, path: path.to_owned(), serializer: V2DeflateSerializer::new() })
    }

    /// Writes the header. Intervals count from `start`.
    pub fn begin(&mut self, start: SystemTime) -> Result<()> {
        let mut header = Vec::new();
        IntervalLogWriterBuilder::new()
            .add_comment("[Histogram log format version 1.3]")
            .add_comment("Values are in nanoseconds.")
            .with_start_time(start)
            .with_base_time(start)
            .begin_log_with(&mut header, &mut self.serializer)?;
        self.append(&header)
    }

    /// Writes one line, unless `latencies` is empty. A tag holds no comma or white space.
    pub fn write(&mut self, tag: &str, interval: Range<Duration>, latencies: &Latencies) -> Result<()> {
        if latencies.histogram().is_empty() {
            return Ok(());
        }
        let tag = Tag::new(tag).with_context(|| format!("`{tag}` cannot be a histogram's tag"))?;
        let mut line = Vec::new();
        // The crate's writer borrows its file, so each line gets a new one; given no settings it adds no header.
        IntervalLogWriterBuilder::new().begin_log_with(&mut line, &mut self.serializer)?.write_histogram(
            latencies.histogram(),
            interval.start,
            interval.end.saturating_sub(interval.start),
            Some(tag),
        )?;
        self.append(&line)
    }

    fn append(&mut self, lines: &[u8]) -> Result<()> {
        self.file.write_all(lines).with_context(|| format!("cannot write {}", self.path.display()))
    }
}

#[cfg(test)]
mod tests {
    use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};

    use super::*;

    #[test]
    fn the_log_reads_back_with_its_tags_and_times() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let second = Duration::from_secs(1);
        let mut latencies = Latencies::default();
        latencies.record_ns(1500);
        let mut log = HdrLog::create(file.path()).unwrap();
        log.begin(SystemTime::UNIX_EPOCH + 100 * second).unwrap();
        log.write("empty", second..3 * second, &Latencies::default()).unwrap();
        log.write("confirm", second..3 * second, &latencies).unwrap();

        let text = std::fs::read(file.path()).unwrap();
        let entries: Vec<_> = IntervalLogIterator::new(&text).map(Result::unwrap).collect();
        let [LogEntry::StartTime(start), LogEntry::BaseTime(_), LogEntry::Interval(line)] = &entries[..] else {
            panic!("{entries:?}")
        };
        assert_eq!((*start, line.start_timestamp(), line.duration()), (100 * second, second, 2 * second));
        assert_eq!((line.tag(), line.max()), (Tag::new("confirm"), 1500.0));
        assert!(line.encoded_histogram().starts_with("HISTF"), "Java's readers take only the deflated form");
    }
}
