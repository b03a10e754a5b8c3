//! Consuming into the relay, and acknowledging what it is done with.

use std::future::poll_fn;
use std::task::Poll;

use bytes::Bytes;
use leveret_broker::message::{Table, Value};
use leveret_engine::seam;
use leveret_links::{AckMode, Delivery, Job, Kind, Leg, Relay, Stamp};
use leveret_protocols::amqp10;
use leveret_protocols::amqp091::client::{Broken, Client, Event, Reply};
use leveret_protocols::amqp091::method::{Method, MethodId};

use super::end::{CHANNEL, End};
use super::federated_exchange::{self, Binder};
use super::link::{Ending, Link, Side, cluster_name};
use super::{federated_queue, shovelling};

/// Past these the source is not read, whatever the prefetch; the second is for while this node has an alarm.
const MAX_HELD_BYTES: usize = 32 << 20;
const MAX_HELD_BYTES_IN_ALARM: usize = 1 << 20;
const CONSUME_OK: MethodId = (60, 21);
const CANCEL_OK: MethodId = (60, 31);

/// What to consume, once the source is prepared.
pub struct Subscription {
    pub queue: Vec<u8>,
    pub tag: String,
    pub arguments: Bytes,
    pub binder: Option<Binder>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Consumer {
    Absent,
    Present,
    Cancelling,
}

async fn prepare(link: &Link<'_>, end: &mut End) -> Result<Subscription, Broken> {
    let subscription = match (link.job, link.slot.id.kind) {
        (Job::Shovel(shovel), _) => shovelling::subscription(link, end, shovel).await?,
        (Job::Federate(upstream), Kind::Exchange) => federated_exchange::subscription(link, end, upstream).await?,
        (Job::Federate(upstream), _) => federated_queue::subscription(link, end, upstream).await?,
        (Job::Invalid(why), _) => return Err(why.into()),
    };
    let prefetch = link.relay.borrow_mut().source_connected(link.pace.prefetch);
    if link.pace.ack_mode != AckMode::NoAck {
        end.call(Method::BasicQos { prefetch_bytes: 0, prefetch, global: false }).await?;
    }
    Ok(subscription)
}

fn stamp_for<C>(link: &Link<'_>, end: &End<C>, source_cluster: Option<&[u8]>) -> Option<Stamp> {
    let leg = Leg {
        link: &link.slot.id,
        cluster: &cluster_name(link.shard),
        source_uri: &end.uri,
        source_cluster,
        source_vhost: &end.vhost,
        destination_uri: &link.slot.condition.borrow().status.destination_uri.clone(),
    };
    match link.job {
        Job::Shovel(shovel) => Some(Stamp::of_shovel(shovel.clone(), &leg)),
        Job::Federate(upstream) => Some(Stamp::of_federation(upstream.clone(), &leg)),
        Job::Invalid(_) => None,
    }
}

fn has_room(link: &Link<'_>, relay: &Relay) -> bool {
    relay.held_bytes()
        < if link.shard.alarms.in_force.get().is_some() { MAX_HELD_BYTES_IN_ALARM } else { MAX_HELD_BYTES }
}

/// As [`serve`], over AMQP 1.0. Credit, and not acks, is what brings more messages there.
pub async fn receive(link: &Link<'_>, end: &mut End<amqp10::client::Client>) -> Result<(), Broken> {
    let (Job::Shovel(shovel), Some(stamp)) = (link.job, stamp_for(link, end, None)) else { return Ok(()) };
    shovelling::resume_count(link, shovel);
    link.came_up(Side::Source, end);
    let prefetch = u64::from(if link.pace.prefetch == 0 { u16::MAX } else { link.pace.prefetch });
    poll_fn(|cx| {
        link.slot.changed.register(cx);
        let (mut relay, now_ms) = (link.relay.borrow_mut(), seam::wall_clock_ms());
        end.read(cx, has_room(link, &relay), &mut |event| {
            if let Event::Delivered { tag, is_redelivered, message } = event {
                relay.take_in(Delivery {
                    tag,
                    item: stamp.apply(message, is_redelivered, now_ms),
                    stream_offset: None,
                });
            }
        })?;
        if relay.remaining() == Some(0) && !link.is_stopping() {
            link.end_as(Ending::Finished);
        }
        relay.drain_acks(|tag, multiple| end.client.accept(tag, multiple));
        let room = prefetch.saturating_sub(relay.held()).min(relay.wanted().unwrap_or(u64::MAX));
        let (room, credit) = (if link.is_stopping() { 0 } else { room as u32 }, end.client.credit());
        if room > 2 * credit || room == 0 && credit > 0 && link.is_stopping() {
            end.client.set_credit(room);
        }
        let is_settled = !relay.is_moving() || !link.is_up(Side::Destination);
        drop(relay);
        end.write(cx)?;
        if link.is_stopping() && is_settled { Poll::Ready(Ok(())) } else { Poll::Pending }
    })
    .await
}

/// Returns without an error only when the link stops.
pub async fn serve(link: &Link<'_>, end: &mut End) -> Result<(), Broken> {
    let Some(prepared) = link.unless_stopping(prepare(link, end)).await else { return Ok(()) };
    let (mut subscription, Some(stamp)) =
        (prepared?, stamp_for(link, end, end.client.greeting.cluster_name.as_deref()))
    else {
        return Ok(());
    };
    let reads_stream = link.reads_stream.get();
    let mut consumer = Consumer::Absent;
    poll_fn(|cx| {
        link.slot.changed.register(cx);
        let (mut relay, now_ms) = (link.relay.borrow_mut(), seam::wall_clock_ms());
        end.read(cx, has_room(link, &relay), &mut |event| {
            if let Event::Delivered { tag, is_redelivered, message } = event {
                let offset =
                    || message.parsed_properties().header("x-stream-offset").and_then(Value::integer)?.try_into().ok();
                let (item, stream_offset) =
                    (stamp.apply(message, is_redelivered, now_ms), reads_stream.then(offset).flatten());
                relay.take_in(Delivery { tag, item, stream_offset });
            }
        })?;
        let mut has_begun = !link.has_demand.get() || relay.wanted() == Some(0);
        for reply in end.client.replies.drain(..) {
            match reply {
                Reply::ChannelClosed(refusal) => return Poll::Ready(Err(refusal)),
                Reply::Done(CONSUME_OK) => has_begun = true,
                Reply::Done(CANCEL_OK) => consumer = Consumer::Absent,
                _ => {}
            }
        }
        if relay.remaining() == Some(0) && !link.is_stopping() {
            link.end_as(Ending::Finished);
        }
        let wants_messages = link.has_demand.get() && relay.wanted() != Some(0) && !link.is_stopping();
        // Each consumer has a prefetch of its own, so a federated queue's next begins only when the last is done with.
        let may_begin = link.slot.id.kind != Kind::Queue || relay.held() == 0;
        match consumer {
            Consumer::Absent if wants_messages && may_begin => {
                subscription.consume(&mut end.client, link.pace.ack_mode == AckMode::NoAck);
                consumer = Consumer::Present;
            }
            Consumer::Present if !wants_messages => {
                end.client.send(CHANNEL, Method::BasicCancel { tag: subscription.tag.as_bytes(), no_wait: false });
                relay.consumer_cancelled();
                consumer = Consumer::Cancelling;
            }
            _ => {}
        }
        relay.drain_acks(|tag, multiple| end.client.send(CHANNEL, Method::BasicAck { tag, multiple }));
        let is_settled = consumer == Consumer::Absent && !relay.is_moving() || !link.is_up(Side::Destination);
        drop(relay);
        end.write(cx)?;
        if let Some(binder) = &mut subscription.binder {
            binder.follow(link, &mut end.client, cx);
            end.write(cx)?;
        }
        if has_begun && !link.is_up(Side::Source) {
            link.came_up(Side::Source, end);
        }
        if link.is_stopping() && is_settled { Poll::Ready(Ok(())) } else { Poll::Pending }
    })
    .await
}

impl Subscription {
    fn consume(&self, client: &mut Client, no_ack: bool) {
        let (queue, tag, arguments) = (&self.queue[..], self.tag.as_bytes(), Table::stored(&self.arguments));
        client.send(
            CHANNEL,
            Method::BasicConsume {
                ticket: 0,
                queue,
                tag,
                no_local: false,
                no_ack,
                exclusive: false,
                no_wait: false,
                arguments,
            },
        );
    }
}
