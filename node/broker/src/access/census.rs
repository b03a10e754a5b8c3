//! How many connections and channels each user and vhost has in the cluster, for their limits.
//!
//! A node's own are exact. Those of the others are as last heard.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};

use crate::metadata::{Limit, Metadata};
use crate::{Code, Name, Refusal};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts(BTreeMap<(Limit, Name), u64>);

#[derive(Default)]
struct Tables {
    own: Counts,
    elsewhere: BTreeMap<u64, Counts>,
}

impl Tables {
    /// The limit, if it has been reached.
    fn reached(&self, metadata: &Metadata, key: &(Limit, Name)) -> Option<u64> {
        let used = || self.elsewhere.values().chain([&self.own]).filter_map(|counts| counts.0.get(key));
        metadata.limit(key.0, &key.1).filter(|limit| used().fold(0, |sum, count| count.saturating_add(sum)) >= *limit)
    }

    fn add(&mut self, key: (Limit, Name), change: i64) {
        let count = self.own.0.remove(&key).unwrap_or(0).saturating_add_signed(change);
        self.own.0.extend((count > 0).then_some((key, count)));
    }
}

#[derive(Clone, Default)]
pub struct Census(Arc<Mutex<Tables>>);

/// A connection's place in the census, until it is dropped.
pub struct Seat {
    census: Census,
    user: Name,
    vhost: Name,
    channels: i64,
}

impl Census {
    fn tables(&self) -> MutexGuard<'_, Tables> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn admit(&self, metadata: &Metadata, user: &Name, vhost: &Name) -> Result<Seat, Refusal> {
        let keys = [(Limit::VhostConnections, vhost.clone()), (Limit::UserConnections, user.clone())];
        let mut tables = self.tables();
        let reason = match keys.each_ref().map(|key| tables.reached(metadata, key)) {
            [Some(limit), _] => {
                format!("access to vhost '{vhost}' refused for user '{user}': connection limit ({limit}) is reached")
            }
            [_, Some(limit)] => {
                format!("connection refused for user '{user}': user connection limit ({limit}) is reached")
            }
            _ => {
                keys.into_iter().for_each(|key| tables.add(key, 1));
                return Ok(Seat { census: self.clone(), user: user.clone(), vhost: vhost.clone(), channels: 0 });
            }
        };
        Err(Code::NotAllowed.because(reason))
    }

    /// What other nodes need to know.
    pub fn own_limited(&self, metadata: &Metadata) -> Counts {
        let tables = self.tables();
        Counts(metadata.limits().filter_map(|(key, _)| Some((key.clone(), *tables.own.0.get(key)?))).collect())
    }

    pub fn heard(&self, node: u64, counts: Counts) {
        self.tables().elsewhere.insert(node, counts);
    }

    pub fn keep_only(&self, nodes: &[u64]) {
        self.tables().elsewhere.retain(|node, _| nodes.contains(node));
    }
}

impl Seat {
    pub fn open_channel(&mut self, metadata: &Metadata) -> Result<(), Refusal> {
        let (key, mut tables) = ((Limit::UserChannels, self.user.clone()), self.census.tables());
        if let Some(limit) = tables.reached(metadata, &key) {
            return Err(Code::NotAllowed.because(format!(
                "number of channels opened for user '{}' has reached the maximum allowed user limit of ({limit})",
                self.user
            )));
        }
        tables.add(key, 1);
        self.channels += 1;
        Ok(())
    }

    pub fn close_channel(&mut self) {
        self.census.tables().add((Limit::UserChannels, self.user.clone()), -1);
        self.channels -= 1;
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut tables = self.census.tables();
        tables.add((Limit::VhostConnections, self.vhost.clone()), -1);
        tables.add((Limit::UserConnections, self.user.clone()), -1);
        tables.add((Limit::UserChannels, self.user.clone()), -self.channels);
    }
}
