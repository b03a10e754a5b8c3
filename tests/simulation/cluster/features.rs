//! Expiry, limits, priorities, delays and dead-lettering under faults of every kind.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::panic::catch_unwind;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{join, join_all, join3};
use leveret_broker::message::{Properties, TableBuilder, Value};
use leveret_engine::seam;
use leveret_protocols::amqp091::method::Method;
use leveret_tests::{Client, Delivery, Ended, Incoming, SimCluster, Simulation, random_below, simulate};

use super::faults::Faults;
use super::pause_up_to;
use crate::{pass_seconds, seeds};

const NODES: usize = 3;
const CHAOS: Duration = Duration::from_secs(8);
const RECOVERY_PATIENCE: Duration = Duration::from_secs(120);
const SILENCE: Duration = Duration::from_secs(3);
/// For every delay and lifetime.
const LONGEST_MS: usize = 6000;
const LIMIT: usize = 25;
const DELIVERY_LIMIT: i64 = 2;
const RING_TTL_MS: u64 = 1500;

/// Is consumed, retries with back-off, and has a delivery limit.
const WORK: &str = "work";
/// Drops its head, and lets nothing live long. No client reads it.
const RING: &str = "ring";
/// Refuses publishes, and is read only in the end.
const FULL: &str = "full";
/// A classic queue with priorities, read only in the end.
const RANKED: &str = "ranked";
/// A delayed-message exchange.
const LATER: &str = "later";
/// Where dead letters go, and the messages of that exchange.
const ARCHIVE: &str = "archive";

#[derive(Clone, Debug, Default)]
struct Note {
    to: &'static str,
    priority: u8,
    ttl_ms: Option<u64>,
    /// When it was sent, unless it is delayed.
    due_ms: u64,
    is_confirmed: bool,
    is_refused: bool,
    is_acked: bool,
    is_rejected: bool,
    has_come_as_new: bool,
}

struct Trial {
    cluster: Rc<SimCluster>,
    /// A message's body is its place here.
    notes: RefCell<Vec<Note>>,
    is_over: Cell<bool>,
}

