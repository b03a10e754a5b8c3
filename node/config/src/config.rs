//! What a node can be told, and the defaults, which are those of RabbitMQ 4.2.

use std::fmt;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use crate::ListedNode;
use crate::discovery::Discovery;
use crate::http::Http;
use crate::oauth::OAuth;
use crate::stream::Stream;
use crate::tls::Tls;

pub const DEFAULT_PEER_PORT: u16 = 25672;

/// The user that exists, and may connect from loopback only, when nothing is configured. Also its password.
pub(crate) const GUEST: &str = "guest";

#[derive(Clone, PartialEq)]
pub struct Config {
    pub listeners: Vec<Listener>,
    pub tcp: TcpOptions,
    pub handshake_timeout: Duration,
    /// Zero proposes no heartbeats.
    pub heartbeat_seconds: u16,
    /// Never zero: "no limit" becomes the largest allowed value.
    pub frame_max: u32,
    /// The frame limit until the connection is tuned.
    pub initial_frame_max: u32,
    /// Never zero: "no limit" becomes the largest allowed value.
    pub channel_max: u16,
    pub max_message_size: usize,
    pub connection_max: Option<usize>,
    pub consumer_max_per_channel: Option<usize>,
    pub session_max_per_connection: u16,
    pub link_max_per_session: u32,
    pub consumer_timeout: Duration,
    pub are_shovel_queues_predeclared: bool,
    pub default_user: String,
    pub default_pass: String,
    pub default_vhost: String,
    pub default_user_tags: Vec<String>,
    pub default_permissions: Permissions,
    pub definitions: Option<Definitions>,
    /// Where `amq.rabbitmq.event` is.
    pub event_vhost: String,
    pub loopback_users: Vec<String>,
    /// In the order in which they are tried. Never empty.
    pub auth_backends: Vec<AuthBackend>,
    /// There if, and only if, `auth_backends` has [`AuthBackend::OAuth`].
    pub oauth: Option<OAuth>,
    /// In order of preference. Never empty, and without `Anonymous` when `anonymous_login` is `None`.
    pub auth_mechanisms: Vec<Mechanism>,
    /// The user and password that an anonymous client logs in with.
    pub anonymous_login: Option<(String, String)>,
    pub password_hashing: PasswordHashing,
    pub password_rule: PasswordRule,
    pub cluster_name: Option<String>,
    pub server_properties: Vec<(String, String)>,
    pub default_queue_type: QueueType,
    pub memory_high_watermark: Limit,
    pub total_memory_override_bytes: Option<u64>,
    pub disk_free_limit: Limit,
    pub log: Logging,
    /// `None` is one for each usable core.
    pub shards: Option<usize>,
    /// The budget for all of the node's journals together.
    pub journal_max_bytes: u64,
    pub cluster: Cluster,
    pub standby: Standby,
    pub http: Http,
    pub tls: Tls,
    pub stream: Stream,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Standby {
    pub listeners: Vec<Listener>,
    /// The host and port of each of the other site's nodes.
    pub primaries: Vec<(String, u16)>,
    /// All, if there are none.
    pub vhosts: Vec<String>,
    pub secret_file: Option<PathBuf>,
}

impl Standby {
    pub fn is_used(&self) -> bool {
        !self.listeners.is_empty() || !self.primaries.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    /// The nodes that form the cluster. No two share a name or an address.
    pub nodes: Vec<ListedNode>,
    /// With it, there are no `nodes`.
    pub discovery: Option<Discovery>,
    /// How many nodes that discover each other found a cluster.
    pub size_hint: Option<usize>,
    /// Where to listen for peers. `None` is every interface.
    pub interface: Option<IpAddr>,
    /// Never empty. Zero is any free port.
    pub ports: RangeInclusive<u16>,
    pub secret_file: Option<PathBuf>,
    pub zone: Option<String>,
    pub leader_locator: LeaderLocator,
    pub quorum_group_size: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaderLocator {
    ClientLocal,
    Balanced,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Listener {
    /// An IP address without brackets, or a name to resolve. `None` is every interface.
    pub host: Option<String>,
    /// Zero is any free port.
    pub port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TcpOptions {
    pub backlog: u32,
    pub nodelay: bool,
    pub keepalive: bool,
    pub send_buffer_bytes: Option<usize>,
    pub receive_buffer_bytes: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    AmqPlain,
    Anonymous,
    External,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AuthBackend {
    Internal,
    OAuth,
}

/// Regular expressions, not yet compiled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Permissions {
    pub configure: String,
    pub write: String,
    pub read: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Definitions {
    /// A file, or a folder of them.
    pub path: PathBuf,
    pub skip_if_unchanged: bool,
}

/// What a new password must be like.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PasswordRule {
    pub min_length: Option<usize>,
    /// A regular expression, not yet compiled.
    pub pattern: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PasswordHashing {
    Sha256,
    Sha512,
    Md5,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueType {
    Classic,
    Quorum,
    Stream,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    /// A multiple of the node's total memory, for the disk limit too.
    Relative(f64),
    Bytes(u64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Logging {
    pub console: Option<LogOutput>,
    pub console_is_stdout: bool,
    /// On a terminal.
    pub uses_colours: bool,
    pub file: Option<(PathBuf, LogOutput)>,
    pub rotation: Rotation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rotation {
    pub max_bytes: Option<u64>,
    pub schedule: Option<Schedule>,
    /// How many old files are kept.
    pub count: usize,
}

/// The minutes, in UTC, that match every part which is there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Schedule {
    /// A month that is too short for it has its last day instead.
    pub day_of_month: Option<u32>,
    /// Zero is Sunday.
    pub day_of_week: Option<u32>,
    pub hour: Option<u32>,
    pub minute: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogOutput {
    pub level: LogLevel,
    pub json: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogLevel {
    Debug,
    Info,
    Warning,
    Error,
    None,
}

impl LogLevel {
    /// RabbitMQ has the eight levels of syslog. The four that Leveret lacks come last, and fall to a neighbour.
    pub const NAMES: [(&str, Self); 9] = [
        ("debug", Self::Debug),
        ("info", Self::Info),
        ("warning", Self::Warning),
        ("error", Self::Error),
        ("none", Self::None),
        ("notice", Self::Warning),
        ("critical", Self::Error),
        ("alert", Self::Error),
        ("emergency", Self::Error),
    ];
}

impl Default for TcpOptions {
    fn default() -> Self {
        Self { backlog: 128, nodelay: true, keepalive: false, send_buffer_bytes: None, receive_buffer_bytes: None }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listeners: vec![Listener { host: None, port: 5672 }],
            tcp: TcpOptions::default(),
            stream: Stream::default(),
            handshake_timeout: Duration::from_secs(10),
            heartbeat_seconds: 60,
            frame_max: 128 * 1024,
            initial_frame_max: 8192,
            channel_max: 2047,
            max_message_size: 16 << 20,
            connection_max: None,
            consumer_max_per_channel: None,
            session_max_per_connection: 64,
            link_max_per_session: 256,
            consumer_timeout: Duration::from_secs(30 * 60),
            are_shovel_queues_predeclared: false,
            default_user: GUEST.into(),
            default_pass: GUEST.into(),
            default_vhost: "/".into(),
            default_user_tags: vec!["administrator".into()],
            default_permissions: Permissions { configure: ".*".into(), write: ".*".into(), read: ".*".into() },
            definitions: None,
            event_vhost: "/".into(),
            loopback_users: vec![GUEST.into()],
            auth_backends: vec![AuthBackend::Internal],
            oauth: None,
            auth_mechanisms: vec![Mechanism::Plain, Mechanism::AmqPlain, Mechanism::Anonymous],
            anonymous_login: Some((GUEST.into(), GUEST.into())),
            password_hashing: PasswordHashing::Sha256,
            password_rule: PasswordRule::default(),
            cluster_name: None,
            server_properties: Vec::new(),
            default_queue_type: QueueType::Classic,
            memory_high_watermark: Limit::Relative(0.6),
            total_memory_override_bytes: None,
            disk_free_limit: Limit::Bytes(50_000_000),
            log: Logging {
                console: Some(LogOutput { level: LogLevel::Info, json: false }),
                console_is_stdout: false,
                uses_colours: true,
                file: None,
                rotation: Rotation { max_bytes: None, schedule: None, count: 5 },
            },
            shards: None,
            journal_max_bytes: 256 << 20,
            cluster: Cluster {
                nodes: Vec::new(),
                discovery: None,
                size_hint: None,
                interface: None,
                ports: DEFAULT_PEER_PORT..=DEFAULT_PEER_PORT,
                secret_file: None,
                zone: None,
                leader_locator: LeaderLocator::ClientLocal,
                quorum_group_size: 3,
            },
            standby: Standby::default(),
            http: Http::default(),
            tls: Tls::default(),
        }
    }
}

/// Leaves out both passwords, so that a configuration can be logged.
impl fmt::Debug for Config {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Config")
            .field("listeners", &self.listeners)
            .field("tcp", &self.tcp)
            .field("handshake_timeout", &self.handshake_timeout)
            .field("heartbeat_seconds", &self.heartbeat_seconds)
            .field("frame_max", &self.frame_max)
            .field("initial_frame_max", &self.initial_frame_max)
            .field("channel_max", &self.channel_max)
            .field("max_message_size", &self.max_message_size)
            .field("connection_max", &self.connection_max)
            .field("consumer_max_per_channel", &self.consumer_max_per_channel)
            .field("session_max_per_connection", &self.session_max_per_connection)
            .field("link_max_per_session", &self.link_max_per_session)
            .field("consumer_timeout", &self.consumer_timeout)
            .field("are_shovel_queues_predeclared", &self.are_shovel_queues_predeclared)
            .field("default_user", &self.default_user)
            .field("default_vhost", &self.default_vhost)
            .field("default_user_tags", &self.default_user_tags)
            .field("default_permissions", &self.default_permissions)
            .field("definitions", &self.definitions)
            .field("event_vhost", &self.event_vhost)
            .field("loopback_users", &self.loopback_users)
            .field("auth_backends", &self.auth_backends)
            .field("oauth", &self.oauth)
            .field("auth_mechanisms", &self.auth_mechanisms)
            .field("anonymous_login_user", &self.anonymous_login.as_ref().map(|(user, _)| user))
            .field("password_hashing", &self.password_hashing)
            .field("password_rule", &self.password_rule)
            .field("cluster_name", &self.cluster_name)
            .field("server_properties", &self.server_properties)
            .field("default_queue_type", &self.default_queue_type)
            .field("memory_high_watermark", &self.memory_high_watermark)
            .field("total_memory_override_bytes", &self.total_memory_override_bytes)
            .field("disk_free_limit", &self.disk_free_limit)
            .field("log", &self.log)
            .field("shards", &self.shards)
            .field("journal_max_bytes", &self.journal_max_bytes)
            .field("cluster", &self.cluster)
            .field("standby", &self.standby)
            .field("http", &self.http)
            .field("tls", &self.tls)
            .finish_non_exhaustive()
    }
}
