//! The `leveret` command: it parses arguments and starts things, and holds no broker logic.

mod admin;
mod allocator;
mod cluster;
mod configuration;
mod control;
mod ctl;
mod departure;
mod listeners;
mod logging;
mod machine;
mod peering;
mod secrets;
mod segment;
mod serve;
mod settings;
mod stopping;
mod terminal;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A message broker for RabbitMQ's clients, built on an io_uring log.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a broker node
    Serve(serve::Options),
    /// Look at or change the cluster, through a node that runs on this machine
    Cluster(cluster::Options),
    /// Set policies and defaults, with the verbs and flags of rabbitmqctl
    Ctl(ctl::Options),
    /// Look into a data directory or one of its files, without changing anything
    #[command(subcommand)]
    Segment(segment::Command),
    /// Measure a disk or an AMQP broker
    #[command(subcommand)]
    Bench(leveret_benches::Command),
}

fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Serve(options) => serve::run(options).map(|()| ExitCode::SUCCESS),
        Command::Cluster(options) => Ok(cluster::run(options)),
        Command::Ctl(options) => Ok(ctl::run(options)),
        Command::Segment(command) => segment::run(command),
        Command::Bench(command) => leveret_benches::run(command).map(|()| ExitCode::SUCCESS),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
