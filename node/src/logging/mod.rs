//! Where `tracing` writes to, and how much.

mod file;
mod line;

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Context;
use leveret_config::{LogLevel, LogOutput, Logging};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, Registry, reload};

use file::LogFile;
use line::Lines;

struct Output {
    level: LogLevel,
    filter: reload::Handle<Targets, Registry>,
    path: Option<PathBuf>,
}

static OUTPUTS: Mutex<Vec<Output>> = Mutex::new(Vec::new());

pub fn start(logging: &Logging) -> anyhow::Result<()> {
    let mut layers = Vec::new();
    if let Some(output) = logging.console {
        let (is_terminal, console): (_, Box<dyn Write + Send>) = if logging.console_is_stdout {
            (io::stdout().is_terminal(), Box::new(io::stdout()))
        } else {
            (io::stderr().is_terminal(), Box::new(io::stderr()))
        };
        layers.push(layer(output, Lines::new(console, is_terminal && logging.uses_colours && !output.json), None));
    }
    if let Some((path, output)) = &logging.file {
        let file = LogFile::open(path.clone(), logging.rotation);
        let file = file.with_context(|| format!("cannot open the log file {}", path.display()))?;
        layers.push(layer(*output, Lines::new(Box::new(file), false), Some(std::path::absolute(path)?)));
    }
    Ok(tracing_subscriber::registry().with(layers).try_init()?)
}

/// For every output, until the node restarts.
pub fn set_level(level: LogLevel) {
    for output in outputs().iter_mut() {
        if output.filter.reload(filter(level)).is_ok() {
            output.level = level;
        }
    }
}

/// That of the output which says most.
pub fn level() -> LogLevel {
    outputs().iter().map(|output| output.level).max_by_key(|&level| threshold(level)).unwrap_or(LogLevel::None)
}

pub fn files() -> Vec<PathBuf> {
    outputs().iter().filter_map(|output| output.path.clone()).collect()
}

fn outputs() -> MutexGuard<'static, Vec<Output>> {
    OUTPUTS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn layer(output: LogOutput, lines: Lines, path: Option<PathBuf>) -> Box<dyn Layer<Registry> + Send + Sync> {
    let (filter, handle) = reload::Layer::new(filter(output.level));
    outputs().push(Output { level: output.level, filter: handle, path });
    let layer = tracing_subscriber::fmt::layer().with_writer(lines).with_ansi(false).with_target(false);
    if output.json { layer.json().with_filter(filter).boxed() } else { layer.with_filter(filter).boxed() }
}

fn filter(level: LogLevel) -> Targets {
    let level = threshold(level);
    // Libraries are heard only when something is wrong: below that they narrate every election and print whole entries.
    let filter = Targets::new().with_default(level.min(LevelFilter::ERROR)).with_target("leveret", level);
    // It takes every peer that is down for an error, once for each queue. The engine reports what is fatal.
    filter.with_target("openraft", LevelFilter::OFF)
}

fn threshold(level: LogLevel) -> LevelFilter {
    match level {
        LogLevel::Debug => LevelFilter::DEBUG,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Warning => LevelFilter::WARN,
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::None => LevelFilter::OFF,
    }
}
