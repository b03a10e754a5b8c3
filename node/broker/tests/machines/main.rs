//! Properties of the codecs and state machines. Seeds are fixed, so a failure replays exactly.

mod access;
mod amqp10;
mod budget;
mod codecs;
mod copies;
mod features;
mod figures;
mod hosted_queue;
mod metadata;
mod placement;
mod queue;
mod topics;

use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(5672), failure_persistence: None, ..Config::default() }
}
