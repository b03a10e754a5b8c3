//! Protocol framing and sessions: bytes and notices in, bytes and requests out.
//!
//! Internal to Leveret: any release may change it. No I/O, and time and randomness come as arguments.

pub mod amqp091;
pub mod amqp10;
mod arrival;
mod batches;
mod describing;
mod description;
mod dialect;
mod heartbeat;
mod input;
mod load;
mod login;
mod names;
mod output;
mod reply_address;
mod session;
mod settings;
pub mod stream;
mod trunk;
mod unacked;
mod usage;

use std::time::Duration;

pub use arrival::{Arrival, ClientCertificate, TlsDetails};
use bytes::Bytes;
pub use description::*;
use leveret_broker::Name;
use leveret_broker::access::Census;
use leveret_broker::message::MessageBlock;
use leveret_broker::metadata::{Command, Metadata, Origin, QueueId};
use leveret_broker::queue::{ChannelId, Receipt, Request};
pub use load::Load;
pub use output::Output;
pub use reply_address::ReplyAddress;
pub use session::Session;
pub use settings::{Mechanism, Settings};
pub use usage::Usage;

/// The node as a session sees it for the length of one call.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub metadata: &'a Metadata,
    /// Changes whenever `metadata` does.
    pub metadata_version: u64,
    /// Why publishers must wait, if they must.
    pub alarm: Option<&'static str>,
    /// A monotonic clock.
    pub now: Duration,
    pub origin: Origin,
    pub census: &'a Census,
}

/// What a session asks of the node. Replies come back as notices for `from`.
#[derive(Debug)]
pub enum Outgoing {
    Queue {
        queue: QueueId,
        from: ChannelId,
        request: Request,
    },
    Metadata {
        from: ChannelId,
        command: Command,
        user: Name,
    },
    /// The channel begins or ceases to take direct replies.
    TakeReplies(ReplyAddress, bool),
    /// Answered like a publish, whether or not the requester is still there.
    Reply {
        to: ReplyAddress,
        from: ChannelId,
        receipt: Receipt,
        message: MessageBlock,
    },
    /// Answered like a count, with one consumer if the requester is still there.
    FindRequester {
        at: ReplyAddress,
        from: ChannelId,
    },
    /// Answered with the nodes that have a queue.
    FindReplicas {
        queue: QueueId,
        from: ChannelId,
    },
    /// A token, whose verdict the session must be given.
    Verify(Bytes),
    Happened(Happening),
}
