//! What one log keeps in memory: its applied state, its unapplied entries, and where its items are.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use segment_format::layout::Numbers;
use segment_format::layout::block::Block;
use segment_format::layout::checkpoint::LogState;
use segment_format::layout::entry::{Entry, EntryKind, Members, Position};
use segment_format::layout::file::FileId;
use segment_format::layout::index::{Run, clip_end, overlapping, overlay};
use segment_format::layout::replay::PlacedBlock;

use crate::store::Ticket;

/// Roaring keeps a stretch as a list of its parts however finely releases cut it, until it is told to look again.
const RELEASES_PER_OPTIMIZATION: u64 = 1 << 15;

struct Unapplied {
    entry: Rc<Entry>,
    /// `None` for an entry that concerns only transient items, and is never written.
    ticket: Option<Ticket>,
}

/// How often a log's last items had been taken back at some moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Voids(usize);

#[derive(Default)]
pub struct LogData {
    /// Its `tail` is unused here, and its `live` includes the transient items.
    pub state: LogState,
    pub transient: Numbers,
    /// The transient items that are in no file.
    pub memory_only: Numbers,
    released_unoptimized: u64,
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
    /// Not here, and not to be fetched: another replica has applied their release, which this one has yet to.
    forgone: Numbers,
    pub just_loaded: Option<Block>,
    pub is_loading: bool,
    pub has_readers: bool,
    pub keeps_history: bool,
    pub should_retry: bool,
    pub waits_for_room: bool,
    pub is_erased: bool,
    pub is_replicated: bool,
    /// The term in which this node leads, if it does.
    pub reign: Option<u64>,
    /// Blocks are worth keeping in memory, to be sent.
    pub has_followers: bool,
    /// The state was replaced, and the owner has not taken it over yet.
    pub is_restored: bool,
    /// Items have gone missing, and no repair has been asked for yet.
    pub needs_repair: bool,
    /// Where each truncation since start-up cut the items.
    voids: Vec<u64>,
    pub last_file_with_voids: Option<FileId>,
}

