//! Where results go: the flags that every benchmark has.

use std::fmt::Display;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::hdr_log::HdrLog;
use crate::progress::Progress;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// Print the result as one JSON document in place of the table
    #[arg(long)]
    json: bool,

    /// Write the latencies, in nanoseconds, to an HdrHistogram interval log
    #[arg(long, value_name = "FILE")]
    hdr_log: Option<PathBuf>,

    /// Show no progress
    #[arg(long, short)]
    quiet: bool,
}

impl Output {
    pub fn progress(&self) -> Progress {
        Progress::on_stderr(self.quiet)
    }

    pub fn create_hdr_log(&self) -> Result<Option<HdrLog>> {
        self.hdr_log.as_deref().map(HdrLog::create).transpose()
    }

    /// Nothing else may write to stdout.
    pub fn print(&self, report: &(impl Serialize + Display)) -> Result<()> {
        let text = if self.json { serde_json::to_string_pretty(report)? + "\n" } else { report.to_string() };
        std::io::stdout().write_all(text.as_bytes()).context("cannot print the result")
    }
}
