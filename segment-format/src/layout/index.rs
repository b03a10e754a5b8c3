//! Where a log's items are in a segment: runs, which checkpoints list, and their spans, which the segment holds.

use std::ops::Range;

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

use super::file::FileId;

const SPAN_BYTES: usize = 24;

/// One log's items in one segment. A log's runs are in order and do not overlap.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub segment: FileId,
    /// From its first item to its last; those released before it was written are not in it.
    pub numbers: Range<u64>,
    pub items: u64,
    /// The items' size before compression.
    pub bytes: u64,
    pub first_time_ms: u64,
    /// The frames that hold it.
    pub extent: Range<u32>,
    /// The frame that lists its spans. A run of one span has none.
    pub index: Option<Range<u32>>,
}

/// Forgets items from `number` on, which a truncation has made void.
pub fn clip_end(runs: &mut Vec<Run>, number: u64) {
    runs.truncate(runs.partition_point(|run| run.numbers.start < number));
    if let Some(run) = runs.last_mut() {
        run.numbers.end = run.numbers.end.min(number);
    }
}

/// Takes `numbers` out of the runs, splitting one that reaches past both ends.
fn cut(runs: &mut Vec<Run>, numbers: &Range<u64>) -> usize {
    let start = runs.partition_point(|run| run.numbers.end <= numbers.start);
    let end = runs.partition_point(|run| run.numbers.start < numbers.end).max(start);
    let before = runs[start..end].first().map(|run| Run { numbers: run.numbers.start..numbers.start, ..run.clone() });
    let after = runs[start..end].last().map(|run| Run { numbers: numbers.end..run.numbers.end, ..run.clone() });
    let [before, after] = [before, after].map(|run| run.filter(|run| !run.numbers.is_empty()));
    let gap = start + usize::from(before.is_some());
    runs.splice(start..end, before.into_iter().chain(after));
    gap
}

/// Adds `run`, which takes its numbers from any run that had them.
pub fn overlay(runs: &mut Vec<Run>, run: Run) {
    if !run.numbers.is_empty() {
        let gap = cut(runs, &run.numbers);
        runs.insert(gap, run);
    }
}

/// Adds the parts of `run` that no other run has.
pub fn underlay(runs: &mut Vec<Run>, run: Run) {
    let (numbers, mut parts) = (run.numbers.clone(), vec![run]);
    overlapping(runs, &numbers).for_each(|other| _ = cut(&mut parts, &other.numbers));
    parts.into_iter().for_each(|part| overlay(runs, part));
}

pub fn overlapping<'a>(runs: &'a [Run], numbers: &Range<u64>) -> impl Iterator<Item = &'a Run> + use<'a> {
    let (start, end) = (runs.partition_point(|run| run.numbers.end <= numbers.start), numbers.end);
    runs[start..].iter().take_while(move |run| run.numbers.start < end)
}

/// Consecutive frames that are read together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    /// The first of the run's items in these frames, and its time.
    pub first: u64,
    pub time_ms: u64,
    pub extent: Range<u32>,
}

pub fn encode_spans(spans: &[Span]) -> Vec<u8> {
    let mut payload = Vec::with_capacity(spans.len() * SPAN_BYTES);
    for span in spans {
        payload.put_u64_le(span.first);
        payload.put_u64_le(span.time_ms);
        payload.put_u32_le(span.extent.start);
        payload.put_u32_le(span.extent.end);
    }
    payload
}

pub fn decode_spans(payload: &[u8]) -> Vec<Span> {
    let decode = |mut fields: &[u8]| Span {
        first: fields.get_u64_le(),
        time_ms: fields.get_u64_le(),
        extent: fields.get_u32_le()..fields.get_u32_le(),
    };
    payload.chunks_exact(SPAN_BYTES).map(decode).collect()
}
