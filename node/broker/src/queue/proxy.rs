//! Stands between one shard's channels and a queue whose leader may change or lie on another node.
//!
//! It keeps all that a new leader must be told, so that the channels see only a pause. Its host finds the leader.

use std::collections::{BTreeMap, VecDeque};

use super::{
    Answer, ChannelId, ConsumerId, Consumption, Holdings, Notice, Outbox, Part, Producer, Receipt, Request, Sender,
    Settlement, ToHost,
};
use crate::message::MessageBlock;
use crate::metadata::{QueueId, QueueKind};
use crate::{Numbers, Refusal};

struct Publish {
    serial: u64,
    from: ChannelId,
    receipt: Receipt,
    blocks: Vec<MessageBlock>,
    producer: Option<Box<Producer>>,
}

impl Publish {
    fn mail(&self) -> ToHost {
        let (receipt, blocks) = (Receipt { batch: self.serial, bytes: 0 }, self.blocks.clone());
        let request = match self.producer.clone() {
            Some(producer) => Request::PublishOnce { receipt, blocks, producer },
            None => Request::Publish { receipt, blocks },
        };
        ToHost::Request(self.from, request)
    }
}

fn is_to_leave(ask: &Request) -> bool {
    matches!(ask, Request::Cancel(_) | Request::Detach)
}

/// One channel's business with the queue.
#[derive(Default)]
struct Business {
    consumers: BTreeMap<ConsumerId, Consumption>,
    held: Numbers,
}

pub struct Proxy {
    queue: QueueId,
    kind: QueueKind,
    publishes: VecDeque<Publish>,
    /// How many of them this visit has been given.
    sent: usize,
    channels: BTreeMap<ChannelId, Business>,
    /// The request that each channel waits on.
    asks: BTreeMap<ChannelId, Request>,
    /// With the request that each watches by.
    watchers: BTreeMap<ChannelId, Request>,
    /// Settlements that [`Notice::Settled`] will vouch for, and those made since that was asked for.
    removed: Numbers,
    removed_since: Numbers,
    /// Those among both that are to be dead-lettered.
    rejected: Numbers,
}

/// The methods add to `mail` what the queue must hear. Between visits it may be thrown away.
impl Proxy {
    pub fn new(queue: QueueId, kind: QueueKind) -> Self {
        let (channels, asks, watchers) = Default::default();
        Self {
            queue,
            kind,
            publishes: VecDeque::new(),
            sent: 0,
            channels,
            asks,
            watchers,
            removed: Numbers::new(),
            removed_since: Numbers::new(),
            rejected: Numbers::new(),
        }
    }

    /// Whether the queue owes it a notice.
    pub fn is_waiting(&self) -> bool {
        !(self.publishes.is_empty() && self.asks.is_empty() && self.removed.is_empty())
    }

    pub fn has_asks(&self) -> bool {
        !self.asks.is_empty()
    }

    pub fn has_asks_to_leave(&self) -> bool {
        self.asks.values().any(is_to_leave)
    }

    /// Whether it can be dropped, and nothing be lost.
    pub fn is_idle(&self) -> bool {
        !self.is_waiting() && self.channels.is_empty() && self.watchers.is_empty()
    }

    /// `serial` must be higher than any that this shard has used.
    pub fn request(&mut self, from: ChannelId, request: Request, serial: u64, mail: &mut Vec<ToHost>) {
        match &request {
            Request::Publish { receipt, blocks } => {
                let (receipt, blocks) = (*receipt, blocks.clone());
                return self.publishes.push_back(Publish { serial, from, receipt, blocks, producer: None });
            }
            Request::PublishOnce { receipt, blocks, producer } => {
                let (receipt, blocks, producer) = (*receipt, blocks.clone(), Some(producer.clone()));
                return self.publishes.push_back(Publish { serial, from, receipt, blocks, producer });
            }
            Request::StepDown => {
                if let Some(Request::Enlist(candidacy)) = self.watchers.get_mut(&from) {
                    candidacy.standing.part = Part::Waiting;
                }
            }
            Request::Settle(id, settlement) => self.settle(from, *id, settlement),
            Request::Drained(id, bytes) => {
                self.update(from, *id, |consumer| {
                    consumer.undrained_bytes = consumer.undrained_bytes.saturating_sub(*bytes)
                });
            }
            Request::Allow(id, allowance) => self.update(from, *id, |consumer| consumer.allow(*allowance)),
            Request::WatchDemand | Request::WatchChanges | Request::WatchExistence => {
                _ = self.watchers.insert(from, request.clone())
            }
            Request::Untap => _ = (self.watchers.remove(&from), self.asks.remove(&from)),
            ask => {
                if *ask == Request::Detach {
                    self.channels.remove(&from);
                    self.watchers.remove(&from);
                }
                self.asks.insert(from, ask.clone());
            }
        }
        mail.push(ToHost::Request(from, request));
        self.await_settled(mail);
    }

