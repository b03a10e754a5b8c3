//! Messages that wait for their time, as sorted runs in the queue's own log.
//!
//! Runs of a like size are merged by appending their messages again in order and
//! releasing the old copies in the same entry, so there are few runs, and every entry leaves them all sorted.

use std::collections::BTreeMap;

use super::draft::Draft;
use super::groups::Groups;
use super::ledger::Ledger;
use super::run::Run;
use super::{Shelf, Turn, Wait};
use crate::Numbers;
use crate::message::{Delayed, Messages};

const RUNS_PER_MERGE: usize = 8;
/// With this many, publishes are paced by merging. It is more than can be there with nothing to merge.
const MANY_RUNS: usize = 96;
/// What each new message must then wait for. It is more than the times that a message is ever merged.
const MOVES_PER_MESSAGE: u64 = 16;
const MERGED_BYTES_PER_ENTRY: usize = 512 << 10;

struct Merge {
    inputs: Vec<u64>,
    /// Higher than the inputs.
    output: u64,
    tier: u32,
}

#[derive(Default)]
pub struct Delays {
    runs: BTreeMap<u64, Run>,
    merges: Vec<Merge>,
    next_id: u64,
    owed_moves: u64,
}

pub fn delayed_in(message: &Messages) -> Delayed<'_> {
    Delayed::stored(message.items().next().unwrap_or_default())
}

/// The run whose head is due first, and when. Of equal times, the older run's.
fn earliest<'a>(
    runs: impl Iterator<Item = &'a mut Run>,
    shelf: &dyn Shelf,
) -> Result<Option<(u64, &'a mut Run)>, Wait> {
    let mut earliest = None;
    for run in runs {
        let Some(due_ms) = run.first_due_ms(shelf)? else { continue };
        earliest = earliest.filter(|(earlier_ms, _)| *earlier_ms <= due_ms).or(Some((due_ms, run)));
    }
    Ok(earliest)
}

impl Delays {
    pub fn new(ledger: &Ledger) -> Self {
        let run = |(id, waiting): (u64, &Numbers)| {
            let mut run = Run::default();
            run.last_due_ms = ledger.last_due_ms.get(&id).copied().unwrap_or(u64::MAX);
            run.extend(waiting);
            (id, run)
        };
        let runs: BTreeMap<_, _> = ledger.runs.iter().map(run).collect();
        Self { next_id: runs.last_key_value().map_or(0, |(id, _)| id + 1), runs, ..Self::default() }
    }

    /// Those that are committed.
    pub fn waiting(&self) -> u64 {
        self.runs.values().map(|run| run.waiting).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn is_crowded(&self) -> bool {
        self.owed_moves > 0 && !self.merges.is_empty()
    }

    fn new_run(&mut self, is_merging: bool) -> u64 {
        self.runs.entry(self.next_id).or_default().is_merging = is_merging;
        self.next_id += 1;
        self.next_id - 1
    }

    /// Each with whether it is transient. They continue a run if they can, as they always can with a fixed delay.
    pub fn add(&mut self, mut messages: Vec<(Delayed<'_>, bool)>, draft: &mut Draft) {
        messages.sort_by_key(|(delayed, _)| delayed.due_ms);
        let Some((first, _)) = messages.first() else { return };
        let is_behind = self.runs.len() >= MANY_RUNS && !self.merges.is_empty();
        self.owed_moves = if is_behind { self.owed_moves + MOVES_PER_MESSAGE * messages.len() as u64 } else { 0 };
        let fitting = self.runs.iter().filter(|(_, run)| !run.is_merging && run.last_due_ms <= first.due_ms);
        let fitting = fitting.max_by_key(|(_, run)| run.last_due_ms).map(|(id, _)| *id);
        let id = fitting.unwrap_or_else(|| self.new_run(false));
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
                run.extend(&(numbers & &*new));
            }
            *new -= numbers;
        }
    }

    /// The next message whose time has come. It stays in the log until the caller releases it.
    pub fn pop_due(&mut self, turn: &mut Turn<'_>) -> Result<Option<Messages>, Wait> {
        let Some((due_ms, run)) = earliest(self.runs.values_mut(), turn.shelf)? else { return Ok(None) };
        if due_ms > turn.now_ms {
            turn.wake_at(Some(due_ms));
            return Ok(None);
        }
        turn.require_strength()?;
        let message = run.pop(turn.shelf)?;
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
                let output = self.new_run(true);
                self.merges.push(Merge { inputs: inputs.to_vec(), output, tier: *tier });
            }
        }
        self.merges.sort_by_key(|merge| merge.tier);
    }

    /// The smallest merges go first, since they remove the most runs for the work.
    pub fn merge(&mut self, draft: &mut Draft, turn: &mut Turn<'_>) -> Result<(), Wait> {
        for Merge { inputs, output: id, .. } in &self.merges {
            let runs = self.runs.iter_mut().filter(|(other, _)| *other == id || inputs.contains(other));
            let mut inputs: Vec<&mut Run> = runs.map(|(_, run)| run).collect();
            let Some(output) = inputs.pop() else { continue };
            while let Some((_, run)) = earliest(inputs.iter_mut().map(|run| &mut **run), turn.shelf)? {
                if draft.bytes >= MERGED_BYTES_PER_ENTRY || !turn.has_room() {
                    return Ok(());
                }
                let message = run.pop(turn.shelf)?;
                let copy = output.push(*id, delayed_in(&message), message.block.traits.is_transient, draft);
                self.owed_moves = self.owed_moves.saturating_sub(1);
                draft.moved.insert(copy);
                draft.released.insert(message.first);
            }
        }
        Ok(())
    }

    pub fn purge(&mut self) -> Numbers {
        let purged = self.runs.values().fold(Numbers::new(), |purged, run| purged | run.numbers());
        self.forget(&purged);
        purged
    }

    pub fn forget(&mut self, lost: &Numbers) {
        self.runs.values_mut().for_each(|run| run.forget(lost));
    }
}
