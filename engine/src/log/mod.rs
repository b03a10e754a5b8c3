//! A log as its owner sees it: propose entries, receive them back once committed, read and release items.
//!
//! The owner cannot tell a replicated log from an unreplicated one.

mod data;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use segment_format::layout::block::{Block, BlockHeader};
use segment_format::layout::checkpoint::{Label, LogState};
use segment_format::layout::entry::{Entry, EntryKind, Position};
use segment_format::layout::record::{Content, Record};
use segment_format::layout::replay::PlacedBlock;
use segment_format::layout::{LogId, Numbers, to_cbor};

use crate::raft::{Group, GroupOptions};
use crate::seam::{self, channel::Waiters};
use crate::store::{Store, Ticket};
use data::LogData;
pub(crate) use data::Voids;

#[derive(Clone)]
pub enum Replication {
    Single,
    Raft(GroupOptions),
}

/// Items for a proposal, each behind a big-endian 32-bit length. They get their numbers from the log.
#[derive(Clone, Debug)]
pub struct NewBlock {
    pub encoding: u8,
    /// Need not outlive a restart. A replicated log keeps it all the same.
    pub transient: bool,
    pub count: u32,
    pub payload: Bytes,
}

#[derive(Debug, Default)]
pub struct Proposal {
    pub blocks: Vec<NewBlock>,
    pub released: Numbers,
    pub command: Bytes,
    /// The least that the entry's numbers start and end at. Those that it skips are never used.
    pub items: std::ops::Range<u64>,
    /// For blocks that are copied from another log, the first number and the time of each. They must rise, and
    /// `released` must have the numbers between them.
    pub origins: Vec<(u64, u64)>,
}

#[derive(Debug)]
pub enum Event {
    /// Committed, and on this node's disk unless it is all transient. The owner must apply it before it next waits.
    Committed(Rc<Entry>),
    /// All earlier entries have been handed over. The owner may propose, and its proposals come back in order.
    Leading,
    /// The lead is over. Proposals that have not come back may or may not, like any other leader's entries.
    Following,
    /// Entries were skipped. The owner must start again from [`Log::snapshot`] before it next waits.
    Restored,
    /// These items cannot be read. The owner should release them.
    Lost(Numbers),
    /// A load has ended or the disk has room again: whatever waited is worth another try.
    Retry,
}

/// The part of a log that its store shares with its owner.
pub(crate) struct LogCore {
    pub id: LogId,
    pub data: RefCell<LogData>,
    snapshot: RefCell<Option<Box<dyn Fn() -> Bytes>>>,
    pub owner: Waiters,
}

impl LogCore {
    pub fn new(state: LogState, blocks: BTreeMap<u64, PlacedBlock>) -> Rc<Self> {
        let (id, data) = (state.id, RefCell::new(LogData::new(state, blocks)));
        Rc::new(Self { id, data, snapshot: RefCell::default(), owner: Waiters::default() })
    }

    pub fn notify(&self) {
        self.data.borrow_mut().should_retry = true;
        self.owner.wake();
    }

    /// The log as far as the journal is `synced`.
    pub fn capture(&self, synced: Ticket) -> LogState {
        let mut state = self.data.borrow().capture(synced);
        if let Some(snapshot) = self.snapshot.borrow().as_ref().filter(|_| !self.data.borrow().is_restored) {
            state.snapshot = snapshot();
        }
        state
    }
}

impl Store {
    /// Stages an entry behind its blocks, and adds it to the log's tail. `blocks` pairs each with whether to write it.
    pub(crate) fn append(&self, log: &Rc<LogCore>, entry: Rc<Entry>, blocks: &[(Block, bool)], is_logged: bool) {
        if log.data.borrow().is_erased {
            return;
        }
        let ticket = is_logged.then(|| {
            let (payload, mirrored) = (entry.encode_payload(), self.options.is_irreplaceable);
            let written = blocks.iter().filter(|(_, is_written)| *is_written).map(|(block, _)| {
                (Record::new(log.id, Content::Block(block.header), &block.payload, false), &block.payload[..])
            });
            let record =
                Record::new(log.id, entry.content(), &payload, mirrored || entry.kind == EntryKind::Membership);
            self.journal.stage(&written.chain([(record, &payload[..])]).collect::<Vec<_>>(), Some(log))
        });
        let (mut cache, mut data) = (self.cache.borrow_mut(), log.data.borrow_mut());
        for (block, is_written) in blocks {
            if !is_written {
                data.memory_only.insert_range(block.header.numbers());
            }
            cache.hold(log.id, block.clone(), *is_written);
        }
        data.push(entry, ticket);
    }
}

