//! What one log keeps in memory: its applied state, its unapplied entries, and where its items are.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use segment_format::layout::Numbers;
use segment_format::layout::block::Block;
use segment_format::layout::checkpoint::LogState;
use segment_format::layout::entry::{Entry, EntryKind, Members, Position};
use segment_format::layout::file::FileId;
use segment_format::layout::index::{Run, clip_end};
use segment_format::layout::replay::PlacedBlock;

use crate::store::Ticket;

struct Unapplied {
    entry: Rc<Entry>,
    /// `None` for an entry that concerns only transient items, and is never written.
    ticket: Option<Ticket>,
}

#[derive(Default)]
pub struct LogData {
    /// Its `tail` is unused here, and its `live` includes the transient items.
    pub state: LogState,
    pub transient: Numbers,
    /// The transient items that are in no file.
    pub memory_only: Numbers,
    tail: VecDeque<Unapplied>,
    pub last_logged: Option<Position>,
    /// The first index that was not there at start-up.
    first_new_index: u64,
    /// Entries below this index are committed. Unreplicated logs go by the sync alone.
    pub commit_end: u64,
    /// Applied entries that Raft may still ask for.
    retained: VecDeque<Rc<Entry>>,
    pub purged: Option<Position>,
    /// The blocks in journal files, by first number.
    placed: BTreeMap<u64, PlacedBlock>,
    /// Unreadable, and not yet released.
    pub lost: Numbers,
    pub newly_lost: Numbers,
    pub just_loaded: Option<Block>,
    pub is_loading: bool,
    pub has_readers: bool,
    pub should_retry: bool,
    pub waits_for_room: bool,
    pub is_erased: bool,
    /// Whose blank entry was applied last, since start-up.
    leader: Option<u64>,
}

impl LogData {
    pub fn new(mut state: LogState, placed: BTreeMap<u64, PlacedBlock>) -> Self {
        let (last_logged, purged) = (state.last(), state.applied);
        let tail = std::mem::take(&mut state.tail).into_iter();
        let tail = tail.map(|entry| Unapplied { entry: Rc::new(entry), ticket: Some(0) }).collect();
        let first_new_index = last_logged.map_or(0, |last| last.index + 1);
        Self { state, tail, last_logged, first_new_index, purged, placed, ..Self::default() }
    }

    pub fn capture(&self, synced: Ticket) -> LogState {
        let mut state = self.state.clone();
        state.live -= &self.transient;
        state.live.optimize();
        let on_disk = self.tail.iter().filter(|next| next.ticket.is_some_and(|ticket| ticket <= synced));
        state.tail = on_disk.map(|next| Entry::clone(&next.entry)).collect();
        state
    }

    pub fn erase(&mut self) {
        *self = Self { is_erased: true, ..Self::default() };
    }

    pub fn push(&mut self, entry: Rc<Entry>, ticket: Option<Ticket>) {
        if ticket.is_some() {
            self.last_logged = Some(entry.position);
        }
        self.tail.push_back(Unapplied { entry, ticket });
    }

    /// Whether the owner has been handed every entry from before this node took the lead.
    pub fn has_caught_up(&self, is_replicated: bool, raft_id: u64) -> bool {
        if is_replicated { self.leader == Some(raft_id) } else { self.tail.is_empty() }
    }

    pub fn needs_owner(&self) -> bool {
        !self.tail.is_empty() || !self.newly_lost.is_empty()
    }

    pub fn awaits_only_sync(&self) -> bool {
        self.tail.front().is_some_and(|next| next.entry.position.index < self.commit_end)
    }

    pub fn apply_next(&mut self, synced: Ticket, is_replicated: bool) -> Option<Rc<Entry>> {
        let commit_end = if is_replicated { self.commit_end } else { u64::MAX };
        let is_due = |next: &mut Unapplied| next.ticket <= Some(synced) && next.entry.position.index < commit_end;
        let Unapplied { entry, ticket } = self.tail.pop_front_if(is_due)?;
        let (state, position) = (&mut self.state, entry.position);
        if ticket.is_some() {
            state.applied = Some(position);
        }
        match entry.kind {
            EntryKind::Membership => state.members = Members::decode(&entry.command).map(|members| (position, members)),
            EntryKind::Blank if position.index >= self.first_new_index => self.leader = Some(position.leader),
            _ => {}
        }
        state.time_ms = state.time_ms.max(entry.time_ms);
        state.next_item = state.next_item.max(entry.items.end);
        if !entry.items.is_empty() {
            state.last_batch = entry.items.start;
            let is_from_this_run = position.index >= self.first_new_index;
            if is_from_this_run || entry.stored.len() == entry.items.end - entry.items.start {
                state.live.insert_range(entry.items.clone());
            } else {
                state.live |= &entry.stored;
            }
            if is_from_this_run && entry.stored.len() < entry.items.end - entry.items.start {
                self.transient.insert_range(entry.items.clone());
                self.transient -= &entry.stored;
            }
        }
        if !entry.released.is_empty() {
            for numbers in [&mut state.live, &mut self.transient, &mut self.memory_only, &mut self.lost] {
                *numbers -= &entry.released;
            }
            for first in self
                .dead_blocks(&entry.released, |number| self.placed_reaching(number).map(|block| block.header.numbers()))
            {
                self.placed.remove(&first);
            }
            self.just_loaded.take_if(|block| self.state.live.range_cardinality(block.header.numbers()) == 0);
        }
        if is_replicated && self.purged.is_none_or(|purged| position.index > purged.index) {
            self.retained.push_back(entry.clone());
        }
        Some(entry)
    }

