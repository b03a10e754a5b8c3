//! What an operator does to a queue's messages by hand, through the same requests as a channel.

use std::rc::Rc;

use leveret_broker::access::{Permission, Principal};
use leveret_broker::message::{Message, MessageBlock};
use leveret_broker::metadata::{Journey, QueueId, Vhost};
use leveret_broker::queue::{Parcel, Request, Settlement, push_range};
use leveret_broker::traffic::Counter;
use leveret_broker::{Code, Name, Refusal};
use leveret_protocols::{Protocol, Usage};

use crate::caller::{Caller, Taken};
use crate::shard::Shard;

const HEADER_FRAMING_BYTES: usize = 20;

/// What becomes of the messages of a get.
#[derive(Clone, Copy, Debug)]
pub enum Afterwards {
    Remove,
    Requeue,
    Reject,
}

/// With the number of the next ready message, if there is one.
pub type Browsed = (Vec<Parcel>, Option<u64>);

pub fn require_no_alarm(shard: &Shard) -> Result<(), Refusal> {
    match shard.alarms.in_force.get() {
        Some(alarm) => Err(Code::ResourceError.because(format!("publishers are blocked: {}", alarm.reason()))),
        None => Ok(()),
    }
}

/// Returns whether it reached any queue, once all of them have stored it.
pub async fn publish(shard: Rc<Shard>, by: Principal, vhost: Vhost, item: Vec<u8>) -> Result<bool, Refusal> {
    require_no_alarm(&shard)?;
    let (message, limit, mut queues) = (Message::stored(&item), shard.node.amqp.max_message_bytes, Vec::new());
    if message.body.len() > limit {
        let reason = format!("message size {} is larger than configured max size {limit}", message.body.len());
        return Err(Code::PreconditionFailed.because(reason));
    }
    let frame_max = shard.node.amqp.frame_max as usize;
    if message.properties.len() + HEADER_FRAMING_BYTES > frame_max {
        return Err(
            Code::PreconditionFailed.because(format!("the properties do not fit into a frame of {frame_max} bytes"))
        );
    }
    let (properties, exchange) = (message.parsed_properties(), Name::from(String::from_utf8_lossy(message.exchange)));
    by.check_exchange(&vhost, Permission::Write, &exchange)?;
    by.check_user_id(&shard.view().metadata, properties.user_id)?;
    let (traits, has_copies) = properties.check()?;
    Journey::new(&vhost, shard.origin(), message).with_copies().route(&by, &mut queues)?;
    let block = match has_copies && !vhost.routes_later(&queues) {
        true => MessageBlock::of_one(&message.without_blind_copies(), traits),
        false => MessageBlock::of_one(&item, traits),
    };

    let mut usage = Usage::default();
    usage.count_publish(&exchange, queues.len());
    usage.traffic = usage.by_exchange[0].1;
    usage.traffic[Counter::Returned] = queues.is_empty().into();
    shard.tally.borrow_mut().take(Protocol::Amqp091, Some(&vhost.name), &mut usage, shard.clock_ms());
    let refused = Caller::new(&shard).store(queues.iter().map(|queue| (*queue, vec![block.clone()])).collect()).await?;
    if refused.iter().any(|positions| !positions.is_empty()) {
        return Err(Code::PreconditionFailed.because("a queue has not taken the message: it is full, or out of reach"));
    }
    Ok(!queues.is_empty())
}

pub async fn get(shard: Rc<Shard>, queue: QueueId, count: u64, afterwards: Afterwards) -> Result<Taken, Refusal> {
    let caller = Caller::new(&shard);
    let taken = caller.take(queue, count).await;
    let mut settlement = Settlement::default();
    let ranges = match afterwards {
        Afterwards::Remove => &mut settlement.removed,
        Afterwards::Requeue => &mut settlement.declined,
        Afterwards::Reject => &mut settlement.rejected,
    };
    taken.iter().flatten().for_each(|(parcel, _)| push_range(ranges, parcel.messages.numbers()));
    caller.send(queue, Request::Settle(None, settlement));
    caller.leave(queue, taken).await
}

pub async fn browse(shard: Rc<Shard>, queue: QueueId, from: u64, count: u64) -> Result<Browsed, Refusal> {
    let caller = Caller::new(&shard);
    let parcels = caller.look(queue, from, count, false).await?;
    let end = parcels.last().map_or(from, |parcel| parcel.messages.numbers().end);
    let next = caller.look(queue, end, 1, false).await?.pop().map(|parcel| parcel.messages.first);
    Ok((parcels, next))
}
