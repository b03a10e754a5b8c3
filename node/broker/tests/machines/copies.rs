//! A queue and its copy: whatever happens to either, each finished round leaves the copy a state that the queue had.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering};

use leveret_broker::message::{BlockBuilder, Message, Properties, TableBuilder, Value};
use leveret_broker::metadata::{Origin, QueueDefinition, QueueKind};
use leveret_broker::queue::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::hosted_queue::HostedQueue;
use crate::seeded;

const CLIENT: ChannelId = ChannelId { visit: 0, connection: 1, number: 1, incarnation: 0 };
const SHIPPER: ChannelId = ChannelId { connection: 2, ..CLIENT };
static DRAWN: AtomicU64 = AtomicU64::new(1);

#[derive(Clone, Debug)]
enum Step {
    /// Large ones take a round several shipments.
    Publish {
        count: usize,
        priority: u8,
        delay_ms: Option<u64>,
        is_large: bool,
        is_transient: bool,
    },
    Get,
    Ack(Index),
    Requeue(Index),
    Wait(u64),
    Ship,
    Restart {
        of_copy: bool,
    },
}

fn host(kind: QueueKind, mode: Mode) -> HostedQueue {
    let arguments = match kind {
        QueueKind::Classic => TableBuilder::default().with("x-max-priority", Value::Integer(9)),
        _ => TableBuilder::default(),
    };
    let arguments = arguments.table().as_bytes().to_vec().into();
    let mut host = HostedQueue::new(QueueDefinition { arguments, ..QueueDefinition::durable("q".into(), kind) });
    (host.mode, host.origin) = (mode, Origin { node: 0, random: || DRAWN.fetch_add(1, Ordering::Relaxed) });
    host
}

fn rest(host: &mut HostedQueue) -> Option<Answer> {
    let has_worked = |host: &mut HostedQueue| {
        host.take_turn(true);
        std::iter::from_fn(|| host.commit()).count() > 0 || host.next_turn_ms.is_some_and(|ms| ms <= host.now_ms)
    };
    assert!((0..1000).any(|_| !has_worked(host)), "the queue never rests");
    host.outbox.drain(..).find_map(|(_, notice)| if let Notice::Answer(answer) = notice { Some(answer) } else { None })
}

fn ask(host: &mut HostedQueue, from: ChannelId, request: Request) -> Option<Answer> {
    rest(host);
    host.queue.handle(from, request, &mut host.outbox);
    rest(host)
}

fn id_of(item: &[u8]) -> u64 {
    let id = item.windows(11).find_map(|bytes| bytes.strip_prefix(b"id=")).unwrap();
    str::from_utf8(id).unwrap().parse().unwrap()
}

/// Each message's id and time, by its number.
fn contents(host: &HostedQueue) -> BTreeMap<u64, (u64, u64)> {
    let read = |number| {
        let block = host.log.block(number).unwrap();
        (number, (id_of(block.items().nth((number - block.first) as usize).unwrap()), block.time_ms))
    };
    host.log.live.iter().map(read).collect()
}

fn position(copy: &mut HostedQueue) -> Box<Position> {
    let Some(Answer::Position(position)) = ask(copy, SHIPPER, Request::Position) else { panic!("no position") };
    position
}

fn kinship(original: &mut HostedQueue, copy: &mut HostedQueue) -> Kinship {
    let Some(Answer::Tapped(kinship)) = ask(original, SHIPPER, Request::Tap(position(copy))) else { panic!("no tap") };
    kinship
}

fn drain(host: &mut HostedQueue) -> Vec<(u64, bool, u32)> {
    let mut next = || match ask(host, CLIENT, Request::Get) {
        Some(Answer::Got { parcel: Parcel { messages, is_redelivered, delivery_count }, .. }) => {
            Some((id_of(messages.items().next().unwrap()), is_redelivered, delivery_count))
        }
        _ => None,
    };
    std::iter::from_fn(&mut next).collect()
}

