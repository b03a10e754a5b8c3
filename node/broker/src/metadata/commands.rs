//! What the metadata's log holds, and what comes of applying it.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    Author, Binding, ClusterChange, ExchangeDefinition, Policy, Profile, Provision, QueueDefinition, QueueId,
    SiteChange,
};
use crate::access::{Permissions, User};
use crate::{Name, Unreadable, from_cbor, to_cbor};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    /// Makes the first nodes, vhost and user. Does nothing a second time.
    Found {
        nodes: Vec<Profile>,
        vhost: Name,
        user: User,
        #[serde(default)]
        terms: Box<Terms>,
    },
    Cluster(ClusterChange),
    /// The connection's exclusive queues go.
    Disconnected {
        connection: u64,
    },
    Change {
        vhost: Name,
        change: Change,
    },
    /// All of them, or none.
    Provide(Vec<Provision>),
    Site(SiteChange),
}

/// How a cluster begins.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// The first user's, in the first vhost.
    pub permissions: Permissions,
    /// The vhost that has the event exchange whenever it exists.
    pub event_vhost: Name,
    /// There is no first user or vhost, since definitions will bring some.
    pub is_bare: bool,
    #[serde(default)]
    pub is_standby: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    DeclareQueue(QueueDefinition),
    DeleteQueue { name: Name, id: QueueId },
    DeclareExchange(ExchangeDefinition),
    DeleteExchange { name: Name, if_unused: bool },
    Bind(Binding),
    Unbind(Binding),
    SetPolicy(Author, Policy),
    ClearPolicy(Author, Name),
}

/// The node that a command comes from, and what it knew then.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    pub node: u64,
    pub boot: u64,
    /// Rises with each command. One that comes after a later one has no effect, so sending it twice is harmless.
    pub serial: u64,
    /// The nodes that it could not reach.
    pub down: Vec<u64>,
    pub balances_leaders: bool,
    pub quorum_group_size: usize,
    /// Who asked for it, unless the node itself did.
    #[serde(default)]
    pub user: Name,
}

/// An entry of the metadata log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Submission {
    pub source: Source,
    pub command: Command,
}

impl Submission {
    pub fn encode(&self) -> Bytes {
        to_cbor(self)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        from_cbor(bytes)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Applied,
    /// Someone else declared a queue of that name first.
    QueueExists,
}

/// What the node must do to match the metadata.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    QueueCreated { vhost: Name, definition: Arc<QueueDefinition> },
    QueueChanged { vhost: Name, definition: Arc<QueueDefinition> },
    QueueDeleted(QueueId),
    UserDeleted(Name),
    VhostDeleted(Name),
}
