//! Damaged bytes are never delivered, every loss is reported, and damage to one queue never stops the others.

use std::path::PathBuf;
use std::rc::Rc;

use futures_util::future::join_all;
use leveret_tests::{Ledger, SimDisk, SimNode, Simulation, simulate};
use segment_format::layout::DISK_BLOCK_BYTES;
use segment_format::layout::file::HEADER_BYTES;

use crate::{pass_seconds, seeds};

/// The file with `extension` in which `bytes` stand, and where.
fn find(disk: &SimDisk, extension: &str, bytes: &[u8]) -> (PathBuf, usize) {
    let position = |file: &mut Vec<u8>| file.windows(bytes.len()).position(|window| window == bytes);
    disk.files(extension)
        .into_iter()
        .find_map(|path| disk.with_file(&path, position).map(|at| (path, at)))
        .expect("it is on disk")
}

fn flip(disk: &SimDisk, extension: &str, bytes: &[u8]) {
    let (path, at) = find(disk, extension, bytes);
    disk.with_file(&path, |file| file[at] ^= 1);
}

fn reports(disk: &SimDisk) -> Vec<String> {
    disk.files(".txt")
        .iter()
        .map(|path| disk.with_file(path, |text| String::from_utf8_lossy(text).into_owned()))
        .collect()
}

/// Ten messages, each in a write of its own, on a node that has been idle long enough to mark them synced.
async fn killed_with_ten_messages(simulation: &Rc<Simulation>, ledger: &Ledger, consumed: usize) {
    let node = SimNode::start(simulation);
    ledger.publish(&node, 10, 100, 1).await.unwrap();
    if consumed > 0 {
        ledger.consume(&node, consumed, |_| true).await.unwrap();
    }
    pass_seconds(1).await;
    node.kill();
}

#[test]
fn damage_to_released_messages_is_ignored() {
    simulate(1, async |simulation| {
        let ledger = Ledger::new("q", "quorum");
        killed_with_ten_messages(&simulation, &ledger, 5).await;
        flip(&simulation.disk, ".jnl", &ledger.mark(2));
        ledger.require_all_accounted_for(&SimNode::start(&simulation)).await;
        assert_eq!(reports(&simulation.disk), [""; 0]);
    });
}

#[test]
fn rot_in_the_journal_costs_its_own_message_which_is_set_aside_and_reported() {
    // The last message too: only the idle mark tells its rot from a torn tail.
    for (ledger, victim) in Ledger::of_each_kind().into_iter().flat_map(|ledger| [(ledger.clone(), 4), (ledger, 9)]) {
        simulate(1, async move |simulation| {
            let disk = &simulation.disk;
            killed_with_ten_messages(&simulation, &ledger, 0).await;
            flip(disk, ".jnl", &ledger.mark(victim));
            let node = SimNode::start(&simulation);
            assert_eq!(node.connect().await.unwrap().declare(ledger.name, None).await, Ok(9));
            ledger.publish(&node, 3, 100, 1).await.unwrap();
            assert_eq!(ledger.audit(&node).await, (vec![victim], vec![]));
            let [report] = &reports(disk)[..] else { panic!("{:?}", reports(disk)) };
            let loss =
                format!("1 messages of queue `{}` in vhost `/` are lost, at offsets {victim} to {victim}", ledger.name);
            assert!(report.contains(&loss) && report.contains(".jnl, byte "), "{report}");
            find(disk, ".bin", &ledger.mark(victim)[1..]);

            node.stop().await;
            disk.restore(
                &disk
                    .image()
                    .into_iter()
                    .filter(|(path, _)| !path.to_string_lossy().contains("damaged/"))
                    .collect::<Vec<_>>(),
            );
            ledger.audit(&SimNode::start(&simulation)).await;
            assert_eq!(reports(disk), [""; 0], "a loss that the operator has cleared stays cleared");
        });
    }
}

#[test]
fn rot_or_a_bad_sector_in_a_segment_is_found_when_read_and_stops_no_one() {
    for is_unreadable in [false, true] {
        simulate(1, async move |simulation| {
            let (disk, node) = (&simulation.disk, SimNode::start(&simulation));
            let (damaged, bystander) = (Ledger::new("damaged", "quorum"), Ledger::new("bystander", "classic"));
            damaged.publish(&node, 300, 2000, 3).await.unwrap();
            bystander.publish(&node, 300, 2000, 3).await.unwrap();
            pass_seconds(15).await;
            let (path, at) = find(disk, ".seg", &damaged.mark(100));
            if is_unreadable {
                disk.make_unreadable(&path, at)
            } else {
                flip(disk, ".seg", &damaged.mark(100))
            }
            let (lost, _) = damaged.audit(&node).await;
            assert!(lost.contains(&100) && lost.len() < 20, "{lost:?}");
            assert!(reports(disk)[0].contains(&format!("{}, byte ", path.display())), "{:?}", reports(disk));
            bystander.require_all_accounted_for(&node).await;
        });
    }
}

