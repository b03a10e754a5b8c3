//! The API server. Objects are plain JSON, so that one which cannot be understood fails alone and not a whole watch.

use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::trouble::{Attempt, Reason};

pub const GROUP: &str = "leveret.io";
pub const VERSION: &str = "v1beta1";
pub const OPERATOR: &str = "leveret-operator";

#[derive(Clone, Copy)]
pub struct Kind {
    group: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
}

impl Kind {
    pub const CLAIM: Self = Self::of("", "PersistentVolumeClaim", "persistentvolumeclaims");
    pub const CLUSTER: Self = Self::custom("LeveretCluster", "leveretclusters");
    pub const CONFIG_MAP: Self = Self::of("", "ConfigMap", "configmaps");
    pub const DISRUPTION_BUDGET: Self = Self::of("policy", "PodDisruptionBudget", "poddisruptionbudgets");
    pub const POD: Self = Self::of("", "Pod", "pods");
    pub const ROLE: Self = Self::of("rbac.authorization.k8s.io", "Role", "roles");
    pub const ROLE_BINDING: Self = Self::of("rbac.authorization.k8s.io", "RoleBinding", "rolebindings");
    pub const SECRET: Self = Self::of("", "Secret", "secrets");
    pub const SERVICE: Self = Self::of("", "Service", "services");
    pub const SERVICE_ACCOUNT: Self = Self::of("", "ServiceAccount", "serviceaccounts");
    pub const STATEFUL_SET: Self = Self::of("apps", "StatefulSet", "statefulsets");

    const fn of(group: &'static str, name: &'static str, plural: &'static str) -> Self {
        Self { group, name, plural }
    }

    pub const fn custom(name: &'static str, plural: &'static str) -> Self {
        Self::of(GROUP, name, plural)
    }

    pub fn resource(self) -> ApiResource {
        let version = if self.group == GROUP { VERSION } else { "v1" };
        ApiResource {
            group: self.group.to_owned(),
            version: version.to_owned(),
            api_version: if self.group.is_empty() { version.to_owned() } else { format!("{}/{version}", self.group) },
            kind: self.name.to_owned(),
            plural: self.plural.to_owned(),
        }
    }

    fn stamp(self, mut object: Json) -> Json {
        if let Some(fields) = object.as_object_mut() {
            fields.insert("apiVersion".to_owned(), self.resource().api_version.into());
            fields.insert("kind".to_owned(), self.name.into());
        }
        object
    }
}

/// Another object in the same namespace.
#[derive(Clone, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct Named {
    pub name: String,
}

/// Readings of JSON in which what is missing counts as empty.
pub trait Fields {
    fn text(&self) -> &str;
    fn items(&self) -> &[Json];

    fn name(&self) -> &str;
    fn is_being_deleted(&self) -> bool;
    fn is_owned_by(&self, owner: &Json) -> bool;
    fn spec<Spec: DeserializeOwned>(&self) -> Attempt<Spec>;
}

impl Fields for Json {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Json] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn name(&self) -> &str {
        self["metadata"]["name"].text()
    }

    fn is_being_deleted(&self) -> bool {
        !self["metadata"]["deletionTimestamp"].is_null()
    }

    fn is_owned_by(&self, owner: &Json) -> bool {
        self["metadata"]["ownerReferences"].items().iter().any(|it| it["uid"] == owner["metadata"]["uid"])
    }

    fn spec<Spec: DeserializeOwned>(&self) -> Attempt<Spec> {
        let spec = self.get("spec").cloned().unwrap_or_else(|| json!({}));
        serde_json::from_value(spec).map_err(|cause| Reason::InvalidSpec.because(format!("spec: {cause}")))
    }
}

/// What has this in its `ownerReferences` is deleted with the owner.
pub fn owned_by(owner: &Json) -> Json {
    json!([{
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner.name(),
        "uid": owner["metadata"]["uid"], "controller": true,
    }])
}

/// The client puts names into paths as they are.
fn is_valid_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.".contains(&byte);
    name.len() <= 253 && name.starts_with(|first: char| first.is_ascii_alphanumeric()) && name.bytes().all(is_allowed)
}

#[derive(Clone)]
pub struct Namespace {
    client: Client,
    pub name: String,
}