struct Pair {
    original: HostedQueue,
    copy: HostedQueue,
    published: u64,
    held: Vec<u64>,
    states: Vec<BTreeMap<u64, (u64, u64)>>,
}

impl Pair {
    fn new(kind: QueueKind) -> Self {
        let (original, copy) = (host(kind, Mode::Active), host(kind, Mode::Copying));
        Self { original, copy, published: 0, held: Vec::new(), states: vec![BTreeMap::new()] }
    }

    /// Returns whether that has finished a round.
    fn ship(&mut self) -> bool {
        let Some(Answer::Shipped(shipment)) = ask(&mut self.original, SHIPPER, Request::Ship) else {
            panic!("no answer")
        };
        let Some(shipment) = shipment else {
            let kinship = kinship(&mut self.original, &mut self.copy);
            assert!(kinship.can_follow && !position(&mut self.copy).has_more_than(kinship), "{kinship:?}");
            return false;
        };
        let ids = |host: &HostedQueue| contents(host).into_values().map(|(id, _)| id).collect::<BTreeSet<_>>();
        let (had, is_complete) = (&ids(&self.copy) & &ids(&self.original), shipment.age_ms.is_some());
        assert_eq!(ask(&mut self.copy, SHIPPER, Request::Copy(shipment)), Some(Answer::Done));
        assert!(had.is_subset(&ids(&self.copy)), "the copy has dropped a message that the original still has");
        assert!(!is_complete || self.states.contains(&contents(&self.copy)), "the original was never like that");
        is_complete
    }

    fn settle(&mut self, which: Index, list: fn(&mut Settlement) -> &mut Vec<std::ops::Range<u64>>) {
        if !self.held.is_empty() {
            let (number, mut settlement) = (self.held.remove(which.index(self.held.len())), Settlement::default());
            list(&mut settlement).push(number..number + 1);
            ask(&mut self.original, CLIENT, Request::Settle(None, settlement));
        }
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Publish { count, priority, delay_ms, is_large, is_transient } => {
                let due = delay_ms.map(|ms| Value::Integer((self.original.now_ms + ms) as i64));
                let headers = due.map(|due| TableBuilder::default().with("x-opt-delivery-time", due));
                let (headers, delivery_mode) =
                    (headers.as_ref().map(TableBuilder::table), Some(2 - u8::from(is_transient)));
                let properties =
                    Properties { headers, delivery_mode, priority: Some(priority), ..Properties::default() };
                let mut blocks = BlockBuilder::default();
                for id in self.published..self.published + count as u64 {
                    let mut body = format!("id={id:08}").into_bytes();
                    body.resize(if is_large { SHIPMENT_BYTES / 2 } else { 20 }, 0);
                    let item = Message { body: &body, ..Message::default() }.encode_with(&properties);
                    blocks.push(&item, properties.check().unwrap().0, 0);
                }
                self.published += count as u64;
                let receipt = Receipt { batch: 0, bytes: 0 };
                ask(&mut self.original, CLIENT, Request::Publish { receipt, blocks: blocks.finish() });
            }
            Step::Get => {
                if let Some(Answer::Got { parcel, .. }) = ask(&mut self.original, CLIENT, Request::Get) {
                    self.held.push(parcel.messages.first);
                }
            }
            Step::Ack(which) => self.settle(which, |it| &mut it.removed),
            Step::Requeue(which) => self.settle(which, |it| &mut it.failed),
            Step::Wait(ms) => self.original.now_ms += ms,
            Step::Ship => _ = self.ship(),
            Step::Restart { of_copy: true } => self.copy.restart(true),
            Step::Restart { of_copy: false } => {
                self.held.clear();
                self.original.restart(true);
            }
        }
        rest(&mut self.original);
        self.states.push(contents(&self.original));
    }

    fn catch_up(&mut self) {
        for _ in 0..2 {
            assert!((0..1000).any(|_| self.ship()));
        }
        assert_eq!(contents(&self.copy), contents(&self.original));
    }

    fn promote(&mut self) {
        (self.copy.mode, self.copy.now_ms) = (Mode::Active, self.original.now_ms);
        rest(&mut self.copy);
    }
}

