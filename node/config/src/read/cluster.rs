//! Which nodes form the cluster, where this one listens for them, and where replicas go.

use std::collections::HashMap;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use crate::settings::Settings;
use crate::value::{Parsed, integer, name, path, word};
use crate::{Config, DEFAULT_PEER_PORT, LeaderLocator, ListedNode};

const MAX_GROUP_SIZE: usize = 255;

/// The last three are older strategies, which RabbitMQ too reads as `balanced`.
const LOCATORS: &[(&str, LeaderLocator)] = &[
    ("client-local", LeaderLocator::ClientLocal),
    ("balanced", LeaderLocator::Balanced),
    ("random", LeaderLocator::Balanced),
    ("least-leaders", LeaderLocator::Balanced),
    ("min-masters", LeaderLocator::Balanced),
];

pub(super) fn read(settings: &mut Settings, config: &mut Config) {
    let cluster = &mut config.cluster;
    cluster.nodes = nodes(settings);
    cluster.interface = settings.value("distribution.listener.interface", interface);
    cluster.ports = ports(settings);
    cluster.secret_file = settings.value("cluster_secret_file", path);
    cluster.zone = settings.value("node_tags.zone", name);
    cluster.leader_locator = leader_locator(settings).unwrap_or(cluster.leader_locator);
    settings.set(&mut cluster.quorum_group_size, "quorum_queue.initial_cluster_size", integer(1..=MAX_GROUP_SIZE));
}

fn nodes(settings: &mut Settings) -> Vec<ListedNode> {
    let nodes = settings.all("cluster_formation.classic_config.nodes.*", |text| Ok(text.parse::<ListedNode>()?));
    let (mut names, mut addresses) = (HashMap::new(), HashMap::new());
    for node in &nodes {
        let address = (node.value.name.host().to_ascii_lowercase(), node.value.port.unwrap_or(DEFAULT_PEER_PORT));
        if let Some(earlier) = names.insert(&node.value.name, node.line) {
            settings.reject(node, &format!("repeats the node of {}", settings.place(earlier)));
        } else if let Some(earlier) = addresses.insert(address, node.line) {
            let advice = "give each node on a host a port of its own, as NAME@HOST:PORT";
            settings.reject(node, &format!("repeats the address of {}; {advice}", settings.place(earlier)));
        }
    }
    nodes.into_iter().map(|node| node.value).collect()
}

fn interface(text: &str) -> Parsed<IpAddr> {
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    bare.parse().map_err(|_| "an IP address, such as 192.168.0.7 or ::1".into())
}

fn ports(settings: &mut Settings) -> RangeInclusive<u16> {
    let min = settings.value("distribution.listener.port_range.min", integer(0..=u16::MAX));
    let max = settings.one("distribution.listener.port_range.max", integer(0..=u16::MAX));
    let first = min.unwrap_or(DEFAULT_PEER_PORT);
    let Some(max) = max else { return first..=first };
    if max.value < first {
        let default = if min.is_none() { format!(", which is {DEFAULT_PEER_PORT} by default") } else { String::new() };
        settings.reject(&max, &format!("must not be below `distribution.listener.port_range.min`{default}"));
    } else if first == 0 && max.value != 0 {
        settings.overruled(&max, "a `min` of 0 is any free port");
        return 0..=0;
    }
    first..=max.value
}

fn leader_locator(settings: &mut Settings) -> Option<LeaderLocator> {
    let current = settings.value("queue_leader_locator", word(LOCATORS));
    let old = settings.one("queue_master_locator", word(LOCATORS));
    if let (Some(_), Some(old)) = (current, &old) {
        settings.overruled(old, "`queue_leader_locator` takes precedence");
    }
    current.or(old.map(|old| old.value))
}