impl Namespace {
    pub fn new(client: Client, name: &str) -> Self {
        Self { client, name: name.to_owned() }
    }

    pub fn other(&self, name: &str) -> Self {
        Self::new(self.client.clone(), name)
    }

    fn api(&self, kind: Kind) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &self.name, &kind.resource())
    }

    pub async fn get(&self, kind: Kind, name: &str) -> Attempt<Option<Json>> {
        if let Some(invalid) = [&self.name, name].into_iter().find(|name| !is_valid_name(name)) {
            return Err(Reason::InvalidSpec.because(format!("{invalid:?} is not a valid name in Kubernetes")));
        }
        Ok(self.api(kind).get_opt(name).await?.map(|object| json!(object)))
    }

    pub async fn require(&self, kind: Kind, name: &str) -> Attempt<Json> {
        let missing = format!("there is no {} `{name}` in namespace `{}`", kind.name, self.name);
        self.get(kind, name).await?.ok_or_else(|| Reason::MissingReference.because(missing))
    }

    /// Fails if the object exists and is someone else's.
    pub async fn get_own(&self, kind: Kind, name: &str, owner: &Json) -> Attempt<Option<Json>> {
        match self.get(kind, name).await? {
            Some(object) if !object.is_owned_by(owner) => {
                Err(Reason::NameTaken.because(format!("{} `{name}` exists and is not this resource's", kind.name)))
            }
            found => Ok(found),
        }
    }

    pub async fn list(&self, kind: Kind, labels: &str) -> Attempt<Vec<Json>> {
        Ok(self.api(kind).list(&ListParams::default().labels(labels)).await?.iter().map(|it| json!(it)).collect())
    }

    pub async fn create(&self, kind: Kind, object: Json) -> Attempt<Json> {
        let object = serde_json::from_value(kind.stamp(object)).map_err(kube::Error::SerdeError)?;
        Ok(json!(self.api(kind).create(&PostParams::default(), &object).await?))
    }

    /// Sets the fields that the object has, and removes those that an earlier one had.
    pub async fn apply(&self, kind: Kind, object: &Json) -> Attempt<Json> {
        self.patch(kind, object.name(), PatchParams::apply(OPERATOR).force(), Patch::Apply(kind.stamp(object.clone())))
            .await
    }

    pub async fn rehearse(&self, kind: Kind, object: &Json) -> Attempt<Json> {
        let options = PatchParams::apply(OPERATOR).force().dry_run();
        self.patch(kind, object.name(), options, Patch::Apply(kind.stamp(object.clone()))).await
    }

    pub async fn merge(&self, kind: Kind, name: &str, change: Json) -> Attempt<Json> {
        self.patch(kind, name, PatchParams::default(), Patch::Merge(change)).await
    }

    async fn patch(&self, kind: Kind, name: &str, options: PatchParams, patch: Patch<Json>) -> Attempt<Json> {
        Ok(json!(self.api(kind).patch(name, &options, &patch).await?))
    }

    pub async fn set_status(&self, kind: Kind, object: &Json, status: Json) -> Attempt<()> {
        if object["status"] != status {
            let metadata = json!({ "name": object.name(), "uid": object["metadata"]["uid"] });
            let patch = Patch::Apply(kind.stamp(json!({ "metadata": metadata, "status": status })));
            self.api(kind).patch_status(object.name(), &PatchParams::apply(OPERATOR).force(), &patch).await?;
        }
        Ok(())
    }

    /// Spares a successor of the same name.
    pub async fn delete(&self, kind: Kind, object: &Json) -> Attempt<()> {
        let uid = Some(object["metadata"]["uid"].text().to_owned());
        let options = DeleteParams::default().preconditions(Preconditions { uid, resource_version: None });
        match self.api(kind).delete(object.name(), &options).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            outcome => Ok(outcome.map(drop)?),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::is_valid_name;

    #[test]
    fn a_name_cannot_lead_elsewhere_in_the_api() {
        assert!(is_valid_name("orders-1.eu"));
        for name in ["", "..", "../../other/secrets/key", "a?watch=1", "a b", "a%2F"] {
            assert!(!is_valid_name(name), "{name}");
        }
    }
}
