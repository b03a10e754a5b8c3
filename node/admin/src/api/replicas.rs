//! RabbitMQ's routes for the members and leaders of quorum queues. They take streams too.

use axum::http::{Method, StatusCode};
use axum::response::IntoResponse;
use futures_util::future::join_all;
use leveret_broker::Pattern;
use leveret_broker::metadata::QueueKind;
use leveret_server::inspection::{Inquiry, Queues};
use leveret_server::operations::{Operation, QueueName};
use serde_json::json;

use super::queues;
use super::survey::Survey;
use crate::call::Call;
use crate::reply::{self, Answer, Failure};

const CHANGES_AT_ONCE: usize = 256;

fn check_changeable(call: &Call) -> Result<(), Failure> {
    if call.state.options.http.allows_replica_changes || call.by.is_operator() {
        return Ok(());
    }
    let reason = "`management.restrictions.quorum_queue_replica_operations.disabled` forbids that";
    Err(Failure::not_allowed(reason))
}

fn accepted() -> Answer {
    Ok(StatusCode::ACCEPTED.into_response())
}

pub async fn status(call: &Call) -> Answer {
    let (_, queue) = queues::in_path(call)?;
    if queue.kind == QueueKind::Classic {
        return Err(Failure::bad("a classic queue has no replicas"));
    }
    let survey = Survey::take(call, Inquiry { queues: Queues::These(vec![queue.id]), ..Inquiry::default() }).await?;
    let json = |node: &u64| {
        let log = survey.replicas(queue.id).iter().find(|(at, _)| at == node).map(|(_, it)| it.log).unwrap_or_default();
        let state = match survey.leader(queue) {
            _ if !survey.is_up(*node) => "noproc",
            Some(leader) if leader == *node => "leader",
            _ => "follower",
        };
        let [last, applied] = [log.last_index, log.applied_index].map(Option::unwrap_or_default);
        json!({
            "Node Name": call.node_name(*node), "Raft State": state, "Membership": "voter", "Last Log Index": last,
            "Last Written": last, "Last Applied": applied, "Commit Index": applied, "Snapshot Index": -1,
            "Term": log.vote.map_or(0, |vote| vote.term), "Machine Version": call.metadata.roster().version,
        })
    };
    reply::ok(&queue.placement.members.iter().map(json).collect::<Vec<_>>())
}

pub async fn change(call: &Call) -> Answer {
    check_changeable(call)?;
    let ((vhost, queue), node) = (queues::in_path(call)?, call.object()?.text("node")?.to_owned());
    let queue = QueueName { vhost: vhost.name.to_string(), name: queue.name.to_string() };
    match call.method {
        Method::POST => call.operate(Operation::AddMember { queue, node }).await.and_then(|_| reply::done()),
        _ => call.operate(Operation::RemoveMember { queue, node }).await.and_then(|_| accepted()),
    }
}

pub async fn grow(call: &Call) -> Answer {
    check_changeable(call)?;
    let (node, object) = (call.named_node()?, call.object()?);
    let pattern = |key| Pattern::new(object.optional_text(key)?.unwrap_or(".*")).map_err(Failure::bad);
    let (vhosts, names) = (pattern("vhost_pattern")?, pattern("queue_pattern")?);
    let step = match object.optional_text("strategy")?.unwrap_or("all") {
        "all" => 1,
        "even" => 2,
        other => return Err(Failure::bad(format!("`strategy` must be all or even, not '{other}'"))),
    };
    let mut additions = Vec::new();
    for (vhost, queue) in
        call.metadata.queues().filter(|(vhost, queue)| vhosts.matches(vhost) && names.matches(&queue.name))
    {
        let members = &queue.placement.members;
        if queue.kind != QueueKind::Classic && !members.contains(&node) && members.len() % step == 0 {
            let queue = QueueName { vhost: vhost.to_string(), name: queue.name.to_string() };
            additions.push(Operation::AddMember { queue, node: call.named("node").to_owned() });
        }
    }
    for additions in additions.chunks(CHANGES_AT_ONCE) {
        let running: Vec<_> = additions.iter().map(|addition| call.operate(addition.clone())).collect();
        join_all(running).await.into_iter().try_for_each(|outcome| outcome.map(drop))?;
    }
    reply::done()
}

/// A queue's last member stays.
pub async fn shrink(call: &Call) -> Answer {
    check_changeable(call)?;
    call.named_node()?;
    call.operate(Operation::Shrink { node: call.named("node").to_owned() }).await.and_then(|_| accepted())
}

pub async fn rebalance(call: &Call) -> Answer {
    call.operate(Operation::Rebalance).await.and_then(|_| reply::done())
}
