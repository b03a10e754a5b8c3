//! What a session does while its publish credit is spent, or others wait for its memory.

use std::time::Duration;

use leveret_broker::message::Table;
use leveret_broker::metadata::{Metadata, Origin, QueueKind};
use leveret_broker::queue::{ChannelId, Notice};
use leveret_protocols::amqp091::frame::put_method;
use leveret_protocols::amqp091::method::Method;
use leveret_protocols::{Arrival, Context, Session};

use crate::client::{bind, frames, method_in, publish};
use crate::wired_node::{WiredNode, handshake};

#[test]
fn frames_behind_a_refused_request_go_on_once_another_channel_returns_the_credit() {
    let mut node = WiredNode::new(1, &[("q", QueueKind::Classic)]);
    let mut input = handshake();
    let open = Method::ChannelOpen { reserved: b"" };
    let arguments = Table::default();
    let refused = Method::QueueBind { ticket: 0, queue: b"q", exchange: b"none", key: b"", no_wait: false, arguments };
    for method in [open, refused, Method::ChannelCloseOk {}, open] {
        put_method(&mut input, 2, &method);
    }
    input.extend(publish("", "q", true, &vec![0; 5 << 20]));
    node.receive(0, &input);
    while node.step(0) {}
    let output = node.take_output(0);
    let opened = frames(&output).filter(|frame| matches!(method_in(*frame), Some(Method::ChannelOpenOk { .. })));
    assert_eq!(opened.map(|frame| frame.channel).collect::<Vec<_>>(), [1, 2, 2]);
}

#[test]
fn the_copies_of_a_large_message_go_to_their_queues_a_few_at_a_time_even_if_its_publisher_hangs_up() {
    let names = ["a", "b", "c", "d", "e"];
    let mut node = WiredNode::new(1, &names.map(|name| (name, QueueKind::Classic)));
    node.receive(0, &[handshake(), names.map(|name| bind(name, "amq.fanout")).concat()].concat());
    node.come_to_rest();
    node.holds_notices_back = true;
    node.receive(0, &publish("amq.fanout", "", true, &vec![0; 9 << 20]));
    node.come_to_rest();
    assert_eq!(node.stored_count(), 2);
    node.holds_notices_back = false;
    node.hang_up(0);
    assert_eq!(node.stored_count(), 5);
}

#[test]
fn only_an_unbroken_wait_of_others_counts_against_a_consumer() {
    let loopback = ([127, 0, 0, 1], 5672).into();
    let mut session = Session::new(Default::default(), 0, Arrival::plain(loopback, loopback), Duration::ZERO);
    let (metadata, census) = (&Metadata::default(), &Default::default());
    let closed_at = [0].into_iter().chain(100..200).find(|seconds| {
        let (now, origin) = (Duration::from_secs(*seconds), Origin { node: 0, random: || 0 });
        let cx = Context { metadata, metadata_version: 0, alarm: None, now, origin, census };
        session.notify(ChannelId::default(), Notice::Demand(true), &cx);
        session.is_aborted()
    });
    assert_eq!(closed_at, Some(130));
}
