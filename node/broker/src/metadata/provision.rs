//! The changes that only operators make: users, vhosts, permissions, limits and parameters.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Annotation, Change, Effect, ExchangeDefinition, ExchangeKind, Metadata, QueueKind, Source, Vhost};
use crate::access::{Grant, Permissions, TopicGrant, TopicPermissions, User};
use crate::{Code, Name, Refusal, event};

/// Each entry of the metadata's log holds the first shard up for no longer than these take.
pub const PROVISIONS_PER_ENTRY: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Limit {
    VhostConnections,
    VhostQueues,
    UserConnections,
    UserChannels,
}

impl Limit {
    pub const OF_VHOSTS: [Self; 2] = [Self::VhostConnections, Self::VhostQueues];
    pub const OF_USERS: [Self; 2] = [Self::UserConnections, Self::UserChannels];

    pub fn name(self) -> &'static str {
        ["max-connections", "max-queues", "max-connections", "max-channels"][self as usize]
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VhostProfile {
    pub description: String,
    pub tags: Vec<String>,
    pub is_protected_from_deletion: bool,
}

/// `None` removes what the variant would set. Parameters' values are JSON, which the broker does not read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Provision {
    PutUser(User),
    DeleteUser(Name),
    PutVhost {
        name: Name,
        profile: VhostProfile,
        default_queue_kind: Option<QueueKind>,
    },
    DeleteVhost(Name),
    Permissions {
        vhost: Name,
        user: Name,
        permissions: Option<Permissions>,
    },
    TopicPermissions {
        vhost: Name,
        user: Name,
        exchange: Name,
        permissions: Option<TopicPermissions>,
    },
    /// Of the vhost or the user with that name. A negative value is no limit.
    Limit {
        limit: Limit,
        name: Name,
        value: Option<i64>,
    },
    Parameter {
        vhost: Name,
        component: Name,
        name: Name,
        value: Option<Arc<str>>,
    },
    GlobalParameter {
        name: Name,
        value: Option<Arc<str>>,
    },
    ClusterName(Option<Name>),
    Change {
        vhost: Name,
        change: Change,
    },
    Link {
        link: Name,
        annotation: Annotation,
    },
}

fn invalid(reason: String) -> Refusal {
    Code::PreconditionFailed.because(reason)
}

impl Metadata {
    /// All of them, or none.
    pub(super) fn provide_all(
        &mut self,
        source: &Source,
        provisions: Vec<Provision>,
        effects: &mut Vec<Effect>,
    ) -> Result<(), Refusal> {
        let (mut changed, mut new_effects) = (self.clone(), Vec::new());
        provisions.into_iter().try_for_each(|provision| changed.provide(source, provision, &mut new_effects))?;
        changed.govern_where_due(source, &mut new_effects)?;
        *self = changed;
        effects.append(&mut new_effects);
        Ok(())
    }

