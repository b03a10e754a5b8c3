//! Disk follows live messages, never history.

use futures_util::future::{join, join_all};
use leveret_protocols::amqp091::method::Method;
use leveret_tests::{Ledger, SimDisk, SimNode, simulate};

use crate::pass_seconds;

fn segment_bytes(disk: &SimDisk) -> usize {
    disk.files(".seg").iter().map(|path| disk.with_file(path, |bytes| bytes.len())).sum()
}

#[test]
fn a_queue_whose_consumer_keeps_up_never_reaches_a_segment() {
    simulate(1, async |simulation| {
        let (node, ledger) = (SimNode::start(&simulation), Ledger::new("q", "quorum"));
        let (published, consumed) =
            join(ledger.publish(&node, 2000, 1000, 2), ledger.consume(&node, 2000, |_| true)).await;
        assert_eq!(published.and(consumed).unwrap().len(), 2000);
        assert_eq!(segment_bytes(&simulation.disk), 0);
    });
}

#[test]
fn one_unacked_message_does_not_pin_what_passed_it() {
    simulate(1, async |simulation| {
        let (node, ledger) = (SimNode::start(&simulation), Ledger::new("q", "classic"));
        ledger.publish(&node, 3000, 2000, 100).await.unwrap();
        assert!(segment_bytes(&simulation.disk) > 2 << 20);
        ledger.consume(&node, 3000, |number| number % 300 > 0).await.unwrap();
        pass_seconds(20).await;
        assert!(segment_bytes(&simulation.disk) < 100 << 10, "{}", segment_bytes(&simulation.disk));
        ledger.require_all_accounted_for(&node).await;
    });
}

#[test]
fn a_journal_file_full_of_one_backlog_becomes_a_segment_by_rename() {
    simulate(1, async |simulation| {
        let (node, ledger) = (SimNode::start(&simulation), Ledger::new("q", "stream"));
        ledger.publish(&node, 3000, 1000, 200).await.unwrap();
        let has_journal_header = |bytes: &mut Vec<u8>| bytes[12] == 1;
        assert!(simulation.disk.files(".seg").iter().any(|path| simulation.disk.with_file(path, has_journal_header)));
        ledger.require_all_accounted_for(&node).await;
    });
}

#[test]
fn cold_segments_are_compressed_only_where_it_pays() {
    for is_compressible in [true, false] {
        simulate(1, async move |simulation| {
            let (node, mut ledger) = (SimNode::start(&simulation), Ledger::new("q", "stream"));
            ledger.is_compressible = is_compressible;
            ledger.publish(&node, 1000, 2000, 100).await.unwrap();
            pass_seconds(30).await;
            let (files, bytes) = (simulation.disk.files(".seg"), segment_bytes(&simulation.disk));
            pass_seconds(120).await;
            if is_compressible {
                assert!(segment_bytes(&simulation.disk) < bytes / 4);
            } else {
                assert_eq!(simulation.disk.files(".seg"), files);
            }
            node.kill();
            ledger.require_all_accounted_for(&SimNode::start(&simulation)).await;
        });
    }
}

#[test]
fn small_queues_share_segments() {
    simulate(1, async |simulation| {
        let node = SimNode::start(&simulation);
        let ledgers: Vec<_> = (0..60).map(|number| Ledger::new(format!("q{number}").leak(), "classic")).collect();
        join_all(ledgers.iter().map(async |ledger| ledger.publish(&node, 60, 100, 1).await.unwrap())).await;
        pass_seconds(30).await;
        assert!((1..20).contains(&simulation.disk.files(".seg").len()), "{:?}", simulation.disk.files(".seg"));
        node.cut_power();
        let node = SimNode::start(&simulation);
        join_all(ledgers.iter().map(|ledger| ledger.require_all_accounted_for(&node))).await;
    });
}

#[test]
fn deleting_or_purging_a_queue_gives_its_segments_back() {
    let delete = Method::QueueDelete { ticket: 0, queue: b"q", if_unused: false, if_empty: false, no_wait: false };
    for method in [delete, Method::QueuePurge { ticket: 0, queue: b"q", no_wait: false }] {
        simulate(1, async move |simulation| {
            let (node, ledger) = (SimNode::start(&simulation), Ledger::new("q", "quorum"));
            ledger.publish(&node, 1000, 2000, 100).await.unwrap();
            node.connect().await.unwrap().call(method).await.unwrap();
            node.cut_power();
            let node = SimNode::start(&simulation);
            assert_eq!(node.connect().await.unwrap().declare("q", Some("quorum")).await, Ok(0));
            pass_seconds(20).await;
            assert_eq!(segment_bytes(&simulation.disk), 0);
        });
    }
}

#[test]
fn many_small_live_messages_do_not_pin_a_few_large_released_ones() {
    simulate(1, async |simulation| {
        let (node, mut ledger) = (SimNode::start(&simulation), Ledger::new("q", "classic"));
        ledger.large_one_in = 10;
        ledger.publish(&node, 400, 200, 50).await.unwrap();
        ledger.consume_with_prefetch(&node, 400, 400, |number| number % 10 == 0).await.unwrap();
        pass_seconds(150).await;
        assert!(segment_bytes(&simulation.disk) < 200 << 10, "{}", segment_bytes(&simulation.disk));
        ledger.require_all_accounted_for(&node).await;
    });
}

#[test]
fn restarts_do_not_take_the_journal_past_its_budget() {
    simulate(1, async |simulation| {
        let ledger = Ledger::new("q", "classic");
        for _ in 0..12 {
            let node = SimNode::start(&simulation);
            ledger.publish(&node, 1, 100, 1).await.unwrap();
            pass_seconds(1).await;
            node.kill();
        }
        let journal_files = simulation.disk.files(".jnl").into_iter().filter(|path| path.starts_with("/data/store-0"));
        assert!(journal_files.count() <= 4);
        ledger.require_all_accounted_for(&SimNode::start(&simulation)).await;
    });
}
