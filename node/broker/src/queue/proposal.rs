//! Turning what has happened into entries, and taking them back once they are committed.

use std::ops::Range;

use bytes::Bytes;

use super::draft::{Draft, Load};
use super::groups::numbers_in;
use super::lane::NORMAL;
use super::ledger::Ledger;
use super::sizes::mean_body_bytes;
use super::{Mode, Outbox, Phase, Queue};
use crate::message::MessageBlock;
use crate::{Numbers, Unreadable, to_cbor};

/// Either of these is worth an entry at once.
const MANY_PUBLISHES: usize = 64;
const MANY_BYTES: usize = 32 << 10;

/// One entry's worth of changes.
#[derive(Debug, Default)]
pub struct Proposal {
    pub blocks: Vec<MessageBlock>,
    pub released: Numbers,
    pub command: Bytes,
    /// The numbers that it takes, which may lie past some that nothing took.
    pub items: Range<u64>,
    /// The first number and the time of each block, if they are copies.
    pub origins: Vec<(u64, u64)>,
}

/// A proposal that is not committed yet.
#[derive(Default)]
pub struct InFlight {
    /// What to say once it is.
    pub notices: Outbox,
    pub changes: Ledger,
    pub load: Load,
    pub bytes: usize,
    pub moved: Numbers,
    /// A purge has released what was `moved`.
    pub is_purged: bool,
}

impl Queue {
    /// What has happened since the last proposal, if some of it cannot wait. Settlements alone make an entry
    /// only when they are `overdue`, and new messages wait while the disk has no room for them.
    pub fn proposal(&mut self, overdue: bool, has_room: bool, outbox: &mut Outbox) -> Option<Proposal> {
        if let Some(copy) = self.copy_proposal(has_room, outbox) {
            return Some(copy);
        }
        let mut notices = if has_room { self.admit() } else { Outbox::new() };
        self.settle_marks(&mut notices);
        let has_moved_horizons = self.move_horizons();
        let (pending, draft) = (&mut self.lead.pending, &mut self.lead.draft);
        let settlements_are_due = (overdue || !pending.after_releases.is_empty()) && draft.has_settlements();
        let is_due = !draft.numbers.is_empty() || draft.must_log_changes || has_moved_horizons || settlements_are_due;
        notices.append(&mut pending.after_releases);
        if is_due || !draft.has_settlements() {
            notices.append(&mut pending.whenever_released);
        }
        if !is_due {
            pending.in_flight.back_mut().map_or(outbox, |last| &mut last.notices).append(&mut notices);
            return None;
        }
        draft.changes.runs.compress();
        let next = Draft::starting_at(draft.numbers.end);
        let Draft {
            numbers,
            blocks,
            bytes,
            load,
            mut changes,
            released,
            moved,
            stored_end,
            must_log_changes,
            has_verdicts,
        } = std::mem::replace(draft, next);
        let is_logged = stored_end.is_some() || must_log_changes || has_verdicts || has_moved_horizons;
        let blocks = blocks.finish();
        if let Some(size) = mean_body_bytes(&blocks)
            && self.lead.last_size.is_none_or(|(last, was_logged)| last != size || is_logged && !was_logged)
        {
            changes.sizes.push(numbers.start, size);
            self.lead.last_size = Some((size, is_logged));
        }
        let command = if is_logged { to_cbor(&changes) } else { Bytes::new() };
        self.lead.returns.remove(&released);
        pending.refusals.extend(&changes.refusals);
        pending.in_flight.push_back(InFlight { notices, changes, load, bytes, moved, is_purged: false });
        Some(Proposal { blocks, released, command, items: numbers, origins: Vec::new() })
    }

    fn move_horizons(&mut self) -> bool {
        let is_read = self.has_readers() || !self.lead.pending.gets.is_empty();
        let (Draft { changes, stored_end, .. }, contents) = (&mut self.lead.draft, &mut self.lead.contents);
        if let Some(stored_end) = stored_end.filter(|_| self.stream.is_none()) {
            let levels = changes.levels.iter().map(|(level, _)| level);
            levels.chain([NORMAL]).for_each(|level| contents.lane(level).stored_end = stored_end);
        }
        for (level, lane) in &mut contents.lanes {
            let horizon = match self.phase {
                _ if self.mode != Mode::Active => None,
                Phase::Stopping => lane.horizon.pull_back(lane.delivered_end),
                Phase::Serving if is_read => {
                    let next = lane.ready.min().unwrap_or(self.last_batch.end).max(lane.delivered_end);
                    lane.horizon.raise(next, lane.stored_end, stored_end.is_some())
                }
                _ => None,
            };
            changes.horizons.extend(horizon.map(|horizon| (*level, horizon)));
        }
        !changes.horizons.is_empty()
    }

    /// `command` is `None` if damage took it: it may have raised any horizon over any message before it.
    pub fn apply(
        &mut self,
        command: Option<&[u8]>,
        messages: Range<u64>,
        released: &Numbers,
        outbox: &mut Outbox,
    ) -> Result<(), Unreadable> {
        if !messages.is_empty() {
            self.last_batch = messages.clone();
        }
        self.last_batch.end = self.last_batch.end.max(messages.end);
        if let Some(stream) = &mut self.stream {
            stream.readable.insert_range(messages.clone());
            stream.readable -= released;
        }
        let Some(InFlight { notices, changes, moved, is_purged, .. }) = self.lead.pending.in_flight.pop_front() else {
            let levels = self.ledger.levels.iter().map(|(level, _)| level).chain([NORMAL]);
            let lost =
                || Ok(Ledger { horizons: levels.map(|level| (level, messages.end)).collect(), ..Ledger::default() });
            let changes = command.map_or_else(lost, Ledger::decode)?;
            self.ledger.apply(&changes, released);
            return Ok(());
        };
        self.ledger.apply(&changes, released);
        outbox.extend(notices);
        let lead = &mut self.lead;
        lead.pending.taps.values_mut().for_each(|tap| tap.note(&messages, &changes, released));
        if self.mode == Mode::Copying {
            return Ok(());
        }
        changes.horizons.iter().for_each(|(level, horizon)| lead.contents.lane(*level).horizon.commit(*horizon));
        if self.stream.is_none() && !messages.is_empty() {
            let mut new = numbers_in(messages);
            if is_purged {
                new -= moved;
            }
            lead.delays.committed(&changes.runs, &mut new);
            for (reason, dead) in changes.dead.iter().map(|(reason, dead)| (reason, dead & &new)).collect::<Vec<_>>() {
                new -= &dead;
                lead.dead.add(reason, &dead);
            }
            lead.contents.make_ready(new, &changes.levels);
        }
        Ok(())
    }

    /// Whether there are settlements that wait for an entry to ride along in.
    pub fn has_unlogged_releases(&self) -> bool {
        self.lead.draft.has_settlements()
    }

    pub fn has_unproposed_messages(&self) -> bool {
        !self.lead.pending.unproposed.is_empty() || !self.lead.pending.copies.is_empty()
    }

    /// Whether publishes wait for an entry, but too few to be worth one under a steady flow.
    pub fn has_little_to_propose(&self) -> bool {
        let waiting = &self.lead.pending.unproposed;
        let bytes = || waiting.iter().flat_map(|publish| &publish.blocks).map(|block| block.bytes.len()).sum::<usize>();
        (1..MANY_PUBLISHES).contains(&waiting.len()) && bytes() < MANY_BYTES
    }

    pub fn has_proposals_in_flight(&self) -> bool {
        !self.lead.pending.in_flight.is_empty()
    }
}
