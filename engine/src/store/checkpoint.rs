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
}

impl Store {
    /// Records the store as far as the journal is synced, and so never waits for it. Once this succeeds, no file
    /// that memory has let go of is needed again.
    pub(super) async fn checkpoint(&self) -> Result<(), StoreError> {
        let mut writer = self.checkpoints.lock().await;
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
        };
        let document = encode_document(FileKind::Checkpoint, &checkpoint);
        debug_assert_eq!(Checkpoint::decode(&document).err(), None);
        write_twice(&self.folder, CHECKPOINT_NAMES, &mut writer.better_copy, &document).await
    }
}
