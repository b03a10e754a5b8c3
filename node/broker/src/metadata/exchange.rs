//! One exchange's bindings, and which of them a message matches.

use std::sync::Arc;

use bytes::Bytes;
use rpds::RedBlackTreeMapSync;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::definitions::{DOWNSTREAM_NAME, DOWNSTREAM_VHOST, HASH_HEADER, HASH_PROPERTY, MAX_HOPS};
use super::routing::Journey;
use super::topic::TopicTree;
use super::{Binding, Destination, ExchangeDefinition, ExchangeKind, Policy, QueueId};
use crate::message::{BOUND_FROM, Site, Table, Value};
use crate::{Code, Name, Refusal};

const MAX_WEIGHT: i64 = 10_000;

#[derive(Clone, Debug)]
pub(super) enum Target {
    Queue(QueueId),
    Exchange(Name),
}

/// The bindings with one key.
type Siblings = RedBlackTreeMapSync<Binding, Target>;

#[derive(Clone, Debug)]
pub struct Exchange {
    pub definition: Arc<ExchangeDefinition>,
    pub policy: Option<Arc<Policy>>,
    /// By its argument or its policy.
    pub(super) alternate: Option<Name>,
    pub(crate) routing_kind: ExchangeKind,
    by_key: RedBlackTreeMapSync<Bytes, Siblings>,
    /// The same again, in a topic exchange.
    topics: TopicTree<Siblings>,
}

impl Exchange {
    pub(super) fn new(definition: ExchangeDefinition) -> Self {
        let (routing_kind, (by_key, topics)) =
            (definition.routing_kind().unwrap_or(ExchangeKind::Direct), Default::default());
        Self { definition: Arc::new(definition), policy: None, alternate: None, routing_kind, by_key, topics }
    }

    pub fn has_bindings(&self) -> bool {
        !self.by_key.is_empty()
    }

    pub fn outbound(&self) -> impl Iterator<Item = &Binding> {
        self.bindings().map(|(binding, _)| binding)
    }

    pub fn bound_with(&self, key: &[u8]) -> impl Iterator<Item = &Binding> + use<'_> {
        self.by_key.get(key).into_iter().flat_map(|siblings| siblings.keys())
    }

    /// The keys whose bindings may differ from those of an `earlier` view of it.
    pub fn keys_changed_since<'a>(&'a self, earlier: Option<&'a Self>) -> Vec<&'a Bytes> {
        let Some(earlier) = earlier else { return self.by_key.keys().collect() };
        if self.by_key.ptr_eq(&earlier.by_key) {
            return Vec::new();
        }
        let (mut old, mut changed) = (earlier.by_key.iter().peekable(), Vec::new());
        for (key, siblings) in &self.by_key {
            changed.extend(std::iter::from_fn(|| old.next_if(|(gone, _)| *gone < key)).map(|(gone, _)| gone));
            let before = old.next_if(|(same, _)| *same == key);
            changed.extend(before.is_none_or(|(_, before)| !before.ptr_eq(siblings)).then_some(key));
        }
        changed.into_iter().chain(old.map(|(gone, _)| gone)).collect()
    }

    pub(super) fn bindings(&self) -> impl Iterator<Item = (&Binding, &Target)> {
        self.by_key.values().flatten()
    }

    pub(super) fn bind(&mut self, binding: Binding, target: Target) -> Result<(), Refusal> {
        match self.routing_kind {
            ExchangeKind::Headers => _ = MatchMode::of(Table::stored(&binding.arguments))?,
            ExchangeKind::ConsistentHash => _ = weight_of(&binding)?,
            ExchangeKind::LocalRandom if !binding.key.is_empty() => {
                let key = String::from_utf8_lossy(&binding.key);
                return Err(Code::PreconditionFailed.because(format!("Non empty binding '{key}' key not permitted")));
            }
            _ => {}
        }
        let (key, siblings) = (binding.key.clone(), self.by_key.get(&binding.key).cloned().unwrap_or_default());
        self.set_siblings(key, siblings.insert(binding, target));
        Ok(())
    }

    pub(super) fn unbind(&mut self, binding: &Binding) {
        if let Some((key, siblings)) = self.by_key.get_key_value(&binding.key) {
            self.set_siblings(key.clone(), siblings.remove(binding));
        }
    }

    fn set_siblings(&mut self, key: Bytes, siblings: Siblings) {
        if siblings.is_empty() {
            self.by_key.remove_mut(&key);
            return self.topics.remove(&key);
        }
        if self.routing_kind == ExchangeKind::Topic {
            self.topics.insert(&key, siblings.clone());
        }
        self.by_key.insert_mut(key, siblings);
    }

    pub(super) fn route<'a>(&'a self, journey: &mut Journey<'_>, mut visit: impl FnMut(&'a Target)) {
        let bound_with = |key: &[u8]| self.by_key.get(key).into_iter().flat_map(|siblings| siblings.values());
        match self.routing_kind {
            ExchangeKind::Direct | ExchangeKind::Delayed => journey.keys().flat_map(bound_with).for_each(visit),
            ExchangeKind::Topic => {
                journey.keys().flat_map(|key| self.topics.matching(key)).flat_map(Siblings::values).for_each(visit)
            }
            ExchangeKind::FederationUpstream if !self.lets_downstream(journey) => {}
            ExchangeKind::Fanout | ExchangeKind::FederationUpstream => {
                self.bindings().map(|(_, target)| target).for_each(visit)
            }
            ExchangeKind::Headers => {
                let mut headers: Vec<_> = journey.properties().headers.unwrap_or_default().fields().collect();
                headers.sort_by_key(|(name, _)| *name);
                let matching =
                    self.bindings().filter(|(binding, _)| headers_match(Table::stored(&binding.arguments), &headers));
                matching.map(|(_, target)| target).for_each(visit);
            }
            ExchangeKind::ConsistentHash => {
                let hash = self.hash_of(journey);
                let bids = self.bindings().map(|(binding, target)| (bid(binding, hash), target));
                bids.max_by(|one, other| one.0.total_cmp(&other.0)).into_iter().for_each(|(_, target)| visit(target));
            }
            ExchangeKind::LocalRandom => {
                let local: Vec<_> = self.bindings().filter(|(binding, _)| journey.is_local(binding)).collect();
                let chosen = journey.random().checked_rem(local.len() as u64);
                chosen.into_iter().for_each(|at| visit(local[at as usize].1));
            }
        }
    }

    fn lets_downstream(&self, journey: &mut Journey<'_>) -> bool {
        let arguments = Table::stored(&self.definition.arguments);
        let text = |name| arguments.get(name).and_then(Value::text).unwrap_or_default();
        let max_hops = arguments.get(MAX_HOPS).and_then(Value::integer).unwrap_or(1);
        let downstream = Site { cluster: text(DOWNSTREAM_NAME), vhost: text(DOWNSTREAM_VHOST) };
        journey.properties().headers.is_none_or(|headers| downstream.admits(headers, max_hops))
    }

    fn hash_of(&self, journey: &mut Journey<'_>) -> u64 {
        let argument = |name| Table::stored(&self.definition.arguments).get(name)?.text();
        let value = match (argument(HASH_HEADER), argument(HASH_PROPERTY)) {
            (Some(header), _) => journey.properties().header(header),
            (_, Some(b"correlation_id")) => journey.properties().correlation_id.map(Value::Text),
            (_, Some(b"message_id")) => journey.properties().message_id.map(Value::Text),
            (_, Some(_)) => journey.properties().timestamp.map(Value::Timestamp),
            (None, None) => journey.keys().next().map(Value::Text),
        };
        match value.map(as_text) {
            Some(Value::Text(text)) => xxh3_64(text),
            other => xxh3_64(&Value::array_of(other)),
        }
    }
}

