//! Replacing outdated pods one at a time, and only those whose node can be spared.

use serde_json::{Value as Json, json};

use super::identity::Cluster;
use super::nodes::{Pod, name_queues};
use super::scene::Scene;
use super::status::Status;
use crate::kubernetes::{Fields, Kind};
use crate::trouble::{Attempt, Reason};

/// The last first. Until the StatefulSet's controller has seen the template, a new pod might be outdated too.
fn outdated<'a>(scene: &'a Scene) -> Attempt<Vec<&'a Pod>> {
    let progress = &scene.set["status"];
    if progress["observedGeneration"] != scene.set["metadata"]["generation"] {
        return Err(Reason::Starting.because("waiting for the StatefulSet's controller"));
    }
    let is_outdated =
        |pod: &&Pod| pod.object["metadata"]["labels"]["controller-revision-hash"] != progress["updateRevision"];
    Ok(scene.pods.iter().rev().filter(is_outdated).collect())
}

async fn replace(scene: &Scene<'_>, status: &mut Status, pod: &Pod) -> Attempt<()> {
    scene.cluster.namespace.delete(Kind::POD, &pod.object).await?;
    status.needs_rebalance = true;
    Err(Reason::Rolling.because(format!("replacing pod {}", pod.name())))
}

/// A node that is out of the cluster anyway need not wait its turn, or a bad change could never be taken back.
pub async fn replace_broken(scene: &Scene<'_>, status: &mut Status) -> Attempt<()> {
    let is_out = |pod: &Pod| match &scene.survey {
        Ok(survey) => survey.member(scene.cluster, pod.ordinal).is_none_or(|member| member["is_up"] == false),
        Err(_) => !pod.is_running() || (status.cluster_id.is_none() && !scene.pods.iter().any(Pod::is_ready)),
    };
    let is_broken = |pod: &&Pod| !pod.is_ready() && !pod.object.is_being_deleted() && is_out(pod);
    match outdated(scene)?.into_iter().find(is_broken) {
        Some(pod) => replace(scene, status, pod).await,
        None => Ok(()),
    }
}

fn require_turn(scene: &Scene, size: u32, pod: &Pod) -> Attempt<()> {
    if !pod.is_ready() {
        // It takes no clients, so only the replicas matter. Perhaps no pod can be ready until it is replaced.
        return scene.require_whole_with(size, Reason::Rolling, |pod| !pod.object.is_being_deleted());
    }
    scene.require_whole(size, Reason::Rolling)?;
    match scene.set["status"]["availableReplicas"].as_u64() < Some(size.into()) {
        true => Err(Reason::Rolling.because("waiting for every pod to count as available")),
        false => Ok(()),
    }
}

async fn require_spare(scene: &Scene<'_>, pod: &Pod) -> Attempt<()> {
    let verdict = pod.admin(scene.cluster, &scene.login).await?.get("cluster/quorum-critical").await?;
    if verdict["is_critical"] == false {
        return Ok(());
    }
    let queues = verdict["queues"].items();
    let needy = if queues.is_empty() { "the metadata".to_owned() } else { name_queues(queues) };
    Err(Reason::QuorumCritical.because(format!("pod {} is not stopped: {needy} would have no majority", pod.name())))
}

pub async fn replace_next(scene: &Scene<'_>, status: &mut Status) -> Attempt<()> {
    let outdated = outdated(scene)?;
    let Some(pod) = outdated.iter().min_by_key(|pod| pod.is_ready()) else { return Ok(()) };
    if pod.object.is_being_deleted() {
        return Err(Reason::Rolling.because(format!("replacing pod {}", pod.name())));
    }
    // A node that is alone has nobody to wait for.
    if status.size > 1 {
        require_turn(scene, status.size, pod)?;
        require_spare(scene, pod).await?;
    }
    replace(scene, status, pod).await
}

/// Kubernetes takes a ready pod for a healthy one, though its replicas may still be catching up.
pub fn disruption_budget(cluster: &Cluster, can_spare_one: bool) -> Json {
    json!({
        "metadata": cluster.metadata(&cluster.child("server")),
        "spec": { "selector": { "matchLabels": cluster.selector() }, "maxUnavailable": u8::from(can_spare_one) },
    })
}
