//! Opening a store: replay its journal, act on any damage, tidy up, and start a new journal file.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use segment_format::layout::checkpoint::{Checkpoint, LogState, SealedJournal};
use segment_format::layout::entry::{Entry, EntryKind, Position};
use segment_format::layout::file::{CHECKPOINT_NAMES, FileError, FileHeader, FileId};
use segment_format::layout::replay::{Damage, Harm, Replay, Replayed};

use super::cache::Cache;
use super::files::{read_extent, read_if_present};
use super::journal::{Files, Journal, JournalFile};
use super::space::{RESERVE_NAME, prepare_journal_file};
use super::{Store, StoreOptions, checkpoint};
use crate::error::{IoContext, StoreError};
use crate::log::LogCore;
use crate::seam::{self, Access};

impl Store {
    pub async fn open(folder: PathBuf, options: StoreOptions) -> Result<Rc<Self>, StoreError> {
        let (mut checkpoint, better_copy) = read_checkpoint(&folder).await?;
        let files = settle_names(&folder, &checkpoint).await?;
        let next_file = files.last().map_or(0, |last| last.0 + 1).max(checkpoint.next_file);
        let logs = std::mem::take(&mut checkpoint.logs);
        let (mut replayed, mut journals) = replay(&folder, Checkpoint { logs, ..checkpoint.clone() }, &files).await?;
        if options.is_irreplaceable
            && let Some(damage) = replayed.damage.first()
        {
            let place =
                damage.place.as_ref().map(|(file, bytes)| format!("{}, byte {}: ", file.journal_name(), bytes.start));
            let (folder, place) = (folder.display(), place.unwrap_or_default());
            return Err(StoreError::Damaged(format!("{folder}: {place}both copies of a metadata change are damaged")));
        }
        for (file, bytes) in &replayed.repaired {
            let path = folder.join(file.journal_name());
            tracing::warn!("{}, byte {}: damaged, but a second copy stands in", path.display(), bytes.start);
        }
        let has_lost_writes = replayed.damage.iter().any(|damage| matches!(damage.harm, Harm::Writes { .. }));
        if has_lost_writes {
            replayed.logs.values_mut().for_each(|log| cast_doubt(&mut log.state));
        }

        let take =
            |sealed: &SealedJournal| journals.remove(&sealed.file).map(|file| JournalFile { end: sealed.end, ..file });
        let sealed: VecDeque<JournalFile> = replayed.journals.iter().filter_map(take).collect();
        // A write that the last process never saw end may be readable and still not be on disk.
        if let Some(last) = sealed.back() {
            last.handle.sync().await.during("sync", &folder.join(last.id.journal_name()))?;
        }
        // Each start writes to a new file, so nothing beyond a torn write can ever be taken for its successor.
        let id = FileId(next_file.next_multiple_of(2));
        // The last run's spare costs no space, which matters on a full disk.
        let is_spare =
            |file: &JournalFile| file.id != checkpoint.open_from && file.bytes > 0 && replayed.damage.is_empty();
        let spare = journals.last_entry().filter(|last| is_spare(last.get())).map(|spare| spare.remove());
        let bytes = spare.as_ref().map_or(options.journal_file_bytes(), |spare| spare.bytes);
        let active = match prepare_journal_file(&folder, id, checkpoint.salt, bytes, spare).await {
            Err(error) if error.is_out_of_space() => {
                let _ = seam::disk().remove(&folder.join(RESERVE_NAME)).await;
                prepare_journal_file(&folder, id, checkpoint.salt, options.small_journal_file_bytes(), None).await?
            }
            prepared => prepared?,
        };

        let logs = replayed.logs.into_iter().map(|(log_id, log)| {
            let core = LogCore::new(log.state, log.blocks);
            let mut data = core.data.borrow_mut();
            data.last_file_with_voids = Some(id).filter(|_| log.has_void_blocks);
            data.commit_end =
                log.committed.and_then(|at| data.agreed_with(at)).map_or(0, |last| last.position.index + 1);
            drop(data);
            (log_id, core)
        });
        let store = Rc::new(Self {
            folder,
            salt: checkpoint.salt,
            term: checkpoint.term + 1,
            next_file: Cell::new(id.0 + 1),
            journal: Journal::new(
                Files { sealed, active, spare: None },
                replayed.last_sequence,
                options.journal_file_bytes(),
            ),
            cache: Cache::new(options.cache_bytes).into(),
            options,
            logs: RefCell::new(logs.collect()),
            segments: RefCell::new(checkpoint.segments.iter().map(|segment| (segment.file, *segment)).collect()),
            reads: RefCell::default(),
            large_read: Default::default(),
            checkpoints: checkpoint::Writer { serial: checkpoint.serial, better_copy, served: 0 }.into(),
            checkpoints_asked_for: Cell::new(0),
            is_starved: Cell::new(false),
            waiting_for_room: RefCell::default(),
            upkeep: Default::default(),
            has_lost_writes: has_lost_writes || checkpoint.has_lost_writes,
            figures: RefCell::default(),
            awake_groups: Cell::new(0),
            repairs: Default::default(),
        });
        for damage in replayed.damage {
            store.report_replay_damage(damage).await;
        }
        if let Err(error) = store.checkpoint().await {
            if !error.is_out_of_space() {
                return Err(error);
            }
            store.starve(&error).await;
            store.checkpoint().await?;
        }
        seam::spawn(store.clone().write_journal());
        seam::spawn(store.clone().keep_journal_going(journals.into_values().collect()));
        seam::spawn(store.clone().tend_segments());
        Ok(store)
    }

