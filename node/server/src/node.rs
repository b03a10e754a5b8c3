//! All that the shards share: their mailboxes, the current view of the metadata, and a few counters.

use std::rc::Rc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use futures_channel::oneshot;
use leveret_broker::access::{Census, Token};
use leveret_broker::metadata::{Command, Metadata, Profile, QueueDefinition, QueueId};
use leveret_broker::queue::{ChannelId, Notice, Request};
use leveret_broker::{Name, Refusal, Unreadable};
use leveret_engine::StoreError;
use leveret_engine::peer::Hello;
use leveret_engine::seam::{self, Doorbell, Listener, Mailbox, Socket};
use leveret_protocols::Arrival;
use rpds::RedBlackTreeMapSync;

use crate::alarms::Alarm;
use crate::forming::Founding;
use crate::hosted_metadata::Asker;
use crate::inspection::{Process, Selector};
use crate::mesh::{Message, Route};
use crate::progress::Step;
use crate::shard::Shard;
use crate::{ClientListener, Doorway, Settings};

/// It also hosts the metadata, accepts connections, and leads the start and the stop.
pub const FIRST_SHARD: usize = 0;

#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("{0}: {1}")]
    Unreadable(String, Unreadable),
    #[error("{0}")]
    Refused(String),
}

#[derive(Default)]
pub struct Listeners {
    pub clients: Vec<ClientListener>,
    pub peers: Option<Box<dyn Listener>>,
    pub standbys: Vec<Box<dyn Listener>>,
}

#[derive(Clone, Copy, Default)]
pub struct Identity {
    pub id: u64,
    /// Raised at each start.
    pub boot: u64,
}

impl Identity {
    /// The random bits tell apart two runs that began from copies of one directory.
    pub fn new(id: u64, starts: u64) -> Self {
        Self { id, boot: starts << 24 | seam::random() >> 40 }
    }
}

/// Where on this node a queue lives, or would live if it had a replica here.
#[derive(Clone)]
pub struct Home {
    pub store: usize,
    pub vhost: Name,
    pub definition: Arc<QueueDefinition>,
}

impl Home {
    pub fn is_on(&self, node: u64) -> bool {
        self.definition.placement.members.contains(&node)
    }
}

#[derive(Clone, Default)]
pub struct View {
    pub version: u64,
    pub metadata: Metadata,
    pub homes: RedBlackTreeMapSync<QueueId, Home>,
    /// The other nodes.
    pub peers: Arc<Vec<Profile>>,
}

/// A log that a store turned out to hold.
pub struct FoundLog {
    pub id: QueueId,
    pub store: usize,
    pub needs_owner: bool,
}

pub enum Letter {
    Queue {
        queue: QueueId,
        from: ChannelId,
        request: Request,
    },
    /// To be sent to the queue as if the channel had asked.
    OnBehalf {
        queue: QueueId,
        from: ChannelId,
        request: Request,
    },
    Channel {
        to: ChannelId,
        notice: Notice,
    },
    Metadata {
        asker: Asker,
        command: Box<Command>,
        user: Name,
    },
    Committed(oneshot::Sender<Result<(), Refusal>>, Result<(), Refusal>),
    NotDeleted(QueueId, Refusal),
    Message(Route, Message),
    Answer(Route, Message),
    Peer {
        hello: Box<Hello>,
        socket: Box<dyn Socket>,
    },
    RouteClosed(Route),
    PeersChanged,
    Drain(bool),
    Pause(bool),
    Task(Box<dyn FnOnce(Rc<Shard>) + Send>),
    Connection {
        id: u64,
        socket: Box<dyn Socket>,
        arrival: Box<Arrival>,
        doorway: Option<Arc<dyn Doorway>>,
    },
    Verified(u64, Box<Result<Token, String>>),
    /// Closes these connections, with that reason.
    Expel(Box<Selector>, Name),
    /// The queue's log has work for its owner, though no client has asked for it yet.
    Wake(QueueId),
    Erase {
        store: usize,
        queue: QueueId,
    },
    Alarm(Option<Alarm>),
    /// Comes once a second.
    Tidy,
    Step(Step),
}

