//! Journals, segments and stores of one log, laid out as the engine lays them out.

use std::fs;
use std::ops::Range;
use std::path::Path;

use segment_format::layout::block::BlockHeader;
use segment_format::layout::checkpoint::{Checkpoint, Label, LogState, SegmentInfo};
use segment_format::layout::entry::{Entry, Position};
use segment_format::layout::file::{CHECKPOINT_NAMES, FileHeader, FileId, FileKind, encode_document};
use segment_format::layout::frame::{FRAME_ALIGNMENT, FrameBuilder, Seal};
use segment_format::layout::index::Run;
use segment_format::layout::record::{Content, Record};
use segment_format::layout::replay::{Replay, Replayed};
use segment_format::layout::{DISK_BLOCK_BYTES, LogId, Numbers, to_cbor};
use segment_format::{Error, Finding, Reader, Selection, Store};
use tempfile::TempDir;

pub const SALT: u64 = 0x5a17_5a17_5a17_5a17;
pub const LOG: LogId = LogId(7);
pub const JOURNAL: FileId = FileId(4);
pub const SEGMENT: FileId = FileId(3);

pub type Piece = (Record, Vec<u8>);

pub fn body(number: u64) -> Vec<u8> {
    format!("<message {number}>").repeat(100).into_bytes()
}

pub fn time_ms(number: u64) -> u64 {
    1000 + number
}

pub fn numbers(range: Range<u64>) -> Numbers {
    range.collect()
}

fn piece(content: Content, payload: Vec<u8>, mirrored: bool) -> Piece {
    (Record::new(LOG, content, &payload, mirrored), payload)
}

pub fn block(items: Range<u64>) -> Piece {
    let (first, count) = (items.start, (items.end - items.start) as u32);
    let header = BlockHeader { first, count, time_ms: time_ms(first), encoding: 1, transient: false };
    let payload = items.map(body).flat_map(|body| [(body.len() as u32).to_be_bytes().to_vec(), body].concat());
    piece(Content::Block(header), payload.collect(), false)
}

pub fn entry(index: u64, items: Range<u64>, released: Range<u64>, mirrored: bool) -> Piece {
    let (position, command) = (Position { index, term: 1, leader: 0 }, format!("<command {index}>").into());
    let entry = Entry { position, items, released: numbers(released), command, ..Entry::default() };
    piece(entry.content(), entry.encode_payload(), mirrored)
}

fn label() -> Label {
    Label { kind: "classic".into(), vhost: "/".into(), name: "orders".into() }
}

pub struct Frames {
    id: FileId,
    pub bytes: Vec<u8>,
    pub extents: Vec<Range<u32>>,
    echo: Vec<u8>,
    sequence: u64,
    entries: u64,
    pub next_item: u64,
}

impl Frames {
    pub fn new(id: FileId) -> Self {
        let kind = if id.began_as_journal() { FileKind::Journal } else { FileKind::Segment };
        let mut bytes = FileHeader::new(kind, id.stamp(SALT)).encode();
        bytes.resize(DISK_BLOCK_BYTES, 0);
        Self { id, bytes, extents: Vec::new(), echo: Vec::new(), sequence: 0, entries: 0, next_item: 0 }
    }

    /// The journal file that follows this one.
    pub fn successor(&self) -> Self {
        let Self { id, ref echo, sequence, entries, next_item, .. } = *self;
        Self { echo: echo.clone(), sequence, entries, next_item, ..Self::new(FileId(id.0 + 2)) }
    }

    pub fn write(&mut self, pieces: &[Piece], compresses: bool) -> &mut Self {
        let mut frame = FrameBuilder::new(Vec::new());
        pieces.iter().for_each(|(record, payload)| _ = frame.push(record, payload));
        if compresses {
            frame.compress();
        }
        let (stamp, offset, synced) = (self.id.stamp(SALT), self.bytes.len() as u32, self.sequence);
        self.sequence += u64::from(self.id.began_as_journal());
        let pad_to = if self.id.began_as_journal() { DISK_BLOCK_BYTES } else { FRAME_ALIGNMENT };
        let (bytes, echo) =
            frame.seal(Seal { stamp, sequence: self.sequence, synced, offset, pad_to, echo: &self.echo });
        self.bytes.extend(bytes);
        self.extents.push(offset..self.bytes.len() as u32);
        self.echo = echo;
        self
    }

