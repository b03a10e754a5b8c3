//! Where the log goes, in what form, and how much of it.

use std::path::PathBuf;

use crate::settings::Settings;
use crate::value::{Parsed, boolean, unless, word};
use crate::{Config, LogLevel, LogOutput};

const DEFAULT_FILE_NAME: &str = "leveret.log";

/// RabbitMQ has the eight levels of syslog; the four that Leveret lacks fall to a neighbour.
const LEVELS: &[(&str, LogLevel)] = &[
    ("debug", LogLevel::Debug),
    ("info", LogLevel::Info),
    ("notice", LogLevel::Warning),
    ("warning", LogLevel::Warning),
    ("error", LogLevel::Error),
    ("critical", LogLevel::Error),
    ("alert", LogLevel::Error),
    ("emergency", LogLevel::Error),
    ("none", LogLevel::None),
];

struct OutputKeys {
    level: &'static str,
    formatter: &'static str,
    why_off: &'static str,
}

const CONSOLE: OutputKeys =
    OutputKeys { level: "log.console.level", formatter: "log.console.formatter", why_off: "`log.console` is false" };
const FILE: OutputKeys =
    OutputKeys { level: "log.file.level", formatter: "log.file.formatter", why_off: "`log.file` names no file" };

pub(super) fn read(settings: &mut Settings, config: &mut Config) {
    let default_level = settings.value("log.default.level", word(LEVELS)).unwrap_or(LogLevel::Info);
    let console_off = settings.one("log.console", boolean).filter(|console| !console.value);
    let path = file_path(settings);
    if let (Some(console_off), None) = (&console_off, &path) {
        settings.warn(console_off, "is false and `log.file` names no file, so nothing is logged");
    }
    config.log.console = output(settings, &CONSOLE, console_off.is_none(), default_level);
    let file_output = output(settings, &FILE, path.is_some(), default_level);
    config.log.file = path.zip(file_output);
}

fn file_path(settings: &mut Settings) -> Option<PathBuf> {
    let file = settings.value("log.file", unless("false", path));
    let Some(directory) = settings.one("log.dir", path) else { return file.flatten() };
    let file = file.unwrap_or_else(|| Some(DEFAULT_FILE_NAME.into()));
    match &file {
        None => settings.overruled(&directory, FILE.why_off),
        Some(file) if !directory.value.join(file).starts_with(&directory.value) => {
            settings.overruled(&directory, "`log.file` is an absolute path");
        }
        Some(_) => {}
    }
    file.map(|file| directory.value.join(file))
}

fn output(settings: &mut Settings, keys: &OutputKeys, is_on: bool, default_level: LogLevel) -> Option<LogOutput> {
    let level = settings.one(keys.level, word(LEVELS));
    let json = settings.one(keys.formatter, word(&[("plaintext", false), ("json", true)]));
    if !is_on {
        level.inspect(|level| settings.overruled(level, keys.why_off));
        json.inspect(|json| settings.overruled(json, keys.why_off));
        return None;
    }
    Some(LogOutput {
        level: level.map_or(default_level, |level| level.value),
        json: json.is_some_and(|json| json.value),
    })
}

fn path(text: &str) -> Parsed<PathBuf> {
    // `log.file = true` is a natural guess that would otherwise create a file called "true".
    if text.is_empty() || text.eq_ignore_ascii_case("true") { Err("a path".into()) } else { Ok(text.into()) }
}
