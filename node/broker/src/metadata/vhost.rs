//! One vhost's topology, and routing through it.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use rpds::{RedBlackTreeMapSync, RedBlackTreeSetSync};

use super::exchange::{Exchange, Target};
use super::{Binding, Destination, ExchangeDefinition, ExchangeKind, QueueDefinition, QueueId};
use crate::message::Table;
use crate::{Code, Name, Refusal, Resource};

#[derive(Clone, Debug)]
pub struct Vhost {
    pub name: Name,
    pub(super) exchanges: RedBlackTreeMapSync<Name, Exchange>,
    pub(super) queues: RedBlackTreeMapSync<Name, Arc<QueueDefinition>>,
    pub(super) bindings: RedBlackTreeSetSync<Binding>,
}

impl Vhost {
    pub(super) fn new(name: Name, exchanges: impl IntoIterator<Item = ExchangeDefinition>) -> Self {
        let exchanges =
            exchanges.into_iter().map(|exchange| (exchange.name.clone(), Exchange::new(exchange))).collect();
        Self { name, exchanges, queues: Default::default(), bindings: Default::default() }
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

    pub fn has_binding(&self, binding: &Binding) -> bool {
        self.bindings.contains(binding)
    }

    /// Fills `queues` with those that a message reaches, each once. Returns whether its headers had a say.
    pub fn route<'a>(
        &self,
        exchange: &[u8],
        key: &[u8],
        headers: impl Fn() -> Table<'a>,
        queues: &mut Vec<QueueId>,
    ) -> Result<bool, Refusal> {
        queues.clear();
        if exchange.is_empty() {
            queues.extend(str::from_utf8(key).ok().and_then(|name| self.queues.get(name)).map(|queue| queue.id));
            return Ok(false);
        }
        let first = self.exchange(&String::from_utf8_lossy(exchange))?;
        if first.definition.internal {
            let exchange = Resource::exchange(&self.name, &first.definition.name);
            return Err(Code::AccessRefused.because(format!("cannot publish to internal {exchange}")));
        }
        let (mut next, mut waiting, mut seen, mut reads_headers) = (Some(first), Vec::new(), BTreeSet::new(), false);
        while let Some(exchange) = next {
            reads_headers |= exchange.definition.kind == ExchangeKind::Headers;
            exchange.route(key, &headers, |target| match target {
                Target::Queue(id) => queues.push(*id),
                Target::Exchange(name) if *name != first.definition.name && seen.insert(name) => {
                    waiting.extend(self.exchanges.get(name));
                }
                Target::Exchange(_) => {}
            });
            next = waiting.pop();
        }
        queues.sort_unstable();
        queues.dedup();
        Ok(reads_headers)
    }

    pub(super) fn declare_exchange(&mut self, definition: ExchangeDefinition) -> Result<(), Refusal> {
        match self.exchanges.get(&definition.name) {
            Some(existing) => existing.definition.check_equivalent(&self.name, &definition)?,
            None => self.exchanges.insert_mut(definition.name.clone(), Exchange::new(definition)),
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
        self.exchanges.remove_mut(name);
        self.bindings_to(Destination::Exchange(name.clone()))
    }

    pub(super) fn delete_queue(&mut self, name: &Name) {
        self.queues.remove_mut(name);
        self.unbind(self.bindings_to(Destination::Queue(name.clone())));
    }

    fn bindings_to(&self, destination: Destination) -> Vec<Binding> {
        let lowest = Binding { destination, source: "".into(), key: Bytes::new(), arguments: Bytes::new() };
        self.bindings
            .range(&lowest..)
            .take_while(|binding| binding.destination == lowest.destination)
            .cloned()
            .collect()
    }

    pub(super) fn bind(&mut self, binding: Binding) -> Result<(), Refusal> {
        self.exchange(&binding.source)?;
        let target = match &binding.destination {
            Destination::Queue(name) => Target::Queue(self.queue(name)?.id),
            Destination::Exchange(name) => Target::Exchange(self.exchange(name)?.definition.name.clone()),
        };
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
