//! Internal to Leveret: the benchmarks behind `leveret bench`. Its API may change in any release.
//!
//! [`amqp`] loads any AMQP 0-9-1 broker through its sockets alone, so it may not use Leveret's own codec: a mistake
//! shared by both ends would go unseen. [`amqp10`] and [`stream`] do the same through the other two protocols.
//! [`churn`] makes and removes connections or queues. [`storage`] drives the log engine with no broker above it. The
//! other modules measure and present results for every benchmark.

pub mod amqp;
pub mod amqp10;
pub mod churn;
mod dial;
mod hdr_log;
mod interrupt;
mod latency;
mod output;
mod progress;
mod span;
pub mod storage;
pub mod stream;
mod table;
mod units;

/// The benchmarks.
#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Publish to and consume from any AMQP 0-9-1 broker, and report rates and latencies
    Amqp(amqp::Options),
    /// Pass messages through a queue over AMQP 1.0, on a broker that has RabbitMQ's addresses, and report the rate
    Amqp10(amqp10::Options),
    /// Make and remove connections or queues on any AMQP 0-9-1 broker, and report the rate and latencies
    Churn(churn::Options),
    /// Fill streams through the stream protocol of any broker, replay them, and report both rates
    Stream(stream::Options),
    /// Append to, sync and read the log engine on a disk, and compare with the raw disk
    Storage(storage::Options),
}

/// Runs one benchmark to its end. The result goes to stdout and progress to stderr.
pub fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Amqp(options) => amqp::run(&options),
        Command::Amqp10(options) => amqp10::run(&options),
        Command::Churn(options) => churn::run(&options),
        Command::Stream(options) => stream::run(&options),
        Command::Storage(options) => storage::run(&options),
    }
}
