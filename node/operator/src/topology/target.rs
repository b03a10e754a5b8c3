//! Which broker a resource is for, and whether its namespace may reach it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::admin::Admin;
use crate::kubernetes::{Fields, Kind, Named, Namespace};
use crate::secrets::{self, Login};
use crate::trouble::{Attempt, Reason};

const ALLOW_LISTS: [&str; 2] = ["leveret.io/topology-allowed-namespaces", "rabbitmq.com/topology-allowed-namespaces"];

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterReference {
    /// Of a LeveretCluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    /// Of the cluster or the Secret, if it is not this resource's.
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
    /// In place of `name`: a Secret with the `uri`, `username` and `password` of any cluster's HTTP API.
    #[serde(skip_serializing_if = "Option::is_none")]
    connection_secret: Option<Named>,
}

fn allows(target: &Json, namespace: &str) -> bool {
    let lists = ALLOW_LISTS.iter().map(|key| target["metadata"]["annotations"][key].text());
    target["metadata"]["namespace"] == namespace
        || lists.flat_map(|list| list.split(',')).any(|allowed| ["*", namespace].contains(&allowed.trim()))
}

impl ClusterReference {
    pub fn of(namespace: &Namespace, resource: &Json) -> Attempt<Self> {
        let mut reference = Self::deserialize(&resource["spec"]["rabbitmqClusterReference"]).unwrap_or_default();
        reference.name.take_if(|name| name.is_empty());
        reference.namespace.take_if(|name| name.is_empty() || *name == namespace.name);
        if reference.name.is_some() == reference.connection_secret.is_some() {
            return Err(
                Reason::InvalidSpec.because("`rabbitmqClusterReference` needs `name` or else `connectionSecret`")
            );
        }
        Ok(reference)
    }

    pub async fn admin(&self, from: &Namespace) -> Attempt<Admin> {
        let home = from.other(self.namespace.as_ref().unwrap_or(&from.name));
        let (kind, name) = match &self.connection_secret {
            Some(secret) => (Kind::SECRET, &*secret.name),
            None => (Kind::CLUSTER, self.name.as_deref().unwrap_or_default()),
        };
        let target = match home.require(kind, name).await {
            Ok(target) if allows(&target, &from.name) => target,
            Err(trouble) if home.name == from.name || trouble.reason != Reason::MissingReference => {
                return Err(trouble);
            }
            // The same words for both, so that nobody can probe for another namespace's secrets.
            _ => {
                return Err(Reason::NamespaceNotAllowed.because(format!(
                    "namespace `{}` has no {} `{name}` whose annotation `{}` lists `{}`",
                    home.name, kind.name, ALLOW_LISTS[0], from.name
                )));
            }
        };
        if self.connection_secret.is_none() {
            return crate::cluster::admin(&home, &target).await;
        }
        let authorities = secrets::optional(&target, "ca.crt")?.unwrap_or_default();
        Admin::at(secrets::required(&target, "uri")?.trim(), authorities, Login::in_secret(&target)?).ok_or_else(|| {
            Reason::BrokerUnavailable.because(format!("`uri` in Secret `{name}` is not an http or https address"))
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_cluster_allows_its_own_namespace_and_those_that_it_lists() {
        let cluster =
            |list: &str| json!({ "metadata": { "namespace": "home", "annotations": { ALLOW_LISTS[1]: list } } });
        assert!(allows(&cluster(""), "home") && allows(&cluster("a, shop"), "shop") && allows(&cluster("*"), "shop"));
        assert!(!allows(&cluster(""), "shop") && !allows(&cluster("shopping,sh*"), "shop"));
    }
}
