//! Who this node is to its peers: its place in their list, and the ports where it meets them and other sites.

use std::sync::Arc;

use anyhow::{Context, bail};
use leveret_config::{Cluster, Config, DEFAULT_PEER_PORT, LeaderLocator, ListedNode, NodeName, Standby};
use leveret_discovery::{Registration, Seeker};
use leveret_engine::peer::Address;
use leveret_server::{ClusterSettings, DiscoverySettings, Seed, StandbySettings, VERSIONS};
use leveret_tls::{Credentials, PeerDoor};

use crate::listeners::{self, Bound};
use crate::machine;
use crate::secrets::{self, Secrets};

const LIST: &str = "`cluster_formation.classic_config.nodes`";

pub fn peer_address(text: &str) -> Result<Address, &'static str> {
    leveret_config::peer_address(text).map(|(host, port)| Address { host, port })
}

/// There is a listener only if there is a secret.
pub fn prepare(
    name: &NodeName,
    Config { cluster: config, tls, .. }: &Config,
    credentials: Option<Credentials>,
) -> anyhow::Result<(ClusterSettings, Option<Bound>, Option<Registration>)> {
    let own_entry = own_entry(name, &config.nodes)?;
    let secrets = cluster_secrets(config)?;
    let listener = secrets.as_ref().map(|_| listeners::for_peers(config)).transpose()?;
    let door = |credentials| Arc::new(PeerDoor { credentials, patience: tls.handshake_timeout }) as _;
    let discovery = config.discovery.as_ref().zip(listener.as_ref()).map(|(discovery, (_, bound))| {
        let seeker = Seeker { name: name.clone(), host_name: machine::host_name(), peer_port: bound.port() };
        leveret_discovery::start(discovery, seeker).context("cannot set up peer discovery")
    });
    let (lookup, registration) = discovery.transpose()?.unzip();
    let settings = ClusterSettings {
        node_name: name.to_string(),
        address: listener.as_ref().map(|(_, bound)| address(name, advertised_port(own_entry, bound.port()))),
        zone: config.zone.clone(),
        stream_addresses: [None, None],
        seeds: config.nodes.iter().map(seed).collect(),
        discovery: lookup.map(|lookup| DiscoverySettings { lookup, size_hint: config.size_hint }),
        must_join: false,
        secrets: Arc::new(move || secrets.as_ref().map(|it| it.current(&secrets::CLUSTER)).unwrap_or_default()),
        balances_leaders: config.leader_locator == LeaderLocator::Balanced,
        quorum_group_size: config.quorum_group_size,
        versions: VERSIONS,
        doorway: credentials.filter(|_| tls.between_nodes).map(door),
    };
    Ok((settings, listener, registration.flatten()))
}

pub fn prepare_standby(
    Config { standby: config, tls, .. }: &Config,
    credentials: Option<Credentials>,
) -> anyhow::Result<(StandbySettings, Vec<Bound>)> {
    let Some(secrets) = standby_secrets(config)? else { return Ok(Default::default()) };
    let door = |credentials| Arc::new(PeerDoor { credentials, patience: tls.handshake_timeout }) as _;
    let settings = StandbySettings {
        primaries: config.primaries.iter().cloned().map(|(host, port)| Address { host, port }).collect(),
        is_listening: !config.listeners.is_empty(),
        vhosts: config.vhosts.iter().map(|vhost| vhost.as_str().into()).collect(),
        secrets: Arc::new(move || secrets.current(&secrets::STANDBY)),
        doorway: credentials.filter(|_| tls.between_sites).map(door),
    };
    Ok((settings, listeners::for_standbys(&config.listeners)?))
}

/// Fails where preparing would, but listens nowhere and asks no one. Returns whether the node would listen for peers.
pub fn check(name: &NodeName, config: &Config) -> anyhow::Result<bool> {
    own_entry(name, &config.cluster.nodes)?;
    standby_secrets(&config.standby)?;
    Ok(cluster_secrets(&config.cluster)?.is_some())
}

