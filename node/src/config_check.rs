//! `leveret config check`: what a node would make of a `rabbitmq.conf` or an `advanced.config`. It prints no value.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::anyhow;
use leveret_config::{Finding, Verdict};
use leveret_links::advanced_config::{self, Fate, Setting};
use serde_json::json;

use crate::configuration;
use crate::terminal::{printable, write_table};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say which lines of a rabbitmq.conf or an advanced.config apply, have no effect, or are unsupported
    Check {
        file: PathBuf,
        /// Print one JSON document
        #[arg(long)]
        json: bool,
    },
}

pub fn run(Command::Check { file, json }: Command) -> anyhow::Result<ExitCode> {
    let findings = findings(&file).map_err(|why| anyhow!(printable(format!("{}: {why}", file.display()))))?;
    let count = |verdict| findings.iter().filter(|finding| finding.verdict == verdict).count();
    let [applied, ineffective, unsupported] = [Verdict::Applies, Verdict::NoEffect, Verdict::Unsupported].map(count);
    let out = &mut io::stdout().lock();
    if json {
        let lines = findings
            .iter()
            .map(|it| json!({ "line": it.line, "key": it.key, "verdict": word(it.verdict), "reason": it.reason }));
        writeln!(out, "{:#}", json!({ "accepted": unsupported == 0, "lines": lines.collect::<Vec<_>>() }))?;
    } else {
        write_table(out, ["LINE", "VERDICT", "KEY", "REASON"], 4, findings.iter().map(row))?;
        let outcome = if unsupported == 0 { "accept" } else { "refuse" };
        writeln!(
            out,
            "\nApplies: {applied}. No effect: {ineffective}. Unsupported: {unsupported}. \
             A node would {outcome} this file."
        )?;
    }
    Ok(if unsupported == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn word(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Applies => "applies",
        Verdict::NoEffect => "no effect",
        Verdict::Unsupported => "unsupported",
    }
}

fn row(Finding { line, key, verdict, reason }: &Finding) -> [String; 4] {
    let (key, reason) = (key.clone().unwrap_or_default(), reason.as_deref().unwrap_or_default());
    let reason = reason.strip_prefix(&format!("`{key}` ")).unwrap_or(reason).to_owned();
    [line.to_string(), word(*verdict).to_owned(), key, reason]
}

/// As in RabbitMQ, the name's ending tells the two formats apart.
fn findings(file: &Path) -> Result<Vec<Finding>, String> {
    let text = leveret_config::read_text(file)?;
    if file.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("config")) {
        return Ok(advanced_config::survey(&text)?.into_iter().map(of_term).collect());
    }
    let (config, mut findings) = leveret_config::check(&text, &|name| std::env::var(name).ok());
    for (key, _) in configuration::invalid_patterns(&config) {
        if let Some(finding) = findings.iter_mut().rfind(|finding| finding.key.as_deref() == Some(key)) {
            finding.verdict = Verdict::Unsupported;
            finding.reason = Some(format!("`{key}` is not a regular expression that Leveret takes"));
        }
    }
    Ok(findings)
}

fn of_term(Setting { line, key, fate }: Setting) -> Finding {
    let (verdict, reason) = match fate {
        Fate::Used => (Verdict::Applies, None),
        Fate::Ignored if key.starts_with("rabbitmq_shovel.shovels.") => {
            (Verdict::NoEffect, Some("a shovel has no such setting".to_owned()))
        }
        Fate::Ignored => {
            (Verdict::NoEffect, Some("only shovels are read from this file; look for a rabbitmq.conf key".to_owned()))
        }
        Fate::Refused(why) => (Verdict::Unsupported, Some(why)),
    };
    Finding { line, key: Some(key), verdict, reason }
}
