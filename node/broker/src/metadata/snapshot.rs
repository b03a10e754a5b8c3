//! The metadata as a checkpoint holds it: plain lists, from which the indexes are built again.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    Author, Binding, ExchangeDefinition, Metadata, Policy, Provision, QueueDefinition, QueueId, QueueKind, Roster,
    Site, Source, User, Vhost, VhostProfile,
};
use crate::access::Permissions;
use crate::{Name, Refusal, Unreadable, from_cbor, to_cbor};

#[derive(Serialize, Deserialize)]
struct Snapshot {
    roster: Roster,
    last_queue_id: u64,
    set_aside: Vec<QueueId>,
    users: Vec<User>,
    vhosts: Vec<VhostSnapshot>,
    #[serde(default)]
    event_vhost: Name,
    /// Permissions, limits, parameters, links' notes and the name. Without the list, every user may do everything.
    provisions: Option<Vec<Provision>>,
    #[serde(default)]
    site: Site,
}

#[derive(Serialize, Deserialize)]
struct VhostSnapshot {
    name: Name,
    #[serde(default)]
    profile: Arc<VhostProfile>,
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
            profile: vhost.profile.clone(),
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
        let (roster, last_queue_id, event_vhost) = (self.roster.clone(), self.last_queue_id, self.event_vhost.clone());
        let provisions = Some(self.provisions());
        to_cbor(&Snapshot {
            roster,
            last_queue_id,
            set_aside,
            users,
            vhosts,
            event_vhost,
            provisions,
            site: self.site.clone(),
        })
    }

    fn provisions(&self) -> Vec<Provision> {
        let mut all = vec![Provision::ClusterName(self.cluster_name.clone())];
        all.extend(self.link_provisions());
        for (name, value) in self.global_parameters() {
            all.push(Provision::GlobalParameter { name: name.clone(), value: Some(value.clone()) });
        }
        for ((limit, name), value) in self.limits() {
            all.push(Provision::Limit { limit: *limit, name: name.clone(), value: Some(*value) });
        }
        for vhost in self.vhosts() {
            let own = || vhost.name.clone();
            for (user, it) in vhost.permissions() {
                all.push(Provision::Permissions { vhost: own(), user: user.clone(), permissions: Some(it.clone()) });
            }
            for (user, exchange, it) in vhost.topic_permissions() {
                let (user, exchange, permissions) = (user.clone(), exchange.clone(), Some(it.clone()));
                all.push(Provision::TopicPermissions { vhost: own(), user, exchange, permissions });
            }
            for ((component, name), value) in vhost.parameters() {
                let (component, name, value) = (component.clone(), name.clone(), Some(value.clone()));
                all.push(Provision::Parameter { vhost: own(), component, name, value });
            }
        }
        all
    }

    fn all_permissions(&self) -> Vec<Provision> {
        let pairs = self.vhosts.keys().flat_map(|vhost| self.users.keys().map(|user| (vhost.clone(), user.clone())));
        pairs
            .map(|(vhost, user)| Provision::Permissions { vhost, user, permissions: Some(Permissions::default()) })
            .collect()
    }

    /// An empty snapshot is a new node's.
    pub fn restore(snapshot: &[u8]) -> Result<Self, Unreadable> {
        if snapshot.is_empty() {
            return Ok(Self::default());
        }
        let Snapshot { roster, last_queue_id, set_aside, users, vhosts, event_vhost, provisions, site } =
            from_cbor(snapshot)?;
        let users = users.into_iter().map(|user| (user.name.clone(), user)).collect();
        let set_aside = set_aside.into_iter().collect();
        let mut metadata = Self { roster, last_queue_id, set_aside, users, event_vhost, site, ..Self::default() };
        let restored = vhosts.into_iter().try_for_each(|vhost| metadata.restore_vhost(vhost));
        let restored = restored.and_then(|()| {
            let provisions = provisions.unwrap_or_else(|| metadata.all_permissions());
            metadata.provide_all(&Source::default(), provisions, &mut Vec::new())
        });
        metadata.touched.clear();
        restored.map(|()| metadata).map_err(|refusal| Unreadable(refusal.reason))
    }

    fn restore_vhost(&mut self, snapshot: VhostSnapshot) -> Result<(), Refusal> {
        let VhostSnapshot { name, profile, exchanges, queues, bindings, policies, default_queue_kind } = snapshot;
        let mut vhost = Vhost::new(name.clone(), exchanges.into_iter().map(Arc::unwrap_or_clone));
        (vhost.profile, vhost.default_queue_kind) = (profile, default_queue_kind);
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
