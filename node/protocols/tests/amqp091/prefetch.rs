//! Clients that publish and consume at random while mail is slow, and check all that they are sent.

use std::collections::{BTreeMap, BTreeSet};

use leveret_broker::metadata::QueueKind;
use leveret_protocols::amqp091::frame::Kind;
use leveret_protocols::amqp091::method::Method;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::client::{bind, consume, frames, method, method_in, publish};
use crate::seeded;
use crate::wired_node::{WiredNode, handshake};

const QUEUES: [(&str, QueueKind); 3] = [("a", QueueKind::Classic), ("b", QueueKind::Classic), ("c", QueueKind::Quorum)];
const CLIENTS: usize = 2;

#[derive(Clone, Copy, Debug)]
enum Route {
    Queue(usize),
    Everywhere,
    Nowhere,
}

#[derive(Clone, Debug)]
enum Action {
    Publish {
        route: Route,
        count: usize,
        is_persistent: bool,
    },
    Consume {
        queue: usize,
    },
    Cancel(Index),
    Qos {
        prefetch: u16,
        global: bool,
    },
    Settle {
        which: Index,
        multiple: bool,
        requeue: bool,
    },
    Close,
    /// Lets all mail arrive.
    Rest,
}

/// A queue, and a message's serial number.
type Queued = (usize, u32);

struct Consumer {
    queue: usize,
    prefetch: Option<usize>,
    is_cancelled: bool,
}

/// A client's one channel.
#[derive(Default)]
struct Channel {
    /// A consumer's tag is its place here.
    consumers: Vec<Consumer>,
    /// By delivery tag, with the consumer.
    unacked: BTreeMap<u64, (usize, Queued)>,
    /// The tag and consumer of a delivery whose body is still to come.
    arriving: Option<(u64, usize)>,
    next_prefetch: Option<usize>,
    global_prefetch: Option<usize>,
    /// The loosest global prefetch since the last rest: a tighter one cannot call back deliveries on their way.
    global_ceiling: Option<usize>,
    published: u64,
    unconfirmed: BTreeSet<u64>,
    is_closing: bool,
}

struct Trial {
    node: WiredNode,
    channels: [Channel; CLIENTS],
    /// Published, and neither acked nor in a client's hands.
    waiting: BTreeSet<Queued>,
    serial: u32,
}

impl Channel {
    fn has_room(&self, consumer: usize, global: Option<usize>) -> bool {
        let held = self.unacked.values().filter(|(holder, _)| *holder == consumer).count();
        self.consumers[consumer].prefetch.is_none_or(|limit| held < limit)
            && global.is_none_or(|limit| self.unacked.len() < limit)
    }

    fn confirmed(&mut self, tag: u64, multiple: bool) {
        assert!(self.unconfirmed.remove(&tag), "message {tag} was confirmed twice, or never published");
        self.unconfirmed.retain(|other| !multiple || *other > tag);
    }
}

impl Trial {
    fn new() -> Self {
        let node = WiredNode::new(CLIENTS as u64, &QUEUES);
        let mut trial = Self { node, channels: Default::default(), waiting: BTreeSet::new(), serial: 0 };
        for client in 0..CLIENTS {
            trial.send(client, [handshake(), method(Method::ConfirmSelect { no_wait: true })].concat());
        }
        QUEUES.iter().for_each(|(queue, _)| trial.send(0, bind(queue, "amq.fanout")));
        trial.rest();
        trial
    }

    fn send(&mut self, client: usize, bytes: Vec<u8>) {
        self.node.receive(client as u64, &bytes);
    }

