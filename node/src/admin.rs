//! Starting the HTTP API and the metrics, and doing for them what only the process can.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, anyhow};
use leveret_admin::{Admin, Certificate, Definitions, Host, Listener, Options};
use leveret_broker::Pattern;
use leveret_config::http::Endpoint;
use leveret_config::{Config, LogLevel, tls};
use leveret_engine::peer::Address;
use leveret_server::Node;
use leveret_server::inspection::{self, Process};
use leveret_server::operations::Outcome;
use leveret_tls::Credentials;

use crate::control::Controls;
use crate::listeners::{self, Listening};
use crate::{logging, machine};

/// All that can fail for what the configuration says, done before the node is made.
pub struct Prepared {
    options: Options,
    listeners: Vec<Listener>,
    definitions: Option<Definitions>,
    process: Process,
    host: Arc<ThisProcess>,
}

struct ThisProcess {
    /// Each with RabbitMQ's name for its protocol.
    listening: Vec<(&'static str, Listening)>,
    controls: OnceLock<Controls>,
}

pub fn prepare(
    config: &Config,
    files: &[PathBuf],
    for_clients: &[Listening],
    for_peers: Option<SocketAddr>,
    for_standbys: &[SocketAddr],
) -> anyhow::Result<Prepared> {
    let clients = |it: &Listening| (it.protocol(), it.clone());
    let peers = for_peers.map(|address| ("clustering", Listening::new(address, None)));
    let standbys = for_standbys.iter().map(|&address| ("standby", Listening::new(address, None)));
    let mut listening: Vec<_> = for_clients.iter().map(clients).chain(peers).chain(standbys).collect();
    let listeners = listen(config, &mut listening)?;
    let shown = |paths: &[PathBuf]| paths.iter().map(|path| path.display().to_string()).collect();
    let listed = |(protocol, it): &(&str, Listening)| inspection::Listening {
        protocol: (*protocol).into(),
        address: it.address,
    };
    let process = Process {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        pid: std::process::id(),
        processors: std::thread::available_parallelism().map_or(1, |count| count.get() as u64),
        config_files: shown(files),
        log_files: shown(&logging::files()),
        listeners: listening.iter().map(listed).collect(),
        ..Process::default()
    };
    let host = Arc::new(ThisProcess { listening, controls: OnceLock::new() });
    let options = Options {
        http: config.http.clone(),
        min_password_length: config.password_rule.min_length.unwrap_or(0),
        password_pattern: password_pattern(config)?,
        total_memory_bytes: config.total_memory_override_bytes.unwrap_or_else(machine::memory_bytes),
        host: host.clone(),
    };
    Ok(Prepared { options, listeners, definitions: definitions(config)?, process, host })
}

/// Fails where [`prepare`] would, but listens nowhere.
pub fn check(config: &Config) -> anyhow::Result<()> {
    for https in [&config.tls.management, &config.tls.prometheus].into_iter().flatten() {
        Credentials::watch(&https.options)?;
    }
    password_pattern(config)?;
    definitions(config).map(drop)
}

fn definitions(config: &Config) -> anyhow::Result<Option<Definitions>> {
    let read = config.definitions.as_ref().map(|it| Definitions::read(&it.path, it.skip_if_unchanged));
    read.transpose().map_err(|why| anyhow!(why))
}

fn password_pattern(config: &Config) -> anyhow::Result<Option<Pattern>> {
    let pattern = config.password_rule.pattern.as_deref().map(Pattern::new).transpose();
    pattern.map_err(|why| anyhow!("`credential_validator.regexp`: {why}"))
}

/// Those of the two that are listened on.
pub fn endpoints<'a>(
    plain: &'a Endpoint,
    secure: Option<&'a tls::Https>,
) -> impl Iterator<Item = (&'a Endpoint, Option<&'a tls::Options>)> {
    let plain = Some((plain, None)).filter(|_| !plain.is_disabled && (plain.is_configured || secure.is_none()));
    plain.into_iter().chain(secure.map(|it| (&it.endpoint, Some(&it.options))))
}

/// They are announced at once, since a load balancer may ask a node that is still starting.
fn listen(config: &Config, listening: &mut Vec<(&'static str, Listening)>) -> anyhow::Result<Vec<Listener>> {
    let mut all = Vec::new();
    for (plain, secure, purpose, protocols, is_for_metrics) in [
        (&config.http.management, &config.tls.management, "the HTTP API", ["http", "https"], false),
        (&config.http.prometheus, &config.tls.prometheus, "metrics", ["http/prometheus", "https/prometheus"], true),
    ] {
        for (endpoint, tls) in endpoints(plain, secure.as_ref()) {
            let (credentials, port) = (tls.map(Credentials::watch).transpose()?, endpoint.port);
            let socket = listeners::bind(endpoint.interface, port, TcpListener::bind);
            let socket = socket.with_context(|| format!("cannot listen on port {port} for {purpose}"))?;
            let address = socket.local_addr()?;
            listeners::announce(address, &format!("{}{purpose}", if tls.is_some() { "TLS with " } else { "" }));
            listening.push((protocols[usize::from(tls.is_some())], Listening::new(address, credentials.clone())));
            let tls = credentials.map(|credentials| Arc::new(move || credentials.server_config()) as _);
            all.push(Listener { socket, is_for_metrics, tls, idle_timeout: endpoint.idle_timeout });
        }
    }
    Ok(all)
}

impl Prepared {
    /// The API and the control socket each need the other.
    pub fn start(self, node: &Arc<Node>, controls: impl FnOnce(Admin) -> Controls) -> anyhow::Result<Controls> {
        let data_directory = std::path::absolute(&node.settings().data_directory)?.display().to_string();
        node.describe_process(|process| *process = Process { data_directory, ..self.process });
        let admin = Admin::start(node.clone(), self.options, self.listeners, self.definitions)?;
        Ok(self.host.controls.get_or_init(|| controls(admin)).clone())
    }
}

impl Host for ThisProcess {
    fn log_level(&self) -> &'static str {
        LogLevel::NAMES.into_iter().find(|(_, level)| *level == logging::level()).map_or("none", |(name, _)| name)
    }

    fn set_log_level(&self, level: &str) -> Result<(), String> {
        let known = LogLevel::NAMES.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(level));
        let unknown = || format!("'{level}' is not one of {}", LogLevel::NAMES.map(|(name, _)| name).join(", "));
        known.map(|(_, level)| logging::set_level(level)).ok_or_else(unknown)
    }

    fn certificates(&self) -> Vec<Certificate> {
        let mut all = Vec::new();
        for (protocol, Listening { address, credentials, .. }) in &self.listening {
            all.extend(credentials.iter().flat_map(Credentials::expiries).map(|expiry| Certificate {
                protocol: (*protocol).to_owned(),
                address: *address,
                key: expiry.key,
                file: expiry.file,
                expires_at_seconds: expiry.unix_seconds,
            }));
        }
        all
    }

    fn depart(&self, address: Option<Address>, respond: Box<dyn FnOnce(Result<Outcome, String>)>) {
        self.controls.wait().join_or_leave(address, respond);
    }
}
