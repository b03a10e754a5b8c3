//! A channel's consumers, and settling what it has been delivered.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use bytes::Bytes;
use leveret_broker::metadata::{QueueId, QueueKind, arguments};
use leveret_broker::queue::{
    ChannelId, ConsumerId, DELIVERY_WINDOW_BYTES, Request, Settlement, StreamStart, Subscription,
};
use leveret_broker::{Code, Refusal, Resource};

use super::confirms::push_range;
use super::queues::random_name;
use super::shared_prefetch::SharedPrefetch;
use super::unacked::{Source, Unacked, VOID};
use super::{Channel, Step, Then};
use crate::amqp091::link::Link;
use crate::amqp091::method::Method;
use crate::{Context, Outgoing};

/// A consumer's window is handed back in pieces at least this large, to save messages between shards.
const WINDOW_RETURN_BYTES: usize = DELIVERY_WINDOW_BYTES / 4;
/// A close waits for this many of the queues that the channel last settled on.
const REMEMBERED_QUEUES: usize = 64;

pub struct Consumer {
    pub tag: Bytes,
    pub queue: QueueId,
    pub no_ack: bool,
    pub is_stream: bool,
    undrained_bytes: usize,
}

#[derive(Default)]
pub struct Consuming {
    pub consumers: BTreeMap<ConsumerId, Consumer>,
    by_tag: BTreeMap<Bytes, ConsumerId>,
    consumers_added: u64,
    /// For consumers that are yet to come.
    prefetch: Option<u16>,
    pub shared: SharedPrefetch,
    pub last_tag: u64,
    /// Where the stream consumer that is being set up starts.
    pub located: Option<u64>,
    unacked: Unacked,
    unsent: BTreeMap<Source, Settlement>,
    recently_settled: VecDeque<QueueId>,
    owed_window: Vec<ConsumerId>,
}

impl Consuming {
    #[inline]
    pub fn settle(&mut self, tag: u64, multiple: bool, requeue: bool) -> Result<(), Refusal> {
        let settled = |source: Source, numbers: Range<u64>| {
            if source.1.is_some() {
                self.shared.settled(numbers.end - numbers.start);
            }
            let settlement = self.unsent.entry(source).or_default();
            push_range(if requeue { &mut settlement.requeued } else { &mut settlement.removed }, numbers);
        };
        self.unacked
            .settle(tag, multiple, settled)
            .map_err(|()| Code::PreconditionFailed.because(format!("unknown delivery tag {tag}")))
    }

    /// The last tags handed out went to `numbers`. What needs no ack is settled now that it is in the output.
    pub fn delivered(&mut self, source: Source, numbers: Range<u64>, no_ack: bool) {
        if no_ack {
            return push_range(&mut self.unsent.entry(source).or_default().removed, numbers);
        }
        source.1.into_iter().for_each(|id| self.shared.delivered(id, numbers.end - numbers.start));
        self.unacked.add(self.last_tag, source, numbers);
    }

    /// The client may still settle what it has of `queue`, but the queue must not hear of it.
    pub fn sever(&mut self, queue: QueueId) {
        self.unacked.void(queue);
        self.unsent.retain(|source, _| source.0 != queue);
    }

    pub fn used_window(&mut self, id: ConsumerId, bytes: usize) {
        let Some(consumer) = self.consumers.get_mut(&id) else { return };
        let before = consumer.undrained_bytes;
        consumer.undrained_bytes += bytes;
        if before < WINDOW_RETURN_BYTES && consumer.undrained_bytes >= WINDOW_RETURN_BYTES {
            self.owed_window.push(id);
        }
    }

    pub fn owes_window(&self) -> bool {
        !self.owed_window.is_empty()
    }

    pub fn remove(&mut self, id: ConsumerId) -> Option<Consumer> {
        let consumer = self.consumers.remove(&id)?;
        self.by_tag.remove(&consumer.tag);
        self.shared.remove(id);
        Some(consumer)
    }

    pub fn send_gathered(&mut self, from: ChannelId, link: &mut Link) {
        let is_drained = link.output.is_empty();
        let mut send = |queue, request| link.outgoing.push(Outgoing::Queue { queue, from, request });
        while let Some(((queue, consumer), settlement)) = self.unsent.pop_first() {
            if queue == VOID {
                continue;
            }
            send(queue, Request::Settle(consumer, settlement));
            if !self.recently_settled.contains(&queue) {
                self.recently_settled.push_front(queue);
                self.recently_settled.truncate(REMEMBERED_QUEUES);
            }
        }
        for id in self.owed_window.extract_if(.., |_| is_drained) {
            if let Some(consumer) = self.consumers.get_mut(&id) {
                send(consumer.queue, Request::Drained(id, std::mem::take(&mut consumer.undrained_bytes)));
            }
        }
        self.shared.rebalance(|id, allowance| {
            self.consumers
                .get(&id)
                .into_iter()
                .for_each(|consumer| send(consumer.queue, Request::Allow(id, allowance)));
        });
    }

    /// The queues that must hear of the channel's end.
    pub fn queues(self) -> BTreeSet<QueueId> {
        let consumed = self.consumers.values().map(|consumer| consumer.queue);
        consumed.chain(self.unacked.queues()).chain(self.recently_settled).collect()
    }
}

