//! A whole session, behind a valid handshake and in front of real queues; and the parsers on their own.
#![no_main]

#[allow(dead_code)]
#[path = "../../../node/protocols/tests/amqp091/wired_node.rs"]
mod wired_node;

use arbitrary::Arbitrary;
use leveret_broker::message::{Properties, Table, Value};
use leveret_broker::metadata::QueueKind;
use leveret_protocols::amqp091::frame::{self, Kind, Parsed};
use leveret_protocols::amqp091::method::Method;
use libfuzzer_sys::fuzz_target;
use wired_node::{FRAME_MAX, WiredNode, handshake};

const QUEUES: [(&str, QueueKind); 3] = [("c", QueueKind::Classic), ("q", QueueKind::Quorum), ("s", QueueKind::Stream)];

/// Raw bytes seldom make a frame, so most steps have their framing done for them.
#[derive(Arbitrary, Debug)]
enum Step<'a> {
    Bytes(&'a [u8]),
    Frame {
        kind: u8,
        channel: u8,
        payload: &'a [u8],
    },
    /// The fields are cut or padded to the length that the method takes.
    Method {
        class: u8,
        method: u8,
        channel: u8,
        fields: &'a [u8],
    },
    Publish {
        queue: u8,
        properties: Option<&'a [u8]>,
        body: &'a [u8],
    },
    Consume {
        queue: u8,
        no_ack: bool,
        exclusive: bool,
    },
    Reopen,
    Alarm(bool),
    Move(u8),
    Rest,
}

fn framed(kind: u8, channel: u8, payload: &[u8]) -> Vec<u8> {
    [&[kind, 0, channel][..], &(payload.len() as u32).to_be_bytes(), payload, &[0xCE]].concat()
}

fn on_first_channel(method: Method<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame::put_method(&mut bytes, 1, &method);
    bytes
}

fn queue_name(choice: u8) -> &'static [u8] {
    QUEUES[usize::from(choice) % QUEUES.len()].0.as_bytes()
}

fn check_parsers(bytes: &[u8]) {
    if let Ok(method) = Method::decode(bytes) {
        let mut again = Vec::new();
        method.encode(&mut again);
        assert_eq!(Method::decode(&again), Ok(method));
    }
    if let Ok(before) = Properties::parse(bytes) {
        let mut changed = Vec::new();
        Properties::put_with_header(&mut changed, bytes, "x", Value::Integer(7)).unwrap();
        let after = Properties::parse(&changed).unwrap();
        assert_eq!(after.headers.and_then(|headers| headers.get("x")), Some(Value::Integer(7)));
        assert_eq!(Properties { headers: before.headers, ..after }, before);
    }
    if let Ok(table) = Table::parse(bytes) {
        assert_eq!(table.sorted().len(), bytes.len());
    }
}

fn check_output(mut output: &[u8]) {
    while !output.is_empty() {
        let Ok(Parsed::Frame(frame)) = frame::parse(output, u32::MAX) else { panic!("the output is not frames") };
        match frame.kind {
            Kind::Method => _ = Method::decode(frame.payload).unwrap(),
            Kind::Header => _ = Properties::parse(frame::parse_content_header(frame.payload).unwrap().1).unwrap(),
            Kind::Body | Kind::Heartbeat => assert!(frame.encoded_len() <= FRAME_MAX as usize),
        }
        output = &output[frame.encoded_len()..];
    }
}

fn take(step: Step<'_>, node: &mut WiredNode) {
    let input = match step {
        Step::Bytes(bytes) => bytes.to_vec(),
        Step::Frame { kind, channel, payload } => {
            check_parsers(payload);
            framed(kind % 9, channel % 3, payload)
        }
        Step::Method { class, method, channel, fields } => {
            let class = [10, 20, 30, 40, 50, 60, 85, 90][usize::from(class % 8)];
            let padded = [&[0, class, 0, method % 13 * 10 + method / 128], fields, &[0; 16]].concat();
            let mut cuts = (4..=padded.len().min(128)).map(|length| &padded[..length]);
            let Some(payload) = cuts.find(|payload| Method::decode(payload).is_ok()) else { return };
            check_parsers(payload);
            framed(Kind::Method as u8, if class == 10 { 0 } else { 1 + channel / 192 }, payload)
        }
        Step::Publish { queue, properties, body } => {
            let (key, properties) = (queue_name(queue), properties.unwrap_or(&[0x10, 0, 2]));
            check_parsers(properties);
            let mut bytes = on_first_channel(Method::BasicPublish {
                ticket: 0,
                exchange: b"",
                key,
                mandatory: true,
                immediate: false,
            });
            frame::put_content_header(&mut bytes, 1, body.len(), |out| out.extend_from_slice(properties));
            bytes.extend(body.chunks(64).flat_map(|piece| framed(Kind::Body as u8, 1, piece)));
            bytes
        }
        Step::Consume { queue, no_ack, exclusive } => {
            let (queue, tag, arguments, [no_local, no_wait]) = (queue_name(queue), b"", Table::default(), [false; 2]);
            on_first_channel(Method::BasicConsume {
                ticket: 0,
                queue,
                tag,
                no_local,
                no_ack,
                exclusive,
                no_wait,
                arguments,
            })
        }
        Step::Reopen => {
            let close = Method::ChannelClose { code: 200, text: b"", class: 0, method: 0 };
            [close, Method::ChannelOpen { reserved: b"" }].map(on_first_channel).concat()
        }
        Step::Alarm(is_ringing) => {
            node.alarm = is_ringing.then_some("low on memory");
            Vec::new()
        }
        Step::Move(choice) => {
            node.step(choice.into());
            return;
        }
        Step::Rest => return node.come_to_rest(),
    };
    node.receive(0, &input);
}

fuzz_target!(|steps: Vec<Step<'_>>| {
    let mut node = WiredNode::new(1, &QUEUES);
    node.receive(0, &handshake());
    steps.into_iter().for_each(|step| take(step, &mut node));
    node.hang_up(0);
    check_output(&node.take_output(0));
});
