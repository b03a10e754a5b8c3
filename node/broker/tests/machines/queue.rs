//! The queue's state machine against a model made of plain sets.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use leveret_broker::message::{BlockBuilder, Traits};
use leveret_broker::queue::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::hosted_queue::HostedQueue;
use crate::seeded;

#[derive(Clone, Debug)]
enum Step {
    Publish { count: u64, is_transient: bool },
    Consume { channel: u16, prefetch: Option<u16> },
    Cancel(Index),
    Get { channel: u16 },
    Settle { first: Index, count: usize, requeue: bool },
    Detach { channel: u16 },
    Purge,
    Commit,
    Turn { is_cold: bool, is_overdue: bool },
    Quiesce,
    Restart { is_clean: bool, has_snapshot: bool },
}

/// A channel, and its consumer unless the message came by a get.
type Holder = (ChannelId, Option<ConsumerId>);

#[derive(Default)]
struct Model {
    ready: BTreeSet<u64>,
    held: BTreeMap<u64, Holder>,
    /// Each consumer's prefetch.
    consumers: BTreeMap<(ChannelId, ConsumerId), Option<u16>>,
    ever_delivered: BTreeSet<u64>,
    /// A crash has left it unknown which of the messages below this were delivered.
    doubtful_end: u64,
    published_end: u64,
    /// The end of each batch that is not confirmed yet.
    unconfirmed: VecDeque<u64>,
    /// Number and `redelivered` of each delivery.
    history: Vec<(u64, bool)>,
}

struct Trial {
    host: HostedQueue,
    model: Model,
    consumers_added: u64,
}

fn channel(number: u16) -> ChannelId {
    ChannelId { visit: 0, connection: 1, number, incarnation: 1 }
}

impl Model {
    fn has_room(&self, (channel, id): (ChannelId, ConsumerId)) -> bool {
        let held = self.held.values().filter(|holder| **holder == (channel, Some(id))).count();
        self.consumers[&(channel, id)].is_none_or(|prefetch| held < prefetch.into())
    }

    fn delivered(&mut self, holder: Holder, parcel: &Parcel, horizon: u64) {
        for (number, item) in parcel.messages.numbers().zip(parcel.messages.items()) {
            assert_eq!(item, number.to_be_bytes(), "message {number} has another's body");
            assert!(self.ready.remove(&number), "message {number} was not ready");
            assert!(holder.1.is_none_or(|id| self.has_room((holder.0, id))), "{holder:?} is over its prefetch");
            assert!(
                parcel.messages.block.traits.is_transient || number < horizon,
                "message {number} passed the horizon"
            );
            let is_first_time = self.ever_delivered.insert(number);
            let is_right = parcel.is_redelivered != is_first_time || is_first_time && number < self.doubtful_end;
            assert!(is_right, "message {number} came with redelivered = {}", parcel.is_redelivered);
            self.held.insert(number, holder);
            self.history.push((number, parcel.is_redelivered));
        }
    }
}

impl Trial {
    fn run(steps: impl IntoIterator<Item = Step>) -> Self {
        let mut trial =
            Self { host: HostedQueue::new(crate::metadata::queue("q")), model: Model::default(), consumers_added: 0 };
        steps.into_iter().for_each(|step| trial.take(step));
        trial
    }

    fn request(&mut self, from: ChannelId, request: Request) {
        self.host.queue.handle(from, request, &mut self.host.outbox);
    }

