//! Keeping a file ready for the journal, within its budget and on a full disk.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use segment_format::layout::DISK_BLOCK_BYTES;
use segment_format::layout::file::{FileHeader, FileId, FileKind};

use super::Store;
use super::journal::JournalFile;
use crate::error::{IoContext, StoreError};
use crate::log::LogCore;
use crate::seam::{self, Access, AlignedBytes};

pub const RESERVE_NAME: &str = "reserve";
/// An idle store empties its journal, which shortens the next start.
const RETIRE_WHEN_IDLE_FOR: Duration = Duration::from_secs(10);
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// Makes journal file `id`, out of `recycled` if given: overwriting a file costs less than filling a new one.
pub async fn prepare_journal_file(
    folder: &Path,
    id: FileId,
    salt: u64,
    bytes: u64,
    recycled: Option<JournalFile>,
) -> Result<JournalFile, StoreError> {
    let (disk, path) = (seam::disk(), folder.join(id.journal_name()));
    let prepare = async {
        let handle = match recycled {
            Some(old) => disk.rename(&folder.join(old.id.journal_name()), &path).await.map(|()| old.handle)?,
            None => disk.open(&path, Access::Write).await?,
        };
        handle.allocate(bytes).await?;
        handle.write_at(0, AlignedBytes::padded(&FileHeader::new(FileKind::Journal, id.stamp(salt)).encode())).await?;
        disk.sync_folder(folder).await?;
        Ok(JournalFile { id, handle, bytes, end: DISK_BLOCK_BYTES as u32 })
    };
    let prepared = prepare.await.during("prepare", &path);
    if prepared.is_err() {
        let _ = disk.remove(&path).await;
    }
    prepared
}

struct Upkeep {
    /// Files that memory has let go of and the checkpoint on disk has not.
    retired: Vec<JournalFile>,
    needs_checkpoint: bool,
    has_reserve: bool,
}

impl Store {
    pub(super) async fn keep_journal_going(self: Rc<Self>, unused: Vec<JournalFile>) {
        let mut upkeep = Upkeep { retired: unused, needs_checkpoint: false, has_reserve: false };
        loop {
            match self.do_most_urgent(&mut upkeep).await {
                Ok(true) => {}
                Ok(false) => {
                    let spare_is_taken = || self.journal.files.borrow().spare.is_none().then_some(());
                    let taken = self.upkeep.until(spare_is_taken);
                    seam::timeout_at(seam::now() + LOOK_AGAIN_AFTER, taken).await;
                }
                Err(error) if error.is_out_of_space() && !self.is_starved() => self.starve(&error).await,
                Err(error) => {
                    if !error.is_out_of_space() {
                        tracing::error!("{error}; will try again");
                    }
                    seam::sleep(LOOK_AGAIN_AFTER).await;
                }
            }
        }
    }

    /// Returns whether there was anything to do.
    async fn do_most_urgent(&self, upkeep: &mut Upkeep) -> Result<bool, StoreError> {
        let (oldest, sealed, needs_spare) = {
            let files = self.journal.files.borrow();
            (files.sealed.front().cloned(), files.sealed.len(), files.spare.is_none())
        };
        let is_due = |file: &JournalFile| {
            let is_at_budget = sealed + 2 > self.options.max_journal_files();
            self.is_starved()
                || self.journal.idle_for() >= RETIRE_WHEN_IDLE_FOR
                || is_at_budget
                || needs_spare && !self.holds_live_blocks(file.id)
        };
        if upkeep.needs_checkpoint {
            self.checkpoint().await?;
            upkeep.needs_checkpoint = false;
        } else if let Some(file) = upkeep.retired.pop() {
            if needs_spare && file.bytes == self.spare_bytes() {
                self.prepare_spare(Some(file)).await?;
            } else {
                let path = self.journal_path(file.id);
                drop(file);
                self.remove_file(&path).await?;
            }
        } else if let Some(file) = oldest.filter(is_due) {
            upkeep.retired.extend(self.retire(file).await?);
            upkeep.needs_checkpoint = true;
        } else if needs_spare {
            self.prepare_spare(None).await?;
        } else if !upkeep.has_reserve || self.is_starved() {
            upkeep.has_reserve = self.restore_reserve().await?;
            return Ok(false);
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn spare_bytes(&self) -> u64 {
        if self.is_starved() { self.options.small_journal_file_bytes() } else { self.options.journal_file_bytes() }
    }

    async fn prepare_spare(&self, recycled: Option<JournalFile>) -> Result<(), StoreError> {
        let (id, bytes) = (self.new_file_id(true), self.spare_bytes());
        let spare = prepare_journal_file(&self.folder, id, self.salt, bytes, recycled).await?;
        self.journal.files.borrow_mut().spare = Some(spare);
        self.journal.writer.wake();
        Ok(())
    }

    pub(super) async fn remove_file(&self, path: &Path) -> Result<(), StoreError> {
        match seam::disk().remove(path).await.during("remove", path) {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    fn has_room(&self) -> bool {
        !self.is_starved() && !self.journal.is_congested()
    }

    /// Whether new items may be appended. If not, `log` is notified when they may.
    pub(crate) fn has_room_for(&self, log: &Rc<LogCore>) -> bool {
        let has_room = self.has_room();
        if !has_room && !std::mem::replace(&mut log.data.borrow_mut().waits_for_room, true) {
            self.waiting_for_room.borrow_mut().push(log.clone());
        }
        has_room
    }

    pub(super) fn offer_room(&self) {
        if self.has_room() {
            for log in self.waiting_for_room.take() {
                log.data.borrow_mut().waits_for_room = false;
                log.notify();
            }
        }
    }

    /// Gives up the reserve, so that releases, deletes and retiring go on while new items wait.
    pub(super) async fn starve(&self, cause: &StoreError) {
        if !self.is_starved.replace(true) {
            tracing::warn!("{cause}; publishers are blocked until there is room again");
            (self.options.on_starved)(true);
        }
        if let Err(error) = self.remove_file(&self.folder.join(RESERVE_NAME)).await {
            tracing::error!("{error}");
        }
    }

    async fn restore_reserve(&self) -> Result<bool, StoreError> {
        let (disk, path) = (seam::disk(), self.folder.join(RESERVE_NAME));
        // Enough for what is staged already, and then to retire one journal file whose items are all live.
        let bytes = self.options.journal_file_bytes() / 8 * 17;
        if self.is_starved() && disk.free_bytes(&self.folder).during("measure", &self.folder)? < bytes / 2 * 3 {
            return Ok(false);
        }
        let allocated = async { disk.open(&path, Access::Write).await?.allocate(bytes).await }.await;
        if allocated.is_err() {
            self.remove_file(&path).await?;
        }
        allocated.during("allocate", &path)?;
        if self.is_starved.replace(false) {
            tracing::info!("{} has room again", self.folder.display());
            (self.options.on_starved)(false);
            self.offer_room();
        }
        Ok(true)
    }
}
