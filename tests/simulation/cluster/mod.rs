//! Clusters of whole nodes.

mod channels;
mod chaos;
mod failover;
mod faults;
mod features;
mod forming;
mod links;
mod standby;
mod traffic;
mod upgrades;

use std::time::Duration;

use leveret_engine::seam;
use leveret_tests::random_below;

async fn pause_up_to(milliseconds: usize) {
    seam::sleep(Duration::from_micros(random_below(milliseconds * 1000) as u64)).await;
}
