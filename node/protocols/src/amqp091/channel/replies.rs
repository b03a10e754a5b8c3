//! Direct reply-to: replies go straight to the requester's channel, through no queue.

use bytes::Bytes;
use leveret_broker::message::{Message, MessageBlock};
use leveret_broker::{Code, Refusal};

use super::delivering::put_content;
use super::publishing::Publishing;
use super::{Channel, Step};
use crate::amqp091::link::Link;
use crate::amqp091::method::Method;
use crate::{Context, Outgoing, ReplyAddress};

/// A channel's consumer of direct replies.
pub struct Requester {
    pub tag: Bytes,
    address: ReplyAddress,
    /// What its requests carry in `reply-to`.
    pub name: Vec<u8>,
}

impl Publishing {
    pub fn stop_taking_replies(&mut self, link: &mut Link) {
        link.outgoing.extend(self.requester.take().map(|requester| Outgoing::TakeReplies(requester.address, false)));
    }
}

impl Channel {
    pub(super) fn take_replies(
        &mut self,
        tag: Bytes,
        no_ack: bool,
        no_wait: bool,
        link: &mut Link,
        cx: &Context<'_>,
    ) -> Result<Step, Refusal> {
        if self.publishing.requester.is_some() {
            return Err(Code::PreconditionFailed.because("reply consumer already set"));
        }
        if !no_ack {
            return Err(Code::PreconditionFailed.because("reply consumer cannot acknowledge"));
        }
        let address = ReplyAddress { node: cx.origin.node, channel: self.id, secret: (cx.origin.random)() };
        link.outgoing.push(Outgoing::TakeReplies(address, true));
        let step = self.reply((!no_wait).then_some(Method::BasicConsumeOk { tag: &tag }), link);
        self.publishing.requester = Some(Requester { tag, address, name: address.encode() });
        Ok(step)
    }

    pub(super) fn deliver_reply(&mut self, block: &MessageBlock, link: &mut Link) {
        let Some(requester) = &self.publishing.requester else { return };
        if !link.has_room_for_direct_reply() {
            return tracing::warn!("a direct reply is dropped, because the client does not read");
        }
        let (message, output_before) = (Message::stored(block.items().next().unwrap_or_default()), link.output.len());
        self.consuming.last_tag += 1;
        let (tag, exchange, key) = (self.consuming.last_tag, message.exchange, message.routing_key);
        let consumer_tag = &requester.tag;
        link.send(self.id.number, Method::BasicDeliver { consumer_tag, tag, redelivered: false, exchange, key });
        put_content(link, self.id.number, message, None, &block.bytes);
        link.delivery_bytes += link.output.len() - output_before;
    }
}
