//! Telling whether two copies of a queue mean the same message by a number.
//!
//! A number can come again: after a restart has lost transient messages, in a group that was forced, and at two sites
//! that both served. So once a queue has been copied, each leader numbers its messages in an era with a random id.

use serde::{Deserialize, Serialize};

use super::{Mode, Queue};
use crate::metadata::QueueKind;

/// A copy that has missed more leaders than this, each with messages, starts again.
const MAX_ERAS: usize = 32;
/// A classic queue leaves out this many numbers, past any transient messages that only its copy still has.
const CLASSIC_SKIP: u64 = 1 << 30;

/// Each one's first number and id. It lasts until the next.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Eras(Vec<(u64, u64)>);

impl Eras {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn until(&self, end: u64) -> Self {
        Self(self.0.iter().copied().filter(|(first, _)| *first <= end).take(MAX_ERAS).collect())
    }

    fn end_of(&self, id: u64) -> Option<u64> {
        let at = self.0.iter().position(|(_, other)| *other == id)?;
        Some(self.0.get(at + 1).map_or(u64::MAX, |(next, _)| *next))
    }

    /// The numbers below this mean the same in both, as far as both have them.
    pub fn shared_end(&self, other: &Self) -> u64 {
        self.0.iter().rev().find_map(|(_, id)| Some(self.end_of(*id)?.min(other.end_of(*id)?))).unwrap_or(0)
    }

    fn with(&self, first: u64, id: u64) -> Self {
        let mut eras: Vec<_> = self.0.iter().copied().filter(|(earlier, _)| *earlier < first).collect();
        eras.push((first, id));
        Self(eras.split_off(eras.len().saturating_sub(MAX_ERAS)))
    }
}

impl Queue {
    /// Comes before anything else in a dispatch, so that no message of this leader is in an earlier era.
    pub(super) fn open_era(&mut self, random: fn() -> u64) {
        let (lead, eras) = (&mut self.lead, &self.ledger.eras);
        let is_due = match self.mode {
            Mode::Copying => false,
            _ if eras.is_empty() => !lead.pending.tappings.is_empty(),
            Mode::Frozen => !lead.pending.unproposed.is_empty(),
            Mode::Active => true,
        };
        if !is_due || lead.era.is_some() {
            return;
        }
        let is_own = !eras.is_empty() && !self.ledger.is_copy;
        if is_own && self.definition.kind == QueueKind::Classic && lead.draft.numbers.is_empty() {
            let first = lead.draft.numbers.end + CLASSIC_SKIP;
            lead.draft.numbers = first..first;
        }
        let first = if eras.is_empty() { 0 } else { lead.draft.numbers.end };
        lead.draft.changes.eras = eras.with(first, *lead.era.insert(random()));
        lead.draft.must_log_changes = true;
    }

    pub(super) fn is_opening_era(&self) -> bool {
        self.lead.era.is_some_and(|id| self.ledger.eras.end_of(id).is_none())
    }
}
