//! `leveret segment`: looks into a data directory through `segment-format`'s public reader. It writes no file.

mod dump;
mod list;
mod message;
mod output;
mod stats;
mod verify;

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Subcommand};

#[derive(Subcommand)]
pub enum Command {
    /// List the queues, with their live messages and offsets
    Ls(Target),
    /// Print messages with their routes and properties
    Dump(dump::Options),
    /// Check every checksum, and say where any damage is; exits 1 if there is some
    Verify(Target),
    /// Show each file's live and dead bytes, and its compression
    Stats(Target),
}

#[derive(Args)]
pub struct Target {
    /// A data directory, a store's folder in it, or a journal, segment or checkpoint file
    path: PathBuf,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    // A verdict stands even if nobody reads the report.
    let mut status = ExitCode::SUCCESS;
    let outcome = match command {
        Command::Ls(target) => list::run(&target, &mut out),
        Command::Dump(options) => dump::run(&options, &mut out),
        Command::Verify(target) => verify::run(&target, &mut out, &mut status),
        Command::Stats(target) => stats::run(&target, &mut out),
    };
    let flushed = out.flush().map_err(Into::into);
    match outcome.and(flushed) {
        Err(error) if error.downcast_ref::<io::Error>().is_some_and(|io| io.kind() == io::ErrorKind::BrokenPipe) => {
            Ok(status)
        }
        outcome => outcome.map(|()| status),
    }
}
