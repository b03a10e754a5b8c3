//! Faults of every kind, two at a time, under traffic on every node. Afterwards the guarantees must have held.

use std::cell::{Cell, RefCell};
use std::panic::catch_unwind;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{join, join_all, join4};
use leveret_engine::seam;
use leveret_tests::{Ended, Fault, SimCluster, Simulation, random_below, simulate};

use super::faults::Faults;
use super::pause_up_to;
use super::traffic::Traffic;
use crate::{pass_seconds, seeds};

const CHAOS: Duration = Duration::from_secs(10);
const RECOVERY_PATIENCE: Duration = Duration::from_secs(120);
/// Journals, checkpoints and the reserve: what a node takes with no messages at all.
const EMPTY_NODE_BYTES: u64 = 3 << 20;

/// Each queue that was asked for, and whether it must exist or must not. `None` if either is right.
type Declared = RefCell<Vec<(String, Option<bool>)>>;

async fn keep_declaring(cluster: &SimCluster, declared: &Declared, is_over: &Cell<bool>) {
    while !is_over.get() {
        let name = format!("extra-{}", declared.borrow().len());
        let declare =
            async { cluster.connect(random_below(cluster.machines.len())).await?.declare(&name, Some("quorum")).await };
        let must_exist = match declare.await {
            Ok(_) => Some(true),
            Err(Ended::Closed(541, text)) if text.contains("nothing was changed") => Some(false),
            Err(_) => None,
        };
        declared.borrow_mut().push((name, must_exist));
        pause_up_to(5000).await;
    }
}

async fn chaos(simulation: Rc<Simulation>) {
    let (founders, size) = [(3, 3), (3, 3), (3, 4), (5, 5)][random_below(4)];
    let cluster = SimCluster::new(&simulation, founders, size);
    for number in 0..founders {
        cluster.start(number);
        pause_up_to(300).await;
    }
    let kinds = [("work", "quorum"), ("archive", "quorum"), ("stream", "stream"), ("classic", "classic")];
    let (queues, classic_node) = (kinds.map(|(name, kind)| Traffic::new(name, kind)), random_below(founders));
    cluster.await_whole().await;
    for queue in &queues {
        let node = if queue.kind == "classic" { classic_node } else { random_below(founders) };
        cluster.connect(node).await.unwrap().declare(queue.name, Some(queue.kind)).await.unwrap();
    }
    cluster.await_whole().await;

    let (victim, elsewhere, is_over, declared) =
        (random_below(size), Cell::new(false), Cell::new(false), Declared::default());
    let faults =
        Faults::new(&cluster, victim, if victim == classic_node { &queues[3].may_have_lost } else { &elsewhere });
    let end = seam::now() + CHAOS;
    let strike = async || {
        while seam::now() < end {
            pause_up_to(1500).await;
            // So that the fault finds messages at every stage of their way.
            queues[random_below(queues.len())].rush();
            queues[0].rush();
            pause_up_to(5).await;
            faults.strike().await;
        }
    };
    let mischief = async {
        join(strike(), strike()).await;
        (0..size).for_each(|number| cluster.start(number));
        pause_up_to(1000).await;
        is_over.set(true);
        queues.iter().for_each(|queue| queue.should_end.set(true));
    };
    let clients = || queues.iter().flat_map(|queue| (0..size).map(move |node| (queue, node)));
    let publishers = join_all(clients().map(|(queue, node)| queue.keep_publishing(&cluster, node)));
    let consumed = clients().filter(|(queue, _)| queue.name != "archive" && random_below(3) > 0);
    let consumers = join_all(consumed.map(|(queue, node)| queue.keep_consuming(&cluster, node)));
    let all = join4(mischief, publishers, consumers, keep_declaring(&cluster, &declared, &is_over));
    if seam::timeout_at(end + RECOVERY_PATIENCE, all).await.is_none() {
        panic!("clients still wait, long after the last fault: {:?}", cluster.await_whole().await);
    }

    let status = cluster.await_whole().await;
    for (name, must_exist) in declared.take() {
        let exists = status.queues.iter().any(|queue| queue.queue.name == name);
        assert!(must_exist.is_none_or(|must| must == exists), "queue {name}: expected {must_exist:?}, found {exists}");
    }
    // The victim may now be part of the only majority.
    let absent = (0..size).find(|number| ![victim, classic_node].contains(number)).expect("there are three nodes");
    cluster.kill(absent);
    join_all(queues.iter().map(async |queue| queue.audit(cluster.connect(victim).await.unwrap()).await)).await;
    cluster.start(absent);
    cluster.await_whole().await;
    cluster.require_rest(victim).await;
    if random_below(8) == 0 {
        require_space_back(&cluster).await;
    }
}

async fn require_space_back(cluster: &SimCluster) {
    cluster.connect(0).await.unwrap().delete("stream").await.unwrap();
    pass_seconds(90).await;
    for machine in &cluster.machines {
        let sizes = machine.disk.image().into_iter().filter(|(path, _)| !path.to_string_lossy().contains("damaged"));
        let used: u64 = sizes.map(|(_, bytes)| bytes.len() as u64).sum();
        assert!(used < EMPTY_NODE_BYTES, "{} keeps {used} bytes for empty queues", machine.host);
    }
}

#[test]
fn the_guarantees_hold_through_faults_of_every_kind() {
    let failed: Vec<u64> = seeds(60).filter(|seed| catch_unwind(|| simulate(*seed, chaos)).is_err()).take(20).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(simulate(7, chaos).1, simulate(7, chaos).1);
}

#[test]
#[should_panic(expected = "confirmed and lost")]
fn the_account_notices_disks_that_only_say_they_have_synced() {
    simulate(0, async |simulation| {
        let (cluster, queue) = (SimCluster::formed(&simulation, 3).await, Traffic::new("work", "quorum"));
        cluster.connect(0).await.unwrap().declare(queue.name, Some(queue.kind)).await.unwrap();
        cluster.await_whole().await;
        cluster.machines.iter().for_each(|machine| machine.disk.set_fault(Some(Fault::LyingSyncs)));
        seam::timeout_at(seam::now() + Duration::from_millis(500), queue.keep_publishing(&cluster, 0)).await;
        assert!(queue.confirmed() > 0);
        Faults::new(&cluster, 0, &Cell::new(false)).black_out();
        queue.audit(cluster.connect(1).await.unwrap()).await;
    });
}
