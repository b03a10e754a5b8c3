//! What a LeveretCluster asks for, in the fields of a RabbitmqCluster.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::kubernetes::{Fields, Named};
use crate::schema::{Quantity, Table};
use crate::trouble::{Attempt, Reason};

pub const MAX_NODES: u32 = 64;
const RABBITMQ_FILES: [&str; 4] = [
    "/etc/rabbitmq/conf.d",
    "/etc/rabbitmq/rabbitmq",
    "/etc/rabbitmq/advanced.config",
    "/etc/rabbitmq/enabled_plugins",
];

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Spec {
    /// How many nodes; 1 by default. 0 stops them all and keeps their data.
    #[schemars(range(max = MAX_NODES))]
    pub replicas: Option<u32>,
    pub image: String,
    pub image_pull_secrets: Vec<Named>,
    pub service: Service,
    pub persistence: Persistence,
    pub resources: Option<Table>,
    pub affinity: Option<Table>,
    pub tolerations: Vec<Table>,
    pub rabbitmq: Configuration,
    pub tls: Tls,
    pub r#override: Overrides,
    /// Leaves the leaders where they are after a roll or a change of size.
    pub skip_post_deploy_steps: bool,
    /// Either way, every feature is always enabled.
    pub auto_enable_all_feature_flags: bool,
    pub termination_grace_period_seconds: Option<u32>,
    /// Has no effect.
    pub delay_start_seconds: u32,
    pub secret_backend: SecretBackend,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Service {
    pub r#type: Option<String>,
    pub annotations: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
    pub ip_family_policy: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Persistence {
    pub storage_class_name: Option<String>,
    /// Of each node; 10Gi by default. With 0, a node's data goes with its pod.
    pub storage: Option<Quantity>,
    pub empty_dir: Option<Table>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Configuration {
    /// The status names those that are not built in.
    pub additional_plugins: Vec<String>,
    /// Lines in the syntax of rabbitmq.conf.
    pub additional_config: String,
    /// Only its static shovels count.
    pub advanced_config: String,
    /// Has no effect.
    pub env_config: String,
    /// Has no effect.
    pub erlang_inet_config: String,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Tls {
    /// A Secret with `tls.crt` and `tls.key`.
    pub secret_name: String,
    /// A Secret with `ca.crt`, against which clients are verified.
    pub ca_secret_name: String,
    #[serde(rename = "disableNonTLSListeners")]
    pub disable_non_tls_listeners: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Overrides {
    pub stateful_set: Table,
    pub service: Table,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SecretBackend {
    /// Not supported.
    pub vault: Option<Table>,
    /// A Secret with the default user's `username` and `password`.
    pub external_secret: Named,
}

impl Tls {
    pub fn is_on(&self) -> bool {
        !self.secret_name.is_empty()
    }

    pub fn verifies_clients(&self) -> bool {
        !self.ca_secret_name.is_empty()
    }
}

impl Spec {
    pub fn wanted_nodes(&self) -> u32 {
        self.replicas.unwrap_or(1).min(MAX_NODES)
    }

    /// Refuses what a cluster cannot safely run without.
    pub fn check(&self) -> Attempt<()> {
        let tls = &self.tls;
        Err(Reason::InvalidSpec.because(if self.secret_backend.vault.is_some() {
            "`secretBackend.vault` is not supported; have a Secret made, and name it in `externalSecret`"
        } else if !tls.is_on() && (tls.verifies_clients() || tls.disable_non_tls_listeners) {
            "the other fields of `tls` need `tls.secretName`"
        } else {
            return Ok(());
        }))
    }

    fn mounts_rabbitmq_configuration(&self) -> bool {
        let set = json!(self.r#override.stateful_set);
        let containers = set["spec"]["template"]["spec"]["containers"].items();
        let mut paths = containers.iter().flat_map(|it| it["volumeMounts"].items()).map(|it| it["mountPath"].text());
        paths.any(|path| RABBITMQ_FILES.iter().any(|file| path.starts_with(file)))
    }

    /// The fields that are set and do less than with RabbitMQ.
    pub fn warnings(&self) -> Vec<String> {
        let Configuration { advanced_config, env_config, erlang_inet_config, .. } = &self.rabbitmq;
        let cases = [
            (!advanced_config.is_empty(), "of `rabbitmq.advancedConfig`, only static shovels count"),
            (!env_config.is_empty(), "`rabbitmq.envConfig` has no effect; set variables in `override.statefulSet`"),
            (!erlang_inet_config.is_empty(), "`rabbitmq.erlangInetConfig` has no effect"),
            (self.delay_start_seconds > 0, "`delayStartSeconds` has no effect, since nodes wait for DNS themselves"),
            (self.mounts_rabbitmq_configuration(), "configuration that is mounted in /etc/rabbitmq has no effect"),
        ];
        cases.into_iter().filter(|(applies, _)| *applies).map(|(_, warning)| warning.to_owned()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_that_only_rabbitmq_would_read_draws_a_warning() {
        let warnings = |path: &str| {
            let pod = json!({ "containers": [{ "name": "rabbitmq", "volumeMounts": [{ "mountPath": path }] }] });
            let spec = json!({ "override": { "statefulSet": { "spec": { "template": { "spec": pod } } } } });
            Spec::deserialize(spec).unwrap().warnings().len()
        };
        assert_eq!(["/etc/rabbitmq/conf.d/20-own.conf", "/etc/rabbitmq/definitions.json"].map(warnings), [1, 0]);
    }
}
