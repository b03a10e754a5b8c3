//! `leveret migrate`: its flags, and the question that it asks. `leveret_migrate` does the work.

mod output;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::bail;
use clap::error::{ContextKind, ContextValue};
use leveret_migrate::{Address, Migration, Mode, Request};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::configuration::variable;
use crate::output::{Output, complain};
use crate::terminal::is_agreed;

#[derive(clap::Args)]
#[command(after_help = "An administrator's name and password go in each URL, or in LEVERET_FROM_USER, \
                        LEVERET_FROM_PASSWORD, LEVERET_TO_USER and LEVERET_TO_PASSWORD.")]
pub struct Options {
    /// The source's management address, such as http://old:15672
    #[arg(long, value_name = "URL")]
    from: String,
    /// The target's management address
    #[arg(long, value_name = "URL")]
    to: String,
    /// The source's AMQP address, such as amqps://old:5671 [default: the URL's host, with the port that it lists]
    #[arg(long, value_name = "URL")]
    from_amqp: Option<String>,
    /// The same for the target
    #[arg(long, value_name = "URL")]
    to_amqp: Option<String>,
    /// The authorities to check both brokers' certificates with, in PEM form [default: the system's]
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Only this vhost and its users; may be repeated
    #[arg(long = "vhost", value_name = "NAME")]
    vhosts: Vec<String>,
    /// Print the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Go ahead without asking
    #[arg(long, short)]
    yes: bool,
    /// Have the target's queues draw on the source's, so that clients can move one by one
    #[arg(long, conflicts_with = "cut_over")]
    live: bool,
    /// Stop the source's shovels and upstreams, move what is left, and start them on the target
    #[arg(long)]
    cut_over: bool,
    /// How long a broker may stay silent or blocked
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = clap::value_parser!(u16).range(1..))]
    timeout: u16,
}

/// clap quotes the argument that it does not like, which may be a URL with a password.
pub fn without_passwords(mut error: clap::Error) -> clap::Error {
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidValue, ContextKind::InvalidSubcommand] {
        let is_secret = |text: &str| text.split_once(':').is_some_and(|(_, rest)| rest.contains('@'));
        if matches!(error.get(kind), Some(ContextValue::String(text)) if is_secret(text)) {
            error.insert(kind, ContextValue::String("(a URL)".to_owned()));
            error.remove(ContextKind::Suggested);
        }
    }
    error
}

pub fn run(options: Options) -> ExitCode {
    Output { is_json: false }.finish(migrate(options))
}

fn migrate(options: Options) -> anyhow::Result<ExitCode> {
    let address = |side: &str, url, amqp_url| {
        let [user, password] = ["USER", "PASSWORD"].map(|name| variable(&format!("LEVERET_{side}_{name}")));
        Address { url, amqp_url, user, password }
    };
    let mode = match (options.live, options.cut_over) {
        (true, _) => Mode::Live,
        (_, true) => Mode::CutOver,
        _ => Mode::Move,
    };
    let migration = Migration::prepare(Request {
        from: address("FROM", options.from, options.from_amqp),
        to: address("TO", options.to, options.to_amqp),
        authorities_file: options.ca_file,
        vhosts: options.vhosts,
        mode,
        patience: Duration::from_secs(options.timeout.into()),
    })?;
    let must_ask = !options.dry_run && !options.yes;
    if must_ask && io::stdin().is_terminal() {
        // Beside the question, wherever standard output goes.
        output::write_plan(&mut io::stderr(), migration.plan())?;
        if !is_agreed()? {
            bail!("nothing was changed");
        }
    } else {
        output::write_plan(&mut io::stdout(), migration.plan())?;
        if options.dry_run {
            return Ok(ExitCode::SUCCESS);
        } else if must_ask {
            bail!("nothing was changed, since there is no terminal to ask on; pass --yes to go ahead");
        }
    }
    let should_stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        // The second one does not wait.
        signal_hook::flag::register_conditional_shutdown(signal, 1, should_stop.clone())?;
        signal_hook::flag::register(signal, should_stop.clone())?;
    }
    let outcome = migration.carry_out(&output::Progress::new(should_stop));
    output::write_outcome(&mut io::stdout(), &outcome)?;
    outcome.failures.iter().for_each(complain);
    if !outcome.failures.is_empty() {
        bail!(
            "the migration is not finished; what has not moved is still on the source, and the same \
             command goes on from here"
        );
    }
    Ok(ExitCode::SUCCESS)
}
