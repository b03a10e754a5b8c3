//! `leveret segment verify`: every finding, and a verdict.

use std::io::Write;
use std::process::ExitCode;

use segment_format::{Finding, FindingKind, Reader};
use serde_json::json;

use super::Target;
use super::output::{relative, size, warn_if_guessing, with_offsets, with_owner, write_json};
use crate::terminal::{counted, printable};

pub fn run(target: &Target, out: &mut impl Write, status: &mut ExitCode) -> anyhow::Result<()> {
    let reader = Reader::open(&target.path)?;
    let (mut findings, mut files, mut bytes, mut live) = (reader.findings()?, 0, 0_u64, 0);
    for store in reader.stores() {
        let store = store?;
        warn_if_guessing(&store);
        let inspection = store.inspect()?;
        findings.extend(inspection.findings);
        for file in inspection.files {
            (files, bytes, live) = (files + 1, bytes.saturating_add(file.file_bytes), live + file.live_items);
        }
    }
    let failures = findings.iter().filter(|finding| finding.kind.is_failure()).count();
    if failures > 0 {
        *status = ExitCode::FAILURE;
    }

    if target.json {
        let describe = |finding: &Finding| {
            let fields = json!({
                "kind": finding.kind.name(),
                "is_failure": finding.kind.is_failure(),
                "file": relative(&finding.path, &target.path),
                "start_byte": finding.bytes.as_ref().map(|bytes| bytes.start),
                "end_byte": finding.bytes.as_ref().map(|bytes| bytes.end),
                "lost_messages": finding.lost_items,
                "description": finding.description,
            });
            with_owner(finding.log.as_ref(), with_offsets(finding.offsets.as_ref(), fields))
        };
        let findings: Vec<_> = findings.iter().map(describe).collect();
        let report = json!({ "ok": failures == 0, "files": files, "file_bytes": bytes, "live_messages": live, "findings": findings });
        return Ok(write_json(out, &report)?);
    }
    for finding in &findings {
        let level = if finding.kind.is_failure() { "error" } else { "note" };
        writeln!(out, "{level}: {}", printable(finding.to_string()))?;
    }
    let has = |kinds: &[FindingKind]| findings.iter().any(|finding| kinds.contains(&finding.kind));
    if has(&[FindingKind::LostItems, FindingKind::LostEntry, FindingKind::LostWrites, FindingKind::LostDocument]) {
        writeln!(out, "       run `leveret segment dump --salvage --json {}` to get the rest", target.path.display())?;
    }
    if has(&[FindingKind::LossReport]) {
        writeln!(out, "       delete each report in damaged/ once its loss is dealt with")?;
    }
    let verdict = if failures == 0 { "ok".to_owned() } else { format!("damaged (errors: {failures})") };
    let (files, live) = (counted(files, "file"), counted(live, "readable live message"));
    Ok(writeln!(out, "{verdict}: {files}, {}, {live}", size(bytes))?)
}
