//! What is known of a cluster. It is also the operator's memory between steps.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::nodes::Pod;
use crate::conditions::Condition;
use crate::kubernetes::Named;
use crate::schema::Table;
use crate::trouble::Attempt;

pub const COLUMNS: [&str; 2] = ["AllReplicasReady", "ReconcileSuccess"];

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    observed_generation: i64,
    conditions: Vec<Condition>,
    /// The pods that are ready.
    replicas: u32,
    /// How many nodes have a place in the cluster, whether or not they run.
    pub size: u32,
    /// Set once the nodes have founded their cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,
    /// The number of the pod whose node is being taken out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub departing: Option<u32>,
    pub needs_rebalance: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    default_user: Option<Table>,
    /// The Secret with which to connect.
    #[serde(skip_serializing_if = "Option::is_none")]
    binding: Option<Named>,
}

impl Status {
    pub fn of(resource: &Json) -> Self {
        Self::deserialize(&resource["status"]).unwrap_or_default()
    }

    pub fn name_default_user(&mut self, namespace: &str, secret: &str, service: &str) {
        let keys = json!({ "username": "username", "password": "password" });
        self.binding = Some(Named { name: secret.to_owned() });
        self.default_user = Some(Table::of(json!({
            "secretReference": { "name": secret, "namespace": namespace, "keys": keys },
            "serviceReference": { "name": service, "namespace": namespace },
        })));
    }

    pub fn conclude(&mut self, resource: &Json, pods: &[Pod], warnings: &[String], outcome: &Attempt<()>) {
        let ready = pods.iter().filter(|pod| pod.is_ready()).count() as u32;
        let counted = format!("{ready} of {} pods are ready", self.size);
        let condition = |name, holds, [if_so, if_not]: [&str; 2], message: &str| {
            Condition::new(resource, name, holds, if holds { if_so } else { if_not }, if holds { "" } else { message })
        };
        let are_all_ready = ready >= self.size.max(1);
        self.conditions = vec![
            condition("AllReplicasReady", are_all_ready, ["AllPodsAreReady", "NotAllPodsReady"], &counted),
            condition("ClusterAvailable", ready > 0, ["SomePodIsReady", "NoPodIsReady"], "no pod is ready"),
            condition("NoWarnings", warnings.is_empty(), ["NoWarnings", "Warnings"], &warnings.join("; ")),
            Condition::of_outcome(resource, "ReconcileSuccess", outcome),
        ];
        self.replicas = ready;
        self.observed_generation = resource["metadata"]["generation"].as_i64().unwrap_or_default();
    }
}