pub struct Log {
    store: Rc<Store>,
    core: Rc<LogCore>,
    group: Option<Rc<Group>>,
    /// The term in which the owner has been told that it leads.
    reign: Option<u64>,
    next_item: u64,
    time_ms: u64,
}

impl Log {
    /// Opens log `id`, creating it if the store has none such. A log has one owner at a time.
    pub fn open(store: Rc<Store>, id: LogId, label: Label, replication: Replication) -> Self {
        let is_in_doubt = store.has_lost_writes;
        let new = || LogCore::new(LogState { id, is_in_doubt, ..LogState::default() }, BTreeMap::new());
        let core = store.logs.borrow_mut().entry(id).or_insert_with(new).clone();
        if core.data.borrow().state.label != label {
            let payload = to_cbor(&label);
            store.journal.stage(&[(Record::new(id, Content::Label, &payload, false), &payload)], None);
            core.data.borrow_mut().state.label = label;
        }
        let group = match replication {
            Replication::Single => None,
            Replication::Raft(options) => Some(Group::open(store.clone(), core.clone(), options)),
        };
        Self { store, core, group, reign: None, next_item: 0, time_ms: 0 }
    }

    /// `None` for an unreplicated log.
    pub fn group(&self) -> Option<&Rc<Group>> {
        self.group.as_ref()
    }

    /// Between [`Event::Leading`] and [`Event::Following`], a number that is higher for each later leader.
    pub fn reign(&self) -> Option<u64> {
        self.reign
    }

    /// The index of the last entry that the owner has been handed.
    pub fn applied_index(&self) -> u64 {
        self.core.data.borrow().state.applied.map_or(0, |applied| applied.index)
    }

    /// Lets a restart come as far as the owner is now, even if it finds no majority. Does not wait for the disk.
    pub fn remember_progress(&self) {
        let applied = self.core.data.borrow().state.applied;
        applied.into_iter().for_each(|position| _ = self.store.note(self.core.id, Content::Commit(position)));
    }

    /// The owner's state as of the last checkpoint; empty for a new log. Entries after it come as events.
    pub fn snapshot(&self) -> Bytes {
        self.core.data.borrow().state.snapshot.clone()
    }

    /// Checkpoints call `snapshot` for the owner's state after all the entries that it has been handed.
    pub fn take_snapshots_with(&self, snapshot: impl Fn() -> Bytes + 'static) {
        *self.core.snapshot.borrow_mut() = Some(Box::new(snapshot));
    }

    /// The items that are committed and not released.
    pub fn live(&self) -> Numbers {
        self.core.data.borrow().state.live.clone()
    }

    pub fn first_live(&self) -> Option<u64> {
        self.core.data.borrow().state.live.min()
    }

    /// Whether it holds entries that the owner has not been handed.
    pub fn has_unapplied(&self) -> bool {
        !self.core.data.borrow().is_all_applied()
    }

    /// The numbers from the start of the last committed entry that had items to the end of the log.
    pub fn last_batch(&self) -> std::ops::Range<u64> {
        let state = &self.core.data.borrow().state;
        state.last_batch..state.next_item
    }

    /// Whether blocks are worth keeping in memory once they are on disk.
    pub fn set_has_readers(&self, has_readers: bool) {
        self.core.data.borrow_mut().has_readers = has_readers;
    }

    /// Its new blocks stay in memory for later readers, as far as [`Store::set_history_limit`] allows.
    pub fn keep_history(&self) {
        self.core.data.borrow_mut().keeps_history = true;
    }

    /// The block that holds live item `number`. If it is not in memory, ask again after [`Event::Retry`].
    pub fn block(&self, number: u64) -> Option<Block> {
        self.store.block(&self.core, number)
    }

    /// The checksum of what [`Log::block`] has just given, if that has been in memory since it was written.
    pub fn crc_of(&self, block: &Block) -> Option<u32> {
        self.store.crc_of(self.core.id, block)
    }

    /// Whether to propose new items now, or only releases and commands. If not, ask again after [`Event::Retry`].
    pub fn has_room(&self) -> bool {
        self.store.has_room_for(&self.core)
    }

