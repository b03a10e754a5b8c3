//! The replicas of quorum queues and streams.

use std::collections::BTreeMap;

use leveret_broker::Resource;
use leveret_server::operations::{Operation, Outcome, QueueName, RefusedChange};

use super::checks::passed;
use super::membership::named_member;
use super::prelude::*;
use crate::control::UNEXPECTED;

const PEEKED_BYTES: usize = 64;
const PAGE: usize = 100;
const REPLICA: &str = "Node Name,Raft State,Membership,Last Log Index,Last Written,Last Applied,Commit Index,\
    Snapshot Index,Term,Machine Version";

#[rustfmt::skip]
pub const VERBS: &[Verb] = &[
    verb(QUEUES, Cluster, ["add_member <queue> <member> --membership:promotable|voter=",
        "Give a queue a replica on a node; it votes once it has caught up",
        "Adding a replica for queue {queue} on node {member}..."],
        |call| change_member(call, "POST queues/quorum/{vhost}/{queue}/replicas/add")),
    verb(QUEUES, Cluster, ["delete_member <queue> <member>", "Take a queue's replica off a node",
        "Removing a replica of queue {queue} on node {member}..."],
        |call| change_member(call, "DELETE queues/quorum/{vhost}/{queue}/replicas/delete")),
    verb(QUEUES, Cluster, ["grow <member> <strategy:all|even> --vhost-pattern=.* --queue-pattern=.* \
        --membership:promotable|voter= --errors-only", "Give queues a replica on a node: all, or those of even size",
        "Growing {strategy} quorum queues on {member}..."], grow),
    verb(QUEUES, Cluster, ["shrink <member> --errors-only", "Take every replica off a node",
        "Shrinking quorum queues on {member}..."], shrink),
    verb(QUEUES, Cluster, ["rebalance <type:all|quorum|stream> --vhost-pattern=.* --queue-pattern=.*",
        "Spread the leaders of all quorum queues and streams evenly", "Re-balancing leaders of all queues..."], rebalance),
    verb(QUEUES | DIAGNOSTICS, Cluster, ["quorum_status <queue>", "Show a queue's replicas",
        "Status of quorum queue {queue} on node {node} ..."],
        |call| Ok(Answer::table(&call.list("queues/quorum/{vhost}/{queue}/status")?, REPLICA.split(',')).aligned())),
    verb(QUEUES, Cluster, ["peek <queue> <position>", "Show a message without consuming it; the first is 1",
        "Peeking at queue {queue} at position {position} on node {node} ..."], peek),
    verb(QUEUES | DIAGNOSTICS, Node, ["check_if_node_is_quorum_critical",
        "Fail if anything would lose its majority without this node",
        "Checking if node {node} is critical for quorum of any queues/streams ..."],
        |call| match peril(call)? {
            Some((message, queues)) => Err(failed_check(message, json!({ "queues": queues }))),
            None => passed(call, "Node {node} reported no queues/streams with minimum quorum", json!({})),
        }),
    verb(UPGRADE, Node, ["await_online_quorum_plus_one", "Wait until that is not so, for 120 s",
        "Will wait for a quorum + 1 of nodes to be online for all quorum queues and streams ..."],
        |call| call.wait(120, || Ok(peril(call)?.map(|(message, _)| message))).map(|()| Answer::Done)),
];

pub fn change_member(call: &Call, route: &str) -> Result<Answer> {
    call.send(route, json!({ "node": named_member(call)? }).to_string())
}

fn sizes(call: &Call) -> Result<BTreeMap<QueueName, usize>> {
    let size = |queue: &Value| {
        (QueueName { vhost: text(&queue["vhost"]), name: text(&queue["name"]) }, items(&queue["members"]).len())
    };
    Ok(call.list("queues?columns=vhost,name,members")?.iter().map(size).collect())
}

fn grow(call: &Call) -> Result<Answer> {
    let [strategy, vhosts, names] = ["strategy", "vhost-pattern", "queue-pattern"].map(|name| call.word(name));
    let body = json!({ "strategy": strategy, "vhost_pattern": vhosts, "queue_pattern": names });
    let (node, before) = (escaped(&named_member(call)?), sizes(call)?);
    call.send(&format!("POST queues/quorum/replicas/on/{node}/grow"), body.to_string())?;
    let grown = sizes(call)?.into_iter().filter(|(queue, size)| before.get(queue).is_some_and(|old| old < size));
    list_changes(call, grown.map(|(queue, _)| queue).collect(), Vec::new())
}

