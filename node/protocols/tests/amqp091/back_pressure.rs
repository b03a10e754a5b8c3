//! What a session does while its publish credit is spent.

use leveret_broker::message::Table;
use leveret_broker::metadata::QueueKind;
use leveret_protocols::amqp091::frame::put_method;
use leveret_protocols::amqp091::method::Method;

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
