//! The format, its replay and its reader, on files that are made in memory. One binary, so that it links once.

mod arbitrary_bytes;
mod damage;
mod fixture;
mod reader;
mod round_trip;
mod verdicts;

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run.
fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