    async fn report_replay_damage(&self, damage: Damage) {
        let place = damage.place.map(|(file, extent)| (self.journal_path(file), extent));
        let log = |id| self.logs.borrow().get(&id).cloned();
        match damage.harm {
            Harm::Items { log: id, numbers } => {
                if let Some(log) = log(id) {
                    self.lose_items(&log, numbers, place).await;
                }
            }
            Harm::Entry { log: id, index } => {
                let label = log(id).map(|log| log.data.borrow().state.label.clone()).unwrap_or_default();
                if log(id).is_some_and(|log| self.is_shared(&log)) {
                    return tracing::warn!("entry {index} of {label} is damaged; it will be fetched from a replica");
                }
                let what = format!("entry {index} of {label} is damaged; messages that it settled may come again");
                self.report_loss(&format!("log{}-entry{index}", id.0), &what, place).await;
            }
            Harm::Writes { count } => {
                let what = format!(
                    "{count} synced journal writes are missing; any queue in this store that has no other replica \
                     may have lost messages"
                );
                self.report_loss("writes", &what, place).await;
            }
        }
    }
}

async fn read_checkpoint(folder: &Path) -> Result<(Checkpoint, usize), StoreError> {
    let paths = CHECKPOINT_NAMES.map(|name| folder.join(name));
    let (first, second) = (read_if_present(&paths[0]).await?, read_if_present(&paths[1]).await?);
    Checkpoint::newest([&first, &second]).map_err(|(cause, copy)| match cause {
        FileError::Newer(_) => StoreError::File { path: paths[copy].clone(), cause },
        _ => StoreError::Damaged(format!("{} and its copy are missing or damaged: {cause}", paths[0].display())),
    })
}

/// Undoes what a crash interrupted: gives each file the name of its role, and removes those that have none.
async fn settle_names(folder: &Path, checkpoint: &Checkpoint) -> Result<Vec<FileId>, StoreError> {
    let disk = seam::disk();
    let mut files = Vec::new();
    for name in disk.list(folder).during("list", folder)? {
        let Some(file) = FileId::from_name(&name) else { continue };
        let path = folder.join(&name);
        let right_name = if checkpoint.segments.binary_search_by_key(&file, |segment| segment.file).is_ok() {
            file.segment_name()
        } else if checkpoint.journal_end(file).is_some() {
            file.journal_name()
        } else {
            disk.remove(&path).await.during("remove", &path)?;
            continue;
        };
        if name != right_name {
            disk.rename(&path, &folder.join(right_name)).await.during("rename", &path)?;
        }
        files.push(file);
    }
    Ok(files)
}

async fn replay(
    folder: &Path,
    checkpoint: Checkpoint,
    files: &[FileId],
) -> Result<(Replayed, BTreeMap<FileId, JournalFile>), StoreError> {
    let ends: Vec<_> = files.iter().rev().filter_map(|&id| Some((id, checkpoint.journal_end(id)?))).collect();
    let (mut replay, mut journals) = (Replay::new(checkpoint), BTreeMap::new());
    for (id, end) in ends {
        let path = folder.join(id.journal_name());
        let handle = seam::disk().open(&path, Access::Write).await.during("open", &path)?;
        let contents = read_extent(&*handle, 0..end).await.during("read", &path)?;
        if let Err(cause @ FileError::Newer(_)) = FileHeader::decode(contents.window().bytes) {
            return Err(StoreError::File { path, cause });
        }
        replay.read_older_file(id, contents.window().bytes);
        journals.insert(id, JournalFile { id, bytes: handle.length().during("measure", &path)?, handle, end: 0 });
    }
    Ok((replay.finish(), journals))
}

/// The log's last entries may be among writes whose owners cannot be told. A stand-in tells its owner so.
fn cast_doubt(log: &mut LogState) {
    log.is_in_doubt = true;
    if let Some(last) = log.last() {
        let next_item = log.tail.last().map_or(log.next_item, |entry| entry.items.end);
        let position = Position { index: last.index + 1, ..last };
        log.tail.push(Entry { position, kind: EntryKind::Lost, items: next_item..next_item, ..Entry::default() });
    }
}
