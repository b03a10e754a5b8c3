//! A connection's subscriptions. Each reads ahead by a consumer's window, and hands that on as its credit allows.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::{BufMut, Bytes};
use leveret_broker::access::Permission;
use leveret_broker::metadata::QueueId;
use leveret_broker::queue::{
    self, Answer, Candidacy, ChannelId, ConsumerId, Filter, Notice, Parcel, Part, Request, Standing, StreamStart,
};
use leveret_broker::traffic::Counter;
use leveret_broker::{Code, Name};

use super::chunk::Chunk;
use super::command::{RESPONSE, Subscribe, key};
use super::opening::as_table;
use super::reply::{Status, put_frame};
use super::requests::{check_name, permitted, status_of_failure};
use super::{Channels, Line, SubscriptionDescription};
use crate::trunk::Trunk;
use crate::unacked::WINDOW_RETURN_BYTES;
use crate::{ConsumerDescription, Context, Happening};

const MAX_PROPERTIES_BYTES: usize = 128 << 10;
/// For the answer to a consumer update, since the rest of its team may be waiting.
const UPDATE_TIMEOUT: Duration = Duration::from_secs(60);
const ONLY_CONSUMER: ConsumerId = ConsumerId(0);

/// One stretch of reading. A single active consumer has a new one each time it becomes active.
struct Reading {
    channel: ChannelId,
    parcels: VecDeque<Parcel>,
    undrained_bytes: usize,
    last_batch: u64,
}

struct Membership {
    channel: ChannelId,
    candidacy: Candidacy,
    /// The correlation id and the deadline of the update that the client has yet to answer.
    update: Option<(u32, Duration)>,
}

struct Subscription {
    id: u8,
    stream: QueueId,
    stream_name: Name,
    properties: Bytes,
    start: StreamStart,
    filter: Option<Box<Filter>>,
    credit: u32,
    delivered: u64,
    offset: Option<u64>,
    is_announced: bool,
    reading: Option<Reading>,
    membership: Option<Membership>,
}

/// What a notice means for the subscription as a whole.
pub enum Heard {
    Accepted,
    Ended(QueueId, Status),
}

#[derive(Default)]
pub struct Subscriptions {
    all: BTreeMap<u8, Subscription>,
    updates_sent: u32,
    /// The client takes version 2 of deliveries.
    pub tells_last_batch: bool,
}

impl Subscription {
    fn read_from(&mut self, start: StreamStart, channels: &mut Channels, trunk: &mut Trunk) {
        let channel = channels.open(Line::Reader, self.id, trunk);
        self.reading = Some(Reading { channel, parcels: VecDeque::new(), undrained_bytes: 0, last_batch: 0 });
        match start {
            StreamStart::First => self.consume_from(0, channel, trunk),
            StreamStart::Offset(offset) => self.consume_from(offset, channel, trunk),
            _ => trunk.tell(self.stream, channel, Request::Locate(start)),
        }
    }

    fn consume_from(&mut self, offset: u64, channel: ChannelId, trunk: &mut Trunk) {
        self.offset = offset.checked_sub(1);
        let (start, filter) = (StreamStart::Offset(offset), self.filter.clone());
        let subscription =
            queue::Subscription { id: ONLY_CONSUMER, start, filter, reads_chunks: true, ..Default::default() };
        trunk.tell(self.stream, channel, Request::Consume(subscription));
    }

    fn stop_reading(&mut self, trunk: &mut Trunk) {
        self.reading.take().into_iter().for_each(|reading| trunk.tell(self.stream, reading.channel, Request::Detach));
    }

    fn take_standing(&mut self, standing: Standing, updates_sent: &mut u32, trunk: &mut Trunk) {
        let Some(Membership { candidacy, update, .. }) = &mut self.membership else { return };
        if std::mem::replace(&mut candidacy.standing, standing).part == standing.part || standing.part == Part::Waiting
        {
            return;
        }
        *updates_sent = updates_sent.wrapping_add(1);
        *update = Some((*updates_sent, trunk.now + UPDATE_TIMEOUT));
        trunk.time_out_at(trunk.now + UPDATE_TIMEOUT);
        put_frame(trunk.output.open(), key::CONSUMER_UPDATE, |out| {
            out.put_u32(*updates_sent);
            out.put_slice(&[self.id, (standing.part == Part::Active).into()]);
        });
        self.stop_reading(trunk);
    }

