//! One flipped byte or one dead disk block, anywhere.

use proptest::prelude::*;
use proptest::sample::Index;
use segment_format::Selection;
use segment_format::layout::DISK_BLOCK_BYTES;
use segment_format::layout::checkpoint::Checkpoint;
use segment_format::layout::file::{FileKind, decode_document, encode_document};
use segment_format::layout::replay::{Harm, Replayed};

use crate::fixture::{Frames, JOURNAL, LIVE, LOG, Sample, open, read};

fn each_fault(bytes: &[u8], mut check: impl FnMut(Vec<u8>, String)) {
    for at in 0..bytes.len() {
        let mut damaged = bytes.to_vec();
        damaged[at] ^= 1 << (at % 8);
        check(damaged, format!("byte {at} flipped"));
    }
    for at in (0..bytes.len()).step_by(DISK_BLOCK_BYTES) {
        let mut damaged = bytes.to_vec();
        damaged[at..bytes.len().min(at + DISK_BLOCK_BYTES)].fill(0);
        check(damaged, format!("the block at {at} zeroed"));
    }
}

#[test]
fn mirrored_entries_survive_any_one_fault() {
    let mut journal = Frames::new(JOURNAL);
    journal.append(0, 0..0, true).append(0, 1..5, true).mark();
    let tail = |replayed: &Replayed| replayed.logs[&LOG].state.tail.clone();
    let intact = tail(&journal.replay());
    each_fault(&journal.bytes.clone(), |damaged, fault| {
        journal.bytes = damaged;
        let replayed = journal.replay();
        assert_eq!((tail(&replayed), replayed.damage), (intact.clone(), Vec::new()), "{fault}");
    });
}

#[test]
fn the_owners_of_any_one_fault_are_known() {
    let mut journal = Frames::new(JOURNAL);
    journal.publish(1).publish(4).mark();
    each_fault(&journal.bytes.clone(), |damaged, fault| {
        journal.bytes = damaged;
        let replayed = journal.replay();
        let mut accounted: Vec<u64> =
            replayed.logs[&LOG].blocks.values().flat_map(|block| block.header.numbers()).collect();
        for damage in &replayed.damage {
            assert!(damage.place.is_some() && !matches!(damage.harm, Harm::Writes { .. }), "{fault}: {damage:?}");
            if let Harm::Items { numbers, .. } = &damage.harm {
                accounted.extend(numbers);
            }
        }
        accounted.sort();
        assert_eq!(accounted, [0, 1, 2, 3, 4], "{fault}");
    });
}

#[test]
fn a_damaged_document_never_decodes_and_its_copy_stands_in() {
    let checkpoint = Sample::new(false).checkpoint;
    let intact = encode_document(FileKind::Checkpoint, &checkpoint);
    each_fault(&intact, |damaged, fault| {
        assert!(decode_document::<Checkpoint>(FileKind::Checkpoint, &damaged).is_err(), "{fault}");
        assert_eq!(Checkpoint::newest([&damaged, &intact]), Ok((checkpoint.clone(), 1)), "{fault}");
    });
}

proptest! {
    #![proptest_config(crate::seeded(400))]

    #[test]
    fn each_live_item_is_read_right_or_reported_lost(
        compresses: bool, in_journal: bool, zeroes_block: bool, at: Index, mask in 1..=u8::MAX,
    ) {
        let mut sample = Sample::new(compresses);
        let bytes = if in_journal { &mut sample.journal.bytes } else { &mut sample.segment.bytes };
        let at = DISK_BLOCK_BYTES + at.index(bytes.len() - DISK_BLOCK_BYTES);
        match zeroes_block {
            true => bytes.chunks_mut(DISK_BLOCK_BYTES).nth(at / DISK_BLOCK_BYTES).unwrap().fill(0),
            false => bytes[at] ^= mask,
        }
        let folder = sample.save();
        let mut store = open(&folder);
        let (offsets, losses) = read(&mut store, &Selection::default());
        let lost: u64 = losses.iter().map(|loss| loss.lost_items).sum();
        prop_assert_eq!(offsets.len() as u64 + lost, LIVE.end - LIVE.start);
        prop_assert!(zeroes_block || lost <= 3, "one byte cost more than one block");

        let findings = store.inspect().unwrap().findings;
        prop_assert_eq!(findings.iter().map(|finding| finding.lost_items).sum::<u64>(), lost);
        if let Some(finding) = findings.iter().find(|finding| finding.lost_items > 0 && !zeroes_block) {
            prop_assert!(finding.bytes.as_ref().unwrap().contains(&(at as u64)), "{finding} misses byte {at}");
        }
    }
}
