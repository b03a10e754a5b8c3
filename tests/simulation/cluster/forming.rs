//! However nodes start, they end in one cluster.

use std::collections::BTreeSet;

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
