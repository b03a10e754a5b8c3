use std::time::Duration;

use leveret_broker::access::Backend;
use leveret_broker::metadata::{Metadata, QueueKind};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mechanism {
    #[default]
    Plain,
    AmqPlain,
    Anonymous,
    External,
}

impl Mechanism {
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::AmqPlain => "AMQPLAIN",
            Self::Anonymous => "ANONYMOUS",
            Self::External => "EXTERNAL",
        }
    }
}

/// What all of a node's sessions share. Holds a password, so it has no `Debug`.
#[derive(Clone)]
pub struct Settings {
    /// Unless an operator has chosen another.
    pub cluster_name: Option<String>,
    /// Added to, or replacing, the announced ones.
    pub server_properties: Vec<(String, String)>,
    pub mechanisms: Vec<Mechanism>,
    pub backends: Vec<Backend>,
    /// The user and password that ANONYMOUS stands for.
    pub anonymous_login: Option<(String, String)>,
    pub loopback_users: Vec<String>,
    pub handshake_timeout: Duration,
    pub heartbeat_seconds: u16,
    pub initial_frame_max: u32,
    pub frame_max: u32,
    pub channel_max: u16,
    /// These three are for AMQP 1.0, whose clients need not name a vhost.
    pub default_vhost: String,
    pub max_sessions: u16,
    pub max_links_per_session: u32,
    /// What stream clients are offered. Zero is no limit, and no heartbeats.
    pub stream_frame_max: u32,
    pub stream_heartbeat_seconds: u16,
    pub max_message_bytes: usize,
    pub max_consumers_per_channel: Option<usize>,
    pub consumer_timeout: Duration,
    /// Unless the vhost has one.
    pub default_queue_kind: QueueKind,
}

impl Settings {
    /// What the node says of itself. Clients choose their behaviour by the first two, so those name the level of
    /// compatibility.
    pub(crate) fn announced<'a>(&'a self, metadata: &'a Metadata) -> impl Iterator<Item = (&'a str, &'a str)> {
        let own = [
            ("product", "RabbitMQ"),
            ("version", "4.2.5"),
            ("cluster_name", metadata.cluster_name(self.cluster_name.as_deref())),
            ("platform", "Leveret"),
            ("leveret_version", env!("CARGO_PKG_VERSION")),
            ("information", "Leveret, a broker for RabbitMQ's clients. Licensed under MIT or Apache-2.0."),
        ];
        let configured = || self.server_properties.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        own.into_iter().filter(move |(name, _)| configured().all(|(other, _)| other != *name)).chain(configured())
    }
}

/// RabbitMQ's defaults.
impl Default for Settings {
    fn default() -> Self {
        Self {
            cluster_name: None,
            server_properties: Vec::new(),
            mechanisms: vec![Mechanism::Plain, Mechanism::AmqPlain, Mechanism::Anonymous],
            backends: vec![Backend::Internal],
            anonymous_login: Some(("guest".to_owned(), "guest".to_owned())),
            loopback_users: vec!["guest".to_owned()],
            handshake_timeout: Duration::from_secs(10),
            heartbeat_seconds: 60,
            initial_frame_max: 8192,
            frame_max: 131_072,
            channel_max: 2047,
            default_vhost: "/".to_owned(),
            max_sessions: 64,
            max_links_per_session: 256,
            stream_frame_max: 1 << 20,
            stream_heartbeat_seconds: 60,
            max_message_bytes: 16 << 20,
            max_consumers_per_channel: None,
            consumer_timeout: Duration::from_secs(30 * 60),
            default_queue_kind: QueueKind::Classic,
        }
    }
}
