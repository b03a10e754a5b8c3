//! Expiry, limits, priorities, delays and dead-lettering, in any mix and across restarts, against [`Model`].

mod model;

use std::collections::BTreeSet;

use leveret_broker::message::{BlockBuilder, Message, Properties, TableBuilder, Value};
use leveret_broker::metadata::{QueueDefinition, QueueKind};
use leveret_broker::queue::*;
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::hosted_queue::{HostedQueue, NEIGHBOUR};
use crate::seeded;
use model::{Entry, Model, Note, Setup};

#[derive(Clone, Debug)]
enum Step {
    /// Here `due_ms` counts from now.
    Publish(Vec<Note>),
    Get,
    Ack(Index),
    Reject(Index),
    Requeue(Index),
    Wait(u64),
    Purge,
    Restart {
        has_snapshot: bool,
    },
}

fn definition(setup: &Setup) -> QueueDefinition {
    let (kind, max_priority) = match setup.delivery_limit {
        Some(_) => (QueueKind::Quorum, None),
        None => (QueueKind::Classic, Some(setup.max_priority.into())),
    };
    let numbers = [
        ("x-delivery-limit", setup.delivery_limit.map(u64::from)),
        ("x-delayed-retry-min", setup.retry_ms),
        ("x-max-priority", max_priority),
        ("x-message-ttl", setup.ttl_ms),
        ("x-max-length", setup.max_length.map(|most| most as u64)),
        ("x-max-length-bytes", setup.max_bytes.map(|most| most as u64)),
    ];
    let texts = [
        ("x-overflow", Some(setup.overflow)),
        ("x-dead-letter-exchange", Some("")),
        ("x-dead-letter-routing-key", Some(NEIGHBOUR)),
        ("x-delayed-retry-type", setup.retry_ms.map(|_| "all")),
    ];
    let numbers = numbers.into_iter().filter_map(|(name, number)| Some((name, Value::Integer(number? as i64))));
    let texts = texts.into_iter().filter_map(|(name, text)| Some((name, Value::Text(text?.as_bytes()))));
    let arguments = numbers.chain(texts).fold(TableBuilder::default(), |table, (name, value)| table.with(name, value));
    let arguments = arguments.table().as_bytes().to_vec().into();
    QueueDefinition { arguments, ..QueueDefinition::durable("q".into(), kind) }
}

fn push(note: &Note, blocks: &mut BlockBuilder) {
    let time = note.due_ms.map(|ms| TableBuilder::default().with("x-opt-delivery-time", Value::Integer(ms as i64)));
    let (id, ttl) = (note.id.to_string(), note.ttl_ms.map(|ms| ms.to_string()));
    let properties = Properties {
        headers: time.as_ref().map(TableBuilder::table),
        delivery_mode: Some(2),
        priority: Some(note.priority),
        expiration: ttl.as_deref().map(str::as_bytes),
        message_id: Some(id.as_bytes()),
        ..Properties::default()
    };
    let item = Message { body: &vec![0; note.bytes], ..Message::default() }.encode_with(&properties);
    blocks.push(&item, properties.check().unwrap().0, 0);
}

fn id_of(item: &[u8]) -> u32 {
    str::from_utf8(Message::stored(item).parsed_properties().message_id.unwrap()).unwrap().parse().unwrap()
}

fn death_of(item: &[u8]) -> (u32, String) {
    (id_of(item), Message::stored(item).parsed_properties().header("x-last-death-reason").unwrap().to_string())
}

struct Trial {
    host: HostedQueue,
    model: Model,
    is_quorum: bool,
    /// Each with its number in the log.
    held: Vec<(u64, Entry)>,
    published: u32,
    /// No two are due at once, so that their order is fixed.
    due_times: BTreeSet<u64>,
}

impl Trial {
    /// Every block is missing at the first try.
    fn come_to_rest(&mut self) -> Vec<Notice> {
        let host = &mut self.host;
        let has_worked = |host: &mut HostedQueue| {
            for is_cold in [true, false] {
                host.log.is_cold = is_cold;
                host.take_turn(true);
            }
            std::iter::from_fn(|| host.commit()).count() > 0 || host.next_turn_ms.is_some_and(|ms| ms <= host.now_ms)
        };
        assert!((0..1000).any(|_| !has_worked(host)), "the queue never rests");
        host.outbox.drain(..).map(|(_, notice)| notice).collect()
    }

    fn request(&mut self, request: Request) -> Vec<Notice> {
        self.host.queue.handle(ChannelId::default(), request, &mut self.host.outbox);
        self.come_to_rest()
    }

    fn publish(&mut self, mut notes: Vec<Note>) {
        let (mut blocks, now_ms) = (BlockBuilder::default(), self.host.now_ms);
        for note in &mut notes {
            self.published += 1;
            note.id = self.published;
            note.priority *= u8::from(!self.is_quorum);
            note.due_ms = note.due_ms.and_then(|ms| (now_ms + ms..).find(|ms| self.due_times.insert(*ms)));
            push(note, &mut blocks);
        }
        let publish = Request::Publish { receipt: Receipt { batch: 0, bytes: 0 }, blocks: blocks.finish() };
        let refused: Vec<u64> = match &self.request(publish)[..] {
            [Notice::Stored(_)] => Vec::new(),
            [Notice::Full(_, refused)] => refused.iter().cloned().flatten().collect(),
            other => panic!("a publish brought {other:?}"),
        };
        assert_eq!(refused, self.model.publish(&notes, now_ms), "other messages were refused");
    }

