//! A link on which the node delivers.
//!
//! The client's credit is passed on to the queue as an allowance. What the queue has sent and the client cannot take yet,
//! for want of credit or of window, waits here, and the consumer's window bounds that.

use std::collections::VecDeque;

use leveret_broker::message::amqp10::Remarks;
use leveret_broker::message::{MessageBlock, Messages};
use leveret_broker::metadata::QueueId;
use leveret_broker::queue::{Allowance, Answer, ChannelId, Notice, Parcel, Request};
use leveret_broker::traffic::{Counter, Traffic};

use super::Fault;
use super::fault::{ILLEGAL_STATE, SIZE_EXCEEDED};
use super::inbound::deleted;
use super::session::{Role, Session, Step};
use super::settling::Settling;
use super::transfers::{LinkFlow, Transfers, left_of};
use crate::trunk::Trunk;
use crate::unacked::WINDOW_RETURN_BYTES;
use crate::{ConsumerDescription, Context, ReplyAddress};

/// Of direct replies, or of answers to management requests.
const MAX_WAITING_REPLY_BYTES: usize = 32 << 20;

pub enum Source {
    Queue { consumer: Box<ConsumerDescription>, is_stream: bool },
    Replies(ReplyAddress),
    Management,
}

/// Asking the queue for all that it has now takes rounds, since each ends with the consumer's window.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Drain {
    #[default]
    Unasked,
    Wanted,
    /// Nothing has come in this round so far.
    Probing,
    Dry,
}

#[derive(Default)]
struct Credit {
    delivery_count: u32,
    left: u32,
    /// What the queue may still send.
    lent: u32,
    is_recalling: bool,
    drain: Drain,
}

pub struct Outbound {
    pub source: Source,
    /// The queue has it as a consumer.
    pub is_subscribed: bool,
    is_presettled: bool,
    max_bytes: u64,
    credit: Credit,
    pub waiting: VecDeque<Parcel>,
    waiting_count: u32,
    waiting_bytes: usize,
    undrained_bytes: usize,
}

impl Outbound {
    pub fn new(source: Source, is_presettled: bool, max_bytes: u64) -> Self {
        let (credit, waiting, waiting_count, waiting_bytes, undrained_bytes) = Default::default();
        Self {
            source,
            is_subscribed: false,
            is_presettled,
            max_bytes,
            credit,
            waiting,
            waiting_count,
            waiting_bytes,
            undrained_bytes,
        }
    }

    pub fn consumer(&self) -> Option<&ConsumerDescription> {
        if let Source::Queue { consumer, .. } = &self.source { Some(consumer) } else { None }
    }

    pub fn flowed(&mut self, delivery_count: Option<u32>, credit: Option<u32>, is_drain: bool) {
        let own = &mut self.credit;
        own.left = credit.map_or(own.left, |credit| left_of(delivery_count.unwrap_or(0), credit, own.delivery_count));
        own.drain = if is_drain { Drain::Wanted } else { Drain::Unasked };
    }

    fn flow(&self, handle: u32, available: Option<u32>, is_drain: bool) -> LinkFlow {
        LinkFlow { handle, delivery_count: self.credit.delivery_count, credit: self.credit.left, available, is_drain }
    }

    fn wait(&mut self, parcel: Parcel) {
        self.waiting_count += parcel.messages.block.count;
        self.waiting_bytes += parcel.weight();
        self.waiting.push_back(parcel);
    }

    /// Returns whether there was room for it.
    pub fn reply(&mut self, block: MessageBlock) -> bool {
        let has_room = self.waiting_bytes < MAX_WAITING_REPLY_BYTES;
        let messages = Messages::new(0, 0, block);
        has_room.then(|| self.wait(Parcel { messages, is_redelivered: false, delivery_count: 0 })).is_some()
    }