fn table(fields: &[(&str, Value<'_>)]) -> TableBuilder {
    fields.iter().fold(TableBuilder::default(), |table, (name, value)| table.with(name, *value))
}

async fn declare_all(mut client: Client) -> Result<(), Ended> {
    let (text, number) = (|text: &'static str| Value::Text(text.as_bytes()), Value::Integer);
    let to_archive = [("x-dead-letter-exchange", text("")), ("x-dead-letter-routing-key", text(ARCHIVE))];
    let limit = ("x-max-length", number(LIMIT as i64));
    let work = [
        ("x-dead-letter-strategy", text("at-least-once")),
        ("x-delivery-limit", number(DELIVERY_LIMIT)),
        ("x-delayed-retry-type", text("failed")),
        ("x-delayed-retry-min", number(200)),
    ];
    let ring = [limit, ("x-max-length-bytes", number(80)), ("x-message-ttl", number(RING_TTL_MS as i64))];
    for (name, kind, arguments) in [
        (ARCHIVE, "quorum", Vec::new()),
        (WORK, "quorum", [&work[..], &to_archive].concat()),
        (RING, "quorum", [&ring[..], &to_archive].concat()),
        (FULL, "quorum", vec![limit, ("x-overflow", text("reject-publish"))]),
        (RANKED, "classic", vec![("x-max-priority", number(9))]),
    ] {
        client.declare_with(name, Some(kind), table(&arguments)).await?;
    }
    let (exchange, arguments) = (LATER.as_bytes(), table(&[("x-delayed-type", text("fanout"))]));
    let (ticket, no_wait, arguments) = (0, false, arguments.table());
    let (kind, passive, durable, auto_delete, internal) = (b"x-delayed-message", false, true, false, false);
    let declare =
        Method::ExchangeDeclare { ticket, exchange, kind, passive, durable, auto_delete, internal, no_wait, arguments };
    client.call(declare).await?;
    let (queue, arguments) = (ARCHIVE.as_bytes(), Default::default());
    client.call(Method::QueueBind { ticket, queue, exchange, key: b"", no_wait, arguments }).await.map(drop)
}

impl Trial {
    async fn keep_at(&self, node: usize, work: impl AsyncFn(Client) -> Result<(), Ended>) {
        while !self.is_over.get() {
            match async { work(self.cluster.connect(node).await?).await }.await {
                Ok(()) | Err(Ended::HungUp | Ended::Closed(320 | 541, _)) => pause_up_to(300).await,
                Err(ended) => panic!("a client was told {ended:?}"),
            }
        }
    }

    async fn send_one(&self, client: &mut Client) -> Result<usize, Ended> {
        let (to, now_ms) = ([WORK, WORK, WORK, RING, FULL, RANKED, LATER][random_below(7)], seam::wall_clock_ms());
        let sometimes =
            |is_allowed: bool| (is_allowed && random_below(3) == 0).then(|| random_below(LONGEST_MS) as u64);
        let (delay_ms, ttl_ms) = (sometimes(to != FULL && to != RANKED), sometimes(to == WORK));
        let (priority, due_ms) = (random_below(10) as u8, now_ms + delay_ms.unwrap_or(0));
        let id = self.notes.borrow().len();
        self.notes.borrow_mut().push(Note { to, priority, ttl_ms, due_ms, ..Note::default() });
        let (header, value) = if to == LATER { ("x-delay", due_ms - now_ms) } else { ("x-opt-delivery-time", due_ms) };
        let (headers, ttl) = (table(&[(header, Value::Integer(value as i64))]), ttl_ms.map(|ms| ms.to_string()));
        let properties = Properties {
            headers: delay_ms.map(|_| headers.table()),
            delivery_mode: Some(2),
            priority: Some(priority),
            expiration: ttl.as_deref().map(str::as_bytes),
            ..Properties::default()
        };
        client.publish_with(if to == LATER { to } else { "" }, to, &id.to_be_bytes(), properties).await.map(|()| id)
    }

    async fn publish(&self, mut client: Client) -> Result<(), Ended> {
        let mut ids = Vec::new();
        while !self.is_over.get() {
            let mut open = BTreeSet::new();
            for _ in 0..1 + random_below(12) {
                ids.push(self.send_one(&mut client).await?);
                open.insert(ids.len() as u64);
            }
            while !open.is_empty() {
                let (tags, is_confirmed) = match client.next().await? {
                    Incoming::Confirm { tag, multiple } => (if multiple { 0 } else { tag }..=tag, true),
                    Incoming::NotStored { tag } => (tag..=tag, false),
                    _ => continue,
                };
                for tag in open.extract_if(tags, |_| true) {
                    let note = &mut self.notes.borrow_mut()[ids[tag as usize - 1]];
                    assert!(is_confirmed || [FULL, RANKED].contains(&note.to), "{note:?} was refused");
                    (note.is_confirmed, note.is_refused) = (is_confirmed, !is_confirmed && note.to == FULL);
                }
            }
            pause_up_to(400).await;
        }
        Ok(())
    }

    fn receive(&self, delivery: &Delivery) -> (usize, Note) {
        let id = usize::from_be_bytes(delivery.body[..].try_into().unwrap());
        let note = self.notes.borrow()[id].clone();
        assert!(seam::wall_clock_ms() >= note.due_ms, "{id} came early: {note:?}");
        assert!(!note.is_refused, "{id} was refused and kept: {note:?}");
        (id, note)
    }

    async fn consume(&self, mut client: Client) -> Result<(), Ended> {
        client.consume(WORK, 5, false).await?;
        while !self.is_over.get() && random_below(100) > 0 {
            let next = seam::timeout_at(seam::now() + SILENCE, client.next()).await.transpose()?;
            let Some(Incoming::Delivery(delivery)) = next else { continue };
            let ((id, note), tag) = (self.receive(&delivery), delivery.tag);
            let count = delivery.header("x-delivery-count").and_then(Value::integer);
            assert!(count <= Some(DELIVERY_LIMIT), "{id} passed its delivery limit");
            assert!(delivery.is_redelivered || !note.has_come_as_new, "{id} came again and did not say so");
            self.notes.borrow_mut()[id].has_come_as_new |= !delivery.is_redelivered;
            pause_up_to(60).await;
            let answer = match (random_below(6), &mut self.notes.borrow_mut()[id]) {
                (0, note) => {
                    note.is_rejected = true;
                    Method::BasicReject { tag, requeue: false }
                }
                (1 | 2, _) => Method::BasicReject { tag, requeue: true },
                (_, note) => {
                    note.is_acked = true;
                    Method::BasicAck { tag, multiple: false }
                }
            };
            client.send(answer).await?;
        }
        client.close_channel().await
    }

    async fn drain(&self, queue: &str) -> Vec<(usize, Note, Delivery)> {
        let (mut client, mut taken) = (self.cluster.connect(random_below(NODES)).await.unwrap(), Vec::new());
        client.consume(queue, 0, false).await.unwrap();
        while let Some(next) = seam::timeout_at(seam::now() + SILENCE, client.next()).await {
            let Ok(Incoming::Delivery(delivery)) = next else { panic!("{queue} sent {next:?}") };
            client.send(Method::BasicAck { tag: delivery.tag, multiple: false }).await.unwrap();
            let (id, note) = self.receive(&delivery);
            taken.push((id, note, delivery));
        }
        taken
    }

    /// Returns what has reached the archive since the last time.
    async fn audit_archive(&self) -> BTreeSet<usize> {
        let letters = self.drain(ARCHIVE).await;
        for (id, note, letter) in &letters {
            let is_deserved = match letter.header("x-first-death-reason").and_then(Value::text) {
                None => note.to == LATER,
                Some(b"expired") => note.to == RING || note.ttl_ms.is_some(),
                Some(b"maxlen") => note.to == RING,
                Some(b"rejected") => note.is_rejected,
                Some(reason) => reason == b"delivery_limit" && note.to == WORK,
            };
            assert!(is_deserved, "{id} died of {:?}: {note:?}", letter.header("x-first-death-reason"));
        }
        letters.into_iter().map(|(id, ..)| id).collect()
    }

    fn require_confirmed_among(&self, found: &BTreeSet<usize>, destinations: &[&str]) {
        for (id, note) in self.notes.borrow().iter().enumerate().filter(|(_, note)| destinations.contains(&note.to)) {
            assert!(
                !note.is_confirmed || note.is_acked || found.contains(&id),
                "{id} was confirmed and lost: {note:?}"
            );
        }
    }

    async fn audit(&self) {
        // No client has woken these two.
        let mut found = self.audit_archive().await;
        self.require_confirmed_among(&found, &[RING, LATER]);

        let (work, full, ranked) = join3(self.drain(WORK), self.drain(FULL), self.drain(RANKED)).await;
        assert!(work.iter().all(|(_, note, _)| note.ttl_ms.is_none()), "an expired message was delivered");
        let was_full = self.notes.borrow().iter().any(|note| note.is_refused);
        assert!(full.len() == LIMIT || full.len() < LIMIT && !was_full, "{} messages in the full queue", full.len());
        assert!(ranked.is_sorted_by_key(|(_, note, _)| 9 - note.priority), "priorities were not kept");
        let left: Vec<usize> = [work, full, ranked].into_iter().flatten().map(|(id, ..)| id).collect();
        assert_eq!(left.iter().collect::<BTreeSet<_>>().len(), left.len(), "a message was stored twice");
        found.extend(left.into_iter().chain(self.audit_archive().await));
        self.require_confirmed_among(&found, &[WORK, FULL, RANKED]);
    }
}

async fn features(simulation: Rc<Simulation>) {
    let cluster = SimCluster::formed(&simulation, NODES).await;
    let (victim, has_lost_data) = (random_below(NODES), Cell::new(false));
    // The classic queue has no copy, so it must not be on the node that loses data.
    declare_all(cluster.connect((victim + 1) % NODES).await.unwrap()).await.unwrap();
    cluster.await_whole().await;
    let trial = Trial { cluster: cluster.clone(), notes: RefCell::default(), is_over: Cell::new(false) };
    let (faults, end) = (Faults::new(&cluster, victim, &has_lost_data), seam::now() + CHAOS);
    let strike = async || {
        while seam::now() < end {
            pause_up_to(1500).await;
            faults.strike().await;
        }
    };
    let mischief = async {
        join(strike(), strike()).await;
        trial.is_over.set(true);
    };
    let publishers = join_all((0..NODES).map(|node| trial.keep_at(node, async |client| trial.publish(client).await)));
    let consumers = join_all((0..NODES).map(|node| trial.keep_at(node, async |client| trial.consume(client).await)));
    let all = seam::timeout_at(end + RECOVERY_PATIENCE, join3(mischief, publishers, consumers)).await;
    let status = cluster.await_whole().await;
    assert!(all.is_some(), "clients still wait, long after the last fault: {status:?}");

    pass_seconds(3 * LONGEST_MS as u64 / 1000).await;
    trial.audit().await;
    cluster.require_rest(victim).await;
}

#[test]
fn queue_features_hold_through_faults_of_every_kind() {
    let failed: Vec<u64> =
        seeds(24).filter(|seed| catch_unwind(|| simulate(*seed, features)).is_err()).take(20).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}
