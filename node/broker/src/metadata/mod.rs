//! Nodes, users, vhosts and topology: the state machine of the metadata log.
//!
//! Its maps share structure, so a clone is an immutable view for routing, and a change costs its own size.

pub mod arguments;
mod audit;
mod cluster;
mod commands;
mod definitions;
mod exchange;
mod intent;
mod keys;
mod links;
mod mirroring;
mod placement;
mod policy;
mod provision;
mod roster;
mod routing;
mod rules;
mod site;
mod snapshot;
mod streams;
mod topic;
mod vhost;

use std::collections::BTreeSet;
use std::sync::Arc;

use rpds::{RedBlackTreeMapSync, RedBlackTreeSetSync};

pub use crate::access::{Hashing, PasswordHash, SALT_BYTES, User};
use crate::{Code, Name, Refusal};
pub use cluster::ClusterChange;
pub use commands::{Change, Command, Effect, Outcome, Source, Submission, Terms};
pub use definitions::*;
pub use exchange::Exchange;
pub use intent::Declaration;
pub use links::{Annotation, Bookmark, LinkNote};
pub use mirroring::{Mirror, Scope, covers};
use placement::Loads;
pub use placement::Placement;
pub use policy::{ApplyTo, Author, Federation, Policy};
pub use provision::{Limit, PROVISIONS_PER_ENTRY, Provision, VhostProfile};
pub use roster::{Duty, MAX_NODES, Member, Profile, Roster};
pub use routing::{Journey, Origin};
pub use rules::{DeadLettering, Overflow, Retry, Rules};
pub use site::{Recency, Role, Site, SiteChange};
pub use streams::{MAX_PARTITIONS, StreamSettings};
pub use vhost::Vhost;

#[derive(Clone, Debug, Default)]
pub struct Metadata {
    roster: Roster,
    site: Site,
    loads: Loads,
    /// The last id given to a queue. The metadata's own log is 0.
    last_queue_id: u64,
    /// Logs that no committed delete accounts for, and that must therefore not be erased.
    set_aside: RedBlackTreeSetSync<QueueId>,
    users: RedBlackTreeMapSync<Name, User>,
    vhosts: RedBlackTreeMapSync<Name, Vhost>,
    limits: RedBlackTreeMapSync<(Limit, Name), i64>,
    global_parameters: RedBlackTreeMapSync<Name, Arc<str>>,
    link_notes: RedBlackTreeMapSync<Name, LinkNote>,
    cluster_name: Option<Name>,
    event_vhost: Name,
    /// The vhosts that the command in hand may have changed.
    touched: BTreeSet<Name>,
    /// Connection, vhost and name of each exclusive queue.
    owned: RedBlackTreeSetSync<(u64, Name, Name)>,
}

impl Metadata {
    pub fn is_founded(&self) -> bool {
        !self.roster.members.is_empty()
    }

    pub fn roster(&self) -> &Roster {
        &self.roster
    }

    pub fn has_issued(&self, id: QueueId) -> bool {
        id.0 <= self.last_queue_id
    }

    pub fn is_set_aside(&self, id: QueueId) -> bool {
        self.set_aside.contains(&id)
    }

    pub fn user(&self, name: &str) -> Option<&User> {
        self.users.get(name)
    }

    pub fn users(&self) -> impl Iterator<Item = &User> {
        self.users.values()
    }

    /// As they were set, each by the vhost or user that it is of.
    pub fn limits(&self) -> impl Iterator<Item = (&(Limit, Name), &i64)> {
        self.limits.iter()
    }

    pub fn limit(&self, limit: Limit, name: &Name) -> Option<u64> {
        self.limit_as_set(limit, name)?.try_into().ok()
    }

    pub fn limit_as_set(&self, limit: Limit, name: &Name) -> Option<i64> {
        self.limits.get(&(limit, name.clone())).copied()
    }

    pub fn global_parameters(&self) -> impl Iterator<Item = (&Name, &Arc<str>)> {
        self.global_parameters.iter()
    }

    /// An operator's choice comes before the `configured` one. With neither, it is called after its oldest node.
    pub fn cluster_name<'a>(&'a self, configured: Option<&'a str>) -> &'a str {
        let oldest = self.roster.members.first().map_or("", |member| &member.profile.name);
        self.chosen_cluster_name().or(configured).unwrap_or(oldest)
    }

    pub fn chosen_cluster_name(&self) -> Option<&str> {
        self.cluster_name.as_deref()
    }

    /// The vhost to publish events in, if anything is bound to take them.
    pub fn audited_vhost(&self) -> Option<&Vhost> {
        let vhost = self.vhost(&self.event_vhost)?;
        vhost.exchanges.get(crate::event::EXCHANGE)?.has_bindings().then_some(vhost)
    }

    pub fn vhost(&self, name: &str) -> Option<&Vhost> {
        self.vhosts.get(name)
    }

    pub fn vhosts(&self) -> impl Iterator<Item = &Vhost> {
        self.vhosts.values()
    }

