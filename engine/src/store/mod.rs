//! A store: one folder with one journal, the segments that outlive it, and all the logs in them.
//!
//! The order that keeps it safe: new files are synced, with their folder; then memory is changed to use them; then a
//! checkpoint records that; and only then are the files they replace recycled or removed.

mod cache;
mod checkpoint;
mod compact;
mod damage;
pub(crate) mod files;
mod journal;
mod mend;
mod read;
mod recover;
mod retire;
mod rewrite;
mod segment_reader;
mod segment_writer;
mod space;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;

use segment_format::layout::LogId;
use segment_format::layout::checkpoint::SegmentInfo;
use segment_format::layout::file::FileId;
use segment_format::layout::record::{Content, Record};

use crate::error::StoreError;
use crate::figures::{Glance, StoreFigures};
use crate::log::LogCore;
use crate::seam::channel::Waiters;
use cache::{Cache, Pool};
use journal::Journal;
pub(crate) use journal::Ticket;
pub(crate) use read::ItemReader;

const MAX_JOURNAL_FILE_BYTES: u64 = 32 << 20;
/// One being written, one spare, and two that give consumers time to release what is in them.
const MIN_JOURNAL_FILES: u64 = 4;
/// A running Raft instance takes several tasks and their buffers.
const CROWD_OF_GROUPS: usize = 128;

#[derive(Clone)]
pub struct StoreOptions {
    /// This store's share of the node's budget for journals.
    pub journal_bytes: u64,
    /// For blocks that could be read again from disk.
    pub cache_bytes: usize,
    /// For transient blocks; further ones go to disk.
    pub transient_bytes: usize,
    /// Everything is written twice, and the store does not open if any of it is lost all the same.
    pub is_irreplaceable: bool,
    pub damaged_folder: PathBuf,
    pub raft_id: u64,
    /// Called with `true` when the disk has run out and the store is on its reserve, and with `false` afterwards.
    pub on_starved: Rc<dyn Fn(bool)>,
    /// Called when the store can no longer keep its promises. Nothing is confirmed afterwards.
    pub on_failure: Rc<dyn Fn(StoreError)>,
}

impl StoreOptions {
    fn journal_file_bytes(&self) -> u64 {
        (self.journal_bytes / MIN_JOURNAL_FILES).min(MAX_JOURNAL_FILE_BYTES).next_multiple_of(16 << 10)
    }

    /// On a full disk the journal takes only releases, and small files leave the room to the items in its old ones.
    fn small_journal_file_bytes(&self) -> u64 {
        (self.journal_file_bytes() / 8).next_multiple_of(16 << 10)
    }

    fn max_journal_files(&self) -> usize {
        (self.journal_bytes / self.journal_file_bytes()).max(MIN_JOURNAL_FILES) as usize
    }
}

pub struct Store {
    folder: PathBuf,
    pub(crate) options: StoreOptions,
    salt: u64,
    pub(crate) term: u64,
    next_file: Cell<u64>,
    pub(crate) journal: Journal,
    pub(crate) cache: RefCell<Cache>,
    pub(crate) logs: RefCell<BTreeMap<LogId, Rc<LogCore>>>,
    segments: RefCell<BTreeMap<FileId, SegmentInfo>>,
    reads: RefCell<read::Queue>,
    large_read: futures_util::lock::Mutex<()>,
    checkpoints: futures_util::lock::Mutex<checkpoint::Writer>,
    checkpoints_asked_for: Cell<u64>,
    /// The disk has run out, and the reserve has been given up.
    is_starved: Cell<bool>,
    waiting_for_room: RefCell<Vec<Rc<LogCore>>>,
    /// Woken when the journal needs a new spare file.
    upkeep: Waiters,
    pub(crate) repairs: futures_util::lock::Mutex<()>,
    pub(crate) has_lost_writes: bool,
    /// How many of its logs have a Raft instance running.
    pub(crate) awake_groups: Cell<usize>,
    figures: RefCell<StoreFigures>,
}

impl Store {
    /// Each log, and whether it has entries or losses that wait for its owner.
    pub fn logs(&self) -> Vec<(LogId, bool)> {
        self.logs.borrow().iter().map(|(id, log)| (*id, log.data.borrow().needs_owner())).collect()
    }

    pub fn log_ids(&self) -> Vec<LogId> {
        self.logs.borrow().keys().copied().collect()
    }

    pub fn glance(&self, log: LogId) -> Option<Glance> {
        let logs = self.logs.borrow();
        let data = logs.get(&log)?.data.borrow();
        Some(Glance {
            live_items: data.state.live.len(),
            next_item: data.state.next_item,
            missing_items: data.state.missing.len(),
            vote: data.state.vote,
            last_index: data.last_logged.map(|last| last.index),
            applied_index: data.state.applied.map(|applied| applied.index),
        })
    }

    pub fn figures(&self) -> StoreFigures {
        let segments = self.segments.borrow();
        StoreFigures {
            journal_written_bytes: self.journal.bytes_written(),
            history_bytes: self.cache.borrow().history_bytes() as u64,
            segments: segments.len() as u64,
            segment_bytes: segments.values().map(|segment| segment.file_bytes).sum(),
            ..*self.figures.borrow()
        }
    }

    /// For the latest blocks of the logs that [keep their history](crate::Log::keep_history). It begins at zero.
    pub fn set_history_limit(&self, bytes: usize) {
        self.cache.borrow_mut().set_limit(Pool::History, bytes);
    }

    pub fn has_items(&self, log: LogId) -> bool {
        self.logs.borrow().get(&log).is_some_and(|log| !log.data.borrow().state.live.is_empty())
    }

    /// Whether so many replicated logs are at work that background jobs should wake no more.
    pub fn is_crowded(&self) -> bool {
        self.awake_groups.get() >= CROWD_OF_GROUPS
    }

    /// Raised at each start.
    pub fn term(&self) -> u64 {
        self.term
    }

    pub fn raft_id(&self) -> u64 {
        self.options.raft_id
    }

    pub(crate) fn is_starved(&self) -> bool {
        self.is_starved.get()
    }

    /// Removes a log for good. Its space comes back in the background.
    pub fn erase(&self, id: LogId) {
        let Some(log) = self.logs.borrow_mut().remove(&id) else { return };
        log.data.borrow_mut().erase();
        self.cache.borrow_mut().forget_from(id, 0);
        self.note(id, Content::Erase);
    }

    /// Leaves the store so that the next start has nothing to replay and nothing to doubt.
    pub async fn close(&self) -> Result<(), StoreError> {
        self.journal.mark().await;
        self.checkpoint().await
    }

    fn new_file_id(&self, is_journal: bool) -> FileId {
        let next = self.next_file.get();
        let id = next + u64::from(FileId(next).began_as_journal() != is_journal);
        self.next_file.set(id + 1);
        FileId(id)
    }

    fn journal_path(&self, file: FileId) -> PathBuf {
        self.folder.join(file.journal_name())
    }

    fn segment_path(&self, file: FileId) -> PathBuf {
        self.folder.join(file.segment_name())
    }

    fn all_logs(&self) -> Vec<Rc<LogCore>> {
        self.logs.borrow().values().cloned().collect()
    }

    /// Stages a record that has no payload.
    pub(crate) fn note(&self, log: LogId, content: Content) -> Ticket {
        self.journal.stage(&[(Record::new(log, content, &[], false), &[])], None)
    }

    pub(crate) fn fail(&self, error: StoreError) {
        (self.options.on_failure)(error);
    }
}
