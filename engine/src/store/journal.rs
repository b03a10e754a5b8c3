//! The journal: every log's records, gathered into one synced write at a time.
//!
//! There is no linger timer. Whatever is staged while one write is in flight becomes the next.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use segment_format::layout::DISK_BLOCK_BYTES;
use segment_format::layout::block::BlockHeader;
use segment_format::layout::checkpoint::SealedJournal;
use segment_format::layout::file::FileId;
use segment_format::layout::frame::{FrameBuilder, Seal};
use segment_format::layout::record::{Content, Record};
use segment_format::layout::replay::PlacedBlock;

use super::Store;
use super::cache::Pool;
use crate::error::{IoContext, StoreError};
use crate::log::{LogCore, Voids};
use crate::seam::channel::Waiters;
use crate::seam::{self, AlignedBytes, File, Instant};

/// A frame takes no more records once it has this much, though one entry may be larger.
const FULL_FRAME_BYTES: usize = 2 << 20;
/// After this long without a write, an empty one records that the last was synced.
const MARK_AFTER: Duration = Duration::from_millis(100);
const SLOW_WRITE: Duration = Duration::from_secs(5);
/// New items wait outside once this many frames are staged, so that a disk which fills up finds little under way.
const MAX_STAGED_FRAMES: usize = 3;
const KEPT_BUFFERS: usize = 3;
const FIRST_BUFFER_BYTES: usize = 128 << 10;
/// What a busy journal's buffers grow to: a full frame and one more entry.
const LARGE_BUFFER_BYTES: usize = 2 * FULL_FRAME_BYTES;

/// A write's sequence number, known from the moment something is staged for it.
pub type Ticket = u64;

#[derive(Clone)]
pub struct JournalFile {
    pub id: FileId,
    pub handle: Rc<dyn File>,
    pub bytes: u64,
    /// Where the next write goes.
    pub end: u32,
}

pub struct Files {
    /// Oldest first.
    pub sealed: VecDeque<JournalFile>,
    pub active: JournalFile,
    pub spare: Option<JournalFile>,
}

struct StagedBlock {
    log: Rc<LogCore>,
    header: BlockHeader,
    crc: u32,
    at: u32,
    bytes: u32,
    voids: Voids,
}

struct Staged {
    frame: FrameBuilder<AlignedBytes>,
    blocks: Vec<StagedBlock>,
    when_synced: Vec<Box<dyn FnOnce()>>,
}

pub struct Journal {
    pub files: RefCell<Files>,
    staged: RefCell<VecDeque<Staged>>,
    buffers: RefCell<Vec<AlignedBytes>>,
    full_frame_bytes: usize,
    last_ticket: Cell<Ticket>,
    synced: Cell<Ticket>,
    last_write: Cell<Instant>,
    is_hanging: Cell<bool>,
    bytes_written: Cell<u64>,
    /// Woken by new records and by a new spare file.
    pub writer: Waiters,
    sync_waiters: Waiters,
}

impl Journal {
    pub fn new(files: Files, last_sequence: u64, file_bytes: u64) -> Self {
        Self {
            full_frame_bytes: FULL_FRAME_BYTES.min(file_bytes as usize / 4),
            files: RefCell::new(files),
            staged: RefCell::default(),
            buffers: RefCell::default(),
            last_ticket: Cell::new(last_sequence),
            synced: Cell::new(last_sequence),
            last_write: Cell::new(seam::now()),
            is_hanging: Cell::new(false),
            bytes_written: Cell::new(0),
            writer: Waiters::default(),
            sync_waiters: Waiters::default(),
        }
    }

    pub fn synced(&self) -> Ticket {
        self.synced.get()
    }

    pub fn is_congested(&self) -> bool {
        let staged = self.staged.borrow();
        // One large message is as long a wait for whatever comes next as several frames are.
        let is_huge = |staged: &Staged| staged.frame.bytes_at_most(0) >= MAX_STAGED_FRAMES * self.full_frame_bytes;
        staged.len() >= MAX_STAGED_FRAMES || staged.iter().any(is_huge)
    }

