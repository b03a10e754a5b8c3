//! What became of each shard's publishes, so that one that is sent again after a failover gets the same answer.
//!
//! A shard's publishes arrive in order and are committed in order, so one serial stands for all before it.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Sender;

/// Node and shard.
type Shard = (u64, u32);
/// Boot and serial.
type Stamp = (u64, u64);

/// The last publish taken from each shard.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Serials(BTreeMap<Shard, Stamp>);

impl Serials {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns whether `serial` is new.
    pub fn advance(&mut self, sender: Sender, serial: u64) -> bool {
        let last = self.0.entry((sender.node, sender.shard)).or_default();
        let is_new = *last < (sender.boot, serial);
        *last = (sender.boot, serial).max(*last);
        is_new
    }

    pub fn extend(&mut self, later: &Self) {
        self.0.extend(&later.0);
    }
}

/// Which messages of a publish were refused, until its shard has heard of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Refusals {
    positions: BTreeMap<(Shard, Stamp), Vec<Range<u64>>>,
    heard: Serials,
}

impl Refusals {
    pub fn is_empty(&self) -> bool {
        self.positions.is_empty() && self.heard.is_empty()
    }

    pub fn get(&self, sender: Sender, serial: u64) -> Vec<Range<u64>> {
        self.positions.get(&((sender.node, sender.shard), (sender.boot, serial))).cloned().unwrap_or_default()
    }

    pub fn insert(&mut self, sender: Sender, serial: u64, positions: Vec<Range<u64>>) {
        self.positions.insert(((sender.node, sender.shard), (sender.boot, serial)), positions);
    }

    pub fn heard(&mut self, sender: Sender, serial: u64) {
        self.heard.advance(sender, serial);
    }

    pub fn extend(&mut self, later: &Self) {
        self.positions.extend(later.positions.clone());
        for (&shard, &stamp) in &later.heard.0 {
            self.positions.extract_if((shard, (0, 0))..=(shard, stamp), |_, _| true).for_each(drop);
        }
    }
}
