//! Properties of the AMQP 0-9-1 codec and of sessions. Seeds are fixed, so a failure replays exactly.

mod back_pressure;
mod client;
mod input;
mod link_client;
mod oracle;
mod prefetch;
mod wired_node;

use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(5672), failure_persistence: None, ..Config::default() }
}
