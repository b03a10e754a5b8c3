use std::path::PathBuf;
use std::sync::Arc;

use leveret_broker::Name;
use leveret_broker::access::{Hashing, Permissions, Token};
use leveret_engine::peer::{Address, Secret, Versions};
use leveret_links::Shovel;

use crate::{LinkDoorway, PeerDoorway};

/// The versions of the peer protocol that this release speaks.
pub const VERSIONS: Versions = Versions { oldest: 1, newest: 1 };

/// Two publishers' credit. Operators may set the memory limit to nothing, to block publishers.
const MIN_BUDGET_BYTES: u64 = 8 << 20;

/// What a new data directory begins with.
#[derive(Clone)]
pub struct FirstStart {
    pub vhost: String,
    pub user: String,
    pub password: String,
    pub tags: Vec<String>,
    pub hashing: Hashing,
    pub permissions: Permissions,
    /// The vhost that has the event exchange whenever it exists.
    pub event_vhost: String,
    /// Makes no user and no vhost, since definitions will bring some.
    pub is_bare: bool,
}

/// RabbitMQ's defaults.
impl Default for FirstStart {
    fn default() -> Self {
        Self {
            vhost: "/".to_owned(),
            user: "guest".to_owned(),
            password: "guest".to_owned(),
            tags: vec!["administrator".to_owned()],
            hashing: Hashing::Sha256,
            permissions: Permissions::default(),
            event_vhost: "/".to_owned(),
            is_bare: false,
        }
    }
}

/// Checks OAuth 2 tokens.
pub trait TokenAuthority: Send + Sync {
    /// Must not block. `done` may run on any thread, and an error says why without quoting the token.
    fn verify(&self, token: &[u8], done: Box<dyn FnOnce(Result<Token, String>) + Send>);
}

/// A node to look for the cluster at.
#[derive(Clone)]
pub struct Seed {
    /// `name@host`.
    pub name: String,
    pub address: Address,
}

#[derive(Clone)]
pub struct DiscoverySettings {
    /// Must not block. It gives where nodes were last found to listen for peers.
    pub lookup: Arc<dyn Fn() -> Result<Vec<Address>, String> + Send + Sync>,
    /// Without it, the node only joins.
    pub size_hint: Option<usize>,
}

#[derive(Clone)]
pub struct ClusterSettings {
    /// `name@host`.
    pub node_name: String,
    /// Where peers reach this node. `None` if it does not listen for them.
    pub address: Option<Address>,
    pub zone: Option<String>,
    /// Where stream clients are told to reach this node: without TLS, and with.
    pub stream_addresses: [Option<(String, u16)>; 2],
    /// The configured list, this node included. Empty if there is none.
    pub seeds: Vec<Seed>,
    /// In place of `seeds`.
    pub discovery: Option<DiscoverySettings>,
    /// The seeds came from a `join` command, so the node never founds a new cluster.
    pub must_join: bool,
    /// They may change while the node runs. Two nodes connect if they share any.
    pub secrets: Arc<dyn Fn() -> Vec<Secret> + Send + Sync>,
    /// `queue_leader_locator = balanced`.
    pub balances_leaders: bool,
    pub quorum_group_size: usize,
    pub versions: Versions,
    pub doorway: Option<Arc<dyn PeerDoorway>>,
}

impl Default for ClusterSettings {
    fn default() -> Self {
        Self {
            node_name: "leveret@localhost".to_owned(),
            address: None,
            zone: None,
            stream_addresses: [None, None],
            seeds: Vec::new(),
            discovery: None,
            must_join: false,
            secrets: Arc::new(Vec::new),
            balances_leaders: false,
            quorum_group_size: 3,
            versions: VERSIONS,
            doorway: None,
        }
    }
}

#[derive(Clone, Default)]
pub struct LinkSettings {
    pub static_shovels: Vec<(Name, Arc<Shovel>)>,
    /// A dynamic shovel declares no queues unless it says so.
    pub is_predeclared: bool,
    pub doorway: Option<Arc<dyn LinkDoorway>>,
}

#[derive(Clone)]
pub struct StandbySettings {
    /// With any, a new cluster begins as a standby.
    pub primaries: Vec<Address>,
    pub is_listening: bool,
    /// Those that a standby copies, or all if there are none.
    pub vhosts: Vec<Name>,
    pub secrets: Arc<dyn Fn() -> Vec<Secret> + Send + Sync>,
    pub doorway: Option<Arc<dyn PeerDoorway>>,
}

impl Default for StandbySettings {
    fn default() -> Self {
        Self {
            primaries: Vec::new(),
            is_listening: false,
            vhosts: Vec::new(),
            secrets: Arc::new(Vec::new),
            doorway: None,
        }
    }
}

#[derive(Clone)]
pub struct Settings {
    pub data_directory: PathBuf,
    pub amqp: leveret_protocols::Settings,
    pub first_start: FirstStart,
    pub cluster: ClusterSettings,
    pub links: LinkSettings,
    pub standby: StandbySettings,
    pub tokens: Option<Arc<dyn TokenAuthority>>,
    /// It serves no client until it hears that the configured definitions are loaded.
    pub awaits_definitions: bool,
    pub starts_paused: bool,
    pub max_connections: usize,
    /// For all the shards' journals together.
    pub journal_bytes: u64,
    /// For the latest messages of all streams together. `None` goes by the memory limit.
    pub stream_cache_bytes: Option<u64>,
    /// Publishers are blocked while the process occupies more than this.
    pub memory_limit_bytes: u64,
    /// Publishers are blocked while the disk has less than this.
    pub disk_free_limit_bytes: u64,
    /// Each shard calls this once a second, so that an allocator's spare memory cannot keep the alarm ringing. With
    /// `true`, even what has only just been freed must go.
    pub release_memory: fn(bool),
}

impl Settings {
    /// One shard's part of one in so many `parts` of the memory limit.
    pub(crate) fn budget_bytes(&self, parts: u64, shards: usize) -> usize {
        (self.memory_limit_bytes / parts / shards as u64).max(MIN_BUDGET_BYTES) as usize
    }
}
