//! Writing checkpoints.

use segment_format::layout::checkpoint::Checkpoint;
use segment_format::layout::file::{CHECKPOINT_NAMES, FileKind, encode_document};

use super::Store;
use super::files::write_twice;
use crate::error::StoreError;

pub struct Writer {
    pub serial: u64,
    /// The copy that is known to be whole and newest, and so is overwritten last.
    pub better_copy: usize,
    pub served: u64,
}

impl Store {
    /// Records the store as far as the journal is synced, and so never waits for it. Once this succeeds, no file
    /// that memory has let go of is needed again.
    pub(super) async fn checkpoint(&self) -> Result<(), StoreError> {
        let asked = self.checkpoints_asked_for.get() + 1;
        self.checkpoints_asked_for.set(asked);
        let mut writer = self.checkpoints.lock().await;
        // One checkpoint serves all who were waiting when it was taken.
        if writer.served >= asked {
            return Ok(());
        }
        let serves = self.checkpoints_asked_for.get();
        writer.serial += 1;
        let checkpoint = Checkpoint {
            serial: writer.serial,
            term: self.term,
            salt: self.salt,
            next_file: self.next_file.get(),
            replay_after: self.journal.synced(),
            sealed: self.journal.sealed(),
            open_from: self.journal.files.borrow().active.id,
            segments: self.segments.borrow().values().copied().collect(),
            logs: self.logs.borrow().values().map(|log| log.capture(self.journal.synced())).collect(),
            has_lost_writes: self.has_lost_writes,
        };
        let document = encode_document(FileKind::Checkpoint, &checkpoint);
        debug_assert_eq!(Checkpoint::decode(&document).err(), None);
        write_twice(&self.folder, CHECKPOINT_NAMES, &mut writer.better_copy, &document).await?;
        writer.served = serves;
        Ok(())
    }
}