    fn act(&mut self, client: usize, action: Action) {
        let channel = &mut self.channels[client];
        let bytes = match action {
            Action::Rest => return self.rest(),
            _ if channel.is_closing => return,
            Action::Publish { route, count, is_persistent } => {
                (0..count).flat_map(|_| self.publish(client, route, is_persistent)).collect()
            }
            Action::Consume { queue } => {
                channel.consumers.push(Consumer { queue, prefetch: channel.next_prefetch, is_cancelled: false });
                consume(QUEUES[queue].0, &[channel.consumers.len() as u8 - 1])
            }
            Action::Cancel(which) if !channel.consumers.is_empty() => {
                let consumer = which.index(channel.consumers.len());
                channel.consumers[consumer].is_cancelled = true;
                method(Method::BasicCancel { tag: &[consumer as u8], no_wait: false })
            }
            Action::Qos { prefetch, global } => {
                let limit = (prefetch > 0).then_some(prefetch.into());
                channel.next_prefetch = if global { channel.next_prefetch } else { limit };
                channel.global_prefetch = limit.filter(|_| global);
                channel.global_ceiling = channel.global_ceiling.zip(channel.global_prefetch).map(|(a, b)| a.max(b));
                method(Method::BasicQos { prefetch_bytes: 0, prefetch, global })
            }
            Action::Settle { which, multiple, requeue } if !channel.unacked.is_empty() => {
                let tag = *channel.unacked.keys().nth(which.index(channel.unacked.len())).unwrap();
                let settled: Vec<_> =
                    channel.unacked.extract_if(if multiple { 0 } else { tag }..=tag, |_, _| true).collect();
                self.waiting.extend(settled.into_iter().filter(|_| requeue).map(|(_, (_, queued))| queued));
                method(if requeue {
                    Method::BasicNack { tag, multiple, requeue }
                } else {
                    Method::BasicAck { tag, multiple }
                })
            }
            Action::Cancel(_) | Action::Settle { .. } => return,
            Action::Close => {
                channel.is_closing = true;
                self.waiting.extend(std::mem::take(&mut channel.unacked).into_values().map(|(_, queued)| queued));
                method(Method::ChannelClose { code: 200, text: b"", class: 0, method: 0 })
            }
        };
        self.send(client, bytes);
    }

    fn publish(&mut self, client: usize, route: Route, is_persistent: bool) -> Vec<u8> {
        let (exchange, key, queues) = match route {
            Route::Queue(queue) => ("", QUEUES[queue].0, queue..queue + 1),
            Route::Everywhere => ("amq.fanout", "", 0..QUEUES.len()),
            Route::Nowhere => ("", "nowhere", 0..0),
        };
        let channel = &mut self.channels[client];
        (self.serial, channel.published) = (self.serial + 1, channel.published + 1);
        channel.unconfirmed.insert(channel.published);
        self.waiting.extend(queues.map(|queue| (queue, self.serial)));
        publish(exchange, key, is_persistent, &self.serial.to_be_bytes())
    }

    fn read(&mut self, client: usize) {
        for frame in frames(&self.node.take_output(client as u64)) {
            let channel = &mut self.channels[client];
            match method_in(frame) {
                Some(Method::BasicAck { tag, multiple }) => channel.confirmed(tag, multiple),
                Some(Method::BasicDeliver { consumer_tag, tag, .. }) if !channel.is_closing => {
                    channel.arriving = Some((tag, consumer_tag[0].into()));
                }
                Some(Method::ChannelCloseOk {}) => {
                    assert!(channel.unconfirmed.is_empty(), "the channel closed ahead of its confirms");
                    *channel = Channel::default();
                    let reopen = [Method::ChannelOpen { reserved: b"" }, Method::ConfirmSelect { no_wait: true }];
                    self.send(client, reopen.map(method).concat());
                }
                Some(refusal @ (Method::ChannelClose { .. } | Method::ConnectionClose { .. })) => panic!("{refusal:?}"),
                _ => {
                    let Some((tag, consumer)) = channel.arriving.take_if(|_| frame.kind == Kind::Body) else {
                        continue;
                    };
                    let queued =
                        (channel.consumers[consumer].queue, u32::from_be_bytes(frame.payload.try_into().unwrap()));
                    assert!(channel.has_room(consumer, channel.global_ceiling), "delivery {tag} is over a prefetch");
                    assert!(self.waiting.remove(&queued), "{queued:?} is acked, or in a client's hands");
                    channel.unacked.insert(tag, (consumer, queued));
                }
            }
        }
    }

    fn rest(&mut self) {
        self.node.come_to_rest();
        (0..CLIENTS).for_each(|client| self.read(client));
        for channel in &mut self.channels {
            assert!(!channel.is_closing && channel.unconfirmed.is_empty(), "an answer never came");
            for (place, consumer) in channel.consumers.iter().enumerate().filter(|(_, consumer)| !consumer.is_cancelled)
            {
                let has_messages = self.waiting.iter().any(|(queue, _)| *queue == consumer.queue);
                assert!(!has_messages || !channel.has_room(place, channel.global_prefetch), "consumer {place} starves");
            }
            channel.global_ceiling = channel.global_prefetch;
        }
    }