#[test]
fn writes_whose_owners_cannot_be_told_are_reported_and_nothing_passes_for_undelivered() {
    for ledger in Ledger::of_each_kind() {
        simulate(1, async move |simulation| {
            let disk = &simulation.disk;
            let node = SimNode::start(&simulation);
            ledger.publish(&node, 6, 100, 1).await.unwrap();
            ledger.consume(&node, 6, |_| false).await.unwrap();
            ledger.publish(&node, 2, 100, 1).await.unwrap();
            pass_seconds(1).await;
            node.kill();
            // From message 4 to just before message 7, which takes the entry that raised the horizon.
            let ((path, from), (_, to)) = (find(disk, ".jnl", &ledger.mark(4)), find(disk, ".jnl", &ledger.mark(7)));
            let start = |at: usize| at / DISK_BLOCK_BYTES * DISK_BLOCK_BYTES;
            disk.with_file(&path, |file| file[start(from)..start(to)].fill(0));
            assert_eq!(ledger.audit(&SimNode::start(&simulation)).await, (vec![4, 5, 6], vec![]));
            assert!(reports(disk).iter().any(|report| report.contains("synced journal writes are missing")));
        });
    }
}

#[test]
fn any_one_dead_block_is_survived_and_whatever_it_costs_is_reported() {
    for seed in seeds(1) {
        let ((image, ledgers), _) = simulate(seed, async |simulation| {
            let (node, ledgers) = (SimNode::start(&simulation), Ledger::of_each_kind());
            for ledger in &ledgers {
                ledger.publish(&node, 150, 1500, 20).await.unwrap();
                ledger.consume(&node, 30, |number| number % 3 > 0).await.unwrap();
            }
            pass_seconds(1).await;
            node.kill();
            (simulation.disk.image(), ledgers)
        });
        for (file, (path, bytes)) in image.iter().enumerate() {
            for (block, _) in
                bytes.chunks(DISK_BLOCK_BYTES).enumerate().filter(|(_, block)| block.iter().any(|byte| *byte != 0))
            {
                println!("block {block} of {}", path.display());
                let (mut image, ledgers) = (image.clone(), ledgers.clone());
                image[file].1.chunks_mut(DISK_BLOCK_BYTES).nth(block).unwrap().fill(0xAA);
                let holds_messages = path.starts_with("/data/store-0") || path.starts_with("/data/store-1");
                simulate(seed, async move |simulation| {
                    simulation.disk.restore(&image);
                    let node = SimNode::start(&simulation);
                    let audits = join_all(ledgers.iter().map(|ledger| ledger.audit(&node))).await;
                    let reports = reports(&simulation.disk);
                    assert!(holds_messages || reports.is_empty(), "{reports:?}");
                    for (ledger, audit) in ledgers.iter().zip(audits) {
                        let is_reported =
                            reports.iter().any(|report| report.contains(&format!("queue `{}`", ledger.name)));
                        assert!(is_reported || audit == (vec![], vec![]), "{}: {audit:?}", ledger.name);
                    }
                });
            }
        }
    }
}

#[test]
fn metadata_that_is_damaged_in_both_copies_is_never_skipped() {
    simulate(1, async |simulation| {
        killed_with_ten_messages(&simulation, &Ledger::new("precious", "classic"), 0).await;
        let (path, _) = find(&simulation.disk, "metadata", b"precious");
        (0..2).for_each(|_| flip(&simulation.disk, &path.to_string_lossy(), b"precious"));
        let error = SimNode::start(&simulation).exit().await.unwrap_err().to_string();
        assert!(error.contains("both copies of a metadata change are damaged"), "{error}");
    });
}

#[test]
fn a_file_in_a_newer_format_is_refused_by_name() {
    for part in ["identity.b", "store-0/checkpoint.a", "metadata/checkpoint.b", ".jnl"] {
        simulate(1, async move |simulation| {
            killed_with_ten_messages(&simulation, &Ledger::new("q", "classic"), 0).await;
            let path = simulation.disk.files(part).remove(0);
            simulation.disk.with_file(&path, |file| {
                file[8] = 2;
                let crc = crc32fast::hash(&file[..HEADER_BYTES - 4]);
                file[HEADER_BYTES - 4..HEADER_BYTES].copy_from_slice(&crc.to_le_bytes());
            });
            let error = SimNode::start(&simulation).exit().await.unwrap_err().to_string();
            assert!(error.starts_with(&format!("{}: written in format version 2", path.display())), "{error}");
        });
    }
}
