//! What an operator does to a queue's messages by hand, through the same requests as a channel.

use std::rc::Rc;
use std::time::Duration;

use leveret_broker::access::{Permission, Principal};
use leveret_broker::message::{Message, MessageBlock};
use leveret_broker::metadata::{Journey, QueueId, Vhost};
use leveret_broker::queue::{Answer, Notice, Parcel, Receipt, Request, Settlement, push_range};
use leveret_broker::traffic::Counter;
use leveret_broker::{Code, Name, Refusal};
use leveret_engine::seam;
use leveret_protocols::{Protocol, Usage};

use crate::caller::Caller;
use crate::shard::Shard;

/// Longer than a proxy waits, whose refusal says more.
const PATIENCE: Duration = Duration::from_secs(35);
/// A get or a browse takes no more messages once it has this much.
const MAX_TAKEN_BYTES: usize = 16 << 20;

const HEADER_FRAMING_BYTES: usize = 20;

/// What becomes of the messages of a get.
#[derive(Clone, Copy, Debug)]
pub enum Afterwards {
    Remove,
    Requeue,
    Reject,
}

/// One message each, with how many were ready behind it.
pub type Taken = Vec<(Parcel, u64)>;
/// With the number of the next ready message, if there is one.
pub type Browsed = (Vec<Parcel>, Option<u64>);

/// Copies it out of the block that it was cut from, and returns its weight.
fn unpin(parcel: &mut Parcel) -> usize {
    parcel.messages.block.bytes = parcel.messages.block.bytes.to_vec().into();
    parcel.weight()
}

fn gone() -> Refusal {
    Code::NotFound.because("the queue has just been deleted")
}

impl Caller {
    async fn hear(&self) -> Result<Notice, Refusal> {
        let late = || Code::InternalError.because("the queue does not answer; what was asked may yet take effect");
        seam::timeout_at(seam::now() + PATIENCE, self.next()).await.ok_or_else(late)
    }

    pub async fn ask(&self, queue: QueueId, request: Request) -> Result<Answer, Refusal> {
        self.send(queue, request);
        loop {
            match self.hear().await? {
                Notice::Answer(Answer::Refused(refusal)) => return Err(refusal),
                Notice::Answer(Answer::Gone) => return Err(gone()),
                Notice::Answer(answer) => return Ok(answer),
                Notice::Severed(_) => return Err(Code::InternalError.because("the queue's node went out of reach")),
                _ => {}
            }
        }
    }

    /// For each batch, the positions of the messages that its queue did not take.
    pub async fn store(
        &self,
        batches: Vec<(QueueId, Vec<MessageBlock>)>,
    ) -> Result<Vec<Vec<std::ops::Range<u64>>>, Refusal> {
        let (mut refused, mut awaited) = (vec![Vec::new(); batches.len()], batches.len());
        for (batch, (queue, blocks)) in (0..).zip(batches) {
            self.send(queue, Request::Publish { receipt: Receipt { batch, bytes: 0 }, blocks });
        }
        while awaited > 0 {
            match self.hear().await? {
                Notice::Stored(_) => {}
                Notice::Full(receipt, positions) => refused[receipt.batch as usize] = positions,
                Notice::NotStored(receipt) => refused[receipt.batch as usize].push(0..u64::MAX),
                _ => continue,
            }
            awaited -= 1;
        }
        Ok(refused)
    }

    async fn take(&self, queue: QueueId, count: u64) -> Result<Taken, Refusal> {
        let (mut taken, mut bytes) = (Taken::new(), 0);
        while (taken.len() as u64) < count
            && bytes < MAX_TAKEN_BYTES
            && let Answer::Got { mut parcel, remaining } = self.ask(queue, Request::Get).await?
        {
            bytes += unpin(&mut parcel);
            taken.push((parcel, remaining));
        }
        Ok(taken)
    }

    pub async fn look(
        &self,
        queue: QueueId,
        mut from: u64,
        mut count: u64,
        borrows: bool,
    ) -> Result<Vec<Parcel>, Refusal> {
        let (mut parcels, mut bytes) = (Vec::new(), 0);
        while count > 0
            && bytes < MAX_TAKEN_BYTES
            && let Answer::Browsed(Some(mut parcel)) = self.ask(queue, Request::Browse { from, count, borrows }).await?
        {
            (from, bytes) = (parcel.messages.numbers().end, bytes + unpin(&mut parcel));
            count = count.saturating_sub(parcel.messages.block.count.into());
            parcels.push(parcel);
        }
        Ok(parcels)
    }

    /// Whatever `outcome` is, what the caller still holds goes back; and its settlements are on disk on return.
    pub async fn leave<T>(&self, queue: QueueId, outcome: Result<T, Refusal>) -> Result<T, Refusal> {
        let left = self.ask(queue, Request::Detach).await;
        outcome.and_then(|outcome| left.map(|_| outcome))
    }
}

/// Returns whether it reached any queue, once all of them have stored it.
pub async fn publish(shard: Rc<Shard>, by: Principal, vhost: Vhost, item: Vec<u8>) -> Result<bool, Refusal> {
    if let Some(alarm) = shard.alarms.in_force.get() {
        return Err(Code::ResourceError.because(format!("publishers are blocked: {}", alarm.reason())));
    }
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
