//! How a link stands, as its node reports it. Nothing here holds a credential.

use serde::{Deserialize, Serialize};

use crate::{Job, Kind, LinkId, Uri};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    #[default]
    Starting,
    Running,
    /// Both ends are connected, and the destination does not take some or all of the messages.
    Blocked,
    /// An end has failed.
    Down,
    Paused,
}

impl State {
    pub const ALL: [Self; 5] = [Self::Starting, Self::Running, Self::Blocked, Self::Down, Self::Paused];

    /// In RabbitMQ's words, which have none for a federation link that is blocked.
    pub fn name(self, kind: Kind) -> &'static str {
        match (self, kind.is_shovel()) {
            (Self::Starting, _) => "starting",
            (Self::Running, _) | (Self::Blocked, false) => "running",
            (Self::Blocked, true) => "blocked",
            (Self::Down, true) => "terminated",
            (Self::Down, false) => "error",
            (Self::Paused, _) => "stopped",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LinkStatus {
    pub id: LinkId,
    pub state: State,
    /// By the wall clock, as the next is.
    pub since_ms: u64,
    pub last_error: Option<(u64, String)>,
    /// What is wrong now.
    pub reason: Option<String>,
    pub source_uri: String,
    pub destination_uri: String,
    /// Further keys that say what it joins, spelt as in a status.
    pub details: Vec<(String, String)>,
    /// These count from when it started on this node.
    pub forwarded: u64,
    pub failures: u64,
    pub per_second: f64,
    /// Taken from the source, and not yet confirmed by the destination.
    pub pending: u64,
    pub remaining: Option<u64>,
}

impl LinkStatus {
    pub fn new(id: LinkId, job: &Job, since_ms: u64) -> Self {
        let first = |uris: &[Uri]| uris.first().map(|uri| uri.public.clone()).unwrap_or_default();
        let (source_uri, destination_uri, details) = match job {
            Job::Shovel(shovel) => {
                let ends = shovel.ends.iter().map(|(key, text)| (key.replace('-', "_"), text.clone()));
                let protocols = [("src_protocol", &shovel.source), ("dest_protocol", &shovel.destination)];
                let details =
                    ends.chain(protocols.map(|(key, end)| (key.to_owned(), end.protocol().to_owned()))).collect();
                (first(&shovel.source.uris), first(&shovel.destination.uris), details)
            }
            Job::Federate(upstream) => {
                let tag =
                    (id.kind == Kind::Queue).then(|| ("consumer_tag".to_owned(), upstream.consumer_tag(&id.upstream)));
                (first(&upstream.uris), String::new(), Vec::from_iter(tag))
            }
            Job::Invalid(_) => Default::default(),
        };
        let (state, last_error, reason, forwarded, failures, per_second, pending, remaining) = Default::default();
        Self {
            id,
            state,
            since_ms,
            last_error,
            reason,
            source_uri,
            destination_uri,
            details,
            forwarded,
            failures,
            per_second,
            pending,
            remaining,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.pending == 0 && self.per_second == 0.0
    }
}
