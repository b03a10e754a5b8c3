//! What names a link, and what it is to do.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use leveret_broker::Name;
use leveret_broker::metadata::Metadata;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::{Shovel, Upstream};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    Dynamic,
    Static,
    Exchange,
    Queue,
}

impl Kind {
    /// The `type` in a status.
    pub fn name(self) -> &'static str {
        ["dynamic", "static", "exchange", "queue"][self as usize]
    }

    pub fn is_shovel(self) -> bool {
        matches!(self, Self::Dynamic | Self::Static)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LinkId {
    pub kind: Kind,
    /// Empty for a static shovel.
    pub vhost: Name,
    /// Of the shovel, or of the federated exchange or queue.
    pub name: Name,
    /// For federation, the upstream and what the exchange or queue is called there.
    pub upstream: Name,
    pub name_upstream: Name,
}

impl LinkId {
    pub fn shovel(vhost: Option<Name>, name: Name) -> Self {
        let kind = if vhost.is_some() { Kind::Dynamic } else { Kind::Static };
        Self { kind, vhost: vhost.unwrap_or_default(), name, upstream: Name::default(), name_upstream: Name::default() }
    }

    /// What the metadata's notes are kept under, so it must never change.
    pub fn key(&self) -> Name {
        let parts = [self.kind.name(), &self.vhost, &self.name, &self.upstream, &self.name_upstream];
        serde_json::Value::from(&parts[..if self.kind.is_shovel() { 3 } else { 5 }]).to_string().into()
    }

    /// What the note is kept under that pauses all of an upstream's links.
    pub fn upstream_key(vhost: &str, upstream: &str) -> Name {
        serde_json::Value::from(["upstream", vhost, upstream]).to_string().into()
    }

    pub fn has_paused_upstream(&self, metadata: &Metadata) -> bool {
        !self.kind.is_shovel() && metadata.link_note(&Self::upstream_key(&self.vhost, &self.upstream)).is_paused
    }

    pub fn is_paused(&self, metadata: &Metadata) -> bool {
        metadata.link_note(&self.key()).is_paused || self.has_paused_upstream(metadata)
    }

    pub fn digest(&self) -> u64 {
        xxh3_64(self.key().as_bytes())
    }

    /// The `id` in a status.
    pub fn short(&self) -> String {
        format!("{:016x}", self.digest())
    }
}

impl fmt::Display for LinkId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, vhost, name, upstream, .. } = self;
        match kind {
            Kind::Static => write!(f, "static shovel {name:?}"),
            Kind::Dynamic => write!(f, "shovel {name:?} in vhost {vhost:?}"),
            _ => write!(f, "the link from upstream {upstream:?} to {} {name:?} in vhost {vhost:?}", kind.name()),
        }
    }
}

/// When a message is acknowledged at the source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AckMode {
    #[default]
    OnConfirm,
    OnPublish,
    NoAck,
}

impl AckMode {
    pub(crate) const WORDS: [(&str, Self); 3] =
        [("on-confirm", Self::OnConfirm), ("on-publish", Self::OnPublish), ("no-ack", Self::NoAck)];
}

/// The settings that every kind of link has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pace {
    pub ack_mode: AckMode,
    /// 0 is no limit.
    pub prefetch: u16,
    /// `None` if it gives up at its first failure.
    pub reconnect_delay: Option<Duration>,
}

pub(crate) const USUAL_PREFETCH: u16 = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Job {
    Shovel(Arc<Shovel>),
    Federate(Arc<Upstream>),
    /// Why its stored definition cannot be run.
    Invalid(String),
}