    /// One write, with an entry that brings `count` items.
    pub fn append(&mut self, count: u64, released: Range<u64>, mirrored: bool) -> &mut Self {
        let items = self.next_item..self.next_item + count;
        let named = (self.entries == 0).then(|| piece(Content::Label, to_cbor(&label()), false));
        let mut pieces: Vec<_> = named.into_iter().chain((count > 0).then(|| block(items.clone()))).collect();
        pieces.push(entry(self.entries, items.clone(), released, mirrored));
        (self.entries, self.next_item) = (self.entries + 1, items.end);
        self.write(&pieces, false)
    }

    pub fn publish(&mut self, count: u64) -> &mut Self {
        self.append(count, 0..0, false)
    }

    pub fn release(&mut self, released: Range<u64>) -> &mut Self {
        self.append(0, released, false)
    }

    /// The empty write that says that all before it was synced.
    pub fn mark(&mut self) -> &mut Self {
        self.write(&[], false)
    }

    /// Flips the first byte of `text`, and returns where that is.
    pub fn damage(&mut self, text: &str) -> u32 {
        let at = self.bytes.windows(text.len()).position(|bytes| bytes == text.as_bytes()).expect("it is in the file");
        self.bytes[at] ^= 0xff;
        at as u32
    }

    pub fn wipe_frame(&mut self, frame: usize) {
        self.bytes[self.extents[frame].start as usize..self.extents[frame].end as usize].fill(0);
    }

    pub fn replay(&self) -> Replayed {
        let mut replay = Replay::new(checkpoint());
        replay.read_older_file(self.id, &self.bytes);
        replay.finish()
    }
}

pub fn checkpoint() -> Checkpoint {
    Checkpoint { serial: 1, term: 1, salt: SALT, next_file: JOURNAL.0 + 1, open_from: JOURNAL, ..Checkpoint::default() }
}

/// Items 0 to 11 are in the segment, three to a frame, and 12 to 17 in the journal. 0 to 2 are released.
pub struct Sample {
    pub segment: Frames,
    pub journal: Frames,
    pub checkpoint: Checkpoint,
}

pub const LIVE: Range<u64> = 3..18;

impl Sample {
    pub fn new(compresses: bool) -> Self {
        let (mut segment, mut journal) = (Frames::new(SEGMENT), Frames::new(JOURNAL));
        (0..12).step_by(3).for_each(|first| _ = segment.write(&[block(first..first + 3)], compresses));
        let (extent, bytes) = (segment.extents[0].start..segment.extents[3].end, block(0..12).1.len() as u64);
        segment.mark();
        (journal.entries, journal.next_item) = (1, 12);
        journal.publish(3).publish(3).mark();

        let run = Run { segment: SEGMENT, numbers: 0..12, items: 12, bytes, first_time_ms: 1000, extent, index: None };
        let log = LogState {
            id: LOG,
            label: label(),
            applied: Some(Position { index: 0, term: 1, leader: 0 }),
            next_item: 12,
            live: numbers(3..12),
            runs: vec![run],
            ..LogState::default()
        };
        let file_bytes = segment.bytes.len() as u64;
        let info = SegmentInfo { file: SEGMENT, file_bytes, item_bytes: bytes, compression_tried: compresses };
        Self { segment, journal, checkpoint: Checkpoint { segments: vec![info], logs: vec![log], ..checkpoint() } }
    }

    pub fn save(&self) -> TempDir {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join(SEGMENT.segment_name()), &self.segment.bytes).unwrap();
        fs::write(folder.path().join(JOURNAL.journal_name()), &self.journal.bytes).unwrap();
        save_checkpoint(folder.path(), &self.checkpoint);
        folder
    }
}

pub fn save_checkpoint(folder: &Path, checkpoint: &Checkpoint) {
    for name in CHECKPOINT_NAMES {
        fs::write(folder.join(name), encode_document(FileKind::Checkpoint, checkpoint)).unwrap();
    }
}

pub fn open(path: impl AsRef<Path>) -> Store {
    Reader::open(path).unwrap().stores().next().unwrap().unwrap()
}

/// The offsets that could be read, each checked against its body, and the losses between them.
pub fn read(store: &mut Store, selection: &Selection) -> (Vec<u64>, Vec<Finding>) {
    let (mut offsets, mut losses) = (Vec::new(), Vec::new());
    for item in store.items(LOG.0, selection).unwrap() {
        match item {
            Ok(item) => {
                assert_eq!(item.bytes(), body(item.offset), "wrong bytes at offset {}", item.offset);
                offsets.push(item.offset);
            }
            Err(Error::Lost(finding)) => losses.push(*finding),
            Err(error) => panic!("{error}"),
        }
    }
    assert!(offsets.is_sorted_by(|one, next| one < next), "{offsets:?}");
    (offsets, losses)
}

pub fn salvage() -> Selection {
    let mut selection = Selection::default();
    selection.salvage = true;
    selection
}
