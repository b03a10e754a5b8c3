//! The metadata as a checkpoint holds it: plain lists, from which the indexes are built again.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    Author, Binding, ExchangeDefinition, Metadata, Policy, QueueDefinition, QueueId, QueueKind, Roster, User, Vhost,
};
use crate::{Name, Refusal, Unreadable, from_cbor, to_cbor};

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
    policies: Vec<(Author, Arc<Policy>)>,
    default_queue_kind: Option<QueueKind>,
}

impl Metadata {
    pub fn snapshot(&self) -> Bytes {
        let vhosts = self.vhosts().map(|vhost| VhostSnapshot {
            name: vhost.name.clone(),
            exchanges: vhost.exchanges.values().map(|exchange| exchange.definition.clone()).collect(),
            queues: vhost.queues().cloned().collect(),
            bindings: vhost.bindings.iter().cloned().collect(),
            policies: [Author::User, Author::Operator]
                .into_iter()
                .flat_map(|author| vhost.policies(author).iter().map(move |policy| (author, policy.clone())))
                .collect(),
            default_queue_kind: vhost.default_queue_kind,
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
        let restored = vhosts.into_iter().try_for_each(|vhost| metadata.restore_vhost(vhost));
        restored.map(|()| metadata).map_err(|refusal| Unreadable(refusal.reason))
    }

    fn restore_vhost(&mut self, snapshot: VhostSnapshot) -> Result<(), Refusal> {
        let VhostSnapshot { name, exchanges, queues, bindings, policies, default_queue_kind } = snapshot;
        let mut vhost = Vhost::new(name.clone(), exchanges.into_iter().map(Arc::unwrap_or_clone));
        vhost.default_queue_kind = default_queue_kind;
        for (author, policy) in policies {
            vhost.policies[author as usize].set(author, Arc::unwrap_or_clone(policy))?;
        }
        vhost.govern_exchanges();
        self.vhosts.insert_mut(name.clone(), vhost.clone());
        for queue in queues {
            self.add_queue(&name, Arc::new(vhost.governed(Arc::unwrap_or_clone(queue))))?;
        }
        bindings.into_iter().try_for_each(|binding| self.vhost_mut(&name)?.bind(binding))
    }
}
