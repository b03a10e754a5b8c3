//! Going through the live items of some segments: to measure them, to sample them, or to move them to a new one.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use segment_format::layout::block::Block;
use segment_format::layout::file::FileId;
use segment_format::layout::frame::compressed;
use segment_format::layout::index::{Run, clip_end, underlay};

use super::Store;
use super::segment_reader::{SegmentReader, Stretch};
use super::segment_writer::{SPAN_BYTES, SegmentWriter};
use crate::error::StoreError;
use crate::log::LogCore;

/// Runs that are neighbours in their log, and so become one.
type Group = (Rc<LogCore>, Vec<Run>);

impl Store {
    pub(super) async fn sample_compresses(&self, sources: &BTreeSet<FileId>) -> Result<bool, StoreError> {
        let (mut readers, mut sample) = (BTreeMap::new(), Vec::new());
        let mut runs: Vec<_> = self.groups(sources).into_iter().map(|(log, runs)| (log, runs[0].clone())).collect();
        runs.sort_by_key(|(_, run)| run.bytes);
        while let Some((log, run)) = runs.pop().filter(|_| sample.len() < SPAN_BYTES) {
            let reader = self.reader(&mut readers, run.segment).await?;
            let from = log.data.borrow().next_live(run.numbers.start).filter(|from| run.numbers.contains(from));
            let stretch = Stretch::at(from.unwrap_or(run.numbers.start), &run, &reader.spans(log.id, &run).await?);
            for block in reader.read(&log, &run, &stretch).await? {
                sample.extend_from_slice(&block.payload[..block.payload.len().min(SPAN_BYTES)]);
            }
        }
        Ok(compressed(&sample[..sample.len().min(SPAN_BYTES)]).is_some())
    }

    pub(super) fn groups(&self, sources: &BTreeSet<FileId>) -> Vec<Group> {
        let mut groups = Vec::new();
        for log in self.logs.borrow().values() {
            let data = log.data.borrow();
            let neighbours = data.state.runs.split(|run| !sources.contains(&run.segment));
            groups.extend(neighbours.filter(|runs| !runs.is_empty()).map(|runs| (log.clone(), runs.to_vec())));
        }
        groups
    }

    async fn reader<'a, 'b>(
        &'a self,
        readers: &'b mut BTreeMap<FileId, SegmentReader<'a>>,
        segment: FileId,
    ) -> Result<&'b mut SegmentReader<'a>, StoreError> {
        Ok(match readers.entry(segment) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(slot) => slot.insert(SegmentReader::open(self, segment).await?),
        })
    }

    async fn visit_live_blocks<'a>(
        &'a self,
        (log, runs): &Group,
        readers: &mut BTreeMap<FileId, SegmentReader<'a>>,
        mut visit: impl AsyncFnMut(Vec<Block>) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let needed = log.data.borrow().needed();
        for run in runs {
            let reader = self.reader(readers, run.segment).await?;
            let spans = reader.spans(log.id, run).await?;
            let mut from = run.numbers.start;
            while from < run.numbers.end {
                let stretch = Stretch::at(from, run, &spans);
                if needed.range_cardinality(stretch.numbers.clone()) > 0 {
                    for block in reader.read(log, run, &stretch).await? {
                        visit(block.live_parts(&needed)).await?;
                    }
                }
                from = stretch.numbers.end.max(from + 1);
            }
        }
        Ok(())
    }

    pub(super) async fn measure_live_bytes(&self, sources: &BTreeSet<FileId>) -> Result<u64, StoreError> {
        let (mut readers, mut bytes) = (BTreeMap::new(), 0);
        for group in self.groups(sources) {
            let count = async |blocks: Vec<Block>| {
                bytes += blocks.iter().map(|block| block.payload.len() as u64).sum::<u64>();
                Ok(())
            };
            self.visit_live_blocks(&group, &mut readers, count).await?;
        }
        Ok(bytes)
    }

    /// The next survey finds the sources without runs, and has them removed.
    pub(super) async fn rewrite(&self, sources: &BTreeSet<FileId>, compresses: bool) -> Result<(), StoreError> {
        let groups = self.groups(sources);
        let mut readers = BTreeMap::new();
        let fill = async |writer: &mut SegmentWriter| {
            for group in &groups {
                writer.begin_run(&group.0);
                self.visit_live_blocks(group, &mut readers, async |blocks| writer.push(blocks).await).await?;
            }
            Ok(())
        };
        let segment = SegmentWriter::write(self, compresses, fill).await?;

        self.figures.borrow_mut().compactions += 1;
        self.figures.borrow_mut().compaction_written_bytes += segment.info.file_bytes;
        self.segments.borrow_mut().insert(segment.info.file, segment.info);
        let mut new_runs = segment.runs.into_iter().peekable();
        for group in groups.chunk_by(|(left, _), (right, _)| left.id == right.id) {
            let log = &group[0].0;
            let runs = &mut log.data.borrow_mut().state.runs;
            // A truncation may have shortened the last of the old runs meanwhile.
            let old = runs.extract_if(.., |run| sources.contains(&run.segment));
            let end = old.last().map_or(0, |run| run.numbers.end);
            let mut new: Vec<Run> =
                std::iter::from_fn(|| new_runs.next_if(|(id, _)| *id == log.id)).map(|(_, run)| run).collect();
            clip_end(&mut new, end);
            // What was repaired meanwhile is in no source.
            new.into_iter().for_each(|run| underlay(runs, run));
        }
        Ok(())
    }
}
