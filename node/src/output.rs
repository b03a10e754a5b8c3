//! Text or JSON on standard output. With JSON, nothing but the one document goes there.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use serde::Serialize;
use serde_json::json;

use crate::terminal::printable;

pub struct Output {
    pub is_json: bool,
}

impl Output {
    pub fn print(
        &self,
        outcome: &impl Serialize,
        as_text: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        let written = match self.is_json {
            true => writeln!(out, "{}", serde_json::to_string(outcome)?),
            false => as_text(&mut out),
        };
        match written.and_then(|()| out.flush()) {
            // The exit code stands even if nobody reads the report.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => written,
        }
    }

    pub fn finish(&self, outcome: anyhow::Result<ExitCode>) -> ExitCode {
        outcome.unwrap_or_else(|error| {
            self.fail(&error);
            ExitCode::FAILURE
        })
    }

    fn fail(&self, error: &anyhow::Error) {
        let error = format!("{error:#}");
        let _ = self.print(&json!({ "error": error }), |_| Ok(()));
        complain(error);
    }
}

pub fn complain(error: impl Display) {
    let _ = write_line(&mut io::stderr(), format!("error: {error}"));
}

pub fn warn(warning: impl Display) {
    let _ = write_line(&mut io::stderr(), format!("warning: {warning}"));
}

pub fn write_line(out: &mut dyn Write, line: impl AsRef<str>) -> io::Result<()> {
    writeln!(out, "{}", printable(line.as_ref()))
}
