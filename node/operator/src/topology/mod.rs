//! The resources that each stand for something inside a broker.
//!
//! A resource's status records what it has declared. Only that is ever deleted, whatever the spec says by then.

mod access;
mod declaration;
mod links;
mod routing;
mod target;
mod users;

use futures_util::FutureExt;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::conditions::Condition;
use crate::controllers::Reconcile;
use crate::kubernetes::{Fields, Kind, Namespace};
use crate::schema::{self, Table};
use crate::trouble::{Attempt, Reason};
use declaration::{Declaration, Removal};
use target::ClusterReference;

const FINALIZER: &str = "leveret.io/topology";

pub struct TopologyKind {
    pub kind: Kind,
    pub definition: fn() -> Json,
    pub reconcile: Reconcile,
}

pub static KINDS: [TopologyKind; 10] = [
    kind::<access::Vhost>(),
    kind::<users::User>(),
    kind::<access::Permission>(),
    kind::<access::TopicPermission>(),
    kind::<routing::Exchange>(),
    kind::<routing::Queue>(),
    kind::<routing::Binding>(),
    kind::<routing::Policy>(),
    kind::<links::Shovel>(),
    kind::<links::Federation>(),
];

const fn kind<Spec: Topology>() -> TopologyKind {
    TopologyKind {
        kind: Spec::KIND,
        definition: || schema::definition(Spec::KIND, schema::of::<Spec>(), schema::of::<Status>(), &["Ready"]),
        reconcile: |namespace, resource| reconcile::<Spec>(namespace, resource).boxed(),
    }
}

/// The spec of one kind.
trait Topology: DeserializeOwned + JsonSchema + Send + Sync + 'static {
    const KIND: Kind;

    /// Changes nothing, in Kubernetes or in the broker.
    fn declaration(&self, namespace: &Namespace, resource: &Json) -> impl Future<Output = Attempt<Declaration>> + Send;
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum DeletionPolicy {
    #[default]
    Delete,
    Retain,
}

fn default_vhost() -> String {
    "/".to_owned()
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
struct Status {
    observed_generation: i64,
    conditions: Vec<Condition>,
    /// Of a User.
    #[serde(skip_serializing_if = "Option::is_none")]
    username: Option<String>,
    /// The Secret with a User's name and password.
    #[serde(skip_serializing_if = "Option::is_none")]
    credentials: Option<crate::kubernetes::Named>,
    #[serde(skip_serializing_if = "Option::is_none")]
    declared: Option<Declared>,
}

/// What the resource has made in the broker.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Declared {
    generation: i64,
    cluster: ClusterReference,
    /// The fields that can no longer change.
    fixed: Table,
    removal: Removal,
}

impl Declared {
    fn check_unchanged(&self, cluster: &ClusterReference, fixed: &Table) -> Attempt<()> {
        let field = |table: &Table, key: &str| table.0.get(key).cloned().unwrap_or_default();
        let changed = fixed.0.keys().find(|key| field(fixed, key) != field(&self.fixed, key));
        let (key, was) = match changed {
            _ if json!(cluster) != json!(self.cluster) => ("rabbitmqClusterReference", json!(self.cluster)),
            Some(key) => (key.as_str(), field(&self.fixed, key)),
            None => return Ok(()),
        };
        Err(Reason::ImmutableField.because(format!("`{key}` cannot change; put back {was}, or make another resource")))
    }
}

async fn reconcile<Spec: Topology>(namespace: &Namespace, resource: &Json) -> Attempt<()> {
    let mut status: Status = serde_json::from_value(resource["status"].clone()).unwrap_or_default();
    status.observed_generation = resource["metadata"]["generation"].as_i64().unwrap_or_default();
    let outcome = if resource.is_being_deleted() {
        match remove(namespace, resource, status.declared.as_ref()).await {
            Ok(()) => return set_finalizer(namespace, Spec::KIND, resource, false).await,
            failure => failure,
        }
    } else {
        declare::<Spec>(namespace, resource, &mut status).await
    };
    status.conditions = vec![Condition::of_outcome(resource, "Ready", &outcome)];
    namespace.set_status(Spec::KIND, resource, json!(status)).await.and(outcome)
}

async fn declare<Spec: Topology>(namespace: &Namespace, resource: &Json, status: &mut Status) -> Attempt<()> {
    set_finalizer(namespace, Spec::KIND, resource, true).await?;
    let (cluster, generation) = (ClusterReference::of(namespace, resource)?, status.observed_generation);
    let declaration = resource.spec::<Spec>()?.declaration(namespace, resource).await?;
    if let Some(declared) = &status.declared {
        declared.check_unchanged(&cluster, &declaration.fixed)?;
        if declaration.removes_itself && declared.generation == generation {
            return Ok(());
        }
    }
    let admin = cluster.admin(namespace).await?;
    if let Some(credentials) = &declaration.credentials {
        status.credentials = Some(credentials.store(namespace, resource, &admin).await?);
        status.username = Some(credentials.username.clone());
    }
    declaration.make(&admin).await?;
    let Declaration { fixed, removal, limits, .. } = declaration;
    status.declared = Some(Declared { generation, cluster, fixed, removal });
    match limits {
        Some(limits) => limits.set(&admin).await,
        None => Ok(()),
    }
}

async fn remove(namespace: &Namespace, resource: &Json, declared: Option<&Declared>) -> Attempt<()> {
    let spec = &resource["spec"];
    let Some(declared) = declared.filter(|_| spec["deletionPolicy"] != "retain") else { return Ok(()) };
    match declared.cluster.admin(namespace).await {
        Ok(admin) => {
            declared.removal.carry_out(&admin, spec["deleteIfEmpty"] == true, spec["deleteIfUnused"] == true).await
        }
        // The cluster is gone, or no longer this namespace's to change.
        Err(trouble) if matches!(trouble.reason, Reason::MissingReference | Reason::NamespaceNotAllowed) => Ok(()),
        Err(trouble) => Err(trouble),
    }
}

async fn set_finalizer(namespace: &Namespace, kind: Kind, resource: &Json, is_wanted: bool) -> Attempt<()> {
    let present: Vec<&str> = resource["metadata"]["finalizers"].items().iter().map(Fields::text).collect();
    if present.contains(&FINALIZER) != is_wanted {
        let others = present.into_iter().filter(|name| *name != FINALIZER);
        let finalizers: Vec<&str> = others.chain(is_wanted.then_some(FINALIZER)).collect();
        let metadata = json!({ "finalizers": finalizers, "resourceVersion": resource["metadata"]["resourceVersion"] });
        namespace.merge(kind, resource.name(), json!({ "metadata": metadata })).await?;
    }
    Ok(())
}
