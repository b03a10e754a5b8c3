//! What passes between a [`Proxy`](super::Proxy) and the node that serves its queue.
//!
//! A proxy seeks that node, and begins a visit by telling it all that its channels have: a leader logs none of that.

use serde::{Deserialize, Serialize};

use super::{Allowance, ChannelId, Notice, Parcel, Request, StreamStart, Subscription};
use crate::Numbers;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Purpose {
    /// Needs the leader.
    Lead,
    /// Consuming a stream, which any replica can serve.
    Read,
}

/// A shard, in one run of its node. It numbers its visits and its publishes in one rising series.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sender {
    pub node: u64,
    pub shard: u32,
    pub boot: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToHost {
    /// Answered by [`ToProxy::Here`] if the node serves the queue. If none does, one is elected.
    Seek,
    Begin {
        sender: Sender,
        serial: u64,
        holdings: Holdings,
    },
    /// A publish bears its serial in place of its batch.
    Request(ChannelId, Request),
    End,
    /// To a new leader: this shard, one of `shards`, has begun its visit or has nothing to bring.
    Present {
        reign: u64,
        shard: u32,
        shards: u32,
    },
}

/// The number is the serial that the visit began with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToProxy {
    /// `reign` is higher for each later leader, and for each later run of a classic queue's node.
    Here {
        reign: u64,
    },
    Notice(u64, ChannelId, Notice),
    Dismissed(u64),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Holdings {
    pub consumers: Vec<(ChannelId, Consumption)>,
    pub held: Vec<(ChannelId, Numbers)>,
    /// Settled for good, though no leader has said that this is committed.
    pub removed: Numbers,
    pub rejected: Numbers,
}

/// How far a consumer has got, as its proxy has seen it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Consumption {
    pub subscription: Subscription,
    pub rank: u64,
    pub unsettled: u64,
    pub undrained_bytes: usize,
    pub allowance: Option<u64>,
    pub is_being_recalled: bool,
}

impl Consumption {
    pub(super) fn new(subscription: Subscription, rank: u64) -> Self {
        let allowance = subscription.is_metered.then_some(0);
        Self { subscription, rank, unsettled: 0, undrained_bytes: 0, allowance, is_being_recalled: false }
    }

    pub(super) fn allow(&mut self, allowance: Allowance) {
        (self.allowance, self.is_being_recalled) = match allowance {
            Allowance::Grant(count) => (Some(self.allowance.unwrap_or(0) + u64::from(count)), self.is_being_recalled),
            Allowance::Recall => (self.allowance.or(Some(0)), true),
            Allowance::Unlimited => (None, false),
        };
    }

    pub(super) fn received(&mut self, parcel: &Parcel) {
        let count = u64::from(parcel.messages.block.count);
        self.unsettled += count;
        self.undrained_bytes += parcel.weight();
        self.allowance = self.allowance.map(|allowance| allowance.saturating_sub(count));
        self.subscription.start = StreamStart::Offset(parcel.messages.numbers().end);
    }
}