    pub fn has_unsent(&self) -> bool {
        self.sent < self.publishes.len()
    }

    /// The host takes publishes as the way has room, since one message may be on its way to thousands of queues.
    pub fn next_publish(&mut self) -> Option<ToHost> {
        let mail = self.publishes.get(self.sent)?.mail();
        self.sent += 1;
        Some(mail)
    }

    fn update(&mut self, channel: ChannelId, id: ConsumerId, change: impl FnOnce(&mut Consumption)) {
        self.channels.get_mut(&channel).and_then(|business| business.consumers.get_mut(&id)).map(change);
    }

    fn settle(&mut self, from: ChannelId, id: Option<ConsumerId>, settlement: &Settlement) {
        if let Some(id) = id {
            self.update(from, id, |consumer| {
                consumer.unsettled = consumer.unsettled.saturating_sub(settlement.count())
            });
        }
        let Some(business) = self.channels.get_mut(&from).filter(|_| self.kind != QueueKind::Stream) else { return };
        for numbers in settlement.all() {
            business.held.remove_range(numbers.clone());
        }
        for numbers in settlement.removed.iter().chain(&settlement.rejected) {
            self.removed_since.insert_range(numbers.clone());
        }
        settlement.rejected.iter().for_each(|numbers| _ = self.rejected.insert_range(numbers.clone()));
        self.drop_if_done(from);
    }

    fn drop_if_done(&mut self, channel: ChannelId) {
        if self.channels.get(&channel).is_some_and(|business| business.consumers.is_empty() && business.held.is_empty())
        {
            self.channels.remove(&channel);
        }
    }

    fn remove_consumer(&mut self, channel: ChannelId, id: ConsumerId) {
        self.channels.entry(channel).and_modify(|business| _ = business.consumers.remove(&id));
        self.drop_if_done(channel);
    }

    fn await_settled(&mut self, mail: &mut Vec<ToHost>) {
        if self.removed.is_empty() && !self.removed_since.is_empty() {
            self.removed = std::mem::take(&mut self.removed_since);
            mail.push(ToHost::Request(ChannelId::default(), Request::AwaitSettled));
        }
    }

    /// For notices of the current visit only.
    pub fn notify(&mut self, to: ChannelId, notice: Notice, outbox: &mut Outbox, mail: &mut Vec<ToHost>) {
        match &notice {
            Notice::Stored(receipt) | Notice::Full(receipt, _) => {
                while let Some(publish) = self.publishes.pop_front_if(|publish| publish.serial <= receipt.batch) {
                    self.sent = self.sent.saturating_sub(1);
                    outbox.push(match &notice {
                        Notice::Full(_, refused) if publish.serial == receipt.batch => {
                            mail.push(ToHost::Request(ChannelId::default(), Request::Heard(publish.serial)));
                            (publish.from, Notice::Full(publish.receipt, refused.clone()))
                        }
                        _ => (publish.from, Notice::Stored(publish.receipt)),
                    });
                }
                return;
            }
            Notice::Settled => {
                self.rejected -= std::mem::take(&mut self.removed);
                return self.await_settled(mail);
            }
            Notice::NotStored(_) => return,
            Notice::Severed(_) => {
                self.channels.entry(to).and_modify(|business| business.held.clear());
                self.drop_if_done(to);
            }
            Notice::Deliveries(id, parcels) => {
                let Some(Business { consumers, held }) = self.channels.get_mut(&to) else { return };
                let Some(consumer) = consumers.get_mut(id) else { return };
                for parcel in parcels {
                    consumer.received(parcel);
                    if self.kind != QueueKind::Stream {
                        held.insert_range(parcel.messages.numbers());
                    }
                }
            }
            Notice::Hungry(_) | Notice::Reply(_) | Notice::Demand(_) | Notice::News | Notice::LastBatch(_) => {}
            Notice::Standing(standing) => {
                if let Some(Request::Enlist(candidacy)) = self.watchers.get_mut(&to) {
                    candidacy.standing = *standing;
                }
            }
            Notice::Recalled(id) => {
                self.update(to, *id, |consumer| (consumer.allowance, consumer.is_being_recalled) = (Some(0), false));
            }
            Notice::Cancelled(id) => self.remove_consumer(to, *id),
            Notice::Answer(answer) => match (self.asks.remove(&to), answer) {
                (None, _) => return,
                (Some(Request::Consume(subscription)), Answer::Subscribed(rank)) => {
                    self.channels
                        .entry(to)
                        .or_default()
                        .consumers
                        .insert(subscription.id, Consumption::new(subscription, *rank));
                }
                (Some(enlist @ Request::Enlist(_)), Answer::Done) => _ = self.watchers.insert(to, enlist),
                (Some(Request::Cancel(id)), _) => self.remove_consumer(to, id),
                (Some(Request::Get), Answer::Got { parcel, .. }) => {
                    self.channels.entry(to).or_default().held.insert_range(parcel.messages.numbers());
                }
                _ => {}
            },
        }
        outbox.push((to, notice));
    }

