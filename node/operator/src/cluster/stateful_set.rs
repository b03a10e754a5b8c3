//! The StatefulSet, and the pod that each node runs in.

use serde_json::{Value as Json, json};

use super::configuration::{self, Files};
use super::identity::Cluster;
use super::{credentials, overrides, ports, storage};
use crate::seccomp;
use crate::trouble::Attempt;

pub const CONTAINER: &str = "rabbitmq";
pub const TLS_VOLUME: &str = "rabbitmq-tls";
/// A pod says where its own API is, since a roll may be moving it.
pub const API_PORT_ANNOTATION: &str = "leveret.io/api-port";
pub const API_PREFIX_ANNOTATION: &str = "leveret.io/api-prefix";

const DEFAULT_IMAGE: &str = concat!("leveret:", env!("CARGO_PKG_VERSION"));
const DEFAULT_GRACE_SECONDS: u32 = 300;
const USER: u32 = 999;
const DATA_FOLDER: &str = "/var/lib/leveret";
const SECRET_FOLDER: &str = "/etc/leveret-secret";
const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
const READABLE_BY_GROUP: u32 = 0o440;

const NOT_TO_OVERRIDE: [&str; 8] = [
    "/spec/replicas",
    "/spec/ordinals",
    "/spec/selector",
    "/spec/serviceName",
    "/spec/podManagementPolicy",
    "/spec/updateStrategy",
    "/spec/persistentVolumeClaimRetentionPolicy/whenScaled",
    "/spec/template/metadata/labels/leveret.io~1serving",
];

fn environment(cluster: &Cluster) -> Json {
    let fixed = |name: &str, value: &str| json!({ "name": name, "value": value });
    let of_pod = |name: &str, path: &str| json!({ "name": name, "valueFrom": { "fieldRef": { "fieldPath": path } } });
    let secret = credentials::default_user_secret(cluster);
    let of_login = |name, key| json!({ "name": name, "valueFrom": { "secretKeyRef": { "name": secret, "key": key } } });
    json!([
        of_pod("MY_POD_NAME", "metadata.name"),
        of_pod("MY_POD_NAMESPACE", "metadata.namespace"),
        of_pod("MY_POD_ZONE", &format!("metadata.labels['{ZONE_LABEL}']")),
        // Never empty, which the node would refuse.
        fixed(configuration::ZONE_VARIABLE, "zone-$(MY_POD_ZONE)"),
        fixed("RABBITMQ_NODENAME", &cluster.node_name("$(MY_POD_NAME)")),
        fixed("RABBITMQ_CONFIG_FILE", &format!("{}/leveret.conf", configuration::FOLDER)),
        fixed("RABBITMQ_MNESIA_DIR", DATA_FOLDER),
        fixed("LEVERET_CLUSTER_SECRET_FILE", &format!("{SECRET_FOLDER}/{}", credentials::CLUSTER_SECRET_KEY)),
        of_login("RABBITMQ_DEFAULT_USER", "username"),
        of_login("RABBITMQ_DEFAULT_PASS", "password"),
    ])
}

/// Each with the folder in which the node sees it.
fn volumes(cluster: &Cluster, files: &Files) -> Vec<(Json, &'static str)> {
    let config_map = json!({ "name": cluster.child("server-conf"), "items": files.volume_items() });
    let secret = json!({ "secretName": cluster.child("cluster-secret"), "defaultMode": READABLE_BY_GROUP });
    let mut volumes = vec![
        (json!({ "name": "configuration", "configMap": config_map }), configuration::FOLDER),
        (json!({ "name": "cluster-secret", "secret": secret }), SECRET_FOLDER),
    ];
    let tls = &cluster.spec.tls;
    if tls.is_on() {
        let keys = [(&tls.secret_name, "tls.crt"), (&tls.secret_name, "tls.key"), (&tls.ca_secret_name, "ca.crt")];
        let sources = keys.into_iter().filter(|(name, _)| !name.is_empty());
        let sources =
            sources.map(|(name, key)| json!({ "secret": { "name": name, "items": [{ "key": key, "path": key }] } }));
        let projected = json!({ "sources": sources.collect::<Vec<_>>(), "defaultMode": READABLE_BY_GROUP });
        volumes.push((json!({ "name": TLS_VOLUME, "projected": projected }), configuration::TLS_FOLDER));
    }
    volumes
}

