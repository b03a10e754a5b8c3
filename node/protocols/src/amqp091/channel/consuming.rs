//! A channel's consumers, and settling what it has been delivered.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use leveret_broker::access::Permission;
use leveret_broker::metadata::arguments::ConsumerArguments;
use leveret_broker::metadata::{QueueDefinition, QueueId, QueueKind};
use leveret_broker::queue::{
    ChannelId, ConsumerId, Parcel, Request, Settlement, StreamStart, Subscription, push_range,
};
use leveret_broker::traffic::{Counter, Traffic};
use leveret_broker::{Code, Name, Refusal, Resource};

use super::shared_prefetch::SharedPrefetch;
use super::{Channel, Step, Then};
use crate::amqp091::method::Method;
use crate::names::random_name;
use crate::trunk::Trunk;
use crate::unacked::{Deadline, REMEMBERED_QUEUES, Run, Source, Unacked, VOID, WINDOW_RETURN_BYTES};
use crate::{ConsumerDescription, Context, Happening, ReplyAddress};

pub struct Consumer {
    pub tag: Bytes,
    pub queue: QueueId,
    pub no_ack: bool,
    pub is_stream: bool,
    undrained_bytes: usize,
    pub queue_name: Name,
    is_exclusive: bool,
    prefetch: u16,
    arguments: Bytes,
    /// The queue has accepted it.
    has_begun: bool,
    own_timeout: Option<Duration>,
    /// As of this version of the metadata, where a policy may set it.
    timeout: (u64, Duration),
}

impl Consumer {
    pub fn describe(&self, id: ConsumerId) -> ConsumerDescription {
        let Self { queue, no_ack, is_exclusive, prefetch, .. } = *self;
        let (tag, queue_name, arguments) = (self.tag.clone(), self.queue_name.clone(), self.arguments.clone());
        let timeout_ms = self.own_timeout.unwrap_or(self.timeout.1).as_millis() as u64;
        ConsumerDescription { id, tag, queue, queue_name, no_ack, is_exclusive, prefetch, timeout_ms, arguments }
    }

    pub fn timeout(&mut self, trunk: &Trunk, cx: &Context<'_>) -> Duration {
        if self.timeout.0 != cx.metadata_version
            && let Ok(queue) = trunk.vhost(cx).and_then(|vhost| vhost.queue(&self.queue_name))
        {
            self.timeout = (cx.metadata_version, timeout_of(queue, trunk));
        }
        self.own_timeout.unwrap_or(self.timeout.1)
    }
}

pub fn timeout_of(queue: &QueueDefinition, trunk: &Trunk) -> Duration {
    queue.rules().consumer_timeout_ms.map_or(trunk.settings.consumer_timeout, Duration::from_millis)
}

#[derive(Clone, Copy)]
pub enum Verdict {
    Remove,
    Reject,
    Decline,
    Fail,
}

#[derive(Default)]
pub struct Consuming {
    pub consumers: BTreeMap<ConsumerId, Consumer>,
    by_tag: BTreeMap<Bytes, ConsumerId>,
    consumers_added: u64,
    /// For consumers that are yet to come.
    pub prefetch: Option<u16>,
    pub uncounted: Traffic,
    pub shared: SharedPrefetch,
    pub last_tag: u64,
    /// Where the stream consumer that is being set up starts.
    pub located: Option<u64>,
    pub unacked: Unacked,
    /// In a transaction, what has been settled since it began.
    pub uncommitted: Option<Vec<(Run, Verdict)>>,
    unsent: BTreeMap<Source, Settlement>,
    recently_settled: VecDeque<QueueId>,
    owed_window: Vec<ConsumerId>,
}

#[inline]
fn pass_on(run: Run, verdict: Verdict, shared: &mut SharedPrefetch, unsent: &mut BTreeMap<Source, Settlement>) {
    if run.source.1.is_some() {
        shared.settled(run.len());
    }
    let settlement = unsent.entry(run.source).or_default();
    let ranges = match verdict {
        Verdict::Remove => &mut settlement.removed,
        Verdict::Reject => &mut settlement.rejected,
        Verdict::Decline => &mut settlement.declined,
        Verdict::Fail => &mut settlement.failed,
    };
    push_range(ranges, run.numbers);
}

impl Consuming {
    #[inline]
    pub fn settle(&mut self, tag: u64, multiple: bool, verdict: Verdict) -> Result<(), Refusal> {
        let Self { unacked, uncommitted, shared, unsent, uncounted, .. } = self;
        let settled = |run: Run| {
            uncounted[Counter::Acked] += if matches!(verdict, Verdict::Remove) { run.len() } else { 0 };
            match uncommitted {
                Some(uncommitted) => uncommitted.push((run, verdict)),
                None => pass_on(run, verdict, shared, unsent),
            }
        };
        unacked
            .settle(tag, multiple, settled)
            .map_err(|()| Code::PreconditionFailed.because(format!("unknown delivery tag {tag}")))
    }