    pub fn notify(&mut self, notice: Notice, trunk: &Trunk, cx: &Context<'_>) -> Result<(), Fault> {
        let credit = &mut self.credit;
        match notice {
            Notice::Deliveries(_, parcels) => {
                credit.lent = parcels.iter().fold(credit.lent, |lent, it| lent.saturating_sub(it.messages.block.count));
                credit.drain = if credit.drain == Drain::Unasked { Drain::Unasked } else { Drain::Wanted };
                parcels.into_iter().for_each(|parcel| self.wait(parcel));
            }
            Notice::Recalled(_) => {
                (credit.lent, credit.is_recalling) = (0, false);
                credit.drain = if credit.drain == Drain::Probing { Drain::Dry } else { credit.drain };
            }
            Notice::Reply(block) => {
                let has_room = credit.left > self.waiting_count && trunk.has_room_for_direct_reply();
                if !(has_room && self.reply(block)) {
                    tracing::warn!(
                        "a direct reply is dropped, because the client has given no credit or does not read"
                    );
                }
            }
            Notice::Cancelled(_) => {
                self.is_subscribed = false;
                let Some(consumer) = self.consumer() else { return Ok(()) };
                return Err(match trunk.vhost(cx).is_ok_and(|vhost| vhost.queue_with_id(consumer.queue).is_some()) {
                    true => Fault::new(ILLEGAL_STATE, format!("queue '{}' is out of reach", consumer.queue_name)),
                    false => deleted(&trunk.vhost, &consumer.queue_name),
                });
            }
            _ => {}
        }
        Ok(())
    }

    pub fn sever(&mut self, queue: QueueId) {
        if self.consumer().is_some_and(|consumer| consumer.queue == queue) {
            (self.waiting, self.waiting_count, self.waiting_bytes) = Default::default();
        }
    }

    /// Returns whether it has more to do once the output has drained or the window has opened.
    pub fn flush(
        &mut self,
        handle: u32,
        from: ChannelId,
        transfers: &mut Transfers,
        settling: &mut Settling,
        traffic: &mut Traffic,
        trunk: &mut Trunk,
    ) -> Result<bool, Fault> {
        let was_drained = trunk.output.is_empty();
        let mut drained_bytes = std::mem::take(&mut self.undrained_bytes);
        while self.credit.left > 0 && transfers.can_send() && settling.has_room() && !self.waiting.is_empty() {
            self.deliver_front(handle, transfers, settling, traffic, trunk)?;
        }
        if !was_drained || drained_bytes < WINDOW_RETURN_BYTES {
            self.undrained_bytes += std::mem::take(&mut drained_bytes);
        }
        self.steer_queue(drained_bytes, from, trunk);
        let is_dry = self.waiting.is_empty() && (self.credit.drain == Drain::Dry || self.consumer().is_none());
        if self.credit.drain != Drain::Unasked && (is_dry || self.credit.left == 0) && !transfers.has_backlog() {
            let credit = &mut self.credit;
            credit.delivery_count = credit.delivery_count.wrapping_add(std::mem::take(&mut credit.left));
            credit.drain = Drain::Unasked;
            transfers.put_flow(Some(self.flow(handle, is_dry.then_some(0), true)), &mut trunk.output);
        }
        let owes_window = self.undrained_bytes >= WINDOW_RETURN_BYTES;
        Ok(owes_window || transfers.has_backlog() || self.credit.left > 0 && !self.waiting.is_empty())
    }

    fn steer_queue(&mut self, drained_bytes: usize, from: ChannelId, trunk: &mut Trunk) {
        let (Source::Queue { consumer, .. }, true) = (&self.source, self.is_subscribed) else {
            return self.undrained_bytes = 0;
        };
        let mut tell = |request| trunk.tell(consumer.queue, from, request);
        if drained_bytes > 0 {
            tell(Request::Drained(consumer.id, drained_bytes));
        }
        let (wanted, credit) = (self.credit.left.saturating_sub(self.waiting_count), &mut self.credit);
        if credit.is_recalling || credit.drain == Drain::Dry {
            return;
        }
        if wanted > credit.lent {
            tell(Request::Allow(consumer.id, Allowance::Grant(wanted - std::mem::replace(&mut credit.lent, wanted))));
        }
        let has_window = self.waiting.is_empty() && self.undrained_bytes < WINDOW_RETURN_BYTES;
        let probes = credit.drain == Drain::Wanted && wanted > 0 && has_window;
        if probes || wanted < credit.lent {
            tell(Request::Allow(consumer.id, Allowance::Recall));
            (credit.is_recalling, credit.drain) = (true, if probes { Drain::Probing } else { credit.drain });
        }
    }