    pub fn is_hanging(&self) -> bool {
        self.is_hanging.get()
    }

    pub fn idle_for(&self) -> Duration {
        seam::now() - self.last_write.get()
    }

    pub fn bytes_written(&self) -> u64 {
        self.bytes_written.get()
    }

    pub fn handle(&self, id: FileId) -> Option<Rc<dyn File>> {
        let files = self.files.borrow();
        files.sealed.iter().chain([&files.active]).find(|file| file.id == id).map(|file| file.handle.clone())
    }

    pub fn sealed(&self) -> Vec<SealedJournal> {
        self.files.borrow().sealed.iter().map(|file| SealedJournal { file: file.id, end: file.end }).collect()
    }

    /// Puts `records` into one write, so that a crash keeps all or none. `owner` is told where its blocks land.
    pub fn stage(&self, records: &[(Record, &[u8])], owner: Option<&Rc<LogCore>>) -> Ticket {
        let mut staged = self.staged.borrow_mut();
        if staged.back().is_none_or(|open| open.frame.bytes_at_most(0) >= self.full_frame_bytes) {
            let memory =
                self.buffers.borrow_mut().pop().unwrap_or_else(|| AlignedBytes::with_capacity(FIRST_BUFFER_BYTES));
            staged.push_back(Staged { frame: FrameBuilder::new(memory), blocks: Vec::new(), when_synced: Vec::new() });
            self.last_ticket.set(self.last_ticket.get() + 1);
        }
        let open = staged.back_mut().expect("one was just pushed");
        for (record, payload) in records {
            let at = open.frame.push(record, payload);
            if let (Content::Block(header), Some(log)) = (&record.content, owner) {
                let (crc, bytes) = (record.payload_crc, record.payload_bytes);
                let voids = log.data.borrow().voids();
                open.blocks.push(StagedBlock { log: log.clone(), header: *header, crc, at, bytes, voids });
            }
        }
        self.writer.wake();
        self.last_ticket.get()
    }

    fn keep_for_reuse(&self, memory: AlignedBytes) {
        let mut buffers = self.buffers.borrow_mut();
        if buffers.len() < KEPT_BUFFERS {
            let has_grown = ![FIRST_BUFFER_BYTES, LARGE_BUFFER_BYTES].contains(&memory.capacity());
            buffers.push(if has_grown { AlignedBytes::for_large_writes(LARGE_BUFFER_BYTES) } else { memory });
        }
    }

    /// Calls `then` once all that has been staged so far is on disk.
    pub fn when_synced(&self, then: impl FnOnce() + 'static) {
        if self.staged.borrow().is_empty() {
            self.stage(&[], None);
        }
        self.staged.borrow_mut().back_mut().expect("something is staged").when_synced.push(Box::new(then));
    }

    pub async fn sync(&self, ticket: Ticket) {
        self.sync_waiters.until(|| (self.synced() >= ticket).then_some(())).await;
    }

    /// Syncs all that is staged, and then writes down that it is synced.
    pub async fn mark(&self) {
        self.sync(self.last_ticket.get()).await;
        self.sync(self.stage(&[], None)).await;
    }
}

impl Store {
    pub(super) async fn write_journal(self: Rc<Self>) {
        let journal = &self.journal;
        let (mut echo, mut is_marked) = (Vec::new(), true);
        loop {
            if journal.staged.borrow().is_empty() {
                let has_records = journal.writer.until(|| journal.staged.borrow().front().map(drop));
                if is_marked {
                    has_records.await;
                } else if seam::timeout_at(seam::now() + MARK_AFTER, has_records).await.is_none() {
                    journal.stage(&[], None);
                }
                seam::quiet().await;
            }
            let staged = journal.staged.borrow_mut().pop_front().expect("something is staged");
            is_marked = staged.frame.is_empty();
            self.offer_room();
            match self.write_frame(staged, &echo).await {
                Ok(next_echo) => echo = next_echo,
                // What reached the disk is unknown, and a retry that seems to work proves nothing.
                Err(error) => return self.fail(error),
            }
        }
    }

