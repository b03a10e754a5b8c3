//! `leveret doctor`: whether `leveret serve`, with the same options and as the same user, would run well here.
//!
//! It takes no lock, listens nowhere and names no file, so it disturbs no node and leaves nothing even if it is killed.

mod disk;
mod finding;
mod kernel;
mod limits;
mod ports;

use std::process::ExitCode;

use serde_json::json;

use crate::configuration::Configuration;
use crate::output::Output;
use crate::{serve, settings};
use finding::{Finding, Verdict};

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    #[command(flatten)]
    node: serve::Options,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

pub fn run(options: Options) -> ExitCode {
    let output = Output { is_json: options.json };
    output.finish(examine(&options.node).and_then(|findings| {
        let is_fit = findings.iter().all(|finding| finding.verdict != Verdict::Failure);
        let document = json!({ "is_fit": is_fit, "findings": findings });
        output.print(&document, |out| findings.iter().try_for_each(|finding| finding.write(out)))?;
        Ok(if is_fit { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }))
}

fn examine(node: &serve::Options) -> anyhow::Result<Vec<Finding>> {
    let mut findings = kernel::examine();
    let loaded = node.load().and_then(|loaded| serve::check(&loaded).map(|has_peers| (loaded, has_peers)));
    let (Configuration { config, data_dir, files, warnings, .. }, has_peers) = match loaded {
        Ok(loaded) => loaded,
        Err(error) => {
            let fix = "correct that and run this again, since the other checks depend on the configuration";
            findings.push(Finding::failure("configuration", format!("{error:#}"), fix));
            return Ok(findings);
        }
    };
    let files: Vec<_> = files.iter().map(|file| file.display().to_string()).collect();
    let source = if files.is_empty() { "no file, so the defaults".to_owned() } else { files.join(", ") };
    findings.push(Finding::ok("configuration", source));
    findings.extend(warnings.into_iter().map(|it| Finding::warning("configuration", it, "remove or correct it")));
    let shards = settings::shards(&config)?;
    findings.extend([limits::locked_memory(shards), limits::open_files(shards, config.connection_max)]);
    findings.extend(disk::examine(&data_dir, &config));
    findings.extend(ports::examine(&config, has_peers, &data_dir));
    Ok(findings)
}
