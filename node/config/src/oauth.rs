//! Whose OAuth 2 tokens are believed, and how they are read.

use std::collections::BTreeMap;
use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OAuth {
    pub resource_server_id: String,
    pub verifies_audience: bool,
    pub scope_prefix: String,
    /// Dotted paths to claims that hold more scopes.
    pub additional_scopes: Vec<String>,
    pub scope_aliases: BTreeMap<String, Vec<String>>,
    /// The first of these that a token has names its user.
    pub username_claims: Vec<String>,
    /// Never empty.
    pub algorithms: Vec<&'static str>,
    /// For tokens that name no key.
    pub default_key: String,
    /// PEM files, by key ID.
    pub signing_keys: BTreeMap<String, PathBuf>,
    pub key_server: Option<KeyServer>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyServer {
    pub url: String,
    /// The URL is that of an OpenID configuration, which names the key set's.
    pub is_discovery: bool,
    pub discovery_parameters: Vec<(String, String)>,
    pub verifies_peer: bool,
    /// `None` is the system's authorities.
    pub authorities_file: Option<PathBuf>,
}
