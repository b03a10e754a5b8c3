//! The command line.

use std::time::Duration;

use clap::value_parser;

use crate::amqp::UriText;
use crate::units::{parse_bytes, parse_duration};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The node, as rabbitmq-stream://user:password@host:port/vhost. All connections go to it
    #[arg(long)]
    pub(super) uri: UriText,

    /// Number of streams, each with one publisher. They are made for the run, and deleted after it
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=1000))]
    pub(super) streams: u16,

    /// Messages to publish, shared evenly between the streams
    #[arg(long, value_name = "N", default_value_t = 1_000_000, value_parser = value_parser!(u64).range(1..=1 << 40))]
    pub(super) messages: u64,

    /// Body size, from 8B to 512KiB
    #[arg(long = "size", value_name = "SIZE", default_value = "1KiB", value_parser = body_bytes)]
    pub(super) body_bytes: u64,

    /// Most messages in a publish frame
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u32).range(1..))]
    pub(super) batch: u32,

    /// Most unconfirmed messages per publisher
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = value_parser!(u32).range(1..=100_000))]
    pub(super) confirm_window: u32,

    /// Give the publishers a name, so that the broker de-duplicates
    #[arg(long)]
    pub(super) deduplicate: bool,

    /// Readers per stream, each of which replays all of it on its own connection
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=100))]
    pub(super) readers: u16,

    /// Chunks that a reader may be sent ahead
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = value_parser!(u16).range(1..))]
    pub(super) credit: u16,

    /// Fail when the broker leaves something undone for this long
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_duration)]
    pub(super) stall_timeout: Duration,

    /// Print the result as one JSON document in place of the table
    #[arg(long)]
    pub(super) json: bool,
}

fn body_bytes(text: &str) -> Result<u64, String> {
    Some(parse_bytes(text)?).filter(|it| (8..=512 << 10).contains(it)).ok_or_else(|| "expected 8B to 512KiB".to_owned())
}
