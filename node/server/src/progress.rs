//! The steps of starting and stopping that shards tell each other of.

use std::cell::{Cell, OnceCell, RefCell};

use leveret_engine::DataDirectory;
use leveret_engine::seam::channel::Waiters;

use crate::node::{FoundLog, NodeError};

/// In order.
pub enum Step {
    OpenStores(DataDirectory),
    StoresOpened(Vec<FoundLog>),
    MetadataIsCurrent,
    HasCluster,
    DefinitionsLoaded,
    Serve,
    Stop,
    CloseConnections,
    ConnectionsClosed,
    StopQueues,
    QueuesStopped,
    CloseStores,
}

/// How far starting and stopping have come.
#[derive(Default)]
pub struct Progress {
    pub directory: OnceCell<DataDirectory>,
    pub found_logs: RefCell<Vec<Vec<FoundLog>>>,
    pub is_metadata_current: Cell<bool>,
    pub has_cluster: Cell<bool>,
    pub has_definitions: Cell<bool>,
    pub is_serving: Cell<bool>,
    /// By the metadata, and by `stop_app`. Either turns clients away.
    pub is_off_duty: Cell<bool>,
    pub is_paused: Cell<bool>,
    pub should_stop: Cell<bool>,
    pub should_close_connections: Cell<bool>,
    pub shards_without_connections: Cell<usize>,
    pub should_stop_queues: Cell<bool>,
    pub shards_without_queues: Cell<usize>,
    pub should_close_stores: Cell<bool>,
    pub running_queues: Cell<usize>,
    /// Those that wait to hear that other queues have stored their dead letters.
    pub forwarding_queues: Cell<usize>,
    pub failure: RefCell<Option<NodeError>>,
    pub changed: Waiters,
}

impl Progress {
    pub fn is_drained(&self) -> bool {
        self.is_off_duty.get() || self.is_paused.get()
    }

    pub async fn until(&self, holds: impl Fn(&Self) -> bool) {
        self.changed.until(|| holds(self).then_some(())).await;
    }

    pub fn take(&self, step: Step) {
        match step {
            Step::OpenStores(directory) => _ = self.directory.set(directory),
            Step::StoresOpened(logs) => self.found_logs.borrow_mut().push(logs),
            Step::MetadataIsCurrent => self.is_metadata_current.set(true),
            Step::HasCluster => self.has_cluster.set(true),
            Step::DefinitionsLoaded => self.has_definitions.set(true),
            Step::Serve => self.is_serving.set(true),
            Step::Stop => self.should_stop.set(true),
            Step::CloseConnections => self.should_close_connections.set(true),
            Step::ConnectionsClosed => self.shards_without_connections.update(|shards| shards + 1),
            Step::StopQueues => self.should_stop_queues.set(true),
            Step::QueuesStopped => self.shards_without_queues.update(|shards| shards + 1),
            Step::CloseStores => self.should_close_stores.set(true),
        }
        self.changed.wake();
    }
}
