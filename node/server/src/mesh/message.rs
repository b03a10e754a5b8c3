//! All that nodes say to each other. The encoding goes by position: add variants at the end, and change none.

use bytes::Bytes;
use leveret_broker::access::Counts;
use leveret_broker::message::MessageBlock;
use leveret_broker::metadata::{Profile, QueueId};
use leveret_broker::queue::{Purpose, ToHost, ToProxy};
use leveret_engine::peer::{FrameError, decode, encode};
use leveret_engine::{Call, LogId, Reply};
use leveret_protocols::ReplyAddress;
use serde::{Deserialize, Serialize};

use crate::alarms::Alarm;
use crate::forming::Founding;
use crate::inspection::{Findings, Inquiry};
use crate::operations::{Errand, Replica};

#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    Call {
        id: u64,
        log: LogId,
        call: Call,
    },
    Reply {
        id: u64,
        reply: Reply,
    },
    ToHost {
        queue: QueueId,
        purpose: Purpose,
        mail: ToHost,
    },
    ToProxy {
        queue: QueueId,
        purpose: Purpose,
        mail: ToProxy,
    },
    /// From a new leader to every shard. Each must answer [`ToHost::Present`].
    Summon {
        queue: QueueId,
        reign: u64,
    },
    /// An entry for the metadata's leader to propose.
    Submit(Bytes),
    /// The sender's clients see the metadata as of this index.
    Applied(u64),
    Alarm(Option<Alarm>),
    Ask {
        id: u64,
        question: Question,
    },
    Tell {
        id: u64,
        report: Report,
    },
    Census(Counts),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Question {
    /// These two are all that a node outside the cluster may send.
    Enquire,
    Join(Profile),
    Forget(u64),
    Errand(Errand),
    /// From a node's first shard to each of its shards.
    ShardErrand(Errand),
    /// Whether a channel takes direct replies, with one for it or without.
    Requester(ReplyAddress, Option<MessageBlock>),
    Inquiry(Inquiry),
    ShardInquiry(Inquiry),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Report {
    /// The node has no cluster yet, and would found one with these nodes.
    Unaffiliated {
        profile: Profile,
        seeds: Vec<String>,
    },
    Member(Founding),
    Refused(String),
    Done,
    Replicas(Vec<Replica>),
    Findings(Box<Findings>),
}

impl Report {
    pub fn into_replicas(self) -> Vec<Replica> {
        if let Self::Replicas(replicas) = self { replicas } else { Vec::new() }
    }
}

/// Decodes a frame's body as a wire does, and encodes it again. It lets the codec be fuzzed from outside.
pub fn read_message(body: &[u8]) -> Result<Vec<u8>, FrameError> {
    decode::<Message>(body).map(|message| encode(&message))
}

/// The way back to whoever sent a message: a connection that `shard` has accepted, or that shard itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    pub node: u64,
    pub shard: usize,
    pub wire: Option<u64>,
}
