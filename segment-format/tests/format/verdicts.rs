//! The table at the top of `layout/replay.rs`, row by row.

use segment_format::layout::entry::EntryKind;
use segment_format::layout::file::FileId;
use segment_format::layout::replay::{Damage, Harm, Replay, Replayed};

use crate::fixture::{Frames, JOURNAL, LOG, Sample, checkpoint, numbers};

fn readable(replayed: &Replayed) -> Vec<u64> {
    replayed.logs[&LOG].blocks.values().flat_map(|block| block.header.numbers()).collect()
}

fn the_only_harm(replayed: &Replayed, at: u32) -> &Harm {
    let [Damage { harm, place: Some((JOURNAL, bytes)) }] = &replayed.damage[..] else {
        panic!("{:?}", replayed.damage)
    };
    assert!(bytes.contains(&at), "{bytes:?} misses byte {at}");
    harm
}

#[test]
fn damage_above_the_synced_mark_is_a_torn_tail() {
    let mut journal = Frames::new(JOURNAL);
    journal.publish(2).publish(2).damage("<message 3>");
    let replayed = journal.replay();
    assert_eq!(replayed.torn_tail, Some((JOURNAL, journal.extents[1].clone())));
    assert_eq!(replayed.journals[0].end, journal.extents[0].end);
    assert_eq!((readable(&replayed), replayed.damage), (vec![0, 1], vec![]));
}

#[test]
fn a_damaged_header_or_directory_is_read_from_the_echo() {
    for in_directory in [false, true] {
        let mut journal = Frames::new(JOURNAL);
        journal.publish(2).mark();
        let start = journal.extents[0].start as usize;
        let payload_bytes = u32::from_le_bytes(journal.bytes[start + 40..][..4].try_into().unwrap()) as usize;
        journal.bytes[start + if in_directory { 64 + payload_bytes } else { 9 }] ^= 1;
        let replayed = journal.replay();
        assert_eq!(replayed.repaired, [(JOURNAL, journal.extents[0].clone())]);
        assert_eq!((readable(&replayed), replayed.damage), (vec![0, 1], vec![]));
    }
}

#[test]
fn the_echo_of_a_files_last_write_is_in_the_next_file() {
    let mut older = Frames::new(JOURNAL);
    let mut newer = older.publish(2).successor();
    older.damage("LVfr");
    let mut replay = Replay::new(checkpoint());
    replay.read_older_file(FileId(JOURNAL.0 + 2), &newer.publish(1).mark().bytes);
    replay.read_older_file(JOURNAL, &older.bytes);
    let replayed = replay.finish();
    assert_eq!((readable(&replayed), replayed.damage), (vec![0, 1, 2], vec![]));
}

#[test]
fn a_damaged_payload_is_read_from_its_mirror() {
    let mut journal = Frames::new(JOURNAL);
    journal.append(0, 0..0, true).mark().damage("<command 0>");
    let replayed = journal.replay();
    assert_eq!(replayed.logs[&LOG].state.tail[0].command, "<command 0>");
    assert_eq!((replayed.repaired.len(), replayed.damage), (1, vec![]));
}

#[test]
fn a_damaged_block_of_released_items_is_ignored() {
    let mut journal = Frames::new(JOURNAL);
    journal.publish(2).publish(1).release(0..2).mark().damage("<message 1>");
    let replayed = journal.replay();
    assert_eq!((readable(&replayed), replayed.damage), (vec![2], vec![]));
}

#[test]
fn a_damaged_block_loses_its_live_items_and_no_others() {
    let mut journal = Frames::new(JOURNAL);
    let at = journal.publish(3).publish(1).release(0..1).mark().damage("<message 0>");
    let replayed = journal.replay();
    assert_eq!(the_only_harm(&replayed, at), &Harm::Items { log: LOG, numbers: numbers(1..3) });
    assert_eq!(readable(&replayed), [3]);
}

#[test]
fn live_items_that_no_file_holds_are_lost_without_a_place() {
    let mut sample = Sample::new(false);
    sample.checkpoint.logs[0].runs.clear();
    let mut replay = Replay::new(sample.checkpoint);
    replay.read_older_file(JOURNAL, &sample.journal.bytes);
    assert_eq!(
        replay.finish().damage,
        [Damage { harm: Harm::Items { log: LOG, numbers: numbers(3..12) }, place: None }]
    );
}

#[test]
fn a_damaged_entry_gets_a_stand_in_and_what_it_released_is_live_again() {
    let mut journal = Frames::new(JOURNAL);
    let at = journal.publish(2).release(0..2).publish(1).mark().damage("<command 1>");
    let replayed = journal.replay();
    assert_eq!(the_only_harm(&replayed, at), &Harm::Entry { log: LOG, index: 1 });
    let kinds: Vec<_> = replayed.logs[&LOG].state.tail.iter().map(|entry| entry.kind).collect();
    assert_eq!(kinds, [EntryKind::Normal, EntryKind::Lost, EntryKind::Normal]);
    assert_eq!(readable(&replayed), [0, 1, 2]);
}

#[test]
fn a_damaged_entry_that_the_checkpoint_has_is_ignored() {
    let mut sample = Sample::new(false);
    sample.journal.damage("<command 1>");
    sample.checkpoint.replay_after = 1;
    sample.checkpoint.logs[0].applied.as_mut().unwrap().index = 1;
    let mut replay = Replay::new(sample.checkpoint);
    replay.read_older_file(JOURNAL, &sample.journal.bytes);
    assert_eq!(replay.finish().damage, []);
}

#[test]
fn writes_that_are_missing_with_their_echo_have_no_known_owner() {
    let mut journal = Frames::new(JOURNAL);
    journal.publish(1).publish(1).mark().publish(1).mark();
    journal.wipe_frame(1);
    journal.wipe_frame(2);
    let replayed = journal.replay();
    assert_eq!(the_only_harm(&replayed, journal.extents[1].start), &Harm::Writes { count: 1 });
    assert_eq!(readable(&replayed), [0, 2]);
}
