//! Nothing in a file makes anything panic, even with the checksums right.

use std::fs;
use std::path::Path;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use segment_format::Reader;
use segment_format::layout::file::CHECKPOINT_NAMES;
use segment_format::layout::frame::FRAME_HEADER_BYTES;

use crate::fixture::{Frames, JOURNAL, LOG, SEGMENT, Sample, salvage};
use crate::round_trip::piece;

fn read_everything(path: &Path) {
    let Ok(reader) = Reader::open(path) else { return };
    let mut selection = salvage();
    selection.released = true;
    for mut store in reader.stores().flatten() {
        let _ = store.inspect();
        for log in store.logs() {
            for selection in [&Default::default(), &selection] {
                store.items(log.name.id, selection).into_iter().flatten().for_each(drop);
            }
        }
    }
}

fn read_in_every_way(sample: &Sample) {
    let folder = sample.save();
    read_everything(folder.path());
    read_everything(&folder.path().join(SEGMENT.segment_name()));
    read_everything(&folder.path().join(JOURNAL.journal_name()));
    CHECKPOINT_NAMES.iter().for_each(|name| fs::remove_file(folder.path().join(name)).unwrap());
    read_everything(folder.path());
}

fn extreme() -> impl Strategy<Value = u64> {
    prop_oneof![0..20_u64, 4000..30_000_u64, Just(u64::from(u32::MAX)), Just(u64::MAX), any::<u64>()]
}

proptest! {
    #![proptest_config(crate::seeded(150))]

    #[test]
    fn noise(compresses: bool, noise in vec(any::<(Index, Vec<u8>)>(), 0..8), lengths: [Index; 2]) {
        let mut sample = Sample::new(compresses);
        for (bytes, length) in [&mut sample.segment.bytes, &mut sample.journal.bytes].into_iter().zip(lengths) {
            for (at, noise) in &noise {
                let at = at.index(bytes.len());
                bytes[at..].iter_mut().zip(noise).for_each(|(byte, noise)| *byte = *noise);
            }
            bytes.truncate(length.index(2 * bytes.len()));
        }
        read_in_every_way(&sample);
    }

    #[test]
    fn senseless_frame_headers(compresses: bool, frame in 0..3_usize, field in 4..16_usize, value in extreme()) {
        let mut sample = Sample::new(compresses);
        for file in [&mut sample.segment, &mut sample.journal] {
            let header = &mut file.bytes[file.extents[frame].start as usize..][..FRAME_HEADER_BYTES];
            header[4 * field..][..4].copy_from_slice(&(value as u32).to_le_bytes());
            let crc = crc32fast::hash(&header[8..]);
            header[4..8].copy_from_slice(&crc.to_le_bytes());
        }
        read_in_every_way(&sample);
    }

    #[test]
    fn senseless_records(compresses: bool, mut writes in vec(vec(piece(), 0..5), 0..4)) {
        let mut sample = Sample::new(false);
        sample.segment = Frames::new(SEGMENT);
        for pieces in &mut writes {
            pieces.iter_mut().for_each(|(record, _)| record.log = LOG);
            sample.segment.write(pieces, compresses);
            sample.journal.write(pieces, compresses);
        }
        read_in_every_way(&sample);
    }

    #[test]
    fn senseless_checkpoints(changes in vec((0..10_usize, extreme()), 1..4)) {
        let mut sample = Sample::new(false);
        for (field, value) in changes {
            let log = &mut sample.checkpoint.logs[0];
            let run = &mut log.runs[0];
            match field {
                0 => run.numbers.start = value,
                1 => run.numbers.end = value,
                2 => run.extent.start = value as u32,
                3 => run.extent.end = value as u32,
                4 => run.items = value,
                5 => run.bytes = value,
                6 => run.segment.0 = value,
                7 => _ = log.live.insert(value),
                8 => sample.checkpoint.replay_after = value,
                _ => sample.checkpoint.open_from.0 = value,
            }
        }
        read_in_every_way(&sample);
    }
}
