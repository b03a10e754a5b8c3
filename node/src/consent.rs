//! Saying what a command will do, and asking before it does.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use serde::Serialize;

use crate::output::{Output, complain};
use crate::terminal::is_agreed;

#[derive(clap::Args)]
pub struct Consent {
    /// Go ahead without asking; without this or a terminal, only the plan is printed
    #[arg(long)]
    pub yes: bool,
}

/// `ask` is told whether the operation is confirmed.
pub fn plan_and_do<T: Serialize>(
    consent: &Consent,
    output: &Output,
    ask: impl Fn(bool) -> anyhow::Result<T>,
    write: impl Fn(&mut dyn Write, &T) -> io::Result<()>,
) -> anyhow::Result<ExitCode> {
    let plan = ask(false)?;
    if !consent.yes {
        if !io::stdin().is_terminal() {
            output.print(&plan, |out| write(out, &plan))?;
            complain("nothing was changed, since there is no terminal to ask on; pass --yes to go ahead");
            return Ok(ExitCode::FAILURE);
        }
        // Beside the question, wherever standard output goes.
        write(&mut io::stderr(), &plan)?;
        if !is_agreed()? {
            output.print(&plan, |_| Ok(()))?;
            complain("nothing was changed");
            return Ok(ExitCode::FAILURE);
        }
    }
    let outcome = ask(true)?;
    output.print(&outcome, |out| write(out, &outcome))?;
    Ok(ExitCode::SUCCESS)
}
