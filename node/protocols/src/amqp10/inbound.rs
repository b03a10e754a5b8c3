//! A link on which the client publishes.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use leveret_broker::message::amqp10::{Datum, Sections, property};
use leveret_broker::message::{BLOCK_BYTES, Message};
use leveret_broker::queue::{ChannelId, Notice};
use leveret_broker::traffic::{Counter, Traffic};
use leveret_broker::{Code, Name, Resource};

use super::Fault;
use super::address::Address;
use super::fault::{DECODE_ERROR, ILLEGAL_STATE, PRECONDITION_FAILED, RESOURCE_DELETED, UNAUTHORIZED};
use super::frame::{ACCEPTED, Performative, REJECTED, RELEASED, put_disposition};
use super::session::{Role, Session, Task};
use super::transfers::{Assembly, Delivery, LinkFlow, Transfers};
use crate::batches::{Batches, Fate, PREFIX_BYTES, push_number};
use crate::trunk::Trunk;
use crate::{Context, ReplyAddress};

/// Counts its unconfirmed messages too, so that a queue that stalls holds up only its own links.
const CREDIT: u32 = 4096;
/// A message's sequence number is its delivery's id, and this if it wants no outcome.
const PRESETTLED: u64 = 1 << 33;

pub enum Target {
    Fixed(Address),
    /// Each message says where it goes.
    Anonymous,
    Management,
}

pub struct Inbound {
    target: Target,
    delivery_count: u32,
    credit: u32,
    pub unconfirmed: u32,
    pub assembly: Assembly,
    item: Vec<u8>,
    pub batches: Batches,
    /// For messages with several destinations: how many have yet to answer, and whether one has refused.
    fanned_out: BTreeMap<u64, (usize, bool)>,
}

/// Why a message is not taken.
enum Failure {
    /// Its address leads nowhere.
    Nowhere(Fault),
    Invalid(Fault),
}

impl<Cause: Into<Fault>> From<Cause> for Failure {
    fn from(cause: Cause) -> Self {
        Self::Invalid(cause.into())
    }
}

fn addressee(sections: &Sections<'_>) -> Result<Address, Failure> {
    let failed = |reason: String| Failure::Nowhere(Fault::new(PRECONDITION_FAILED, reason));
    let to = sections.property(property::TO).text();
    let to =
        String::from_utf8_lossy(to.ok_or_else(|| failed("anonymous terminus requires 'to' address to be set".into()))?);
    Address::current(&to).ok_or_else(|| failed(format!("bad 'to' address string: {to}")))
}

impl Inbound {
    pub fn new(target: Target, delivery_count: u32) -> Self {
        let (assembly, item, batches, fanned_out) = Default::default();
        Self { target, delivery_count, credit: 0, unconfirmed: 0, assembly, item, batches, fanned_out }
    }

    pub fn is_publisher(&self) -> bool {
        !matches!(self.target, Target::Management)
    }

    /// A sender may give up credit by moving its count on.
    pub fn flowed(&mut self, delivery_count: Option<u32>) {
        let given_up = delivery_count.map_or(0, |count| count.wrapping_sub(self.delivery_count));
        if given_up <= self.credit {
            (self.delivery_count, self.credit) = (self.delivery_count.wrapping_add(given_up), self.credit - given_up);
        }
    }

    pub fn flow(&self, handle: u32) -> LinkFlow {
        LinkFlow { handle, delivery_count: self.delivery_count, credit: self.credit, ..LinkFlow::default() }
    }

