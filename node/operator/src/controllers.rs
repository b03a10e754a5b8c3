//! Watching the resources, and deciding when each is looked at again.

use std::env;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use futures_util::{FutureExt, StreamExt};
use kube::api::DynamicObject;
use kube::config::KubeConfigOptions;
use kube::runtime::controller::{self, Action};
use kube::runtime::reflector::ObjectRef;
use kube::runtime::{Controller, watcher};
use kube::{Api, Client, Config, ResourceExt};
use serde_json::Value as Json;

use crate::kubernetes::{Kind, Namespace, OPERATOR};
use crate::trouble::{Attempt, Trouble};
use crate::{cluster, topology};

const RESYNC_VARIABLE: &str = "LEVERET_RESYNC_SECONDS";
const DEFAULT_RESYNC: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(3);
const DEBOUNCE: Duration = Duration::from_millis(200);
const RESOURCES_AT_ONCE: u16 = 16;

/// Takes one step towards the resource's spec, writes its status, and says what is still in the way.
pub type Reconcile = for<'a> fn(&'a Namespace, &'a Json) -> BoxFuture<'a, Attempt<()>>;

struct Job {
    client: Client,
    kind: Kind,
    reconcile: Reconcile,
    resync: Duration,
}

async fn look_at(cached: Arc<DynamicObject>, job: Arc<Job>) -> Attempt<Action> {
    let namespace = Namespace::new(job.client.clone(), &cached.namespace().unwrap_or_default());
    // The status records what has been done, and the cache may not have the last step yet.
    let Some(resource) = namespace.get(job.kind, &cached.name_any()).await? else { return Ok(Action::await_change()) };
    Ok(Action::requeue(match (job.reconcile)(&namespace, &resource).await {
        Err(trouble) if trouble.reason.may_pass() => RETRY.min(job.resync),
        _ => job.resync,
    }))
}

fn retry(_: Arc<DynamicObject>, _: &Trouble, _: Arc<Job>) -> Action {
    Action::requeue(RETRY)
}

fn cluster_of(child: DynamicObject) -> Option<ObjectRef<DynamicObject>> {
    let cluster = ObjectRef::new_with(child.labels().get(cluster::NAME_LABEL)?, Kind::CLUSTER.resource());
    Some(cluster.within(&child.namespace()?))
}

async fn control(job: Job, children: &[Kind]) {
    let all = |kind: Kind| Api::<DynamicObject>::all_with(job.client.clone(), &kind.resource());
    let mut controller = Controller::new_with(all(job.kind), watcher::Config::default(), job.kind.resource())
        .with_config(controller::Config::default().debounce(DEBOUNCE).concurrency(RESOURCES_AT_ONCE));
    for kind in children {
        let ours = watcher::Config::default().labels(&format!("{}={OPERATOR}", cluster::MANAGER_LABEL));
        controller = controller.watches_with(all(*kind), kind.resource(), ours, cluster_of);
    }
    let (plural, mut outcomes) = (job.kind.plural, controller.run(look_at, retry, Arc::new(job)).boxed());
    while let Some(outcome) = outcomes.next().await {
        match outcome {
            Ok(_) | Err(controller::Error::ObjectNotFound(_)) => {}
            Err(controller::Error::QueueError(cause)) => tracing::warn!("cannot watch {plural}: {cause}"),
            Err(controller::Error::ReconcilerFailed(cause, which)) => tracing::warn!("cannot read {which}: {cause}"),
            Err(other) => tracing::warn!("{plural}: {other}"),
        }
    }
}

/// Never `~/.kube/config` unasked: whichever cluster that names would be taken over.
async fn connect() -> Result<Client, String> {
    let config = match env::var_os("KUBECONFIG").filter(|files| !files.is_empty()) {
        Some(_) => {
            Config::from_kubeconfig(&KubeConfigOptions::default()).await.map_err(|why| format!("KUBECONFIG: {why}"))?
        }
        None => Config::incluster().map_err(|why| format!("outside a pod, set KUBECONFIG ({why})"))?,
    };
    tracing::info!("using the API server at {}", config.cluster_url);
    Client::try_from(config).map_err(|cause| format!("cannot use that API server: {cause}"))
}

fn resync_interval() -> Result<Duration, String> {
    let Some(text) = env::var_os(RESYNC_VARIABLE) else { return Ok(DEFAULT_RESYNC) };
    let seconds = text.to_str().and_then(|text| text.parse().ok()).filter(|seconds| (1..=86_400).contains(seconds));
    seconds.map(Duration::from_secs).ok_or_else(|| format!("{RESYNC_VARIABLE} must be a number from 1 to 86400"))
}

pub async fn run() -> Result<(), String> {
    let (resync, client) = (resync_interval()?, connect().await?);
    let job = |kind, reconcile| Job { client: client.clone(), kind, reconcile, resync };
    let clusters = job(Kind::CLUSTER, |namespace, resource| cluster::reconcile(namespace, resource).boxed());
    let others = topology::KINDS.iter().map(|it| control(job(it.kind, it.reconcile), &[]));
    join_all(others.chain([control(clusters, &[Kind::POD, Kind::STATEFUL_SET])])).await;
    Err("the watches have ended".to_owned())
}