fn step() -> impl Strategy<Value = Step> {
    let rarely = |odds| prop::bool::weighted(odds);
    let publish = (1..4_usize, 0..8_u8, prop::option::weighted(0.2, 1..100_u64), rarely(0.15), rarely(0.2));
    prop_oneof![
        10 => publish.prop_map(|(count, priority, delay_ms, is_large, is_transient)| {
            Step::Publish { count, priority, delay_ms, is_large, is_transient }
        }),
        10 => Just(Step::Get),
        6 => any::<Index>().prop_map(Step::Ack),
        2 => any::<Index>().prop_map(Step::Requeue),
        3 => (1..80_u64).prop_map(Step::Wait),
        6 => Just(Step::Ship),
        1 => any::<bool>().prop_map(|of_copy| Step::Restart { of_copy }),
    ]
}

const THREE: Step = Step::Publish { count: 3, priority: 0, delay_ms: None, is_large: false, is_transient: false };

#[test]
fn after_a_disaster_any_message_may_have_been_delivered() {
    let mut pair = Pair::new(QueueKind::Quorum);
    pair.take(THREE);
    pair.catch_up();
    pair.promote();
    assert_eq!(drain(&mut pair.copy), [(0, true, 0), (1, true, 0), (2, true, 0)]);
}

#[test]
fn two_sites_that_both_served_know_where_they_parted() {
    for kind in QueueKind::ALL {
        let mut pair = Pair::new(kind);
        pair.take(THREE);
        pair.catch_up();
        pair.take(THREE);
        pair.promote();
        std::mem::swap(&mut pair.original, &mut pair.copy);
        pair.copy.mode = Mode::Copying;
        [THREE, THREE].into_iter().for_each(|step| pair.take(step));
        assert_eq!(kinship(&mut pair.original, &mut pair.copy), Kinship { shared_end: 3, can_follow: false });
    }
}

#[test]
fn a_shipment_that_is_out_of_place_or_malformed_changes_nothing() {
    let mut pair = Pair::new(QueueKind::Quorum);
    pair.take(THREE);
    pair.ship();
    let Some(Answer::Shipped(Some(good))) = ask(&mut pair.original, SHIPPER, Request::Ship) else { panic!("none") };
    let spoilers: [fn(&mut Shipment); 5] = [
        |it| (it.numbers.start, it.is_first) = (1, false),
        |it| it.numbers.end = 2,
        |it| it.numbers.end = u64::MAX,
        |it| it.messages[0].block.count = 4,
        |it| it.messages.push(it.messages[0].clone()),
    ];
    for spoil in spoilers {
        let mut bad = good.clone();
        spoil(&mut bad);
        assert!(matches!(ask(&mut pair.copy, SHIPPER, Request::Copy(bad)), Some(Answer::Refused(_))));
    }
    assert_eq!(*position(&mut pair.copy), Position::default());
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_copy_that_takes_over_from_a_frozen_queue_delivers_what_that_would_have(
        kind in select(&[QueueKind::Classic, QueueKind::Quorum][..]),
        steps in vec(step(), 0..80),
    ) {
        let mut pair = Pair::new(kind);
        steps.into_iter().for_each(|step| pair.take(step));
        // Which starts a quorum queue's two levels on the same foot.
        pair.take(Step::Restart { of_copy: false });
        pair.original.mode = Mode::Frozen;
        pair.catch_up();
        pair.original.now_ms += 1000;
        pair.promote();
        pair.original.mode = Mode::Active;
        prop_assert_eq!(drain(&mut pair.copy), drain(&mut pair.original));
    }
}
