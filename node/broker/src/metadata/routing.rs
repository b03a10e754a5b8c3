//! Finding the queues that a message reaches.

use std::collections::BTreeSet;

use super::exchange::{Exchange, Target};
use super::{Binding, Destination, ExchangeKind, QueueId, Vhost};
use crate::access::{Permission, Principal};
use crate::message::{Message, Properties};
use crate::{Code, Refusal, Resource};

/// The node on which a message is routed.
#[derive(Clone, Copy)]
pub struct Origin {
    pub node: u64,
    pub random: fn() -> u64,
}

/// One message on its way through a vhost's exchanges.
pub struct Journey<'a> {
    vhost: &'a Vhost,
    origin: Origin,
    message: Message<'a>,
    /// Its properties in AMQP 0-9-1, once an exchange has asked for those of a message of AMQP 1.0.
    converted: Option<Vec<u8>>,
    copy_keys: Vec<&'a [u8]>,
    is_repeatable: bool,
}

impl<'a> Journey<'a> {
    pub fn new(vhost: &'a Vhost, origin: Origin, message: Message<'a>) -> Self {
        Self { vhost, origin, message, converted: None, copy_keys: Vec::new(), is_repeatable: true }
    }

    /// Adds the keys in its `CC` and `BCC` headers.
    pub fn with_copies(mut self) -> Self {
        let properties = self.message.parsed_properties();
        self.is_repeatable = false;
        self.copy_keys = properties.copy_keys("CC").chain(properties.copy_keys("BCC")).collect();
        self.copy_keys.sort_unstable();
        self.copy_keys.dedup();
        self
    }

    /// Whether any message with this exchange and routing key would have gone the same way.
    pub fn is_repeatable(&self) -> bool {
        self.is_repeatable
    }

    pub fn keys(&self) -> impl Iterator<Item = &'a [u8]> {
        [self.message.routing_key].into_iter().chain(self.copy_keys.iter().copied())
    }

    pub(super) fn properties(&mut self) -> Properties<'_> {
        self.is_repeatable = false;
        if !self.message.is_amqp_1_0 {
            return self.message.parsed_properties();
        }
        let convert = || self.message.as_amqp_0_9_1(&mut Vec::new()).properties.to_vec();
        Properties::parse(self.converted.get_or_insert_with(convert)).unwrap_or_default()
    }

    pub(super) fn random(&mut self) -> u64 {
        self.is_repeatable = false;
        (self.origin.random)()
    }

    pub(super) fn is_local(&self, binding: &Binding) -> bool {
        let Destination::Queue(name) = &binding.destination else { return false };
        self.vhost.queues.get(name).is_some_and(|queue| queue.placement.members == [self.origin.node])
    }

    /// As [`Journey::route_from`], for a message that a client has published.
    /// The caller has checked that its publisher may write to the exchange.
    pub fn route(&mut self, by: &Principal, queues: &mut Vec<QueueId>) -> Result<(), Refusal> {
        let name = String::from_utf8_lossy(self.message.exchange);
        if by.has_topic_rules(self.vhost, &name) {
            self.keys().try_for_each(|key| by.check_topic(self.vhost, Permission::Write, &name, key))?;
        }
        if !name.is_empty() && self.vhost.exchange(&name)?.definition.internal {
            let exchange = Resource::exchange(&self.vhost.name, &name);
            return Err(Code::AccessRefused.because(format!("cannot publish to internal {exchange}")));
        }
        self.route_from(&name, queues);
        Ok(())
    }

    /// Fills `queues` with those that the message reaches, each once.
    pub fn route_from(&mut self, first: &str, queues: &mut Vec<QueueId>) {
        queues.clear();
        let (vhost, mut next, mut waiting, mut seen) = (self.vhost, Some(first), Vec::new(), BTreeSet::new());
        while let Some(name) = next {
            let mut reach = |target: &'a Target| match target {
                Target::Queue(id) => queues.push(*id),
                Target::Exchange(name) => waiting.extend((**name != *first && seen.insert(&**name)).then_some(&**name)),
            };
            match vhost.exchanges.get(name) {
                Some(exchange) if self.must_wait_at(exchange) => {
                    queues.extend(vhost.holder_of(name).map(|queue| queue.id))
                }
                Some(exchange) => {
                    let mut is_routed = false;
                    exchange.route(self, |target| {
                        is_routed = true;
                        reach(target);
                    });
                    let alternate = exchange.alternate.as_deref().filter(|_| !is_routed);
                    waiting.extend(alternate.filter(|name| *name != first && seen.insert(name)));
                }
                None if name.is_empty() => {
                    let named = self.keys().filter_map(|key| vhost.queues.get(str::from_utf8(key).ok()?));
                    queues.extend(named.filter(|queue| queue.holds_for.is_none()).map(|queue| queue.id));
                }
                None => {}
            }
            next = waiting.pop();
        }
        queues.sort_unstable();
        queues.dedup();
    }

    fn must_wait_at(&mut self, exchange: &Exchange) -> bool {
        let may_delay = exchange.definition.kind == ExchangeKind::Delayed;
        self.is_repeatable &= !may_delay;
        may_delay && self.message.parsed_properties().delay_ms().is_some()
    }
}
