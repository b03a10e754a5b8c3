//! Whenever a node dies, what it confirmed is there afterwards, in order, and marked if it was ever delivered.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{Either, join, join_all, select};
use leveret_engine::seam;
use leveret_tests::{Ended, Ledger, SimNode, Simulation, random_below, settings, simulate};

use crate::{pass_seconds, seeds};

fn ledgers() -> Vec<Ledger> {
    let mut ledgers = Vec::from(Ledger::of_each_kind());
    ledgers[0].transient_one_in = 4;
    ledgers[1].is_compressible = true;
    ledgers
}

/// Goes through founding, journal files recycled, copied out and renamed, compaction, compression and a clean stop.
async fn life(node: &SimNode, ledgers: &[Ledger]) -> Result<(), Ended> {
    for ledger in ledgers {
        ledger.declare(node).await?;
    }
    let traffic = async |ledger: &Ledger| {
        let (published, consumed) =
            join(ledger.publish(node, 120, 3000, 6), ledger.consume(node, 80, |number| number % 9 > 0)).await;
        published.and(consumed)
    };
    join_all(ledgers.iter().map(traffic)).await.into_iter().try_for_each(|outcome| outcome.map(drop))?;
    ledgers[1].publish(node, 130, 4000, 60).await?;
    ledgers[1].consume(node, 90, |number| number % 20 > 0).await?;
    ledgers[0].publish(node, 1, 100_000, 1).await?;
    pass_seconds(80).await;
    node.stop().await;
    Ok(())
}

/// Runs `work` until the disk hangs in the middle of a write, and ends the node there. Returns whether it got that far.
async fn crash_after<T>(writes: u64, simulation: &Simulation, node: &SimNode, work: impl Future<Output = T>) -> bool {
    let (hung, work) = (pin!(simulation.disk.hang_after(writes)), pin!(work));
    let unfinished = match select(hung, work).await {
        Either::Left(((), work)) => Some(work),
        Either::Right(_) => None,
    };
    if random_below(3) == 0 {
        node.kill()
    } else {
        node.cut_power()
    }
    unfinished.is_some()
}

async fn require_whole(simulation: &Rc<Simulation>, shards: usize, ledgers: &[Ledger]) {
    let node = SimNode::start_with(simulation, shards, settings());
    join_all(ledgers.iter().map(|ledger| ledger.require_all_accounted_for(&node))).await;
    node.stop().await;
    assert_eq!(simulation.disk.files("damaged"), [""; 0].map(std::path::PathBuf::from), "a torn tail is no loss");
}

#[test]
fn a_two_shard_node_recovers_from_a_crash_at_every_write() {
    for seed in seeds(1) {
        let crashes_at = |write: &u64| {
            let write = *write;
            println!("crash at write {write}");
            let run = simulate(seed, async move |simulation| {
                let (node, ledgers) = (SimNode::start(&simulation), ledgers());
                let has_crashed = crash_after(write, &simulation, &node, life(&node, &ledgers)).await;
                require_whole(&simulation, 2, &ledgers).await;
                has_crashed
            });
            run.0
        };
        let crashes = (0..).take_while(crashes_at).count();
        // It takes 290 to 390, depending on the seed.
        assert!(crashes > 250, "the workload has shrunk to {crashes} writes");
    }
}

#[test]
fn repeated_crashes_with_changing_numbers_of_shards_lose_nothing() {
    for seed in seeds(25) {
        simulate(seed, async |simulation| {
            let ledgers = ledgers();
            for _ in 0..6 {
                let node = SimNode::start_with(&simulation, 1 + random_below(3), settings());
                // As often as not, the crash falls inside recovery.
                let writes = [random_below(50), random_below(500)][random_below(2)];
                crash_after(writes as u64, &simulation, &node, life(&node, &ledgers)).await;
            }
            require_whole(&simulation, 1 + random_below(3), &ledgers).await;
        });
    }
}

#[test]
fn a_seed_replays_exactly() {
    let history =
        |seed| simulate(seed, async |simulation| life(&SimNode::start(&simulation), &ledgers()).await.unwrap()).1;
    assert_eq!(history(7), history(7));
    assert_ne!(history(7), history(8));
}

#[test]
fn after_a_clean_stop_only_delivered_messages_are_marked_redelivered() {
    simulate(1, async |simulation| {
        let (node, ledger) = (SimNode::start(&simulation), Ledger::new("q", "quorum"));
        ledger.publish(&node, 500, 10, 500).await.unwrap();
        ledger.consume(&node, 40, |_| false).await.unwrap();
        node.stop().await;
        let drained = ledger.consume(&SimNode::start(&simulation), 500, |_| true).await.unwrap();
        assert_eq!(drained, (0..500).map(|number| (number, number < 40)).collect::<Vec<_>>());
    });
}

#[test]
fn transient_messages_keep_their_order_on_disk_and_do_not_outlive_a_restart() {
    simulate(1, async |simulation| {
        let (node, mut ledger) = (SimNode::start(&simulation), Ledger::new("q", "classic"));
        ledger.transient_one_in = 1;
        ledger.declare(&node).await.unwrap();
        pass_seconds(1).await;
        let writes = simulation.disk.writes();
        ledger.publish(&node, 20, 100, 1).await.unwrap();
        assert_eq!(simulation.disk.writes(), writes, "while memory lasts they cost no write");
        ledger.publish(&node, 980, 2000, 50).await.unwrap();
        assert!(!simulation.disk.files(".seg").is_empty());
        let taken = ledger.consume(&node, 600, |_| true).await.unwrap();
        assert_eq!(taken.iter().map(|(number, _)| *number).collect::<Vec<_>>(), Vec::from_iter(0..600));
        node.kill();
        assert_eq!(ledger.consume(&SimNode::start(&simulation), 1, |_| true).await.unwrap(), []);
    });
}

#[test]
fn a_clean_stop_ends_whatever_clients_are_in_the_middle_of() {
    for seed in seeds(100) {
        simulate(seed, async |simulation| {
            let (node, busy, late) =
                (SimNode::start(&simulation), Ledger::new("busy", "quorum"), Ledger::new("late", "quorum"));
            busy.publish(&node, 100, 10, 100).await.unwrap();
            busy.consume(&node, 5, |_| true).await.unwrap();
            let stop = async {
                seam::sleep(Duration::from_micros(random_below(1000) as u64)).await;
                node.stop().await;
            };
            let _ = join(late.publish(&node, 5, 10, 5), stop).await;
            require_whole(&simulation, 2, &[busy, late]).await;
        });
    }
}
