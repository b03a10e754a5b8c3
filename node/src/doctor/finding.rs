//! What a check has found. Anything but good news comes with its remedy.

use std::io::{self, Write};

use serde::Serialize;

use crate::output::write_line;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ok,
    /// The node runs, but not as it should in production.
    Warning,
    /// The node does not start, or takes no messages.
    Failure,
}

#[derive(Serialize)]
pub struct Finding {
    check: &'static str,
    pub verdict: Verdict,
    found: String,
    fix: Option<String>,
}

impl Finding {
    pub fn ok(check: &'static str, found: impl Into<String>) -> Self {
        Self { check, verdict: Verdict::Ok, found: found.into(), fix: None }
    }

    pub fn warning(check: &'static str, found: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { check, verdict: Verdict::Warning, found: found.into(), fix: Some(fix.into()) }
    }

    pub fn failure(check: &'static str, found: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { verdict: Verdict::Failure, ..Self::warning(check, found, fix) }
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let verdict = match self.verdict {
            Verdict::Ok => "ok",
            Verdict::Warning => "warning",
            Verdict::Failure => "FAILURE",
        };
        let mut heading = format!("{verdict:9}{}", self.check);
        for line in self.found.lines().map(str::to_owned).chain(self.fix.iter().map(|fix| format!("fix: {fix}"))) {
            write_line(out, format!("{:24}{line}", std::mem::take(&mut heading)))?;
        }
        Ok(())
    }
}
