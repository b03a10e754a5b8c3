//! Two sessions of the stream protocol, behind a valid handshake and in front of a real stream.
#![no_main]

#[path = "../../../node/protocols/tests/stream/frames.rs"]
mod frames;
#[allow(dead_code)]
#[path = "../../../node/protocols/tests/amqp091/wired_node.rs"]
mod wired_node;

use arbitrary::Arbitrary;
use frames::*;
use leveret_broker::metadata::QueueKind;
use leveret_protocols::Session;
use libfuzzer_sys::fuzz_target;
use wired_node::WiredNode;

/// Raw bytes seldom make a frame, so most steps have their framing done for them.
#[derive(Arbitrary, Debug)]
enum Step<'a> {
    Bytes(&'a [u8]),
    Frame {
        key: u8,
        is_response: bool,
        version: u8,
        fields: &'a [u8],
    },
    /// With the stream's name between the two.
    Request {
        key: u8,
        before: &'a [u8],
        after: &'a [u8],
    },
    Message {
        sequence: u8,
        filter_value: Option<&'a str>,
        body: &'a [u8],
    },
    Batch {
        sequence: u8,
        compression: u8,
        count: u8,
        unpacked_bytes: u16,
        data: &'a [u8],
    },
    Subscribe {
        subscription: u8,
        in_team: bool,
        filter_value: Option<&'a str>,
    },
    AnswerUpdate {
        correlation: u8,
        start: u8,
    },
    Alarm(bool),
    Move(u8),
    Rest,
}

fn bytes_of(step: Step<'_>) -> Vec<u8> {
    match step {
        Step::Bytes(bytes) => bytes.to_vec(),
        Step::Frame { key, is_response, version, fields } => {
            frame(u16::from(key % 32) | u16::from(is_response) << 15, u16::from(version % 3), &[fields])
        }
        Step::Request { key, before, after } => request(u16::from(key % 32), &[before, &text("s"), after]),
        Step::Message { sequence, filter_value: None, body } => publish(1, &[(sequence.into(), sized(body))]),
        Step::Message { sequence, filter_value: Some(value), body } => {
            publish(2, &[(sequence.into(), [text(value), sized(body)].concat())])
        }
        Step::Batch { sequence, compression, count, unpacked_bytes, data } => {
            publish(1, &[(sequence.into(), batch(compression % 5, count.into(), unpacked_bytes.into(), data))])
        }
        Step::Subscribe { subscription, in_team, filter_value } => {
            let team = [("single-active-consumer", if in_team { "true" } else { "false" }), ("name", "team")];
            subscribe(
                subscription % 4,
                &Vec::from_iter(team.into_iter().chain(filter_value.map(|it| ("filter.0", it)))),
            )
        }
        Step::AnswerUpdate { correlation, start } => {
            frame(0x801a, 1, &[&[0, 0, 0, correlation % 8], &[0, 1, 0, start % 6], &[0; 8]])
        }
        Step::Alarm(_) | Step::Move(_) | Step::Rest => Vec::new(),
    }
}

fuzz_target!(|steps: Vec<(bool, Step<'_>)>| {
    let mut node = WiredNode::with_sessions(Session::for_streams, 2, &[("s", QueueKind::Stream)]);
    (0..2).for_each(|connection| node.receive(connection, &handshake(4096)));
    for (connection, step) in steps {
        match step {
            Step::Alarm(is_on) => node.alarm = is_on.then_some("low on memory"),
            Step::Move(choice) => _ = node.step(choice.into()),
            Step::Rest => node.come_to_rest(),
            step => node.receive(connection.into(), &bytes_of(step)),
        }
    }
    for connection in 0..2 {
        node.hang_up(connection);
        split(&node.take_output(connection));
    }
});
