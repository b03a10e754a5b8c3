//! Exchanges, queues, bindings and policies.

use http::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::declaration::{Declaration, has_all};
use super::{ClusterReference, DeletionPolicy, Topology, default_vhost};
use crate::admin::path;
use crate::kubernetes::{Fields, Kind, Namespace};
use crate::schema::Table;
use crate::trouble::{Attempt, Reason};

/// Declaring again changes nothing, and has the broker judge whether what exists is equivalent.
fn always_declared(fixed: Json, path: String, body: Json) -> Declaration {
    Declaration { is_current: None, ..Declaration::new(fixed, path, body) }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Exchange {
    name: String,
    #[serde(default = "default_vhost")]
    vhost: String,
    r#type: Option<String>,
    #[serde(default)]
    durable: bool,
    #[serde(default)]
    auto_delete: bool,
    #[serde(default)]
    arguments: Table,
    #[expect(dead_code, reason = "read as JSON")]
    rabbitmq_cluster_reference: ClusterReference,
}

impl Topology for Exchange {
    const KIND: Kind = Kind::custom("Exchange", "exchanges");

    async fn declaration(&self, _: &Namespace, _: &Json) -> Attempt<Declaration> {
        let Self { name, vhost, durable, auto_delete, arguments, .. } = self;
        let kind = self.r#type.as_deref().unwrap_or("direct");
        let fixed = json!({
            "name": name, "vhost": vhost, "type": kind, "durable": durable, "autoDelete": auto_delete,
            "arguments": arguments,
        });
        let body = json!({ "type": kind, "durable": durable, "auto_delete": auto_delete, "arguments": arguments });
        Ok(always_declared(fixed, path("exchanges", &[vhost, name])?, body))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Queue {
    name: String,
    #[serde(default = "default_vhost")]
    vhost: String,
    /// The vhost's default if it is left out.
    #[serde(default)]
    r#type: String,
    #[serde(default)]
    durable: bool,
    #[serde(default)]
    auto_delete: bool,
    #[serde(default)]
    arguments: Table,
    #[expect(dead_code, reason = "read as JSON")]
    delete_if_empty: Option<bool>,
    #[expect(dead_code, reason = "read as JSON")]
    delete_if_unused: Option<bool>,
    #[expect(dead_code, reason = "read as JSON")]
    deletion_policy: Option<DeletionPolicy>,
    #[expect(dead_code, reason = "read as JSON")]
    rabbitmq_cluster_reference: ClusterReference,
}

impl Topology for Queue {
    const KIND: Kind = Kind::custom("Queue", "queues");

    async fn declaration(&self, _: &Namespace, _: &Json) -> Attempt<Declaration> {
        let Self { name, vhost, r#type, durable, auto_delete, .. } = self;
        let mut arguments = self.arguments.0.clone();
        if !r#type.is_empty() && *arguments.entry("x-queue-type").or_insert(json!(r#type)) != **r#type {
            return Err(Reason::InvalidSpec.because("`type` and the argument `x-queue-type` differ"));
        }
        let fixed = json!({
            "name": name, "vhost": vhost, "type": r#type, "durable": durable, "autoDelete": auto_delete,
            "arguments": self.arguments,
        });
        let body = json!({ "durable": durable, "auto_delete": auto_delete, "arguments": arguments });
        Ok(always_declared(fixed, path("queues", &[vhost, name])?, body))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Binding {
    #[serde(default = "default_vhost")]
    vhost: String,
    source: String,
    destination: String,
    destination_type: DestinationType,
    #[serde(default)]
    routing_key: String,
    #[serde(default)]
    arguments: Table,
    #[expect(dead_code, reason = "read as JSON")]
    rabbitmq_cluster_reference: ClusterReference,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum DestinationType {
    Exchange,
    Queue,
}

impl Topology for Binding {
    const KIND: Kind = Kind::custom("Binding", "bindings");

    async fn declaration(&self, _: &Namespace, _: &Json) -> Attempt<Declaration> {
        let Self { vhost, source, destination, destination_type, routing_key, arguments, .. } = self;
        let fixed = json!({
            "vhost": vhost, "source": source, "destination": destination, "destinationType": destination_type,
            "routingKey": routing_key, "arguments": arguments,
        });
        let letter = if matches!(destination_type, DestinationType::Queue) { "q" } else { "e" };
        let body = json!({ "routing_key": routing_key, "arguments": arguments });
        let path = path("bindings", &[vhost, "e", source, letter, destination])?;
        let mut declaration = Declaration::new(fixed, path, body.clone());
        declaration.method = Method::POST;
        declaration.is_current = Some(|found, body| found.items().iter().any(|binding| has_all(binding, body)));
        declaration.removal.binding = Some(Table::of(body));
        Ok(declaration)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Policy {
    name: String,
    #[serde(default = "default_vhost")]
    vhost: String,
    pattern: String,
    apply_to: Option<String>,
    #[serde(default)]
    priority: i64,
    definition: Table,
    #[expect(dead_code, reason = "read as JSON")]
    rabbitmq_cluster_reference: ClusterReference,
}

impl Topology for Policy {
    const KIND: Kind = Kind::custom("Policy", "policies");

    async fn declaration(&self, _: &Namespace, _: &Json) -> Attempt<Declaration> {
        let Self { name, vhost, pattern, priority, definition, .. } = self;
        let apply_to = self.apply_to.as_deref().unwrap_or("all");
        let body = json!({ "pattern": pattern, "apply-to": apply_to, "priority": priority, "definition": definition });
        Ok(Declaration::new(json!({ "name": name, "vhost": vhost }), path("policies", &[vhost, name])?, body))
    }
}
