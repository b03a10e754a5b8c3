//! Moving dead letters back to the queues that they died in. None is lost, and none pushes another message out.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use leveret_broker::Refusal;
use leveret_broker::access::{Permission, Principal};
use leveret_broker::message::{BlockBuilder, Message, Traits, last_death};
use leveret_broker::metadata::{QueueDefinition, QueueId, Vhost};
use leveret_broker::queue::{Answer, Parcel, Request, Settlement, push_range};

use crate::caller::Caller;
use crate::handling::require_no_alarm;
use crate::inspection::{self, Inquiry, Queues};
use crate::shard::Shard;

const MOVED_AT_ONCE: u64 = 256;

#[derive(Clone, Copy, Debug, Default)]
pub struct MovedBack {
    pub moved: u64,
    /// They stay as they were, since they name no queue that has room for them.
    pub skipped: u64,
}

/// The letters for one queue.
struct Batch {
    /// In messages and in bytes.
    room: (u64, u64),
    blocks: BlockBuilder,
    numbers: Vec<u64>,
}

/// The queue that the letter last died in, and the letter as it had come there. A history that a client wrote is no guide.
fn way_back<'a>(vhost: &'a Vhost, item: &[u8]) -> Option<(&'a Arc<QueueDefinition>, Vec<u8>, Traits)> {
    let letter = Some(Message::stored(item)).filter(|letter| letter.has_died)?;
    let properties = letter.parsed_properties();
    let ((queue, exchange, routing_key), (traits, _)) = (last_death(&properties)?, properties.check().ok()?);
    let queue = vhost.queue(str::from_utf8(queue).ok()?).ok().filter(|queue| queue.holds_for.is_none())?;
    Some((queue, Message { exchange, routing_key, ..letter }.encode_with(&properties), traits))
}

/// What the queue takes before it would drop its oldest.
async fn room_in(shard: &Rc<Shard>, queue: &QueueDefinition) -> (u64, u64) {
    let rules = queue.rules();
    let limits = (rules.max_length.unwrap_or(u64::MAX), rules.max_bytes.unwrap_or(u64::MAX));
    if limits == (u64::MAX, u64::MAX) {
        return limits;
    }
    let inquiry = Inquiry { queues: Queues::These(vec![queue.id]), ..Inquiry::default() };
    let replicas =
        inspection::of_cluster(shard.clone(), inquiry).await.into_iter().flat_map(|findings| findings.queues);
    let depth = replicas.max_by_key(|replica| replica.is_leading).map(|it| it.figures.depth).unwrap_or_default();
    (limits.0.saturating_sub(depth.ready), limits.1.saturating_sub(depth.ready_bytes))
}

/// Returns the letters that are now stored elsewhere.
async fn send_back(
    shard: &Rc<Shard>,
    caller: &Caller,
    (vhost, from): (&Vhost, QueueId),
    parcels: &[Parcel],
) -> Result<Settlement, Refusal> {
    let mut batches: BTreeMap<QueueId, Batch> = BTreeMap::new();
    for (number, item) in parcels.iter().flat_map(|parcel| parcel.messages.numbered()) {
        let Some((queue, item, traits)) = way_back(vhost, item).filter(|(queue, ..)| queue.id != from) else {
            continue;
        };
        let mut batch = match batches.remove(&queue.id) {
            Some(batch) => batch,
            None => Batch { room: room_in(shard, queue).await, blocks: BlockBuilder::default(), numbers: Vec::new() },
        };
        let bytes = Message::stored(&item).body.len() as u64;
        if let Some(room) = batch.room.0.checked_sub(1).zip(batch.room.1.checked_sub(bytes)) {
            batch.room = room;
            batch.blocks.push(&item, traits, 0);
            batch.numbers.push(number);
        }
        batches.insert(queue.id, batch);
    }
    batches.retain(|_, batch| !batch.numbers.is_empty());
    let (blocks, numbers): (Vec<_>, Vec<_>) =
        batches.into_iter().map(|(queue, batch)| ((queue, batch.blocks.finish()), (queue, batch.numbers))).unzip();
    let (refused, view, mut settlement) = (caller.store(blocks).await?, shard.view(), Settlement::default());
    // A queue that has been deleted meanwhile confirms what it never kept.
    for ((_, numbers), refused) in numbers.into_iter().zip(refused).filter(|((it, _), _)| view.homes.contains_key(it)) {
        let stored = (0..).zip(numbers).filter(|(at, _)| refused.iter().all(|range| !range.contains(at)));
        stored.for_each(|(_, number)| push_range(&mut settlement.removed, number..number + 1));
    }
    Ok(settlement)
}

/// It looks at no more letters than were there at first, so those that die again at once do not keep it going.
pub async fn move_back(
    shard: Rc<Shard>,
    by: Principal,
    vhost: Vhost,
    queue: QueueId,
    count: u64,
) -> Result<MovedBack, Refusal> {
    by.check_exchange(&vhost, Permission::Write, "")?;
    let (caller, mut outcome) = (Caller::new(&shard), MovedBack::default());
    let Answer::Counted { messages, .. } = caller.ask(queue, Request::Count).await? else { return Ok(outcome) };
    let (mut from, mut left) = (0, count.min(messages));
    while left > 0 {
        let round = async {
            require_no_alarm(&shard)?;
            let parcels = caller.look(queue, from, left.min(MOVED_AT_ONCE), true).await?;
            let settlement = send_back(&shard, &caller, (&vhost, queue), &parcels).await?;
            let seen: u64 = parcels.iter().map(|parcel| u64::from(parcel.messages.block.count)).sum();
            outcome.moved += settlement.count();
            outcome.skipped += seen - settlement.count();
            caller.send(queue, Request::Settle(None, settlement));
            from = parcels.last().map_or(from, |parcel| parcel.messages.numbers().end);
            left = if seen == 0 { 0 } else { left - seen };
            Ok(())
        };
        let round = round.await;
        let put_back = caller.ask(queue, Request::PutBack).await;
        let with_progress =
            |refusal: Refusal| refusal.code.because(format!("{}; {} were moved", refusal.reason, outcome.moved));
        round.and(put_back.map(drop)).map_err(with_progress)?;
    }
    caller.leave(queue, Ok(outcome)).await
}
