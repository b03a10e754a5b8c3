//! The files that the nodes read. A user's lines go in a file of their own, and no other text of theirs goes in any.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::digest::{SHA256, digest};
use serde_json::{Value as Json, json};

use super::identity::Cluster;
use super::ports;
use crate::trouble::{Attempt, Reason};

pub const FOLDER: &str = "/etc/leveret";
pub const TLS_FOLDER: &str = "/etc/rabbitmq-tls";
pub const ZONE_VARIABLE: &str = "LEVERET_ZONE";

/// Each file's key in the ConfigMap, and its place in the folder.
const MAIN: (&str, &str) = ("leveret.conf", "leveret.conf");
const SIZE: (&str, &str) = ("size.conf", "conf.d/10-size.conf");
const ADDITIONAL: (&str, &str) = ("additional.conf", "conf.d/90-additional.conf");
const ADVANCED: (&str, &str) = ("advanced.config", "advanced.config");

/// Keys that begin so say how nodes find each other, or how the operator reaches them.
const RESERVED: [&str; 15] = [
    "cluster_formation.peer_discovery_backend",
    "cluster_formation.target_cluster_size_hint",
    "cluster_formation.classic_config.",
    "cluster_formation.k8s.address_type",
    "cluster_formation.k8s.hostname_suffix",
    "cluster_formation.k8s.service_name",
    "cluster_secret_file",
    "distribution.listener.",
    "management.disable_basic_auth",
    "management.listener.",
    "management.ssl.ip",
    "management.ssl.port",
    "management.tcp.ip",
    "management.tcp.listener",
    "management.tcp.port",
];
const LOGIN_KEYS: [&str; 2] = ["default_user", "default_pass"];

fn setting(line: &str) -> Option<(&str, &str)> {
    let (key, value) = line.split_once('=')?;
    let quoted = value.trim().strip_prefix('\'').and_then(|rest| rest.rsplit_once('\'')).map(|(inside, _)| inside);
    Some((key.trim(), quoted.or(value.split('#').next().map(str::trim))?))
}

/// From lines in the syntax of `rabbitmq.conf`, of which the last wins.
pub fn value_of<'a>(lines: &'a str, wanted: &str) -> Option<&'a str> {
    lines.lines().rev().filter_map(setting).find(|(key, _)| *key == wanted).map(|(_, value)| value)
}

/// Empty, or a slash and more.
pub fn path_prefix(lines: &str) -> String {
    let prefix = value_of(lines, "management.path_prefix").unwrap_or_default().trim_matches('/');
    if prefix.is_empty() { String::new() } else { format!("/{prefix}") }
}

fn check(lines: &str) -> Attempt<()> {
    for (key, value) in lines.lines().filter_map(setting) {
        let is_read_here = LOGIN_KEYS.contains(&key) || key == "management.path_prefix";
        let fault = match RESERVED.iter().find(|reserved| key.starts_with(**reserved)) {
            Some(reserved) => format!("`{}` is the operator's to set", reserved.trim_end_matches('.')),
            None if is_read_here && value.contains("$(") => format!("`{key}` cannot come from a variable"),
            None => continue,
        };
        return Err(Reason::InvalidSpec.because(format!("`rabbitmq.additionalConfig`: {fault}")));
    }
    Ok(())
}

/// The login goes by way of a Secret. Blank lines stay in its place, so that the node's messages count lines right.
fn without_login(lines: &str) -> String {
    let is_login = |line| setting(line).is_some_and(|(key, _)| LOGIN_KEYS.contains(&key));
    lines.lines().flat_map(|line| [if is_login(line) { "" } else { line }, "\n"]).collect()
}

