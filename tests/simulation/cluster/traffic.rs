//! Publishers and consumers on any node, and the account that holds a queue to its guarantees.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{Either, select};
use leveret_engine::seam::{self, Instant, channel::Waiters};
use leveret_protocols::amqp091::method::Method;
use leveret_tests::{Client, Delivery, Ended, Incoming, SimCluster, random_below};

use super::pause_up_to;

const WINDOW: usize = 12;
const SILENCE: Duration = Duration::from_secs(3);

/// The channel that published it, and its place among that channel's messages.
type Id = (u32, u32);

#[derive(Default)]
struct Account {
    /// How many each channel has sent.
    sent: Vec<u32>,
    confirmed: BTreeSet<Id>,
    acked: BTreeSet<Id>,
    seen_as_new: BTreeSet<Id>,
    by_offset: BTreeMap<i64, Id>,
    offsets: BTreeMap<Id, i64>,
}

#[derive(Default)]
pub struct Traffic {
    pub name: &'static str,
    pub kind: &'static str,
    /// Its only copy has been damaged or wiped.
    pub may_have_lost: Cell<bool>,
    pub should_end: Cell<bool>,
    rushes: Cell<u64>,
    rushed: Waiters,
    account: RefCell<Account>,
}

impl Traffic {
    pub fn new(name: &'static str, kind: &'static str) -> Rc<Self> {
        Rc::new(Self { name, kind, ..Self::default() })
    }

    pub fn confirmed(&self) -> usize {
        self.account.borrow().confirmed.len()
    }

