//! What becomes of mirrored queues and their policies on a target that has no mirrors.

use std::collections::BTreeMap;

use leveret_broker::Pattern;
use serde_json::Value as Json;

use crate::definitions::{Definitions, Place, QUEUE_TYPE, named, place, queue_kind, text};

/// They tune a classic queue, and would keep a whole policy from applying to a quorum queue.
const CLASSIC_KEYS: [&str; 3] = ["queue-mode", "queue-master-locator", "queue-version"];

/// Each holds names for the plan.
#[derive(Default)]
pub struct Conversion {
    pub to_quorum: Vec<String>,
    /// Those of `to_quorum` that have `x-queue-type: classic`.
    pub named_classic: Vec<String>,
    pub unmirrored: Vec<String>,
    pub trimmed_policies: Vec<String>,
    pub dropped_policies: Vec<String>,
    pub under_other_policy: Vec<String>,
}

/// By vhost, with the highest priority first.
struct Policies(BTreeMap<String, Vec<(Pattern, Json)>>);

impl Policies {
    fn new<'a>(entries: impl Iterator<Item = (&'a Json, &'a Json)>) -> Self {
        let mut all: BTreeMap<String, Vec<_>> = BTreeMap::new();
        for (entry, value) in entries {
            let (Ok(pattern), Some(mut policy)) = (Pattern::new(text(value, "pattern")), value.as_object().cloned())
            else {
                continue;
            };
            policy.insert("name".to_owned(), entry["name"].clone());
            all.entry(text(entry, "vhost").to_owned()).or_default().push((pattern, Json::from(policy)));
        }
        all.values_mut().for_each(|it| it.sort_by_key(|(_, policy)| std::cmp::Reverse(policy["priority"].as_i64())));
        Self(all)
    }

    fn of_users(definitions: &Definitions) -> Self {
        Self::new(definitions.of("policies").iter().map(|policy| (policy, policy)))
    }

    fn choose(&self, queue: &Json, kind: &str) -> Option<&Json> {
        let applies = |policy: &Json| {
            let scope = text(policy, "apply-to");
            (matches!(scope, "" | "all" | "queues") || scope.strip_suffix("_queues") == Some(kind))
                && (kind == "classic" || CLASSIC_KEYS.iter().all(|key| policy["definition"][key].is_null()))
        };
        let mut candidates = self.0.get(text(queue, "vhost"))?.iter();
        candidates
            .find(|(pattern, policy)| applies(policy) && pattern.matches(text(queue, "name")))
            .map(|(_, policy)| policy)
    }
}

fn is_mirroring(policy: &Json) -> bool {
    !policy["definition"]["ha-mode"].is_null()
}

fn why_not_quorum(queue: &Json, policy: Option<&Json>) -> Option<&'static str> {
    let overflow =
        queue["arguments"]["x-overflow"].as_str().or(policy.and_then(|it| it["definition"]["overflow"].as_str()));
    let reasons = [
        (queue["durable"] != true, "it is not durable"),
        (queue["auto_delete"] == true, "it is auto-delete"),
        (!queue["arguments"]["x-max-priority"].is_null(), "it has priorities"),
        (overflow == Some("reject-publish-dlx"), "its overflow is reject-publish-dlx"),
    ];
    reasons.into_iter().find_map(|(holds, reason)| holds.then_some(reason))
}

/// `listed` has the source's own word on each queue's policy, once its statistics have caught up.
pub fn convert(definitions: &mut Definitions, listed: &BTreeMap<Place, Json>) -> Conversion {
    let mut conversion = Conversion::default();
    let before = Policies::of_users(definitions);
    let operators = definitions.of("parameters").iter().filter(|it| it["component"] == "operator_policy");
    let operators = Policies::new(operators.map(|entry| (entry, &entry["value"])));
    definitions.of_mut("policies").retain_mut(|policy| conversion.trim(named(policy), policy));
    definitions
        .of_mut("parameters")
        .retain_mut(|it| it["component"] != "operator_policy" || conversion.trim(named(it), &mut it["value"]));
    let after = Policies::of_users(definitions);
    for queue in definitions.of_mut("queues").iter_mut().filter(|queue| queue_kind(queue) == "classic") {
        let (policy, name) = (before.choose(queue, "classic"), named(queue));
        let is_said_to_be =
            listed.get(&place(queue)).is_some_and(|it| !it["effective_policy_definition"]["ha-mode"].is_null());
        if !is_said_to_be && !policy.into_iter().chain(operators.choose(queue, "classic")).any(is_mirroring) {
            continue;
        }
        if let Some(reason) = why_not_quorum(queue, policy) {
            conversion.unmirrored.push(format!("{name}: {reason}"));
        } else {
            let mut arguments = queue["arguments"].as_object().cloned().unwrap_or_default();
            CLASSIC_KEYS.iter().for_each(|key| _ = arguments.remove(&format!("x-{key}")));
            conversion
                .named_classic
                .extend(arguments.insert(QUEUE_TYPE.to_owned(), "quorum".into()).map(|_| name.clone()));
            queue["arguments"] = arguments.into();
            conversion.to_quorum.push(name.clone());
        }
        let [old, new] = [policy.filter(|it| !only_mirrors(it)), after.choose(queue, queue_kind(queue))]
            .map(|it| it.map(|it| text(it, "name")));
        if old != new {
            conversion
                .under_other_policy
                .push(format!("{name}: {}", new.map_or("none".to_owned(), |it| format!("'{it}'"))));
        }
    }
    conversion
}

fn is_for_mirrors(key: &str) -> bool {
    key.starts_with("ha-") || CLASSIC_KEYS.contains(&key)
}

fn only_mirrors(policy: &Json) -> bool {
    policy["definition"].as_object().is_some_and(|keys| keys.keys().all(|key| is_for_mirrors(key)))
}

impl Conversion {
    /// Returns whether anything is left of the policy.
    fn trim(&mut self, name: String, policy: &mut Json) -> bool {
        let keys = policy.get_mut("definition").and_then(Json::as_object_mut);
        let Some(keys) = keys.filter(|keys| keys.keys().any(|key| key.starts_with("ha-"))) else { return true };
        keys.retain(|key, _| !is_for_mirrors(key));
        if keys.is_empty() { &mut self.dropped_policies } else { &mut self.trimmed_policies }.push(name);
        !keys.is_empty()
    }
}

/// On the way back, a policy must not replace its own original and end the mirroring there.
pub fn keep_mirroring(definitions: &mut Definitions, on_target: &Definitions) {
    for (section, pointer) in [("policies", "/definition"), ("parameters", "/value/definition")] {
        let originals: BTreeMap<_, _> = on_target.of(section).iter().map(|it| (named(it), it)).collect();
        for policy in definitions.of_mut(section) {
            let original = originals.get(&named(policy)).and_then(|it| it.pointer(pointer)?.as_object());
            let keys =
                policy.pointer_mut(pointer).and_then(Json::as_object_mut).filter(|it| !it.contains_key("ha-mode"));
            if let Some((original, keys)) = original.filter(|it| it.contains_key("ha-mode")).zip(keys) {
                keys.extend(original.clone().into_iter().filter(|(key, _)| is_for_mirrors(key)));
            }
        }
    }
}