    /// The first numbers of the blocks that `released` has emptied. `reaching` finds the first that ends after a number.
    pub fn dead_blocks(&self, released: &Numbers, reaching: impl Fn(u64) -> Option<Range<u64>>) -> Vec<u64> {
        let (mut dead, mut numbers) = (Vec::new(), released.iter());
        while let Some(block) = numbers.next().and_then(&reaching) {
            if self.needed_among(block.clone()) == 0 {
                dead.push(block.start);
            }
            numbers.advance_to(block.end);
        }
        dead
    }

    /// The items that are live or not yet applied.
    pub fn needed(&self) -> Numbers {
        let mut needed = self.state.live.clone();
        for Unapplied { entry, .. } in &self.tail {
            needed.insert_range(entry.items.clone());
        }
        needed
    }

    pub fn needed_among(&self, numbers: Range<u64>) -> u64 {
        let appended_end = self.tail.back().map_or(0, |last| last.entry.items.end);
        let unapplied = numbers.end.min(appended_end).saturating_sub(numbers.start.max(self.state.next_item));
        self.state.live.range_cardinality(numbers) + unapplied
    }

    pub fn next_live(&self, from: u64) -> Option<u64> {
        let mut numbers = self.state.live.iter();
        numbers.advance_to(from);
        numbers.next()
    }

    pub fn lose(&mut self, numbers: Numbers) {
        self.lost |= &numbers;
        self.newly_lost |= numbers;
    }

    pub fn place(&mut self, block: PlacedBlock) {
        if !self.is_erased {
            // A number comes twice only after a truncation, and then the later block counts.
            while self.placed.last_key_value().is_some_and(|(first, _)| *first >= block.header.first) {
                self.placed.pop_last();
            }
            self.placed.insert(block.header.first, block);
        }
    }

    fn placed_reaching(&self, number: u64) -> Option<&PlacedBlock> {
        let before = self.placed.range(..=number).next_back().filter(|(_, block)| block.header.numbers().end > number);
        before.or_else(|| self.placed.range(number..).next()).map(|(_, block)| block)
    }

    /// The journal's blocks from the one that holds `number` on; none if no block there does.
    pub fn blocks_from(&self, number: u64) -> impl Iterator<Item = &PlacedBlock> {
        let first = self.placed_reaching(number).map(|block| block.header.first).filter(|first| *first <= number);
        first.into_iter().flat_map(|first| self.placed.range(first..).map(|(_, block)| block))
    }

    pub fn blocks_in(&self, oldest: FileId) -> impl Iterator<Item = &PlacedBlock> {
        self.placed.values().take_while(move |block| block.file == oldest)
    }

    pub fn forget_blocks_in(&mut self, oldest: FileId) {
        while self.blocks_in(oldest).next().is_some() {
            self.placed.pop_first();
        }
    }

    pub fn run_at(&self, number: u64) -> Option<&Run> {
        self.run_reaching(number).filter(|run| run.numbers.contains(&number))
    }

    fn run_reaching(&self, number: u64) -> Option<&Run> {
        self.state.runs.get(self.state.runs.partition_point(|run| run.numbers.end <= number))
    }

    /// The live items from `number`, which is in no file, up to the next that is in one.
    pub fn unplaced_from(&self, number: u64) -> Numbers {
        let next_block = self.placed_reaching(number).map(|block| block.header.first);
        let next_run = self.run_reaching(number).map(|run| run.numbers.start);
        let mut numbers = self.state.live.clone() - &self.memory_only;
        numbers.remove_range(..number);
        numbers.remove_range(next_block.into_iter().chain(next_run).min().unwrap_or(u64::MAX)..);
        numbers
    }

    /// The entries that Raft can see, from `index` on.
    pub fn entries_from(&self, index: u64) -> impl Iterator<Item = &Rc<Entry>> {
        let index = index.max(self.purged.map_or(0, |purged| purged.index + 1));
        let retained = self.retained.range(self.retained.partition_point(|entry| entry.position.index < index)..);
        let tail = self.tail.range(self.tail.partition_point(|next| next.entry.position.index < index)..);
        retained.chain(tail.map(|next| &next.entry))
    }

    /// The number that the next appended item gets.
    pub fn appended_items_end(&self) -> u64 {
        self.tail.back().map_or(self.state.next_item, |last| last.entry.items.end)
    }

    /// Drops the entries from `index` on, none of which is committed.
    pub fn truncate(&mut self, index: u64) {
        self.tail.truncate(self.tail.partition_point(|next| next.entry.position.index < index));
        self.last_logged = self.tail.back().map(|last| last.entry.position).or(self.state.applied);
        self.first_new_index = self.first_new_index.min(index);
        let end = self.appended_items_end();
        clip_end(&mut self.state.runs, end);
        self.placed.split_off(&end);
    }

    pub fn purge(&mut self, through: Position) {
        self.purged = Some(through);
        self.retained.drain(..self.retained.partition_point(|entry| entry.position.index <= through.index));
    }
}
