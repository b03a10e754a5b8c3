//! Messages that wait for their time, as sorted runs in the queue's own log.
//!
//! Only each run's head is in memory. Runs of a like size are merged by appending their messages again in order and
//! releasing the old copies in the same entry, so there are few runs, and every entry leaves them all sorted.

use std::collections::BTreeMap;

use super::draft::Draft;
use super::groups::Groups;
use super::ledger::Ledger;
use super::reader::Reader;
use super::{Shelf, Turn, Wait};
use crate::Numbers;
use crate::message::{Delayed, Messages};

const RUNS_PER_MERGE: usize = 8;
/// With this many, publishes wait for merging. It is more than can be there with nothing to merge.
const MAX_RUNS: usize = 192;
const MERGED_BYTES_PER_ENTRY: usize = 512 << 10;

#[derive(Default)]
struct Run {
    waiting: Numbers,
    uncommitted: u64,
    first_due_ms: Option<u64>,
    last_due_ms: u64,
    reader: Reader,
    /// It is an input or the output of a merge, and takes nothing else.
    is_merging: bool,
}

impl Run {
    fn len(&self) -> u64 {
        self.waiting.len() + self.uncommitted
    }

    /// `None` if none of its messages is committed.
    fn first_due_ms(&mut self, shelf: &dyn Shelf) -> Result<Option<u64>, Wait> {
        let Some(first) = self.waiting.min() else { return Ok(None) };
        if self.first_due_ms.is_none() {
            self.first_due_ms = self.reader.seek(first, shelf)?.items().next().map(|item| Delayed::stored(item).due_ms);
            self.reader.drop_if_large();
        }
        Ok(self.first_due_ms)
    }

    fn pop(&mut self, shelf: &dyn Shelf) -> Result<Messages, Wait> {
        let message =
            self.reader.take(self.waiting.min().ok_or(Wait::ForBlock)?, &self.waiting, (1, usize::MAX), shelf)?;
        self.waiting.remove(message.first);
        self.first_due_ms = None;
        Ok(message)
    }

    fn push(&mut self, id: u64, delayed: Delayed<'_>, is_transient: bool, draft: &mut Draft) -> u64 {
        if self.uncommitted == 0 && self.waiting.is_empty() {
            self.first_due_ms = Some(delayed.due_ms);
        }
        (self.uncommitted, self.last_due_ms) = (self.uncommitted + 1, delayed.due_ms);
        draft.push_delayed(id, delayed, is_transient)
    }
}

struct Merge {
    inputs: Vec<u64>,
    output: u64,
    tier: u32,
}

#[derive(Default)]
pub struct Delays {
    runs: BTreeMap<u64, Run>,
    merges: Vec<Merge>,
    next_id: u64,
}

pub fn delayed_in(message: &Messages) -> Delayed<'_> {
    Delayed::stored(message.items().next().unwrap_or_default())
}

impl Delays {
    pub fn new(ledger: &Ledger) -> Self {
        let run = |(id, waiting): (u64, &Numbers)| {
            let last_due_ms = ledger.last_due_ms.get(&id).copied().unwrap_or(u64::MAX);
            (id, Run { waiting: waiting.clone(), last_due_ms, ..Run::default() })
        };
        let runs: BTreeMap<_, _> = ledger.runs.iter().map(run).collect();
        Self { next_id: runs.last_key_value().map_or(0, |(id, _)| id + 1), runs, merges: Vec::new() }
    }