    fn body(&self, (channel, place): Id) -> Vec<u8> {
        let mixed = (u64::from(channel) << 32 | u64::from(place)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let filler = (0..(mixed >> 40) % 1500).map(|at| (mixed.wrapping_mul(at + 1) >> 48) as u8);
        channel.to_be_bytes().into_iter().chain(place.to_be_bytes()).chain(self.name.bytes()).chain(filler).collect()
    }

    /// Clients of a node that lives are turned away only from a classic queue, or after a long time with no majority.
    fn check_ending(&self, ended: Result<(), Ended>) {
        match ended {
            Ok(()) | Err(Ended::HungUp | Ended::Closed(320, _)) => {}
            Err(Ended::Closed(404, text)) if self.kind == "classic" && text.contains("home node") => {}
            Err(Ended::Closed(541, text)) if text.contains("majority") => {}
            Err(ended) => panic!("{}: a client was told {ended:?}", self.name),
        }
    }

    /// Connects again whenever it must. Returns once it should end and has heard of all that it sent.
    pub async fn keep_publishing(&self, cluster: &SimCluster, node: usize) {
        while !self.should_end.get() {
            self.check_ending(async { self.publish(cluster.connect(node).await?).await }.await);
            pause_up_to(300).await;
        }
    }

    async fn publish(&self, mut client: Client) -> Result<(), Ended> {
        // A publish to a queue that this node has not heard of yet would be confirmed as unroutable.
        client.declare(self.name, None).await?;
        let channel = self.account.borrow().sent.len() as u32;
        self.account.borrow_mut().sent.push(0);
        let (mut unconfirmed, mut sent, mut next_at) = (BTreeSet::new(), 0, seam::now());
        while !self.should_end.get() || !unconfirmed.is_empty() {
            let may_send = unconfirmed.len() < WINDOW && !self.should_end.get();
            let wake_at = if may_send { next_at } else { seam::now() + SILENCE };
            match self.next_unless_rushed(&mut client, wake_at).await? {
                None if may_send => {
                    sent += 1;
                    self.account.borrow_mut().sent[channel as usize] = sent;
                    unconfirmed.insert(sent);
                    client.publish(self.name, &self.body((channel, sent)), true).await?;
                    let pause = if random_below(3) == 0 { random_below(5_000_000) } else { random_below(1000) };
                    next_at = seam::now() + Duration::from_micros(pause as u64);
                }
                Some(Incoming::Confirm { tag, multiple }) => {
                    let tag = tag as u32;
                    assert!(unconfirmed.contains(&tag), "{}: confirm {tag} was not due", self.name);
                    let confirmed = unconfirmed.extract_if(if multiple { 0 } else { tag }..=tag, |_| true);
                    self.account.borrow_mut().confirmed.extend(confirmed.map(|place| (channel, place)));
                }
                Some(Incoming::NotStored { tag }) => {
                    assert!(self.kind == "classic" && unconfirmed.remove(&(tag as u32)), "{}: nack {tag}", self.name);
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Has every publisher send a burst now.
    pub fn rush(&self) {
        self.rushes.update(|rushes| rushes + 1);
        self.rushed.wake();
    }

    async fn next_unless_rushed(&self, client: &mut Client, until: Instant) -> Result<Option<Incoming>, Ended> {
        let rushes = self.rushes.get();
        let rush = self.rushed.until(|| (self.rushes.get() != rushes).then_some(()));
        match seam::timeout_at(until, select(pin!(client.next()), pin!(rush))).await {
            Some(Either::Left((incoming, _))) => incoming.map(Some),
            _ => Ok(None),
        }
    }

    pub async fn keep_consuming(&self, cluster: &SimCluster, node: usize) {
        while !self.should_end.get() {
            self.check_ending(async { self.consume(cluster.connect(node).await?, false).await.map(drop) }.await);
            pause_up_to(1000).await;
        }
    }

    /// Returns what came, in order. Unless it `drains`, it also holds messages back, requeues, and may stop early.
    async fn consume(&self, mut client: Client, drains: bool) -> Result<Vec<Id>, Ended> {
        client.consume(self.name, 20, self.kind == "stream").await?;
        let (mut taken, mut held, mut last_new, mut next_offset) = (Vec::new(), Vec::new(), BTreeMap::new(), 0);
        while drains || !self.should_end.get() && (self.kind == "stream" || random_below(200) > 0) {
            match seam::timeout_at(seam::now() + SILENCE, client.next()).await.transpose()? {
                Some(Incoming::Delivery(delivery)) => {
                    let id @ (channel, place) = self.receive(&delivery);
                    if !delivery.is_redelivered {
                        let last = last_new.insert(channel, place);
                        assert!(last < Some(place), "{}: {id:?} came after {last:?}", self.name);
                    }
                    if let Some(offset) = delivery.stream_offset() {
                        assert_eq!(
                            std::mem::replace(&mut next_offset, offset + 1),
                            offset,
                            "{}: a reader skipped",
                            self.name
                        );
                    }
                    taken.push(id);
                    held.push(delivery.tag);
                }
                Some(Incoming::Cancelled) => {
                    assert_eq!(self.kind, "classic", "{}: a consumer was cancelled", self.name);
                    break;
                }
                None if drains => break,
                _ => {}
            }
            while held.len() > if drains { 0 } else { random_below(8) } {
                let tag = held.swap_remove(random_below(held.len()));
                let requeues = !drains && self.kind != "stream" && random_below(10) == 0;
                let (reject, ack) =
                    (Method::BasicReject { tag, requeue: true }, Method::BasicAck { tag, multiple: false });
                client.send(if requeues { reject } else { ack }).await?;
                self.account.borrow_mut().acked.extend((!requeues).then_some(taken[tag as usize - 1]));
            }
        }
        client.close_channel().await.map(|()| taken)
    }

    fn receive(&self, delivery: &Delivery) -> Id {
        let (mut account, name) = (self.account.borrow_mut(), self.name);
        let number = |at: usize| u32::from_be_bytes(delivery.body[at..at + 4].try_into().unwrap());
        let id = (number(0), number(4));
        let was_sent = account.sent.get(id.0 as usize).is_some_and(|sent| (1..=*sent).contains(&id.1));
        assert!(was_sent && delivery.body == self.body(id), "{name}: {id:?} was invented or altered");
        if let Some(offset) = delivery.stream_offset() {
            assert_eq!(*account.offsets.entry(id).or_insert(offset), offset, "{name}: {id:?} was stored twice");
            assert_eq!(*account.by_offset.entry(offset).or_insert(id), id, "{name}: offset {offset} changed");
        } else if !delivery.is_redelivered && !self.may_have_lost.get() {
            assert!(
                account.seen_as_new.insert(id),
                "{name}: {id:?} was stored twice, or came again and did not say so"
            );
        }
        id
    }

    /// For when a link has moved its messages to another queue, each at least once.
    pub async fn audit_copies(&self, mut client: Client, queue: &str) {
        let mut missing: BTreeSet<Vec<u8>> = self.account.borrow().confirmed.iter().map(|id| self.body(*id)).collect();
        assert!(!missing.is_empty(), "{}: nothing was confirmed", self.name);
        client.consume(queue, 0, false).await.unwrap();
        while let Some(incoming) = seam::timeout_at(seam::now() + SILENCE, client.next()).await {
            if let Incoming::Delivery(Delivery { tag, body, .. }) = incoming.unwrap() {
                missing.remove(&body);
                client.send(Method::BasicAck { tag, multiple: false }).await.unwrap();
            }
        }
        assert!(missing.is_empty(), "{} confirmed messages never reached {queue}", missing.len());
    }

    /// Drains the queue: every confirmed message has now been acknowledged, and what was left was there once, in order.
    pub async fn audit(&self, client: Client) {
        if self.kind == "stream" {
            self.account.borrow_mut().acked.clear();
        }
        let (left, mut last) = (self.consume(client, true).await.unwrap(), BTreeMap::new());
        for id @ (channel, place) in left {
            assert!(
                last.insert(channel, place) < Some(place),
                "{}: {id:?} was stored twice or out of order",
                self.name
            );
        }
        let account = self.account.borrow();
        let lost: Vec<&Id> = account.confirmed.difference(&account.acked).collect();
        assert!(lost.is_empty() || self.may_have_lost.get(), "{}: confirmed and lost: {lost:?}", self.name);
    }
}