    /// Each with its vhost's name.
    pub fn queues(&self) -> impl Iterator<Item = (&Name, &Arc<QueueDefinition>)> {
        self.vhosts().flat_map(|vhost| vhost.queues().map(|queue| (&vhost.name, queue)))
    }

    /// `None` if it comes too late, or from no member. A node's first command after a restart says that it has
    /// restarted, so that nothing it declares afterwards is dropped with what it had before.
    pub fn submit(&mut self, submission: Submission, effects: &mut Vec<Effect>) -> Option<Result<Outcome, Refusal>> {
        let Submission { source, command } = submission;
        if !matches!(command, Command::Found { .. }) {
            let last = &mut self.roster.member_mut(source.node)?.last_command;
            if *last >= (source.boot, source.serial) {
                return None;
            }
            if std::mem::replace(last, (source.boot, source.serial)).0 != source.boot {
                self.drop_short_lived(source.node, effects);
            }
        }
        Some(self.apply(&source, command, effects))
    }

    pub fn apply(&mut self, source: &Source, command: Command, effects: &mut Vec<Effect>) -> Result<Outcome, Refusal> {
        let outcome = self.carry_out(source, command, effects);
        for vhost in self.touched.clone() {
            if self.vhost(&vhost).is_some() {
                self.settle_holders(source, &vhost, effects)?;
            }
        }
        self.touched.clear();
        outcome
    }

    /// Each delayed-message exchange has a queue for its messages to wait in.
    fn settle_holders(&mut self, source: &Source, vhost: &Name, effects: &mut Vec<Effect>) -> Result<(), Refusal> {
        while let Some(exchange) = self.vhost_mut(vhost)?.unsettled_holders.pop() {
            let (name, found) = (vhost::holder_name(&exchange), self.vhost_mut(vhost)?.exchanges.get(&exchange));
            if found.is_some_and(|found| found.definition.kind == ExchangeKind::Delayed) {
                let holder =
                    QueueDefinition { holds_for: Some(exchange), ..QueueDefinition::durable(name, QueueKind::Quorum) };
                self.change(source, vhost, Change::DeclareQueue(holder), effects)?;
            } else {
                self.delete_queue(vhost, &name, effects);
            }
        }
        Ok(())
    }

    fn carry_out(&mut self, source: &Source, command: Command, effects: &mut Vec<Effect>) -> Result<Outcome, Refusal> {
        match command {
            Command::Found { .. } if self.is_founded() => {}
            Command::Found { nodes, vhost, user, terms } => {
                self.roster.members =
                    nodes.into_iter().map(|profile| Member { profile, ..Member::default() }).collect();
                self.roster.raise_version();
                let Terms { permissions, event_vhost, is_bare, is_standby } = *terms;
                self.site.role = if is_standby { Role::Standby } else { Role::Primary };
                self.event_vhost = event_vhost;
                let first = vec![
                    Provision::PutVhost { name: vhost.clone(), profile: Default::default(), default_queue_kind: None },
                    Provision::PutUser(user.clone()),
                    Provision::Permissions { vhost, user: user.name, permissions: Some(permissions) },
                ];
                self.provide_all(source, if is_bare { Vec::new() } else { first }, effects)?;
            }
            Command::Cluster(change) => self.change_cluster(source, change, effects)?,
            Command::Disconnected { connection } => {
                let (owned, lowest) = (self.owned.clone(), (connection, Name::default(), Name::default()));
                for (_, vhost, name) in owned.range(lowest..).take_while(|(owner, ..)| *owner == connection) {
                    self.delete_queue(vhost, name, effects);
                }
            }
            Command::Change { vhost, change } => {
                self.site.role.require_primary()?;
                let outcome = self.change(source, &vhost, change, effects)?;
                return self.govern_where_due(source, effects).map(|()| outcome);
            }
            Command::Provide(provisions) => {
                // A link that stops for a handover says how far it has come.
                let is_bookmark =
                    |it: &Provision| matches!(it, Provision::Link { annotation: Annotation::Bookmark(_), .. });
                if !(matches!(self.site.role, Role::Sealed { .. }) && provisions.iter().all(is_bookmark)) {
                    self.site.role.require_primary()?;
                }
                self.provide_all(source, provisions, effects)?;
            }
            Command::Site(change) => self.change_site(source, change, effects)?,
        }
        Ok(Outcome::Applied)
    }

