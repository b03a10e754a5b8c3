//! A shovel between two quorum queues, through faults of every kind.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{join, join_all};
use leveret_engine::seam;
use leveret_links::advanced_config;
use leveret_tests::{SimCluster, Simulation, random_below, simulate};

use super::faults::Faults;
use super::pause_up_to;
use super::traffic::Traffic;
use crate::{pass_seconds, seeds};

const SHOVEL: &str = r#"[{rabbitmq_shovel, [{shovels, [{s, [
    {source, [{uris, ["amqp://"]}, {queue, <<"work">>}, {prefetch_count, 8}]},
    {destination, [{uris, ["amqp://"]}, {publish_fields, [{routing_key, <<"archive">>}]}]},
    {reconnect_delay, 0.2}]}]}]}]."#;

async fn shovel_through_faults(simulation: Rc<Simulation>) {
    let (cluster, queue) = (SimCluster::new(&simulation, 3, 3), Traffic::new("work", "quorum"));
    for number in 0..3 {
        cluster.settings.borrow_mut()[number].links.static_shovels =
            advanced_config::parse(SHOVEL, false).unwrap().shovels;
        cluster.start(number);
    }
    cluster.await_whole().await;
    for name in ["work", "archive"] {
        cluster.connect(random_below(3)).await.unwrap().declare(name, Some("quorum")).await.unwrap();
    }
    cluster.await_whole().await;

    let has_lost_data = Cell::new(false);
    let (faults, end) = (Faults::new(&cluster, random_below(3), &has_lost_data), seam::now() + Duration::from_secs(20));
    let mischief = async {
        while seam::now() < end {
            pause_up_to(3000).await;
            queue.rush();
            pause_up_to(20).await;
            faults.strike().await;
        }
        queue.should_end.set(true);
    };
    join(mischief, join_all((0..3).map(|node| queue.keep_publishing(&cluster, node)))).await;
    cluster.await_whole().await;
    pass_seconds(30).await;
    let mut client = cluster.connect(0).await.unwrap();
    assert_eq!(client.declare("work", None).await, Ok(0));
    queue.audit_copies(client, "archive").await;
}

#[test]
fn a_shovel_moves_every_confirmed_message() {
    seeds(12).for_each(|seed| _ = simulate(seed, shovel_through_faults));
}
