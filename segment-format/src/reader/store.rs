//! A store: the journal, segments and checkpoint that one shard's logs share.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use super::data_file::DataFile;
use super::snapshot::{LogView, Snapshot};
use super::{Error, Finding, FindingKind, Inspection, Items, Selection, census, documents, inspect};
use crate::layout::LogId;
use crate::layout::checkpoint::{Checkpoint, Label};
use crate::layout::file::FileId;

/// Whose a log is. The texts are empty if only the log's blocks have survived.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogName {
    /// Never reused: a queue that is deleted and declared again gets another.
    pub id: u64,
    /// `classic`, `quorum`, `stream` or `metadata`; later releases may add more.
    pub kind: String,
    pub vhost: String,
    pub queue: String,
}

impl fmt::Display for LogName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.kind.is_empty() {
            return write!(f, "log {}", self.id);
        }
        Label { kind: self.kind.escape_debug().to_string(), vhost: self.vhost.clone(), name: self.queue.clone() }.fmt(f)
    }
}

/// A log, as far as the indexes tell.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Log {
    pub name: LogName,
    /// Those that a restart would find: stored, and not released.
    pub live_items: u64,
    /// The first and the last live item.
    pub live_offsets: Option<RangeInclusive<u64>>,
    /// The offset after the last that is on disk.
    pub next_offset: u64,
    /// Before compression. An estimate, which takes neighbouring items to be of one size.
    pub live_bytes: u64,
}

/// One store as it was when it was opened. It keeps the store's files open, and so their space in use.
pub struct Store {
    path: PathBuf,
    pub(super) scope: Scope,
    pub(super) snapshot: Snapshot,
    /// Every block that the files hold, once someone has asked for more than the checkpoint lists.
    pub(super) census: Option<BTreeMap<LogId, LogView>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    Folder,
    File(FileId),
    Checkpoint,
}

impl Scope {
    pub fn includes(self, file: FileId) -> bool {
        self == Self::Folder || self == Self::File(file)
    }
}

impl Store {
    pub(super) fn of_folder(path: &Path) -> Result<Self, Error> {
        Self::new(path, Scope::Folder, Snapshot::take(path)?)
    }

    pub(super) fn of_file(path: &Path) -> Result<Self, Error> {
        let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        let id = path.file_name().and_then(|name| FileId::from_name(name.to_str()?));
        if let Some(id) = id.filter(|_| documents::checkpoint_paths(folder).iter().any(|path| path.exists())) {
            return Self::new(path, Scope::File(id), Snapshot::take(folder)?);
        }
        let id = id.unwrap_or_default();
        let file = DataFile::open(path, path.extension().is_some_and(|extension| extension == "seg"))?;
        let files = file.map(|file| (id, file)).into_iter().collect();
        Self::new(path, Scope::File(id), Snapshot { folder: folder.to_owned(), files, ..Snapshot::default() })
    }

    pub(super) fn of_checkpoint(path: &Path) -> Result<Self, Error> {
        let mut snapshot = Snapshot::default();
        if let Ok(mut checkpoint) = documents::read(Checkpoint::decode, path)? {
            snapshot.logs = checkpoint.logs.drain(..).map(|log| (log.id, LogView::new(log, Vec::new()))).collect();
            snapshot.checkpoint = Some(checkpoint);
        }
        Self::new(path, Scope::Checkpoint, snapshot)
    }

    fn new(path: &Path, scope: Scope, mut snapshot: Snapshot) -> Result<Self, Error> {
        if snapshot.checkpoint.is_none() {
            snapshot.salt = census::guess_salt(&snapshot)?;
            snapshot.logs = census::take(&snapshot, |file| scope.includes(file))?;
        } else if let Scope::File(file) = scope {
            snapshot.keep_only(file);
        }
        Ok(Self { path: path.to_owned(), scope, snapshot, census: None })
    }

    /// The store's folder, or the one file that was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether a checkpoint says what is live. Without one, items that were released long ago may count as live,
    /// and logs may have lost their names.
    pub fn has_checkpoint(&self) -> bool {
        self.snapshot.checkpoint.is_some()
    }

    /// Whether this is a checkpoint by itself, which knows of items but holds none.
    pub fn is_only_a_checkpoint(&self) -> bool {
        self.scope == Scope::Checkpoint
    }

    /// In order of id. Reads nothing more.
    pub fn logs(&self) -> Vec<Log> {
        let describe = |(&id, log): (&LogId, &LogView)| {
            let runs = log.runs.iter().map(|run| (run.numbers.clone(), run.items, run.bytes));
            let blocks = log.blocks.iter().map(|b| (b.header.numbers(), b.header.count.into(), b.payload.len() as u64));
            let shares = runs.chain(blocks).map(|(numbers, items, bytes)| {
                let live = log.live.range_cardinality(numbers).min(items);
                (u128::from(bytes) * u128::from(live) / u128::from(items.max(1))) as u64
            });
            Log {
                name: self.snapshot.name_of(id),
                live_items: log.live.len(),
                live_offsets: log.live.min().zip(log.live.max()).map(|(first, last)| first..=last),
                next_offset: log.next_item,
                live_bytes: shares.fold(0, u64::saturating_add),
            }
        };
        self.snapshot.logs.iter().map(describe).collect()
    }

    /// What opening the store brought to light: damage to its journal, or the lack of a checkpoint.
    pub fn findings(&self) -> Vec<Finding> {
        let mut findings = self.snapshot.findings();
        match self.scope {
            Scope::File(file) => findings.retain(|finding| finding.path == self.snapshot.path_of(file)),
            _ if self.has_checkpoint() => {}
            _ => findings.push(Finding::new(FindingKind::LostDocument, &self.path, None, "no readable checkpoint")),
        }
        findings
    }

    /// Reads every file and checks every payload. The findings include those of [`Store::findings`].
    pub fn inspect(&self) -> Result<Inspection, Error> {
        inspect::inspect(self)
    }

    /// The items of the log with this id, in order and once each. Its commands are never given out.
    pub fn items(&mut self, log: u64, selection: &Selection) -> Result<Items<'_>, Error> {
        if (selection.released || selection.salvage) && self.has_checkpoint() && self.census.is_none() {
            self.census = Some(census::take(&self.snapshot, |file| self.scope.includes(file))?);
        }
        Ok(Items::new(self, LogId(log), selection.clone()))
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("path", &self.path).finish_non_exhaustive()
    }
}