    fn get(&mut self) {
        match (&self.request(Request::Get)[..], self.model.take()) {
            ([Notice::Answer(Answer::Empty)], None) => {}
            ([Notice::Answer(Answer::Got { parcel, .. })], Some(entry)) => {
                let id = id_of(parcel.messages.items().next().unwrap());
                assert_eq!((id, parcel.delivery_count), (entry.note.id, entry.returns));
                self.held.push((parcel.messages.first, entry));
            }
            (notices, entry) => panic!("expected {:?}, got {notices:?}", entry.map(|entry| entry.note)),
        }
    }

    fn settle(&mut self, which: Index, list: fn(&mut Settlement) -> &mut Vec<std::ops::Range<u64>>) -> Option<Entry> {
        let (number, entry) = (!self.held.is_empty()).then(|| self.held.remove(which.index(self.held.len())))?;
        let mut settlement = Settlement::default();
        list(&mut settlement).push(number..number + 1);
        self.request(Request::Settle(None, settlement));
        Some(entry)
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Publish(notes) => self.publish(notes),
            Step::Get => self.get(),
            Step::Ack(which) => _ = self.settle(which, |it| &mut it.removed),
            Step::Reject(which) => {
                self.settle(which, |it| &mut it.rejected)
                    .into_iter()
                    .for_each(|entry| self.model.kill(entry, "rejected"));
            }
            Step::Requeue(which) => {
                let entry = self.settle(which, |it| &mut it.failed);
                entry.into_iter().for_each(|entry| self.model.give_back(entry, self.host.now_ms));
            }
            Step::Wait(ms) => {
                self.host.now_ms += ms;
                // Nothing wakes a queue but its own timer.
                if self.host.next_turn_ms.is_some_and(|ms| ms <= self.host.now_ms) {
                    self.come_to_rest();
                }
            }
            Step::Purge => {
                (self.model.ready, self.model.delayed) = Default::default();
                self.request(Request::Purge);
            }
            Step::Restart { has_snapshot } => {
                self.model.ready.extend(self.held.drain(..).map(|(_, entry)| entry));
                self.host.restart(has_snapshot);
                self.come_to_rest();
            }
        }
        self.compare();
    }

    fn compare(&mut self) {
        let model = &mut self.model;
        model.catch_up(self.host.now_ms);
        let mut dead: Vec<_> = self.host.forwarded.drain(..).map(|item| death_of(&item)).collect();
        let mut expected = std::mem::take(&mut model.dead);
        dead.sort();
        expected.sort();
        let agrees =
            dead.iter().zip(&expected).all(|(dead, expected)| dead.0 == expected.0 && expected.1.contains(&dead.1));
        assert!(agrees && dead.len() == expected.len(), "{dead:?} died, and not {expected:?}");
        assert_eq!(self.host.queue.delayed_count(), model.delayed.len() as u64);
        assert_eq!(self.host.log.live.len(), (model.ready.len() + model.delayed.len() + self.held.len()) as u64);
    }
}

fn setup() -> impl Strategy<Value = Setup> {
    let quorum = weighted(0.5, (0..3_u32, weighted(0.4, 1..50_u64)));
    let limits = (weighted(0.4, 0..12_usize), weighted(0.3, 0..300_usize));
    let overflow = select(&["drop-head", "reject-publish", "reject-publish-dlx"][..]);
    (quorum, 0..4_u8, weighted(0.3, 0..100_u64), limits, overflow).prop_map(
        |(quorum, max_priority, ttl_ms, (max_length, max_bytes), overflow)| {
            let (delivery_limit, retry_ms) = quorum.unzip();
            Setup {
                delivery_limit,
                retry_ms: retry_ms.flatten(),
                max_priority,
                ttl_ms,
                max_length,
                max_bytes,
                overflow,
            }
        },
    )
}

fn step() -> impl Strategy<Value = Step> {
    let note = (1..60_usize, 0..5_u8, weighted(0.2, 0..100_u64), weighted(0.4, 1..1000_u64))
        .prop_map(|(bytes, priority, ttl_ms, due_ms)| Note { id: 0, bytes, priority, ttl_ms, due_ms });
    prop_oneof![
        20 => vec(note, 1..6).prop_map(Step::Publish),
        20 => Just(Step::Get),
        3 => any::<Index>().prop_map(Step::Ack),
        3 => any::<Index>().prop_map(Step::Reject),
        10 => any::<Index>().prop_map(Step::Requeue),
        10 => (1..80_u64).prop_map(Step::Wait),
        1 => Just(Step::Purge),
        2 => any::<bool>().prop_map(|has_snapshot| Step::Restart { has_snapshot }),
    ]
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_queue_with_any_mix_of_features_does_as_the_model_does(setup in setup(), steps in vec(step(), 0..150)) {
        let (host, is_quorum) = (HostedQueue::new(definition(&setup)), setup.delivery_limit.is_some());
        let (held, published, due_times) = Default::default();
        let mut trial = Trial { host, model: Model::new(setup), is_quorum, held, published, due_times };
        steps.into_iter().chain([Step::Wait(10_000)]).for_each(|step| trial.take(step));
        while !trial.model.ready.is_empty() {
            trial.take(Step::Get);
        }
    }
}
