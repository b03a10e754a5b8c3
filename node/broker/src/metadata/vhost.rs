//! One vhost's topology, policies, permissions and parameters.

use std::sync::Arc;

use bytes::Bytes;
use rpds::{RedBlackTreeMapSync, RedBlackTreeSetSync};

use super::VhostProfile;
use super::exchange::{Exchange, Target};
use super::policy::{ALTERNATE_EXCHANGE, Policies};
use super::{Author, Binding, Destination, ExchangeDefinition, ExchangeKind, QueueDefinition, QueueId, QueueKind};
use crate::access::{Grant, Permissions, TopicGrant, TopicPermissions};
use crate::message::Table;
use crate::{Code, Name, Refusal, Resource};

#[derive(Clone, Debug, Default)]
pub struct Vhost {
    pub name: Name,
    pub profile: Arc<VhostProfile>,
    pub(super) exchanges: RedBlackTreeMapSync<Name, Exchange>,
    pub(super) queues: RedBlackTreeMapSync<Name, Arc<QueueDefinition>>,
    pub(super) bindings: RedBlackTreeSetSync<Binding>,
    /// By id, since dead letters must know whose names they bear.
    names: RedBlackTreeMapSync<QueueId, Name>,
    pub(super) policies: [Policies; 2],
    /// They are yet to be applied to its queues and exchanges.
    pub(super) has_new_policies: bool,
    pub default_queue_kind: Option<QueueKind>,
    /// By user; and by user and exchange.
    pub(super) grants: RedBlackTreeMapSync<Name, Arc<Grant>>,
    pub(super) topic_grants: RedBlackTreeMapSync<Name, RedBlackTreeMapSync<Name, Arc<TopicGrant>>>,
    /// By component and name.
    pub(super) parameters: RedBlackTreeMapSync<(Name, Name), Arc<str>>,
    /// Delayed-message exchanges that have come or gone, and whose queues are yet to follow.
    pub(super) unsettled_holders: Vec<Name>,
}

pub(super) fn holder_name(exchange: &str) -> Name {
    format!("amq.delayed.{exchange}").into()
}

impl Vhost {
    pub(super) fn new(name: Name, exchanges: impl IntoIterator<Item = ExchangeDefinition>) -> Self {
        let exchanges =
            exchanges.into_iter().map(|exchange| (exchange.name.clone(), Exchange::new(exchange))).collect();
        Self { name, exchanges, ..Self::default() }
    }

    pub(crate) fn grant(&self, user: &str) -> Option<&Grant> {
        self.grants.get(user).map(Arc::as_ref)
    }

    pub(crate) fn topic_grant(&self, user: &str, exchange: &str) -> Option<&TopicGrant> {
        self.topic_grants.get(user)?.get(exchange).map(Arc::as_ref)
    }

    /// By user.
    pub fn permissions(&self) -> impl Iterator<Item = (&Name, &Permissions)> {
        self.grants.iter().map(|(user, grant)| (user, &grant.written))
    }

    /// By user and exchange.
    pub fn topic_permissions(&self) -> impl Iterator<Item = (&Name, &Name, &TopicPermissions)> {
        let by_user = self.topic_grants.iter();
        by_user.flat_map(|(user, grants)| grants.iter().map(move |(exchange, grant)| (user, exchange, &grant.written)))
    }

    /// By component and name.
    pub fn parameters(&self) -> impl Iterator<Item = (&(Name, Name), &Arc<str>)> {
        self.parameters.iter()
    }

    pub fn parameter(&self, component: &str, name: &Name) -> Option<&Arc<str>> {
        self.parameters.get(&(component.into(), name.clone()))
    }

    /// It costs nothing, and may say no for parameters that were set to what they were.
    pub fn has_parameters_of(&self, other: &Self) -> bool {
        self.parameters.ptr_eq(&other.parameters)
    }

    pub fn exchanges(&self) -> impl ExactSizeIterator<Item = &Exchange> {
        self.exchanges.values()
    }

    pub fn bindings(&self) -> impl Iterator<Item = &Binding> {
        self.bindings.iter()
    }

    pub fn queue_count(&self) -> usize {
        self.queues.size()
    }

    pub fn policies(&self, author: Author) -> &Policies {
        &self.policies[author as usize]
    }

    pub fn queue_with_id(&self, queue: QueueId) -> Option<&Arc<QueueDefinition>> {
        self.queues.get(self.names.get(&queue)?)
    }

    pub(super) fn holder_of(&self, exchange: &str) -> Option<&Arc<QueueDefinition>> {
        self.queues.get(&holder_name(exchange))
    }

    /// Whether these are only delayed-message exchanges' queues, from which a message is routed again.
    pub fn routes_later(&self, queues: &[QueueId]) -> bool {
        let is_holder = |queue: &QueueId| self.queue_with_id(*queue).is_some_and(|queue| queue.holds_for.is_some());
        !queues.is_empty() && queues.iter().all(is_holder)
    }

    /// With the policies that apply to it now.
    pub(super) fn governed(&self, queue: QueueDefinition) -> QueueDefinition {
        let choose =
            |policies: &Policies| policies.choose(&queue.name, Some(queue.kind)).filter(|_| queue.holds_for.is_none());
        QueueDefinition { policies: self.policies.each_ref().map(choose), ..queue }
    }

    pub(super) fn govern_exchanges(&mut self) {
        self.exchanges.clone().keys().for_each(|name| self.govern_exchange(name));
    }

