//! What takes a copy of a queue from one of its states towards a later one. A standby and a backup are both made of these.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::eras::Eras;
use super::lane::Level;
use super::ledger::Ledger;
use crate::Numbers;
use crate::message::{Cursor, Messages};

/// A shipment takes no more messages once it has this much.
pub const SHIPMENT_BYTES: usize = 2 << 20;
/// From its first message to its end, since an entry lists the numbers that it leaves out.
pub(super) const MAX_SPAN: u64 = 1 << 22;
pub(super) const MAX_BLOCKS: usize = 4096;
/// Well within what a log can number.
const MAX_END: u64 = 1 << 60;

/// What a copy has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub end: u64,
    pub live: Numbers,
    pub eras: Eras,
    pub has_delays: bool,
}

/// How a copy stands to its original.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kinship {
    /// The original never had the copy's messages from here on.
    pub shared_end: u64,
    /// Otherwise the copy must start again from nothing.
    pub can_follow: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shipment {
    /// Where the copy's numbers end, before and after.
    pub numbers: Range<u64>,
    pub messages: Vec<Messages>,
    pub released: Numbers,
    /// A ledger in CBOR: what has changed, or all of it if it `is_first`.
    pub(super) changes: Bytes,
    pub is_first: bool,
    pub(super) eras: Eras,
    /// How far each level has been delivered, if the original delivers no more. Otherwise any message may have been.
    pub delivered_ends: Option<BTreeMap<Level, u64>>,
    /// Whether the original's messages can move to a later number.
    pub(super) has_delays: bool,
    /// Set if the copy is then exactly what the original was this long ago.
    pub age_ms: Option<u64>,
    /// The original's messages that the copy still lacks.
    pub remaining: u64,
}

impl Position {
    pub fn advance(&mut self, shipment: &Shipment) {
        shipment.messages.iter().for_each(|messages| _ = self.live.insert_range(messages.numbers()));
        self.live -= &shipment.released;
        (self.end, self.eras, self.has_delays) = (shipment.numbers.end, shipment.eras.clone(), shipment.has_delays);
    }

    /// The last shipment for a copy whose original has been deleted.
    pub fn emptying(&self) -> Shipment {
        let (numbers, released) = (self.end..self.end, self.live.clone());
        Shipment { numbers, released, is_first: true, age_ms: Some(0), ..Shipment::default() }
    }

    /// Whether it has messages that the original never had.
    pub fn has_more_than(&self, kinship: Kinship) -> bool {
        self.live.max().is_some_and(|last| last >= kinship.shared_end)
    }
}

impl Shipment {
    pub fn count(&self) -> u64 {
        self.messages.iter().map(|messages| u64::from(messages.block.count)).sum()
    }

    /// About what it takes in memory.
    pub fn weight(&self) -> usize {
        let blocks = self.messages.iter().map(|messages| messages.block.bytes.len() + size_of::<Messages>());
        blocks.sum::<usize>() + self.changes.len() + self.released.serialized_size() + size_of::<Self>()
    }

    /// For a copy that has no room: the part that makes some.
    pub fn only_releases(self) -> Self {
        let (numbers, eras) = (self.numbers.start..self.numbers.start, self.eras.until(self.numbers.start));
        Self {
            numbers,
            released: if self.has_delays { Numbers::new() } else { self.released },
            eras,
            ..Self::default()
        }
    }

    pub(super) fn items(&self) -> Range<u64> {
        self.messages.first().map_or(self.numbers.end, |messages| messages.first)..self.numbers.end
    }

    /// It has come from another site or from a file, and a log takes all of this for granted.
    pub fn is_sound(&self) -> bool {
        let mut end = self.numbers.start;
        let follows = |messages: &Messages| {
            let (mut rest, count) = (Cursor(&messages.block.bytes), messages.block.count);
            let is_in_order = (end..MAX_END).contains(&messages.first) && messages.time_ms < MAX_END;
            end = messages.first.saturating_add(count.into());
            is_in_order && count > 0 && (0..count).all(|_| rest.long().is_ok()) && rest.0.is_empty()
        };
        self.messages.len() <= MAX_BLOCKS
            && self.messages.iter().all(follows)
            && (end..MAX_END).contains(&self.numbers.end)
            && self.items().end - self.items().start <= MAX_SPAN
            && Ledger::decode(&self.changes).is_ok()
    }
}
