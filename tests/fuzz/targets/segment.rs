//! Scanning, replay and documents. Files are built with good checksums around arbitrary contents, and then damaged.
#![no_main]

use std::ops::Range;

use arbitrary::Arbitrary;
use libfuzzer_sys::fuzz_target;
use segment_format::layout::block::{Block, BlockHeader};
use segment_format::layout::checkpoint::{Checkpoint, LogState, SealedJournal};
use segment_format::layout::entry::{Entry, EntryKind, Members, Position, Vote};
use segment_format::layout::file::{FileId, FileKind, HEADER_BYTES, Identity, decode_document, encode_document};
use segment_format::layout::frame::{FRAME_ALIGNMENT, FRAME_HEADER_BYTES, FrameBuilder, Seal};
use segment_format::layout::index::{Run, decode_spans};
use segment_format::layout::record::{Content, Record};
use segment_format::layout::replay::Replay;
use segment_format::layout::scan::{Window, scan};
use segment_format::layout::{LogId, Numbers};

const SALT: u64 = 0x5a17;
const FILES: [FileId; 2] = [FileId(0), FileId(2)];

#[derive(Arbitrary, Debug)]
struct Input<'a> {
    checkpoint: CheckpointPlan,
    writes: Vec<Write<'a>>,
    /// Done to the finished files.
    damage: Vec<(bool, Change)>,
    window: (u16, u16),
    document: &'a [u8],
}

/// A place and its new byte.
type Change = (u16, u8);

/// Mostly small, so that numbers meet; otherwise anything.
#[derive(Arbitrary, Clone, Copy, Debug)]
enum Number {
    Tiny(bool),
    Small(u8),
    Any(u64),
}

#[derive(Arbitrary, Debug)]
struct CheckpointPlan {
    replay_after: Number,
    sealed_end: Option<u16>,
    applied: Option<Number>,
    live: (u8, u8),
    run: Option<(u8, u8)>,
    /// Done before its checksums are made.
    changes: Vec<Change>,
}

#[derive(Arbitrary, Debug)]
struct Write<'a> {
    is_in_second_file: bool,
    /// Sequence and synced mark, if not the next in order.
    marks: Option<(Number, Number)>,
    records: Vec<(bool, bool, RecordPlan<'a>)>,
    is_compressed: bool,
    /// Done to the header before its checksum is made.
    header_change: Option<Change>,
}

