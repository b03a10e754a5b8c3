//! From a publish's three kinds of frame to one batch for each queue.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use leveret_broker::access::Permission;
use leveret_broker::message::{BLOCK_BYTES, BlockBuilder, Message, MessageBlock, Properties, Traits};
use leveret_broker::metadata::{Journey, QueueId};
use leveret_broker::queue::{ChannelId, Receipt, Request};
use leveret_broker::traffic::{Counter, Traffic};
use leveret_broker::{Code, Refusal};

use super::confirms::{Confirms, push_number};
use super::replies::Requester;
use super::transactions::{Transaction, Uncommitted};
use super::unacked::VOID;
use crate::amqp091::frame::{self, malformed};
use crate::amqp091::link::{LastRoute, Link};
use crate::amqp091::method::Method;
use crate::{Context, Outgoing, ReplyAddress};

/// The length in front of an item in a block.
const PREFIX_BYTES: usize = 4;
/// Credit that a batch and each of its messages take beyond their bytes, so that floods of tiny ones are bounded too.
const BATCH_OVERHEAD_BYTES: usize = 512;
const MESSAGE_OVERHEAD_BYTES: usize = 16;
/// A message is copied into each of its queues' batches unless the copies would come to more than this.
const MAX_COPIED_BYTES: usize = 256 << 10;
/// A connection's unfinished and uncommitted messages may together be this large, or twice the largest allowed.
const MAX_PARTIAL_BYTES: usize = 256 << 20;
/// How far publishing may run ahead of a message that stays unconfirmed.
const MAX_CONFIRM_SPAN: usize = 1 << 24;

#[derive(Clone, Copy, Default)]
enum Due {
    #[default]
    Method,
    Header,
    Body {
        bytes: usize,
    },
}

#[derive(Default)]
struct OpenBatch {
    blocks: BlockBuilder,
    sequences: Vec<Range<u64>>,
    credit_bytes: usize,
}

struct SentBatch {
    queue: QueueId,
    sequences: Vec<Range<u64>>,
    sent_at: Duration,
}

#[derive(Default)]
pub struct Publishing {
    due: Due,
    /// The message that is arriving, as it will be stored, behind room for its length.
    item: Vec<u8>,
    route_end: usize,
    /// How much of `item` counts in the connection's unfinished bytes.
    counted_bytes: usize,
    is_mandatory: bool,
    traits: Traits,
    /// It has a `CC` or `BCC` header.
    has_copies: bool,
    open: BTreeMap<QueueId, OpenBatch>,
    unstored: BTreeMap<u64, SentBatch>,
    pub uncounted: Traffic,
    batches_sent: u64,
    confirms: Option<Confirms>,
    pub transaction: Option<Transaction>,
    pub requester: Option<Requester>,
}

impl Publishing {
    pub fn select_confirms(&mut self) -> Result<(), Refusal> {
        if self.transaction.is_some() {
            return Err(Code::PreconditionFailed.because("cannot switch from tx to confirm mode"));
        }
        self.confirms.get_or_insert_with(Confirms::new);
        Ok(())
    }

    pub fn has_confirms(&self) -> bool {
        self.confirms.is_some()
    }

    pub fn unconfirmed(&self) -> usize {
        self.confirms.as_ref().map_or(0, Confirms::span)
    }

    pub fn is_all_stored(&self) -> bool {
        self.unstored.is_empty()
    }

    pub fn has_unstored_for(&self, queue: QueueId) -> bool {
        self.unstored.values().any(|batch| batch.queue == queue)
    }

    #[inline]
    pub fn require_no_content_due(&self) -> Result<(), Refusal> {
        if matches!(self.due, Due::Method) { Ok(()) } else { Err(self.unexpected("a method")) }
    }

    #[cold]
    fn unexpected(&self, got: &str) -> Refusal {
        let expected = match self.due {
            Due::Method => "a method",
            Due::Header => "a content header",
            Due::Body { .. } => "a content body",
        };
        Code::UnexpectedFrame.because(format!("expected {expected}, got {got} instead"))
    }

    #[inline]
    pub fn begin(&mut self, exchange: &[u8], key: &[u8], is_mandatory: bool) {
        self.item.clear();
        self.item.extend_from_slice(&[0; PREFIX_BYTES]);
        Message::put_route(&mut self.item, exchange, key);
        (self.due, self.route_end, self.is_mandatory) = (Due::Header, self.item.len(), is_mandatory);
    }

