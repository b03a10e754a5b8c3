//! A channel with no client behind it, through which the node itself talks to queues.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::time::Duration;

use leveret_broker::message::MessageBlock;
use leveret_broker::metadata::QueueId;
use leveret_broker::queue::{Answer, ChannelId, DIRECT, Notice, Parcel, Receipt, Request};
use leveret_broker::{Code, Refusal};
use leveret_engine::seam::{self, channel::Inbox};

use crate::shard::Shard;

/// Longer than a proxy waits, whose refusal says more.
const PATIENCE: Duration = Duration::from_secs(35);
/// A get or a browse takes no more messages once it has this much.
const MAX_TAKEN_BYTES: usize = 16 << 20;

/// One message each, with how many were ready behind it.
pub type Taken = Vec<(Parcel, u64)>;
/// By the connection number of each.
pub type Callers = RefCell<BTreeMap<u64, Rc<Inbox<Notice>>>>;

pub struct Caller {
    shard: Weak<Shard>,
    id: ChannelId,
    inbox: Rc<Inbox<Notice>>,
}

/// Copies it out of the block that it was cut from, and returns its weight.
fn unpin(parcel: &mut Parcel) -> usize {
    parcel.messages.block.bytes = parcel.messages.block.bytes.to_vec().into();
    parcel.weight()
}

fn gone() -> Refusal {
    Code::NotFound.because("the queue has just been deleted")
}

impl Caller {
    pub fn new(shard: &Rc<Shard>) -> Self {
        Self::numbered(shard, shard.spare_connection_id())
    }

    /// A queue takes it for the same channel as an earlier one with that number.
    pub fn numbered(shard: &Rc<Shard>, connection: u64) -> Self {
        let (id, inbox) = (ChannelId { visit: DIRECT, connection, number: 1, incarnation: 0 }, Rc::default());
        shard.callers.borrow_mut().insert(connection, Rc::clone(&inbox));
        Self { shard: Rc::downgrade(shard), id, inbox }
    }

    pub fn send(&self, queue: QueueId, request: Request) {
        if let Some(shard) = self.shard.upgrade() {
            shard.send_to_queue(&shard.view(), queue, self.id, request);
            shard.post();
        }
    }

    pub fn nudge(&self) {
        self.inbox.push(Notice::News);
    }

    pub async fn next(&self) -> Notice {
        self.inbox.next().await
    }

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

    pub async fn take(&self, queue: QueueId, count: u64) -> Result<Taken, Refusal> {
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

impl Drop for Caller {
    fn drop(&mut self) {
        self.shard.upgrade().inspect(|shard| _ = shard.callers.borrow_mut().remove(&self.id.connection));
    }
}
