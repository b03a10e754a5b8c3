//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::value_parser;
use serde::Serialize;

use crate::amqp::{QueueType, UriText};
use crate::output::Output;
use crate::units::parse_duration;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    /// Connect, log in, open a channel, and close both
    Connections,
    /// Declare a durable queue, have one persistent message confirmed, and delete the queue
    Queues,
}

#[derive(Debug, clap::Args)]
pub struct Options {
    /// What each cycle makes and removes
    pub(super) subject: Subject,

    /// The broker, as amqp://user:password@host:port/vhost, or amqps:// for TLS
    #[arg(long)]
    pub(super) uri: UriText,

    /// The authorities to trust for amqps://, in PEM [default: the system's]
    #[arg(long, value_name = "FILE")]
    pub(super) ca_file: Option<PathBuf>,

    /// Kind of queue
    #[arg(long, value_name = "TYPE", default_value = "classic")]
    pub(super) queue_type: QueueType,

    /// Clients at work side by side
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = value_parser!(u16).range(1..=1000))]
    pub(super) clients: u16,

    /// Begin no cycle after this long [default: 10s, unless given --cycles]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub(super) duration: Option<Duration>,

    /// Stop after this many cycles in all
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub(super) cycles: Option<u64>,

    /// Fail when the broker leaves something undone for this long
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_duration)]
    pub(super) stall_timeout: Duration,

    #[command(flatten)]
    pub(super) output: Output,
}
