//! JSON, warnings and the small things that reports have in common.

use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::path::Path;

use segment_format::{LogName, Store};
use serde_json::{Value, json};

use crate::output::warn;

pub fn warn_if_guessing(store: &Store) {
    if !store.has_checkpoint() {
        let path = store.path().display();
        warn(format!(
            "{path}: no checkpoint says what is live, so that is a best guess, and queue names may be missing"
        ));
    }
}

pub fn write_json(out: &mut impl Write, value: &Value) -> io::Result<()> {
    writeln!(out, "{value}")
}

/// `fields`, and those that say whose they are.
pub fn with_owner(log: Option<&LogName>, mut fields: Value) -> Value {
    let named = log.filter(|log| !log.queue.is_empty());
    fields["log_id"] = json!(log.map(|log| log.id));
    fields["type"] = json!(log.map(|log| &log.kind).filter(|kind| !kind.is_empty()));
    fields["vhost"] = json!(named.map(|log| &log.vhost));
    fields["queue"] = json!(named.map(|log| &log.queue));
    fields
}

pub fn with_offsets(offsets: Option<&RangeInclusive<u64>>, mut fields: Value) -> Value {
    fields["first_offset"] = json!(offsets.map(RangeInclusive::start));
    fields["last_offset"] = json!(offsets.map(RangeInclusive::end));
    fields
}

/// `path` as seen from what the user named.
pub fn relative(path: &Path, target: &Path) -> String {
    let inside = path.strip_prefix(target).ok().filter(|inside| *inside != Path::new(""));
    inside.or(path.file_name().map(Path::new)).unwrap_or(path).display().to_string()
}

pub fn size(bytes: u64) -> String {
    let units = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    match bytes.max(1).ilog(1024) {
        0 => format!("{bytes} B"),
        power => format!("{:.1} {}", bytes as f64 / 1024_f64.powi(power as i32), units[power as usize - 1]),
    }
}
