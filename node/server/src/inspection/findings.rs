//! What a node can be asked about itself, and what it answers. It reads counters, and wakes no queue.

use std::collections::BTreeMap;

use leveret_broker::Name;
use leveret_broker::metadata::QueueId;
use leveret_broker::queue::Figures;
use leveret_broker::traffic::Flow;
use leveret_engine::{Glance, Histogram, StoreFigures};
use leveret_links::{LinkId, LinkStatus};
use leveret_protocols::stream::StreamUse;
use leveret_protocols::{Arrival, ChannelDescription, ConnectionDescription, Headcount, Protocol};
use serde::{Deserialize, Serialize};

use super::{Churn, ProtocolFigures};
use crate::standby::SiteFigures;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inquiry {
    /// Counts connections, channels and consumers, which takes a look at each.
    pub headcounts: bool,
    pub exchanges: bool,
    pub queues: Queues,
    pub connections: Option<Selector>,
    /// Those connections' channels and consumers too.
    pub channels: bool,
    /// Closes those connections, with this reason.
    pub close: Option<String>,
    /// That node starts counting logins afresh.
    pub forget_logins_of: Option<u64>,
    pub links: bool,
    pub restart_link: Option<LinkId>,
    pub site: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Queues {
    #[default]
    None,
    All,
    These(Vec<QueueId>),
}

/// The connections that match all of it. The default is every one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Selector {
    pub name: Option<String>,
    pub user: Option<Name>,
    pub vhost: Option<Name>,
    /// Leaves out those that came with a token, whatever it calls its user.
    pub only_stored_users: bool,
    pub only_sockets: bool,
    /// Those with a consumer of this queue, and the one that owns it.
    pub using: Option<(QueueId, Option<u64>)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Findings {
    pub node: u64,
    /// 0 until the node has found one.
    pub cluster: u64,
    pub health: Health,
    pub process: Process,
    pub churn: Churn,
    /// About [`Churn::WINDOW_SECONDS`] ago.
    pub earlier_churn: Churn,
    pub total: Activity,
    pub vhosts: BTreeMap<Name, Activity>,
    /// By vhost and name. Only those that have been published to.
    pub exchanges: BTreeMap<(Name, Name), Flow>,
    /// AMQP 0-9-1, and the others once they have had a client.
    pub protocols: BTreeMap<Protocol, ProtocolFigures>,
    pub confirms: Histogram,
    pub commits: Histogram,
    pub storage: StoreFigures,
    /// A queue that has never been used here is left out.
    pub queues: Vec<ReplicaFigures>,
    pub connections: Vec<ConnectionFigures>,
    pub links: Vec<LinkStatus>,
    /// Those that no node has reported. Only the node that was asked about the cluster says.
    pub unplaced_links: Vec<LinkStatus>,
    pub site: SiteFigures,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Activity {
    pub flow: Flow,
    pub headcount: Headcount,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Health {
    /// Why it takes no clients, if it takes none.
    pub not_serving: Option<String>,
    /// It has got as far as serving, whatever it does now.
    pub has_started: bool,
    pub is_drained: bool,
    pub has_metadata_majority: bool,
    /// The other nodes that it reaches.
    pub peers_up: Vec<u64>,
    pub uptime_ms: u64,
    pub shards: u64,
    pub memory_bytes: u64,
    pub memory_limit_bytes: u64,
    pub has_memory_alarm: bool,
    pub disk_free_bytes: Option<u64>,
    pub disk_free_limit_bytes: u64,
    pub has_disk_alarm: bool,
    /// Sockets, whether or not they have logged in.
    pub connections: u64,
    pub connection_limit: u64,
}

/// What only the program around the shards knows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Process {
    pub version: String,
    pub pid: u32,
    pub processors: u64,
    pub open_files: u64,
    pub file_limit: u64,
    pub data_directory: String,
    pub config_files: Vec<String>,
    pub log_files: Vec<String>,
    pub listeners: Vec<Listening>,
    /// Requests to the HTTP API that came with good credentials, and with bad ones.
    pub http_logins: (u64, u64),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listening {
    /// As RabbitMQ names it: `amqp`, `amqp/ssl`, `clustering`, `http`, `https/prometheus` and so on.
    pub protocol: String,
    pub address: std::net::SocketAddr,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ReplicaFigures {
    pub queue: QueueId,
    pub is_leading: bool,
    pub log: Glance,
    pub figures: Figures,
    /// These two are 0 unless it leads a group that is awake. The lag is that of its slowest follower in reach.
    pub lag_entries: u64,
    pub last_commit_us: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConnectionFigures {
    pub id: u64,
    pub arrival: Arrival,
    pub connected_at_ms: u64,
    pub description: ConnectionDescription,
    pub flow: Option<Box<Flow>>,
    pub channels: Vec<ChannelDescription>,
    pub stream_use: StreamUse,
}

impl Activity {
    pub fn add(&mut self, more: &Self) {
        self.flow += &more.flow;
        self.headcount += more.headcount;
    }
}

impl Findings {
    /// For each protocol and for HTTP, those that were accepted and those that were refused.
    pub fn logins(&self) -> impl Iterator<Item = (&'static str, (u64, u64))> {
        let logins = self.protocols.iter().map(|(protocol, it)| (protocol.label(), (it.logins, it.failed_logins)));
        logins.chain([("http", self.process.http_logins)])
    }

    /// Adds those of another shard, or of another node for a cluster's totals.
    pub fn add(&mut self, mut more: Self) {
        self.churn += more.churn;
        self.earlier_churn += more.earlier_churn;
        self.total.add(&more.total);
        more.vhosts.into_iter().for_each(|(name, activity)| self.vhosts.entry(name).or_default().add(&activity));
        more.exchanges.into_iter().for_each(|(name, flow)| *self.exchanges.entry(name).or_default() += &flow);
        more.protocols.iter().for_each(|(protocol, figures)| *self.protocols.entry(*protocol).or_default() += figures);
        self.confirms += &more.confirms;
        self.commits += &more.commits;
        self.storage += &more.storage;
        self.site.add(more.site);
        self.links.append(&mut more.links);
        self.queues.append(&mut more.queues);
        self.connections.append(&mut more.connections);
    }
}
