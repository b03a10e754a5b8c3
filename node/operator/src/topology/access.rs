//! Vhosts, and who may do what in them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::declaration::{Declaration, Limits, has_all};
use super::users::User;
use super::{ClusterReference, DeletionPolicy, Topology};
use crate::admin::path;
use crate::kubernetes::{Kind, Named, Namespace};
use crate::trouble::{Attempt, Reason};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Vhost {
    name: String,
    #[serde(default)]
    tags: Vec<String>,
    default_queue_type: Option<String>,
    /// Leveret has no tracing, and refuses `true`.
    #[serde(default)]
    tracing: bool,
    #[serde(default)]
    limits: VhostLimits,
    #[expect(dead_code, reason = "read as JSON")]
    deletion_policy: Option<DeletionPolicy>,
    #[expect(dead_code, reason = "read as JSON")]
    rabbitmq_cluster_reference: ClusterReference,
}

#[derive(Default, Deserialize, JsonSchema)]
struct VhostLimits {
    connections: Option<i64>,
    queues: Option<i64>,
}

impl Topology for Vhost {
    const KIND: Kind = Kind::custom("Vhost", "vhosts");

    async fn declaration(&self, _: &Namespace, _: &Json) -> Attempt<Declaration> {
        let body = json!({ "tags": self.tags, "default_queue_type": self.default_queue_type, "tracing": self.tracing });
        let values = [("max-connections", self.limits.connections), ("max-queues", self.limits.queues)];
        let mut declaration = Declaration::new(json!({ "name": self.name }), path("vhosts", &[&self.name])?, body);
        declaration.path += "?disable_stats=true";
        declaration.limits = Some(Limits { path: path("vhost-limits", &[&self.name])?, values });
        // At the top, the type is the node's default if the vhost has none.
        declaration.is_current = Some(|found, body| {
            found["metadata"]["default_queue_type"] == body["default_queue_type"]
                && ["tags", "tracing"].iter().all(|key| found[key] == body[key])
        });
        Ok(declaration)
    }
}

async fn user_named(namespace: &Namespace, user: &Option<String>, reference: &Option<Named>) -> Attempt<String> {
    match (user, reference) {
        (Some(user), None) => Ok(user.clone()),
        (None, Some(Named { name })) => {
            let resource = namespace.require(User::KIND, name).await?;
            let username = resource["status"]["declared"]["fixed"]["username"].as_str().map(str::to_owned);
            username.ok_or_else(|| Reason::MissingReference.because(format!("User `{name}` is not ready")))
        }
        _ => Err(Reason::InvalidSpec.because("give `user` or else `userReference`")),
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Permission {
    vhost: String,
    user: Option<String>,
    user_reference: Option<Named>,
    permissions: Patterns,
    #[expect(dead_code, reason = "read as JSON")]
    rabbitmq_cluster_reference: ClusterReference,
}

/// One that is left out allows nothing.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct Patterns {
    configure: String,
    write: String,
    read: String,
}

/// A User that is made again may have another name, which its permissions follow.
fn subject(user: &Option<String>, reference: &Option<Named>) -> Json {
    reference.as_ref().map_or(json!(user), |reference| json!(reference))
}

impl Topology for Permission {
    const KIND: Kind = Kind::custom("Permission", "permissions");

    async fn declaration(&self, namespace: &Namespace, _: &Json) -> Attempt<Declaration> {
        let user = user_named(namespace, &self.user, &self.user_reference).await?;
        let fixed = json!({ "vhost": self.vhost, "user": subject(&self.user, &self.user_reference) });
        Ok(Declaration::new(fixed, path("permissions", &[&self.vhost, &user])?, json!(self.permissions)))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopicPermission {
    vhost: String,
    user: Option<String>,
    user_reference: Option<Named>,
    permissions: TopicPatterns,
    #[expect(dead_code, reason = "read as JSON")]
    rabbitmq_cluster_reference: ClusterReference,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct TopicPatterns {
    exchange: String,
    #[serde(default)]
    write: String,
    #[serde(default)]
    read: String,
}

impl Topology for TopicPermission {
    const KIND: Kind = Kind::custom("TopicPermission", "topicpermissions");

    async fn declaration(&self, namespace: &Namespace, _: &Json) -> Attempt<Declaration> {
        let (user, exchange) =
            (user_named(namespace, &self.user, &self.user_reference).await?, &self.permissions.exchange);
        let fixed =
            json!({ "vhost": self.vhost, "user": subject(&self.user, &self.user_reference), "exchange": exchange });
        let path = path("topic-permissions", &[&self.vhost, &user, exchange])?;
        let is_current = |found: &Json, body: &Json| has_all(&found[0], body);
        Ok(Declaration { is_current: Some(is_current), ..Declaration::new(fixed, path, json!(self.permissions)) })
    }
}
