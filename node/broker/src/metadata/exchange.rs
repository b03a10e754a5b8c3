//! One exchange's bindings, and which of them a message matches.

use std::sync::Arc;

use bytes::Bytes;
use rpds::RedBlackTreeMapSync;

use super::topic::TopicTree;
use super::{Binding, ExchangeDefinition, ExchangeKind, QueueId};
use crate::message::{Table, Value};
use crate::{Code, Name, Refusal};

#[derive(Clone, Debug)]
pub(super) enum Target {
    Queue(QueueId),
    Exchange(Name),
}

#[derive(Clone, Debug)]
pub struct Exchange {
    pub definition: Arc<ExchangeDefinition>,
    by_key: RedBlackTreeMapSync<Bytes, RedBlackTreeMapSync<Binding, Target>>,
    topics: TopicTree,
}

impl Exchange {
    pub(super) fn new(definition: ExchangeDefinition) -> Self {
        Self { definition: Arc::new(definition), by_key: Default::default(), topics: TopicTree::default() }
    }

    pub fn has_bindings(&self) -> bool {
        !self.by_key.is_empty()
    }

    pub(super) fn bindings(&self) -> impl Iterator<Item = (&Binding, &Target)> {
        self.by_key.values().flatten()
    }

    pub(super) fn bind(&mut self, binding: Binding, target: Target) -> Result<(), Refusal> {
        match self.definition.kind {
            ExchangeKind::Headers => _ = MatchMode::of(Table::stored(&binding.arguments))?,
            ExchangeKind::Topic => self.topics.insert(&binding.key),
            ExchangeKind::Direct | ExchangeKind::Fanout => {}
        }
        let (key, siblings) = (binding.key.clone(), self.by_key.get(&binding.key).cloned().unwrap_or_default());
        self.by_key.insert_mut(key, siblings.insert(binding, target));
        Ok(())
    }

    pub(super) fn unbind(&mut self, binding: &Binding) {
        let Some(siblings) = self.by_key.get_mut(&binding.key) else { return };
        siblings.remove_mut(binding);
        if siblings.is_empty() {
            self.by_key.remove_mut(&binding.key);
            self.topics.remove(&binding.key);
        }
    }

    pub(super) fn route<'a, 'b>(&'a self, key: &[u8], headers: impl Fn() -> Table<'b>, visit: impl FnMut(&'a Target)) {
        let bound_with = |key: &[u8]| self.by_key.get(key).into_iter().flat_map(|siblings| siblings.values());
        match self.definition.kind {
            ExchangeKind::Direct => bound_with(key).for_each(visit),
            ExchangeKind::Topic => self.topics.matching(key).flat_map(|pattern| bound_with(pattern)).for_each(visit),
            ExchangeKind::Fanout => self.bindings().map(|(_, target)| target).for_each(visit),
            ExchangeKind::Headers => {
                let mut headers: Vec<_> = headers().fields().collect();
                headers.sort_by_key(|(name, _)| *name);
                let matching =
                    self.bindings().filter(|(binding, _)| headers_match(Table::stored(&binding.arguments), &headers));
                matching.map(|(_, target)| target).for_each(visit);
            }
        }
    }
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
    let counts = |name: &[u8]| name != b"x-match" && (mode.counts_x_fields || !name.starts_with(b"x-"));
    let mut matches = arguments.fields().filter(|(name, _)| counts(name)).map(|(name, wanted)| {
        let found = headers.binary_search_by_key(&name, |(name, _)| *name);
        found.is_ok_and(|at| wanted == Value::Void || as_text(wanted) == as_text(headers[at].1))
    });
    if mode.needs_all { matches.all(|matched| matched) } else { matches.any(|matched| matched) }
}

fn as_text(value: Value<'_>) -> Value<'_> {
    if let Value::Bytes(bytes) = value { Value::Text(bytes) } else { value }
}