    fn deliver(&mut self, tells_last_batch: bool, trunk: &mut Trunk) {
        let Some(reading) = &mut self.reading else { return };
        while self.credit > 0
            && let Some(chunk) = Chunk::take(&mut reading.parcels, trunk.frame_max)
        {
            let (count, before) = (u64::from(chunk.count), trunk.output.len());
            (self.credit, self.delivered) = (self.credit - 1, self.delivered + count);
            self.offset = (chunk.first + count).checked_sub(1);
            reading.undrained_bytes += chunk.weight;
            trunk.usage.traffic[Counter::DeliveredNoAck] += count;
            let last_batch = tells_last_batch.then_some(reading.last_batch.max(chunk.first));
            chunk.deliver(self.id, last_batch, &mut trunk.output);
            trunk.delivery_bytes += trunk.output.len() - before;
        }
    }

    fn as_consumer(&self) -> ConsumerDescription {
        ConsumerDescription {
            id: ConsumerId(self.id.into()),
            tag: format!("stream.subid-{}", self.id).into(),
            queue: self.stream,
            queue_name: self.stream_name.clone(),
            no_ack: true,
            is_exclusive: false,
            prefetch: 0,
            timeout_ms: 0,
            arguments: self.properties.clone(),
        }
    }
}

impl Subscriptions {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn has(&self, id: u8) -> bool {
        self.all.contains_key(&id)
    }

    /// A notice will say whether it is [`Heard::Accepted`].
    pub fn add(
        &mut self,
        asked: &Subscribe<'_>,
        channels: &mut Channels,
        trunk: &mut Trunk,
        cx: &Context<'_>,
    ) -> Result<(), Status> {
        let (id, stream) = (asked.subscription, permitted(Permission::Read, asked.stream, trunk, cx)?);
        let property = |name: &str| asked.properties.iter().rfind(|(it, _)| *it == name).map(|(_, value)| *value);
        let refuse = |reason: &str| Status::from(Code::PreconditionFailed.because(reason));
        check_name(property("name").unwrap_or_default())?;
        if self.has(id) {
            return Err(Status::SubscriptionExists);
        }
        if asked.properties.iter().map(|(name, value)| name.len() + value.len() + 4).sum::<usize>()
            > MAX_PROPERTIES_BYTES
        {
            return Err(refuse("the subscription's properties are too large"));
        }
        let values = asked.properties.iter().filter(|(name, _)| name.starts_with("filter."));
        let values = values.map(|(_, value)| Bytes::copy_from_slice(value.as_bytes())).collect();
        let filter =
            Filter { expression: None, values, takes_unfiltered: property("match-unfiltered") == Some("true") };
        let mut subscription = Subscription {
            id,
            stream: stream.id,
            stream_name: stream.name.clone(),
            properties: as_table(&asked.properties),
            start: asked.start,
            filter: (!filter.values.is_empty()).then(|| Box::new(filter)),
            credit: asked.credit.into(),
            delivered: 0,
            offset: None,
            is_announced: false,
            reading: None,
            membership: None,
        };
        if property("single-active-consumer") == Some("true") {
            let team = property("name").ok_or_else(|| refuse("a single active consumer must have a name"))?.into();
            let vhost = trunk.vhost(cx)?;
            let partitions = property("super-stream").and_then(|name| vhost.partitions(name)).unwrap_or_default();
            let partition = partitions.into_iter().find(|(it, _)| it.id == stream.id).and_then(|(_, index)| index);
            let candidacy = Candidacy { team, partition, standing: Standing::default() };
            let channel = channels.open(Line::Team, id, trunk);
            trunk.tell(stream.id, channel, Request::Enlist(Box::new(candidacy.clone())));
            subscription.membership = Some(Membership { channel, candidacy, update: None });
        } else {
            subscription.read_from(asked.start, channels, trunk);
        }
        self.all.insert(id, subscription);
        Ok(())
    }

    pub fn announce(&mut self, id: u8, trunk: &mut Trunk) {
        if let Some(subscription) = self.all.get_mut(&id) {
            subscription.is_announced = true;
            trunk.happened(Happening::ConsumerAdded(0, Box::new(subscription.as_consumer())));
        }
    }

    pub fn remove(&mut self, id: u8, trunk: &mut Trunk) -> Option<()> {
        let mut subscription = self.all.remove(&id)?;
        subscription.stop_reading(trunk);
        subscription.membership.iter().for_each(|it| trunk.tell(subscription.stream, it.channel, Request::Untap));
        if subscription.is_announced {
            trunk.happened(Happening::ConsumerRemoved(0, Box::new(subscription.as_consumer())));
        }
        Some(())
    }