    /// It is no part of a transaction.
    pub fn recover(&mut self) {
        let Self { unacked, shared, unsent, .. } = self;
        let _ = unacked.settle(0, true, |run| pass_on(run, Verdict::Decline, shared, unsent));
    }

    pub fn commit(&mut self) {
        let uncommitted = self.uncommitted.iter_mut().flat_map(|uncommitted| uncommitted.drain(..));
        uncommitted.for_each(|(run, verdict)| pass_on(run, verdict, &mut self.shared, &mut self.unsent));
    }

    pub fn roll_back(&mut self) {
        let uncommitted = self.uncommitted.iter_mut().flat_map(|uncommitted| uncommitted.drain(..));
        uncommitted.for_each(|(run, _)| self.unacked.add(run));
    }

    /// The last tags handed out went to `parcel`. With no `deadline` they need no ack, and are settled now.
    pub fn delivered(&mut self, source: Source, parcel: &Parcel, deadline: Option<Deadline>, trunk: &mut Trunk) {
        let (numbers, count) = (parcel.messages.numbers(), u64::from(parcel.messages.block.count));
        let counters = [[Counter::GotNoAck, Counter::Got], [Counter::DeliveredNoAck, Counter::Delivered]];
        self.uncounted[counters[usize::from(source.1.is_some())][usize::from(deadline.is_some())]] += count;
        self.uncounted[Counter::Redelivered] += if parcel.is_redelivered { count } else { 0 };
        let Some(deadline) = deadline else {
            return push_range(&mut self.unsent.entry(source).or_default().removed, numbers);
        };
        source.1.into_iter().for_each(|id| self.shared.delivered(id, numbers.end - numbers.start));
        self.unacked.add(Run { last_tag: self.last_tag, source, numbers, deadline });
        trunk.time_out_at(deadline.at);
    }