fn main_file(cluster: &Cluster) -> String {
    let tls = &cluster.spec.tls;
    let mut lines = vec![
        format!("cluster_name = {}", cluster.name),
        "cluster_formation.peer_discovery_backend = k8s".to_owned(),
        "cluster_formation.k8s.address_type = hostname".to_owned(),
        format!("cluster_formation.k8s.service_name = {}", cluster.child("nodes")),
        format!("cluster_formation.k8s.hostname_suffix = {}", cluster.pod_domain()),
        format!("node_tags.zone = $({ZONE_VARIABLE})"),
        "queue_leader_locator = balanced".to_owned(),
        "disk_free_limit.absolute = 2GB".to_owned(),
    ];
    lines.extend(ports::for_clients(&cluster.spec).iter().map(|port| format!("{} = {}", port.key, port.number)));
    if tls.disable_non_tls_listeners {
        lines.push("listeners.tcp = none".to_owned());
    }
    for listener in ["ssl_options", "management.ssl", "prometheus.ssl"].into_iter().filter(|_| tls.is_on()) {
        lines.push(format!("{listener}.certfile = {TLS_FOLDER}/tls.crt"));
        lines.push(format!("{listener}.keyfile = {TLS_FOLDER}/tls.key"));
        lines.extend(tls.verifies_clients().then(|| format!("{listener}.cacertfile = {TLS_FOLDER}/ca.crt")));
    }
    if tls.verifies_clients() {
        lines.push("ssl_options.verify = verify_peer".to_owned());
    }
    // Otherwise neither the operator nor any client could log in.
    if value_of(&cluster.spec.rabbitmq.additional_config, "default_user") == Some("guest") {
        lines.push("loopback_users.guest = false".to_owned());
    }
    lines.join("\n") + "\n"
}

/// Those whose change takes a restart.
pub struct Files(BTreeMap<(&'static str, &'static str), String>);

impl Files {
    pub fn of(cluster: &Cluster) -> Attempt<Self> {
        let given = &cluster.spec.rabbitmq;
        check(&given.additional_config)?;
        let mut files = BTreeMap::from([(MAIN, main_file(cluster))]);
        files.insert(ADDITIONAL, without_login(&given.additional_config));
        files.extend((!given.advanced_config.is_empty()).then(|| (ADVANCED, given.advanced_config.clone())));
        Ok(Self(files))
    }

    pub fn fingerprint(&self) -> String {
        let texts = json!(self.0.values().collect::<Vec<_>>()).to_string();
        BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, texts.as_bytes()))
    }

    pub fn volume_items(&self) -> Vec<Json> {
        self.0.keys().chain([&SIZE]).map(|(key, path)| json!({ "key": key, "path": path })).collect()
    }

    /// The hint is every node, so that new ones can never found a second cluster while the old ones are away.
    pub fn config_map(&self, cluster: &Cluster, size: u32) -> Json {
        let hint = format!("cluster_formation.target_cluster_size_hint = {}\n", size.max(1));
        let data: BTreeMap<_, _> = self.0.iter().chain([(&SIZE, &hint)]).map(|((key, _), text)| (key, text)).collect();
        json!({ "metadata": cluster.metadata(&cluster.child("server-conf")), "data": data })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_read_as_the_node_reads_it() {
        let lines = "a = 1\n# a = 3\n a=2 # two\r\nb = 'x # y=' # z\nc";
        assert_eq!(["a", "b", "c"].map(|key| value_of(lines, key)), [Some("2"), Some("x # y="), None]);
        assert_eq!([path_prefix("management.path_prefix = mq/"), path_prefix("")], ["/mq", ""]);
    }

    #[test]
    fn a_password_stays_out_of_the_config_map_and_the_status() {
        assert_eq!(without_login("default_pass = hush\nheartbeat = 5"), "\nheartbeat = 5\n");
        assert!(!check("default_pass = hush$(X)").unwrap_err().message.contains("hush"));
    }

    #[test]
    fn keys_that_would_split_the_cluster_or_shut_the_operator_out_are_refused() {
        assert!(check("management.tcp.port=80").is_err());
        assert!(check("heartbeat = 5\n  cluster_formation.target_cluster_size_hint = 1").is_err());
        assert_eq!(check("# management.tcp.port = 80\nmanagement.tcp.idle_timeout = 1000"), Ok(()));
    }
}
