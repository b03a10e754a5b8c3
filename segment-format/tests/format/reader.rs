//! The public reader.

use std::fs;

use segment_format::layout::checkpoint::SegmentInfo;
use segment_format::layout::file::{CHECKPOINT_NAMES, FileId};
use segment_format::layout::index::Run;
use segment_format::{Error, FileRole, FindingKind, Reader, Selection, Store};

use crate::fixture::*;

fn all(offsets: impl IntoIterator<Item = u64>) -> (Vec<u64>, Vec<segment_format::Finding>) {
    (offsets.into_iter().collect(), Vec::new())
}

fn kinds(store: &Store) -> Vec<FindingKind> {
    store.inspect().unwrap().findings.iter().map(|finding| finding.kind).collect()
}

#[test]
fn live_items_come_in_order_from_segments_and_the_journal() {
    for compresses in [false, true] {
        let folder = Sample::new(compresses).save();
        let mut store = open(&folder);
        let log = &store.logs()[0];
        assert_eq!((log.name.queue.as_str(), log.live_offsets.clone(), log.next_offset), ("orders", Some(3..=17), 18));
        assert_eq!(read(&mut store, &Selection::default()), all(LIVE));

        let inspection = store.inspect().unwrap();
        assert_eq!(inspection.findings, []);
        let segment = inspection.files.iter().find(|file| file.role == FileRole::Segment).unwrap();
        assert_eq!((segment.live_items, segment.live_bytes), (9, block(3..12).1.len() as u64));
        assert_eq!((segment.dead_items, segment.dead_bytes), (3, block(0..3).1.len() as u64));
        assert_eq!(segment.stored_payload_bytes < segment.raw_payload_bytes, compresses);
    }
}

#[test]
fn a_selection_narrows_or_widens_what_is_read() {
    let folder = Sample::new(false).save();
    let mut store = open(&folder);
    let mut selection = Selection::default();
    selection.offsets = 1..=13;
    assert_eq!(read(&mut store, &selection), all(3..14));
    selection.released = true;
    assert_eq!(read(&mut store, &selection), all(1..14));
    selection.times_ms = time_ms(6)..=time_ms(9);
    assert_eq!(read(&mut store, &selection), all(6..12));
}

#[test]
fn one_file_is_judged_by_its_store_if_it_is_in_one() {
    let folder = Sample::new(false).save();
    let segment = folder.path().join(SEGMENT.segment_name());
    assert_eq!(read(&mut open(&segment), &Selection::default()), all(3..12));

    let renamed = folder.path().join("copy");
    fs::copy(segment, &renamed).unwrap();
    assert!(!open(&renamed).has_checkpoint());
    assert_eq!(read(&mut open(&renamed), &Selection::default()), all(0..12));
}

#[test]
fn a_torn_tail_and_damage_to_released_bytes_are_no_failures() {
    let mut sample = Sample::new(false);
    sample.segment.damage("<message 1>");
    sample.journal.publish(1).damage("<message 18>");
    assert_eq!(kinds(&open(sample.save().path())), [FindingKind::ReleasedBytes, FindingKind::TornTail]);
}

#[test]
fn a_missing_segment_loses_only_its_items() {
    let folder = Sample::new(false).save();
    fs::remove_file(folder.path().join(SEGMENT.segment_name())).unwrap();
    let mut store = open(&folder);
    let (offsets, losses) = read(&mut store, &Selection::default());
    assert_eq!((offsets, losses[0].offsets.clone()), ((12..18).collect(), Some(3..=11)));
    assert_eq!(store.inspect().unwrap().findings, losses);
}

#[test]
fn salvage_finds_a_leftover_copy_and_gives_each_item_once() {
    let mut sample = Sample::new(false);
    sample.segment.damage("<message 7>");
    let folder = sample.save();
    let mut leftover = Frames::new(FileId(1));
    fs::write(folder.path().join(FileId(1).segment_name()), &leftover.write(&[block(4..14)], true).bytes).unwrap();
    assert_eq!(read(&mut open(&folder), &Selection::default()).1[0].offsets, Some(6..=8));
    assert_eq!(read(&mut open(&folder), &salvage()), all(LIVE));
}

#[test]
fn without_checkpoints_only_the_releases_in_the_journal_are_known() {
    let mut sample = Sample::new(true);
    sample.journal.release(10..13).mark();
    let folder = sample.save();
    fs::remove_file(folder.path().join(CHECKPOINT_NAMES[0])).unwrap();
    assert_eq!(kinds(&open(&folder)), [FindingKind::Repaired]);
    fs::remove_file(folder.path().join(CHECKPOINT_NAMES[1])).unwrap();
    assert_eq!(kinds(&open(&folder)), [FindingKind::LostDocument]);
    assert_eq!(read(&mut open(&folder), &salvage()), all((0..10).chain(13..18)));
}

#[test]
fn items_are_followed_when_the_node_recycles_and_removes_their_files() {
    let mut sample = Sample::new(false);
    let folder = sample.save();
    let mut store = open(&folder);

    // The node compacts everything into one segment, having released 12 to 14, and reuses the journal file.
    let (packed, reused) = (FileId(5), FileId(8));
    let mut segment = Frames::new(packed);
    segment.write(&[block(3..12), block(15..18)], false);
    fs::write(folder.path().join(packed.segment_name()), &segment.bytes).unwrap();
    let log = &mut sample.checkpoint.logs[0];
    (log.live, log.next_item) = (numbers(3..12) | numbers(15..18), 18);
    log.runs[0] = Run { segment: packed, numbers: 3..18, extent: segment.extents[0].clone(), ..log.runs[0].clone() };
    sample.checkpoint.segments[0] = SegmentInfo { file: packed, ..sample.checkpoint.segments[0] };
    (sample.checkpoint.serial, sample.checkpoint.open_from) = (2, FileId(6));
    save_checkpoint(folder.path(), &sample.checkpoint);
    fs::remove_file(folder.path().join(SEGMENT.segment_name())).unwrap();
    fs::rename(folder.path().join(JOURNAL.journal_name()), folder.path().join(reused.journal_name())).unwrap();
    fs::write(folder.path().join(reused.journal_name()), &Frames::new(reused).publish(20).bytes).unwrap();

    assert_eq!(kinds(&store), []);
    assert_eq!(read(&mut store, &Selection::default()), all((3..12).chain(15..18)));
}

#[test]
fn a_segment_that_is_cut_short_while_mapped_is_damage_and_no_signal() {
    let folder = Sample::new(false).save();
    let mut store = open(&folder);
    fs::File::options().write(true).open(folder.path().join(SEGMENT.segment_name())).unwrap().set_len(4096).unwrap();
    assert_eq!(read(&mut store, &Selection::default()).0, Vec::from_iter(12..18));
}

#[test]
fn a_newer_format_is_refused_by_name_in_any_file() {
    for name in [SEGMENT.segment_name(), JOURNAL.journal_name(), CHECKPOINT_NAMES[1].to_owned()] {
        let folder = Sample::new(false).save();
        let mut bytes = fs::read(folder.path().join(&name)).unwrap();
        bytes[8] = 9;
        let crc = crc32fast::hash(&bytes[..32]);
        bytes[32..36].copy_from_slice(&crc.to_le_bytes());
        fs::write(folder.path().join(&name), bytes).unwrap();
        let error = Reader::open(&folder).unwrap().stores().next().unwrap().unwrap_err();
        assert!(matches!(&error, Error::NewerFormat { path, version: 9, .. } if path.ends_with(&name)), "{error}");
    }
}
