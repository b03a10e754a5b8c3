//! However nodes start, they end in one cluster.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use leveret_server::DiscoverySettings;
use leveret_tests::{SimCluster, random_below, simulate};

use super::pause_up_to;
use crate::{pass_seconds, seeds};

#[test]
fn nodes_that_start_and_crash_in_any_order_found_one_cluster() {
    for seed in seeds(60) {
        simulate(seed, async |simulation| {
            let size = 2 + random_below(4);
            let cluster = SimCluster::new(&simulation, size, size);
            for _ in 0..30 {
                match (random_below(size), random_below(4)) {
                    (number, 0) => drop(cluster.take_down(number).inspect(|node| node.cut_power())),
                    (number, _) => cluster.start(number),
                }
                pause_up_to([2, 20, 200][random_below(3)]).await;
            }
            (0..size).for_each(|number| cluster.start(number));
            cluster.await_whole().await;
            let mut clusters = BTreeSet::new();
            for number in 0..size {
                clusters.insert(cluster.status(number).await.unwrap().cluster);
            }
            assert_eq!(clusters.len(), 1);
        });
    }
}

#[test]
fn nodes_whose_lookups_lag_flap_and_fail_found_one_cluster() {
    for seed in seeds(30) {
        simulate(seed, async |simulation| {
            let (cluster, is_steady) = (SimCluster::new(&simulation, 5, 5), Arc::new(AtomicBool::new(false)));
            for settings in cluster.settings.borrow_mut().iter_mut() {
                let all: Vec<_> = settings.cluster.seeds.drain(..).map(|seed| seed.address).collect();
                let (is_steady, blind_spot) = (is_steady.clone(), random_below(2));
                // The first two by name are each seen late and fitfully, so either could think itself the first.
                let lookup = move || match random_below(100) {
                    _ if is_steady.load(Ordering::Relaxed) => Ok(all.clone()),
                    0..10 => Err("no answer".to_owned()),
                    10..12 => Ok(all.clone()),
                    12..15 => Ok(all[blind_spot..].to_vec()),
                    _ => Ok(all[2..].to_vec()),
                };
                settings.cluster.discovery = Some(DiscoverySettings { lookup: Arc::new(lookup), size_hint: Some(3) });
            }
            let mut waiting: Vec<usize> = (0..5).collect();
            while !waiting.is_empty() {
                cluster.start(waiting.swap_remove(random_below(waiting.len())));
                pause_up_to([2, 200][random_below(2)]).await;
            }
            pass_seconds(5).await;
            is_steady.store(true, Ordering::Relaxed);
            assert_eq!(cluster.await_whole().await.nodes.len(), 5);
        });
    }
}

#[test]
fn nodes_with_different_lists_wait() {
    simulate(1, async |simulation| {
        let cluster = SimCluster::new(&simulation, 3, 3);
        cluster.settings.borrow_mut()[0].cluster.seeds.pop();
        (0..3).for_each(|number| cluster.start(number));
        pass_seconds(10).await;
        for number in 0..3 {
            assert!(cluster.status(number).await.is_none());
        }
    });
}

#[test]
fn a_second_node_of_the_same_name_is_not_taken_for_a_wiped_one() {
    simulate(1, async |simulation| {
        let cluster = SimCluster::new(&simulation, 3, 4);
        (0..3).for_each(|number| cluster.start(number));
        cluster.await_whole().await;
        cluster.settings.borrow_mut()[3].cluster.node_name = SimCluster::name(1);
        cluster.start(3);
        pass_seconds(10).await;
        assert!(cluster.status(3).await.is_none());
        assert!(cluster.status(1).await.unwrap().is_whole);
    });
}

#[test]
fn a_node_started_from_an_old_copy_of_its_disk_is_turned_away() {
    simulate(1, async |simulation| {
        let cluster = SimCluster::formed(&simulation, 3).await;
        cluster.kill(2);
        let copy = cluster.machines[2].disk.image();
        for _ in 0..2 {
            cluster.start(2);
            pass_seconds(2).await;
            cluster.kill(2);
        }
        cluster.machines[2].disk.restore(&copy);
        cluster.start(2);
        pass_seconds(10).await;
        assert!(!cluster.status(0).await.unwrap().nodes[2].is_up);
    });
}
