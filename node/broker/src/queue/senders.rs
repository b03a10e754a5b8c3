//! The last publish taken from each shard, by which one that is sent again after a failover is known.
//!
//! A shard's publishes arrive in order and are committed in order, so one serial stands for all before it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Sender;

/// Node and shard, then boot and serial.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Serials(BTreeMap<(u64, u32), (u64, u64)>);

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

    pub fn extend(&mut self, later: Self) {
        self.0.extend(later.0);
    }
}
