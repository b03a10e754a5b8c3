//! From a publish's three kinds of frame to one batch for each queue.

use std::time::Duration;

use leveret_broker::message::{BLOCK_BYTES, Message, Properties, Traits};
use leveret_broker::queue::{ChannelId, Notice};
use leveret_broker::traffic::{Counter, Traffic};
use leveret_broker::{Code, Refusal};

use super::confirms::Confirms;
use super::replies::Requester;
use super::transactions::{Transaction, Uncommitted};
use crate::amqp091::frame::{self, malformed};
use crate::amqp091::method::Method;
use crate::batches::{Batches, Fate, PREFIX_BYTES};
use crate::trunk::{LastRoute, Trunk};
use crate::{Context, ReplyAddress};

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
    pub batches: Batches,
    pub uncounted: Traffic,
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
        trunk: &mut Trunk,
        cx: &Context<'_>,
    ) -> Result<(), Refusal> {
        let Due::Header = self.due else { return Err(self.unexpected("a content header")) };
        let (body_bytes, encoded) = frame::parse_content_header(payload)?;
        let limit = trunk.settings.max_message_bytes;
        if body_bytes > limit as u64 {
            let reason = format!("message size {body_bytes} is larger than configured max size {limit}");
            return Err(Code::PreconditionFailed.because(reason));
        }
        let properties = Properties::parse(encoded).map_err(|cause| malformed("the message's properties", cause))?;
        trunk.principal.check_user_id(cx.metadata, properties.user_id)?;
        (self.traits, self.has_copies) = properties.check()?;
        if properties.reply_to == Some(ReplyAddress::PSEUDO_QUEUE) {
            let absent = || Code::PreconditionFailed.because("fast reply consumer does not exist");
            let (reply_to, mut encoded) = (Some(&self.requester.as_ref().ok_or_else(absent)?.name[..]), Vec::new());
            Properties { reply_to, ..properties }.encode(&mut encoded);
            Message::put_properties(&mut self.item, &encoded);
        } else {
            Message::put_properties(&mut self.item, encoded);
        }
        trunk.usage.sizes.record(body_bytes);
        self.expect_body(from, body_bytes as usize, trunk, cx)
    }

    #[inline]
    pub fn body(
        &mut self,
        from: ChannelId,
        payload: &[u8],
        trunk: &mut Trunk,
        cx: &Context<'_>,
    ) -> Result<(), Refusal> {
        let Due::Body { bytes: due } = self.due else { return Err(self.unexpected("a content body")) };
        let Some(left) = due.checked_sub(payload.len()) else {
            return Err(Code::FrameError.because("the body is longer than its content header says"));
        };
        if self.item.capacity() - self.item.len() < payload.len() {
            // Memory follows the bytes that have come, not the size that was announced.
            self.item.reserve_exact(due.min(8 * (self.item.len() + payload.len())));
        }
        self.item.extend_from_slice(payload);
        self.expect_body(from, left, trunk, cx)
    }

    #[inline]
    fn expect_body(
        &mut self,
        from: ChannelId,
        bytes: usize,
        trunk: &mut Trunk,
        cx: &Context<'_>,
    ) -> Result<(), Refusal> {
        let counted = if bytes == 0 { 0 } else { self.item.len() };
        trunk.partial_bytes = trunk.partial_bytes + counted - std::mem::replace(&mut self.counted_bytes, counted);
        if bytes == 0 {
            self.due = Due::Method;
            return self.complete(from, trunk, cx);
        }
        self.due = Due::Body { bytes };
        trunk.limit_partial_bytes()
    }

    fn message(&self) -> Result<Message<'_>, Refusal> {
        Message::decode(&self.item[PREFIX_BYTES..]).map_err(|cause| malformed("the message", cause))
    }

    #[inline]
    fn complete(&mut self, from: ChannelId, trunk: &mut Trunk, cx: &Context<'_>) -> Result<(), Refusal> {
        trunk.route(&mut self.item, self.route_end, self.has_copies, cx)?;
        let Some(transaction) = &mut self.transaction else { return self.send(from, trunk) };
        // The room of a large one must not stay behind, where nothing counts it.
        let item = if self.item.len() > BLOCK_BYTES { std::mem::take(&mut self.item) } else { self.item.clone() };
        let (vhost, requester) = (trunk.vhost(cx)?, trunk.last_route.requester);
        let queues = trunk.last_route.queues.iter().filter_map(|queue| vhost.queue_with_id(*queue).cloned()).collect();
        let exchange = trunk.last_route.exchange.clone();
        let message =
            Uncommitted { item, exchange, traits: self.traits, is_mandatory: self.is_mandatory, queues, requester };
        trunk.partial_bytes += message.bytes();
        transaction.messages.push_back(message);
        trunk.limit_partial_bytes()
    }

    pub fn send_committed(
        &mut self,
        message: Uncommitted,
        from: ChannelId,
        trunk: &mut Trunk,
        cx: &Context<'_>,
    ) -> Result<(), Refusal> {
        let (Uncommitted { item, exchange, traits, is_mandatory, queues, requester }, vhost) =
            (message, trunk.vhost(cx)?);
        // By name, since a queue may have been deleted and declared again meanwhile.
        let queues = queues.iter().filter_map(|queue| Some(vhost.queue(&queue.name).ok()?.id)).collect();
        (self.item, self.traits, self.is_mandatory) = (item, traits, is_mandatory);
        trunk.last_route = LastRoute { exchange, queues, requester, ..LastRoute::default() };
        self.send(from, trunk)
    }

    /// Sends the message in hand along the last route.
    #[inline]
    fn send(&mut self, from: ChannelId, trunk: &mut Trunk) -> Result<(), Refusal> {
        if self.confirms.as_ref().is_some_and(|confirms| confirms.span() >= MAX_CONFIRM_SPAN) {
            return Err(
                Code::ResourceError.because(format!("a message is unconfirmed after {MAX_CONFIRM_SPAN} later ones"))
            );
        }
        let destinations = trunk.count_publish(self.confirms.is_some(), &mut self.uncounted);
        if destinations == 0 && self.is_mandatory {
            self.uncounted[Counter::Returned] += 1;
            self.send_back(from.number, trunk)?;
        } else if destinations == 0 {
            self.uncounted[Counter::Dropped] += 1;
        }
        let sequence = self.confirms.as_mut().map(|confirms| confirms.published(destinations));
        self.batches.push(&mut self.item, self.traits, sequence, from, trunk);
        Ok(())
    }

    fn send_back(&self, channel: u16, trunk: &mut Trunk) -> Result<(), Refusal> {
        let Message { exchange, routing_key: key, properties, body, .. } = self.message()?;
        trunk.send(channel, Method::BasicReturn { code: 312, text: b"NO_ROUTE", exchange, key });
        frame::put_content_header(trunk.output.open(), channel, body.len(), |out| out.extend_from_slice(properties));
        frame::put_body(&mut trunk.output, channel, trunk.frame_max, body, None);
        Ok(())
    }

    pub fn answered(&mut self, notice: &Notice, from: ChannelId, trunk: &mut Trunk, now: Duration) {
        let has_failed = !matches!(notice, Notice::Stored(_));
        self.transaction.iter_mut().for_each(|transaction| transaction.has_failed |= has_failed);
        let (Some(Fate { stored, not_stored, .. }), Some(confirms)) =
            (self.batches.answered(notice, trunk, now), &mut self.confirms)
        else {
            return;
        };
        confirms.stored(stored);
        confirms.not_stored(not_stored, |tag| {
            trunk.send(from.number, Method::BasicNack { tag, multiple: false, requeue: false })
        });
    }

    pub fn send_gathered(&mut self, from: ChannelId, trunk: &mut Trunk) {
        self.batches.send(from, trunk);
        if let Some(confirms) = &mut self.confirms {
            self.uncounted[Counter::Confirmed] +=
                confirms.drain(|tag, multiple| trunk.send(from.number, Method::BasicAck { tag, multiple }));
        }
    }

    pub fn discard(mut self, trunk: &mut Trunk) {
        trunk.partial_bytes -= self.counted_bytes;
        self.transaction.iter_mut().for_each(|transaction| transaction.discard(trunk));
        self.stop_taking_replies(trunk);
    }
}