    /// Returns whether it has reached any queue.
    #[inline]
    fn publish(
        &mut self,
        bytes: &[u8],
        sequence: u64,
        from: ChannelId,
        traffic: &mut Traffic,
        trunk: &mut Trunk,
        cx: &Context<'_>,
    ) -> Result<bool, Failure> {
        let sections = Sections::parse(bytes)?;
        if sections.contents().next().is_none() {
            return Err(Fault::new(DECODE_ERROR, "message has no body").into());
        }
        let user_id = sections.property(property::USER_ID).binary().filter(|name| !name.is_empty());
        trunk.principal.check_user_id(cx.metadata, user_id).map_err(|it| Fault::new(UNAUTHORIZED, it.reason))?;
        let named;
        let address = if let Target::Fixed(address) = &self.target {
            address
        } else {
            named = addressee(&sections)?;
            &named
        };
        let (exchange, routing_key) = match address {
            Address::Queue(name) | Address::AnyQueue(name) => (&b""[..], name.as_bytes()),
            Address::Exchange(name, Some(key)) => (name.as_bytes(), key.as_bytes()),
            Address::Exchange(name, None) => {
                (name.as_bytes(), sections.property(property::SUBJECT).text().unwrap_or_default())
            }
        };
        if routing_key.len() > u8::MAX.into() {
            return Err(Fault::new(PRECONDITION_FAILED, "the subject is too long for a routing key").into());
        }
        self.item.clear();
        self.item.extend_from_slice(&[0; PREFIX_BYTES]);
        let message = Message { exchange, routing_key, body: bytes, is_amqp_1_0: true, ..Message::default() };
        let checked =
            sections.with_envelope(|envelope| envelope.check().inspect(|_| message.put_with(envelope, &mut self.item)));
        let (traits, has_copies) = checked.map_err(|refusal| Failure::Nowhere(refusal.into()))?;
        let route_end = PREFIX_BYTES + 2 + exchange.len() + routing_key.len();
        trunk.route(&mut self.item, route_end, has_copies, cx).map_err(|refusal| match refusal.code {
            Code::NotFound => Failure::Nowhere(refusal.into()),
            _ => refusal.into(),
        })?;
        trunk.usage.sizes.record(bytes.len() as u64);
        let destinations = trunk.count_publish(sequence < PRESETTLED, traffic);
        if destinations == 0 {
            traffic[if sequence < PRESETTLED { Counter::Returned } else { Counter::Dropped }] += 1;
            return match &self.target {
                Target::Fixed(Address::Queue(name) | Address::AnyQueue(name)) => {
                    Err(Failure::Nowhere(deleted(&trunk.vhost, name)))
                }
                _ => Ok(false),
            };
        }
        if destinations > 1 {
            self.fanned_out.insert(sequence, (destinations, false));
        }
        self.unconfirmed += 1;
        self.batches.push(&mut self.item, traits, Some(sequence), from, trunk);
        Ok(true)
    }

    #[inline]
    fn take(
        &mut self,
        delivery: &Delivery<'_>,
        from: ChannelId,
        traffic: &mut Traffic,
        trunk: &mut Trunk,
        cx: &Context<'_>,
    ) -> Result<(), Fault> {
        let Delivery { id, is_settled, message: Some(message) } = delivery else { return Ok(()) };
        let outcome =
            self.publish(message, u64::from(*id) + u64::from(*is_settled) * PRESETTLED, from, traffic, trunk, cx);
        // A large one that has reached no queue must not stay behind, where nothing counts it.
        if self.item.len() > BLOCK_BYTES {
            self.item = Vec::new();
        }
        let mut answer = |outcome, fault: Option<&Fault>| {
            (!is_settled).then(|| put_disposition(trunk.output.open(), from.number, (*id, *id), outcome, fault));
        };
        match outcome {
            Ok(true) => {}
            Ok(false) => answer(RELEASED, None),
            Err(Failure::Nowhere(fault)) if matches!(self.target, Target::Anonymous) && !is_settled => {
                answer(REJECTED, Some(&fault))
            }
            Err(Failure::Nowhere(fault)) => {
                answer(RELEASED, None);
                return Err(fault);
            }
            Err(Failure::Invalid(fault)) => return Err(fault),
        }
        Ok(())
    }

