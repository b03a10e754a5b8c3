//! Where a direct reply goes: a channel anywhere in the cluster.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use leveret_broker::message::Cursor;
use leveret_broker::queue::{ChannelId, DIRECT};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ReplyAddress {
    pub node: u64,
    pub channel: ChannelId,
    /// So that only those who were sent the address can use it.
    pub secret: u64,
}

impl ReplyAddress {
    /// A requester consumes from this, and names it in `reply-to`.
    pub const PSEUDO_QUEUE: &[u8] = b"amq.rabbitmq.reply-to";

    pub fn encode(&self) -> Vec<u8> {
        let ChannelId { connection, number, incarnation, .. } = self.channel;
        let fields = [self.node, connection, u64::from(number) << 32 | u64::from(incarnation), self.secret];
        let encoded = BASE64_URL_SAFE_NO_PAD.encode(fields.map(u64::to_be_bytes).as_flattened());
        [Self::PSEUDO_QUEUE, b".", encoded.as_bytes()].concat()
    }

    pub fn decode(name: &[u8]) -> Option<Self> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(name.strip_prefix(Self::PSEUDO_QUEUE)?.strip_prefix(b".")?).ok()?;
        let mut fields = Cursor(&bytes);
        let (node, connection, channel) = (fields.u64().ok()?, fields.u64().ok()?, fields.u64().ok()?);
        let channel =
            ChannelId { visit: DIRECT, connection, number: (channel >> 32) as u16, incarnation: channel as u32 };
        Some(Self { node, channel, secret: fields.u64().ok()? })
    }
}