impl Channel {
    /// As in RabbitMQ, setting the limit for each consumer lifts the shared one.
    pub(super) fn qos(&mut self, prefetch: u16, is_global: bool, link: &mut Link) -> Step {
        let (consuming, limit) = (&mut self.consuming, (prefetch > 0).then_some(prefetch));
        if !is_global {
            consuming.prefetch = limit;
        }
        let concerns_consumers = consuming.shared.set_limit(limit.filter(|_| is_global).map(u64::from));
        if !concerns_consumers || consuming.consumers.is_empty() {
            return self.reply(Some(Method::BasicQosOk {}), link);
        }
        // Waiting for the queues puts the limit in force by `qos-ok`, and keeps a flood of changes from piling up.
        consuming.send_gathered(self.id, link);
        let queues: BTreeSet<QueueId> = consuming.consumers.values().map(|consumer| consumer.queue).collect();
        self.ask_all(&queues, Request::Count, link);
        Step::AskedAll(queues.len(), Then::LimitSet)
    }

    pub(super) fn consume(&mut self, method: Method<'_>, link: &mut Link, cx: &Context<'_>) -> Result<Step, Refusal> {
        let Method::BasicConsume { queue, tag, no_ack, exclusive, no_wait, arguments, .. } = method else {
            return Ok(Step::Done);
        };
        let located = self.consuming.located.take().map(StreamStart::Offset);
        if queue == b"amq.rabbitmq.reply-to" {
            return Err(Code::NotImplemented.because("direct reply-to is not supported by this release of Leveret"));
        }
        if self.consuming.by_tag.contains_key(tag) {
            return Err(
                Code::NotAllowed.because(format!("attempt to reuse consumer tag '{}'", String::from_utf8_lossy(tag)))
            );
        }
        if let Some(limit) =
            link.settings.max_consumers_per_channel.filter(|limit| self.consuming.consumers.len() >= *limit)
        {
            return Err(Code::NotAllowed.because(format!("reached maximum ({limit}) of consumers per channel")));
        }
        let queue = self.existing_queue(queue, link, cx)?;
        let (resource, is_stream) = (Resource::queue(&link.vhost, &queue.name), queue.kind == QueueKind::Stream);
        let start = located.unwrap_or(arguments::consumer_start(resource, queue.kind, arguments)?);
        let consuming = &mut self.consuming;
        if is_stream && no_ack {
            return Err(Code::NotImplemented
                .because(format!("automatic acknowledgement not supported by stream queues {resource}")));
        }
        if is_stream && consuming.prefetch.is_none() && !consuming.shared.is_limited() {
            return Err(
                Code::PreconditionFailed.because(format!("consumer prefetch count is not set for stream {resource}"))
            );
        }
        if is_stream && matches!(start, StreamStart::Last | StreamStart::Next) {
            return Ok(self.ask(queue.id, Request::Locate(start), Then::Located, link));
        }
        let id = ConsumerId(consuming.consumers_added);
        let (prefetch, is_metered) = (consuming.prefetch.filter(|_| !no_ack), consuming.shared.is_limited() && !no_ack);
        let request = Request::Consume(Subscription { id, prefetch, is_exclusive: exclusive, is_metered, start });
        let step = self.ask(queue.id, request, Then::Consuming { id, no_wait }, link);
        if let Step::Asked(_) = step {
            let tag = if tag.is_empty() { random_name("amq.ctag-", cx).into() } else { Bytes::copy_from_slice(tag) };
            let consuming = &mut self.consuming;
            consuming.consumers_added += 1;
            consuming.by_tag.insert(tag.clone(), id);
            consuming.consumers.insert(id, Consumer { tag, queue: queue.id, no_ack, is_stream, undrained_bytes: 0 });
        }
        Ok(step)
    }

    pub(super) fn consuming_began(&mut self, id: ConsumerId, no_wait: bool, link: &mut Link) {
        let Some(consumer) = self.consuming.consumers.get(&id) else { return };
        self.reply((!no_wait).then_some(Method::BasicConsumeOk { tag: &consumer.tag }), link);
        if !consumer.no_ack {
            self.consuming.shared.add(id);
        }
    }

    /// Deliveries that are on their way still reach the client, ahead of `cancel-ok`.
    pub(super) fn cancel(&mut self, tag: &[u8], no_wait: bool, link: &mut Link) -> Step {
        let Some(&id) = self.consuming.by_tag.get(tag) else {
            return self.reply((!no_wait).then_some(Method::BasicCancelOk { tag }), link);
        };
        let then = Then::Cancelled { id, tag: Bytes::copy_from_slice(tag), no_wait };
        link.outgoing.push(Outgoing::Queue {
            queue: self.consuming.consumers[&id].queue,
            from: self.id,
            request: Request::Cancel(id),
        });
        Step::Asked(then)
    }

    pub(super) fn cancelled_by_broker(&mut self, id: ConsumerId, link: &mut Link) {
        if let Some(consumer) = self.consuming.remove(id).filter(|_| link.capabilities.consumer_cancel_notify) {
            link.send(self.id.number, Method::BasicCancel { tag: &consumer.tag, no_wait: true });
        }
    }
}
