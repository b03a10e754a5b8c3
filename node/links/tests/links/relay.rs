//! A relay between a model of a source queue and one of a destination, each of which does what a broker may.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use leveret_broker::message::{Message, Properties};
use leveret_links::{AckMode, Delivery, Relay, Terms};
use proptest::prelude::*;

use crate::seeded;

const PREFETCH: u16 = 6;
const BACKLOG: u8 = 40;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Stored,
    Nacked,
    Returned,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Deliver,
    Publish(Fate),
    /// Answers one of the outstanding publishes, or it and those before it that met the same fate.
    Confirm {
        at: usize,
        multiple: bool,
    },
    Ack,
    Retry,
    CutSource,
    CutDestination {
        has_objected: bool,
    },
}

#[derive(Default)]
struct World {
    relay: Relay,
    /// Messages this far apart are identical, as those of real publishers can be.
    period: u8,
    ready: BTreeSet<u8>,
    unacked: BTreeMap<u64, u8>,
    last_tag: u64,
    prefetch: u16,
    acked: Vec<u8>,
    sequence: u64,
    unanswered: VecDeque<(u64, Fate)>,
    stored: Vec<u8>,
    cuts: usize,
}

fn copies(all: &[u8], body: u8) -> usize {
    all.iter().filter(|it| **it == body).count()
}

impl World {
    fn new(period: u8, limit: Option<u64>) -> Self {
        let mut relay = Relay::new(Terms { ack_mode: AckMode::OnConfirm, source_redelivers: true });
        limit.into_iter().for_each(|count| relay.limit_to(count));
        Self {
            prefetch: relay.source_connected(PREFETCH),
            relay,
            period,
            ready: (0..BACKLOG).collect(),
            ..Self::default()
        }
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Deliver if self.relay.wanted() == Some(0) => self.relay.consumer_cancelled(),
            Step::Deliver if self.unacked.len() < self.prefetch.into() => {
                let Some(number) = self.ready.pop_first() else { return };
                let body = number % self.period;
                let message = Message { routing_key: &[body % 3], body: &[body], ..Message::default() };
                self.last_tag += 1;
                self.unacked.insert(self.last_tag, number);
                let item = Some(message.encode_with(&Properties::default()));
                self.relay.take_in(Delivery { tag: self.last_tag, item, stream_offset: None });
            }
            Step::Publish(fate) => {
                let Some(message) = self.relay.next_to_publish() else { return };
                let (body, item) = (message.body[0], message.encode_with(&Properties::default()));
                self.sequence += 1;
                self.unanswered.push_back((self.sequence, fate));
                match fate {
                    Fate::Stored => self.stored.push(body),
                    Fate::Returned => self.relay.returned(Message::stored(&item)),
                    Fate::Nacked => {}
                }
            }
            Step::Confirm { at, multiple } if !self.unanswered.is_empty() => {
                let at = at % self.unanswered.len();
                let (sequence, fate) = self.unanswered[at];
                let multiple = multiple && self.unanswered.range(..at).all(|(_, other)| *other == fate);
                self.unanswered.drain(if multiple { 0 } else { at }..=at);
                self.relay.confirmed(sequence, multiple, fate != Fate::Nacked);
            }
            Step::Ack => self.relay.drain_acks(|tag, multiple| {
                assert!(self.unacked.contains_key(&tag), "a broker closes the channel for this ack");
                for (_, number) in self.unacked.extract_if(if multiple { 0 } else { tag }..=tag, |_, _| true) {
                    let body = number % self.period;
                    self.acked.push(body);
                    assert!(
                        copies(&self.acked, body) <= copies(&self.stored, body),
                        "{number} was acked and not stored"
                    );
                }
            }),
            Step::Retry => self.relay.retry(),
            Step::CutSource => {
                self.ready.extend(std::mem::take(&mut self.unacked).into_values());
                self.relay.source_lost();
                (self.last_tag, self.prefetch, self.cuts) = (0, self.relay.source_connected(PREFETCH), self.cuts + 1);
            }
            Step::CutDestination { has_objected } => {
                self.unanswered.clear();
                self.relay.destination_lost(has_objected);
                (self.sequence, self.cuts) = (0, self.cuts + 1);
            }
            Step::Deliver | Step::Confirm { .. } => {}
        }
    }

    fn run(mut self, steps: Vec<Step>) -> Self {
        let calm = [
            Step::Retry,
            Step::Publish(Fate::Stored),
            Step::Confirm { at: 0, multiple: false },
            Step::Ack,
            Step::Deliver,
        ];
        steps.into_iter().chain(calm.repeat(4 * usize::from(BACKLOG))).for_each(|step| self.take(step));
        assert_eq!((self.relay.held(), self.relay.held_bytes(), self.relay.refusal()), (0, 0, None));
        self
    }
}

fn steps(refusals: u32, cuts: u32) -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        20 => Just(Step::Deliver),
        20 => Just(Step::Publish(Fate::Stored)),
        refusals => prop::sample::select(vec![Step::Publish(Fate::Nacked), Step::Publish(Fate::Returned)]),
        15 => any::<(usize, bool)>().prop_map(|(at, multiple)| Step::Confirm { at, multiple }),
        10 => Just(Step::Ack),
        3 => Just(Step::Retry),
        cuts => Just(Step::CutSource),
        cuts => any::<bool>().prop_map(|has_objected| Step::CutDestination { has_objected }),
    ];
    prop::collection::vec(step, 0..300)
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn nothing_is_lost_and_each_cut_repeats_a_prefetch_at_most(steps in steps(6, 1), period in prop::sample::select(vec![1, 2, BACKLOG])) {
        let world = World::new(period, None).run(steps);
        prop_assert_eq!(world.acked.len(), usize::from(BACKLOG));
        prop_assert!(world.stored.len() - world.acked.len() <= world.cuts * usize::from(PREFETCH));
    }

    #[test]
    fn without_refusals_first_copies_keep_their_order(steps in steps(0, 1)) {
        let (mut stored, mut seen) = (World::new(BACKLOG, None).run(steps).stored, BTreeSet::new());
        stored.retain(|body| seen.insert(*body));
        prop_assert_eq!(stored, Vec::from_iter(0..BACKLOG));
    }

    #[test]
    fn a_limit_moves_just_that_many_and_touches_no_others(steps in steps(6, 0), limit in 1..30_usize) {
        let world = World::new(BACKLOG, Some(limit as u64)).run(steps);
        prop_assert_eq!((world.stored.len(), world.acked.len(), world.last_tag), (limit, limit, limit as u64));
    }
}
