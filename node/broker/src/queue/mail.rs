//! What passes between a channel and a queue. Each direction keeps its order.

use std::collections::BTreeSet;
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Candidacy, FoundMarks, Kinship, Position, Producer, Shipment, Standing, WhichMarks};
use crate::message::amqp10::Expression;
use crate::message::{MessageBlock, Messages};
use crate::metadata::{Outcome, QueueId};
use crate::{Name, Refusal};

/// How much a consumer may be sent beyond what its socket has taken, counted as [`Parcel::weight`].
pub const DELIVERY_WINDOW_BYTES: usize = 512 << 10;
/// The part of that which needs no budget. A window is handed back in pieces at least this large, to save messages
/// between shards, so with less a consumer could wait for ever.
pub const ASSURED_WINDOW_BYTES: usize = DELIVERY_WINDOW_BYTES / 16;
/// About what the frames around a message take.
pub(super) const FRAMING_BYTES: usize = 64;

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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ConsumerId(pub u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum StreamStart {
    First,
    /// The start of the last batch.
    Last,
    #[default]
    Next,
    Offset(u64),
    /// The first message stored at or after this time, or this long ago.
    Time {
        ms: u64,
    },
    Age {
        ms: u64,
    },
}

/// Which of a stream's messages a reader wants: by their `x-stream-filter-value` header, unless it has only an `expression`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filter {
    pub values: BTreeSet<Bytes>,
    pub takes_unfiltered: bool,
    pub expression: Option<Expression>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subscription {
    pub id: ConsumerId,
    /// The most that it may hold unsettled.
    pub prefetch: Option<u16>,
    pub is_exclusive: bool,
    /// It shares a limit with its channel's other consumers, and gets only what an [`Allowance`] grants.
    pub is_metered: bool,
    pub priority: i64,
    pub start: StreamStart,
    pub filter: Option<Box<Filter>>,
    /// It gets a stream's blocks uncut, behind a [`Notice::LastBatch`].
    pub reads_chunks: bool,
}

/// Deliveries that a channel is done with.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settlement {
    pub removed: Vec<Range<u64>>,
    /// To be dead-lettered.
    pub rejected: Vec<Range<u64>>,
    /// To be requeued, after `basic.nack` or `basic.recover`; and after `basic.reject`.
    pub declined: Vec<Range<u64>>,
    pub failed: Vec<Range<u64>>,
    /// To be requeued with no count against them.
    pub released: Vec<Range<u64>>,
    /// A map of AMQP 1.0 that a quorum queue adds to those that it requeues or dead-letters.
    pub annotations: Option<Bytes>,
}

impl Settlement {
    pub fn all(&self) -> impl Iterator<Item = &Range<u64>> {
        [&self.removed, &self.rejected, &self.declined, &self.failed, &self.released].into_iter().flatten()
    }

    pub fn count(&self) -> u64 {
        self.all().map(|range| range.end.saturating_sub(range.start)).fold(0, u64::saturating_add)
    }
}