    fn change(
        &mut self,
        source: &Source,
        vhost_name: &Name,
        change: Change,
        effects: &mut Vec<Effect>,
    ) -> Result<Outcome, Refusal> {
        let queue_limit = self.limit(Limit::VhostQueues, vhost_name).filter(|_| self.site.role == Role::Primary);
        let vhost = self.vhost_mut(vhost_name)?;
        match change {
            Change::DeclareQueue(queue) if vhost.queues.contains_key(&queue.name) => return Ok(Outcome::QueueExists),
            Change::DeclareQueue(queue) => {
                let is_reached = |limit: &u64| queue.holds_for.is_none() && vhost.queue_count() as u64 >= *limit;
                if let Some(limit) = queue_limit.filter(is_reached) {
                    return Err(Code::PreconditionFailed.because(format!(
                        "cannot declare queue '{}': queue limit in vhost '{vhost_name}' ({limit}) is reached",
                        queue.name
                    )));
                }
                let queue = vhost.governed(queue);
                self.last_queue_id += 1;
                let (id, placement) = (QueueId(self.last_queue_id), self.loads.place(&queue, &self.roster, source));
                let definition = Arc::new(QueueDefinition { id, placement, ..queue });
                self.add_queue(vhost_name, definition.clone())?;
                effects.push(Effect::QueueCreated { vhost: vhost_name.clone(), definition });
            }
            Change::DeleteQueue { name, id } => {
                if vhost.queues.get(&name).is_some_and(|queue| queue.id == id) {
                    self.delete_queue(vhost_name, &name, effects);
                }
            }
            Change::DeclareExchange(exchange) => vhost.declare_exchange(exchange)?,
            Change::DeleteExchange { name, if_unused } => vhost.delete_exchange(&name, if_unused)?,
            Change::Bind(binding) => vhost.bind(binding)?,
            Change::Unbind(binding) => vhost.unbind(vec![binding]),
            Change::SetPolicy(author, policy)
                if vhost.policies(author).get(&policy.name).is_some_and(|it| **it == policy) => {}
            Change::SetPolicy(author, policy) => {
                vhost.policies[author as usize].set(author, policy)?;
                vhost.has_new_policies = true;
            }
            Change::ClearPolicy(author, name) => {
                vhost.policies[author as usize].clear(&name)?;
                vhost.has_new_policies = true;
            }
        }
        Ok(Outcome::Applied)
    }

    /// Once for a command, however many policies it sets.
    fn govern_where_due(&mut self, source: &Source, effects: &mut Vec<Effect>) -> Result<(), Refusal> {
        let is_due = |name: &&Name| self.vhost(name).is_some_and(|vhost| vhost.has_new_policies);
        let due: Vec<Name> = self.touched.iter().filter(is_due).cloned().collect();
        due.iter().try_for_each(|vhost| self.govern(source, vhost, effects))
    }

    /// Applies the vhost's policies to all that it has.
    fn govern(&mut self, source: &Source, vhost_name: &Name, effects: &mut Vec<Effect>) -> Result<(), Refusal> {
        self.vhost_mut(vhost_name)?.has_new_policies = false;
        self.vhost_mut(vhost_name)?.govern_exchanges();
        let vhost = self.vhost_mut(vhost_name)?.clone();
        for queue in vhost.queues() {
            let mut governed = vhost.governed(QueueDefinition::clone(queue));
            if governed.policies != queue.policies {
                governed.placement.target = governed.placement.target.max(governed.rules().target_members.unwrap_or(0));
                self.loads.grow(&mut governed.placement, &self.roster, &source.down);
                self.replace_queue(vhost_name, queue, governed, effects);
            }
        }
        Ok(())
    }

    fn replace_queue(&mut self, vhost: &Name, old: &QueueDefinition, new: QueueDefinition, effects: &mut Vec<Effect>) {
        let definition = Arc::new(new);
        self.loads.count(old, -1);
        if self.add_queue(vhost, definition.clone()).is_ok() {
            effects.push(Effect::QueueChanged { vhost: vhost.clone(), definition });
        }
    }

    fn vhost_mut(&mut self, name: &str) -> Result<&mut Vhost, Refusal> {
        let vhost =
            self.vhosts.get_mut(name).ok_or_else(|| Code::NotAllowed.because(format!("vhost {name} not found")))?;
        self.touched.insert(vhost.name.clone());
        Ok(vhost)
    }

    fn add_queue(&mut self, vhost: &Name, queue: Arc<QueueDefinition>) -> Result<(), Refusal> {
        if let Some(owner) = queue.owner {
            self.owned.insert_mut((owner, vhost.clone(), queue.name.clone()));
        }
        self.loads.count(&queue, 1);
        self.vhost_mut(vhost)?.put_queue(queue);
        Ok(())
    }

    fn delete_queue(&mut self, vhost_name: &Name, name: &Name, effects: &mut Vec<Effect>) {
        let Ok(vhost) = self.vhost_mut(vhost_name) else { return };
        let Some(queue) = vhost.queues.get(name).cloned() else { return };
        vhost.delete_queue(name);
        self.forget_queue(vhost_name, &queue, effects);
    }

    fn forget_queue(&mut self, vhost: &Name, queue: &QueueDefinition, effects: &mut Vec<Effect>) {
        self.loads.count(queue, -1);
        if let Some(owner) = queue.owner {
            self.owned.remove_mut(&(owner, vhost.clone(), queue.name.clone()));
        }
        effects.push(Effect::QueueDeleted(queue.id));
    }
}
