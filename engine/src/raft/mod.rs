//! A replicated log's Raft group, on openraft. Each group has this node as its one voter.

mod channels;
#[cfg(test)]
mod conformance;
mod convert;
mod network;
mod runtime;
mod storage;

use std::cell::OnceCell;
use std::fmt;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use openraft::{Config, SnapshotPolicy};
use segment_format::layout::block::Block;
use segment_format::layout::entry::{Entry, EntryKind, Members, Position, Vote};
use segment_format::layout::to_cbor;

use crate::error::StoreError;
use crate::log::LogCore;
use crate::seam::{self, channel::Waiters};
use crate::store::Store;
use storage::{Committer, Storage};

openraft::declare_raft_types!(
    pub(crate) Types: D = Proposed, R = (), Node = openraft::EmptyNode, AsyncRuntime = runtime::Runtime,
);

type Raft = openraft::Raft<Types, Committer>;

/// An entry on its way through Raft. Its blocks go along only as far as the journal.
#[derive(Clone, Debug)]
pub(crate) struct Proposed {
    entry: Rc<Entry>,
    blocks: Vec<(Block, bool)>,
}

impl fmt::Display for Proposed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "items {:?}", self.entry.items)
    }
}

static CONFIG: LazyLock<Arc<Config>> = LazyLock::new(|| {
    let config = Config {
        // Ticks cost an eighth of a core per thousand groups, so elections start only when we ask.
        enable_tick: false,
        enable_heartbeat: false,
        enable_elect: false,
        enable_leader_restore: Some(false),
        // The two minimums act only as deadlines for calls to peers. The maximum is the leader's lease, without
        // which it refuses writes.
        heartbeat_interval: 2_000,
        election_timeout_min: 5_000,
        election_timeout_max: 100 * 365 * 24 * 3600 * 1000,
        // A snapshot here is only a position. Taking one lets applied entries leave memory.
        snapshot_policy: SnapshotPolicy::LogsSinceLast(32),
        max_in_snapshot_log_to_keep: 0,
        ..Config::default()
    };
    Arc::new(config.validate().expect("the settings above are consistent"))
});

pub(crate) struct Group(Rc<Shared>);

struct Shared {
    storage: Storage,
    raft: OnceCell<Raft>,
    started: Waiters,
}

impl Group {
    pub fn start(store: Rc<Store>, log: Rc<LogCore>) -> Self {
        found_if_needed(&store, &log);
        let shared =
            Rc::new(Shared { storage: Storage { store, log }, raft: OnceCell::new(), started: Waiters::default() });
        let group = Self(shared.clone());
        seam::spawn(async move {
            let (storage, id) = (shared.storage.clone(), shared.storage.store.options.raft_id);
            let committer = Committer::new(storage.log.clone());
            let campaign = async {
                let raft = Raft::new(id, CONFIG.clone(), network::NoPeers, storage, committer).await?;
                raft.trigger().elect(false).await.map(|()| raft)
            };
            match campaign.await {
                Ok(raft) => _ = shared.raft.set(raft),
                Err(fatal) => shared.fail(&fatal),
            }
            shared.started.wake();
        });
        group
    }

    async fn raft(&self) -> &Raft {
        self.0.started.until(|| self.0.raft.get()).await
    }

    pub async fn propose(&self, entry: Entry, blocks: Vec<(Block, bool)>) {
        if let Err(fatal) = self.raft().await.client_write_ff(Proposed { entry: Rc::new(entry), blocks }, None).await {
            self.0.fail(&fatal);
        }
    }

    pub async fn stop(&self) {
        // It can fail only by having stopped already.
        let _ = self.raft().await.shutdown().await;
    }
}

impl Shared {
    fn fail(&self, cause: &dyn fmt::Display) {
        let log = self.storage.log.data.borrow().state.label.to_string();
        self.storage.store.fail(StoreError::Replication { log, cause: cause.to_string() });
    }
}

/// Gives a log without members, because it is new or damage took that entry, this node as its voter.
fn found_if_needed(store: &Store, log: &Rc<LogCore>) {
    let mut data = log.data.borrow_mut();
    let last = data.last_logged;
    // Damage may also have taken the vote, which is never behind the log.
    if let Some(Position { term, leader, .. }) = last
        && data.state.vote.is_none_or(|vote| (vote.term, vote.leader) < (term, leader))
    {
        data.state.vote = Some(Vote { term, leader, committed: false });
    }
    if data.state.members.is_some() || data.entries_from(0).any(|entry| entry.kind == EntryKind::Membership) {
        return;
    }
    let (me, end) = (store.options.raft_id, data.appended_items_end());
    drop(data);
    let entry = Entry {
        position: last.map_or(Position::default(), |last| Position { index: last.index + 1, ..last }),
        kind: EntryKind::Membership,
        items: end..end,
        command: to_cbor(&Members { voters: vec![vec![me]], nodes: vec![me] }).into(),
        ..Entry::default()
    };
    store.append(log, Rc::new(entry), &[], true);
}
