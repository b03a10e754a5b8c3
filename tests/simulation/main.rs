//! Whole nodes in the simulator. `LEVERET_SEEDS=N` runs more seeds, and `LEVERET_FIRST_SEED` says where to begin.

mod alarms;
mod cluster;
mod crashes;
mod damage;
mod deaf_consumers;
mod floods;
mod peers;
mod upkeep;

use std::time::Duration;

use leveret_engine::seam;

fn seeds(by_default: u64) -> impl Iterator<Item = u64> {
    let number = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().expect(name));
    let seeds =
        (number("LEVERET_FIRST_SEED").unwrap_or(0)..).take(number("LEVERET_SEEDS").unwrap_or(by_default) as usize);
    // Shown only if the test fails, and then the last one is to blame.
    seeds.inspect(|seed| println!("seed {seed}"))
}

async fn pass_seconds(seconds: u64) {
    seam::sleep(Duration::from_secs(seconds)).await;
}
