//! What is encoded decodes to the same.

use proptest::collection::vec;
use proptest::prelude::*;
use segment_format::layout::block::BlockHeader;
use segment_format::layout::checkpoint::{Checkpoint, Label, LogState};
use segment_format::layout::entry::{Entry, EntryKind, Position, Vote};
use segment_format::layout::file::{FileKind, decode_document, encode_document};
use segment_format::layout::index::{Span, decode_spans, encode_spans};
use segment_format::layout::record::{Content, Record};
use segment_format::layout::scan::{Window, scan};
use segment_format::layout::{LogId, Numbers};

use crate::fixture::{Frames, JOURNAL, Piece, SALT, SEGMENT, block};

const NUMBER: std::ops::Range<u64> = 0..1 << 62;

fn content() -> impl Strategy<Value = Content> {
    let kinds = [EntryKind::Normal, EntryKind::Blank, EntryKind::Membership, EntryKind::Lost];
    (0..7, NUMBER, NUMBER, any::<(u64, u32, u8, bool)>()).prop_map(move |(tag, a, b, (leader, count, byte, flag))| {
        match tag {
            0 => Content::Block(BlockHeader { first: a, count: 1, time_ms: b, encoding: byte, transient: flag }),
            1 => Content::Entry {
                position: Position { index: a, term: b, leader },
                kind: kinds[usize::from(byte % 4)],
                items: b..b + u64::from(count),
            },
            2 => Content::Vote(Vote { term: a, leader, committed: flag }),
            3 => Content::Truncate { index: a },
            4 => Content::Label,
            5 => Content::Erase,
            _ => Content::Index,
        }
    })
}

pub fn piece() -> impl Strategy<Value = Piece> {
    (any::<u64>(), content(), vec(any::<u8>(), 4..40), 1..200_usize, any::<bool>()).prop_map(
        |(log, content, pattern, repeats, mirrored)| {
            let payload = pattern.repeat(repeats);
            (Record::new(LogId(log), content, &payload, mirrored), payload)
        },
    )
}

fn numbers() -> impl Strategy<Value = Numbers> {
    vec(prop_oneof![0..1000_u64, NUMBER], 0..50).prop_map(Numbers::from_iter)
}

proptest! {
    #![proptest_config(crate::seeded(100))]

    #[test]
    fn records((record, _) in piece()) {
        let mut bytes = Vec::new();
        record.encode(&mut bytes);
        prop_assert_eq!(Record::decode(&bytes.try_into().unwrap()), Some(record));
    }

    #[test]
    fn frames(writes in vec(vec(piece(), 0..5), 0..5), is_segment: bool, compresses: bool) {
        let id = if is_segment { SEGMENT } else { JOURNAL };
        let mut file = Frames::new(id);
        writes.iter().for_each(|pieces| _ = file.write(pieces, compresses));
        let window = Window::whole(&file.bytes);
        let read = scan(window, id.stamp(SALT), None).frames.into_iter().map(|frame| {
            let payloads = frame.payloads(window);
            payloads.records(|_| true).map(|found| (found.record.clone(), found.payload.unwrap().to_vec())).collect()
        });
        prop_assert_eq!(read.collect::<Vec<Vec<Piece>>>(), writes);
        prop_assert!(scan(window, id.stamp(SALT) ^ 2, None).frames.is_empty(), "another file's frames pass");
    }

    #[test]
    fn entry_payloads(time_ms: u64, command: Vec<u8>, released in numbers()) {
        let entry = Entry { time_ms, command: command.into(), released, ..Entry::default() };
        prop_assert_eq!(Entry::decode_payload(&entry.encode_payload()), Some(entry));
    }

    #[test]
    fn spans(fields: Vec<(u64, u64, u32, u32)>) {
        let span = |(first, time_ms, start, end)| Span { first, time_ms, extent: start..end };
        let spans: Vec<_> = fields.into_iter().map(span).collect();
        prop_assert_eq!(decode_spans(&encode_spans(&spans)), spans);
    }

    #[test]
    fn checkpoints(serial: u64, salt: u64, name: String, snapshot: Vec<u8>, live in numbers(), stored in numbers()) {
        let (label, tail) = (Label { name, ..Label::default() }, vec![Entry { stored, ..Entry::default() }]);
        let log = LogState { label, live, snapshot: snapshot.into(), tail, ..LogState::default() };
        let checkpoint = Checkpoint { serial, salt, logs: vec![log], ..Checkpoint::default() };
        let mut file = encode_document(FileKind::Checkpoint, &checkpoint);
        file.extend(b"left over from a longer one");
        prop_assert_eq!(decode_document(FileKind::Checkpoint, &file), Ok(checkpoint));
    }
}

#[test]
fn a_frame_is_compressed_only_if_that_pays() {
    let mut file = Frames::new(SEGMENT);
    file.write(&[block(0..10)], true).write(&[crate::fixture::entry(0, 0..0, 0..0, false)], false).write(&[], true);
    let frames = scan(Window::whole(&file.bytes), SEGMENT.stamp(SALT), None).frames;
    assert_eq!(frames.iter().map(|frame| frame.header.is_compressed()).collect::<Vec<_>>(), [true, false, false]);
}
