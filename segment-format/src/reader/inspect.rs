//! Reading a whole store: what each file holds, and what is damaged.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::data_file::{DataFile, FIRST_FRAME};
use super::snapshot::{REPAIRED, Snapshot, TORN_TAIL, within};
use super::store::Scope;
use super::{Error, Finding, FindingKind, Store, documents};
use crate::layout::block::{self, BlockHeader, ITEM_PREFIX_BYTES};
use crate::layout::checkpoint::Checkpoint;
use crate::layout::file::{FileId, HEADER_BYTES};
use crate::layout::record::Content;
use crate::layout::scan::{Found, Frame, Window, scan};
use crate::layout::{LogId, Numbers};

/// See [`Store::inspect`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Inspection {
    /// Without the journal files that a running node recycled before their turn.
    pub files: Vec<FileUsage>,
    pub findings: Vec<Finding>,
}

/// What a file is to its store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileRole {
    Journal,
    Segment,
    Checkpoint,
    /// Space that is held back for a full disk.
    Reserve,
    /// Still being made, or about to be recycled or removed.
    #[default]
    Unused,
}

impl FileRole {
    /// A name in snake case that never changes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Journal => "journal",
            Self::Segment => "segment",
            Self::Checkpoint => "checkpoint",
            Self::Reserve => "reserve",
            Self::Unused => "unused",
        }
    }
}

/// What one file holds. Items are measured with their four bytes of length, before compression.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileUsage {
    pub path: PathBuf,
    pub role: FileRole,
    pub file_bytes: u64,
    /// How many logs have items in it.
    pub logs: u64,
    pub live_items: u64,
    pub live_bytes: u64,
    /// Released, transient, damaged, or a leftover copy.
    pub dead_items: u64,
    pub dead_bytes: u64,
    /// All payloads, before compression.
    pub raw_payload_bytes: u64,
    /// The same, as they are on disk.
    pub stored_payload_bytes: u64,
}

pub(super) fn inspect(store: &Store) -> Result<Inspection, Error> {
    let snapshot = &store.snapshot;
    let mut inspection = Inspection { files: Vec::new(), findings: store.findings() };
    let mut claims = BTreeMap::<FileId, Vec<(LogId, Range<u64>)>>::new();
    for (&id, log) in &snapshot.logs {
        log.claims().for_each(|(file, numbers)| claims.entry(file).or_default().push((id, numbers)));
    }
    let ids: BTreeSet<FileId> = claims.keys().chain(snapshot.files.keys()).copied().collect();
    let mut ids: Vec<_> = ids.into_iter().filter(|id| store.scope.includes(*id)).collect();
    // Journal files first, before a running node recycles them.
    ids.sort_by_key(|id| snapshot.files.get(id).is_none_or(DataFile::is_mapped));
    for id in ids {
        let mut survey = Survey::new(snapshot, id, claims.remove(&id).unwrap_or_default());
        let file = snapshot.files.get(&id);
        let gaps = file.map(|file| survey.read(file)).transpose()?.unwrap_or_default();
        survey.judge_the_rest(gaps);
        if !snapshot.has_moved(id)? {
            // Replay has had the first word on the journal.
            survey.findings.retain(|new| !inspection.findings.iter().any(|known| known.overlaps(new)));
            inspection.findings.append(&mut survey.findings);
            inspection.files.extend(file.map(|_| survey.usage));
        }
    }

    let checkpoints = match store.scope {
        Scope::Folder => documents::checkpoint_paths(&snapshot.folder).to_vec(),
        Scope::Checkpoint => vec![store.path().to_owned()],
        Scope::File(_) => Vec::new(),
    };
    if store.has_checkpoint() {
        inspection.findings.extend(documents::check(Checkpoint::decode, &checkpoints)?);
    }
    inspection.files.extend(checkpoints.iter().filter_map(|path| measure(path, FileRole::Checkpoint)));
    if store.scope == Scope::Folder {
        inspection.files.extend(measure(&snapshot.folder.join("reserve"), FileRole::Reserve));
    }
    inspection.files.sort_by(|one, other| one.path.cmp(&other.path));
    let place = |finding: &Finding| (finding.path.clone(), finding.bytes.as_ref().map(|bytes| bytes.start));
    inspection.findings.sort_by_cached_key(place);
    Ok(inspection)
}

