//! `leveret cluster`: asks a running node through its control socket, and prints the answer. It touches no data.

mod status;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use leveret_server::operations::{Operation, Outcome};
use serde_json::json;

use crate::control::Client;
use crate::serve::DEFAULT_DATA_DIR;
use crate::terminal::printable;

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    /// The data directory of the node to ask
    #[arg(long, global = true, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data_dir: PathBuf,
    /// Print one JSON document instead of text
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the nodes, the metadata, and the queues that are not whole
    Status {
        /// List every queue, as --json always does
        #[arg(long)]
        queues: bool,
    },
}

pub fn run(Options { command, data_dir, json }: Options) -> ExitCode {
    carry_out(command, &Client { data_dir }, json).unwrap_or_else(|error| {
        let error = format!("{error:#}");
        if json {
            let _ = writeln!(io::stdout(), "{}", json!({ "error": error }));
        }
        eprintln!("error: {}", printable(error));
        ExitCode::FAILURE
    })
}

fn carry_out(Command::Status { queues }: Command, client: &Client, json: bool) -> anyhow::Result<ExitCode> {
    let Outcome::Status(status) = client.operate(Operation::Status)? else { bail!("the node gave no status") };
    match json {
        true => writeln!(io::stdout(), "{}", serde_json::to_string(&status)?)?,
        false => status::write(&mut io::stdout(), &status, queues)?,
    }
    Ok(ExitCode::SUCCESS)
}
