//! `leveret segment stats`: one row for each file.

use std::io::Write;

use segment_format::{FileUsage, Reader};
use serde_json::{Value, json};

use super::Target;
use super::output::{relative, size, warn_if_guessing, write_json};
use crate::output::warn;
use crate::terminal::write_table;

pub fn run(target: &Target, out: &mut impl Write) -> anyhow::Result<()> {
    let mut files = Vec::new();
    for store in Reader::open(&target.path)?.stores() {
        let store = store?;
        warn_if_guessing(&store);
        let inspection = store.inspect()?;
        inspection.findings.iter().filter(|finding| finding.kind.is_failure()).for_each(warn);
        files.extend(inspection.files);
    }
    let total = files.iter().fold(FileUsage::default(), add);

    if target.json {
        let describe = |file: &FileUsage| {
            let mut fields = figures(file);
            fields["file"] = json!(relative(&file.path, &target.path));
            fields["role"] = json!(file.role.name());
            fields["logs"] = json!(file.logs);
            fields
        };
        let files: Vec<_> = files.iter().map(describe).collect();
        return Ok(write_json(out, &json!({ "files": files, "total": figures(&total) }))?);
    }
    let rows = files.iter().map(|file| row(relative(&file.path, &target.path), file.role.name(), file));
    let headings = ["FILE", "ROLE", "SIZE", "LIVE", "LIVE SIZE", "DEAD", "DEAD SIZE", "ZSTD"];
    Ok(write_table(out, headings, 2, rows.chain([row("total".to_owned(), "", &total)]))?)
}

fn add(mut total: FileUsage, file: &FileUsage) -> FileUsage {
    total.file_bytes = total.file_bytes.saturating_add(file.file_bytes);
    total.live_items += file.live_items;
    total.live_bytes += file.live_bytes;
    total.dead_items += file.dead_items;
    total.dead_bytes += file.dead_bytes;
    total.raw_payload_bytes += file.raw_payload_bytes;
    total.stored_payload_bytes += file.stored_payload_bytes;
    total
}

fn figures(file: &FileUsage) -> Value {
    json!({
        "file_bytes": file.file_bytes,
        "live_messages": file.live_items,
        "live_bytes": file.live_bytes,
        "dead_messages": file.dead_items,
        "dead_bytes": file.dead_bytes,
        "raw_payload_bytes": file.raw_payload_bytes,
        "stored_payload_bytes": file.stored_payload_bytes,
    })
}

fn row(name: String, role: &str, file: &FileUsage) -> [String; 8] {
    let (raw, stored) = (file.raw_payload_bytes, file.stored_payload_bytes);
    let ratio = if stored < raw { format!("{:.1}x", raw as f64 / stored.max(1) as f64) } else { String::new() };
    let (live, dead) = (file.live_items.to_string(), file.dead_items.to_string());
    [name, role.to_owned(), size(file.file_bytes), live, size(file.live_bytes), dead, size(file.dead_bytes), ratio]
}