    fn take(&mut self, step: Step) {
        let model = &mut self.model;
        match step {
            Step::Publish { count, is_transient } => {
                let (first, mut blocks) = (model.published_end, BlockBuilder::default());
                model.published_end += count;
                model.unconfirmed.push_back(model.published_end);
                let traits = Traits { is_transient, ..Traits::default() };
                (first..first + count).for_each(|number| blocks.push(&number.to_be_bytes(), traits, 0));
                let receipt = Receipt { batch: first + count, bytes: 0 };
                self.request(channel(9), Request::Publish { receipt, blocks: blocks.finish() });
            }
            Step::Consume { channel: number, prefetch } => {
                self.consumers_added += 1;
                let id = ConsumerId(self.consumers_added);
                model.consumers.insert((channel(number), id), prefetch);
                let subscription = Subscription { id, prefetch, ..Subscription::default() };
                self.request(channel(number), Request::Consume(subscription));
            }
            Step::Cancel(which) if !model.consumers.is_empty() => {
                let (from, id) = *model.consumers.keys().nth(which.index(model.consumers.len())).unwrap();
                model.consumers.remove(&(from, id));
                self.request(from, Request::Cancel(id));
            }
            Step::Settle { first, count, requeue } if !model.held.is_empty() => {
                let skipped = first.index(model.held.len());
                self.settle(skipped, count, requeue);
            }
            Step::Cancel(_) | Step::Settle { .. } => {}
            Step::Get { channel: number } => self.request(channel(number), Request::Get),
            Step::Detach { channel: number } => {
                let from = channel(number);
                model.consumers.retain(|(owner, _), _| *owner != from);
                model.ready.extend(model.held.extract_if(.., |_, holder| holder.0 == from).map(|(number, _)| number));
                self.request(from, Request::Detach);
            }
            Step::Purge => {
                model.ready.clear();
                self.request(channel(9), Request::Purge);
            }
            Step::Commit => _ = self.commit(),
            Step::Turn { is_cold, is_overdue } => self.turn(is_cold, is_overdue),
            Step::Quiesce => self.quiesce(),
            Step::Restart { is_clean, has_snapshot } => self.restart(is_clean, has_snapshot),
        }
    }

    fn settle(&mut self, skipped: usize, count: usize, requeue: bool) {
        let chosen: Vec<_> = self.model.held.clone().into_iter().skip(skipped).take(count).collect();
        for (number, (from, consumer)) in chosen {
            let mut settlement = Settlement::default();
            if requeue { &mut settlement.declined } else { &mut settlement.removed }.push(number..number + 1);
            self.model.held.remove(&number);
            self.model.ready.extend(requeue.then_some(number));
            self.request(from, Request::Settle(consumer, settlement));
        }
    }

    fn commit(&mut self) -> bool {
        self.host.commit().map(|numbers| self.model.ready.extend(numbers)).is_some()
    }

    fn turn(&mut self, is_cold: bool, is_overdue: bool) {
        self.host.log.is_cold = is_cold;
        self.host.take_turn(is_overdue);
        let (model, horizon) = (&mut self.model, self.host.committed_horizon());
        let (before, mut was_empty) = (model.history.len(), false);
        for (to, notice) in self.host.outbox.drain(..) {
            match notice {
                Notice::Deliveries(id, parcels) => {
                    assert!(parcels.is_sorted_by_key(|parcel| parcel.messages.first));
                    parcels.iter().for_each(|parcel| model.delivered((to, Some(id)), parcel, horizon));
                }
                Notice::Answer(Answer::Got { parcel, .. }) => model.delivered((to, None), &parcel, horizon),
                Notice::Answer(Answer::Empty) => was_empty = true,
                Notice::Stored(receipt) => {
                    assert_eq!(model.unconfirmed.pop_front(), Some(receipt.batch));
                    assert!(receipt.batch <= self.host.log.last_batch.end, "confirmed before it was committed");
                }
                _ => {}
            }
        }
        assert!(!was_empty || model.ready.is_empty(), "a get found nothing");
        let next = model.ready.first().copied().unwrap_or(u64::MAX);
        assert!(model.history[before..].iter().all(|(number, _)| *number < next), "message {next} was passed over");
    }

    fn finish_writing(&mut self) {
        self.turn(false, true);
        while self.commit() {
            self.turn(false, true);
        }
        assert!(self.model.unconfirmed.is_empty());
        let kept: BTreeSet<u64> = self.model.ready.iter().chain(self.model.held.keys()).copied().collect();
        assert_eq!(self.host.log.live.iter().collect::<BTreeSet<_>>(), kept, "the log keeps other messages");
    }

