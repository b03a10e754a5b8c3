//! The Services through which clients and nodes reach a cluster, and the nodes' right to look each other up.

use serde_json::{Value as Json, json};

use super::identity::Cluster;
use super::overrides;
use super::ports::{self, Port};
use crate::kubernetes::Kind;
use crate::trouble::Attempt;

fn service_port(port: Port) -> Json {
    json!({ "name": port.name, "port": port.number, "targetPort": port.number, "protocol": "TCP" })
}

pub fn for_clients(cluster: &Cluster) -> Attempt<Json> {
    let wanted = &cluster.spec.service;
    let mut service = json!({
        "metadata": { "labels": wanted.labels, "annotations": wanted.annotations },
        "spec": {
            "type": wanted.r#type.as_deref().unwrap_or("ClusterIP"),
            "ipFamilyPolicy": wanted.ip_family_policy,
            "selector": cluster.serving_selector(),
            "ports": ports::for_clients(&cluster.spec).into_iter().map(service_port).collect::<Vec<_>>(),
        },
    });
    overrides::merge(&mut service, &json!({ "metadata": cluster.metadata(cluster.name) }));
    overrides::apply(service, &cluster.spec.r#override.service, "service", &["/spec/selector"])
}

pub fn for_discovery(cluster: &Cluster) -> [(Kind, Json); 4] {
    let (account, role, rbac) = (cluster.child("server"), cluster.child("peer-discovery"), "rbac.authorization.k8s.io");
    let headless = json!({
        "metadata": cluster.metadata(&cluster.child("nodes")),
        "spec": {
            "clusterIP": "None",
            // A node is ready only once it has found the others.
            "publishNotReadyAddresses": true,
            "ipFamilyPolicy": cluster.spec.service.ip_family_policy,
            "selector": cluster.selector(),
            "ports": [service_port(ports::PEERS)],
        },
    });
    let rules = json!([{ "apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": ["list"] }]);
    let binding = json!({
        "metadata": cluster.metadata(&account),
        "roleRef": { "apiGroup": rbac, "kind": "Role", "name": role },
        "subjects": [{ "kind": "ServiceAccount", "name": account, "namespace": cluster.namespace.name }],
    });
    [
        (Kind::SERVICE, headless),
        (Kind::SERVICE_ACCOUNT, json!({ "metadata": cluster.metadata(&account) })),
        (Kind::ROLE, json!({ "metadata": cluster.metadata(&role), "rules": rules })),
        (Kind::ROLE_BINDING, binding),
    ]
}
