//! All that the shards share: their mailboxes, the current view of the metadata, and a few counters.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use leveret_broker::metadata::{Command, Metadata, QueueDefinition, QueueId};
use leveret_broker::queue::{ChannelId, Notice, Request};
use leveret_broker::{Name, Unreadable};
use leveret_engine::seam::{Doorbell, Listener, Mailbox, Socket};
use leveret_engine::{DataDirectory, StoreError};
use leveret_protocols::amqp091;
use rpds::RedBlackTreeMapSync;

use crate::Settings;
use crate::alarms::Alarm;

/// It also hosts the metadata, accepts connections, and leads the start and the stop.
pub const FIRST_SHARD: usize = 0;

#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("{0}: {1}")]
    Unreadable(String, Unreadable),
}

/// Where on this node a queue lives.
#[derive(Clone)]
pub struct Home {
    pub store: usize,
    pub vhost: Name,
    pub definition: Arc<QueueDefinition>,
}

#[derive(Clone, Default)]
pub struct View {
    pub version: u64,
    pub metadata: Metadata,
    pub homes: RedBlackTreeMapSync<QueueId, Home>,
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
    Channel {
        to: ChannelId,
        notice: Notice,
    },
    Metadata {
        from: Option<ChannelId>,
        command: Command,
    },
    Connection {
        id: u64,
        socket: Box<dyn Socket>,
        peer: SocketAddr,
    },
    /// The queue's log has work for its owner, though no client has asked for it yet.
    Wake(QueueId),
    Erase {
        store: usize,
        queue: QueueId,
    },
    Alarm(Option<Alarm>),
    ReleaseMemory,
    /// The steps of starting and stopping, in order.
    OpenStores(DataDirectory),
    StoresOpened(Vec<FoundLog>),
    Stop,
    CloseConnections,
    ConnectionsClosed,
    CloseStores,
}

pub struct Node {
    pub(crate) settings: Settings,
    pub(crate) amqp: Arc<amqp091::Settings>,
    pub(crate) mailboxes: Vec<Mailbox<Letter>>,
    pub(crate) connections: Vec<AtomicUsize>,
    pub(crate) starved_stores: AtomicUsize,
    view: Mutex<View>,
    view_version: AtomicU64,
}

impl Node {
    /// A node with a shard for each doorbell.
    pub fn new(settings: Settings, doorbells: Vec<Box<dyn Doorbell>>) -> Arc<Self> {
        Arc::new(Self {
            amqp: Arc::new(settings.amqp.clone()),
            settings,
            connections: doorbells.iter().map(|_| AtomicUsize::new(0)).collect(),
            mailboxes: doorbells.into_iter().map(Mailbox::new).collect(),
            starved_stores: AtomicUsize::new(0),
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
        listeners: Vec<Box<dyn Listener>>,
        on_ready: impl FnOnce(),
    ) -> Result<(), NodeError> {
        crate::lifecycle::run(self, FIRST_SHARD, listeners, on_ready).await
    }

    pub async fn run_other_shard(self: Arc<Self>, index: usize) -> Result<(), NodeError> {
        crate::lifecycle::run(self, index, Vec::new(), || {}).await
    }

    /// Begins a clean stop. Any thread may call it.
    pub fn stop(&self) {
        self.mailboxes[FIRST_SHARD].post([Letter::Stop]);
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
        (self.view_version.load(Ordering::Acquire) != version)
            .then(|| self.view.lock().unwrap_or_else(PoisonError::into_inner).clone())
    }
}
