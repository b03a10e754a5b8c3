//! Two sites under traffic, with faults in both and between them. Whichever serves, the guarantees hold across the two.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, join_all, join3};
use leveret_engine::peer::{Address, Secret};
use leveret_engine::seam;
use leveret_server::StandbySettings;
use leveret_server::operations::{Operation, Outcome};
use leveret_server::standby::{SiteOperation, SiteReport, SiteStatus};
use leveret_tests::{Ended, STANDBY_PORT, SimCluster, Simulation, random_below, simulate};

use super::pause_up_to;
use super::traffic::Traffic;
use crate::{pass_seconds, seeds};

const PATIENCE: Duration = Duration::from_secs(120);

async fn operate(site: &SimCluster, operation: SiteOperation) -> Result<SiteReport, String> {
    match site.node(random_below(site.machines.len())).operate(Operation::Site(operation)).await? {
        Outcome::Site(report) => Ok(*report),
        other => panic!("{other:?}"),
    }
}

async fn await_status(site: &SimCluster, holds: impl Fn(&SiteStatus) -> bool) -> SiteStatus {
    let deadline = seam::now() + PATIENCE;
    loop {
        match operate(site, SiteOperation::Status).await {
            Ok(report) if holds(&report.status) => return report.status,
            other => assert!(seam::now() < deadline, "it stays at {other:?}"),
        }
        seam::sleep(Duration::from_millis(250)).await;
    }
}

/// Until it has all that is committed now.
async fn catch_up(standby: &SimCluster) -> SiteStatus {
    let now_ms = Some(seam::wall_clock_ms());
    await_status(standby, |it| it.queues.len() == 3 && it.queues.iter().all(|queue| queue.as_of > now_ms)).await
}

/// Only the standby knows an address, so that the way back must do without.
async fn two_sites(simulation: &Rc<Simulation>) -> ([Rc<SimCluster>; 2], [Rc<Traffic>; 3]) {
    let [size, other] = [[3, 3], [3, 1], [1, 3], [1, 1]][random_below(4)];
    let sites = [SimCluster::at_site("a", simulation, size, size), SimCluster::at_site("b", simulation, other, other)];
    let addresses = sites[0].machines.iter().map(|machine| Address { host: machine.host.clone(), port: STANDBY_PORT });
    let common =
        StandbySettings { secrets: Arc::new(|| vec![Secret::new(b"between the sites")]), ..Default::default() };
    let settings = [
        StandbySettings { is_listening: true, ..common.clone() },
        StandbySettings { primaries: addresses.collect(), ..common },
    ];
    for (site, standby) in sites.iter().zip(settings) {
        site.settings.borrow_mut().iter_mut().for_each(|settings| settings.standby = standby.clone());
        (0..site.machines.len()).for_each(|number| site.start(number));
        site.await_whole().await;
    }
    let queues = ["classic", "quorum", "stream"].map(|kind| Traffic::new(kind, kind));
    for queue in &queues {
        sites[0].connect(random_below(size)).await.unwrap().declare(queue.name, Some(queue.kind)).await.unwrap();
    }
    (sites, queues)
}

async fn strike(sites: &[Rc<SimCluster>; 2]) {
    let (site, network) = (&sites[random_below(2)], &sites[0].simulation.network);
    let number = random_below(site.machines.len());
    match random_below(6) {
        0 => site.kill(number),
        1 => site.take_down(number).unwrap().cut_power(),
        2 => site.take_down(number).unwrap().stop().await,
        3 => site.machines[number].freeze(),
        4 => _ = network.reset_random_connection(),
        _ => sites[0]
            .machines
            .iter()
            .for_each(|near| sites[1].machines.iter().for_each(|far| network.cut_both_ways(near, far))),
    }
    pause_up_to(7000).await;
    network.heal_all();
    site.machines[number].thaw();
    site.start(number);
}