    /// As much of the first parcel as credit and window allow.
    fn deliver_front(
        &mut self,
        handle: u32,
        transfers: &mut Transfers,
        settling: &mut Settling,
        traffic: &mut Traffic,
        trunk: &mut Trunk,
    ) -> Result<(), Fault> {
        let Some(parcel) = self.waiting.front_mut() else { return Ok(()) };
        let (name, is_stream) = match &self.source {
            Source::Queue { consumer, is_stream } => (&*consumer.queue_name, *is_stream),
            _ => ("", false),
        };
        let (block, mut head, mut count, mut outcome) = (&parcel.messages.block, Vec::new(), 0, Ok(()));
        let (output_before, weight) = (trunk.output.len(), parcel.weight());
        for (number, item) in parcel.messages.numbered().take(self.credit.left as usize) {
            let (is_first_acquirer, delivery_count) = (!parcel.is_redelivered, parcel.delivery_count);
            let remarks = Remarks {
                is_first_acquirer,
                delivery_count,
                stream_offset: is_stream.then_some(number),
                hides_route: false,
            };
            head.clear();
            let tail = match self.source {
                Source::Management => item,
                _ => block.read(item).in_queue(name).put_amqp_1_0(remarks, &mut head),
            };
            let (size, limit) = ((head.len() + tail.len()) as u64, self.max_bytes);
            if size > limit {
                outcome = Err(Fault::new(
                    SIZE_EXCEEDED,
                    format!("message size ({size} bytes) > maximum message size ({limit} bytes)"),
                ));
            }
            if size > limit || !transfers.can_send() {
                break;
            }
            transfers.send((handle, self.is_presettled), [&head, tail], &block.bytes, &mut trunk.output);
            count += 1;
        }
        trunk.delivery_bytes += trunk.output.len() - output_before;
        let first = parcel.messages.first;
        parcel.messages.skip_to(first + u64::from(count));
        let sent_bytes = weight - parcel.weight();
        if let (Source::Queue { consumer, .. }, 1..) = (&self.source, count) {
            traffic[if self.is_presettled { Counter::DeliveredNoAck } else { Counter::Delivered }] += u64::from(count);
            traffic[Counter::Redelivered] += u64::from(parcel.is_redelivered) * u64::from(count);
            let (source, numbers) = ((consumer.queue, Some(consumer.id)), first..first + u64::from(count));
            settling.delivered(source, numbers, (!self.is_presettled).then_some(transfers.last_tag));
        }
        self.waiting.pop_front_if(|parcel| parcel.messages.block.count == 0);
        (self.waiting_count, self.waiting_bytes) = (self.waiting_count - count, self.waiting_bytes - sent_bytes);
        (self.credit.left, self.credit.delivery_count) =
            (self.credit.left - count, self.credit.delivery_count.wrapping_add(count));
        self.undrained_bytes += sent_bytes;
        outcome
    }
}

impl Session {
    /// Tells the client how a link stands, with the messages that its queue has ready.
    pub(super) fn echo(&mut self, handle: u32, answer: Option<Answer>, trunk: &mut Trunk) -> Step {
        let flow = match self.links.get(&handle).filter(|link| !link.has_failed).map(|link| &link.role) {
            Some(Role::Inbound(inbound)) => inbound.flow(handle),
            Some(Role::Outbound(outbound)) => match (&outbound.source, answer) {
                (Source::Queue { consumer, is_stream: false }, None) => {
                    return self.ask(consumer.queue, Request::Count, trunk);
                }
                (_, Some(Answer::Counted { messages, .. })) => {
                    let available = (messages + u64::from(outbound.waiting_count)).try_into().unwrap_or(u32::MAX);
                    outbound.flow(handle, Some(available), false)
                }
                _ => outbound.flow(handle, None, false),
            },
            _ => return Step::Done,
        };
        self.transfers.put_flow(Some(flow), &mut trunk.output);
        Step::Done
    }
}
