//! Where `tracing` writes to.

use std::fs::OpenOptions;
use std::io::IsTerminal;
use std::sync::Mutex;

use anyhow::Context;
use leveret_config::{LogLevel, LogOutput, Logging};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, Registry};

pub fn start(logging: &Logging) -> anyhow::Result<()> {
    let mut layers = Vec::new();
    layers.extend(logging.console.map(|output| layer(output, std::io::stderr, std::io::stderr().is_terminal())));
    if let Some((path, output)) = &logging.file {
        let file = OpenOptions::new().create(true).append(true).open(path);
        layers.push(layer(
            *output,
            Mutex::new(file.with_context(|| format!("cannot open the log file {}", path.display()))?),
            false,
        ));
    }
    Ok(tracing_subscriber::registry().with(layers).try_init()?)
}

fn layer<W>(output: LogOutput, writer: W, has_colour: bool) -> Box<dyn Layer<Registry> + Send + Sync>
where
    W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
{
    let level = match output.level {
        LogLevel::Debug => LevelFilter::DEBUG,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Warning => LevelFilter::WARN,
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::None => LevelFilter::OFF,
    };
    // Libraries are heard only when something is wrong: below that they narrate every election and print whole entries.
    let filter = Targets::new().with_default(level.min(LevelFilter::ERROR)).with_target("leveret", level);
    // It takes every peer that is down for an error, once for each queue. The engine reports what is fatal.
    let filter = filter.with_target("openraft", LevelFilter::OFF);
    let layer = tracing_subscriber::fmt::layer().with_writer(writer).with_ansi(has_colour).with_target(false);
    if output.json { layer.json().with_filter(filter).boxed() } else { layer.with_filter(filter).boxed() }
}
