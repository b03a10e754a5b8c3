//! The names and labels of what belongs to one cluster. The names are those that RabbitMQ's operator gives.

use serde_json::{Value as Json, json};

use super::spec::Spec;
use crate::kubernetes::{Fields, Kind, Namespace, OPERATOR, owned_by};
use crate::trouble::{Attempt, Reason};

pub const NAME_LABEL: &str = "app.kubernetes.io/name";
pub const MANAGER_LABEL: &str = "app.kubernetes.io/managed-by";
/// The clients' Service picks only pods on which this is `true`.
pub const SERVING_LABEL: &str = "leveret.io/serving";
/// A pod's label for its revision, `NAME-server-HASH`, may have 63.
const MAX_NAME_CHARACTERS: usize = 45;

pub struct Cluster<'a> {
    pub namespace: &'a Namespace,
    pub resource: &'a Json,
    pub name: &'a str,
    pub spec: Spec,
}

impl<'a> Cluster<'a> {
    pub fn of(namespace: &'a Namespace, resource: &'a Json) -> Attempt<Self> {
        let name = resource.name();
        if name.len() > MAX_NAME_CHARACTERS || name.contains('.') || name.starts_with(|it: char| it.is_ascii_digit()) {
            let rule = format!("begin with a letter, have no dot, and be at most {MAX_NAME_CHARACTERS} long");
            return Err(Reason::InvalidSpec.because(format!("a cluster's name must {rule}")));
        }
        Ok(Self { namespace, resource, name, spec: resource.spec()? })
    }

    pub fn child(&self, role: &str) -> String {
        format!("{}-{role}", self.name)
    }

    pub fn pod_name(&self, ordinal: u32) -> String {
        format!("{}-server-{ordinal}", self.name)
    }

    /// What follows a pod's name in DNS.
    pub fn pod_domain(&self) -> String {
        format!(".{}-nodes.{}", self.name, self.namespace.name)
    }

    pub fn service_host(&self) -> String {
        format!("{}.{}.svc", self.name, self.namespace.name)
    }

    /// With the name `rabbit`, which scripts pass to `-n`.
    pub fn node_name(&self, pod: &str) -> String {
        format!("rabbit@{pod}{}", self.pod_domain())
    }

    pub fn selector(&self) -> Json {
        json!({ NAME_LABEL: self.name, MANAGER_LABEL: OPERATOR })
    }

    pub fn serving_selector(&self) -> Json {
        json!({ NAME_LABEL: self.name, MANAGER_LABEL: OPERATOR, SERVING_LABEL: "true" })
    }

    pub fn metadata(&self, name: &str) -> Json {
        let own = self.resource["metadata"]["labels"].as_object().into_iter().flatten();
        let mut labels = self.selector();
        for (key, value) in own.filter(|(key, _)| !key.starts_with("app.kubernetes.io/")) {
            labels[key] = value.clone();
        }
        json!({ "name": name, "labels": labels, "ownerReferences": owned_by(self.resource) })
    }

    /// Whether a label or an annotation, under either operator's prefix, is `true`.
    pub fn is_marked(&self, section: &str, key: &str) -> bool {
        let marks = &self.resource["metadata"][section];
        ["leveret.io", "rabbitmq.com"].iter().any(|prefix| marks[format!("{prefix}/{key}")] == "true")
    }

    /// Never takes over another's object, such as that of a RabbitmqCluster with the same name.
    pub async fn apply(&self, kind: Kind, object: &Json) -> Attempt<Json> {
        self.namespace.get_own(kind, object.name(), self.resource).await?;
        self.namespace.apply(kind, object).await
    }

    /// Has the API server judge the object, and changes nothing.
    pub async fn rehearse(&self, kind: Kind, object: &Json) -> Attempt<()> {
        self.namespace.get_own(kind, object.name(), self.resource).await?;
        self.namespace.rehearse(kind, object).await.map(drop)
    }
}