fn container(cluster: &Cluster, volumes: &[(Json, &str)]) -> Json {
    let spec = &cluster.spec;
    let mounts =
        volumes.iter().map(|(it, folder)| json!({ "name": it["name"], "mountPath": folder, "readOnly": true }));
    let mounts: Vec<_> = mounts.chain([json!({ "name": storage::VOLUME, "mountPath": DATA_FOLDER })]).collect();
    let listening = ports::for_clients(spec).into_iter().chain([ports::PEERS]);
    let listening = listening.map(|it| json!({ "name": it.name, "containerPort": it.number, "protocol": "TCP" }));
    let usual = json!({ "requests": { "cpu": "1", "memory": "2Gi" }, "limits": { "cpu": "2", "memory": "2Gi" } });
    let api = ports::for_api(&spec.tls).number;
    let prefix = configuration::path_prefix(&spec.rabbitmq.additional_config);
    let readiness = json!({
        "path": format!("{prefix}/api/health/checks/ready-to-serve-clients"),
        "port": api,
        "scheme": if api == ports::HTTPS.number { "HTTPS" } else { "HTTP" },
    });
    json!({
        "name": CONTAINER,
        "image": if spec.image.is_empty() { DEFAULT_IMAGE } else { &spec.image },
        "env": environment(cluster),
        "ports": listening.collect::<Vec<_>>(),
        "resources": spec.resources.as_ref().map_or(usual, |given| json!(given)),
        "volumeMounts": mounts,
        "readinessProbe": { "httpGet": readiness, "periodSeconds": 2, "timeoutSeconds": 5, "failureThreshold": 2 },
        // The port is open during recovery and without a majority, neither of which a restart would help.
        "livenessProbe": { "tcpSocket": { "port": api }, "periodSeconds": 20, "failureThreshold": 6 },
        "lifecycle": { "preStop": { "exec": { "command": ["leveret", "cluster", "drain"] } } },
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "runAsNonRoot": true,
            "capabilities": { "drop": ["ALL"] },
            "seccompProfile": { "type": "Localhost", "localhostProfile": seccomp::PROFILE_PATH },
        },
    })
}

fn spread(cluster: &Cluster) -> Option<[Json; 2]> {
    let is_wanted = !cluster.is_marked("annotations", "disable-default-topology-spread-constraints");
    let over = |key| {
        let selector = json!({ "matchLabels": cluster.selector() });
        json!({ "topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": selector })
    };
    is_wanted.then(|| [ZONE_LABEL, "kubernetes.io/hostname"].map(over))
}

fn pod(cluster: &Cluster, files: &Files) -> Attempt<Json> {
    let (spec, volumes) = (&cluster.spec, volumes(cluster, files));
    let container = container(cluster, &volumes);
    let volumes: Vec<_> = volumes.into_iter().map(|(volume, _)| volume).chain(storage::empty_dir(spec)?).collect();
    let annotations = json!({
        "leveret.io/configuration": files.fingerprint(),
        API_PORT_ANNOTATION: ports::for_api(&spec.tls).number.to_string(),
        API_PREFIX_ANNOTATION: configuration::path_prefix(&spec.rabbitmq.additional_config),
    });
    Ok(json!({
        "metadata": { "labels": cluster.serving_selector(), "annotations": annotations },
        "spec": {
            "serviceAccountName": cluster.child("server"),
            // A Service called `rabbitmq` or `leveret` would otherwise set variables that the node reads.
            "enableServiceLinks": false,
            "imagePullSecrets": spec.image_pull_secrets,
            "affinity": spec.affinity,
            "tolerations": spec.tolerations,
            "topologySpreadConstraints": spread(cluster),
            "terminationGracePeriodSeconds": spec.termination_grace_period_seconds.unwrap_or(DEFAULT_GRACE_SECONDS),
            "securityContext": {
                "runAsUser": USER, "runAsGroup": USER, "fsGroup": USER, "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": { "type": "RuntimeDefault" },
            },
            "containers": [container],
            "volumes": volumes,
        },
    }))
}

/// With the spec's number of replicas, which is not always the next step's.
pub fn wanted(cluster: &Cluster, files: &Files) -> Attempt<Json> {
    let set = json!({
        "metadata": cluster.metadata(&cluster.child("server")),
        "spec": {
            "replicas": cluster.spec.wanted_nodes(),
            "selector": { "matchLabels": cluster.selector() },
            "serviceName": cluster.child("nodes"),
            // No node is ready before a majority runs.
            "podManagementPolicy": "Parallel",
            // Kubernetes cannot tell whether a node can be spared, so the operator deletes the pods.
            "updateStrategy": { "type": "OnDelete" },
            "persistentVolumeClaimRetentionPolicy": { "whenScaled": "Retain", "whenDeleted": "Retain" },
            "template": pod(cluster, files)?,
            "volumeClaimTemplates": Vec::from_iter(storage::claim_template(&cluster.spec)?),
        },
    });
    let mut set = overrides::apply(set, &cluster.spec.r#override.stateful_set, "statefulSet", &NOT_TO_OVERRIDE)?;
    storage::tie_claims_to(cluster, &mut set);
    Ok(set)
}
