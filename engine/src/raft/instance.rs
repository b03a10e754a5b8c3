//! Waking a group's Raft instance and putting it to sleep. A leader sleeps without ending its term.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::lock::Mutex;
use openraft::async_runtime::WatchReceiver;
use openraft::impls::leader_id_adv::LeaderId;
use openraft::{Config, SnapshotPolicy};
use segment_format::layout::block::Block;
use segment_format::layout::entry::Entry;

use super::network::Network;
use super::storage::{Committer, Storage};
use super::{Group, Proposed, Raft};
use crate::seam::{self, Instant};

const LOOK_FOR_QUORUM_EVERY: Duration = Duration::from_millis(50);

fn config(resumes_lead: bool) -> Arc<Config> {
    let config = Config {
        // Ticks cost an eighth of a core per thousand groups, so elections start only when we ask.
        enable_tick: false,
        enable_heartbeat: false,
        enable_elect: false,
        enable_leader_restore: Some(resumes_lead),
        // The two minimums act only as deadlines for calls to peers. The maximum is the leader's lease, without
        // which it refuses writes.
        heartbeat_interval: 2_000,
        election_timeout_min: 5_000,
        election_timeout_max: 100 * 365 * 24 * 3600 * 1000,
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX / 2,
        // A replica that has lost entries keeps a floor, so that its shorter log misleads no election.
        allow_log_reversion: Some(true),
        // For statistics that are never kept. The default reserves over 100 KiB for each instance.
        log_stage_capacity: Some(1),
        ..Config::default()
    };
    Arc::new(config.validate().expect("the settings above are consistent"))
}

static CONFIGS: LazyLock<[Arc<Config>; 2]> = LazyLock::new(|| [false, true].map(config));

#[derive(Default)]
pub struct Instance {
    raft: RefCell<Option<Raft>>,
    /// Held while the instance starts or stops, and while the log is changed behind its back.
    changing: Mutex<()>,
    users: Cell<usize>,
    last_used: Cell<Instant>,
    /// The term for which a majority has answered this instance. Until then openraft drops proposals.
    writable_in: Cell<Option<u64>>,
    held: RefCell<VecDeque<(u64, Proposed)>>,
    is_sending_held: Cell<bool>,
    /// Shared with each proposal that openraft has yet to append, and would drop if it were stopped.
    underway: Rc<()>,
    has_ended: Cell<bool>,
}

impl Instance {
    pub fn running(&self) -> Option<Raft> {
        self.raft.borrow().clone()
    }

    /// Neither running nor about to.
    pub fn is_asleep(&self) -> bool {
        self.raft.borrow().is_none() && self.users.get() == 0
    }

    pub fn idle_for(&self) -> Duration {
        let is_in_use = self.users.get() > 0 || Rc::strong_count(&self.underway) > 1;
        if is_in_use { Duration::ZERO } else { seam::now() - self.last_used.get() }
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended.get()
    }
}

struct InUse<'a>(&'a Instance);

impl Drop for InUse<'_> {
    fn drop(&mut self) {
        self.0.users.update(|users| users - 1);
    }
}

/// Keeps the instance from being put to sleep for idleness.
pub(super) struct Awake<'a> {
    raft: Raft,
    _in_use: InUse<'a>,
}

impl Deref for Awake<'_> {
    type Target = Raft;

    fn deref(&self) -> &Raft {
        &self.raft
    }
}

impl Group {
    /// `None` once the group has ended.
    pub(super) async fn wake(self: &Rc<Self>) -> Option<Awake<'_>> {
        let instance = &self.instance;
        instance.users.update(|users| users + 1);
        let in_use = InUse(instance);
        if instance.raft.borrow().is_none() {
            let _changing = instance.changing.lock().await;
            if instance.raft.borrow().is_none() && !instance.has_ended() {
                // Boxed, so that the futures of idle queues stay small.
                Box::pin(self.start()).await;
            }
        }
        instance.last_used.set(seam::now());
        Some(Awake { raft: instance.running()?, _in_use: in_use })
    }

    async fn start(self: &Rc<Self>) {
        let storage = Storage { store: self.store.clone(), log: self.log.clone() };
        let config = CONFIGS[usize::from(self.reign().is_some())].clone();
        match Raft::new(self.me, config, Network(self.clone()), storage.clone(), Committer::new(storage)).await {
            Ok(raft) => {
                self.instance.raft.replace(Some(raft));
                self.store.awake_groups.update(|awake| awake + 1);
                self.poke();
            }
            Err(fatal) => self.fail(&fatal),
        }
    }

    /// Stops the instance, and keeps it stopped while `action` runs.
    pub(super) async fn while_asleep<T>(&self, action: impl AsyncFnOnce() -> T) -> T {
        let _changing = self.instance.changing.lock().await;
        if let Some(raft) = self.instance.raft.take() {
            self.instance.writable_in.set(None);
            // It can fail only by having stopped already.
            let _ = raft.shutdown().await;
            self.store.awake_groups.update(|awake| awake - 1);
            // It may have won an election as it stopped, and nothing would wake it to commit its first entry.
            if self.is_taking_office() {
                self.resign();
            }
            // The next instance takes all that is in the log to be on disk.
            if !self.log.data.borrow().is_all_synced(self.store.journal.synced()) {
                self.store.journal.sync(self.store.journal.stage(&[], None)).await;
            }
        }
        action().await
    }

    pub(super) async fn sleep(&self) {
        self.while_asleep(async || self.log.data.borrow_mut().purge_applied()).await;
    }

    pub(crate) async fn stop(&self) {
        self.instance.has_ended.set(true);
        self.mended.wake();
        self.while_asleep(async || ()).await;
    }

    /// The instance, once it takes proposals in `term`; `None` if that term is over.
    pub(super) async fn writable(self: &Rc<Self>, term: u64) -> Option<Awake<'_>> {
        let raft = self.wake().await?;
        if self.instance.writable_in.get() != Some(term) {
            let mut metrics = raft.metrics();
            while self.reign() == Some(term) && metrics.borrow_watched().last_quorum_acked.is_none() {
                seam::timeout_at(seam::now() + LOOK_FOR_QUORUM_EVERY, metrics.changed()).await.transpose().ok()?;
            }
            self.instance.writable_in.set(Some(term));
        }
        (self.reign() == Some(term)).then_some(raft)
    }

    /// Never waits for other nodes: a leader that wakes holds its proposals until a majority has answered it.
    pub(crate) async fn propose(self: &Rc<Self>, term: u64, entry: Entry, blocks: Vec<(Block, bool)>) {
        let instance = &self.instance;
        let proposed = Proposed { entry: Rc::new(entry), blocks, _underway: Some(instance.underway.clone()) };
        if instance.writable_in.get() == Some(term) && !instance.is_sending_held.get() {
            return self.write(term, proposed).await;
        }
        instance.held.borrow_mut().push_back((term, proposed));
        if !instance.is_sending_held.replace(true) {
            let group = self.clone();
            seam::spawn(async move {
                let next = || group.instance.held.borrow_mut().pop_front();
                while let Some((term, proposed)) = next() {
                    group.write(term, proposed).await;
                }
                group.instance.is_sending_held.set(false);
            });
        }
    }

    async fn write(self: &Rc<Self>, term: u64, proposed: Proposed) {
        let Some(raft) = self.writable(term).await else { return };
        if raft.write(proposed).with_leader(LeaderId { term, node_id: self.me }).await.is_err() {
            // The instance was stopped under this proposal, and later ones must not leave a gap.
            self.resign();
        }
    }
}