    #[inline]
    pub fn header(
        &mut self,
        from: ChannelId,
        payload: &[u8],
        link: &mut Link,
        cx: &Context<'_>,
    ) -> Result<(), Refusal> {
        let Due::Header = self.due else { return Err(self.unexpected("a content header")) };
        let (body_bytes, encoded) = frame::parse_content_header(payload)?;
        let limit = link.settings.max_message_bytes;
        if body_bytes > limit as u64 {
            let reason = format!("message size {body_bytes} is larger than configured max size {limit}");
            return Err(Code::PreconditionFailed.because(reason));
        }
        let properties = Properties::parse(encoded).map_err(|cause| malformed("the message's properties", cause))?;
        link.principal.check_user_id(cx.metadata, properties.user_id)?;
        (self.traits, self.has_copies) = properties.check()?;
        if properties.reply_to == Some(ReplyAddress::PSEUDO_QUEUE) {
            let absent = || Code::PreconditionFailed.because("fast reply consumer does not exist");
            let (reply_to, mut encoded) = (Some(&self.requester.as_ref().ok_or_else(absent)?.name[..]), Vec::new());
            Properties { reply_to, ..properties }.encode(&mut encoded);
            Message::put_properties(&mut self.item, &encoded);
        } else {
            Message::put_properties(&mut self.item, encoded);
        }
        link.usage.sizes.record(body_bytes);
        self.expect_body(from, body_bytes as usize, link, cx)
    }

    #[inline]
    pub fn body(&mut self, from: ChannelId, payload: &[u8], link: &mut Link, cx: &Context<'_>) -> Result<(), Refusal> {
        let Due::Body { bytes: due } = self.due else { return Err(self.unexpected("a content body")) };
        let Some(left) = due.checked_sub(payload.len()) else {
            return Err(Code::FrameError.because("the body is longer than its content header says"));
        };
        if self.item.capacity() - self.item.len() < payload.len() {
            // Memory follows the bytes that have come, not the size that was announced.
            self.item.reserve_exact(due.min(8 * (self.item.len() + payload.len())));
        }
        self.item.extend_from_slice(payload);
        self.expect_body(from, left, link, cx)
    }

    #[inline]
    fn expect_body(&mut self, from: ChannelId, bytes: usize, link: &mut Link, cx: &Context<'_>) -> Result<(), Refusal> {
        let counted = if bytes == 0 { 0 } else { self.item.len() };
        link.partial_bytes = link.partial_bytes + counted - std::mem::replace(&mut self.counted_bytes, counted);
        if bytes == 0 {
            self.due = Due::Method;
            return self.complete(from, link, cx);
        }
        self.due = Due::Body { bytes };
        limit_partial_bytes(link)
    }