    /// Holds back the messages that other queues have yet to answer for.
    fn conclude(&mut self, fate: Fate) -> Fate {
        if self.fanned_out.is_empty() {
            return fate;
        }
        let mut concluded = Fate { stored: Vec::new(), not_stored: Vec::new() };
        let all = |ranges: Vec<Range<u64>>, is_refused| ranges.into_iter().flatten().map(move |it| (it, is_refused));
        for (sequence, mut is_refused) in all(fate.stored, false).chain(all(fate.not_stored, true)) {
            if let Some((left, was_refused)) = self.fanned_out.remove(&sequence) {
                is_refused |= was_refused;
                if left > 1 {
                    self.fanned_out.insert(sequence, (left - 1, is_refused));
                    continue;
                }
            }
            push_number(if is_refused { &mut concluded.not_stored } else { &mut concluded.stored }, sequence);
        }
        concluded
    }

    pub fn answered(
        &mut self,
        notice: &Notice,
        channel: u16,
        traffic: &mut Traffic,
        trunk: &mut Trunk,
        cx: &Context<'_>,
    ) {
        let Some(fate) = self.batches.answered(notice, trunk, cx.now) else { return };
        let Fate { stored, not_stored } = self.conclude(fate);
        for (ranges, outcome) in [(stored, ACCEPTED), (not_stored, REJECTED)] {
            for Range { start, end } in ranges {
                self.unconfirmed = self.unconfirmed.saturating_sub((end - start) as u32);
                if start < PRESETTLED {
                    traffic[Counter::Confirmed] += u64::from(outcome == ACCEPTED) * (end - start);
                    put_disposition(trunk.output.open(), channel, (start as u32, (end - 1) as u32), outcome, None);
                }
            }
        }
    }

    pub fn flush(&mut self, handle: u32, from: ChannelId, has_failed: bool, transfers: &Transfers, trunk: &mut Trunk) {
        self.batches.send(from, trunk);
        if !has_failed && self.credit + self.unconfirmed <= CREDIT / 2 {
            self.credit = CREDIT - self.unconfirmed;
            transfers.put_flow(Some(self.flow(handle)), &mut trunk.output);
        }
    }
}

pub fn deleted(vhost: &str, queue: &Name) -> Fault {
    Fault::new(RESOURCE_DELETED, format!("{} has been deleted", Resource::queue(vhost, queue)))
}

/// Direct replies go to a queue that is not in the metadata.
pub fn is_requester(queue: &str) -> bool {
    ReplyAddress::decode(queue.as_bytes()).is_some()
}

impl Session {
    #[inline]
    pub(super) fn take_transfer(
        &mut self,
        frame: Performative<'_>,
        trunk: &mut Trunk,
        cx: &Context<'_>,
    ) -> Result<(), Fault> {
        self.transfers.count_received();
        let [handle]: [Datum<'_>; 1] = frame.fields.fields();
        let handle = self.link(handle)?.0;
        let Some(link) = self.links.get_mut(&handle).filter(|link| !link.has_failed) else { return Ok(()) };
        let Role::Inbound(inbound) = &mut link.role else {
            return Err(Fault::new(ILLEGAL_STATE, format!("link {handle} is not one that the client sends on")));
        };
        trunk.partial_bytes -= inbound.assembly.bytes();
        let assembled = inbound.assembly.take(frame.fields, frame.payload, trunk.settings.max_message_bytes);
        trunk.partial_bytes += inbound.assembly.bytes();
        let outcome = match assembled {
            Ok(None) => Ok(()),
            Ok(Some(_)) if inbound.credit == 0 => {
                Err(Fault::new("amqp:link:transfer-limit-exceeded", "the link has no credit"))
            }
            Ok(Some(delivery)) => {
                (inbound.credit, inbound.delivery_count) = (inbound.credit - 1, inbound.delivery_count.wrapping_add(1));
                if inbound.is_publisher() {
                    inbound.take(&delivery, link.id, &mut self.uncounted, trunk, cx)
                } else {
                    let Delivery { id, is_settled, message } = delivery;
                    (!is_settled)
                        .then(|| put_disposition(trunk.output.open(), self.id.number, (id, id), ACCEPTED, None));
                    message
                        .into_iter()
                        .for_each(|request| self.plan(Task::Request(handle, Bytes::from(request.into_owned()))));
                    Ok(())
                }
            }
            Err(fault) => Err(fault),
        };
        outcome.unwrap_or_else(|fault| self.fail_link(handle, fault));
        Ok(())
    }
}
