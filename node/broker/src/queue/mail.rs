//! What passes between a channel and a queue. Each direction keeps its order.

use std::ops::Range;

use crate::Refusal;
use crate::message::{MessageBlock, Messages};
use crate::metadata::Outcome;

/// How much a consumer may be sent beyond what its socket has taken, counted as [`Parcel::weight`].
pub const DELIVERY_WINDOW_BYTES: usize = 512 << 10;
/// About what the frames around a message take.
const FRAMING_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChannelId {
    pub connection: u64,
    pub number: u16,
    /// Tells a channel from earlier ones with its number.
    pub incarnation: u32,
}

/// Unique within its channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConsumerId(pub u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StreamStart {
    First,
    /// The start of the last batch.
    Last,
    #[default]
    Next,
    Offset(u64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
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
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settlement {
    pub removed: Vec<Range<u64>>,
    pub requeued: Vec<Range<u64>>,
}

/// A channel's prefetch limit across queues: it lends its room to consumers, and calls it back when another needs it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allowance {
    Grant(u32),
    /// Meters the consumer from now on, with nothing to spend. Answered by [`Notice::Recalled`].
    Recall,
    Unlimited,
}

#[derive(Clone, Debug, PartialEq, Eq)]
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub batch: u64,
    /// The publisher's credit that the batch took.
    pub bytes: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parcel {
    pub messages: Messages,
    pub is_redelivered: bool,
}

impl Parcel {
    pub fn weight(&self) -> usize {
        self.messages.block.bytes.len() + self.messages.block.count as usize * FRAMING_BYTES
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    Stored(Receipt),
    Deliveries(ConsumerId, Vec<Parcel>),
    /// A metered consumer has messages waiting and nothing to spend.
    Hungry(ConsumerId),
    /// Its allowance is now nothing, and all that it spent has been sent.
    Recalled(ConsumerId),
    /// Its queue has been deleted.
    Cancelled(ConsumerId),
    Answer(Answer),
}

/// Ends the one request that a channel is waiting on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Done,
    Got {
        parcel: Parcel,
        remaining: u64,
    },
    Empty,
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
    /// What a deleted queue says to this. Its publishes are confirmed, like those that it took just before.
    pub fn answer_if_gone(self) -> Option<Notice> {
        match self {
            Self::Publish { receipt, .. } => Some(Notice::Stored(receipt)),
            Self::Settle(..) | Self::Drained(..) | Self::Allow(..) => None,
            _ => Some(Notice::Answer(Answer::Gone)),
        }
    }
}
