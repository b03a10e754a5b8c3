//! `leveret standby`: asks a running node through its control socket, and prints the answer.

mod text;

use std::process::ExitCode;

use anyhow::bail;
use leveret_server::operations::{Operation, Outcome};
use leveret_server::standby::{MAX_READY_LAG_SECONDS, SiteOperation, SiteReport, SiteStatus};

use crate::consent::{Consent, plan_and_do};
use crate::control::{Client, Target, UNEXPECTED};
use crate::output::{Output, complain};
use crate::terminal::counted;

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    target: Target,
    /// Print one JSON document instead of text
    #[arg(long, global = true, display_order = 100)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show this site's role, and how far a standby is behind
    Status {
        /// List every queue, as --json always does
        #[arg(long)]
        queues: bool,
    },
    /// Make this site the primary with what it has, whether or not the other one is in reach
    Promote {
        /// Only prove that every queue would serve, and go on following; exits 1 if this site is not ready
        #[arg(long, visible_alias = "dry-run", conflicts_with = "yes")]
        rehearse: bool,
        #[command(flatten)]
        consent: Consent,
    },
    /// At the standby: have the primary stop serving, wait for all that it has, and take over
    Switchover(Consent),
    /// Make this site a standby of the other, and set aside what only this one holds
    Demote(Consent),
}

pub fn run(Options { command, target, json }: Options) -> ExitCode {
    let output = Output { is_json: json };
    output.finish(target.find(None).and_then(|client| carry_out(command, &client, &output)))
}

fn carry_out(command: Command, client: &Client, output: &Output) -> anyhow::Result<ExitCode> {
    let ask = |operation| -> anyhow::Result<SiteReport> {
        let Outcome::Site(report) = client.operate(Operation::Site(operation))? else { bail!(UNEXPECTED) };
        Ok(*report)
    };
    match command {
        Command::Status { queues } => {
            let status = ask(SiteOperation::Status)?.status;
            output.print(&status, |out| text::write_status(out, &status, queues))?;
            Ok(ExitCode::SUCCESS)
        }
        Command::Promote { rehearse: true, .. } => {
            let report = ask(SiteOperation::Rehearse)?;
            output.print(&report, |out| text::write_rehearsal(out, &report))?;
            if let Some(reason) = unreadiness(&report.status) {
                complain(format!("this site is not ready to take over: {reason}"));
                return Ok(ExitCode::FAILURE);
            }
            Ok(ExitCode::SUCCESS)
        }
        Command::Promote { consent, .. } => plan_and_do(
            &consent,
            output,
            |is_confirmed| ask(SiteOperation::Promote { is_confirmed }),
            text::write_promotion,
        ),
        Command::Switchover(consent) => plan_and_do(
            &consent,
            output,
            |is_confirmed| ask(SiteOperation::SwitchOver { is_confirmed }),
            text::write_switchover,
        ),
        Command::Demote(consent) => plan_and_do(
            &consent,
            output,
            |is_confirmed| ask(SiteOperation::Demote { is_confirmed }),
            text::write_demotion,
        ),
    }
}

fn unreadiness(status: &SiteStatus) -> Option<String> {
    let unfit = status.queues.iter().filter(|queue| !queue.is_fit()).count();
    Some(match (&status.error, status.lag_seconds) {
        (Some(error), _) => format!("it follows no primary: {error}"),
        _ if unfit > 0 => format!("see the notes on {}", counted(unfit, "queue")),
        (_, None) => "nothing has been copied yet".to_owned(),
        (_, Some(lag)) if lag > MAX_READY_LAG_SECONDS => format!("it is over {MAX_READY_LAG_SECONDS} s behind"),
        _ if !status.missing_vhosts.is_empty() => "`standby.vhosts` lists vhosts that the primary lacks".to_owned(),
        _ => return None,
    })
}
