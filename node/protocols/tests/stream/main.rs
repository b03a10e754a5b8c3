//! Properties of the stream protocol's codec and sessions. Seeds are fixed, so a failure replays exactly.

mod frames;
#[allow(dead_code)]
#[path = "../amqp091/wired_node.rs"]
mod wired_node;

use std::io::Write;

use frames::*;
use leveret_broker::metadata::QueueKind;
use leveret_protocols::Session;
use leveret_protocols::stream::command::{Command, key};
use leveret_protocols::stream::entries::{Batch, messages_in};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use wired_node::WiredNode;

const FRAME_MAX: u32 = 4096;
const CHUNK_HEADER_BYTES: usize = 49;

fn node() -> WiredNode {
    let mut node = WiredNode::with_sessions(Session::for_streams, 1, &[("s", QueueKind::Stream)]);
    node.receive(0, &handshake(FRAME_MAX));
    node
}

fn compress(compression: u8, data: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    match compression {
        0 => out.write_all(data),
        1 => flate2::write::GzEncoder::new(&mut out, flate2::Compression::fast()).write_all(data),
        2 => snap::write::FrameEncoder::new(&mut out).write_all(data),
        3 => lz4_flex::frame::FrameEncoder::new(&mut out).auto_finish().write_all(data),
        _ => zstd::stream::copy_encode(data, &mut out, 1),
    }
    .unwrap();
    out
}

/// How it is sent (0 to 4 a batch, 5 alone, 6 with a filter value), its sequence, and its messages.
type Entry = (u8, u64, Vec<Vec<u8>>);

fn entry() -> impl Strategy<Value = Entry> {
    let message = (any::<u8>(), 0..900_usize).prop_map(|(byte, length)| vec![byte; length]);
    (0..7_u8, 0..30_u64, vec(message, 1..6)).prop_map(|(way, sequence, mut messages)| {
        messages.truncate(if way < 5 { usize::MAX } else { 1 });
        (way, sequence, messages)
    })
}

fn frame_of((way, sequence, messages): &Entry) -> Vec<u8> {
    let data: Vec<u8> = messages.iter().flat_map(|message| sized(message)).collect();
    match way {
        0..5 => {
            publish(1, &[(*sequence, batch(*way, messages.len() as u16, data.len() as u32, &compress(*way, &data)))])
        }
        5 => publish(1, &[(*sequence, data)]),
        _ => publish(2, &[(*sequence, [text("value"), data].concat())]),
    }
}

proptest! {
    #![proptest_config(Config { cases: 100, rng_seed: RngSeed::Fixed(5552), failure_persistence: None, ..Config::default() })]

    #[test]
    fn however_input_is_cut_all_is_confirmed_and_what_is_new_is_delivered(entries in vec(entry(), 0..20), piece in 1..3000_usize) {
        let (mut node, mut expected, mut last) = (node(), Vec::new(), None);
        let input = [subscribe(0, &[])].into_iter().chain(entries.iter().map(frame_of)).collect::<Vec<_>>().concat();
        for (turn, piece) in input.chunks(piece).enumerate() {
            node.receive(0, piece);
            node.step(turn);
        }
        node.come_to_rest();
        for (_, sequence, messages) in &entries {
            expected.extend(messages.iter().filter(|_| Some(*sequence) > last));
            last = last.max(Some(*sequence));
        }

        let (output, mut confirmed, mut delivered) = (node.take_output(0), Vec::new(), Vec::new());
        for (key, fields) in split(&output) {
            assert!(fields.len() + 8 <= FRAME_MAX as usize);
            if key == key::PUBLISH_CONFIRM {
                confirmed.extend(fields[5..].as_chunks().0.iter().copied().map(u64::from_be_bytes));
            } else if key == key::DELIVER {
                let (header, data) = fields.split_at(CHUNK_HEADER_BYTES);
                assert_eq!(header[25..33], (delivered.len() as u64).to_be_bytes());
                assert_eq!(header[33..37], crc32fast::hash(data).to_be_bytes());
                assert_eq!(header[3..5], (messages_in(data).count() as u16).to_be_bytes());
                delivered.extend(messages_in(data));
            }
        }
        assert_eq!(confirmed, Vec::from_iter(entries.iter().map(|(_, sequence, _)| *sequence)));
        assert_eq!(delivered, expected);
    }

    #[test]
    fn a_publish_that_is_cut_short_or_runs_on_is_unreadable(entry in entry()) {
        let frame = &frame_of(&entry)[4..];
        assert!(matches!(Command::decode(frame), Ok(Command::Publish { .. })));
        assert!((0..frame.len()).all(|length| Command::decode(&frame[..length]).is_err()));
        assert!(Command::decode(&[frame, &[0]].concat()).is_err());
    }

    #[test]
    fn a_batch_never_unpacks_past_its_stated_size(compression in 1..5_u8, length in 0..20_000_usize, short in 1..5_u32) {
        let unpacked = sized(&vec![7; length]);
        let (data, unpacked_bytes) = (&compress(compression, &unpacked), unpacked.len() as u32);
        let batch = Batch { compression, count: 1, unpacked_bytes, data };
        assert_eq!(batch.unpack().unwrap(), unpacked);
        assert!(Batch { unpacked_bytes: unpacked_bytes - short, ..batch }.unpack().is_err());
    }

    #[test]
    fn whatever_is_damaged_a_session_writes_whole_frames_and_ends(
        entries in vec(entry(), 0..3),
        requests in vec((0..32_u16, vec(0..4_u8, 0..12)), 0..6),
        flips in vec(any::<(usize, u8)>(), 0..4),
    ) {
        let requests = requests.iter().map(|(key, fields)| request(*key, &[&text("s"), fields]));
        let team = subscribe(1, &[("single-active-consumer", "true"), ("name", "team")]);
        let mut input = [team].into_iter().chain(entries.iter().map(frame_of)).chain(requests).collect::<Vec<_>>().concat();
        let length = input.len();
        flips.into_iter().for_each(|(at, bits)| input[at % length] ^= bits);
        let mut node = node();
        node.receive(0, &input);
        node.hang_up(0);
        assert!(split(&node.take_output(0)).len() >= 4);
    }
}
