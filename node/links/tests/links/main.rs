//! Definitions as people write them, and properties of the relay and of placement. Seeds are fixed.

mod advanced_config;
mod definitions;
mod hosts;
mod relay;
mod uris;

use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(5672), failure_persistence: None, ..Config::default() }
}
