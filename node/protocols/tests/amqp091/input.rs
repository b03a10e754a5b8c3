//! A session takes its input however it is cut, and whatever it says.

use leveret_broker::Code;
use leveret_broker::metadata::QueueKind;
use leveret_protocols::amqp091::frame::{Kind, PROTOCOL_HEADER};
use leveret_protocols::amqp091::method::Method;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::client::{bind, consume, frames, method, method_in, publish, raw_frame};
use crate::oracle::any_method_payload;
use crate::seeded;
use crate::wired_node::{FRAME_MAX, WiredNode, handshake};

const QUEUES: &[(&str, QueueKind)] = &[("a", QueueKind::Classic), ("b", QueueKind::Quorum), ("s", QueueKind::Stream)];

/// Requests whose answers do not depend on when the queues get to them.
fn orderly_request() -> impl Strategy<Value = Vec<u8>> {
    let body_bytes = prop_oneof![5 => 0..40_usize, 1 => 0..6 * FRAME_MAX as usize];
    let queue = || select(&["a", "b"][..]);
    prop_oneof![
        6 => (select(&["a", "b", "nowhere"][..]), any::<bool>(), body_bytes).prop_map(|(key, is_persistent, bytes)| {
            publish("", key, is_persistent, &(0..bytes).map(|at| (at % 251) as u8).collect::<Vec<_>>())
        }),
        4 => (queue(), any::<bool>())
            .prop_map(|(queue, no_ack)| method(Method::BasicGet { ticket: 0, queue: queue.as_bytes(), no_ack })),
        1 => queue()
            .prop_map(|queue| method(Method::QueuePurge { ticket: 0, queue: queue.as_bytes(), no_wait: false })),
        1 => queue().prop_map(|queue| bind(queue, "amq.fanout")),
        1 => Just(method(Method::BasicRecover { requeue: true })),
        1 => Just(raw_frame(Kind::Heartbeat, 0, &[])),
    ]
}

fn any_request() -> impl Strategy<Value = Vec<u8>> {
    let kind = select(&[Kind::Method, Kind::Header, Kind::Body, Kind::Heartbeat][..]);
    let reopen = [Method::ChannelCloseOk {}, Method::ChannelOpen { reserved: b"" }].map(method).concat();
    prop_oneof![
        10 => orderly_request(),
        3 => select(QUEUES).prop_map(|(queue, _)| consume(queue, b"")),
        3 => Just(reopen),
        6 => (prop_oneof![9 => Just(1), 1 => 0..3_u16], any_method_payload())
            .prop_map(|(channel, payload)| raw_frame(Kind::Method, channel, &payload)),
        1 => (kind, 0..3_u16, vec(any::<u8>(), 0..20))
            .prop_map(|(kind, channel, bytes)| raw_frame(kind, channel, &bytes)),
    ]
}

/// Gives the node a number of steps after each piece, and returns all that it wrote.
fn output_for(input: &[u8], cuts: &[(Index, u8)]) -> Vec<u8> {
    let mut cuts: Vec<_> = cuts.iter().map(|(place, steps)| (place.index(input.len() + 1), *steps)).collect();
    cuts.sort_unstable();
    let (mut node, mut start) = (WiredNode::new(1, QUEUES), 0);
    for (end, steps) in cuts.into_iter().chain([(input.len(), 0)]) {
        node.receive(0, &input[start..end]);
        (0..steps % 16).for_each(|step| _ = node.step((steps / 16 + step).into()));
        start = end;
    }
    node.come_to_rest();
    node.hang_up(0);
    node.take_output(0)
}

fn assert_is_well_formed(output: &[u8]) {
    if output != PROTOCOL_HEADER {
        frames(output).for_each(|frame| _ = method_in(frame));
    }
}

#[test]
fn input_may_come_a_byte_at_a_time() {
    let get = method(Method::BasicGet { ticket: 0, queue: b"a", no_ack: true });
    let (input, mut node) = ([handshake(), publish("", "a", true, b"body"), get].concat(), WiredNode::new(1, QUEUES));
    input.chunks(1).for_each(|byte| node.receive(0, byte));
    node.come_to_rest();
    let output = node.take_output(0);
    assert_eq!(frames(&output).last().unwrap().payload, b"body");
    assert_eq!(output, output_for(&input, &[]));
}

#[test]
fn an_oversized_frame_is_refused_on_its_first_seven_bytes() {
    let output = output_for(&[&handshake()[..], &[Kind::Body as u8, 0, 1, 0xff, 0xff, 0xff, 0xff]].concat(), &[]);
    let last = frames(&output).last().and_then(method_in);
    assert!(matches!(last, Some(Method::ConnectionClose { code, .. }) if code == Code::FrameError as u16), "{last:?}");
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn where_the_input_is_cut_makes_no_difference(
        requests in vec(orderly_request(), 0..30),
        cuts in vec(any::<(Index, u8)>(), 1..40),
    ) {
        let input = [handshake(), requests.concat()].concat();
        prop_assert!(output_for(&input, &cuts) == output_for(&input, &[]));
    }

    #[test]
    fn any_frames_get_well_formed_answers_and_the_session_still_ends(
        requests in vec(any_request(), 0..30),
        cuts in vec(any::<(Index, u8)>(), 0..20),
    ) {
        assert_is_well_formed(&output_for(&[handshake(), requests.concat()].concat(), &cuts));
    }

    #[test]
    fn damage_anywhere_in_a_conversation_never_panics(
        requests in vec(any_request(), 0..15),
        changes in vec(any::<(Index, u8)>(), 1..4),
        cuts in vec(any::<(Index, u8)>(), 0..8),
    ) {
        let mut input = [handshake(), requests.concat()].concat();
        changes.into_iter().for_each(|(place, byte)| *place.get_mut(&mut input) = byte);
        assert_is_well_formed(&output_for(&input, &cuts));
    }
}