    fn message(&self) -> Result<Message<'_>, Refusal> {
        Message::decode(&self.item[PREFIX_BYTES..]).map_err(|cause| malformed("the message", cause))
    }

    #[inline]
    fn complete(&mut self, from: ChannelId, link: &mut Link, cx: &Context<'_>) -> Result<(), Refusal> {
        let last = &link.last_route;
        if self.has_copies
            || last.metadata_version != cx.metadata_version
            || last.route != self.item[PREFIX_BYTES..self.route_end]
        {
            self.route(link, cx)?;
        }
        let Some(transaction) = &mut self.transaction else { return self.send(from, link) };
        let (vhost, item, requester) = (link.vhost(cx)?, self.item.clone(), link.last_route.requester);
        let queues = link.last_route.queues.iter().filter_map(|queue| vhost.queue_with_id(*queue).cloned()).collect();
        let exchange = link.last_route.exchange.clone();
        let message =
            Uncommitted { item, exchange, traits: self.traits, is_mandatory: self.is_mandatory, queues, requester };
        link.partial_bytes += message.bytes();
        transaction.messages.push_back(message);
        limit_partial_bytes(link)
    }

    pub fn send_committed(
        &mut self,
        message: Uncommitted,
        from: ChannelId,
        link: &mut Link,
        cx: &Context<'_>,
    ) -> Result<(), Refusal> {
        let (Uncommitted { item, exchange, traits, is_mandatory, queues, requester }, vhost) =
            (message, link.vhost(cx)?);
        // By name, since a queue may have been deleted and declared again meanwhile.
        let queues = queues.iter().filter_map(|queue| Some(vhost.queue(&queue.name).ok()?.id)).collect();
        (self.item, self.traits, self.is_mandatory) = (item, traits, is_mandatory);
        link.last_route = LastRoute { exchange, queues, requester, ..LastRoute::default() };
        self.send(from, link)
    }

    /// Sends the message in hand along the last route.
    #[inline]
    fn send(&mut self, from: ChannelId, link: &mut Link) -> Result<(), Refusal> {
        if self.confirms.as_ref().is_some_and(|confirms| confirms.span() >= MAX_CONFIRM_SPAN) {
            return Err(
                Code::ResourceError.because(format!("a message is unconfirmed after {MAX_CONFIRM_SPAN} later ones"))
            );
        }
        let destinations = link.last_route.queues.len() + usize::from(link.last_route.requester.is_some());
        link.last_route.exchange.iter().for_each(|exchange| link.usage.count_publish(exchange, destinations));
        self.uncounted[Counter::Published] += 1;
        self.uncounted[Counter::PublishedWithConfirm] += u64::from(self.confirms.is_some());
        self.uncounted[Counter::Routed] += destinations as u64;
        if destinations == 0 && self.is_mandatory {
            self.uncounted[Counter::Returned] += 1;
            self.send_back(from.number, link)?;
        } else if destinations == 0 {
            self.uncounted[Counter::Dropped] += 1;
        }
        let sequence = self.confirms.as_mut().map(|confirms| confirms.published(destinations));
        let credit_bytes = self.item.len() + MESSAGE_OVERHEAD_BYTES;
        if let Some(to) = link.last_route.requester {
            link.unstored_bytes += credit_bytes;
            let receipt =
                self.begin_batch(VOID, sequence.into_iter().map(|it| it..it + 1).collect(), credit_bytes, link);
            let message = MessageBlock::of_one(&self.item[PREFIX_BYTES..], self.traits);
            link.outgoing.push(Outgoing::Reply { to, from, receipt, message });
        }
        let queues = &link.last_route.queues;
        let is_worth_sharing = self.item.len() > BLOCK_BYTES / 2
            || self.item.len() > BATCH_OVERHEAD_BYTES && self.item.len() * queues.len() > MAX_COPIED_BYTES;
        let shared = is_worth_sharing.then(|| self.take_as_block());
        for queue in queues {
            // With one destination, what follows in the input very likely goes there too.
            let expected_bytes = if queues.len() == 1 && self.open.len() <= 1 { link.input_ahead_bytes } else { 0 };
            let batch = self.open.entry(*queue).or_default();
            match &shared {
                Some(block) => batch.blocks.push_block(block.clone()),
                None => batch.blocks.push(&self.item[PREFIX_BYTES..], self.traits, expected_bytes),
            }
            if let Some(sequence) = sequence {
                push_number(&mut batch.sequences, sequence);
            }
            batch.credit_bytes += credit_bytes;
            link.unstored_bytes += credit_bytes;
        }
        Ok(())
    }

    /// Makes the message a block by itself, which all its queues share.
    fn take_as_block(&mut self) -> MessageBlock {
        let mut item = std::mem::take(&mut self.item);
        let length = (item.len() - PREFIX_BYTES) as u32;
        item[..PREFIX_BYTES].copy_from_slice(&length.to_be_bytes());
        MessageBlock { traits: self.traits, count: 1, bytes: Bytes::from(item.into_boxed_slice()) }
    }

    /// Also takes the `BCC` header out, unless a delayed-message exchange will need it.
    fn route(&mut self, link: &mut Link, cx: &Context<'_>) -> Result<(), Refusal> {
        let (message, vhost) = (self.message()?, link.vhost(cx)?);
        let journey = Journey::new(vhost, cx.origin, message);
        let mut journey = if self.has_copies { journey.with_copies() } else { journey };
        link.routed_bytes += self.route_end + if self.has_copies { message.properties.len() } else { 0 };
        let last = &mut link.last_route;
        last.route.clear();
        let is_current = std::mem::replace(&mut last.metadata_version, cx.metadata_version) == cx.metadata_version;
        if !is_current || last.exchange.as_ref().is_none_or(|last| last.as_bytes() != message.exchange) {
            let exchange = String::from_utf8_lossy(message.exchange);
            last.exchange = None;
            link.principal.check_exchange(vhost, Permission::Write, &exchange)?;
            last.exchange = Some(exchange.into());
        }
        last.requester = message.exchange.is_empty().then(|| ReplyAddress::decode(message.routing_key)).flatten();
        journey.route(&link.principal, &mut last.queues)?;
        if journey.is_repeatable() {
            last.route.extend_from_slice(&self.item[PREFIX_BYTES..self.route_end]);
        }
        if self.has_copies && message.parsed_properties().header("BCC").is_some() && !vhost.routes_later(&last.queues) {
            let item = message.without_blind_copies();
            self.item.truncate(PREFIX_BYTES);
            self.item.extend_from_slice(&item);
        }
        Ok(())
    }

    fn send_back(&self, channel: u16, link: &mut Link) -> Result<(), Refusal> {
        let Message { exchange, routing_key: key, properties, body, .. } = self.message()?;
        link.send(channel, Method::BasicReturn { code: 312, text: b"NO_ROUTE", exchange, key });
        frame::put_content_header(link.output.open(), channel, body.len(), |out| out.extend_from_slice(properties));
        frame::put_body(&mut link.output, channel, link.frame_max, body, None);
        Ok(())
    }

    pub fn stored(&mut self, receipt: Receipt, link: &mut Link, now: Duration) {
        if let (Some(batch), Some(confirms)) = (self.unstored.remove(&receipt.batch), &mut self.confirms) {
            let count = batch.sequences.iter().map(|range| range.end - range.start).sum();
            link.usage.confirm_waits.push((now.saturating_sub(batch.sent_at), count));
            confirms.stored(batch.sequences);
        }
    }

    /// The batch's messages at the `refused` positions were not stored, and the others were.
    pub fn refused(&mut self, receipt: Receipt, refused: &[Range<u64>], from: ChannelId, link: &mut Link) {
        self.transaction.iter_mut().for_each(|transaction| transaction.has_failed = true);
        let (Some(SentBatch { sequences, .. }), Some(confirms)) =
            (self.unstored.remove(&receipt.batch), &mut self.confirms)
        else {
            return;
        };
        let (mut refused, mut stored, mut not_stored) = (refused.iter().peekable(), Vec::new(), Vec::new());
        for (position, sequence) in (0..).zip(sequences.into_iter().flatten()) {
            while refused.next_if(|range| range.end <= position).is_some() {}
            let is_refused = refused.peek().is_some_and(|range| range.contains(&position));
            push_number(if is_refused { &mut not_stored } else { &mut stored }, sequence);
        }
        confirms.stored(stored);
        confirms.not_stored(not_stored, |tag| {
            link.send(from.number, Method::BasicNack { tag, multiple: false, requeue: false })
        });
    }

    fn begin_batch(
        &mut self,
        queue: QueueId,
        sequences: Vec<Range<u64>>,
        credit_bytes: usize,
        link: &mut Link,
    ) -> Receipt {
        self.batches_sent += 1;
        self.unstored.insert(self.batches_sent, SentBatch { queue, sequences, sent_at: link.now });
        link.unstored_bytes += BATCH_OVERHEAD_BYTES;
        Receipt { batch: self.batches_sent, bytes: credit_bytes + BATCH_OVERHEAD_BYTES }
    }

    pub fn send_gathered(&mut self, from: ChannelId, link: &mut Link) {
        while let Some((queue, OpenBatch { blocks, sequences, credit_bytes })) = self.open.pop_first() {
            let receipt = self.begin_batch(queue, sequences, credit_bytes, link);
            link.outgoing.push(Outgoing::Queue {
                queue,
                from,
                request: Request::Publish { receipt, blocks: blocks.finish() },
            });
        }
        if let Some(confirms) = &mut self.confirms {
            self.uncounted[Counter::Confirmed] +=
                confirms.drain(|tag, multiple| link.send(from.number, Method::BasicAck { tag, multiple }));
        }
    }

    pub fn discard(mut self, link: &mut Link) {
        link.partial_bytes -= self.counted_bytes;
        self.transaction.iter_mut().for_each(|transaction| transaction.discard(link));
        self.stop_taking_replies(link);
    }
}

fn limit_partial_bytes(link: &Link) -> Result<(), Refusal> {
    let limit = MAX_PARTIAL_BYTES.max(2 * link.settings.max_message_bytes);
    if link.partial_bytes > limit {
        let reason = format!("the connection's unfinished messages exceed {limit} bytes, counting uncommitted ones");
        return Err(Code::ResourceError.because(reason));
    }
    Ok(())
}
