//! Direct reply-to: replies go straight to the requester's channel, through no queue.

use bytes::Bytes;
use leveret_broker::message::{Message, MessageBlock};
use leveret_broker::{Code, Refusal};

use super::delivering::put_content;
use super::publishing::Publishing;
use super::{Channel, Step};
use crate::amqp091::method::Method;
use crate::trunk::Trunk;
use crate::{Context, Outgoing, ReplyAddress};

/// A channel's consumer of direct replies.
pub struct Requester {
    pub tag: Bytes,
    address: ReplyAddress,
    /// What its requests carry in `reply-to`.
    pub name: Vec<u8>,
}

impl Publishing {
    pub fn stop_taking_replies(&mut self, trunk: &mut Trunk) {
        trunk.outgoing.extend(self.requester.take().map(|requester| Outgoing::TakeReplies(requester.address, false)));
    }
}

impl Channel {
    pub(super) fn take_replies(
        &mut self,
        tag: Bytes,
        no_ack: bool,
        no_wait: bool,
        trunk: &mut Trunk,
        cx: &Context<'_>,
    ) -> Result<Step, Refusal> {
        if self.publishing.requester.is_some() {
            return Err(Code::PreconditionFailed.because("reply consumer already set"));
        }
        if !no_ack {
            return Err(Code::PreconditionFailed.because("reply consumer cannot acknowledge"));
        }
        let address = ReplyAddress { node: cx.origin.node, channel: self.id, secret: (cx.origin.random)() };
        trunk.outgoing.push(Outgoing::TakeReplies(address, true));
        let step = self.reply((!no_wait).then_some(Method::BasicConsumeOk { tag: &tag }), trunk);
        self.publishing.requester = Some(Requester { tag, address, name: address.encode() });
        Ok(step)
    }

    pub(super) fn deliver_reply(&mut self, block: &MessageBlock, trunk: &mut Trunk) {
        let Some(requester) = &self.publishing.requester else { return };
        if !trunk.has_room_for_direct_reply() {
            return tracing::warn!("a direct reply is dropped, because the client does not read");
        }
        let (mut room, output_before) = (Vec::new(), trunk.output.len());
        let message = Message::stored(block.items().next().unwrap_or_default()).as_amqp_0_9_1(&mut room);
        self.consuming.last_tag += 1;
        let (tag, exchange, key) = (self.consuming.last_tag, message.exchange, message.routing_key);
        let consumer_tag = &requester.tag;
        trunk.send(self.id.number, Method::BasicDeliver { consumer_tag, tag, redelivered: false, exchange, key });
        put_content(trunk, self.id.number, message, None, &block.bytes);
        trunk.delivery_bytes += trunk.output.len() - output_before;
    }
}