    /// The client may still settle what it has of `queue`, but the queue must not hear of it.
    pub fn sever(&mut self, queue: QueueId) {
        self.unacked.void(queue);
        let uncommitted = self.uncommitted.iter_mut().flatten();
        uncommitted.filter(|(run, _)| run.source.0 == queue).for_each(|(run, _)| run.source.0 = VOID);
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

    pub fn send_gathered(&mut self, from: ChannelId, trunk: &mut Trunk) {
        let is_drained = trunk.output.is_empty();
        let mut send = |queue, request| trunk.tell(queue, from, request);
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
    pub fn queues(mut self) -> BTreeSet<QueueId> {
        self.roll_back();
        let consumed = self.consumers.values().map(|consumer| consumer.queue);
        consumed.chain(self.unacked.queues()).chain(self.recently_settled).collect()
    }
}

impl Channel {
    /// As in RabbitMQ, setting the limit for each consumer lifts the shared one.
    pub(super) fn qos(&mut self, prefetch: u16, is_global: bool, trunk: &mut Trunk) -> Step {
        let (consuming, limit) = (&mut self.consuming, (prefetch > 0).then_some(prefetch));
        if !is_global {
            consuming.prefetch = limit;
        }
        let concerns_consumers = consuming.shared.set_limit(limit.filter(|_| is_global).map(u64::from));
        if !concerns_consumers || consuming.consumers.is_empty() {
            return self.reply(Some(Method::BasicQosOk {}), trunk);
        }
        // Waiting for the queues puts the limit in force by `qos-ok`, and keeps a flood of changes from piling up.
        consuming.send_gathered(self.id, trunk);
        let queues: BTreeSet<QueueId> = consuming.consumers.values().map(|consumer| consumer.queue).collect();
        self.ask_all(&queues, Request::Count, trunk);
        Step::AskedAll(queues.len(), Then::LimitSet)
    }

    pub(super) fn consume(&mut self, method: Method<'_>, trunk: &mut Trunk, cx: &Context<'_>) -> Result<Step, Refusal> {
        let Method::BasicConsume { queue, tag, no_ack, exclusive, no_wait, arguments, .. } = method else {
            return Ok(Step::Done);
        };
        let located = self.consuming.located.take().map(StreamStart::Offset);
        if self.consuming.by_tag.contains_key(tag) || self.publishing.requester.as_ref().is_some_and(|it| it.tag == tag)
        {
            return Err(
                Code::NotAllowed.because(format!("attempt to reuse consumer tag '{}'", String::from_utf8_lossy(tag)))
            );
        }
        if let Some(limit) =
            trunk.settings.max_consumers_per_channel.filter(|limit| self.consuming.consumers.len() >= *limit)
        {
            return Err(Code::NotAllowed.because(format!("reached maximum ({limit}) of consumers per channel")));
        }
        let tag = if tag.is_empty() { random_name("amq.ctag-", cx).into() } else { Bytes::copy_from_slice(tag) };
        if queue == ReplyAddress::PSEUDO_QUEUE {
            return self.take_replies(tag, no_ack, no_wait, trunk, cx);
        }
        let queue = self.permitted_queue(Permission::Read, queue, trunk, cx)?;
        queue.refuse_if_hidden(&trunk.vhost)?;
        let (resource, is_stream) = (Resource::queue(&trunk.vhost, &queue.name), queue.kind == QueueKind::Stream);
        let ConsumerArguments { priority, timeout_ms, start, filter } =
            ConsumerArguments::parse(resource, queue.kind, arguments)?;
        let start = located.unwrap_or(start);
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
        if is_stream && !matches!(start, StreamStart::First | StreamStart::Offset(_)) {
            return Ok(self.ask(queue.id, Request::Locate(start), Then::Located, trunk));
        }
        let id = ConsumerId(consuming.consumers_added);
        let (prefetch, is_metered) = (consuming.prefetch.filter(|_| !no_ack), consuming.shared.is_limited() && !no_ack);
        let request = Request::Consume(Subscription {
            id,
            prefetch,
            is_exclusive: exclusive,
            is_metered,
            priority,
            start,
            filter,
            reads_chunks: false,
        });
        let step = self.ask(queue.id, request, Then::Consuming { id, no_wait }, trunk);
        if let Step::Asked(_) = step {
            let (own_timeout, queue_name) = (timeout_ms.map(Duration::from_millis), queue.name.clone());
            let timeout = (cx.metadata_version, timeout_of(queue, trunk));
            let consuming = &mut self.consuming;
            consuming.consumers_added += 1;
            consuming.by_tag.insert(tag.clone(), id);
            consuming.consumers.insert(
                id,
                Consumer {
                    tag,
                    queue: queue.id,
                    no_ack,
                    is_stream,
                    undrained_bytes: 0,
                    queue_name,
                    is_exclusive: exclusive,
                    prefetch: prefetch.unwrap_or(0),
                    arguments: Bytes::copy_from_slice(arguments.as_bytes()),
                    has_begun: false,
                    own_timeout,
                    timeout,
                },
            );
        }
        Ok(step)
    }

    pub(super) fn consuming_began(&mut self, id: ConsumerId, no_wait: bool, trunk: &mut Trunk) {
        let Some(consumer) = self.consuming.consumers.get_mut(&id) else { return };
        consumer.has_begun = true;
        let consumer = Box::new(consumer.describe(id));
        self.reply((!no_wait).then_some(Method::BasicConsumeOk { tag: &consumer.tag }), trunk);
        if !consumer.no_ack {
            self.consuming.shared.add(id);
        }
        trunk.happened(Happening::ConsumerAdded(self.id.number, consumer));
    }

    pub(super) fn announce_end_of(&self, id: ConsumerId, trunk: &mut Trunk) {
        if let Some(consumer) = self.consuming.consumers.get(&id).filter(|consumer| consumer.has_begun) {
            trunk.happened(Happening::ConsumerRemoved(self.id.number, Box::new(consumer.describe(id))));
        }
    }

    /// Deliveries that are on their way still reach the client, ahead of `cancel-ok`.
    pub(super) fn cancel(&mut self, tag: &[u8], no_wait: bool, trunk: &mut Trunk) -> Step {
        let Some(&id) = self.consuming.by_tag.get(tag) else {
            if self.publishing.requester.as_ref().is_some_and(|requester| requester.tag == tag) {
                self.publishing.stop_taking_replies(trunk);
            }
            return self.reply((!no_wait).then_some(Method::BasicCancelOk { tag }), trunk);
        };
        let then = Then::Cancelled { id, tag: Bytes::copy_from_slice(tag), no_wait };
        trunk.tell(self.consuming.consumers[&id].queue, self.id, Request::Cancel(id));
        Step::Asked(then)
    }

    pub fn enforce_timeouts(&mut self, trunk: &mut Trunk, now: Duration) {
        let Some(Deadline { at, timeout }) = self.consuming.unacked.first_deadline() else { return };
        if now < at {
            return trunk.time_out_at(at);
        }
        let (channel, timeout_ms) = (self.id.number, timeout.as_millis());
        let reason =
            format!("delivery acknowledgement on channel {channel} timed out. Timeout value used: {timeout_ms} ms");
        // It ends only the channel.
        let _ = self.refuse(Code::PreconditionFailed.because(reason), (0, 0), trunk);
    }

    pub(super) fn cancelled_by_broker(&mut self, id: ConsumerId, trunk: &mut Trunk) {
        self.announce_end_of(id, trunk);
        if let Some(consumer) = self.consuming.remove(id).filter(|_| self.hears_of_cancels) {
            trunk.send(self.id.number, Method::BasicCancel { tag: &consumer.tag, no_wait: true });
        }
    }
}
