//! A disk that is full, failing or hanging, and memory that has run out.

use std::net::Ipv4Addr;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{join, select};
use leveret_engine::seam;
use leveret_server::Settings;
use leveret_tests::{Ended, Fault, Incoming, Ledger, SimNode, random_below, settings, simulate};

use crate::{pass_seconds, seeds};

#[test]
fn a_full_disk_blocks_publishers_while_consumers_drain_it() {
    // With no limit there is no early warning: the store runs into the end of the disk.
    for (seed, disk_free_limit_bytes) in seeds(6).zip([0, 300 << 10].into_iter().cycle()) {
        simulate(seed, async move |simulation| {
            simulation.disk.capacity_bytes.set(2 << 20);
            let node = SimNode::start_with(&simulation, 2, Settings { disk_free_limit_bytes, ..settings() });
            let ledger = Ledger::new("q", "quorum");
            let mut publishing = pin!(ledger.publish(&node, 4000, 2000, 10));
            select(publishing.as_mut(), pin!(pass_seconds(30))).await;
            assert!((300..2000).contains(&ledger.confirmed()), "{} confirmed", ledger.confirmed());
            let drain = async {
                let mut taken = 0;
                while taken < 4000 {
                    taken += ledger.consume(&node, usize::MAX, |_| true).await.unwrap().len();
                }
            };
            join(publishing, drain).await.0.unwrap();
        });
    }
}

#[test]
fn a_node_starts_and_drains_on_a_disk_that_someone_else_has_filled() {
    for seed in seeds(4) {
        simulate(seed, async |simulation| {
            let (node, ledger) = (SimNode::start(&simulation), Ledger::new("q", "classic"));
            ledger.publish(&node, 1000, 2000, 50).await.unwrap();
            pass_seconds(2).await;
            node.kill();
            simulation.disk.capacity_bytes.set(simulation.disk.used_bytes());
            let node = SimNode::start(&simulation);
            ledger.require_all_accounted_for(&node).await;
            ledger.publish(&node, 10, 2000, 1).await.unwrap();
        });
    }
}

#[test]
fn a_failed_journal_write_stops_the_node_and_is_never_confirmed() {
    for ledger in Ledger::of_each_kind() {
        simulate(1, async move |simulation| {
            let node = SimNode::start(&simulation);
            ledger.publish(&node, 20, 100, 5).await.unwrap();
            pass_seconds(1).await;
            simulation.disk.set_fault(Some(Fault::WriteErrors));
            let (published, exit) = join(ledger.publish(&node, 1, 100, 1), node.exit()).await;
            assert_eq!((published, ledger.confirmed()), (Err(Ended::HungUp), 20));
            let error = exit.unwrap_err().to_string();
            assert!(error.starts_with("cannot write /data/store-") && error.contains(".jnl"), "{error}");
            ledger.require_all_accounted_for(&SimNode::start(&simulation)).await;
        });
    }
}

#[test]
fn while_a_sync_hangs_nothing_is_confirmed_and_clients_are_still_answered() {
    for ledger in Ledger::of_each_kind() {
        simulate(1, async move |simulation| {
            let node = SimNode::start(&simulation);
            ledger.declare(&node).await.unwrap();
            simulation.disk.set_fault(Some(Fault::Hang));
            let hang = async {
                pass_seconds(60).await;
                assert_eq!(node.connect().await.unwrap().declare(ledger.name, None).await, Ok(0));
                assert_eq!(ledger.confirmed(), 0);
                simulation.disk.set_fault(None);
            };
            join(ledger.publish(&node, 5, 100, 5), hang).await.0.unwrap();
        });
    }
}

#[test]
fn the_memory_alarm_blocks_publishers_only_and_lets_them_go_on_in_order() {
    simulate(1, async |simulation| {
        let (node, ledger) = (SimNode::start(&simulation), Ledger::new("q", "classic"));
        ledger.publish(&node, 10, 100, 5).await.unwrap();
        simulation.resident_bytes.set(u64::MAX);
        pass_seconds(1).await;
        let mut publisher = node.connect().await.unwrap();
        publisher.publish("nowhere", b"m", true).await.unwrap();
        assert_eq!(publisher.next().await, Ok(Incoming::Blocked("low on memory".to_owned())));
        ledger.require_all_accounted_for(&node).await;
        assert_eq!(seam::timeout_at(seam::now() + Duration::from_secs(60), publisher.next()).await, None);
        simulation.resident_bytes.set(0);
        assert_eq!(publisher.next().await, Ok(Incoming::Unblocked));
        assert_eq!(publisher.next().await, Ok(Incoming::Confirm { tag: 1, multiple: false }));
    });
}

#[test]
fn guest_may_connect_from_loopback_only() {
    simulate(1, async |simulation| {
        let refused = SimNode::start(&simulation).connect_from(Ipv4Addr::new(192, 0, 2, 1)).await.err();
        assert!(matches!(refused, Some(Ended::Closed(403, _))), "{refused:?}");
    });
}

#[test]
fn on_a_full_disk_acks_go_on_for_many_journal_files_before_they_free_a_segment() {
    for seed in seeds(6) {
        simulate(seed, async |simulation| {
            simulation.disk.capacity_bytes.set((1500 + random_below(200) as u64) << 10);
            let (node, ledger) = (SimNode::start(&simulation), Ledger::new("q", "classic"));
            select(pin!(ledger.publish(&node, 100_000, 100, 500)), pin!(pass_seconds(30))).await;
            // Each close waits for its ack to be on disk, in a write of its own.
            for _ in 0..100 {
                assert_eq!(ledger.consume(&node, 1, |_| true).await.unwrap().len(), 1);
            }
            node.stop().await;
            ledger.require_all_accounted_for(&SimNode::start(&simulation)).await;
        });
    }
}

#[test]
fn a_publisher_that_spends_its_credit_before_the_disk_alarm_rings_is_told_too() {
    simulate(1, async |simulation| {
        simulation.disk.capacity_bytes.set(2 << 20);
        let mut publisher = Ledger::new("q", "quorum").declare(&SimNode::start(&simulation)).await.unwrap();
        let flood = async { while publisher.publish("q", &[0; 20_000], true).await.is_ok() {} };
        select(pin!(flood), pin!(pass_seconds(5))).await;
        while publisher.next().await.unwrap() != Incoming::Blocked("low on disk".to_owned()) {}
    });
}