fn shrink(call: &Call) -> Result<Answer> {
    let operation = Operation::Shrink { node: named_member(call)? };
    let Outcome::Members(changes) = call.client()?.operate(operation)? else { bail!(UNEXPECTED) };
    list_changes(call, changes.changed, changes.refused)
}

fn list_changes(call: &Call, changed: Vec<QueueName>, refused: Vec<RefusedChange>) -> Result<Answer> {
    let sizes = sizes(call)?;
    let done = changed.into_iter().filter(|_| !call.has("errors-only")).map(|queue| (queue, "ok".to_owned()));
    let results = done.chain(refused.into_iter().map(|change| (change.queue, format!("error: {}", change.reason))));
    let row = |(queue, result): (QueueName, _)| json!([queue.vhost, queue.name, sizes.get(&queue), result]);
    Ok(Answer::table(&results.map(row).collect::<Vec<_>>(), ["vhost=0", "name=1", "size=2", "result=3"]))
}

fn rebalance(call: &Call) -> Result<Answer> {
    if [call.word("vhost-pattern"), call.word("queue-pattern")] != [".*"; 2] {
        return Err(failure(USAGE, "leaders are balanced over all queues at once, so the only pattern is `.*`"));
    }
    let Outcome::Leaders(leaders) = call.client()?.operate(Operation::Rebalance)? else { bail!(UNEXPECTED) };
    Ok(Answer::table(items(&json!(leaders.nodes)), ["Node name=name", "Number of quorum queues=leaders"]).aligned())
}

fn peek(call: &Call) -> Result<Answer> {
    let (mut ahead, mut from) = (call.number::<std::num::NonZeroUsize>("position")?.get() - 1, String::new());
    let message = loop {
        let count = PAGE.min(ahead + 1);
        let page =
            call.get(&format!("queues/{{vhost}}/{{queue}}/messages?count={count}&truncate={PEEKED_BYTES}{from}"))?;
        match (items(&page["messages"]).get(ahead), page["next"].as_u64()) {
            (Some(message), _) => break message.clone(),
            (None, Some(next)) => (ahead, from) = (ahead - items(&page["messages"]).len(), format!("&from={next}")),
            (None, None) => bail!("the queue does not have a message at that position"),
        }
    };
    let mut fields = vec![
        ("routing_keys".to_owned(), message["routing_key"].clone()),
        ("exchange".to_owned(), message["exchange"].clone()),
        (format!("payload (max {PEEKED_BYTES} bytes)"), message["payload"].clone()),
    ];
    let pairs = |object: &Value| object.as_object().cloned().into_iter().flatten();
    fields.extend(pairs(&message["properties"]).filter(|(name, _)| name != "headers"));
    fields.extend(pairs(&message["properties"]["headers"]).map(|(name, value)| (format!("header.{name}"), value)));
    Ok(match call.formatter() {
        "json" => Answer::Report(Vec::new(), json!({ "result": "ok", "message": Value::from_iter(fields) })),
        _ => Answer::table(items(&json!(fields)), ["keys=0", "values=1"]).aligned(),
    })
}

/// What would lose its majority without the node. Unlike RabbitMQ's, a drained node still votes.
fn peril(call: &Call) -> Result<Option<(String, Value)>> {
    let Outcome::Criticality(peril) = call.client()?.operate(Operation::QuorumCritical)? else { bail!(UNEXPECTED) };
    if !peril.is_critical {
        return Ok(None);
    }
    let readable = |QueueName { vhost, name }: &QueueName| Resource::queue(vhost, name).to_string();
    let mut names: Vec<_> = peril.queues.iter().map(readable).collect();
    names.extend(peril.is_critical_for_metadata.then(|| "the metadata".to_owned()));
    let queue = |queue: &QueueName| json!({ "name": queue.name, "virtual_host": queue.vhost, "readable_name": readable(queue) });
    let message = format!("{} will become unavailable if node {} stops", names.join(", "), peril.node);
    Ok(Some((message, peril.queues.iter().map(queue).collect())))
}
