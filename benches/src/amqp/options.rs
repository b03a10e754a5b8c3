//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::value_parser;

use super::body::RunId;
use super::client::UriText;
use super::workload::{ExchangeType, QueueType};
use crate::output::Output;
use crate::units::{parse_bytes, parse_duration};

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The broker, as amqp://user:password@host:port/vhost, or amqps:// for TLS
    #[arg(long)]
    pub(super) uri: UriText,

    /// Where the consumers connect, such as another node of the cluster [default: --uri]
    #[arg(long, value_name = "URI")]
    pub(super) consumer_uri: Option<UriText>,

    /// The authorities to trust for amqps://, in PEM [default: the system's]
    #[arg(long, value_name = "FILE")]
    pub(super) ca_file: Option<PathBuf>,

    /// Kind of queue; all are declared durable
    #[arg(long, value_name = "TYPE", default_value = "classic")]
    pub(super) queue_type: QueueType,

    /// Number of queues
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    pub(super) queues: u16,

    /// Name the queues PREFIX-0, PREFIX-1 and so on. One that exists is used, and never deleted [default: unique]
    #[arg(long, value_name = "PREFIX")]
    pub(super) queue_prefix: Option<String>,

    /// Publish through a durable exchange named PREFIX. With fanout, the queues share their publishers
    #[arg(long, value_name = "TYPE")]
    pub(super) exchange: Option<ExchangeType>,

    /// Bindings of a topic exchange, shared between the queues. Each message matches one [default: one per queue]
    #[arg(long, value_name = "N")]
    pub(super) bindings: Option<u32>,

    /// Leave the queues that this run creates, with their messages, and its exchange
    #[arg(long)]
    pub(super) keep_queues: bool,

    /// Publishers per queue, each on its own connection; 0 drains existing queues
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub(super) publishers: u16,

    /// Consumers per queue, each on its own connection; 0 only fills. Each consumer of a stream reads all of it
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub(super) consumers: u16,

    /// Body size, from 16B to 512MiB
    #[arg(long = "size", value_name = "SIZE", default_value = "1KiB", value_parser = parse_bytes)]
    pub(super) body_bytes: u64,

    /// Publish transient messages in place of persistent ones
    #[arg(long)]
    pub(super) transient: bool,

    /// Most unconfirmed messages per publisher; 0 turns confirms off
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(..=1_000_000))]
    pub(super) confirm_window: u32,

    /// Publishers wait while a queue has this many messages yet to deliver [default: no limit]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub(super) max_backlog: Option<u64>,

    /// Most unacknowledged messages per consumer; 0 is no limit
    #[arg(long, value_name = "N", default_value_t = 1000)]
    pub(super) prefetch: u16,

    /// Acknowledge N messages at a time; 0 consumes with no-ack [default: 100, or half the prefetch if less]
    #[arg(long, value_name = "N")]
    pub(super) ack_every: Option<u16>,

    /// Messages a second over all publishers. Latency then counts from when a message was due [default: no limit]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=1_000_000_000))]
    pub(super) rate: Option<u64>,

    /// Publish for this long, then let the consumers catch up [default: 10s, unless draining or given --messages]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub(super) duration: Option<Duration>,

    /// Publish, or drain, this many messages, shared evenly between the queues
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub(super) messages: Option<u64>,

    /// Mark the messages with this number. A drain with the same one and --size checks them, from the first on
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=RunId::MAX.into()))]
    pub(super) run_id: Option<u32>,

    /// Fail when the broker leaves something undone for this long
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_duration)]
    pub(super) stall_timeout: Duration,

    /// Threads to share the queues between, at most one per queue
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    pub(super) threads: u16,

    #[command(flatten)]
    pub(super) output: Output,
}