    /// Begins a visit: says what the channels have, and sends again all that has had no answer.
    pub fn begin(&mut self, sender: Sender, serial: u64, mail: &mut Vec<ToHost>) {
        self.removed_since |= std::mem::take(&mut self.removed);
        let (removed, rejected) = (&self.removed_since - &self.rejected, self.rejected.clone());
        let mut holdings = Holdings { removed, rejected, ..Holdings::default() };
        for (channel, business) in &self.channels {
            holdings.consumers.extend(business.consumers.values().map(|consumer| (*channel, consumer.clone())));
            holdings.held.push((*channel, business.held.clone()));
        }
        mail.push(ToHost::Begin { sender, serial, holdings });
        self.await_settled(mail);
        self.sent = 0;
        mail.extend(self.asks.iter().map(|(from, ask)| ToHost::Request(*from, ask.clone())));
        mail.extend(self.watchers.iter().map(|(from, watch)| ToHost::Request(*from, watch.clone())));
    }

    /// Between visits nothing is on its way, so a channel can have its allowance back for other queues.
    pub fn end_recalls(&mut self, outbox: &mut Outbox) {
        for (channel, business) in &mut self.channels {
            for (id, consumer) in business.consumers.iter_mut().filter(|(_, consumer)| consumer.is_being_recalled) {
                (consumer.allowance, consumer.is_being_recalled) = (Some(0), false);
                outbox.push((*channel, Notice::Recalled(*id)));
            }
        }
    }

    /// Between visits: lets cancels and closes finish, and gives the other asks `answer` if there is one.
    pub fn end_asks(&mut self, answer: Option<Answer>, outbox: &mut Outbox) {
        for (from, ask) in self.asks.clone() {
            let answer = if is_to_leave(&ask) { Some(Answer::Done) } else { answer.clone() };
            answer.into_iter().for_each(|answer| self.notify(from, Notice::Answer(answer), outbox, &mut Vec::new()));
        }
    }

    /// The queue's node has restarted or is out of reach, so nothing that it was sent or has sent holds any more.
    pub fn sever(&mut self, outbox: &mut Outbox) {
        outbox.extend(self.publishes.drain(..).map(|publish| (publish.from, Notice::NotStored(publish.receipt))));
        for (channel, business) in std::mem::take(&mut self.channels) {
            outbox.push((channel, Notice::Severed(self.queue)));
            outbox.extend(business.consumers.into_keys().map(|id| (channel, Notice::Cancelled(id))));
        }
        outbox.extend(
            std::mem::take(&mut self.watchers).into_keys().map(|channel| (channel, Notice::Severed(self.queue))),
        );
        (self.removed, self.removed_since, self.rejected) = Default::default();
    }

    pub fn give_up(&mut self, refusal: Refusal, outbox: &mut Outbox) {
        self.end_asks(Some(Answer::Refused(refusal)), outbox);
        self.sever(outbox);
    }

    /// Says what the queue would have said at its deletion.
    pub fn deleted(&mut self, outbox: &mut Outbox) {
        outbox.extend(self.publishes.drain(..).map(|publish| (publish.from, Notice::Stored(publish.receipt))));
        self.end_asks(Some(Answer::Gone), outbox);
        self.sever(outbox);
    }
}
