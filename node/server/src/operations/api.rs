//! What an operator can ask of a node, and what comes back. The outcomes are what `--json` prints.

use leveret_engine::peer::Address;
use serde::{Deserialize, Serialize};

use crate::standby::{SiteOperation, SiteReport};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct QueueName {
    pub vhost: String,
    pub name: String,
}

/// Those that can lose something only say what, unless they are confirmed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Operation {
    Status,
    /// Whether this node could join the cluster of the node at `address`, and what it would leave behind.
    CheckJoin {
        address: Address,
    },
    /// Moves this node's replicas away and has it forgotten. Its data directory is then of no more use.
    Leave {
        is_confirmed: bool,
    },
    Forget {
        node: String,
        is_confirmed: bool,
    },
    AddMember {
        queue: QueueName,
        node: String,
    },
    RemoveMember {
        queue: QueueName,
        node: String,
    },
    /// Adds the node to every replicated queue, or to those with an even number of members.
    Grow {
        node: String,
        only_even: bool,
    },
    Shrink {
        node: String,
    },
    Rebalance,
    Drain,
    Revive,
    QuorumCritical,
    /// `None` stands for the metadata.
    Force {
        queue: Option<QueueName>,
        is_confirmed: bool,
    },
    Site(SiteOperation),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Outcome {
    Status(Status),
    Removal(Removal),
    Members(MemberChanges),
    Leaders(Leaders),
    Criticality(Criticality),
    Forcing(Forcing),
    Site(Box<SiteReport>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub cluster: String,
    /// The one that was asked.
    pub node: String,
    /// Of the cluster protocol: the newest that every node speaks.
    pub version: u32,
    /// Every node is up, and every group has the members that it should, all caught up and undamaged.
    pub is_whole: bool,
    pub nodes: Vec<NodeStatus>,
    pub metadata: GroupStatus,
    pub queues: Vec<QueueStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeStatus {
    pub name: String,
    pub address: Option<String>,
    pub zone: Option<String>,
    pub version: u32,
    pub is_up: bool,
    pub duty: NodeDuty,
    /// Of quorum queues and streams.
    pub leaders: usize,
    pub replicas: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeDuty {
    Serving,
    Drained,
    Leaving,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueueStatus {
    #[serde(flatten)]
    pub queue: QueueName,
    #[serde(rename = "type")]
    pub kind: String,
    pub target_size: usize,
    /// Messages that wait for their time. Left out for a classic queue.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delayed: Option<u64>,
    #[serde(flatten)]
    pub group: GroupStatus,
}

/// A classic queue counts as a group of one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupStatus {
    /// An idle group may have none until it is next used.
    pub leader: Option<String>,
    /// Rises with each election.
    pub term: u64,
    pub has_majority: bool,
    pub is_whole: bool,
    /// No replica has had anything to do for a moment, so the group sends nothing.
    pub is_at_rest: bool,
    pub replicas: Vec<ReplicaStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReplicaStatus {
    pub node: String,
    pub state: ReplicaState,
    pub is_voter: bool,
    pub last_index: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReplicaState {
    InSync,
    CatchingUp,
    /// It is fetching what it has lost, or has yet to learn what that is.
    Repairing,
    /// It is about to be dropped from the group.
    Leaving,
    Down,
}

/// A node parting from a cluster: by being forgotten, by leaving, or by joining another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Removal {
    pub node: String,
    pub is_done: bool,
    /// No other node has these.
    pub lost_queues: Vec<QueueName>,
    /// These are left without a majority, and must be forced.
    pub stranded_queues: Vec<QueueName>,
}

/// The change is recorded. Replicas follow in the background.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MemberChanges {
    pub node: String,
    pub changed: Vec<QueueName>,
    pub refused: Vec<RefusedChange>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RefusedChange {
    #[serde(flatten)]
    pub queue: QueueName,
    pub reason: String,
}

/// After a rebalance, a drain or a revival.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Leaders {
    pub moved: usize,
    /// Those whose lead should have moved and has not.
    pub unmoved: Vec<QueueName>,
    pub nodes: Vec<NodeStatus>,
}

/// What would lose its majority if this node stopped.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Criticality {
    pub node: String,
    pub is_critical: bool,
    pub is_critical_for_metadata: bool,
    pub queues: Vec<QueueName>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Forcing {
    pub queue: Option<QueueName>,
    pub is_done: bool,
    /// The node whose replica has most. Whatever was committed after its last entry is lost.
    pub survivor: String,
    pub last_index: Option<u64>,
    pub kept_messages: u64,
    /// It has lost these to damage, and no other replica is left to give them back.
    pub damaged_messages: u64,
    /// Forcing the metadata forgets the nodes that are out of reach.
    pub forgotten: Vec<Removal>,
}
