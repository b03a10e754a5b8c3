//! Policies: settings for all the queues and exchanges whose names match a pattern.

use std::cmp::Reverse;
use std::sync::Arc;

use bytes::Bytes;
use rpds::RedBlackTreeMapSync;
use serde::{Deserialize, Serialize};

use super::QueueKind;
use super::keys::{SetBy, Takes, by_policy_key};
use crate::message::{Table, Value};
use crate::{Code, Name, Pattern, Refusal};

pub const ALTERNATE_EXCHANGE: &str = "alternate-exchange";
const FEDERATION_KEYS: [&str; 3] = ["federation-upstream", "federation-upstream-set", "federation-upstream-pattern"];

/// The upstreams that a policy federates from.
#[derive(Clone, Copy, Debug)]
pub enum Federation<'a> {
    Upstream(&'a str),
    Set(&'a str),
    Pattern(&'a str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Author {
    User,
    Operator,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApplyTo {
    All,
    Exchanges,
    Queues,
    ClassicQueues,
    QuorumQueues,
    Streams,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    pub name: Name,
    pub pattern: String,
    pub apply_to: ApplyTo,
    pub priority: i64,
    /// The fields of an AMQP table.
    pub definition: Bytes,
}

impl Policy {
    /// `None` stands for an exchange.
    fn concerns(&self, kind: Option<QueueKind>) -> bool {
        let is_meant = match self.apply_to {
            ApplyTo::All => true,
            ApplyTo::Exchanges => kind.is_none(),
            ApplyTo::Queues => kind.is_some(),
            ApplyTo::ClassicQueues => kind == Some(QueueKind::Classic),
            ApplyTo::QuorumQueues => kind == Some(QueueKind::Quorum),
            ApplyTo::Streams => kind == Some(QueueKind::Stream),
        };
        let mut keys = Table::stored(&self.definition).fields().filter_map(|(name, _)| by_policy_key(name));
        is_meant && kind.is_none_or(|kind| keys.all(|key| key.kinds.contains(&kind)))
    }

    pub fn federation(&self) -> Option<Federation<'_>> {
        let text = |key| str::from_utf8(Table::stored(&self.definition).get(key)?.text()?).ok();
        let [upstream, set, pattern] = FEDERATION_KEYS.map(text);
        upstream.map(Federation::Upstream).or(set.map(Federation::Set)).or(pattern.map(Federation::Pattern))
    }

    /// For whoever sets it. A stored policy is not held to this, so that it always opens.
    pub fn check_federation(&self) -> Result<(), String> {
        let definition = Table::stored(&self.definition);
        match self.federation() {
            _ if FEDERATION_KEYS.iter().filter(|key| definition.get(key).is_some()).count() > 1 => {
                Err(format!("it may have only one of {}", FEDERATION_KEYS.join(", ")))
            }
            Some(Federation::Pattern(pattern)) => Pattern::new(pattern)
                .map(drop)
                .map_err(|why| format!("invalid key 'federation-upstream-pattern': {why}")),
            _ => Ok(()),
        }
    }

    /// Whether any queue or exchange could take a setting from it.
    pub fn can_have_effect(&self) -> bool {
        let definition = Table::stored(&self.definition);
        let is_for_queues = definition.fields().any(|(name, _)| by_policy_key(name).is_some());
        is_for_queues && QueueKind::ALL.into_iter().any(|kind| self.concerns(Some(kind)))
            || definition.get(ALTERNATE_EXCHANGE).is_some() && self.concerns(None)
            || self.federation().is_some() && self.apply_to != ApplyTo::Streams
    }

    fn compile(&self, author: Author) -> Result<Pattern, String> {
        let definition = Table::stored(&self.definition);
        if self.name.is_empty() || definition.as_bytes().is_empty() {
            return Err("it needs a name and at least one key".to_owned());
        }
        let (least, noun) = match author {
            Author::User => (SetBy::Policy, "a policy"),
            Author::Operator => (SetBy::Operator, "an operator policy"),
        };
        for (name, value) in definition.fields() {
            let shown = String::from_utf8_lossy(name);
            let takes = match by_policy_key(name) {
                Some(key) if key.set_by >= least => &key.takes,
                None if shown == ALTERNATE_EXCHANGE && author == Author::User => &Takes::ShortText,
                None if FEDERATION_KEYS.contains(&&*shown) && author == Author::User => &Takes::ShortText,
                _ => return Err(format!("'{shown}' is not a key that {noun} takes")),
            };
            takes.check(value).map_err(|why| format!("invalid key '{shown}': {why}"))?;
        }
        let retries = definition.get("delayed-retry-type").is_some_and(|kind| kind != Value::Text(b"disabled"));
        if retries && definition.get("delayed-retry-min").is_none() {
            return Err("'delayed-retry-type' needs 'delayed-retry-min'".to_owned());
        }
        let delay = |key| definition.get(key).and_then(Value::integer);
        if delay("delayed-retry-max").is_some_and(|max| Some(max) < delay("delayed-retry-min")) {
            return Err("'delayed-retry-max' is below 'delayed-retry-min'".to_owned());
        }
        Pattern::new(&self.pattern)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Policies(RedBlackTreeMapSync<Name, (Arc<Policy>, Pattern)>);

impl Policies {
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Policy>> {
        self.0.values().map(|(policy, _)| policy)
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Policy>> {
        self.0.get(name).map(|(policy, _)| policy)
    }

    pub(super) fn set(&mut self, author: Author, policy: Policy) -> Result<(), Refusal> {
        let refuse = |why| Code::PreconditionFailed.because(format!("policy '{}' is refused: {why}", policy.name));
        let pattern = policy.compile(author).map_err(refuse)?;
        self.0.insert_mut(policy.name.clone(), (Arc::new(policy), pattern));
        Ok(())
    }

    pub(super) fn clear(&mut self, name: &str) -> Result<(), Refusal> {
        let was_there = self.0.remove_mut(name).then_some(());
        was_there.ok_or_else(|| Code::NotFound.because(format!("no policy '{name}'")))
    }

    /// The one of highest priority, and of those the first by name.
    pub fn choose(&self, name: &str, kind: Option<QueueKind>) -> Option<Arc<Policy>> {
        let matching = self.0.values().filter(|(policy, pattern)| policy.concerns(kind) && pattern.matches(name));
        matching.map(|(policy, _)| policy).min_by_key(|policy| Reverse(policy.priority)).cloned()
    }
}
