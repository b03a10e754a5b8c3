//! Giving each queue a place on this node, and keeping the view of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use leveret_broker::Name;
use leveret_broker::metadata::{Metadata, QueueDefinition, QueueId, QueueKind};
use rpds::RedBlackTreeMapSync;

use crate::node::{FoundLog, Home, Letter, Node};

/// A queue that no other node has lives on the shard of the connection that declared it, which saves a hop for every
/// message, unless that shard already has this many more queues than another.
const MAX_IMBALANCE: usize = 2;

/// Each letter with the shard that it is for.
pub type Letters = Vec<(usize, Letter)>;

pub struct Homes {
    node: Arc<Node>,
    pub all: RedBlackTreeMapSync<QueueId, Home>,
    /// Logs in the stores that the metadata has not accounted for yet.
    unclaimed: BTreeMap<QueueId, FoundLog>,
    /// Exclusive queues are not counted.
    queues_per_shard: Vec<usize>,
}

impl Homes {
    pub fn new(node: Arc<Node>, found: Vec<FoundLog>) -> Self {
        let (unclaimed, queues_per_shard) =
            (found.into_iter().map(|log| (log.id, log)).collect(), vec![0; node.shards()]);
        Self { node, all: Default::default(), unclaimed, queues_per_shard }
    }

    pub fn unclaimed(&self) -> impl Iterator<Item = QueueId> {
        self.unclaimed.keys().copied()
    }

    /// For when the metadata has come whole, and not change by change.
    pub fn match_up(&mut self, metadata: &Metadata, letters: &mut Letters) {
        let mut gone = self.all.clone();
        for (vhost, definition) in metadata.queues() {
            gone.remove_mut(&definition.id);
            if self.all.get(&definition.id).is_none_or(|home| home.definition != *definition) {
                self.settle(vhost.clone(), definition.clone(), None, letters);
            }
        }
        gone.keys().for_each(|queue| self.evict(*queue, letters));
    }

    /// Only once the metadata is known to be current.
    pub fn clear_unclaimed(&mut self, metadata: &Metadata, letters: &mut Letters) {
        for FoundLog { id, store, .. } in std::mem::take(&mut self.unclaimed).into_values() {
            if metadata.is_set_aside(id) {
                tracing::warn!("store {store} holds log {}, which the metadata never knew; it is left as it is", id.0);
            } else {
                letters.push((self.node.shard_of_store(store), Letter::Erase { store, queue: id }));
            }
        }
    }

    /// For a queue that is new or has changed. `local` is the shard of the connection that declared it.
    pub fn settle(
        &mut self,
        vhost: Name,
        definition: Arc<QueueDefinition>,
        local: Option<usize>,
        letters: &mut Letters,
    ) {
        let (queue, me) = (definition.id, self.node.identity().id);
        let (before, found) = (self.remove(queue), self.unclaimed.remove(&queue));
        let known_store = before.as_ref().map(|home| home.store).or(found.as_ref().map(|log| log.store));
        let home =
            Home { store: known_store.unwrap_or_else(|| self.choose_shard(&definition, local)), vhost, definition };
        let shard = self.node.shard_of_store(home.store);
        let has_moved = match &before {
            Some(before) => before.is_on(me) || home.is_on(me),
            // A queue that is new to this node need not be new to the others.
            None => found.is_some() != home.is_on(me),
        };
        let is_replicated = home.definition.kind != QueueKind::Classic;
        // Queues that are found at the start are woken once the node serves.
        let has_new_rules = match &before {
            Some(before) => before.definition.policies != home.definition.policies,
            None => found.is_none() && home.definition.rules().expires_ms.is_some(),
        };
        if has_moved && is_replicated || has_new_rules && home.is_on(me) || found.is_some_and(|log| log.needs_owner) {
            letters.push((shard, Letter::Wake(queue)));
        }
        self.queues_per_shard[shard] += usize::from(self.is_counted(&home));
        self.all.insert_mut(queue, home);
    }

    pub fn evict(&mut self, queue: QueueId, letters: &mut Letters) {
        if let Some(Home { store, .. }) = self.remove(queue) {
            letters.push((self.node.shard_of_store(store), Letter::Erase { store, queue }));
        }
    }

    fn remove(&mut self, queue: QueueId) -> Option<Home> {
        let home = self.all.get(&queue)?.clone();
        self.queues_per_shard[self.node.shard_of_store(home.store)] -= usize::from(self.is_counted(&home));
        self.all.remove_mut(&queue);
        Some(home)
    }

    fn is_counted(&self, home: &Home) -> bool {
        home.definition.owner.is_none() && home.is_on(self.node.identity().id)
    }

    fn choose_shard(&self, queue: &QueueDefinition, local: Option<usize>) -> usize {
        let loads = &self.queues_per_shard;
        if queue.placement.members.len() > 1 {
            return queue.placement.lane % loads.len();
        }
        let least = (0..loads.len()).min_by_key(|shard| loads[*shard]).unwrap_or_default();
        local.filter(|local| queue.owner.is_some() || loads[*local] < loads[least] + MAX_IMBALANCE).unwrap_or(least)
    }
}