fn measure(path: &Path, role: FileRole) -> Option<FileUsage> {
    Some(FileUsage { path: path.to_owned(), role, file_bytes: fs::metadata(path).ok()?.len(), ..FileUsage::default() })
}

/// One file's inspection.
struct Survey<'a> {
    snapshot: &'a Snapshot,
    id: FileId,
    /// The live items that the file answers for, and that have not turned up yet.
    owed: BTreeMap<LogId, Numbers>,
    /// The same for the frames that index its runs.
    owed_indexes: Vec<Range<u32>>,
    tenants: BTreeSet<LogId>,
    usage: FileUsage,
    findings: Vec<Finding>,
}

impl<'a> Survey<'a> {
    fn new(snapshot: &'a Snapshot, id: FileId, claims: Vec<(LogId, Range<u64>)>) -> Self {
        let mut owed = BTreeMap::<LogId, Numbers>::new();
        for (log, numbers) in claims {
            owed.entry(log).or_default().extend(within(&snapshot.logs[&log].live, numbers));
        }
        let runs = owed.keys().flat_map(|log| &snapshot.logs[log].runs).filter(|run| run.segment == id);
        let owed_indexes = runs.filter_map(|run| run.index.clone()).collect();
        let path = snapshot.path_of(id);
        let role = match &snapshot.checkpoint {
            Some(checkpoint) if checkpoint.journal_end(id).is_some() => FileRole::Journal,
            Some(checkpoint) if checkpoint.segments.iter().any(|segment| segment.file == id) => FileRole::Segment,
            Some(_) => FileRole::Unused,
            None if path.extension().is_some_and(|extension| extension == "jnl") => FileRole::Journal,
            None => FileRole::Segment,
        };
        let usage = FileUsage { path, role, ..FileUsage::default() };
        Self { snapshot, id, owed, owed_indexes, tenants: BTreeSet::new(), usage, findings: Vec::new() }
    }

    fn report(&mut self, kind: FindingKind, bytes: Range<u32>, what: &str) {
        if self.usage.role != FileRole::Unused {
            self.findings.push(Finding::new(kind, &self.usage.path, Some(bytes), what));
        }
    }

    /// Returns the stretches in which frames are missing.
    fn read(&mut self, file: &DataFile) -> Result<Vec<Range<u32>>, Error> {
        self.usage.file_bytes = file.bytes()?;
        let (end, stamp) = (self.snapshot.end_of(self.id), self.id.stamp(self.snapshot.salt));
        // A journal file that has no writes yet may have no header yet.
        let has_header = end == 0 || file.header()?.is_ok_and(|header| header.stamp == stamp);
        let bytes = file.read(0..end)?;
        let window = Window::whole(&bytes);
        let found = scan(window, stamp, None);
        if !has_header {
            self.report(
                FindingKind::Repaired,
                0..HEADER_BYTES as u32,
                "the header is damaged; the frames do without it",
            );
        }
        // Last first: a number comes twice only after a truncation, and then the later block counts.
        for frame in found.frames.iter().rev() {
            self.check_frame(frame, window, found.synced);
        }
        self.usage.logs = self.tenants.len() as u64;
        file.release_pages();

        let extents = || found.frames.iter().map(|frame| frame.header.extent());
        let ends = [FIRST_FRAME].into_iter().chain(extents().map(|extent| extent.end));
        let gaps = ends.zip(extents()).map(|(end, next)| end..next.start);
        Ok(gaps.filter(|gap| !gap.is_empty()).collect())
    }