#[inline]
pub fn push_range(ranges: &mut Vec<Range<u64>>, range: Range<u64>) {
    match ranges.last_mut() {
        Some(last) if last.end == range.start => last.end = range.end,
        _ => ranges.push(range),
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Answered by [`Notice::Stored`] or [`Notice::Full`] with the same receipt.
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
    /// A proxy has heard [`Notice::Full`] for this serial, and will send none up to it again.
    Heard(u64),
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
        by: Name,
    },
    /// The channel is closing: its consumers end and all that it holds is requeued.
    Detach,
    /// Asks for a look at the first ready messages from this number on. It may get fewer than there are.
    Browse {
        from: u64,
        count: u64,
        /// The channel then holds them, though no consumer counts as having seen them.
        borrows: bool,
    },
    /// What the channel holds is ready again, with no count against it.
    PutBack,
    /// Asks for [`Notice::Demand`], now and at each change, until the channel detaches or is severed.
    WatchDemand,
    /// Asks for [`Notice::News`] whenever a [`Request::Ship`] is due, until the channel detaches or is severed.
    WatchChanges,
    /// Begins shipping to a copy that has this. The tap lasts as long as the channel, the visit and the lead.
    Tap(Box<Position>),
    Ship,
    /// Ends the tap and the watch, and has no answer.
    Untap,
    /// These two are for the copy.
    Position,
    Copy(Box<Shipment>),
    /// Answered once an entry has been committed, which only the true leader can do.
    Commit {
        /// A frozen queue then takes no more publishes.
        is_last: bool,
    },
    /// As [`Request::Publish`], to a stream, which drops what it has had from that producer.
    PublishOnce {
        receipt: Receipt,
        blocks: Vec<MessageBlock>,
        producer: Box<Producer>,
    },
    /// These two are answered once an entry has been committed.
    StoreOffset(Name, u64),
    FindMarks(WhichMarks),
    /// Asks a stream's leader for [`Answer::Outline`].
    Outline,
    /// Asks only for [`Notice::Severed`] when the queue is deleted. [`Request::Untap`] ends it, and the next too.
    WatchExistence,
    /// Joins a team of a stream's consumers. After its answer comes a [`Notice::Standing`] at each change.
    Enlist(Box<Candidacy>),
    /// The member has ceased to consume. It has no answer.
    StepDown,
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
    /// How often a quorum queue has had them back.
    pub delivery_count: u32,
}

impl Parcel {
    pub fn weight(&self) -> usize {
        self.messages.block.bytes.len() + self.messages.block.count as usize * FRAMING_BYTES
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Notice {
    Stored(Receipt),
    /// Stored, but for the messages at these positions, which a length limit has refused.
    Full(Receipt, Vec<Range<u64>>),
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
    /// For its consumer of direct replies.
    Reply(MessageBlock),
    Answer(Answer),
    /// To a watcher: whether consumers of priority 0 or more could take more messages than are ready. To a consumer's
    /// channel: others wait for the memory that its deliveries hold.
    Demand(bool),
    News,
    /// The first offset of the latest batch that the replica has.
    LastBatch(u64),
    Standing(Standing),
}

/// Ends the one request that a channel is waiting on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Done,
    /// With its rank among the consumers.
    Subscribed(u64),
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
    Browsed(Option<Parcel>),
    Tapped(Kinship),
    /// `None` if the channel has no tap.
    Shipped(Option<Box<Shipment>>),
    Position(Box<Position>),
    Marks(Box<FoundMarks>),
    Outline {
        leader: u64,
        /// The oldest offset that is left.
        first: Option<u64>,
        last_batch: Range<u64>,
    },
    /// The nodes that have a stream and can be reached.
    Replicas {
        leader: Option<u64>,
        followers: Vec<u64>,
    },
}

impl Request {
    /// Whether any replica of a stream can serve it.
    pub fn is_for_reading(&self) -> bool {
        !matches!(
            self,
            Self::Publish { .. }
                | Self::Heard(_)
                | Self::Locate(_)
                | Self::Count
                | Self::Delete { .. }
                | Self::Browse { .. }
                | Self::PutBack
                | Self::WatchDemand
                | Self::WatchChanges
                | Self::Tap(_)
                | Self::Ship
                | Self::Position
                | Self::Copy(_)
                | Self::Commit { .. }
                | Self::Untap
                | Self::PublishOnce { .. }
                | Self::StoreOffset(..)
                | Self::FindMarks(_)
                | Self::Outline
                | Self::WatchExistence
                | Self::Enlist(_)
                | Self::StepDown
        )
    }

    /// What a deleted queue says to this. Its publishes are confirmed, like those that it took just before.
    pub fn answer_if_gone(self) -> Option<Notice> {
        match self {
            Self::Publish { receipt, .. } | Self::PublishOnce { receipt, .. } => Some(Notice::Stored(receipt)),
            Self::Settle(..)
            | Self::Drained(..)
            | Self::Allow(..)
            | Self::AwaitSettled
            | Self::Heard(_)
            | Self::StepDown
            | Self::Untap => None,
            _ => Some(Notice::Answer(Answer::Gone)),
        }
    }
}
