//! Turning stored messages into frames.

use std::time::Duration;

use bytes::Bytes;
use leveret_broker::message::{Form, Message, MessageBlock, Properties, Value};
use leveret_broker::metadata::QueueId;
use leveret_broker::queue::{ConsumerId, Parcel};
use leveret_broker::{Code, Refusal};

use super::Channel;
use crate::Context;
use crate::amqp091::frame;
use crate::amqp091::method::Method;
use crate::output::SHARE_FROM_BYTES;
use crate::trunk::Trunk;
use crate::unacked::Deadline;

impl Channel {
    pub(super) fn deliver(
        &mut self,
        id: ConsumerId,
        parcels: &[Parcel],
        trunk: &mut Trunk,
        cx: &Context<'_>,
    ) -> Result<(), Refusal> {
        let Some(consumer) = self.consuming.consumers.get_mut(&id) else { return Ok(()) };
        let deadline = (!consumer.no_ack).then(|| Deadline::after(consumer.timeout(trunk, cx), cx.now));
        let (consumer_tag, queue, is_stream) = (consumer.tag.clone(), consumer.queue, consumer.is_stream);
        let (name, mut room) = (consumer.queue_name.clone(), Vec::new());
        let (channel, output_before) = (self.id.number, trunk.output.len());
        let is_copied = |parcel: &&Parcel| parcel.weight() < parcel.messages.block.count as usize * SHARE_FROM_BYTES;
        let framed_bytes =
            |parcel: &Parcel| parcel.weight() + parcel.messages.block.count as usize * consumer_tag.len();
        trunk.output.open().reserve(parcels.iter().filter(is_copied).map(framed_bytes).sum());
        for parcel @ Parcel { messages, is_redelivered: redelivered, .. } in parcels {
            for (number, item) in messages.numbered() {
                let message = read(&messages.block, item)?.in_queue(&name).as_amqp_0_9_1(&mut room);
                self.consuming.last_tag += 1;
                let (tag, exchange, key) = (self.consuming.last_tag, message.exchange, message.routing_key);
                trunk.send(
                    channel,
                    Method::BasicDeliver { consumer_tag: &consumer_tag, tag, redelivered: *redelivered, exchange, key },
                );
                let header = is_stream.then_some(("x-stream-offset", number)).or(count_header(parcel));
                put_content(trunk, channel, message, header, &messages.block.bytes);
            }
            self.consuming.delivered((queue, Some(id)), parcel, deadline, trunk);
        }
        self.consuming.used_window(id, parcels.iter().map(Parcel::weight).sum());
        trunk.delivery_bytes += trunk.output.len() - output_before;
        Ok(())
    }

    pub(super) fn got(
        &mut self,
        queue: QueueId,
        timeout: Option<Duration>,
        parcel: &Parcel,
        remaining: u32,
        trunk: &mut Trunk,
        now: Duration,
    ) -> Result<(), Refusal> {
        self.consuming.last_tag += 1;
        let deadline = timeout.map(|timeout| Deadline::after(timeout, now));
        self.consuming.delivered((queue, None), parcel, deadline, trunk);
        let (block, mut room) = (&parcel.messages.block, Vec::new());
        let message = read(block, block.items().next().unwrap_or_default())?.as_amqp_0_9_1(&mut room);
        let (tag, redelivered, exchange, key) =
            (self.consuming.last_tag, parcel.is_redelivered, message.exchange, message.routing_key);
        trunk.send(self.id.number, Method::BasicGetOk { tag, redelivered, exchange, key, messages: remaining });
        put_content(trunk, self.id.number, message, count_header(parcel), &parcel.messages.block.bytes);
        Ok(())
    }
}

#[inline]
fn count_header(parcel: &Parcel) -> Option<(&'static str, u64)> {
    (parcel.delivery_count > 0).then_some(("x-delivery-count", parcel.delivery_count.into()))
}

#[inline]
fn read<'a>(block: &MessageBlock, item: &'a [u8]) -> Result<Message<'a>, Refusal> {
    if block.traits.form == Form::Raw {
        return Ok(Message::raw(item));
    }
    Message::decode(item)
        .map_err(|cause| Code::InternalError.because(format!("a stored message is malformed: {cause}")))
}

#[inline]
pub fn put_content(trunk: &mut Trunk, channel: u16, message: Message<'_>, header: Option<(&str, u64)>, block: &Bytes) {
    frame::put_content_header(trunk.output.open(), channel, message.body.len(), |out| {
        let with_header = |(name, value): (&str, u64)| {
            Properties::put_with_header(out, message.properties, name, Value::Integer(value as i64)).ok()
        };
        if header.and_then(with_header).is_none() {
            out.extend_from_slice(message.properties);
        }
    });
    // A body that was joined from pieces is not the block's.
    let block = Some(block).filter(|block| block.as_ptr_range().contains(&message.body.as_ptr()));
    frame::put_body(&mut trunk.output, channel, trunk.frame_max, message.body, block);
}