    /// After each action the node makes the moves that go with it.
    fn run(&mut self, script: Vec<(usize, Action, Vec<u8>)>) {
        for (client, action, moves) in script {
            self.act(client, action);
            moves.into_iter().for_each(|choice| _ = self.node.step(choice.into()));
            (0..CLIENTS).for_each(|client| self.read(client));
        }
        self.rest();
    }

    /// Closes every channel, and takes all that the queues have left.
    fn drain(&mut self) {
        (0..CLIENTS).for_each(|client| self.act(client, Action::Close));
        self.rest();
        (0..QUEUES.len()).for_each(|queue| self.act(0, Action::Consume { queue }));
        self.rest();
        assert!(self.waiting.is_empty());
    }
}

fn script(
    qos: impl Strategy<Value = (u16, bool)> + 'static,
    close_weight: u32,
) -> impl Strategy<Value = Vec<(usize, Action, Vec<u8>)>> {
    let queue = || 0..QUEUES.len();
    let route =
        prop_oneof![6 => queue().prop_map(Route::Queue), 2 => Just(Route::Everywhere), 1 => Just(Route::Nowhere)];
    let action = prop_oneof![
        8 => (route, 1..6_usize, any::<bool>())
            .prop_map(|(route, count, is_persistent)| Action::Publish { route, count, is_persistent }),
        4 => queue().prop_map(|queue| Action::Consume { queue }),
        2 => any::<Index>().prop_map(Action::Cancel),
        4 => qos.prop_map(|(prefetch, global)| Action::Qos { prefetch, global }),
        12 => (any::<Index>(), any::<bool>(), prop::bool::weighted(0.3))
            .prop_map(|(which, multiple, requeue)| Action::Settle { which, multiple, requeue }),
        close_weight => Just(Action::Close),
        2 => Just(Action::Rest),
    ];
    vec((prop_oneof![3 => Just(0), 1 => 0..CLIENTS], action, vec(any::<u8>(), 0..10)), 0..100)
}

/// The answer to the first limit's recall must not be taken for the answer to the second's.
#[test]
fn a_global_prefetch_holds_when_it_is_lifted_and_set_again_before_the_queue_has_answered() {
    let publish = |count| Action::Publish { route: Route::Queue(0), count, is_persistent: true };
    let limit = |prefetch| Action::Qos { prefetch, global: true };
    let mut trial = Trial::new();
    trial.act(0, Action::Consume { queue: 0 });
    trial.rest();

    trial.node.holds_notices_back = true;
    for action in [limit(5), limit(0), publish(2), limit(5)] {
        trial.act(0, action);
        trial.node.come_to_rest();
    }
    trial.node.holds_notices_back = false;
    trial.rest();
    trial.act(0, publish(10));
    trial.rest();
    assert_eq!(trial.channels[0].unacked.len(), 5);
}

/// Until every queue has answered, the channel cannot know how much of a new limit is free to lend.
#[test]
fn a_new_global_prefetch_counts_deliveries_that_were_on_their_way_from_a_slower_queue() {
    let publish = |queue| Action::Publish { route: Route::Queue(queue), count: 3, is_persistent: true };
    let (quick, slow, mut trial) = (0, 1, Trial::new());
    [quick, slow].into_iter().for_each(|queue| trial.act(0, Action::Consume { queue }));
    trial.rest();

    trial.node.holds_notices_back = true;
    for action in [publish(slow), Action::Qos { prefetch: 3, global: true }] {
        trial.act(0, action);
        trial.node.come_to_rest();
    }
    trial.node.holds_notices_back = false;
    // Always taking the first move brings all of the first queue's mail ahead of the second's.
    while trial.node.step(0) {}
    trial.rest();
    trial.act(0, publish(quick));
    trial.rest();
    assert_eq!(trial.channels[0].unacked.len(), 3);
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn a_global_prefetch_is_never_exceeded_and_never_left_unused(
        first in 1..6_u16,
        script in script((1..6_u16, Just(true)), 0),
    ) {
        let mut trial = Trial::new();
        (0..CLIENTS).for_each(|client| trial.act(client, Action::Qos { prefetch: first, global: true }));
        trial.rest();
        trial.run(script);
        trial.drain();
    }

    #[test]
    fn under_any_qos_cancels_and_closes_nothing_is_stranded_and_confirms_come_once(
        script in script((0..6_u16, prop::bool::weighted(0.6)), 1),
    ) {
        let mut trial = Trial::new();
        trial.run(script);
        trial.drain();
    }
}
