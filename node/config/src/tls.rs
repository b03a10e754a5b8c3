//! TLS for clients, HTTP and peers, and the PROXY protocol.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use crate::Listener;
use crate::http::Endpoint;

#[derive(Clone, Debug, PartialEq)]
pub struct Tls {
    pub listeners: Vec<Listener>,
    pub between_nodes: bool,
    pub between_sites: bool,
    /// `ssl_options.*`, if any of the above needs them.
    pub options: Option<Options>,
    pub handshake_timeout: Duration,
    pub login_from: LoginFrom,
    pub management: Option<Https>,
    pub prometheus: Option<Https>,
    /// Whether every AMQP connection begins with a proxy's header.
    pub proxy_protocol: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Https {
    pub endpoint: Endpoint,
    pub options: Options,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// What the keys begin with, for messages.
    pub prefix: &'static str,
    pub certificate_file: PathBuf,
    /// `None` if the key is in the certificate's file.
    pub key_file: Option<PathBuf>,
    pub password: Option<Password>,
    /// Never `None` if anyone is verified.
    pub authority_file: Option<PathBuf>,
    pub client_certificate: Demand,
    /// How many certificates may lie between a peer's and a trusted one.
    pub depth: u8,
    pub revocation: Option<Revocation>,
    /// By their numbers on the wire, the preferred first. The versions on offer are those that have a suite here.
    pub cipher_suites: Vec<u16>,
    pub honors_cipher_order: bool,
}

#[derive(Clone, PartialEq)]
pub struct Password(pub String);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Demand {
    NotAsked,
    Optional,
    Required,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Revocation {
    pub folders: Vec<PathBuf>,
    pub checks_intermediates: bool,
    /// Whether a certificate is refused unless its issuer has a current list.
    pub needs_list: bool,
}

/// The part of a client's certificate that names its user.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoginFrom {
    DistinguishedName,
    CommonName,
    AlternativeName { kind: NameKind, index: usize },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameKind {
    Dns,
    Ip,
    Email,
    Uri,
    Other,
}

impl Default for Tls {
    fn default() -> Self {
        Self {
            listeners: Vec::new(),
            between_nodes: false,
            between_sites: false,
            options: None,
            handshake_timeout: Duration::from_secs(5),
            login_from: LoginFrom::DistinguishedName,
            management: None,
            prometheus: None,
            proxy_protocol: false,
        }
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("..")
    }
}