    pub fn remove_all(&mut self, trunk: &mut Trunk) {
        while let Some(&id) = self.all.keys().next() {
            self.remove(id, trunk);
        }
    }

    /// Returns the stream's name if it had any that the client knows of.
    pub fn forsake(&mut self, stream: QueueId, trunk: &mut Trunk) -> Option<Name> {
        let own = || self.all.values().filter(|subscription| subscription.stream == stream);
        let name = own().find(|it| it.is_announced).map(|it| it.stream_name.clone());
        own().map(|it| it.id).collect::<Vec<_>>().into_iter().for_each(|id| _ = self.remove(id, trunk));
        name
    }

    pub fn credit(&mut self, id: u8, chunks: u16, trunk: &mut Trunk) {
        match self.all.get_mut(&id) {
            Some(subscription) => subscription.credit = subscription.credit.saturating_add(chunks.into()),
            None => put_frame(trunk.output.open(), key::CREDIT | RESPONSE, |out| {
                out.put_u16(Status::NoSuchSubscription as u16);
                out.put_u8(id);
            }),
        }
    }

    /// An answer to an update that a later one has overtaken is dropped.
    pub fn updated(
        &mut self,
        correlation: u32,
        start: Option<StreamStart>,
        channels: &mut Channels,
        trunk: &mut Trunk,
    ) {
        for subscription in self.all.values_mut() {
            let Some(Membership { channel, candidacy, update }) = &mut subscription.membership else { continue };
            if update.take_if(|(awaited, _)| *awaited == correlation).is_none() {
                continue;
            }
            if candidacy.standing.part == Part::Active {
                subscription.read_from(start.unwrap_or(subscription.start), channels, trunk);
            } else {
                candidacy.standing.part = Part::Waiting;
                trunk.tell(subscription.stream, *channel, Request::StepDown);
            }
        }
    }

    pub fn notify(&mut self, id: u8, to: ChannelId, notice: Notice, trunk: &mut Trunk) -> Option<Heard> {
        let subscription = self.all.get_mut(&id)?;
        let reading = subscription.reading.as_mut().filter(|reading| reading.channel == to);
        if reading.is_none() && subscription.membership.as_ref().is_none_or(|membership| membership.channel != to) {
            return None;
        }
        match (notice, reading) {
            (Notice::Deliveries(_, parcels), Some(reading)) => reading.parcels.extend(parcels),
            (Notice::LastBatch(first), Some(reading)) => reading.last_batch = first,
            (Notice::Answer(Answer::Located(offset)), _) => subscription.consume_from(offset, to, trunk),
            (Notice::Answer(Answer::Subscribed(_) | Answer::Done), _) => return Some(Heard::Accepted),
            (Notice::Standing(standing), _) => subscription.take_standing(standing, &mut self.updates_sent, trunk),
            (Notice::Answer(answer), _) => return Some(Heard::Ended(subscription.stream, status_of_failure(answer))),
            (Notice::Cancelled(_) | Notice::Severed(_), _) => {
                return Some(Heard::Ended(subscription.stream, Status::NoSuchStream));
            }
            _ => {}
        }
        None
    }

    pub fn flush(&mut self, trunk: &mut Trunk) {
        let is_drained = trunk.output.is_empty();
        for subscription in self.all.values_mut() {
            subscription.deliver(self.tells_last_batch, trunk);
            // While the socket keeps up, the next window is fetched as this one is written.
            let owed =
                subscription.reading.as_mut().filter(|it| is_drained && it.undrained_bytes >= WINDOW_RETURN_BYTES);
            if let Some(Reading { channel, undrained_bytes, .. }) = owed {
                let request = Request::Drained(ONLY_CONSUMER, std::mem::take(undrained_bytes));
                trunk.tell(subscription.stream, *channel, request);
            }
        }
    }

    pub fn owes_window(&self) -> bool {
        self.all.values().flat_map(|it| &it.reading).any(|reading| reading.undrained_bytes >= WINDOW_RETURN_BYTES)
    }

    pub fn first_deadline(&self) -> Option<Duration> {
        self.all.values().filter_map(|it| it.membership.as_ref()?.update).map(|(_, deadline)| deadline).min()
    }

    pub fn describe(&self) -> impl Iterator<Item = SubscriptionDescription> {
        self.all.values().filter(|it| it.is_announced).map(|it| SubscriptionDescription {
            consumer: it.as_consumer(),
            credit: it.credit,
            delivered: it.delivered,
            offset: it.offset,
            candidacy: it.membership.as_ref().map(|membership| membership.candidacy.clone()),
        })
    }
}