    pub(super) fn provide(
        &mut self,
        source: &Source,
        provision: Provision,
        effects: &mut Vec<Effect>,
    ) -> Result<(), Refusal> {
        match provision {
            Provision::PutUser(user) => self.users.insert_mut(user.name.clone(), user),
            Provision::DeleteUser(name) => self.delete_user(name, effects),
            Provision::PutVhost { name, profile, default_queue_kind } => {
                if !self.vhosts.contains_key(&name) {
                    let events = (self.event_vhost == name).then(event_exchange);
                    let vhost = Vhost::new(name.clone(), ExchangeDefinition::predeclared().chain(events));
                    self.vhosts.insert_mut(name.clone(), vhost);
                }
                let vhost = self.vhost_mut(&name)?;
                (vhost.profile, vhost.default_queue_kind) = (Arc::new(profile), default_queue_kind);
            }
            Provision::DeleteVhost(name) => self.delete_vhost(name, effects)?,
            Provision::Permissions { vhost, user, permissions: Some(permissions) } => {
                self.require_user(&user)?;
                let grant = Grant::new(permissions, &user, &vhost).map_err(invalid)?;
                self.vhost_mut(&vhost)?.grants.insert_mut(user, Arc::new(grant));
            }
            Provision::Permissions { vhost, user, .. } => _ = self.vhost_mut(&vhost)?.grants.remove_mut(&user),
            Provision::TopicPermissions { vhost, user, exchange, permissions } => {
                self.require_user(&user)?;
                let grant = permissions.map(|written| TopicGrant::new(written, &user, &vhost)).transpose();
                let by_user = &mut self.vhost_mut(&vhost)?.topic_grants;
                let grants = by_user.get(&user).cloned().unwrap_or_default();
                match grant.map_err(invalid)? {
                    Some(grant) => by_user.insert_mut(user, grants.insert(exchange, Arc::new(grant))),
                    None => by_user.insert_mut(user, grants.remove(&exchange)),
                }
            }
            Provision::Limit { limit, name, value: Some(value) } => {
                if Limit::OF_USERS.contains(&limit) {
                    self.require_user(&name)?
                } else {
                    _ = self.vhost_mut(&name)?
                }
                self.limits.insert_mut((limit, name), value);
            }
            Provision::Limit { limit, name, .. } => _ = self.limits.remove_mut(&(limit, name)),
            Provision::Parameter { vhost, component, name, value } => {
                let parameters = &mut self.vhost_mut(&vhost)?.parameters;
                match value {
                    Some(value) => parameters.insert_mut((component, name), value),
                    None => _ = parameters.remove_mut(&(component, name)),
                }
            }
            Provision::GlobalParameter { name, value: Some(value) } => self.global_parameters.insert_mut(name, value),
            Provision::GlobalParameter { name, .. } => _ = self.global_parameters.remove_mut(&name),
            Provision::Link { link, annotation } => self.annotate(link, annotation),
            Provision::ClusterName(name) => self.cluster_name = name,
            Provision::Change { vhost, change } => _ = self.change(source, &vhost, change, effects)?,
        }
        Ok(())
    }

    fn require_user(&self, name: &str) -> Result<(), Refusal> {
        self.user(name).map(drop).ok_or_else(|| invalid(format!("there is no user '{name}'")))
    }

    fn delete_user(&mut self, name: Name, effects: &mut Vec<Effect>) {
        let knows = |vhost: &&Vhost| vhost.grants.contains_key(&name) || vhost.topic_grants.contains_key(&name);
        for mut vhost in self.vhosts().filter(knows).cloned().collect::<Vec<_>>() {
            vhost.grants.remove_mut(&name);
            vhost.topic_grants.remove_mut(&name);
            self.vhosts.insert_mut(vhost.name.clone(), vhost);
        }
        Limit::OF_USERS.into_iter().for_each(|limit| _ = self.limits.remove_mut(&(limit, name.clone())));
        effects.extend(self.users.remove_mut(&name).then_some(Effect::UserDeleted(name)));
    }

    fn delete_vhost(&mut self, name: Name, effects: &mut Vec<Effect>) -> Result<(), Refusal> {
        let Some(vhost) = self.vhost(&name).cloned() else { return Ok(()) };
        if vhost.profile.is_protected_from_deletion {
            return Err(invalid(format!("vhost '{name}' is protected from deletion")));
        }
        // First, so that its clients hear that, and not of each queue.
        effects.push(Effect::VhostDeleted(name.clone()));
        vhost.queues().for_each(|queue| self.forget_queue(&name, queue, effects));
        Limit::OF_VHOSTS.into_iter().for_each(|limit| _ = self.limits.remove_mut(&(limit, name.clone())));
        self.vhosts.remove_mut(&name);
        Ok(())
    }

    /// For when the metadata has come whole, and not change by change.
    pub fn deletions_since(&self, before: &Self) -> Vec<Effect> {
        let users = before.users.keys().filter(|name| self.user(name).is_none()).cloned().map(Effect::UserDeleted);
        let vhosts = before.vhosts.keys().filter(|name| self.vhost(name).is_none()).cloned();
        users.chain(vhosts.map(Effect::VhostDeleted)).collect()
    }
}

fn event_exchange() -> ExchangeDefinition {
    let (name, kind, arguments) = (event::EXCHANGE.into(), ExchangeKind::Topic, Default::default());
    ExchangeDefinition { name, kind, durable: true, auto_delete: false, internal: true, arguments }
}