#[derive(Arbitrary, Debug)]
enum RecordPlan<'a> {
    Block { first: Number, items: Vec<&'a [u8]>, transient: bool },
    Entry { index: Number, first: Number, count: u8, released: (u8, u8), payload: Option<&'a [u8]> },
    Vote(Number),
    Truncate(Number),
    Label(&'a [u8]),
    Erase,
    Index(&'a [u8]),
}

impl Number {
    fn get(self) -> u64 {
        match self {
            Self::Tiny(number) => number.into(),
            Self::Small(number) => number.into(),
            Self::Any(number) => number,
        }
    }

    fn position(self) -> Position {
        Position { index: self.get(), term: 1, leader: 0 }
    }
}

fn range((start, count): (u8, u8)) -> Range<u64> {
    start.into()..u64::from(start) + u64::from(count)
}

fn numbers(stretch: (u8, u8)) -> Numbers {
    range(stretch).collect()
}

fn change(bytes: &mut [u8], (place, byte): Change) {
    if let Some(place) = usize::from(place).checked_rem(bytes.len()) {
        bytes[place] = byte;
    }
}

impl RecordPlan<'_> {
    fn build(&self) -> (Content, Vec<u8>) {
        match *self {
            Self::Block { first, ref items, transient } => {
                let header =
                    BlockHeader { first: first.get(), count: items.len() as u32, time_ms: 0, encoding: 1, transient };
                let prefixed = |item: &&[u8]| [&(item.len() as u32).to_be_bytes(), *item].concat();
                (Content::Block(header), items.iter().flat_map(prefixed).collect())
            }
            Self::Entry { index, first, count, released, payload } => {
                let (position, items) = (index.position(), first.get()..first.get().saturating_add(count.into()));
                let entry =
                    Entry { position, kind: EntryKind::Normal, items, released: numbers(released), ..Entry::default() };
                (entry.content(), payload.map_or_else(|| entry.encode_payload(), <[u8]>::to_vec))
            }
            Self::Vote(term) => (Content::Vote(Vote { term: term.get(), leader: 1, committed: true }), Vec::new()),
            Self::Truncate(index) => (Content::Truncate { index: index.get() }, Vec::new()),
            Self::Label(payload) => (Content::Label, payload.to_vec()),
            Self::Erase => (Content::Erase, Vec::new()),
            Self::Index(payload) => (Content::Index, payload.to_vec()),
        }
    }
}

/// A file with good checksums, whatever `body` holds.
fn document(kind: FileKind, body: &[u8]) -> Vec<u8> {
    let mut file = encode_document(kind, &());
    file.truncate(HEADER_BYTES - 12);
    file.extend([body.len() as u32, crc32fast::hash(body)].map(u32::to_le_bytes).as_flattened());
    file.extend(crc32fast::hash(&file).to_le_bytes());
    [&file, body].concat()
}

impl CheckpointPlan {
    fn build(&self) -> Vec<u8> {
        let run = |stretch| Run {
            segment: FileId(1),
            numbers: range(stretch),
            items: 1,
            bytes: 1,
            first_time_ms: 0,
            extent: 0..1,
            index: None,
        };
        let (applied, runs) = (self.applied.map(Number::position), self.run.map(run).into_iter().collect());
        let checkpoint = Checkpoint {
            term: 1,
            salt: SALT,
            replay_after: self.replay_after.get(),
            sealed: self.sealed_end.map(|end| SealedJournal { file: FILES[0], end: end.into() }).into_iter().collect(),
            open_from: FILES[usize::from(self.sealed_end.is_some())],
            logs: vec![LogState { applied, live: numbers(self.live), runs, ..LogState::default() }],
            ..Checkpoint::default()
        };
        let mut body = encode_document(FileKind::Checkpoint, &checkpoint).split_off(HEADER_BYTES);
        self.changes.iter().for_each(|planned| change(&mut body, *planned));
        document(FileKind::Checkpoint, &body)
    }
}

fn build_journals(writes: &[Write<'_>]) -> [Vec<u8>; 2] {
    let (mut files, mut echo) = ([Vec::new(), Vec::new()], Vec::new());
    for (before, write) in (0..).zip(writes) {
        let mut builder = FrameBuilder::new(Vec::new());
        for (log, is_mirrored, plan) in &write.records {
            let (content, payload) = plan.build();
            builder.push(&Record::new(LogId((*log).into()), content, &payload, *is_mirrored), &payload);
        }
        if write.is_compressed {
            builder.compress();
        }
        let file = usize::from(write.is_in_second_file);
        let (sequence, synced) = write.marks.map_or((before + 1, before), |marks| (marks.0.get(), marks.1.get()));
        let (stamp, offset) = (FILES[file].stamp(SALT), files[file].len() as u32);
        let mut frame;
        (frame, echo) = builder.seal(Seal { stamp, sequence, synced, offset, pad_to: FRAME_ALIGNMENT, echo: &echo });
        if let Some(planned) = write.header_change {
            change(&mut frame[8..FRAME_HEADER_BYTES], planned);
            let crc = crc32fast::hash(&frame[8..FRAME_HEADER_BYTES]);
            frame[4..8].copy_from_slice(&crc.to_le_bytes());
            echo[..FRAME_HEADER_BYTES].copy_from_slice(&frame[..FRAME_HEADER_BYTES]);
        }
        files[file].extend(frame);
    }
    files
}

/// Reads as a segment's reader does.
fn read_frames(window: Window<'_>, stamp: u64, live: &Numbers) {
    let frames = scan(window, stamp, None).frames;
    assert!(frames.is_sorted_by_key(|frame| frame.header.offset));
    for frame in frames {
        for found in frame.payloads(window).records(|_| true) {
            let Some(payload) = found.payload else { continue };
            assert!(found.record.matches(payload));
            match found.record.content {
                Content::Block(header) => drop(Block { header, payload: payload.to_vec().into() }.live_parts(live)),
                _ => drop((decode_spans(payload), Entry::decode_payload(payload), Members::decode(payload))),
            }
        }
    }
}

fn replay(checkpoint: Checkpoint, files: &[Vec<u8>; 2]) {
    let mut replay = Replay::new(checkpoint);
    FILES.iter().zip(files).rev().for_each(|(id, bytes)| replay.read_older_file(*id, bytes));
    for log in replay.finish().logs.values() {
        let live = log.state.live_after_tail();
        for block in log.blocks.values() {
            assert!(block.header.numbers().any(|number| live.contains(number)), "a dead block is kept");
        }
    }
}

fuzz_target!(|input: Input<'_>| {
    let _ = decode_document::<Identity>(FileKind::Identity, &document(FileKind::Identity, input.document));
    let _ = Checkpoint::newest([input.document, &document(FileKind::Checkpoint, input.document)]);

    let mut files = build_journals(&input.writes);
    input.damage.iter().for_each(|(file, planned)| change(&mut files[usize::from(*file)], *planned));
    let (start, live) = (u32::from(input.window.0) * FRAME_ALIGNMENT as u32, numbers(input.checkpoint.live));
    for (id, bytes) in FILES.iter().zip(&files) {
        let whole = Window::whole(bytes);
        read_frames(whole, id.stamp(SALT), &live);
        read_frames(whole.narrowed(start..start + u32::from(input.window.1)), id.stamp(SALT), &live);
    }
    if let Ok((checkpoint, _)) = Checkpoint::newest([&input.checkpoint.build(), &[]]) {
        replay(checkpoint, &files);
    }
});
