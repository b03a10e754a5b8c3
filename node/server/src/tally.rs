//! What a shard counts of its clients' doings, since the node started.

use std::collections::{BTreeMap, VecDeque};
use std::ops::AddAssign;

use leveret_broker::Name;
use leveret_broker::metadata::Metadata;
use leveret_broker::traffic::{Meter, Sizes, Traffic};
use leveret_engine::Histogram;
use leveret_protocols::{Headcount, Protocol, Usage};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Churn {
    pub connections_opened: u64,
    pub connections_closed: u64,
    pub channels_opened: u64,
    pub channels_closed: u64,
    pub queues_declared: u64,
    /// These two on the node that asked for it.
    pub queues_created: u64,
    pub queues_deleted: u64,
}

impl Churn {
    pub const WINDOW_SECONDS: usize = 5;
}

impl AddAssign for Churn {
    fn add_assign(&mut self, more: Self) {
        self.connections_opened += more.connections_opened;
        self.connections_closed += more.connections_closed;
        self.channels_opened += more.channels_opened;
        self.channels_closed += more.channels_closed;
        self.queues_declared += more.queues_declared;
        self.queues_created += more.queues_created;
        self.queues_deleted += more.queues_deleted;
    }
}

/// What the clients of one protocol have done.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ProtocolFigures {
    pub traffic: Traffic,
    pub sizes: Sizes,
    pub logins: u64,
    pub failed_logins: u64,
    /// Only in findings that have been asked for headcounts.
    pub headcount: Headcount,
}

impl AddAssign<&Self> for ProtocolFigures {
    fn add_assign(&mut self, more: &Self) {
        self.traffic += &more.traffic;
        self.sizes += &more.sizes;
        self.logins += more.logins;
        self.failed_logins += more.failed_logins;
        self.headcount += more.headcount;
    }
}

#[derive(Default)]
pub struct VhostTally {
    pub meter: Meter,
    pub exchanges: BTreeMap<Name, Meter>,
}

#[derive(Default)]
pub struct Tally {
    pub churn: Churn,
    /// As it was at each of the last few seconds.
    churn_before: VecDeque<Churn>,
    pub meter: Meter,
    pub protocols: BTreeMap<Protocol, ProtocolFigures>,
    pub vhosts: BTreeMap<Name, VhostTally>,
    /// From a batch's leaving its channel to its being stored; and from an entry's proposal to its commit.
    pub confirms: Histogram,
    pub commits: Histogram,
    /// The version of the metadata when the meters of what is gone were last dropped.
    tidied_at: u64,
}

impl Tally {
    /// Empties `usage`. Before a client is in a vhost, it counts only in the totals.
    pub fn take(&mut self, protocol: Protocol, vhost: Option<&Name>, usage: &mut Usage, now_ms: u64) {
        usage.confirm_waits.drain(..).for_each(|(wait, count)| self.confirms.record(wait, count));
        let (traffic, figures) = (std::mem::take(&mut usage.traffic), self.protocols.entry(protocol).or_default());
        figures.traffic += &traffic;
        figures.sizes += &std::mem::take(&mut usage.sizes);
        self.meter.add(now_ms, &traffic);
        let Some(vhost) = vhost else { return usage.by_exchange.clear() };
        let tally = match self.vhosts.get_mut(vhost) {
            Some(tally) => tally,
            None => self.vhosts.entry(vhost.clone()).or_default(),
        };
        tally.meter.add(now_ms, &traffic);
        for (exchange, traffic) in usage.by_exchange.drain(..) {
            tally.exchanges.entry(exchange).or_default().add(now_ms, &traffic);
        }
    }

    /// About [`Churn::WINDOW_SECONDS`] ago.
    pub fn earlier_churn(&self) -> Churn {
        self.churn_before.get(Churn::WINDOW_SECONDS - 1).copied().unwrap_or_default()
    }

    /// Once a second.
    pub fn tidy(&mut self, metadata: &Metadata, version: u64) {
        self.churn_before.truncate(Churn::WINDOW_SECONDS - 1);
        self.churn_before.push_front(self.churn);
        if std::mem::replace(&mut self.tidied_at, version) != version {
            self.vhosts.retain(|name, tally| {
                let Some(vhost) = metadata.vhost(name) else { return false };
                tally.exchanges.retain(|name, _| name.is_empty() || vhost.exchange(name).is_ok());
                true
            });
        }
    }
}