    async fn write_frame(&self, staged: Staged, echo: &[u8]) -> Result<Vec<u8>, StoreError> {
        let journal = &self.journal;
        let file = self.make_room(staged.frame.bytes_at_most(echo.len()) as u64).await?;
        let (synced, stamp) = (journal.synced(), file.id.stamp(self.salt));
        let seal = Seal { stamp, sequence: synced + 1, synced, offset: file.end, pad_to: DISK_BLOCK_BYTES, echo };
        let (memory, next_echo) = staged.frame.seal(seal);
        let frame = file.end..file.end + memory.len() as u32;

        let began = seam::now();
        let mut write = pin!(file.handle.write_at(file.end.into(), memory));
        let written = loop {
            match seam::timeout_at(seam::now() + SLOW_WRITE, write.as_mut()).await {
                Some(written) => break written,
                None => {
                    journal.is_hanging.set(true);
                    tracing::warn!("a write to {} hangs; its confirms wait", self.journal_path(file.id).display());
                }
            }
        };
        journal.is_hanging.set(false);
        let memory = written.or_else(|error| Err(error).during("write", &self.journal_path(file.id)))?;

        journal.files.borrow_mut().active.end = frame.end;
        journal.synced.set(synced + 1);
        let since_last_write = seam::now() - journal.last_write.replace(seam::now());
        self.figures.borrow_mut().syncs.record(journal.last_write.get() - began, 1);
        journal.bytes_written.set(journal.bytes_written() + frame.len() as u64);
        journal.keep_for_reuse(memory);
        self.place_blocks(staged.blocks, file.id, frame, since_last_write);
        staged.when_synced.into_iter().for_each(|then| then());
        journal.sync_waiters.wake();
        Ok(next_echo)
    }

    /// Tells the logs and the cache that their blocks are now on disk, in `frame` of `file`.
    fn place_blocks(&self, blocks: Vec<StagedBlock>, file: FileId, frame: Range<u32>, since_last_write: Duration) {
        let (mut cache, mut followed_bytes) = (self.cache.borrow_mut(), 0);
        for StagedBlock { log, header, crc, at, bytes, voids } in blocks {
            let payload = frame.start + at..frame.start + at + bytes;
            let mut data = log.data.borrow_mut();
            if header.first < data.void_since(voids) {
                data.place(PlacedBlock { header, crc, file, frame: frame.clone(), payload });
                let is_history = data.keeps_history && cache.has_room_in(Pool::History, bytes as usize);
                followed_bytes += if is_history && data.has_readers { bytes as usize } else { 0 };
                let otherwise = (data.has_readers || data.has_followers).then_some(Pool::Working);
                cache.written(log.id, header.first, crc, is_history.then_some(Pool::History).or(otherwise));
            } else {
                data.last_file_with_voids = Some(file);
            }
        }
        cache.pace_history(followed_bytes, since_last_write);
        cache.trim();
    }

    /// The file that the next `bytes` go to. They are allocated, so the write cannot run out of space.
    async fn make_room(&self, bytes: u64) -> Result<JournalFile, StoreError> {
        let files = &self.journal.files;
        let fits = |file: &JournalFile| u64::from(file.end) + bytes <= file.bytes;
        let mut active = files.borrow().active.clone();
        if !fits(&active) && active.end as usize > DISK_BLOCK_BYTES {
            active = self.journal.writer.until(|| files.borrow_mut().spare.take()).await;
            let mut files = files.borrow_mut();
            let full = std::mem::replace(&mut files.active, active.clone());
            files.sealed.push_back(full);
            self.upkeep.wake();
        }
        if !fits(&active) {
            active.bytes = u64::from(active.end) + bytes;
            while let Err(error) =
                active.handle.allocate(active.bytes).await.during("grow", &self.journal_path(active.id))
            {
                if !error.is_out_of_space() {
                    return Err(error);
                }
                self.starve(&error).await;
                seam::sleep(Duration::from_millis(200)).await;
            }
            files.borrow_mut().active.bytes = active.bytes;
        }
        Ok(active)
    }
}
