//! What passes between a channel and a queue. Each direction keeps its order.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::Refusal;
use crate::message::{MessageBlock, Messages};
use crate::metadata::{Outcome, QueueId};

/// How much a consumer may be sent beyond what its socket has taken, counted as [`Parcel::weight`].
pub const DELIVERY_WINDOW_BYTES: usize = 512 << 10;
/// About what the frames around a message take.
const FRAMING_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ChannelId {
    /// The visit through which a queue sees the channel. [`DIRECT`] anywhere else, and if no proxy is between them.
    pub visit: u32,
    pub connection: u64,
    pub number: u16,
    /// Tells a channel from earlier ones with its number.
    pub incarnation: u32,
}

pub const DIRECT: u32 = 0;

/// Unique within its channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ConsumerId(pub u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum StreamStart {
    First,
    /// The start of the last batch.
    Last,
    #[default]
    Next,
    Offset(u64),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subscription {
    pub id: ConsumerId,
    /// The most that it may hold unsettled.
    pub prefetch: Option<u16>,
    pub is_exclusive: bool,
    /// It shares a limit with its channel's other consumers, and gets only what an [`Allowance`] grants.
    pub is_metered: bool,
    pub start: StreamStart,
}

/// Deliveries that a channel is done with.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settlement {
    pub removed: Vec<Range<u64>>,
    pub requeued: Vec<Range<u64>>,
}

impl Settlement {
    pub fn count(&self) -> u64 {
        let lengths = self.removed.iter().chain(&self.requeued).map(|range| range.end.saturating_sub(range.start));
        lengths.fold(0, u64::saturating_add)
    }
}

/// A channel's prefetch limit across queues: it lends its room to consumers, and calls it back when another needs it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Allowance {
    Grant(u32),
    /// Meters the consumer from now on, with nothing to spend. Answered by [`Notice::Recalled`].
    Recall,
    Unlimited,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// Answered by [`Notice::Stored`] with the same receipt.
    Publish {
        receipt: Receipt,
        blocks: Vec<MessageBlock>,
    },
    /// The consumer is `None` for what came by [`Request::Get`].
    Settle(Option<ConsumerId>, Settlement),
    /// The socket has taken this much of the consumer's window.
    Drained(ConsumerId, usize),
    Allow(ConsumerId, Allowance),
    /// A proxy asks for [`Notice::Settled`]. It makes no entry be written sooner.
    AwaitSettled,
    /// Asks a stream's leader for the offset that this stands for, since a replica may be behind.
    Locate(StreamStart),
    Consume(Subscription),
    Cancel(ConsumerId),
    Get,
    Purge,
    Count,
    Delete {
        if_unused: bool,
        if_empty: bool,
    },
    /// The channel is closing: its consumers end and all that it holds is requeued.
    Detach,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub batch: u64,
    /// The publisher's credit that the batch took.
    pub bytes: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parcel {
    pub messages: Messages,
    pub is_redelivered: bool,
}

impl Parcel {
    pub fn weight(&self) -> usize {
        self.messages.block.bytes.len() + self.messages.block.count as usize * FRAMING_BYTES
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Notice {
    Stored(Receipt),
    /// The queue went out of reach, with or without these messages.
    NotStored(Receipt),
    /// The settlements before [`Request::AwaitSettled`] are committed.
    Settled,
    Deliveries(ConsumerId, Vec<Parcel>),
    /// A metered consumer has messages waiting and nothing to spend.
    Hungry(ConsumerId),
    /// Its allowance is now nothing, and all that it spent has been sent.
    Recalled(ConsumerId),
    /// Its queue has been deleted, or cannot be reached.
    Cancelled(ConsumerId),
    /// What the channel holds of this queue is back in it, and the numbers may come to mean other messages.
    Severed(QueueId),
    Answer(Answer),
}

/// Ends the one request that a channel is waiting on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    Done,
    Got {
        parcel: Parcel,
        remaining: u64,
    },
    Empty,
    Located(u64),
    /// For [`Request::Count`], what is there; for a purge or a delete, what was.
    Counted {
        messages: u64,
        consumers: usize,
    },
    /// The queue has been deleted, which the metadata shows already.
    Gone,
    /// A change to the metadata is on disk and visible.
    Changed(Outcome),
    Refused(Refusal),
}

impl Request {
    /// Whether any replica of a stream can serve it.
    pub fn is_for_reading(&self) -> bool {
        !matches!(self, Self::Publish { .. } | Self::Locate(_) | Self::Count | Self::Delete { .. })
    }

    /// What a deleted queue says to this. Its publishes are confirmed, like those that it took just before.
    pub fn answer_if_gone(self) -> Option<Notice> {
        match self {
            Self::Publish { receipt, .. } => Some(Notice::Stored(receipt)),
            Self::Settle(..) | Self::Drained(..) | Self::Allow(..) | Self::AwaitSettled => None,
            _ => Some(Notice::Answer(Answer::Gone)),
        }
    }
}
