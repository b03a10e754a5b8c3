//! The LeveretCluster resource.
//!
//! Each step checks the whole spec, brings the objects in Kubernetes up to date, and then does at most one thing to the
//! nodes. It starts from what Kubernetes and the nodes say, so the operator may be stopped anywhere.

mod configuration;
mod credentials;
mod identity;
mod nodes;
mod overrides;
mod ports;
mod rolling;
mod scaling;
mod scene;
mod services;
mod spec;
mod stateful_set;
mod status;
mod storage;

use serde_json::{Value as Json, json};

use crate::admin::Admin;
use crate::kubernetes::{Fields, Kind, Namespace};
use crate::schema;
use crate::trouble::{Attempt, Reason};
use configuration::Files;
use identity::Cluster;
pub use identity::{MANAGER_LABEL, NAME_LABEL};
use nodes::{Pod, Survey};
use scene::Scene;
use status::Status;

pub fn definition() -> Json {
    let mut spec = schema::of::<spec::Spec>();
    // The scale subresource fails where the field is absent.
    overrides::merge(&mut spec, &json!({ "properties": { "replicas": { "default": 1 } } }));
    schema::definition(Kind::CLUSTER, spec, schema::of::<Status>(), &status::COLUMNS)
}

/// The HTTP API of a node that serves clients, as the default user.
pub async fn admin(namespace: &Namespace, resource: &Json) -> Attempt<Admin> {
    let (cluster, pods) = (Cluster::of(namespace, resource)?, nodes::pods(namespace, resource.name()).await?);
    let departing = Status::of(resource).departing;
    match pods.iter().find(|pod| pod.is_ready() && departing != Some(pod.ordinal)) {
        Some(pod) => pod.admin(&cluster, &credentials::login(&cluster).await?).await,
        None => Err(Reason::BrokerUnavailable.because(format!("cluster `{}` has no pod that is ready", cluster.name))),
    }
}

pub async fn reconcile(namespace: &Namespace, resource: &Json) -> Attempt<()> {
    if resource.is_being_deleted() {
        return Ok(());
    }
    let (mut status, mut warnings, mut pods) = (Status::of(resource), Vec::new(), Vec::new());
    let outcome = async {
        let cluster = Cluster::of(namespace, resource)?;
        (pods, warnings) = (nodes::pods(namespace, cluster.name).await?, cluster.spec.warnings());
        if cluster.is_marked("labels", "pauseReconciliation") {
            return Err(Reason::Paused.because("the label `pauseReconciliation` is set"));
        }
        let scene = update_objects(&cluster, &pods, &mut status).await?;
        warnings.extend(credentials::warning(&cluster, &scene.login));
        warnings.extend(missing_plugins(&scene).await);
        step(&scene, &mut status).await
    };
    let outcome = outcome.await;
    status.conclude(resource, &pods, &warnings, &outcome);
    namespace.set_status(Kind::CLUSTER, resource, json!(status)).await.and(outcome)
}

async fn update_objects<'a>(cluster: &'a Cluster<'a>, pods: &'a [Pod], status: &mut Status) -> Attempt<Scene<'a>> {
    cluster.spec.check()?;
    let (files, service) = (Files::of(cluster)?, services::for_clients(cluster)?);
    let wanted_set = stateful_set::wanted(cluster, &files)?;
    let existing = cluster.namespace.get_own(Kind::STATEFUL_SET, wanted_set.name(), cluster.resource).await?;
    let mut set = storage::with_existing_templates(&wanted_set, existing.as_ref())?;
    let growth = storage::growth(cluster, &wanted_set, status.size).await?;
    credentials::check_certificates(cluster).await?;
    cluster.rehearse(Kind::SERVICE, &service).await?;
    cluster.rehearse(Kind::STATEFUL_SET, &set).await?;

    // The spec is sound, and only now is anything changed.
    let login = credentials::keep_default_user(cluster, status.cluster_id.is_some()).await?;
    status.name_default_user(&cluster.namespace.name, &credentials::default_user_secret(cluster), cluster.name);
    credentials::keep_cluster_secret(cluster).await?;
    storage::grow(cluster, growth).await?;
    let staying: Vec<&Pod> = pods.iter().filter(|pod| status.departing != Some(pod.ordinal)).collect();
    let survey = Survey::take(cluster, &login, &staying, status.cluster_id.as_deref(), status.size).await;
    if let Ok(survey) = &survey {
        status.cluster_id = Some(survey.id().to_owned());
    }
    let wanted = cluster.spec.wanted_nodes();
    let size = match status.cluster_id.is_some() || pods.iter().any(Pod::is_ready) {
        true => scaling::size(cluster, status, existing.as_ref(), survey.as_ref().ok()),
        false => wanted,
    };
    for (kind, object) in services::for_discovery(cluster) {
        cluster.apply(kind, &object).await?;
    }
    cluster.apply(Kind::CONFIG_MAP, &files.config_map(cluster, size)).await?;
    cluster.apply(Kind::SERVICE, &service).await?;
    overrides::merge(&mut set, &json!({ "spec": { "replicas": if wanted == 0 { 0 } else { size } } }));
    let set = cluster.namespace.apply(Kind::STATEFUL_SET, &set).await?;
    if size < status.size && status.cluster_id.is_none() {
        // They have read the old size, and would wait for ever for that many founders.
        for pod in pods {
            cluster.namespace.delete(Kind::POD, &pod.object).await?;
        }
    }
    status.needs_rebalance |= size > status.size && status.size > 0;
    status.size = size;
    Ok(Scene { cluster, login, set, pods, survey })
}

async fn step(scene: &Scene<'_>, status: &mut Status) -> Attempt<()> {
    let cluster = scene.cluster;
    let can_spare_one = status.size <= 1 || scene.require_whole(status.size, Reason::Starting).is_ok();
    cluster.apply(Kind::DISRUPTION_BUDGET, &rolling::disruption_budget(cluster, can_spare_one)).await?;
    if cluster.spec.wanted_nodes() == 0 {
        return scene.pods.first().map_or(Ok(()), |_| Err(Reason::ScalingDown.because("stopping every node")));
    }
    rolling::replace_broken(scene, status).await?;
    scaling::shrink(scene, status).await?;
    rolling::replace_next(scene, status).await?;
    scene.require_whole(status.size, if status.needs_rebalance { Reason::Rolling } else { Reason::Starting })?;
    if status.needs_rebalance && !cluster.spec.skip_post_deploy_steps {
        scene.survey()?.admin.post("cluster/rebalance", json!({})).await?;
    }
    status.needs_rebalance = false;
    Ok(())
}

/// Only the broker's release knows what it has built in.
async fn missing_plugins(scene: &Scene<'_>) -> Option<String> {
    let wanted = Some(&scene.cluster.spec.rabbitmq.additional_plugins).filter(|wanted| !wanted.is_empty())?;
    let nodes = scene.survey().ok()?.admin.get("nodes?columns=enabled_plugins").await.ok()?;
    let built_in = nodes.items().iter().find_map(|node| node["enabled_plugins"].as_array())?;
    let is_built_in = |name: &str| name == "rabbitmq_peer_discovery_k8s" || built_in.iter().any(|it| it == name);
    let missing: Vec<&str> = wanted.iter().map(String::as_str).filter(|name| !is_built_in(name)).collect();
    (!missing.is_empty()).then(|| format!("Leveret lacks these `additionalPlugins`: {}", missing.join(", ")))
}
