//! Where a node with no cluster looks for the other nodes, if it has no list of them.

use std::path::PathBuf;

use crate::tls::Password;

#[derive(Clone, Debug, PartialEq)]
pub enum Discovery {
    Dns { hostname: String },
    Consul(Consul),
    Aws(Aws),
    Kubernetes(Kubernetes),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct WebService {
    /// The scheme, the host and the port.
    pub url: String,
    /// `None` is the system's authorities.
    pub authority_file: Option<PathBuf>,
    pub certificate_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub trusts_anyone: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Consul {
    pub agent: WebService,
    pub token: Option<Password>,
    pub service: String,
    pub service_id: Option<String>,
    pub address: ServiceAddress,
    pub port: u16,
    /// It is among the `tags`, and only the nodes that have it count.
    pub cluster_name: Option<String>,
    pub tags: Vec<String>,
    pub meta: Vec<(String, String)>,
    pub ttl_seconds: u32,
    pub deregister_after_seconds: Option<u32>,
    pub includes_warnings: bool,
}

/// What clients that look the service up are told.
#[derive(Clone, Debug, PartialEq)]
pub enum ServiceAddress {
    OfAgent,
    HostName,
    OfNodeName,
    Given(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Aws {
    pub region: Option<String>,
    /// The key's id, and the key.
    pub access_key: Option<(String, Password)>,
    pub uses_autoscaling_group: bool,
    pub tags: Vec<(String, String)>,
    pub states: Vec<String>,
    /// Each leads from an instance's description to a host, by the names of elements and the places of items.
    pub host_paths: Vec<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Kubernetes {
    pub api: WebService,
    pub token_file: PathBuf,
    pub namespace_file: PathBuf,
    pub service: String,
    /// What follows an endpoint's host name. `None` takes its IP address.
    pub hostname_suffix: Option<String>,
}
