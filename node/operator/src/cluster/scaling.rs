//! Changing the number of nodes. New ones join by themselves; old ones are taken out one at a time, the last first.
//!
//! A node that has left is a cluster of its own, and so is whatever starts on its volume. So a departure is recorded
//! in the status before it begins, and ends only when pod and volume are gone, whatever the spec says by then.

use serde_json::{Value as Json, json};

use super::identity::{Cluster, SERVING_LABEL};
use super::nodes::{Pod, Survey, name_queues};
use super::scene::Scene;
use super::spec::MAX_NODES;
use super::status::Status;
use super::storage;
use crate::kubernetes::{Fields, Kind};
use crate::trouble::{Attempt, Reason};

/// How many nodes have a place for now. It never drops a member.
pub fn size(cluster: &Cluster, status: &Status, existing: Option<&Json>, survey: Option<&Survey>) -> u32 {
    let running = existing.and_then(|set| set["spec"]["replicas"].as_u64()).unwrap_or(0).min(MAX_NODES.into()) as u32;
    let members = survey.map(|it| (1..=MAX_NODES).rev().find(|n| it.member(cluster, n - 1).is_some()).unwrap_or(0));
    decide_size(cluster.spec.wanted_nodes(), running, members, status)
}

/// `members` is the number of pods that it takes to run them all, if that is known.
fn decide_size(wanted: u32, running: u32, members: Option<u32>, status: &Status) -> u32 {
    match (status.departing, members) {
        (Some(ordinal), Some(members)) => members.max(ordinal),
        (Some(_), None) => status.size,
        (None, _) => wanted.max(running).max(status.size).max(members.unwrap_or(0)),
    }
}

/// Exclusive and transient queues would not outlive a restart either.
async fn require_no_classic_queues(survey: &Survey, node: &str) -> Attempt<()> {
    let all = survey.admin.get("queues?columns=name,vhost,node,type,durable,exclusive").await?;
    let is_in_the_way =
        |it: &&Json| it["node"] == node && it["type"] == "classic" && it["durable"] == true && it["exclusive"] != true;
    match &all.items().iter().filter(is_in_the_way).cloned().collect::<Vec<_>>()[..] {
        [] => Ok(()),
        queues => Err(Reason::ClassicQueuesInTheWay
            .because(format!("node {node} stays until these are deleted: {}", name_queues(queues)))),
    }
}

async fn set_serving(cluster: &Cluster<'_>, pod: &Pod, is_serving: bool) -> Attempt<()> {
    if pod.is_serving() != is_serving {
        let change = json!({ "metadata": { "labels": { SERVING_LABEL: is_serving.to_string() } } });
        cluster.namespace.merge(Kind::POD, pod.name(), change).await?;
    }
    Ok(())
}

async fn begin_departure(scene: &Scene<'_>, status: &mut Status, ordinal: u32) -> Attempt<()> {
    let survey = scene.survey()?;
    // A pod that never joined, perhaps for want of a host, has nothing to hand over.
    if let Some(member) = survey.member(scene.cluster, ordinal) {
        scene.require_whole(scene.cluster.spec.wanted_nodes(), Reason::ScalingDown)?;
        require_no_classic_queues(survey, member["name"].text()).await?;
    }
    (status.departing, status.needs_rebalance) = (Some(ordinal), true);
    Err(Reason::ScalingDown.because(format!("taking pod {} out", scene.cluster.pod_name(ordinal))))
}

async fn leave(scene: &Scene<'_>, status: &mut Status, pod: &Pod, member: &Json) -> Attempt<()> {
    let (admin, node) = (pod.admin(scene.cluster, &scene.login).await?, member["name"].text());
    if member["duty"] != "leaving" {
        // A drained node gets no new queues, so this second look is the last word.
        admin.post("cluster/drain", json!({ "node": node })).await?;
        match require_no_classic_queues(scene.survey()?, node).await {
            Err(trouble) if trouble.reason == Reason::ClassicQueuesInTheWay => {
                admin.post("cluster/revive", json!({ "node": node })).await?;
                set_serving(scene.cluster, pod, true).await?;
                status.departing = None;
                return Err(trouble);
            }
            outcome => outcome?,
        }
    }
    admin.post("cluster/leave", json!({ "node": node, "confirm": true })).await.map(drop)
}

async fn continue_departure(scene: &Scene<'_>, status: &mut Status, ordinal: u32) -> Attempt<()> {
    let (name, pod) = (scene.cluster.pod_name(ordinal), scene.pod(ordinal));
    if let Some(pod) = pod {
        set_serving(scene.cluster, pod, false).await?;
    }
    Err(Reason::ScalingDown.because(match (scene.survey()?.member(scene.cluster, ordinal), pod) {
        (Some(member), Some(pod)) => match leave(scene, status, pod, member).await {
            Ok(()) => format!("pod {name} has left the cluster"),
            Err(trouble) if trouble.reason == Reason::ClassicQueuesInTheWay => return Err(trouble),
            Err(trouble) => format!("moving the replicas off pod {name} ({})", trouble.message),
        },
        (Some(_), None) => format!("waiting for pod {name}, whose node has yet to leave"),
        (None, Some(_)) => format!("waiting for pod {name} to stop"),
        (None, None) if storage::discard(scene.cluster, &scene.set, ordinal).await? => {
            status.departing = None;
            format!("pod {name} is gone")
        }
        (None, None) => format!("deleting the volumes of pod {name}"),
    }))
}

/// Succeeds only if no node is to go.
pub async fn shrink(scene: &Scene<'_>, status: &mut Status) -> Attempt<()> {
    match status.departing {
        Some(ordinal) => continue_departure(scene, status, ordinal).await,
        None if status.size > scene.cluster.spec.wanted_nodes() => {
            begin_departure(scene, status, status.size - 1).await
        }
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(size: u32, departing: Option<u32>) -> Status {
        Status::of(&json!({ "status": { "size": size, "departing": departing } }))
    }

    #[test]
    fn a_lower_number_in_the_spec_stops_no_pod_by_itself() {
        assert_eq!(decide_size(3, 5, Some(5), &status(5, None)), 5);
        assert_eq!(decide_size(3, 0, None, &status(5, None)), 5, "after a stop of all nodes");
        assert_eq!(decide_size(3, 3, Some(5), &status(0, None)), 5, "after the status was lost");
        assert_eq!(decide_size(5, 3, Some(3), &status(3, None)), 5);
    }

    #[test]
    fn a_departing_pod_runs_for_just_as_long_as_its_node_is_a_member() {
        assert_eq!(decide_size(3, 5, Some(5), &status(5, Some(4))), 5);
        assert_eq!(decide_size(3, 5, None, &status(5, Some(4))), 5, "while no node answers");
        assert_eq!(decide_size(3, 5, Some(3), &status(5, Some(4))), 4);
        assert_eq!(decide_size(7, 5, Some(4), &status(5, Some(4))), 4, "though the spec wants it back");
        assert_eq!(decide_size(3, 4, Some(5), &status(4, Some(4))), 5, "if it joined at the last moment");
    }
}