impl LogData {
    pub fn new(mut state: LogState, placed: BTreeMap<u64, PlacedBlock>) -> Self {
        let (last_logged, purged) = (state.last(), state.applied);
        let tail = std::mem::take(&mut state.tail).into_iter();
        let tail = tail.map(|entry| Unapplied { entry: Rc::new(entry), ticket: Some(0) }).collect();
        let first_new_index = last_logged.map_or(0, |last| last.index + 1);
        let needs_repair = !state.missing.is_empty();
        Self { state, tail, last_logged, first_new_index, purged, placed, needs_repair, ..Self::default() }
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

    /// The term in which this node leads, once the owner has been handed every entry from before it.
    pub fn established_reign(&self, raft_id: u64) -> Option<u64> {
        self.reign.filter(|term| self.state.applied.is_some_and(|at| (at.term, at.leader) == (*term, raft_id)))
    }

    pub fn is_all_applied(&self) -> bool {
        self.tail.is_empty()
    }

    pub fn is_all_synced(&self, synced: Ticket) -> bool {
        self.tail.back().is_none_or(|last| last.ticket <= Some(synced))
    }

    pub fn needs_owner(&self) -> bool {
        !self.tail.is_empty() || !self.newly_lost.is_empty() || self.needs_repair
    }

    pub fn unapplied(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.tail.iter().map(|next| &*next.entry)
    }

    /// The last unapplied entry that is sure to be in any log that holds `position`.
    pub fn agreed_with(&self, position: Position) -> Option<&Entry> {
        let same_leader = |at: Position| (at.term, at.leader) == (position.term, position.leader);
        self.unapplied().rfind(|entry| same_leader(entry.position) && entry.position.index <= position.index)
    }

    /// The latest, whether committed or not.
    pub fn members(&self) -> Members {
        let latest = self.unapplied().rfind(|entry| entry.kind == EntryKind::Membership);
        let applied = || self.state.members.clone().map(|(_, members)| members);
        latest.and_then(|entry| Members::decode(&entry.command)).or_else(applied).unwrap_or_default()
    }

    pub fn awaits_only_sync(&self) -> bool {
        self.tail.front().is_some_and(|next| next.entry.position.index < self.commit_end)
    }

    pub fn apply_next(&mut self, synced: Ticket) -> Option<Rc<Entry>> {
        let commit_end = if self.is_replicated { self.commit_end } else { u64::MAX };
        let is_due = |next: &mut Unapplied| next.ticket <= Some(synced) && next.entry.position.index < commit_end;
        let Unapplied { entry, ticket } = self.tail.pop_front_if(is_due)?;
        let (state, position) = (&mut self.state, entry.position);
        if ticket.is_some() {
            state.applied = Some(position);
        }
        if entry.kind == EntryKind::Membership {
            state.members = Members::decode(&entry.command).map(|members| (position, members));
        }
        if entry.kind == EntryKind::Blank {
            // A leader that was forced may lack the release.
            self.forgone.clear();
        }
        state.time_ms = state.time_ms.max(entry.time_ms);
        state.next_item = state.next_item.max(entry.items.end);
        if !entry.items.is_empty() {
            state.last_batch = entry.items.start;
            let may_be_transient = !self.is_replicated && position.index >= self.first_new_index;
            if may_be_transient || entry.stored.len() == entry.items.end - entry.items.start {
                state.live.insert_range(entry.items.clone());
            } else {
                state.live |= &entry.stored;
            }
            if may_be_transient && entry.stored.len() < entry.items.end - entry.items.start {
                self.transient.insert_range(entry.items.clone());
                self.transient -= &entry.stored;
            }
        }
        if !entry.released.is_empty() {
            for numbers in
                [&mut state.live, &mut state.missing, &mut self.transient, &mut self.memory_only, &mut self.lost]
            {
                *numbers -= &entry.released;
            }
            self.forgone -= &entry.released;
            self.released_unoptimized += entry.released.len();
            if self.released_unoptimized >= RELEASES_PER_OPTIMIZATION {
                self.released_unoptimized = 0;
                for numbers in [&mut state.live, &mut self.transient, &mut self.memory_only] {
                    numbers.optimize();
                }
            }
            for first in self
                .dead_blocks(&entry.released, |number| self.placed_reaching(number).map(|block| block.header.numbers()))
            {
                self.placed.remove(&first);
            }
            self.just_loaded.take_if(|block| self.state.live.range_cardinality(block.header.numbers()) == 0);
        }
        if self.is_replicated && self.purged.is_none_or(|purged| position.index > purged.index) {
            self.retained.push_back(entry.clone());
        }
        Some(entry)
    }

    /// The first numbers of the blocks that `released` has emptied. `reaching` finds the first that ends after a number.
    pub fn dead_blocks(&self, released: &Numbers, reaching: impl Fn(u64) -> Option<Range<u64>>) -> Vec<u64> {
        let (mut dead, mut numbers) = (Vec::new(), released.iter());
        while let Some(block) = numbers.next().and_then(&reaching) {
            if !self.needs_any(block.clone()) {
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
            if self.is_replicated || entry.position.index < self.first_new_index {
                needed |= &entry.stored;
            } else {
                needed.insert_range(entry.items.clone());
            }
        }
        needed -= &self.forgone;
        needed
    }

    pub fn needs_any(&self, numbers: Range<u64>) -> bool {
        // Counting takes long in a set with many gaps, which is where blocks are smallest.
        self.state.live.contains(numbers.start) || self.needed_among(numbers) > 0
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

    /// The first of `entry`'s items from `from` on that a follower needs.
    pub fn next_to_send(&self, entry: &Entry, from: u64) -> Option<u64> {
        let is_applied = self.state.applied.is_some_and(|applied| entry.position.index <= applied.index);
        let mut numbers = if is_applied { self.state.live.iter() } else { entry.stored.iter() };
        (from < entry.items.end).then(|| numbers.advance_to(from))?;
        let is_gone = |number: u64| self.lost.contains(number) || self.forgone.contains(number);
        numbers.take_while(|number| *number < entry.items.end).find(|number| !is_gone(*number))
    }

    pub fn lose(&mut self, mut numbers: Numbers, found: Voids) {
        numbers.remove_range(self.void_since(found)..);
        self.state.missing -= &numbers;
        self.lost |= &numbers;
        self.newly_lost |= numbers;
    }

    pub fn miss(&mut self, numbers: Numbers) {
        self.placed.retain(|_, block| numbers.range_cardinality(block.header.numbers()) == 0);
        self.needs_repair |= !numbers.is_empty();
        self.state.missing |= numbers;
    }

    /// Does without missing items that another replica has released. A new leader cannot wait to apply that release
    /// itself: it commits nothing until it has sent the entries that hold them.
    pub fn forgo(&mut self, released: &Numbers) {
        self.forgone |= released & &self.state.missing;
        self.state.missing -= released;
    }

    pub fn lacks(&self, number: u64) -> bool {
        self.state.missing.contains(number) || self.lost.contains(number) || self.forgone.contains(number)
    }

    pub fn place(&mut self, block: PlacedBlock) {
        if !self.is_erased {
            self.placed.insert(block.header.first, block);
        }
    }

    /// `run` has the blocks that were in journal file `oldest` when it began to be retired.
    pub fn add_run_from(&mut self, oldest: FileId, run: Run) {
        let is_amid_others = overlapping(&self.state.runs, &run.numbers).next().is_some();
        let mut stretches: Vec<Range<u64>> = Vec::new();
        for numbers in self.blocks_in(oldest).map(|block| block.header.numbers()) {
            match stretches.last_mut() {
                // Repaired items lie between the blocks, and must not be covered.
                Some(last) if !is_amid_others || last.end == numbers.start => last.end = numbers.end,
                _ => stretches.push(numbers),
            }
        }
        for Range { start, end } in stretches {
            let numbers = start.max(run.numbers.start)..end.min(run.numbers.end);
            overlay(&mut self.state.runs, Run { numbers, ..run.clone() });
        }
    }

    pub fn blocks_among(&self, numbers: Range<u64>) -> impl Iterator<Item = &PlacedBlock> {
        let first = self.placed_reaching(numbers.start).map_or(u64::MAX, |block| block.header.first);
        self.placed.range(first..).map(|(_, block)| block).take_while(move |block| block.header.first < numbers.end)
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
    pub fn unplaced_from(&self, number: u64, synced: Ticket) -> Numbers {
        let next_block = self.placed_reaching(number).map(|block| block.header.first);
        let next_run = self.run_reaching(number).map(|run| run.numbers.start);
        let mut numbers = self.needed() - &self.memory_only;
        numbers.remove_range(..number);
        // These are on their way to the journal.
        let unwritten = self.tail.iter().find(|next| next.ticket > Some(synced)).map(|next| next.entry.items.start);
        numbers.remove_range(next_block.into_iter().chain(next_run).chain(unwritten).min().unwrap_or(u64::MAX)..);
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
        self.void_items_from(self.appended_items_end());
    }

    fn void_items_from(&mut self, end: u64) {
        self.voids.push(end);
        clip_end(&mut self.state.runs, end);
        let last_file = self.placed.split_off(&end).into_values().next_back().map(|block| block.file);
        self.last_file_with_voids = self.last_file_with_voids.max(last_file);
        self.just_loaded = None;
        for numbers in [&mut self.state.missing, &mut self.lost, &mut self.newly_lost, &mut self.forgone] {
            numbers.remove_range(end..);
        }
    }

    pub fn voids(&self) -> Voids {
        Voids(self.voids.len())
    }

    /// The lowest number that has been taken back since `then`.
    pub fn void_since(&self, then: Voids) -> u64 {
        self.voids.iter().skip(then.0).copied().min().unwrap_or(u64::MAX)
    }

    pub fn install(&mut self, state: LogState, kept_end: u64) {
        self.tail.clear();
        self.retained.clear();
        self.forgone.clear();
        self.void_items_from(kept_end);
        self.state.install(state, kept_end);
        self.state.missing -= &self.lost;
        let live = &self.state.live;
        self.placed.retain(|_, block| live.range_cardinality(block.header.numbers()) > 0);
        self.lost &= live;
        self.newly_lost &= live;
        (self.last_logged, self.purged) = (self.state.applied, self.state.applied);
        self.commit_end = self.state.applied.map_or(0, |applied| applied.index + 1);
        (self.is_restored, self.needs_repair) = (true, !self.state.missing.is_empty());
    }

    pub fn purge_applied(&mut self) {
        self.purged = self.purged.max(self.state.applied);
        (self.retained, self.just_loaded) = (VecDeque::new(), None);
        self.tail.shrink_to_fit();
    }

    pub fn purge(&mut self, through: Position) {
        self.purged = self.purged.max(Some(through));
        self.retained.drain(..self.retained.partition_point(|entry| entry.position.index <= through.index));
    }
}

#[cfg(test)]
mod tests {
    use segment_format::layout::numbers_in;

    use super::*;

    /// Items 0 to 2 in an unapplied entry, of which 1 is damaged here and released elsewhere.
    fn log_that_forgoes_an_item() -> (LogData, Rc<Entry>) {
        let entry = Rc::new(Entry { items: 0..3, stored: numbers_in(0..3), ..Entry::default() });
        let mut data = LogData { is_replicated: true, ..LogData::default() };
        data.push(entry.clone(), Some(0));
        data.miss(numbers_in(1..2));
        data.forgo(&numbers_in(1..3));
        (data, entry)
    }

    #[test]
    fn a_damaged_item_that_is_released_elsewhere_is_neither_sent_nor_read_nor_fetched_again() {
        let (data, entry) = log_that_forgoes_an_item();
        assert_eq!([0, 1].map(|from| data.next_to_send(&entry, from)), [Some(0), Some(2)]);
        assert_eq!(data.needed(), Numbers::from_iter([0, 2]));
        assert!(data.lacks(1) && data.state.missing.is_empty());
    }

    #[test]
    fn it_is_needed_again_if_the_next_leader_lacks_the_release() {
        let (mut data, _) = log_that_forgoes_an_item();
        let position = Position { index: 1, term: 1, leader: 1 };
        data.push(Rc::new(Entry { position, kind: EntryKind::Blank, items: 3..3, ..Entry::default() }), Some(0));
        data.commit_end = 2;
        data.apply_next(0).unwrap();
        assert!(data.lacks(1));
        data.apply_next(0).unwrap();
        assert_eq!((data.lacks(1), data.needed()), (false, numbers_in(0..3)));
    }
}