    pub fn next_event(&mut self) -> Option<Event> {
        let mut data = self.core.data.borrow_mut();
        let reign = match self.group {
            Some(_) => data.established_reign(self.store.options.raft_id),
            None => self.reign.or(data.is_all_applied().then_some(self.store.term)),
        };
        if self.reign.take_if(|term| Some(*term) != reign).is_some() {
            drop(data);
            // Whoever ended the lead may fail to take it, and leave a replica behind with nobody to catch it up.
            self.group.iter().for_each(Group::look_around);
            return Some(Event::Following);
        }
        if std::mem::take(&mut data.is_restored) {
            return Some(Event::Restored);
        }
        if self.reign != reign {
            (self.reign, self.next_item, self.time_ms) = (reign, data.state.next_item, data.state.time_ms);
            return Some(Event::Leading);
        }
        if let Some(group) = self.group.as_ref().filter(|_| std::mem::take(&mut data.needs_repair)) {
            group.begin_repair();
        }
        if let Some(entry) = data.apply_next(self.store.journal.synced()) {
            let mut cache = self.store.cache.borrow_mut();
            for first in data.dead_blocks(&entry.released, |number| cache.reaching(self.core.id, number)) {
                cache.remove(self.core.id, first);
            }
            return Some(Event::Committed(entry));
        }
        if self.reign.is_some() && !data.newly_lost.is_empty() {
            return Some(Event::Lost(std::mem::take(&mut data.newly_lost)));
        }
        std::mem::take(&mut data.should_retry).then_some(Event::Retry)
    }

    pub fn poll_event(&mut self, cx: &Context<'_>) -> Poll<Event> {
        let core = self.core.clone();
        core.owner.poll_until(cx, || self.next_event())
    }

    pub async fn event(&mut self) -> Event {
        poll_fn(|cx| self.poll_event(cx)).await
    }

    /// Only after [`Event::Leading`]. Does not wait for the disk.
    pub async fn propose(&mut self, proposal: Proposal) {
        let term = self.reign.expect("only a leader proposes");
        self.time_ms = self.time_ms.max(seam::wall_clock_ms());
        self.next_item = self.next_item.max(proposal.items.start);
        let mut origins = proposal.origins.into_iter();
        let (first_item, mut stored) = (self.next_item, Numbers::new());
        let mut room = self.store.options.transient_bytes.saturating_sub(self.store.cache.borrow().memory_only_bytes());
        let mut blocks = Vec::with_capacity(proposal.blocks.len());
        for NewBlock { encoding, transient, count, payload } in proposal.blocks {
            let transient = transient && self.group.is_none();
            let (first, time_ms) = origins.next().unwrap_or((self.next_item, self.time_ms));
            let header = BlockHeader { first, count, time_ms, encoding, transient };
            (self.next_item, self.time_ms) = (header.numbers().end, self.time_ms.max(time_ms));
            let stays_in_memory = transient && payload.len() <= room;
            room -= if stays_in_memory { payload.len() } else { 0 };
            if !transient {
                stored.insert_range(header.numbers());
            }
            blocks.push((Block { header, payload }, !stays_in_memory));
        }
        self.next_item = self.next_item.max(proposal.items.end);
        let (released, command, items) = (proposal.released, proposal.command, first_item..self.next_item);
        let entry = Entry { time_ms: self.time_ms, items, stored, released, command, ..Entry::default() };
        match &self.group {
            Some(group) => group.propose(term, entry, blocks).await,
            None => self.append_unreplicated(entry, &blocks),
        }
    }

    fn append_unreplicated(&self, mut entry: Entry, blocks: &[(Block, bool)]) {
        let data = self.core.data.borrow();
        let is_logged = blocks.iter().any(|(_, is_written)| *is_written)
            || !entry.command.is_empty()
            || !entry.released.is_subset(&data.transient);
        let index = data.last_logged.map_or(0, |last| last.index + 1);
        entry.position = Position { index, term: self.store.term, leader: 0 };
        drop(data);
        self.store.append(&self.core, Rc::new(entry), blocks, is_logged);
        if is_logged {
            let core = self.core.clone();
            self.store.journal.when_synced(move || core.owner.wake());
        }
    }

    pub async fn erase(self) {
        if let Some(group) = &self.group {
            group.stop().await;
        }
        self.store.erase(self.core.id);
    }
}
