//! Federating the target's queues from the source's, while clients move across.
//!
//! Only one policy applies to a queue, so each policy gets a twin of higher priority that adds the upstream.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::ensure;
use leveret_links::UPSTREAM;
use serde_json::{Value as Json, json};

use crate::PREFIX;
use crate::address::escaped;
use crate::api::{path, status_of};
use crate::broker::Broker;
use crate::definitions::{Definitions, text};

const SET: &str = "federation-upstream-set";
const PATTERN: &str = "federation-upstream-pattern";
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// A link that cannot log in, or reach the source at all, has mostly said so by then.
const START_PATIENCE: Duration = Duration::from_secs(15);

/// Those that a migration federates.
pub fn vhosts(definitions: &Definitions) -> BTreeSet<String> {
    let ours = definitions
        .of("parameters")
        .iter()
        .chain(definitions.of("policies"))
        .filter(|it| text(it, "name").starts_with(PREFIX));
    ours.map(|it| text(it, "vhost").to_owned()).collect()
}

/// Matches what `pattern` does, unless the name begins with a match of `excluded`.
fn except(excluded: &str, pattern: &str) -> String {
    format!("^(?!{excluded})[\\s\\S]*?(?:{pattern})")
}

/// A policy that takes every upstream, or those that match, would federate its exchanges from the source too.
pub fn hide_upstream_from(policy: &mut Json) -> bool {
    let Some(keys) = policy.get_mut("definition").and_then(Json::as_object_mut) else { return false };
    let pattern = match keys.get(PATTERN).and_then(Json::as_str) {
        Some(pattern) if !pattern.starts_with(&format!("^(?!{PREFIX})")) => except(PREFIX, pattern),
        None if keys.get(SET).is_some_and(|set| set == "all") => except(PREFIX, ""),
        _ => return false,
    };
    keys.remove(SET);
    keys.insert(PATTERN.to_owned(), pattern.into());
    true
}

/// Puts a policy back as it was before [`hide_upstream_from`].
pub fn reveal_upstream_to(policy: &mut Json) -> bool {
    let Some(keys) = policy.get_mut("definition").and_then(Json::as_object_mut) else { return false };
    let wrapping = except(PREFIX, "");
    let inner =
        keys.get(PATTERN).and_then(|it| it.as_str()?.strip_prefix(wrapping.trim_end_matches(')'))?.strip_suffix(')'));
    let Some(inner) = inner.map(str::to_owned) else { return false };
    keys.remove(PATTERN);
    let (key, value) = if inner.is_empty() { (SET, "all".to_owned()) } else { (PATTERN, inner) };
    keys.insert(key.to_owned(), value.into());
    true
}

fn policy_path(policy: &Json) -> String {
    path(["policies", text(policy, "vhost"), text(policy, "name")])
}

fn literal(name: &str) -> String {
    name.chars().flat_map(|it| "\\.+*?()|[]{}^$".contains(it).then_some('\\').into_iter().chain([it])).collect()
}

/// In rising order of priority, above all the `originals`.
fn twins(vhost: &str, originals: &[Json], excluded: &str) -> Vec<Json> {
    let priority = |policy: &Json| policy["priority"].as_i64().unwrap_or(0);
    let mut for_queues: Vec<&Json> = originals.iter().filter(|it| it["apply-to"] != "exchanges").collect();
    // Of two with one priority, the first by name wins.
    for_queues.sort_by_key(|it| (priority(it), std::cmp::Reverse(text(it, "name"))));
    let catch_all = json!({ "name": "", "pattern": "", "apply-to": "queues", "definition": {} });
    let above = originals.iter().map(priority).max().unwrap_or(0);
    let twin = |(policy, rank): (&Json, i64)| {
        let mut keys = policy["definition"].as_object().cloned().unwrap_or_default();
        keys.retain(|key, _| key != "alternate-exchange" && !key.starts_with(UPSTREAM));
        keys.insert(UPSTREAM.to_owned(), PREFIX.into());
        let scope = if matches!(text(policy, "apply-to"), "" | "all") { "queues" } else { text(policy, "apply-to") };
        let name = format!("{PREFIX}.{}", text(policy, "name"));
        json!({
            "vhost": vhost, "name": name.strip_suffix('.').unwrap_or(&name),
            "pattern": except(excluded, text(policy, "pattern")),
            "apply-to": scope, "priority": above.saturating_add(rank), "definition": keys,
        })
    };
    [&catch_all].into_iter().chain(for_queues).zip(1..).map(twin).collect()
}