    fn check_frame(&mut self, frame: &Frame, window: Window<'_>, synced: u64) {
        let header = &frame.header;
        self.usage.raw_payload_bytes += u64::from(header.raw_payload_bytes);
        self.usage.stored_payload_bytes += u64::from(header.stored_payload_bytes);
        let payloads = frame.payloads(window);
        let records: Vec<Found<'_>> = payloads.records(|_| true).collect();
        if frame.from_echo || records.iter().any(|found| found.from_mirror) {
            self.report(FindingKind::Repaired, header.extent(), REPAIRED);
        }
        let is_guess = self.snapshot.checkpoint.is_none();
        let may_be_torn = is_guess && header.sequence > synced && self.usage.role == FileRole::Journal;
        for found in records.into_iter().rev() {
            let live = match &found.record.content {
                Content::Block(block) => self.count_block(block, &found),
                _ => Numbers::new(),
            };
            match &found.record.content {
                Content::Index if found.payload.is_some() => self.owed_indexes.retain(|at| at.start != header.offset),
                _ if found.payload.is_some() => {}
                _ if may_be_torn => self.report(FindingKind::TornTail, found.extent, TORN_TAIL),
                Content::Block(_) if !live.is_empty() => self.lose(found.record.log, &live, Some(found.extent)),
                Content::Entry { .. } if is_guess => {
                    self.report(FindingKind::LostEntry, found.extent, "checksum mismatch in an entry");
                }
                Content::Label
                    if self.snapshot.logs.get(&found.record.log).is_some_and(|log| log.label.kind.is_empty()) =>
                {
                    self.report(
                        FindingKind::Repaired,
                        found.extent,
                        "a log's name is damaged; the node writes it again",
                    );
                }
                Content::Index if self.owed_indexes.iter().any(|at| at.start == header.offset) => {}
                _ => self.report(FindingKind::ReleasedBytes, found.extent, "checksum mismatch in released bytes"),
            }
        }
    }

    /// Returns the block's live items.
    fn count_block(&mut self, header: &BlockHeader, found: &Found<'_>) -> Numbers {
        self.tenants.insert(found.record.log);
        let mut live = Numbers::new();
        if let Some(owed) = self.owed.get_mut(&found.record.log).filter(|_| !header.transient) {
            live.insert_range(header.numbers());
            live &= &*owed;
            owed.remove_range(header.numbers());
        }
        let items = header.numbers().zip(block::items(found.payload.unwrap_or_default()));
        let sizes = items.filter(|(number, _)| live.contains(*number)).map(|(_, item)| ITEM_PREFIX_BYTES + item.len());
        let (live_items, live_bytes) = sizes.fold((0, 0), |(items, bytes), size| (items + 1, bytes + size as u64));
        self.usage.live_items += live_items;
        self.usage.live_bytes += live_bytes;
        self.usage.dead_items += u64::from(header.count) - live_items;
        self.usage.dead_bytes += u64::from(found.record.payload_bytes) - live_bytes;
        live
    }

    fn lose(&mut self, log: LogId, numbers: &Numbers, bytes: Option<Range<u32>>) {
        self.findings.push(Finding::lost_items(&self.usage.path, bytes, self.snapshot.name_of(log), numbers));
    }

    /// Decides what the missing frames have cost.
    fn judge_the_rest(&mut self, mut gaps: Vec<Range<u32>>) {
        let (snapshot, id) = (self.snapshot, self.id);
        let exists = snapshot.files.contains_key(&id);
        let all_gaps = gaps.clone();
        for (log, mut numbers) in std::mem::take(&mut self.owed) {
            // What a journal file owes, replay has found: it can also read the next file's echo.
            for run in snapshot.logs[&log].runs.iter().filter(|run| run.segment == id) {
                let lost: Numbers = within(&numbers, run.numbers.clone()).collect();
                numbers -= &lost;
                if !lost.is_empty() {
                    let is_in_run = |gap: &Range<u32>| gap.start < run.extent.end && run.extent.start < gap.end;
                    let hull = all_gaps.iter().filter(|gap| is_in_run(gap)).cloned().reduce(|a, b| a.start..b.end);
                    gaps.retain(|gap| !is_in_run(gap));
                    self.lose(log, &lost, exists.then(|| hull.unwrap_or(run.extent.clone())));
                }
            }
        }
        for index in std::mem::take(&mut self.owed_indexes).into_iter().filter(|_| exists) {
            gaps.retain(|gap| *gap != index);
            self.report(FindingKind::Repaired, index, "an index is damaged; its run is read whole instead");
        }
        for gap in gaps {
            match self.snapshot.checkpoint {
                Some(_) => self.report(FindingKind::ReleasedBytes, gap, "frames are missing; none holds a listed item"),
                None => self.report(FindingKind::LostWrites, gap, "frames are missing, and their owners are unknown"),
            }
        }
    }
}
