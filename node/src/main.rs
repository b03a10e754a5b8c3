//! The `leveret` command: it parses arguments and starts things, and holds no broker logic.

mod admin;
mod allocator;
mod backup;
mod cluster;
mod completions;
mod config_check;
mod configuration;
mod consent;
mod control;
mod ctl;
mod departure;
mod doctor;
mod listeners;
mod logging;
mod machine;
mod manual;
mod migrate;
mod node_name;
mod output;
mod peering;
mod pid_file;
mod secrets;
mod segment;
mod serve;
mod settings;
mod standby;
mod stopping;
mod supervisor;
mod terminal;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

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
    /// Check that this machine is fit to run a node, and say how to fix what is not
    Doctor(doctor::Options),
    /// Look at or change the cluster, through a node that runs on this machine
    Cluster(cluster::Options),
    /// Look at this site's part in a warm standby, or change it
    Standby(standby::Options),
    /// Write a running cluster's definitions and messages to a file
    Backup(backup::BackupOptions),
    /// Load a backup into an empty cluster
    Restore(backup::RestoreOptions),
    /// Look into a data directory or one of its files, without changing anything
    #[command(subcommand)]
    Segment(segment::Command),
    /// Move definitions and messages from RabbitMQ to Leveret, or back
    Migrate(migrate::Options),
    /// Look at configuration files, without a node
    #[command(subcommand)]
    Config(config_check::Command),
    /// Measure a disk or a broker
    #[command(subcommand)]
    Bench(leveret_benches::Command),
    /// Print a script that has a shell complete this program's commands
    Completions(completions::Options),
    /// Write a man page for each of this program's commands
    Manual(manual::Options),
}

fn main() -> ExitCode {
    if let Some(code) = ctl::run_if_named() {
        return code;
    }
    // The tools parse their own arguments, and are here for the help and the completions.
    let mut grammar = Arguments::command().subcommands(ctl::TOOLS.iter().map(ctl::Tool::command));
    let matches = grammar.try_get_matches_from_mut(std::env::args_os());
    let arguments = matches.and_then(|it| Arguments::from_arg_matches(&it));
    let arguments = arguments.unwrap_or_else(|error| migrate::without_passwords(error).exit());
    let outcome = match arguments.command {
        Command::Serve(options) => serve::run(options).map(|()| ExitCode::SUCCESS),
        Command::Doctor(options) => Ok(doctor::run(options)),
        Command::Cluster(options) => Ok(cluster::run(options)),
        Command::Standby(options) => Ok(standby::run(options)),
        Command::Backup(options) => Ok(backup::take(options)),
        Command::Restore(options) => Ok(backup::restore(options)),
        Command::Completions(options) => completions::print(&options, grammar).map(|()| ExitCode::SUCCESS),
        Command::Manual(options) => manual::write(&options, grammar).map(|()| ExitCode::SUCCESS),
        Command::Segment(command) => segment::run(command),
        Command::Migrate(options) => Ok(migrate::run(options)),
        Command::Config(command) => config_check::run(command),
        Command::Bench(command) => leveret_benches::run(command).map(|()| ExitCode::SUCCESS),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