fn source_uri(source: &Broker, vhost: &str) -> String {
    let (address, login) = (&source.amqp, &source.credentials);
    let [user, password, vhost] = [&login.user, &login.password, vhost].map(escaped);
    let file = source.trust.file.as_ref().filter(|_| address.is_secure);
    let query = file.map(|file| format!("?cacertfile={}", escaped(&file.to_string_lossy()))).unwrap_or_default();
    format!("{}://{user}:{password}@{}:{}/{vhost}{query}", address.scheme(), address.host, address.port)
}

/// A link that stops consuming from an auto-delete queue would delete it, so the queues in `unfederated` get none.
pub fn federate(vhost: &str, unfederated: &[&str], source: &Broker, target: &Broker) -> anyhow::Result<()> {
    let (old, mut originals): (Vec<_>, Vec<_>) =
        target.api.list(&path(["policies", vhost]))?.into_iter().partition(|it| text(it, "name").starts_with(PREFIX));
    let excluded: Vec<String> = ["amq\\.".to_owned(), PREFIX.to_owned()]
        .into_iter()
        .chain(unfederated.iter().map(|name| literal(name) + "$"))
        .collect();
    let twins = twins(vhost, &originals, &excluded.join("|"));
    // From the top, so that no queue is ever under the twin of a policy that is not its own.
    twins.iter().rev().try_for_each(|twin| target.api.put(&policy_path(twin), twin))?;
    let mut stale = old.iter().filter(|old| twins.iter().all(|twin| twin["name"] != old["name"]));
    stale.try_for_each(|policy| target.api.delete(&policy_path(policy)))?;
    for policy in &mut originals {
        if hide_upstream_from(policy) {
            target.api.put(&policy_path(policy), policy)?;
        }
    }
    let upstream = json!({ "value": { "uri": source_uri(source, vhost), "trust-user-id": true } });
    target.api.put(&path(["parameters", UPSTREAM, vhost, PREFIX]), &upstream)
}

/// Those of the migration's upstream. `None` from a RabbitMQ that lacks its federation_management plugin.
fn links(vhost: &str, broker: &Broker) -> anyhow::Result<Option<Vec<Json>>> {
    match broker.api.list(&path(["federation-links", vhost])) {
        Err(error) if matches!(status_of(&error), Some(400 | 404 | 405 | 406)) => Ok(None),
        links => Ok(Some(links?.into_iter().filter(|link| link["upstream"] == PREFIX).collect())),
    }
}

/// Returns whether the target could say that they run.
pub fn await_links(vhost: &str, queues: &[&str], target: &Broker) -> anyhow::Result<bool> {
    let began = Instant::now();
    while let Some(links) = links(vhost, target)? {
        let links: BTreeMap<_, _> = links.iter().map(|link| (text(link, "queue"), link)).collect();
        let is_running = |queue: &str| links.get(queue).is_some_and(|link| link["status"] == "running");
        let Some(queue) = queues.iter().find(|queue| !is_running(queue)) else { return Ok(true) };
        // RabbitMQ's reasons may quote the URI.
        let reason = links.get(queue).and_then(|link| link["error"].as_str()).filter(|_| target.is_leveret());
        ensure!(
            began.elapsed() < START_PATIENCE.min(target.patience),
            "queue '{queue}' in vhost '{vhost}' cannot federate from the source: {}; --from-amqp names the address \
             that the target uses",
            reason.unwrap_or("see the target's log")
        );
        std::thread::sleep(LOOK_INTERVAL);
    }
    Ok(false)
}

pub fn remove(vhost: &str, broker: &Broker) -> anyhow::Result<()> {
    broker.api.delete(&path(["parameters", UPSTREAM, vhost, PREFIX]))?;
    // What a link still holds goes back to the source, and must be there to be moved.
    let began = Instant::now();
    while links(vhost, broker)?.is_some_and(|links| !links.is_empty()) {
        ensure!(began.elapsed() < broker.patience, "the federation links of vhost '{vhost}' have not stopped");
        std::thread::sleep(LOOK_INTERVAL);
    }
    let mut policies = broker.api.list(&path(["policies", vhost]))?;
    // From the bottom, for the same reason as they are made from the top.
    policies.sort_by_key(|policy| policy["priority"].as_i64());
    for mut policy in policies {
        if text(&policy, "name").starts_with(PREFIX) {
            broker.api.delete(&policy_path(&policy))?;
        } else if reveal_upstream_to(&mut policy) {
            broker.api.put(&policy_path(&policy), &policy)?;
        }
    }
    Ok(())
}
