//! A replicated log's Raft group, on openraft.
//!
//! An idle group sends nothing, runs no task and keeps no Raft instance. openraft's timers are off: a group gets a
//! leader when someone needs one. That decides only when an election starts, so a wrong suspicion costs an election
//! and never an entry.

mod channels;
#[cfg(test)]
mod conformance;
mod convert;
mod election;
mod instance;
mod membership;
mod messages;
mod network;
mod receive;
mod recovery;
mod repair;
mod runtime;
mod storage;
mod supervise;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use segment_format::layout::block::Block;
use segment_format::layout::entry::{Entry, Members, Vote};

use crate::error::StoreError;
use crate::log::LogCore;
use crate::seam::{Instant, channel::Waiters};
use crate::store::Store;
pub use messages::{Call, Goal, GroupOptions, Peers, Reply, Role, Standing};

openraft::declare_raft_types!(
    pub(crate) Types: D = Proposed, R = (), Node = openraft::EmptyNode, AsyncRuntime = runtime::Runtime,
);

type Raft = openraft::Raft<Types, storage::Committer>;

/// An entry on its way through Raft. Its blocks go along only as far as the journal.
#[derive(Clone, Debug)]
pub(crate) struct Proposed {
    entry: Rc<Entry>,
    blocks: Vec<(Block, bool)>,
    /// Keeps the instance awake until this is in the log.
    _underway: Option<Rc<()>>,
}

impl fmt::Display for Proposed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "items {:?}", self.entry.items)
    }
}

pub struct Group {
    store: Rc<Store>,
    log: Rc<LogCore>,
    me: u64,
    options: GroupOptions,
    goal: RefCell<Goal>,
    instance: instance::Instance,
    duties: supervise::Duties,
    is_campaigning: Cell<bool>,
    abstains_until: Cell<Instant>,
    /// A vote whose leader has last said that it does not lead.
    disowned: Cell<Option<Vote>>,
    /// Since when no replica has been found that reaches this one's floor.
    floor_unmet_since: Cell<Option<Instant>>,
    /// The last index that each follower has stored and is whole up to, as far as this node heard while leading.
    matched: RefCell<BTreeMap<u64, u64>>,
    /// A follower that needs an entry below this index gets the state instead.
    kept_from: Cell<u64>,
    is_installing: Cell<bool>,
    is_repairing: Cell<bool>,
    /// Woken when an install or a repair has got further.
    mended: Waiters,
}

impl Group {
    pub(crate) fn open(store: Rc<Store>, log: Rc<LogCore>, options: GroupOptions) -> Rc<Self> {
        log.data.borrow_mut().is_replicated = true;
        let group = Rc::new(Self {
            me: store.options.raft_id,
            store,
            log,
            options,
            goal: RefCell::default(),
            instance: Default::default(),
            duties: Default::default(),
            is_campaigning: Cell::new(false),
            abstains_until: Cell::default(),
            disowned: Cell::new(None),
            floor_unmet_since: Cell::new(None),
            matched: RefCell::default(),
            kept_from: Cell::new(0),
            is_installing: Cell::new(false),
            is_repairing: Cell::new(false),
            mended: Waiters::default(),
        });
        group.recover();
        if group.members().nodes == [group.me] {
            group.seek_leader();
        } else if !group.standing().is_whole() {
            group.look_around();
        }
        group
    }

    /// The latest in the log, whether committed or not.
    pub fn members(&self) -> Members {
        self.log.data.borrow().members()
    }

    fn voters(&self) -> Vec<u64> {
        self.members().voters.concat()
    }

    /// Every other node that has a replica or should have one.
    fn others(&self) -> Vec<u64> {
        let mut nodes = self.members().nodes;
        nodes.extend(self.goal.borrow().nodes());
        nodes.retain(|node| *node != self.me);
        nodes.sort_unstable();
        nodes.dedup();
        nodes
    }

    fn is_up(&self, node: u64) -> bool {
        node == self.me || self.options.peers.is_up(node)
    }

    fn reign(&self) -> Option<u64> {
        self.log.data.borrow().reign
    }

    /// Elected, with its first entry still to be applied. Until then it counts as the leader, and does not serve.
    fn is_taking_office(&self) -> bool {
        let data = self.log.data.borrow();
        data.reign.is_some() && data.established_reign(self.me).is_none()
    }

    /// Whether no other node can have been elected, unless clocks run at very different speeds.
    pub fn is_unchallenged(&self) -> bool {
        is_majority(&self.voters(), |node| node == self.me || self.options.peers.is_fresh(node))
    }

    pub fn standing(&self) -> Standing {
        let data = self.log.data.borrow();
        let state = &data.state;
        let role = match state.vote {
            _ if data.reign.is_some() && is_majority(&self.voters(), |node| self.is_up(node)) => Role::Leading,
            _ if self.is_campaigning.get() => Role::Campaigning,
            vote if vote == self.disowned.get() => Role::Leaderless,
            Some(vote) if vote.committed && self.options.peers.is_up(vote.leader) => Role::Following,
            _ => Role::Leaderless,
        };
        Standing {
            role,
            vote: state.vote,
            last: data.last_logged,
            applied: state.applied,
            members: state.members.clone(),
            floor: state.floor.filter(|floor| Some(*floor) > data.last_logged),
            is_in_doubt: state.is_in_doubt,
            live_items: state.live.len(),
            missing_items: state.missing.len(),
        }
    }

    fn label(&self) -> String {
        self.log.data.borrow().state.label.to_string()
    }

    fn fail(&self, cause: &dyn fmt::Display) {
        if !self.instance.has_ended() {
            self.store.fail(StoreError::Replication { log: self.label(), cause: cause.to_string() });
        }
    }
}

fn is_majority(voters: &[u64], counts: impl Fn(u64) -> bool) -> bool {
    voters.iter().filter(|node| counts(**node)).count() > voters.len() / 2
}
