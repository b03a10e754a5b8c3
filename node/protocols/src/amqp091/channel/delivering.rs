//! Turning stored messages into frames.

use std::time::Duration;

use bytes::Bytes;
use leveret_broker::message::{Message, Properties, Value};
use leveret_broker::metadata::QueueId;
use leveret_broker::queue::{ConsumerId, Parcel};
use leveret_broker::{Code, Refusal};

use super::Channel;
use super::unacked::Deadline;
use crate::Context;
use crate::amqp091::frame;
use crate::amqp091::link::Link;
use crate::amqp091::method::Method;
use crate::output::SHARE_FROM_BYTES;

impl Channel {
    pub(super) fn deliver(
        &mut self,
        id: ConsumerId,
        parcels: &[Parcel],
        link: &mut Link,
        cx: &Context<'_>,
    ) -> Result<(), Refusal> {
        let Some(consumer) = self.consuming.consumers.get_mut(&id) else { return Ok(()) };
        let deadline = (!consumer.no_ack).then(|| Deadline::after(consumer.timeout(link, cx), cx.now));
        let (consumer_tag, queue, is_stream) = (consumer.tag.clone(), consumer.queue, consumer.is_stream);
        let (channel, output_before) = (self.id.number, link.output.len());
        let is_copied = |parcel: &&Parcel| parcel.weight() < parcel.messages.block.count as usize * SHARE_FROM_BYTES;
        let framed_bytes =
            |parcel: &Parcel| parcel.weight() + parcel.messages.block.count as usize * consumer_tag.len();
        link.output.open().reserve(parcels.iter().filter(is_copied).map(framed_bytes).sum());
        for parcel @ Parcel { messages, is_redelivered: redelivered, .. } in parcels {
            for (number, item) in messages.numbered() {
                let message = decode(item)?;
                self.consuming.last_tag += 1;
                let (tag, exchange, key) = (self.consuming.last_tag, message.exchange, message.routing_key);
                link.send(
                    channel,
                    Method::BasicDeliver { consumer_tag: &consumer_tag, tag, redelivered: *redelivered, exchange, key },
                );
                let header = is_stream.then_some(("x-stream-offset", number)).or(count_header(parcel));
                put_content(link, channel, message, header, &messages.block.bytes);
            }
            self.consuming.delivered((queue, Some(id)), parcel, deadline, link);
        }
        self.consuming.used_window(id, parcels.iter().map(Parcel::weight).sum());
        link.delivery_bytes += link.output.len() - output_before;
        Ok(())
    }

    pub(super) fn got(
        &mut self,
        queue: QueueId,
        timeout: Option<Duration>,
        parcel: &Parcel,
        remaining: u32,
        link: &mut Link,
        now: Duration,
    ) -> Result<(), Refusal> {
        self.consuming.last_tag += 1;
        let deadline = timeout.map(|timeout| Deadline::after(timeout, now));
        self.consuming.delivered((queue, None), parcel, deadline, link);
        let message = decode(parcel.messages.items().next().unwrap_or_default())?;
        let (tag, redelivered, exchange, key) =
            (self.consuming.last_tag, parcel.is_redelivered, message.exchange, message.routing_key);
        link.send(self.id.number, Method::BasicGetOk { tag, redelivered, exchange, key, messages: remaining });
        put_content(link, self.id.number, message, count_header(parcel), &parcel.messages.block.bytes);
        Ok(())
    }
}

#[inline]
fn count_header(parcel: &Parcel) -> Option<(&'static str, u64)> {
    (parcel.delivery_count > 0).then_some(("x-delivery-count", parcel.delivery_count.into()))
}

#[inline]
fn decode(item: &[u8]) -> Result<Message<'_>, Refusal> {
    Message::decode(item)
        .map_err(|cause| Code::InternalError.because(format!("a stored message is malformed: {cause}")))
}

#[inline]
pub fn put_content(link: &mut Link, channel: u16, message: Message<'_>, header: Option<(&str, u64)>, block: &Bytes) {
    frame::put_content_header(link.output.open(), channel, message.body.len(), |out| {
        let with_header = |(name, value): (&str, u64)| {
            Properties::put_with_header(out, message.properties, name, Value::Integer(value as i64)).ok()
        };
        if header.and_then(with_header).is_none() {
            out.extend_from_slice(message.properties);
        }
    });
    frame::put_body(&mut link.output, channel, link.frame_max, message.body, Some(block));
}
