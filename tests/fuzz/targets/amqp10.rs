//! A connection of AMQP 1.0, behind a valid login and in front of real queues.
#![no_main]

#[allow(dead_code)]
#[path = "../../../node/protocols/tests/amqp091/wired_node.rs"]
mod wired_node;

use arbitrary::Arbitrary;
use leveret_broker::message::amqp10::{Compound, Datum, put, put_descriptor, put_list, put_map, section};
use leveret_broker::metadata::QueueKind;
use leveret_protocols::amqp10::frame::{self, *};
use libfuzzer_sys::fuzz_target;
use wired_node::{FRAME_MAX, WiredNode};

const QUEUES: [(&str, QueueKind); 3] = [("c", QueueKind::Classic), ("q", QueueKind::Quorum), ("s", QueueKind::Stream)];
const ADDRESSES: [Option<&str>; 6] =
    [Some("/queues/c"), Some("/queues/q"), Some("/queues/s"), Some("/exchanges/amq.fanout"), Some("/management"), None];
const WINDOW: u32 = 1000;

#[derive(Arbitrary, Debug)]
enum Field<'a> {
    Null,
    Bool(bool),
    Small(u8),
    Uint(u32),
    Text(&'a str),
    Symbol(&'a str),
    Encoded(&'a [u8]),
}

/// Raw bytes seldom make a frame, so most steps have their framing done for them.
#[derive(Arbitrary, Debug)]
enum Step<'a> {
    Bytes(&'a [u8]),
    Performative {
        code: u8,
        channel: bool,
        fields: Vec<Field<'a>>,
        payload: &'a [u8],
    },
    Attach {
        handle: u8,
        receives: bool,
        is_settled: bool,
        address: u8,
        sql: Option<&'a str>,
    },
    Flow {
        handle: u8,
        window: u8,
        credit: u8,
        is_drain: bool,
    },
    /// A body follows the `sections`, unless the message has more to come.
    Transfer {
        handle: u8,
        id: u8,
        is_settled: bool,
        has_more: bool,
        sections: Vec<(u8, Vec<Field<'a>>)>,
    },
    Settle {
        first: u8,
        last: u8,
        outcome: u8,
        fields: Vec<Field<'a>>,
    },
    Detach(u8),
    BeginAgain,
    Alarm(bool),
    Move(u8),
    Rest,
}

fn put_fields(list: &mut Compound<'_>, fields: &[Field<'_>]) {
    for field in fields {
        match *field {
            Field::Null => _ = list.put(Datum::Null),
            Field::Bool(is) => _ = list.put(is),
            Field::Small(number) => _ = list.put(u32::from(number % 4)),
            Field::Uint(number) => _ = list.put(number),
            Field::Text(text) => _ = list.put(text),
            Field::Symbol(text) => _ = list.put(Datum::Symbol(text.as_bytes())),
            Field::Encoded(bytes) => list.slot().extend_from_slice(bytes),
        }
    }
}

fn put_begin(out: &mut Vec<u8>) {
    frame::put(out, 0, BEGIN, |fields| _ = fields.put(Datum::Null).put(0).put(WINDOW).put(WINDOW));
}

fn login() -> Vec<u8> {
    let mut out = SASL_HEADER.to_vec();
    frame::put(&mut out, 0, SASL_INIT, |fields| {
        fields.put(Datum::Symbol(b"PLAIN")).put(Datum::Binary(b"\0guest\0guest"));
    });
    out.extend_from_slice(AMQP_HEADER);
    frame::put(&mut out, 0, OPEN, |fields| _ = fields.put("fuzz").put(Datum::Null).put(FRAME_MAX));
    put_begin(&mut out);
    out
}

fn put_source(out: &mut Vec<u8>, address: Option<&str>, sql: Option<&str>) {
    put_list(put_descriptor(out, SOURCE), |source| {
        (0..6).fold(source.put(address), |source, _| source.put(Datum::Null));
        put_map(source.slot(), |filters| sql.into_iter().for_each(|sql| _ = filters.entry("amqp:sql-filter", sql)));
    });
}

fn message(sections: &[(u8, Vec<Field<'_>>)], has_body: bool) -> Vec<u8> {
    let mut out = Vec::new();
    for (code, fields) in sections {
        match section::HEADER + code % 9 {
            code @ (section::HEADER | section::PROPERTIES | section::SEQUENCE) => {
                put_list(put_descriptor(&mut out, code), |list| put_fields(list, fields));
            }
            code => put_map(put_descriptor(&mut out, code), |map| put_fields(map, fields)),
        }
    }
    if has_body {
        put(put_descriptor(&mut out, section::DATA), Datum::Binary(b"body"));
    }
    out
}

fn bytes_of(step: Step<'_>) -> Vec<u8> {
    let (mut bytes, link) = (Vec::new(), |handle: u8| u32::from(handle % 4));
    let out = &mut bytes;
    match step {
        Step::Bytes(bytes) => out.extend_from_slice(bytes),
        Step::Performative { code, channel, fields, payload } => {
            put_with_payload(out, channel.into(), OPEN + code % 9, payload.len(), |list| put_fields(list, &fields));
            out.extend_from_slice(payload);
        }
        Step::Attach { handle, receives, is_settled, address, sql } => frame::put(out, 0, ATTACH, |fields| {
            let address = ADDRESSES[usize::from(address) % ADDRESSES.len()];
            fields.put("link").put(link(handle)).put(receives).put(Datum::Ubyte(is_settled.into())).put(Datum::Null);
            put_source(fields.slot(), address, sql);
            put_list(put_descriptor(fields.slot(), TARGET), |target| _ = target.put(address));
            fields.put(Datum::Null).put(false).put(0);
        }),
        Step::Flow { handle, window, credit, is_drain } => frame::put(out, 0, FLOW, |fields| {
            fields.put(0).put(u32::from(window)).put(0).put(WINDOW);
            fields.put(link(handle)).put(0).put(u32::from(credit)).put(Datum::Null).put(is_drain);
        }),
        Step::Transfer { handle, id, is_settled, has_more, sections } => {
            let message = message(&sections, !has_more);
            put_with_payload(out, 0, TRANSFER, message.len(), |fields| {
                fields.put(link(handle)).put(u32::from(id)).put(Datum::Binary(&[id])).put(0);
                fields.put(is_settled).put(has_more);
            });
            out.extend(message);
        }
        Step::Settle { first, last, outcome, fields } => frame::put(out, 0, DISPOSITION, |list| {
            let state = list.put(true).put(u32::from(first)).put(u32::from(last)).put(true).slot();
            put_list(put_descriptor(state, RECEIVED + outcome % 5), |state| put_fields(state, &fields));
        }),
        Step::Detach(handle) => frame::put(out, 0, DETACH, |fields| _ = fields.put(link(handle)).put(true)),
        Step::BeginAgain => {
            put_parting(out, 0, END, None);
            put_begin(out);
        }
        Step::Alarm(_) | Step::Move(_) | Step::Rest => {}
    }
    bytes
}

/// The performatives, in order.
fn codes_in(mut output: &[u8]) -> Vec<u8> {
    let mut codes = Vec::new();
    while !output.is_empty() {
        if let Some(rest) = output.strip_prefix(SASL_HEADER).or(output.strip_prefix(AMQP_HEADER)) {
            output = rest;
            continue;
        }
        let Ok(Parsed::Frame { body, length, .. }) = parse(output, u32::MAX) else {
            panic!("the output is not frames")
        };
        if !body.is_empty() {
            let Ok(performative) = Performative::read(body) else { panic!("a frame is malformed") };
            assert!(performative.code != TRANSFER || length <= FRAME_MAX as usize);
            codes.push(performative.code);
        }
        output = &output[length..];
    }
    codes
}

fuzz_target!(|steps: Vec<Step<'_>>| {
    let mut node = WiredNode::new(1, &QUEUES);
    node.receive(0, &login());
    node.come_to_rest();
    assert_eq!(codes_in(&node.take_output(0)), [SASL_MECHANISMS, SASL_OUTCOME, OPEN, BEGIN]);
    for step in steps {
        match step {
            Step::Alarm(is_on) => node.alarm = is_on.then_some("low on memory"),
            Step::Move(choice) => _ = node.step(choice.into()),
            Step::Rest => node.come_to_rest(),
            step => node.receive(0, &bytes_of(step)),
        }
    }
    node.hang_up(0);
    codes_in(&node.take_output(0));
});
