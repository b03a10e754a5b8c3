use leveret_config::discovery::Discovery;
use leveret_config::{Config, LeaderLocator, NodeName};

use crate::{clean, refused, warned};

const NODES: &str = "cluster_formation.classic_config.nodes";
const MIN: &str = "distribution.listener.port_range.min";
const MAX: &str = "distribution.listener.port_range.max";

#[test]
fn a_backend_goes_by_any_of_its_names() {
    let line = |backend| format!("cluster_formation.peer_discovery_backend = {backend}");
    for backend in ["classic_config", "classic", "config", "rabbit_peer_discovery_classic_config"] {
        assert_eq!(clean(&line(backend)), Config::default());
    }
    for backend in ["k8s", "Kubernetes", "rabbit_peer_discovery_k8s"] {
        assert!(matches!(clean(&line(backend)).cluster.discovery, Some(Discovery::Kubernetes(_))));
    }
    refused(&line("etcd"), "`classic_config`, `dns`, `consul`");
    refused(&line("dns"), "needs `cluster_formation.dns.hostname`");
    refused(&line("aws"), "needs `cluster_formation.aws.instance_tags.NAME`");
}

#[test]
fn the_keys_of_a_backend_that_is_not_chosen_have_no_effect() {
    let consul = "cluster_formation.peer_discovery_backend = consul";
    assert!(warned(&format!("{consul}\n{NODES}.1 = a@b"), "line 1 chooses another backend").cluster.nodes.is_empty());
    warned(&format!("{consul}\ncluster_formation.k8s.host = a"), "no effect");
    warned("cluster_formation.target_cluster_size_hint = 3", "the list of nodes says");
}

#[test]
fn discovery_keeps_its_secrets_out_of_debug_output() {
    let consul = "cluster_formation.peer_discovery_backend = consul\ncluster_formation.consul.acl_token = hunter2";
    assert!(!format!("{:?}", clean(consul)).contains("hunter2"));
}

#[test]
fn a_listed_node_has_a_name_a_host_and_perhaps_a_port() {
    for (text, name, host, port) in [
        ("rabbit@db-1.example", "rabbit@db-1.example", "db-1.example", None),
        ("a@10.0.0.1:7", "a@10.0.0.1", "10.0.0.1", Some(7)),
        ("a@123456789012", "a@123456789012", "123456789012", None),
        ("a@::1", "a@::1", "::1", None),
        ("a@[::1]", "a@::1", "::1", None),
        ("a@[FD00:0::1]:7", "a@fd00::1", "fd00::1", Some(7)),
    ] {
        let node = clean(&format!("{NODES}.1 = {text}")).cluster.nodes.remove(0);
        assert_eq!((&*node.name.to_string(), node.name.host(), node.port), (name, host, port));
    }
    for text in ["db1", "db1:7", "@db1", "a@", "a b@c", "a@b@c", "a@b:0", "a@b:65536", "a@10.0.0.256", "a@::1:25672"] {
        refused(&format!("{NODES}.1 = {text}"), "must be NAME@HOST");
    }
}

#[test]
fn a_node_name_has_no_port_and_fits_a_short_string() {
    assert!("a@db1:7".parse::<NodeName>().is_err());
    assert!(format!("a@{}", "b".repeat(254)).parse::<NodeName>().is_err());
}

#[test]
fn listed_nodes_share_neither_a_name_nor_an_address() {
    let list = |first, second| format!("{NODES}.1 = {first}\n{NODES}.2 = {second}");
    refused(&list("a@db1:1", "a@db1:2"), "repeats the node of line 1");
    refused(&list("a@db1", "b@DB1:25672"), "repeats the address of line 1");
    assert_eq!(clean(&list("a@db1", "b@db1:25673")).cluster.nodes.len(), 2);
}

#[test]
fn either_end_of_the_port_range_may_be_left_out() {
    assert_eq!(clean("").cluster.ports, 25672..=25672);
    assert_eq!(clean(&format!("{MIN} = 30000")).cluster.ports, 30000..=30000);
    assert_eq!(clean(&format!("{MAX} = 25680")).cluster.ports, 25672..=25680);
    refused(&format!("{MAX} = 80"), "which is 25672 by default");
    refused(&format!("{MIN} = 81\n{MAX} = 80"), "must not be below");
}

#[test]
fn peer_port_0_is_any_free_port() {
    assert_eq!(clean(&format!("{MIN} = 0\n{MAX} = 0")).cluster.ports, 0..=0);
    assert_eq!(warned(&format!("{MIN} = 0\n{MAX} = 9"), "any free port").cluster.ports, 0..=0);
}

#[test]
fn the_peer_interface_is_an_address() {
    assert_eq!(clean("distribution.listener.interface = [::1]").cluster.interface, "::1".parse().ok());
    refused("distribution.listener.interface = eth0", "an IP address");
}

#[test]
fn older_locators_count_as_balanced() {
    for line in ["queue_master_locator = min-masters", "queue_leader_locator = least-leaders"] {
        assert_eq!(clean(line).cluster.leader_locator, LeaderLocator::Balanced);
    }
    let both = "queue_leader_locator = client-local\nqueue_master_locator = random";
    assert_eq!(warned(both, "takes precedence").cluster.leader_locator, LeaderLocator::ClientLocal);
    refused("queue_leader_locator = nearest", "`client-local`, `balanced`");
}

#[test]
fn a_group_has_at_least_one_member() {
    refused("quorum_queue.initial_cluster_size = 0", "from 1 to");
}
