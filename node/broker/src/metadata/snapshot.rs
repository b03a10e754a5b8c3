//! The metadata as a checkpoint holds it: plain lists, from which the indexes are built again.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Binding, ExchangeDefinition, Metadata, QueueDefinition, QueueId, Roster, User, Vhost};
use crate::{Name, Unreadable, from_cbor, to_cbor};

#[derive(Serialize, Deserialize)]
struct Snapshot {
    roster: Roster,
    last_queue_id: u64,
    set_aside: Vec<QueueId>,
    users: Vec<User>,
    vhosts: Vec<VhostSnapshot>,
}

#[derive(Serialize, Deserialize)]
struct VhostSnapshot {
    name: Name,
    exchanges: Vec<Arc<ExchangeDefinition>>,
    queues: Vec<Arc<QueueDefinition>>,
    bindings: Vec<Binding>,
}

impl Metadata {
    pub fn snapshot(&self) -> Bytes {
        let vhosts = self.vhosts().map(|vhost| VhostSnapshot {
            name: vhost.name.clone(),
            exchanges: vhost.exchanges.values().map(|exchange| exchange.definition.clone()).collect(),
            queues: vhost.queues().cloned().collect(),
            bindings: vhost.bindings.iter().cloned().collect(),
        });
        let (users, vhosts) = (self.users.values().cloned().collect(), vhosts.collect());
        let set_aside = self.set_aside.iter().copied().collect();
        to_cbor(&Snapshot { roster: self.roster.clone(), last_queue_id: self.last_queue_id, set_aside, users, vhosts })
    }

    /// An empty snapshot is a new node's.
    pub fn restore(snapshot: &[u8]) -> Result<Self, Unreadable> {
        if snapshot.is_empty() {
            return Ok(Self::default());
        }
        let Snapshot { roster, last_queue_id, set_aside, users, vhosts } = from_cbor(snapshot)?;
        let users = users.into_iter().map(|user| (user.name.clone(), user)).collect();
        let set_aside = set_aside.into_iter().collect();
        let mut metadata = Self { roster, last_queue_id, set_aside, users, ..Self::default() };
        for VhostSnapshot { name, exchanges, queues, bindings } in vhosts {
            metadata
                .vhosts
                .insert_mut(name.clone(), Vhost::new(name.clone(), exchanges.into_iter().map(Arc::unwrap_or_clone)));
            let queues = queues.into_iter().try_for_each(|queue| metadata.add_queue(&name, queue));
            let bindings = bindings.into_iter().try_for_each(|binding| metadata.vhost_mut(&name)?.bind(binding));
            queues.and(bindings).map_err(|refusal| Unreadable(refusal.reason))?;
        }
        Ok(metadata)
    }
}
