//! The result, for people and for programs.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::table::Table;
use crate::units::{format_bytes, format_count};

#[derive(Serialize)]
pub struct Phase {
    messages: u64,
    seconds: f64,
    messages_per_second: f64,
    /// Of bodies.
    mib_per_second: f64,
}

#[derive(Serialize)]
pub struct Report {
    pub product: String,
    pub address: String,
    pub body_bytes: u64,
    /// Until the last confirm.
    pub publish: Phase,
    pub replay: Phase,
}

impl Phase {
    pub fn new(messages: u64, body_bytes: u64, took: Duration) -> Self {
        let seconds = took.as_secs_f64();
        let messages_per_second = messages as f64 / seconds;
        let mib_per_second = messages_per_second * body_bytes as f64 / f64::from(1 << 20);
        Self { messages, seconds, messages_per_second, mib_per_second }
    }
}

impl Report {
    pub fn print(&self, as_json: bool) -> Result<()> {
        let mut table = Table::new(["", "messages", "seconds", "a second", "MiB/s"]);
        for (label, it) in [("confirmed", &self.publish), ("replayed", &self.replay)] {
            let [rate, mib] = [it.messages_per_second, it.mib_per_second].map(|rate| format_count(rate.round() as u64));
            table.row([label.to_owned(), format_count(it.messages), format!("{:.2}", it.seconds), rate, mib]);
        }
        let text = match as_json {
            true => serde_json::to_string_pretty(self)? + "\n",
            false => {
                format!("{} at {}, bodies of {}\n\n{table}", self.product, self.address, format_bytes(self.body_bytes))
            }
        };
        std::io::stdout().write_all(text.as_bytes()).context("cannot print the result")
    }
}