    fn quiesce(&mut self) {
        self.finish_writing();
        let model = &self.model;
        assert!(
            model.ready.is_empty() || !model.consumers.keys().any(|key| model.has_room(*key)),
            "a consumer starves"
        );
    }

    fn restart(&mut self, is_clean: bool, has_snapshot: bool) {
        if is_clean {
            self.host.queue.stop();
            self.finish_writing();
        } else {
            self.model.doubtful_end = self.model.doubtful_end.max(self.host.committed_horizon());
        }
        self.host.outbox.clear();
        self.host.restart(has_snapshot);
        let Model { ever_delivered, doubtful_end, history, .. } = std::mem::take(&mut self.model);
        let (ready, published_end) = (self.host.log.live.iter().collect(), self.host.log.last_batch.end);
        self.model = Model { ready, published_end, ever_delivered, doubtful_end, history, ..Model::default() };
    }
}

fn step() -> impl Strategy<Value = Step> {
    let (channel, rarely) = (|| 1..4_u16, || prop::bool::weighted(0.2));
    let count = prop_oneof![5 => 1..6_u64, 1 => 1..150_u64];
    prop_oneof![
        10 => (count, rarely()).prop_map(|(count, is_transient)| Step::Publish { count, is_transient }),
        5 => (channel(), prop::option::weighted(0.9, 1..6_u16))
            .prop_map(|(channel, prefetch)| Step::Consume { channel, prefetch }),
        2 => any::<Index>().prop_map(Step::Cancel),
        3 => channel().prop_map(|channel| Step::Get { channel }),
        10 => (any::<Index>(), 1..8_usize, any::<bool>())
            .prop_map(|(first, count, requeue)| Step::Settle { first, count, requeue }),
        2 => channel().prop_map(|channel| Step::Detach { channel }),
        1 => Just(Step::Purge),
        15 => Just(Step::Commit),
        20 => (rarely(), rarely()).prop_map(|(is_cold, is_overdue)| Step::Turn { is_cold, is_overdue }),
        3 => Just(Step::Quiesce),
        2 => any::<(bool, bool)>().prop_map(|(is_clean, has_snapshot)| Step::Restart { is_clean, has_snapshot }),
    ]
}

const PUBLISH_THREE: Step = Step::Publish { count: 3, is_transient: false };
const CONSUME_ALL: Step = Step::Consume { channel: 2, prefetch: None };

/// The deliveries, as number and `redelivered`, that follow once one of three messages has been taken.
fn deliveries_after(step: Step) -> Vec<(u64, bool)> {
    let take_one = [PUBLISH_THREE, Step::Quiesce, Step::Get { channel: 1 }, Step::Quiesce];
    Trial::run(take_one.into_iter().chain([step, CONSUME_ALL, Step::Quiesce])).model.history.split_off(1)
}

#[test]
fn a_requeued_message_keeps_its_place() {
    assert_eq!(deliveries_after(Step::Detach { channel: 1 }), [(0, true), (1, false), (2, false)]);
}

#[test]
fn after_a_clean_restart_only_what_was_delivered_is_redelivered() {
    let restart = Step::Restart { is_clean: true, has_snapshot: true };
    assert_eq!(deliveries_after(restart), [(0, true), (1, false), (2, false)]);
}

#[test]
fn after_a_crash_all_that_may_have_been_delivered_is_redelivered() {
    let crash = Step::Restart { is_clean: false, has_snapshot: false };
    assert_eq!(deliveries_after(crash), [(0, true), (1, true), (2, true)]);
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn a_queue_keeps_order_prefetch_and_the_horizon_and_in_the_end_delivers_everything(steps in vec(step(), 0..120)) {
        let mut trial = Trial::run(steps.into_iter().chain([CONSUME_ALL, Step::Quiesce]));
        trial.settle(0, usize::MAX, false);
        trial.quiesce();
        prop_assert!(trial.host.log.live.is_empty());
    }
}
