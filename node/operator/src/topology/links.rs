//! Shovels and federation upstreams. Their settings serialize to the keys of the broker's parameters.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::declaration::Declaration;
use super::{ClusterReference, DeletionPolicy, Topology, default_vhost};
use crate::admin::path;
use crate::kubernetes::{Fields, Kind, Named, Namespace};
use crate::schema::Table;
use crate::secrets;
use crate::trouble::Attempt;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Link {
    name: String,
    #[serde(default = "default_vhost")]
    vhost: String,
    /// A Secret with `srcUri` and `destUri` for a shovel, or `uri` for an upstream. Commas separate several.
    uri_secret: Named,
    #[expect(dead_code, reason = "read as JSON")]
    deletion_policy: Option<DeletionPolicy>,
    #[expect(dead_code, reason = "read as JSON")]
    rabbitmq_cluster_reference: ClusterReference,
}

impl Link {
    /// `uri_keys` has each key of the Secret with its key in the parameter.
    async fn parameter(
        &self,
        namespace: &Namespace,
        component: &str,
        mut value: Table,
        uri_keys: &[(&str, &str)],
    ) -> Attempt<Declaration> {
        let (secret, mut secrets) = (namespace.require(Kind::SECRET, &self.uri_secret.name).await?, Vec::new());
        for (in_secret, in_parameter) in uri_keys {
            let uris: Vec<_> =
                secrets::required(&secret, in_secret)?.split(',').map(|it| it.trim().to_owned()).collect();
            value.0.insert((*in_parameter).to_owned(), json!(uris));
            secrets.extend(uris);
        }
        let fixed = json!({ "name": self.name, "vhost": self.vhost });
        let path = path("parameters", &[component, &self.vhost, &self.name])?;
        Ok(Declaration { secrets, ..Declaration::new(fixed, path, json!({ "value": value })) })
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all(serialize = "kebab-case", deserialize = "camelCase"))]
pub struct Shovel {
    #[serde(flatten, skip_serializing)]
    link: Link,
    ack_mode: Option<String>,
    add_forward_headers: Option<bool>,
    delete_after: Option<String>,
    prefetch_count: Option<i64>,
    reconnect_delay: Option<i64>,
    src_protocol: Option<String>,
    src_queue: Option<String>,
    src_queue_args: Option<Table>,
    src_exchange: Option<String>,
    src_exchange_key: Option<String>,
    src_consumer_args: Option<Table>,
    src_delete_after: Option<String>,
    src_prefetch_count: Option<i64>,
    dest_protocol: Option<String>,
    dest_queue: Option<String>,
    dest_queue_args: Option<Table>,
    dest_exchange: Option<String>,
    dest_exchange_key: Option<String>,
    dest_publish_properties: Option<Table>,
    dest_add_forward_headers: Option<bool>,
    dest_add_timestamp_header: Option<bool>,
    src_address: Option<String>,
    dest_address: Option<String>,
    dest_properties: Option<Table>,
    dest_application_properties: Option<Table>,
    dest_message_annotations: Option<Table>,
}

impl Topology for Shovel {
    const KIND: Kind = Kind::custom("Shovel", "shovels");

    async fn declaration(&self, namespace: &Namespace, _: &Json) -> Attempt<Declaration> {
        let (mut value, mut removes_itself) = (Table::of(json!(self)), false);
        for (_, after) in value.0.iter_mut().filter(|(key, _)| key.ends_with("delete-after")) {
            removes_itself |= after != "never";
            if let Ok(count) = after.text().parse::<u64>() {
                *after = count.into();
            }
        }
        let uri_keys = [("srcUri", "src-uri"), ("destUri", "dest-uri")];
        Ok(Declaration { removes_itself, ..self.link.parameter(namespace, "shovel", value, &uri_keys).await? })
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all(serialize = "kebab-case", deserialize = "camelCase"))]
pub struct Federation {
    #[serde(flatten, skip_serializing)]
    link: Link,
    ack_mode: Option<String>,
    exchange: Option<String>,
    queue: Option<String>,
    queue_type: Option<String>,
    expires: Option<i64>,
    max_hops: Option<i64>,
    #[serde(rename(serialize = "message-ttl", deserialize = "messageTTL"))]
    message_ttl: Option<i64>,
    #[serde(rename = "prefetch-count")]
    prefetch_count: Option<i64>,
    reconnect_delay: Option<i64>,
    resource_cleanup_mode: Option<String>,
    trust_user_id: Option<bool>,
}

impl Topology for Federation {
    const KIND: Kind = Kind::custom("Federation", "federations");

    async fn declaration(&self, namespace: &Namespace, _: &Json) -> Attempt<Declaration> {
        self.link.parameter(namespace, "federation-upstream", Table::of(json!(self)), &[("uri", "uri")]).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shovel_passes_on_its_fields_for_amqp_1_0() {
        let spec = json!({
            "name": "s", "uriSecret": { "name": "uris" }, "rabbitmqClusterReference": { "name": "c" },
            "srcProtocol": "amqp10", "srcAddress": "invoices", "destApplicationProperties": { "site": "a" },
        });
        let keys = json!({
            "src-protocol": "amqp10", "src-address": "invoices", "dest-application-properties": { "site": "a" },
        });
        assert_eq!(json!(Table::of(json!(Shovel::deserialize(spec).unwrap()))), keys);
    }
}