pub struct Node {
    pub(crate) settings: Settings,
    pub(crate) amqp: Arc<leveret_protocols::Settings>,
    pub(crate) mailboxes: Vec<Mailbox<Letter>>,
    pub(crate) connections: Vec<AtomicUsize>,
    pub(crate) starved_stores: AtomicUsize,
    pub(crate) identity: OnceLock<Identity>,
    pub(crate) founding: OnceLock<Founding>,
    pub(crate) census: Census,
    pub(crate) memory_limit_bytes: AtomicU64,
    pub(crate) disk_free_limit_bytes: AtomicU64,
    pub(crate) process: Mutex<Process>,
    view: Mutex<View>,
    view_version: AtomicU64,
}

impl Node {
    /// A node with a shard for each doorbell.
    pub fn new(settings: Settings, doorbells: Vec<Box<dyn Doorbell>>) -> Arc<Self> {
        Arc::new(Self {
            amqp: Arc::new(settings.amqp.clone()),
            census: Census::default(),
            memory_limit_bytes: settings.memory_limit_bytes.into(),
            disk_free_limit_bytes: settings.disk_free_limit_bytes.into(),
            process: Mutex::default(),
            settings,
            connections: doorbells.iter().map(|_| AtomicUsize::new(0)).collect(),
            mailboxes: doorbells.into_iter().map(Mailbox::new).collect(),
            starved_stores: AtomicUsize::new(0),
            identity: OnceLock::new(),
            founding: OnceLock::new(),
            view: Mutex::default(),
            view_version: AtomicU64::new(0),
        })
    }

    pub fn shards(&self) -> usize {
        self.mailboxes.len()
    }

    /// Runs shard 0 until the node has stopped. `on_ready` is called when clients are being served.
    /// After an error from any shard, the process must end.
    pub async fn run_first_shard(
        self: Arc<Self>,
        listeners: Listeners,
        on_ready: impl FnOnce(),
    ) -> Result<(), NodeError> {
        crate::lifecycle::run(self, FIRST_SHARD, listeners, on_ready).await
    }

    pub async fn run_other_shard(self: Arc<Self>, index: usize) -> Result<(), NodeError> {
        crate::lifecycle::run(self, index, Listeners::default(), || {}).await
    }

    /// Known before any client or peer is served.
    pub(crate) fn identity(&self) -> Identity {
        self.identity.get().copied().unwrap_or_default()
    }

    pub(crate) fn profile(&self) -> Profile {
        let settings = &self.settings.cluster;
        Profile {
            id: self.identity().id,
            name: settings.node_name.as_str().into(),
            address: settings.address.clone().map(|address| (address.host, address.port)),
            zone: settings.zone.clone(),
            stream_addresses: settings.stream_addresses.clone(),
            version: settings.versions.newest,
            static_shovels: self.settings.links.static_shovels.iter().map(|(name, _)| name.clone()).collect(),
        }
    }

    pub(crate) fn has_all_its_connections(&self) -> bool {
        self.connections.iter().map(|count| count.load(Ordering::Relaxed)).sum::<usize>()
            >= self.settings.max_connections
    }

    pub(crate) fn shard_of_connection(&self, connection: u64) -> usize {
        (connection % self.shards() as u64) as usize
    }

    pub(crate) fn shard_of_store(&self, store: usize) -> usize {
        store % self.shards()
    }

    /// From here on every shard routes by `view`, so a client that is told of a change finds it everywhere.
    pub(crate) fn publish(&self, view: View) {
        let version = view.version;
        let old = std::mem::replace(&mut *self.view.lock().unwrap_or_else(PoisonError::into_inner), view);
        self.view_version.store(version, Ordering::Release);
        drop(old);
    }

    /// The current view, unless it is still the one with `version`.
    pub(crate) fn view_after(&self, version: u64) -> Option<View> {
        (self.view_version.load(Ordering::Acquire) != version).then(|| self.current_view())
    }

    pub(crate) fn current_view(&self) -> View {
        self.view.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
