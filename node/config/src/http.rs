//! The HTTP API's listener and the one for metrics.

use std::net::IpAddr;
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Http {
    pub management: Endpoint,
    pub prometheus: Endpoint,
    /// Empty, or a path with a slash in front and none behind.
    pub path_prefix: String,
    pub max_body_bytes: usize,
    /// Sites whose pages may call the API. `*` is any.
    pub allowed_origins: Vec<String>,
    pub preflight_max_age_seconds: u32,
    /// Added to every response, or put in place of the usual ones.
    pub headers: Vec<(&'static str, String)>,
    pub login_timeout: Duration,
    pub takes_basic_auth: bool,
    pub allows_operator_policy_changes: bool,
    pub allows_replica_changes: bool,
    pub metrics_path: String,
    pub metrics_per_object: bool,
    pub metrics_need_login: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// `None` is every interface.
    pub interface: Option<IpAddr>,
    /// Zero is any free port.
    pub port: u16,
    /// If neither of those is set and a listener with TLS is, there is no plain one.
    pub is_configured: bool,
    pub is_disabled: bool,
    pub idle_timeout: Duration,
}

impl Endpoint {
    fn on(port: u16) -> Self {
        Self { interface: None, port, is_configured: false, is_disabled: false, idle_timeout: Duration::from_secs(60) }
    }
}

impl Default for Http {
    fn default() -> Self {
        Self {
            management: Endpoint::on(15672),
            prometheus: Endpoint::on(15692),
            path_prefix: String::new(),
            max_body_bytes: 20_000_000,
            allowed_origins: Vec::new(),
            preflight_max_age_seconds: 1800,
            headers: Vec::new(),
            login_timeout: Duration::from_secs(8 * 3600),
            takes_basic_auth: true,
            allows_operator_policy_changes: true,
            allows_replica_changes: true,
            metrics_path: "/metrics".to_owned(),
            metrics_per_object: false,
            metrics_need_login: false,
        }
    }
}