    fn govern_exchange(&mut self, name: &str) {
        let policy = self.policies(Author::User).choose(name, None);
        let Some(exchange) = self.exchanges.get_mut(name) else { return };
        let sources =
            [&exchange.definition.arguments].into_iter().chain(policy.as_ref().map(|policy| &policy.definition));
        let alternate = sources.filter_map(|fields| Table::stored(fields).get(ALTERNATE_EXCHANGE)?.text()).next();
        exchange.alternate = alternate.map(|name| String::from_utf8_lossy(name).into());
        exchange.policy = policy;
    }

    pub(super) fn put_queue(&mut self, queue: Arc<QueueDefinition>) {
        self.names.insert_mut(queue.id, queue.name.clone());
        self.queues.insert_mut(queue.name.clone(), queue);
    }

    pub fn queue(&self, name: &str) -> Result<&Arc<QueueDefinition>, Refusal> {
        self.queues.get(name).ok_or_else(|| Resource::queue(&self.name, name).not_found())
    }

    pub fn exchange(&self, name: &str) -> Result<&Exchange, Refusal> {
        self.exchanges.get(name).ok_or_else(|| Resource::exchange(&self.name, name).not_found())
    }

    pub fn queues(&self) -> impl Iterator<Item = &Arc<QueueDefinition>> {
        self.queues.values()
    }

    /// Those that differ from it in their arguments at most.
    pub fn siblings_of<'a>(&'a self, binding: &'a Binding) -> impl Iterator<Item = &'a Binding> {
        let ends = |it: &'a Binding| (&it.destination, &it.source, &it.key);
        let from = self.bindings.range(Binding { arguments: Bytes::new(), ..binding.clone() }..);
        from.take_while(move |other| ends(other) == ends(binding))
    }

    pub fn has_binding(&self, binding: &Binding) -> bool {
        self.bindings.contains(binding)
    }

    pub(super) fn declare_exchange(&mut self, definition: ExchangeDefinition) -> Result<(), Refusal> {
        match self.exchanges.get(&definition.name) {
            Some(existing) => existing.definition.check_equivalent(&self.name, &definition)?,
            None => {
                let name = definition.name.clone();
                self.unsettled_holders.extend((definition.kind == ExchangeKind::Delayed).then(|| name.clone()));
                self.exchanges.insert_mut(name.clone(), Exchange::new(definition));
                self.govern_exchange(&name);
            }
        }
        Ok(())
    }

    pub(super) fn delete_exchange(&mut self, name: &Name, if_unused: bool) -> Result<(), Refusal> {
        if if_unused && self.exchanges.get(name).is_some_and(Exchange::has_bindings) {
            return Err(Code::PreconditionFailed.because(format!("{} in use", Resource::exchange(&self.name, name))));
        }
        let inbound = self.remove_exchange(name);
        self.unbind(inbound);
        Ok(())
    }

    /// Removes an exchange with its own bindings, and returns those that lead to it.
    fn remove_exchange(&mut self, name: &Name) -> Vec<Binding> {
        for (binding, _) in self.exchanges.get(name).into_iter().flat_map(Exchange::bindings) {
            self.bindings.remove_mut(binding);
        }
        self.unsettled_holders.extend(self.holder_of(name).map(|_| name.clone()));
        self.exchanges.remove_mut(name);
        self.bindings_to(Destination::Exchange(name.clone()))
    }

    pub(super) fn delete_queue(&mut self, name: &Name) {
        if let Some(queue) = self.queues.get(name) {
            self.names.remove_mut(&queue.id);
            self.unsettled_holders.extend(queue.holds_for.clone());
        }
        self.queues.remove_mut(name);
        self.unbind(self.bindings_to(Destination::Queue(name.clone())));
    }

    pub fn bindings_to(&self, destination: Destination) -> Vec<Binding> {
        let lowest = Binding { destination, source: "".into(), key: Bytes::new(), arguments: Bytes::new() };
        self.bindings
            .range(&lowest..)
            .take_while(|binding| binding.destination == lowest.destination)
            .cloned()
            .collect()
    }

    pub(super) fn bind(&mut self, binding: Binding) -> Result<(), Refusal> {
        let is_local_random = self.exchange(&binding.source)?.routing_kind == ExchangeKind::LocalRandom;
        let (target, kind) = match &binding.destination {
            Destination::Queue(name) => {
                let queue = self.queue(name)?;
                queue.refuse_if_hidden(&self.name)?;
                (Target::Queue(queue.id), Some(queue.kind))
            }
            Destination::Exchange(name) => (Target::Exchange(self.exchange(name)?.definition.name.clone()), None),
        };
        if is_local_random && kind != Some(QueueKind::Classic) {
            return Err(
                Code::PreconditionFailed.because("only classic queues can be bound to an x-local-random exchange")
            );
        }
        self.exchanges.get_mut(&binding.source).expect("checked above").bind(binding.clone(), target)?;
        self.bindings.insert_mut(binding);
        Ok(())
    }

    /// An auto-delete exchange goes with its last binding, and may take others with it.
    pub(super) fn unbind(&mut self, mut bindings: Vec<Binding>) {
        while let Some(binding) = bindings.pop() {
            if self.bindings.remove_mut(&binding)
                && let Some(source) = self.exchanges.get_mut(&binding.source)
            {
                source.unbind(&binding);
                if source.definition.auto_delete && !source.has_bindings() {
                    bindings.extend(self.remove_exchange(&binding.source));
                }
            }
        }
    }
}