async fn with_traffic(site: &SimCluster, queues: &[Rc<Traffic>; 3], meanwhile: impl Future<Output = ()>) {
    let node = || random_below(site.machines.len());
    queues.iter().for_each(|queue| queue.should_end.set(false));
    let publishers = queues.iter().flat_map(|queue| [0; 2].map(|_| queue.keep_publishing(site, node())));
    // Some messages are left for the other site.
    let consumers = queues.iter().filter(|_| random_below(4) > 0).map(|queue| queue.keep_consuming(site, node()));
    let end = async {
        meanwhile.await;
        queues.iter().for_each(|queue| queue.should_end.set(true));
    };
    join3(join_all(publishers), join_all(consumers), end).await;
}

async fn mischief(sites: &[Rc<SimCluster>; 2], queues: &[Rc<Traffic>; 3]) {
    for _ in 0..3 {
        pause_up_to(2000).await;
        queues.iter().for_each(|queue| queue.rush());
        pause_up_to(60).await;
        strike(sites).await;
    }
    join(sites[0].await_whole(), sites[1].await_whole()).await;
}

async fn switch_over(sites: &[Rc<SimCluster>; 2], heir: usize, queues: &[Rc<Traffic>; 3]) {
    let switch = async {
        mischief(sites, queues).await;
        catch_up(&sites[heir]).await;
        queues.iter().for_each(|queue| queue.rush());
        let report = operate(&sites[heir], SiteOperation::SwitchOver { is_confirmed: true }).await;
        assert!(report.unwrap().is_done);
    };
    with_traffic(&sites[1 - heir], queues, switch).await;
}

async fn demote(site: &SimCluster) -> SiteStatus {
    await_status(site, |status| status.role == "superseded").await;
    assert!(matches!(site.connect(0).await, Err(Ended::Closed(320, why)) if why.contains("superseded")));
    operate(site, SiteOperation::Demote { is_confirmed: true }).await.unwrap();
    catch_up(site).await
}

async fn audit(site: &SimCluster, queues: &[Rc<Traffic>; 3]) {
    for queue in queues {
        assert!(queue.confirmed() > 0);
        queue.audit(site.connect(random_below(site.machines.len())).await.unwrap()).await;
    }
}

async fn there_and_back(simulation: Rc<Simulation>) {
    let (sites, queues) = two_sites(&simulation).await;
    switch_over(&sites, 1, &queues).await;
    let kept = demote(&sites[0]).await.set_aside;
    assert!(kept.is_empty(), "{kept:?}");
    switch_over(&sites, 0, &queues).await;
    audit(&sites[0], &queues).await;
}

async fn disaster(simulation: Rc<Simulation>) {
    let (sites, queues) = two_sites(&simulation).await;
    let [old, new] = &sites;
    with_traffic(old, &queues, mischief(&sites, &queues)).await;
    catch_up(new).await;

    // What the old primary does from here on never reaches the other site.
    old.machines
        .iter()
        .for_each(|near| new.machines.iter().for_each(|far| simulation.network.cut_both_ways(near, far)));
    let unheard = ["classic", "quorum", "stream"].map(|kind| Traffic::new(kind, kind));
    let end = async {
        pass_seconds(1).await;
        unheard.iter().for_each(|queue| queue.should_end.set(true));
    };
    join(join_all(unheard.iter().map(|queue| queue.keep_publishing(old, 0))), end).await;
    (0..old.machines.len()).for_each(|number| old.take_down(number).unwrap().cut_power());
    assert!(operate(new, SiteOperation::Promote { is_confirmed: true }).await.unwrap().is_done);
    with_traffic(new, &queues, pass_seconds(3)).await;

    simulation.network.heal_all();
    (0..old.machines.len()).for_each(|number| old.start(number));
    old.await_whole().await;
    assert_eq!(demote(old).await.set_aside.len(), unheard.iter().filter(|queue| queue.confirmed() > 0).count());
    switch_over(&sites, 0, &queues).await;
    audit(old, &queues).await;
}

#[test]
fn a_switchover_and_the_way_back_lose_nothing() {
    seeds(3).for_each(|seed| _ = simulate(seed, there_and_back));
}

#[test]
fn after_a_disaster_the_old_primary_sets_aside_what_only_it_had_and_can_serve_again() {
    seeds(3).for_each(|seed| _ = simulate(seed, disaster));
}