fn cluster_secrets(config: &Cluster) -> anyhow::Result<Option<Secrets>> {
    let secrets = Secrets::watch(&secrets::CLUSTER, config.secret_file.as_deref())?;
    if secrets.is_none() && (config.nodes.len() > 1 || config.discovery.is_some()) {
        let source = if config.discovery.is_some() {
            "`cluster_formation.peer_discovery_backend` finds"
        } else {
            &format!("{LIST} names")
        };
        bail!(
            "{source} other nodes, but there is no secret to prove to them; give every node the same one, of at \
             least {} bytes, in {} or in a file named by `cluster_secret_file`",
            secrets::MIN_BYTES,
            secrets::CLUSTER.variable
        );
    }
    Ok(secrets)
}

fn standby_secrets(config: &Standby) -> anyhow::Result<Option<Secrets>> {
    if !config.is_used() {
        return Ok(None);
    }
    let Some(secrets) = Secrets::watch(&secrets::STANDBY, config.secret_file.as_deref())? else {
        let (bytes, variable, key) = (secrets::MIN_BYTES, secrets::STANDBY.variable, secrets::STANDBY.key);
        bail!(
            "`standby.*` is set, but there is no secret to prove to the other site; give every node of both the same \
             one, of at least {bytes} bytes, in {variable} or in a file named by `{key}`"
        );
    };
    Ok(Some(secrets))
}

/// RabbitMQ warns and adds the node. Here a misnamed node would then wait for ever for the one that it was meant to be.
fn own_entry<'a>(name: &NodeName, nodes: &'a [ListedNode]) -> anyhow::Result<Option<&'a ListedNode>> {
    let entry = nodes.iter().find(|node| node.name == *name);
    if entry.is_none() && !nodes.is_empty() {
        bail!(
            "{LIST} does not name this node, {name}; the list must be the same on all nodes, so add this one to it, \
             or pass its listed name as --node-name"
        );
    }
    Ok(entry)
}

/// A listed port wins, since it may be forwarded to the bound one.
fn advertised_port(own_entry: Option<&ListedNode>, bound: u16) -> u16 {
    if own_entry.is_some_and(|entry| entry.port.is_none()) && bound != DEFAULT_PEER_PORT {
        tracing::warn!(
            "this node listens for peers on port {bound}, but {LIST} gives it no port, so new nodes will look for it \
             on {DEFAULT_PEER_PORT}; list it as NAME@HOST:{bound}"
        );
    }
    own_entry.and_then(|entry| entry.port).unwrap_or(bound)
}

fn seed(ListedNode { name, port }: &ListedNode) -> Seed {
    Seed { name: name.to_string(), address: address(name, port.unwrap_or(DEFAULT_PEER_PORT)) }
}

fn address(name: &NodeName, port: u16) -> Address {
    Address { host: name.host().to_owned(), port }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_may_have_a_name_and_a_port() {
        for (text, address) in
            [("db1", "db1:25672"), ("a@db1:7", "db1:7"), ("::1", "[::1]:25672"), ("a@[::1]:7", "[::1]:7")]
        {
            assert_eq!(peer_address(text).unwrap().to_string(), address);
        }
        for text in ["", "a@", "db1:", "db1:0", "db1:65536", "a b", "10.0.0:7"] {
            assert!(peer_address(text).is_err(), "{text}");
        }
    }

    #[test]
    fn peers_are_told_the_listed_port_or_else_the_bound_one() {
        let entry = |port| ListedNode { name: "a@db1".parse().unwrap(), port };
        assert_eq!(advertised_port(Some(&entry(Some(7))), 9), 7);
        assert_eq!(advertised_port(Some(&entry(None)), 9), 9);
        assert_eq!(advertised_port(None, 9), 9);
    }
}
