//! Where a node is, and what it says of itself.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Address {
    /// A name or an IP address, without brackets.
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// The versions of the cluster protocol that a node speaks, both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Versions {
    pub oldest: u32,
    pub newest: u32,
}

/// Travels as a CBOR map, so a later release may add fields that have defaults.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    pub name: String,
    pub id: u64,
    pub boot: u64,
    /// `None` until the node has joined one.
    pub cluster: Option<u64>,
    pub versions: Versions,
    pub shard: u32,
}

impl Hello {
    /// The reason names both nodes, so that it reads the same at either end.
    pub(super) fn require_compatible(&self, other: &Self) -> Result<(), String> {
        let (ours, theirs) = (self.versions, other.versions);
        if ours.oldest.max(theirs.oldest) > ours.newest.min(theirs.newest) {
            return Err(format!(
                "node `{}` speaks cluster protocol versions {} to {}, but node `{}` speaks {} to {}",
                self.name, ours.oldest, ours.newest, other.name, theirs.oldest, theirs.newest
            ));
        }
        match self.cluster.zip(other.cluster) {
            Some((ours, theirs)) if ours != theirs => Err(format!(
                "node `{}` belongs to cluster {ours:016x}, but node `{}` belongs to cluster {theirs:016x}",
                self.name, other.name
            )),
            _ => Ok(()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Side {
    Dialer,
    Acceptor,
}

impl Side {
    pub(super) fn other(self) -> Self {
        match self {
            Self::Dialer => Self::Acceptor,
            Self::Acceptor => Self::Dialer,
        }
    }
}
