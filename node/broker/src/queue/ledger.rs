//! What every replica knows of a queue beside its live messages. An entry's command is a ledger of what has changed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::eras::Eras;
use super::groups::Groups;
use super::lane::Level;
use super::marks::Marks;
use super::senders::{Refusals, Serials};
use super::sizes::Sizes;
use crate::message::Reason;
use crate::{Numbers, Unreadable, from_cbor};

/// A stretch of a stream that retention drops as one.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Extent {
    pub bytes: u64,
    pub last_time_ms: u64,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub horizons: BTreeMap<Level, u64>,
    #[serde(skip_serializing_if = "Serials::is_empty")]
    pub serials: Serials,
    #[serde(skip_serializing_if = "Refusals::is_empty")]
    pub refusals: Refusals,
    /// The messages above the lowest level.
    #[serde(skip_serializing_if = "Groups::is_empty")]
    pub levels: Groups<Level>,
    /// By delivery count.
    #[serde(skip_serializing_if = "Groups::is_empty")]
    pub returns: Groups<u32>,
    /// Yet to be dead-lettered.
    #[serde(skip_serializing_if = "Groups::is_empty")]
    pub dead: Groups<Reason>,
    /// Delayed messages. In each run, the lower number is due no later.
    #[serde(skip_serializing_if = "Groups::is_empty")]
    pub runs: Groups<u64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub last_due_ms: BTreeMap<u64, u64>,
    /// No message from here on has an expiration of its own.
    #[serde(skip_serializing_if = "is_zero")]
    pub expiring_end: u64,
    /// By first offset.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub extents: BTreeMap<u64, Extent>,
    /// Retention has dropped the extents below this.
    #[serde(skip_serializing_if = "is_zero")]
    pub trimmed_end: u64,
    #[serde(skip_serializing_if = "Sizes::is_empty")]
    pub sizes: Sizes,
    /// A stream's, by producer and by consumer.
    #[serde(skip_serializing_if = "Marks::is_empty")]
    pub sequences: Marks,
    #[serde(skip_serializing_if = "Marks::is_empty")]
    pub offsets: Marks,
    /// In an entry, all of them or none.
    #[serde(skip_serializing_if = "Eras::is_empty")]
    pub eras: Eras,
    /// In a copy's entry: this is all that its original has, and replaces what the copy had.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_whole: bool,
    /// Its last era is another site's, where it may have gone on.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_copy: bool,
}

impl Ledger {
    pub fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        if bytes.is_empty() { Ok(Self::default()) } else { from_cbor(bytes) }
    }

    pub fn apply(&mut self, changes: &Self, released: &Numbers) {
        if changes.is_whole {
            let Self { serials, refusals, .. } = std::mem::take(self);
            (self.serials, self.refusals) = (serials, refusals);
        }
        if !changes.eras.is_empty() {
            (self.eras, self.is_copy) = (changes.eras.clone(), false);
        }
        self.is_copy |= changes.is_copy;
        self.horizons.extend(&changes.horizons);
        self.serials.extend(&changes.serials);
        self.refusals.extend(&changes.refusals);
        self.levels.extend(&changes.levels);
        self.returns.reassign(&changes.returns);
        self.dead.extend(&changes.dead);
        self.runs.extend(&changes.runs);
        self.last_due_ms.extend(&changes.last_due_ms);
        self.expiring_end = self.expiring_end.max(changes.expiring_end);
        self.extents.extend(&changes.extents);
        self.sizes.extend(&changes.sizes);
        self.sequences.extend(&changes.sequences);
        self.offsets.extend(&changes.offsets);
        if changes.trimmed_end > 0 {
            self.extents = self.extents.split_off(&changes.trimmed_end);
        }
        self.levels.remove(released);
        self.returns.remove(released);
        self.dead.remove(released);
        self.runs.remove(released);
        self.last_due_ms.retain(|run, _| self.runs.has(*run));
    }

    /// What a copy whose numbers come to `end` is told. Who published and how far deliveries came are not for it.
    pub fn take_below(&mut self, end: u64) -> Self {
        let (later_extents, last_due_ms) = (self.extents.split_off(&end), self.last_due_ms.clone());
        let taken = Self {
            levels: self.levels.take_below(end),
            returns: self.returns.take_below(end),
            dead: self.dead.take_below(end),
            runs: self.runs.take_below(end),
            last_due_ms,
            expiring_end: std::mem::take(&mut self.expiring_end),
            extents: std::mem::replace(&mut self.extents, later_extents),
            trimmed_end: std::mem::take(&mut self.trimmed_end),
            sizes: self.sizes.take_below(end),
            sequences: self.sequences.take_below(end),
            offsets: self.offsets.take_below(end),
            ..Self::default()
        };
        self.last_due_ms.retain(|run, _| self.runs.has(*run));
        taken
    }

    /// Transient messages go with a restart, and no entry says so.
    pub fn keep_only(&mut self, live: &Numbers) {
        self.levels.keep_only(live);
        self.returns.keep_only(live);
        self.dead.keep_only(live);
        self.runs.keep_only(live);
    }
}