    /// Those that are committed.
    pub fn len(&self) -> u64 {
        self.runs.values().map(|run| run.waiting.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn is_crowded(&self) -> bool {
        self.runs.len() >= MAX_RUNS && !self.merges.is_empty()
    }

    fn new_run(&mut self, run: Run) -> u64 {
        self.runs.insert(self.next_id, run);
        self.next_id += 1;
        self.next_id - 1
    }

    /// Each with whether it is transient. They continue a run if they can, as they always can with a fixed delay.
    pub fn add(&mut self, mut messages: Vec<(Delayed<'_>, bool)>, draft: &mut Draft) {
        messages.sort_by_key(|(delayed, _)| delayed.due_ms);
        let Some((first, _)) = messages.first() else { return };
        let fitting = self.runs.iter().filter(|(_, run)| !run.is_merging && run.last_due_ms <= first.due_ms);
        let fitting = fitting.max_by_key(|(_, run)| run.last_due_ms).map(|(id, _)| *id);
        let id = fitting.unwrap_or_else(|| self.new_run(Run::default()));
        let run = self.runs.entry(id).or_default();
        messages.into_iter().for_each(|(delayed, is_transient)| _ = run.push(id, delayed, is_transient, draft));
    }

    /// For a message whose run was lost with its entry's command.
    pub fn adopt(&mut self, message: &Messages, draft: &mut Draft) {
        self.add(vec![(delayed_in(message), message.block.traits.is_transient)], draft);
        draft.released.insert(message.first);
    }

    /// Takes its own out of an entry's `new` messages.
    pub fn committed(&mut self, runs: &Groups<u64>, new: &mut Numbers) {
        for (id, numbers) in runs.iter() {
            if let Some(run) = self.runs.get_mut(&id) {
                run.uncommitted -= numbers.len();
                run.waiting |= numbers & &*new;
            }
            *new -= numbers;
        }
    }

    /// The run among `ids` whose head is due first, and when. Of equal times, the one that was stored first.
    fn earliest(&mut self, concerns: impl Fn(u64) -> bool, shelf: &dyn Shelf) -> Result<Option<(u64, u64)>, Wait> {
        let mut earliest = None;
        for (id, run) in self.runs.iter_mut().filter(|(id, _)| concerns(**id)) {
            let Some(due_ms) = run.first_due_ms(shelf)? else { continue };
            earliest = earliest.filter(|(earlier_ms, _)| *earlier_ms <= due_ms).or(Some((due_ms, *id)));
        }
        Ok(earliest)
    }

    /// The next message whose time has come. It stays in the log until the caller releases it.
    pub fn pop_due(&mut self, turn: &mut Turn<'_>) -> Result<Option<Messages>, Wait> {
        let Some((due_ms, id)) = self.earliest(|_| true, turn.shelf)? else { return Ok(None) };
        if due_ms > turn.now_ms {
            turn.wake_at(Some(due_ms));
            return Ok(None);
        }
        turn.require_strength()?;
        let message = self.runs.entry(id).or_default().pop(turn.shelf)?;
        turn.spend_on(&message);
        Ok(Some(message))
    }

    /// Drops empty runs, and begins the merges that are due.
    pub fn plan(&mut self) {
        let runs = &mut self.runs;
        for Merge { inputs, output, .. } in
            self.merges.extract_if(.., |merge| merge.inputs.iter().all(|id| runs[id].len() == 0)).collect::<Vec<_>>()
        {
            inputs.into_iter().chain([output]).for_each(|id| runs.entry(id).or_default().is_merging = false);
        }
        runs.retain(|_, run| run.is_merging || run.len() > 0);
        let mut tiers = BTreeMap::<u32, Vec<u64>>::new();
        for (id, run) in runs.iter().filter(|(_, run)| !run.is_merging && run.uncommitted == 0) {
            tiers.entry(run.len().ilog(RUNS_PER_MERGE as u64)).or_default().push(*id);
        }
        for (tier, ids) in &tiers {
            for inputs in ids.chunks_exact(RUNS_PER_MERGE) {
                inputs.iter().for_each(|id| self.runs.entry(*id).or_default().is_merging = true);
                let output = self.new_run(Run { is_merging: true, ..Run::default() });
                self.merges.push(Merge { inputs: inputs.to_vec(), output, tier: *tier });
            }
        }
        self.merges.sort_by_key(|merge| merge.tier);
    }

    /// The smallest merges go first, since they remove the most runs for the work.
    pub fn merge(&mut self, draft: &mut Draft, turn: &mut Turn<'_>) -> Result<(), Wait> {
        for at in 0..self.merges.len() {
            let (inputs, output) = (self.merges[at].inputs.clone(), self.merges[at].output);
            while let Some((_, id)) = self.earliest(|id| inputs.contains(&id), turn.shelf)? {
                if draft.bytes >= MERGED_BYTES_PER_ENTRY || !turn.has_room() {
                    return Ok(());
                }
                let message = self.runs.entry(id).or_default().pop(turn.shelf)?;
                let (delayed, is_transient) = (delayed_in(&message), message.block.traits.is_transient);
                let copy = self.runs.entry(output).or_default().push(output, delayed, is_transient, draft);
                draft.moved.insert(copy);
                draft.released.insert(message.first);
            }
        }
        Ok(())
    }

    pub fn purge(&mut self) -> Numbers {
        let purged = self.runs.values().fold(Numbers::new(), |purged, run| purged | &run.waiting);
        self.forget(&purged);
        purged
    }

    pub fn forget(&mut self, lost: &Numbers) {
        for run in self.runs.values_mut() {
            run.waiting -= lost;
            (run.first_due_ms, run.reader) = Default::default();
        }
    }
}
