//! What each node knows of other sites, and the report that is made of it. The report is what `--json` prints.

use std::collections::BTreeMap;

use leveret_broker::metadata::{Metadata, QueueId, Recency, Role, Scope, covers};
use serde::{Deserialize, Serialize};

use crate::inspection::Findings;
use crate::operations::QueueName;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SiteFigures {
    pub following: Option<Following>,
    pub followers: Vec<Follower>,
    pub trouble: Option<String>,
    /// How many things may yet change a queue.
    pub writers: usize,
    /// Files in which this node has set something aside.
    pub set_aside: Vec<String>,
}

impl SiteFigures {
    /// Adds those of another shard.
    pub fn add(&mut self, more: Self) {
        self.following = self.following.take().or(more.following);
        self.followers.extend(more.followers);
        self.trouble = self.trouble.take().or(more.trouble);
        self.writers += more.writers;
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Following {
    pub copier: u64,
    pub primary: String,
    pub recency: Recency,
    pub lag_messages: BTreeMap<QueueId, u64>,
    pub troubles: BTreeMap<QueueId, String>,
}

/// A standby, as its primary sees it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Follower {
    pub standby: String,
    pub lag_seconds: f64,
    pub lag_messages: u64,
    /// Of shipments, after compression, since it connected.
    pub sent_bytes: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SiteStatus {
    pub role: String,
    /// The node that a standby is connected to.
    pub primary: Option<String>,
    /// Why it is connected to none.
    pub error: Option<String>,
    /// A standby has all that its primary had this long ago, but for its `incomplete_queues`.
    pub lag_seconds: Option<f64>,
    /// Known only while it is connected.
    pub lag_messages: Option<u64>,
    /// Those that have yet to be copied whole for the first time.
    pub incomplete_queues: usize,
    pub standbys: Vec<Follower>,
    pub set_aside: Vec<SetAside>,
    /// A standby's, those furthest behind first.
    pub queues: Vec<CopyStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetAside {
    pub node: String,
    pub file: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CopyStatus {
    #[serde(flatten)]
    pub queue: QueueName,
    #[serde(rename = "type")]
    pub kind: String,
    pub messages: u64,
    /// It has all that the primary had committed by then, in milliseconds since 1970 on this site's clock.
    pub as_of: Option<u64>,
    pub lag_seconds: Option<f64>,
    pub lag_messages: Option<u64>,
    pub error: Option<String>,
}

/// For a promotion, a switchover or a demotion: how things stood just before it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SiteReport {
    pub is_done: bool,
    /// Shovels and federation links that start with a promotion, unless they are paused.
    pub links: usize,
    #[serde(flatten)]
    pub status: SiteStatus,
}

impl SiteStatus {
    /// Without the node that follows among `nodes`, the times are those that it last recorded.
    pub fn of(metadata: &Metadata, nodes: &[Findings], scope: &Scope, now_ms: u64) -> Self {
        let site = metadata.site();
        let files = |it: &Findings| {
            let node = metadata.roster().name_of(it.node).to_string();
            it.site.set_aside.iter().map(|file| SetAside { node: node.clone(), file: file.clone() }).collect::<Vec<_>>()
        };
        let mut status = Self {
            role: site.role.name().to_owned(),
            standbys: nodes.iter().flat_map(|it| it.site.followers.clone()).collect(),
            set_aside: nodes.iter().flat_map(files).collect(),
            ..Self::default()
        };
        if site.role != Role::Standby {
            return status;
        }
        let following = nodes.iter().filter_map(|it| it.site.following.as_ref()).find(|it| it.copier == site.copier);
        let recency = following.map_or(&site.recency, |it| &it.recency);
        let age = |as_of_ms: Option<u64>| as_of_ms.map(|ms| now_ms.saturating_sub(ms) as f64 / 1000.0);
        let mut counts = BTreeMap::<QueueId, u64>::new();
        for replica in nodes.iter().flat_map(|it| &it.queues) {
            let count = counts.entry(replica.queue).or_insert(replica.log.live_items);
            *count = if replica.is_leading { replica.log.live_items } else { *count };
        }
        let copies = metadata.queues().filter(|(vhost, _)| covers(scope, vhost)).map(|(vhost, queue)| CopyStatus {
            queue: QueueName { vhost: vhost.to_string(), name: queue.name.to_string() },
            kind: queue.kind.to_string(),
            messages: counts.get(&queue.id).copied().unwrap_or(0),
            as_of: recency.of(queue.id),
            lag_seconds: age(recency.of(queue.id)),
            lag_messages: following.map(|it| it.lag_messages.get(&queue.id).copied().unwrap_or(0)),
            error: following.and_then(|it| it.troubles.get(&queue.id).cloned()),
        });
        status.queues = copies.collect();
        status.queues.sort_by_key(|queue| queue.as_of);
        status.incomplete_queues = status.queues.iter().filter(|queue| queue.as_of.is_none()).count();
        let oldest = status.queues.iter().find_map(|queue| queue.as_of);
        status.lag_seconds = age(recency.as_of_ms.map(|ms| ms.min(oldest.unwrap_or(ms))));
        status.lag_messages = following.map(|it| it.lag_messages.values().sum());
        status.primary = following.map(|it| it.primary.clone());
        let trouble = || nodes.iter().find_map(|it| it.site.trouble.clone()).unwrap_or("it waits for a primary".into());
        status.error = following.is_none().then(trouble);
        status
    }
}
