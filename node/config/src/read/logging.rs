//! Where the log goes, in what form, and how much of it.

use std::path::PathBuf;

use crate::settings::Settings;
use crate::value::{Kilobyte, Parsed, boolean, integer, size, unless, word};
use crate::{Config, LogLevel, LogOutput, Rotation, Schedule};

const DEFAULT_FILE_NAME: &str = "leveret.log";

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
    let default_level = settings.value("log.default.level", word(&LogLevel::NAMES)).unwrap_or(LogLevel::Info);
    let console_off = settings.one("log.console", boolean).filter(|console| !console.value);
    let path = file_path(settings);
    if let (Some(console_off), None) = (&console_off, &path) {
        settings.warn(console_off, "is false and `log.file` names no file, so nothing is logged");
    }
    config.log.console = output(settings, &CONSOLE, console_off.is_none(), default_level);
    let file_output = output(settings, &FILE, path.is_some(), default_level);
    config.log.file = path.zip(file_output);
    let streams = word(&[("stdout", true), ("stderr", false)]);
    settings.set(&mut config.log.console_is_stdout, "log.console.stdio", streams);
    let switch = word(&[("on", true), ("off", false), ("true", true), ("false", false)]);
    settings.set(&mut config.log.uses_colours, "log.console.use_colors", switch);
    read_rotation(settings, &mut config.log.rotation, config.log.file.is_some());
}

fn read_rotation(settings: &mut Settings, rotation: &mut Rotation, has_file: bool) {
    let max_bytes = settings.one("log.file.rotation.size", size(Kilobyte::Decimal, 0..=u64::MAX));
    let schedule = settings.one("log.file.rotation.date", |text| {
        if text.is_empty() {
            return Ok(None);
        }
        let allowed = "a time such as `$D0` (daily at 0:00), `$H30` (hourly), `$W0D23` (on Sundays) or `$M1D0`";
        schedule(text).map(Some).ok_or_else(|| allowed.to_owned())
    });
    settings.set(&mut rotation.count, "log.file.rotation.count", integer(0..=10_000));
    if has_file {
        rotation.max_bytes = max_bytes.map(|size| size.value).filter(|&bytes| bytes != 0);
        rotation.schedule = schedule.and_then(|schedule| schedule.value);
    } else {
        max_bytes.inspect(|size| settings.overruled(size, FILE.why_off));
        schedule.inspect(|schedule| settings.overruled(schedule, FILE.why_off));
    }
}

/// As in newsyslog: `$`, then any of `M` and a day or `W` and a weekday, `D` and an hour, and `H` and a minute.
fn schedule(text: &str) -> Option<Schedule> {
    let text = text.to_ascii_uppercase().replace("$ML", "$M31");
    let mut rest = text.strip_prefix('$').filter(|rest| !rest.is_empty())?;
    let mut part = |letter: char, min: u32, max: u32| {
        let Some(after) = rest.strip_prefix(letter) else { return Some(None) };
        let digits;
        (digits, rest) = after.split_at(after.bytes().take_while(u8::is_ascii_digit).count());
        let number = if digits.is_empty() { min } else { digits.parse().ok()? };
        (min..=max).contains(&number).then_some(Some(number))
    };
    let (day_of_month, day_of_week) = (part('M', 1, 31)?, part('W', 0, 6)?);
    let (hour, minute) = (part('D', 0, 23)?, part('H', 0, 59)?.unwrap_or(0));
    let hour = hour.or(day_of_month.or(day_of_week).map(|_| 0));
    let is_whole = rest.is_empty() && day_of_month.and(day_of_week).is_none();
    is_whole.then_some(Schedule { day_of_month, day_of_week, hour, minute })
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
    let level = settings.one(keys.level, word(&LogLevel::NAMES));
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
