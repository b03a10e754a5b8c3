//! Queues that share a budget for deliveries.

use std::cell::Cell;
use std::rc::Rc;

use leveret_broker::message::{Message, MessageBlock, Traits};
use leveret_broker::metadata::{QueueDefinition, QueueKind};
use leveret_broker::queue::*;

use crate::hosted_queue::HostedQueue;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const KINDS: [QueueKind; 2] = [QueueKind::Classic, QueueKind::Stream];

struct Spender {
    host: HostedQueue,
    is_woken: Rc<Cell<bool>>,
}

fn channel(connection: u64) -> ChannelId {
    ChannelId { connection, ..ChannelId::default() }
}

impl Spender {
    fn new(budget: &Rc<DeliveryBudget>, kind: QueueKind, (count, bytes): (usize, usize), consumers: u64) -> Self {
        let (mut host, is_woken) =
            (HostedQueue::new(QueueDefinition::durable("q".into(), kind)), Rc::<Cell<_>>::default());
        let flag = is_woken.clone();
        host.queue.deliver_within(budget.clone(), move || flag.set(true));
        let item = Message { body: &vec![0; bytes], ..Message::default() }.encode_with(&Default::default());
        let blocks = vec![MessageBlock::of_one(&item, Traits::default()); count];
        let mut spender = Self { host, is_woken };
        spender.ask(0, Request::Publish { receipt: Receipt { batch: 1, bytes: 0 }, blocks });
        spender.deliveries();
        let subscription = Subscription { start: StreamStart::First, ..Subscription::default() };
        (0..consumers).for_each(|consumer| spender.ask(consumer, Request::Consume(subscription.clone())));
        spender
    }

    fn ask(&mut self, consumer: u64, request: Request) {
        self.host.queue.handle(channel(consumer), request, &mut self.host.outbox);
    }

    fn notices(&mut self) -> Outbox {
        self.host.take_turn(false);
        while self.host.commit().is_some() {
            self.host.take_turn(false);
        }
        self.is_woken.set(false);
        std::mem::take(&mut self.host.outbox)
    }

    /// Each consumer that gets any, with their weight.
    fn deliveries(&mut self) -> Vec<(u64, usize)> {
        let weighed = |(to, notice): (ChannelId, Notice)| match notice {
            Notice::Deliveries(_, parcels) => Some((to.connection, parcels.iter().map(Parcel::weight).sum())),
            _ => None,
        };
        self.notices().into_iter().filter_map(weighed).collect()
    }

    fn drain(&mut self, (consumer, bytes): (u64, usize)) {
        self.ask(consumer, Request::Drained(ConsumerId(0), bytes));
    }

    fn reminded_after_a_second(&mut self) -> Vec<u64> {
        self.host.now_ms += 1000;
        self.notices().into_iter().filter(|(_, it)| *it == Notice::Demand(true)).map(|(to, _)| to.connection).collect()
    }
}

#[test]
fn past_the_budget_every_consumer_still_gets_small_messages_but_fewer() {
    for kind in KINDS {
        let mut queue = Spender::new(&DeliveryBudget::new(MIB), kind, (4000, 4 * KIB), 20);
        let (deliveries, mut bytes) = (queue.deliveries(), [0; 20]);
        deliveries.iter().for_each(|(consumer, weight)| bytes[*consumer as usize] += weight);
        assert!(bytes.iter().all(|bytes| *bytes >= ASSURED_WINDOW_BYTES));
        assert!(bytes.iter().sum::<usize>() < 20 * ASSURED_WINDOW_BYTES + MIB);
        queue.drain((7, bytes[7]));
        assert!(queue.deliveries().iter().any(|(consumer, _)| *consumer == 7));
    }
}

#[test]
fn one_queues_deaf_consumers_leave_room_for_anothers_large_messages() {
    for kind in KINDS {
        let budget = DeliveryBudget::new(8 * MIB);
        let mut deaf = Spender::new(&budget, kind, (50, MIB), 50);
        assert_eq!(deaf.deliveries().len(), 5);
        let mut other = Spender::new(&budget, kind, (10, MIB), 1);
        for _ in 0..10 {
            let [delivery] = other.deliveries()[..] else { panic!("it is starved") };
            other.drain(delivery);
            assert_eq!(deaf.deliveries(), []);
        }
    }
}

#[test]
fn queues_take_turns_at_a_spent_budget() {
    for kind in KINDS {
        let budget = DeliveryBudget::new(MIB);
        let mut queues = [(); 3].map(|()| Spender::new(&budget, kind, (10, 2 * MIB), 1));
        let mut delivery = queues[0].deliveries()[0];
        assert_eq!([queues[1].deliveries(), queues[2].deliveries()], [[], []]);
        for turn in 0..9 {
            queues[turn % 3].drain(delivery);
            assert_eq!(queues[turn % 3].deliveries(), []);
            assert!(queues[(turn + 1) % 3].is_woken.get());
            delivery = queues[(turn + 1) % 3].deliveries()[0];
        }
    }
}

#[test]
fn what_a_consumer_or_a_queue_holds_comes_back_when_it_goes() {
    let endings: [fn(&mut Spender); 3] = [
        |queue| queue.ask(0, Request::Detach),
        |queue| queue.ask(0, Request::Cancel(ConsumerId(0))),
        |queue| queue.host.queue.deleted(&mut Outbox::new()),
    ];
    for end in endings {
        let budget = DeliveryBudget::new(MIB);
        let [mut holder, mut waiter] = [(); 2].map(|()| Spender::new(&budget, QueueKind::Classic, (1, 2 * MIB), 1));
        assert_eq!((holder.deliveries().len(), waiter.deliveries().len()), (1, 0));
        end(&mut holder);
        assert!(waiter.is_woken.get());
        assert_eq!(waiter.deliveries().len(), 1);
    }
}

#[test]
fn a_holder_is_reminded_only_while_another_waits() {
    let budget = DeliveryBudget::new(MIB);
    let mut holder = Spender::new(&budget, QueueKind::Classic, (2, 2 * MIB), 1);
    holder.deliveries();
    assert_eq!(holder.host.next_turn_ms, Some(holder.host.now_ms + 1000));
    assert_eq!(holder.reminded_after_a_second(), [0; 0]);
    let mut waiter = Spender::new(&budget, QueueKind::Classic, (1, 2 * MIB), 1);
    assert_eq!(waiter.deliveries(), []);
    assert_eq!(holder.reminded_after_a_second(), [0]);
    waiter.ask(0, Request::Detach);
    waiter.notices();
    assert_eq!(holder.reminded_after_a_second(), [0; 0]);
}

#[test]
fn a_queue_that_cannot_commit_passes_its_turn_on() {
    let budget = DeliveryBudget::new(MIB);
    let [mut holder, mut stuck, mut next] =
        [(); 3].map(|()| Spender::new(&budget, QueueKind::Classic, (1, 2 * MIB), 1));
    let delivery = holder.deliveries()[0];
    stuck.host.take_turn(false);
    assert_eq!(next.deliveries(), []);
    holder.drain(delivery);
    stuck.host.take_turn(false);
    assert!(next.is_woken.get());
    let delivery = next.deliveries()[0];
    next.drain(delivery);
    assert_eq!(stuck.deliveries().len(), 1);
}
