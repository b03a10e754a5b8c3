//! What the replicas of one log say to each other, and the way they reach each other.

use std::rc::Rc;

use futures_channel::oneshot;
use segment_format::layout::block::Block;
use segment_format::layout::checkpoint::LogState;
use segment_format::layout::entry::{Entry, Members, Position, Vote};
use segment_format::layout::{LogId, Numbers, numbers_as_bytes};
use serde::{Deserialize, Serialize};

/// A shard's connections to the other nodes, which all its groups share.
pub trait Peers {
    /// The reply is cancelled when the node is declared down.
    fn call(&self, node: u64, log: LogId, call: Call) -> oneshot::Receiver<Reply>;
    fn is_up(&self, node: u64) -> bool;
    /// It was heard so recently that it cannot have declared this node down.
    fn is_fresh(&self, node: u64) -> bool;
    /// So many items are on their way to it that a group which has some among them should send no more.
    fn is_busy(&self, node: u64) -> bool;
    /// This node is being drained or stopped, and should lead only if no other will.
    fn is_reluctant(&self) -> bool;
}

pub(super) struct NoPeers;

impl Peers for NoPeers {
    fn call(&self, _: u64, _: LogId, _: Call) -> oneshot::Receiver<Reply> {
        oneshot::channel().1
    }

    fn is_up(&self, _: u64) -> bool {
        false
    }

    fn is_fresh(&self, _: u64) -> bool {
        false
    }

    fn is_busy(&self, _: u64) -> bool {
        false
    }

    fn is_reluctant(&self) -> bool {
        false
    }
}

#[derive(Clone)]
pub struct GroupOptions {
    pub peers: Rc<dyn Peers>,
    /// The first members, the same on every node for ever. The first of them is the first to campaign.
    pub founders: Goal,
    /// Followers serve readers, so they hear of each commit at once and not with the next entry.
    pub is_read_everywhere: bool,
}

impl GroupOptions {
    pub fn alone(raft_id: u64) -> Self {
        let founders = Goal { voters: vec![raft_id], learners: Vec::new() };
        Self { peers: Rc::new(NoPeers), founders, is_read_everywhere: false }
    }
}

/// Who a group's members should be. Its own log says who they are.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Goal {
    pub voters: Vec<u64>,
    pub learners: Vec<u64>,
}

impl Goal {
    pub fn nodes(&self) -> impl Iterator<Item = u64> {
        self.voters.iter().chain(&self.learners).copied()
    }

    pub fn is_met_by(&self, members: &Members) -> bool {
        let is_same = |ours: Vec<u64>, theirs: &[u64]| {
            ours.len() == theirs.len() && ours.iter().all(|node| theirs.contains(node))
        };
        is_same(self.voters.clone(), &members.voters.concat()) && is_same(self.nodes().collect(), &members.nodes)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Call {
    /// An entry comes without the items that a committed entry has released since.
    Append {
        vote: Vote,
        previous: Option<Position>,
        entries: Vec<(Entry, Vec<Block>)>,
        commit: Option<Position>,
    },
    Vote {
        vote: Vote,
        last: Option<Position>,
    },
    /// The leader's applied state, without items. The receiver fetches those that it lacks.
    Install {
        vote: Vote,
        state: Box<LogState>,
    },
    /// Asks how the receiver stands. It wakes nothing, and serves as the pre-vote.
    Poll(Box<Standing>),
    /// The group needs a leader. An heir was chosen by the last one, and does not wait for its turn.
    Urge {
        is_heir: bool,
    },
    /// `witness` is an entry in the caller's log that comes after all these items.
    Fetch {
        #[serde(with = "numbers_as_bytes")]
        numbers: Numbers,
        witness: Position,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Conflict,
    Outvoted(Vote),
    Voted {
        vote: Vote,
        is_granted: bool,
        last: Option<Position>,
    },
    Standing(Box<Standing>),
    /// Of any other item that was asked for, the replica cannot tell yet.
    Items {
        blocks: Vec<Block>,
        #[serde(with = "numbers_as_bytes")]
        released: Numbers,
        #[serde(with = "numbers_as_bytes")]
        lacking: Numbers,
    },
    /// The node has no such replica, or it cannot take part just now.
    Unavailable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// And in touch with a majority.
    Leading,
    Campaigning,
    /// Of a leader whose node is up.
    Following,
    Leaderless,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Standing {
    pub role: Role,
    pub vote: Option<Vote>,
    pub last: Option<Position>,
    pub applied: Option<Position>,
    /// As of `applied`.
    pub members: Option<(Position, Members)>,
    /// The replica once had this entry, and has less now.
    pub floor: Option<Position>,
    pub is_in_doubt: bool,
    pub live_items: u64,
    pub missing_items: u64,
}

impl Standing {
    pub fn is_whole(&self) -> bool {
        self.floor.is_none() && !self.is_in_doubt && self.missing_items == 0
    }
}

impl Call {
    pub fn item_bytes(&self) -> usize {
        let Self::Append { entries, .. } = self else { return 0 };
        entries.iter().flat_map(|(_, blocks)| blocks).map(|block| block.payload.len()).sum()
    }

    /// What the code that stores it takes for granted.
    pub fn is_sane(&self) -> bool {
        let is_small =
            |position: Option<Position>| Entry { position: position.unwrap_or_default(), ..Entry::default() }.is_sane();
        let bounds = |vote: &Vote| Some(Position { index: u64::MAX, term: vote.term, leader: vote.leader });
        let is_sound = |vote: &Vote| is_small(Some(Position { term: vote.term, ..Position::default() }));
        match self {
            Self::Append { vote, previous, entries, commit } => {
                let positions = || previous.iter().copied().chain(entries.iter().map(|(entry, _)| entry.position));
                let holds = |entry: &Entry, block: &Block| {
                    block.is_sane()
                        && !block.header.transient
                        && entry.items.start <= block.header.first
                        && block.header.numbers().end <= entry.items.end
                };
                vote.committed
                    && is_sound(vote)
                    && is_small(*commit)
                    && positions().all(|position| is_small(Some(position)) && Some(position) <= bounds(vote))
                    && positions().is_sorted_by(|before, after| before.index + 1 == after.index && before < after)
                    && (previous.is_some() || positions().next().is_none_or(|first| first.index == 0))
                    && entries
                        .iter()
                        .all(|(entry, blocks)| entry.is_sane() && blocks.iter().all(|block| holds(entry, block)))
            }
            Self::Vote { vote, .. } => !vote.committed && is_sound(vote),
            Self::Install { vote, state } => {
                vote.committed
                    && is_sound(vote)
                    && state.is_sane()
                    && state.runs.is_empty()
                    && state.applied.is_some()
                    && state.applied <= bounds(vote)
            }
            Self::Poll(_) | Self::Urge { .. } | Self::Fetch { .. } => true,
        }
    }
}