fn weight_of(binding: &Binding) -> Result<i64, Refusal> {
    let key = String::from_utf8_lossy(&binding.key);
    let demand = match key.parse() {
        Ok(weight @ 1..=MAX_WEIGHT) => return Ok(weight),
        Ok(..1) => "be greater than 0".to_owned(),
        Ok(_) => format!("not exceed {MAX_WEIGHT}"),
        Err(_) => "be an integer".to_owned(),
    };
    Err(Code::PreconditionFailed.because(format!("The binding key must {demand}: '{key}'")))
}

/// Weighted rendezvous hashing: the highest bid wins. It needs no state, so every node agrees, and a binding that
/// comes or goes moves only its own share of the keys.
fn bid(binding: &Binding, hash: u64) -> f64 {
    let (Destination::Queue(name) | Destination::Exchange(name)) = &binding.destination;
    let fraction = ((xxh3_64_with_seed(name.as_bytes(), hash) >> 12) as f64 + 0.5) / (1u64 << 52) as f64;
    weight_of(binding).unwrap_or(1) as f64 / -fraction.ln()
}

struct MatchMode {
    needs_all: bool,
    counts_x_fields: bool,
}

impl MatchMode {
    fn of(arguments: Table<'_>) -> Result<Self, Refusal> {
        let (needs_all, counts_x_fields) = match arguments.get("x-match") {
            None | Some(Value::Text(b"all")) => (true, false),
            Some(Value::Text(b"any")) => (false, false),
            Some(Value::Text(b"all-with-x")) => (true, true),
            Some(Value::Text(b"any-with-x")) => (false, true),
            Some(other) => {
                let reason =
                    format!("Invalid x-match field value '{other}'; expected all, any, all-with-x, or any-with-x");
                return Err(Code::PreconditionFailed.because(reason));
            }
        };
        Ok(Self { needs_all, counts_x_fields })
    }
}

/// `headers` are sorted by name. A void value in the binding asks only that the header be there.
fn headers_match(arguments: Table<'_>, headers: &[(&[u8], Value<'_>)]) -> bool {
    let Ok(mode) = MatchMode::of(arguments) else { return false };
    let counts = |name: &[u8]| {
        name != b"x-match" && name != BOUND_FROM.as_bytes() && (mode.counts_x_fields || !name.starts_with(b"x-"))
    };
    let mut matches = arguments.fields().filter(|(name, _)| counts(name)).map(|(name, wanted)| {
        let found = headers.binary_search_by_key(&name, |(name, _)| *name);
        found.is_ok_and(|at| wanted == Value::Void || as_text(wanted) == as_text(headers[at].1))
    });
    if mode.needs_all { matches.all(|matched| matched) } else { matches.any(|matched| matched) }
}

fn as_text(value: Value<'_>) -> Value<'_> {
    if let Value::Bytes(bytes) = value { Value::Text(bytes) } else { value }
}
