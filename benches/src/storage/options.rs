//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::value_parser;

use crate::output::Output;
use crate::units::{parse_bytes, parse_duration};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// A folder on the disk to measure. The run works in a new folder within it, and removes that afterwards
    #[arg(long, value_name = "DIR")]
    pub(super) dir: PathBuf,

    /// Entry sizes, from 1B to 16MiB. An entry stands for one message
    #[arg(long, value_name = "SIZE,...", value_delimiter = ',', default_value = "64B,1KiB,16KiB")]
    #[arg(value_parser = parse_bytes)]
    pub(super) sizes: Vec<u64>,

    /// Entries in each append. A log appends its next batch when the last is synced
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "1,64")]
    #[arg(value_parser = value_parser!(u32).range(1..=1_000_000))]
    pub(super) batches: Vec<u32>,

    /// Numbers of logs that share the journal. A log stands for one queue
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "1,32")]
    #[arg(value_parser = value_parser!(u32).range(1..=100_000))]
    pub(super) logs: Vec<u32>,

    /// Append through Raft, as quorum queues and streams do
    #[arg(long)]
    pub(super) raft: bool,

    /// Measure only the raw disk, with the writes that the cases would make
    #[arg(long, conflicts_with = "raft")]
    pub(super) raw_only: bool,

    /// The longest that each measurement takes
    #[arg(long, value_name = "TIME", default_value = "500ms", value_parser = parse_duration)]
    pub(super) duration: Duration,

    /// The most disk space that each measurement fills, beside the journal's
    #[arg(long, value_name = "SIZE", default_value = "512MiB", value_parser = parse_bytes)]
    pub(super) max_bytes: u64,

    #[command(flatten)]
    pub(super) output: Output,
}
