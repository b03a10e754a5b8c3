//! The HTTP API, the web UI and metrics, on one side thread that reaches the shards only by letter.
//!
//! Internal to Leveret: any release may change it.

mod api;
mod call;
mod fields;
mod http;
mod json;
mod listing;
mod metrics;
mod process;
mod reply;
mod routes;
mod start_up;
mod ui;

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use leveret_broker::Pattern;
use leveret_engine::peer::Address;
use leveret_server::Node;
use leveret_server::operations::Outcome;
pub use start_up::Definitions;

/// The release whose API this is. Clients choose their behaviour by it.
pub const RABBITMQ_VERSION: &str = "4.2.5";

/// RabbitMQ's plugins whose work is built in.
pub const PLUGINS: [&str; 20] = [
    "rabbitmq_auth_backend_oauth2",
    "rabbitmq_auth_mechanism_ssl",
    "rabbitmq_consistent_hash_exchange",
    "rabbitmq_delayed_message_exchange",
    "rabbitmq_event_exchange",
    "rabbitmq_exchange_federation",
    "rabbitmq_federation",
    "rabbitmq_federation_common",
    "rabbitmq_federation_management",
    "rabbitmq_federation_prometheus",
    "rabbitmq_management",
    "rabbitmq_management_agent",
    "rabbitmq_prometheus",
    "rabbitmq_queue_federation",
    "rabbitmq_shovel",
    "rabbitmq_shovel_management",
    "rabbitmq_shovel_prometheus",
    "rabbitmq_stream",
    "rabbitmq_stream_management",
    "rabbitmq_web_dispatch",
];

/// What only the program around the node can do.
pub trait Host: Send + Sync {
    fn log_level(&self) -> &'static str;
    fn set_log_level(&self, level: &str) -> Result<(), String>;
    fn certificates(&self) -> Vec<Certificate>;
    /// Joins the cluster at `address`, or with none leaves this one. It blocks, and restarts the node after `respond`.
    fn depart(&self, address: Option<Address>, respond: Box<dyn FnOnce(Result<Outcome, String>)>);
}

pub struct Certificate {
    pub protocol: String,
    pub address: SocketAddr,
    /// The configuration key that names its file.
    pub key: &'static str,
    pub file: PathBuf,
    pub expires_at_seconds: u64,
}

pub struct Listener {
    pub socket: TcpListener,
    pub is_for_metrics: bool,
    /// Asked for each connection, since certificates are renewed.
    pub tls: Option<Arc<dyn Fn() -> Arc<rustls::ServerConfig> + Send + Sync>>,
    pub idle_timeout: Duration,
}

pub struct Options {
    pub http: leveret_config::http::Http,
    pub min_password_length: usize,
    pub password_pattern: Option<Pattern>,
    pub total_memory_bytes: u64,
    pub host: Arc<dyn Host>,
}

struct State {
    node: Arc<Node>,
    options: Options,
}

#[derive(Clone)]
pub struct Admin {
    runtime: tokio::runtime::Handle,
    gate: Arc<http::Gate>,
}

pub struct Reply {
    pub status: u16,
    pub body: Vec<u8>,
}

impl Admin {
    /// The node serves no client until `definitions` are in place, and ends if they cannot be.
    pub fn start(
        node: Arc<Node>,
        options: Options,
        listeners: Vec<Listener>,
        definitions: Option<Definitions>,
    ) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(4).build()?;
        let state = Arc::new(State { node, options });
        let admin = Self { runtime: runtime.handle().clone(), gate: Arc::new(http::Gate::new(state.clone())) };
        let entered = runtime.enter();
        tokio::spawn(process::watch(state.node.clone()));
        definitions.into_iter().for_each(|definitions| _ = tokio::spawn(definitions.load(state.clone())));
        listeners.into_iter().try_for_each(|listener| http::serve(admin.gate.clone(), listener))?;
        drop(entered);
        thread::Builder::new()
            .name("admin".to_owned())
            .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        Ok(admin)
    }

    /// Calls the API as the local operator, who is refused nothing. It blocks. `path` begins with `/api/`.
    pub fn call(&self, method: &str, path: &str, body: Vec<u8>) -> Reply {
        let (gate, method, path) = (self.gate.clone(), method.to_owned(), path.to_owned());
        let answer = self.runtime.spawn(async move { gate.call_as_operator(&method, &path, body).await });
        self.runtime.block_on(answer).unwrap_or(Reply { status: 500, body: Vec::new() })
    }
}
