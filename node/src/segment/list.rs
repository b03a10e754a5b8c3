//! `leveret segment ls`: one row for each log.

use std::io::Write;

use segment_format::{Log, Reader};
use serde_json::json;

use super::Target;
use super::output::{relative, size, warn_if_guessing, with_offsets, with_owner, write_json};
use crate::output::warn;
use crate::terminal::write_table;

pub fn run(target: &Target, out: &mut impl Write) -> anyhow::Result<()> {
    let mut logs: Vec<(String, Log)> = Vec::new();
    for store in Reader::open(&target.path)?.stores() {
        let store = store?;
        warn_if_guessing(&store);
        store.findings().iter().filter(|finding| finding.kind.is_failure()).for_each(warn);
        // Of a journal or segment, only the logs that have something live in it.
        let lists_all = store.path().is_dir() || store.is_only_a_checkpoint();
        let listed = store.logs().into_iter().filter(|log| lists_all || log.live_items > 0);
        logs.extend(listed.map(|log| (relative(store.path(), &target.path), log)));
    }
    logs.sort_by_cached_key(|(_, Log { name, .. })| (name.vhost.clone(), name.queue.clone(), name.id));

    if target.json {
        let describe = |(store, log): &(String, Log)| {
            let fields = json!({
                "store": store,
                "live_messages": log.live_items,
                "live_bytes": log.live_bytes,
                "next_offset": log.next_offset,
            });
            with_owner(Some(&log.name), with_offsets(log.live_offsets.as_ref(), fields))
        };
        return Ok(write_json(out, &json!({ "logs": logs.iter().map(describe).collect::<Vec<_>>() }))?);
    }
    let rows = logs.into_iter().map(|(store, Log { name, live_items, live_offsets, next_offset, live_bytes, .. })| {
        let offsets = live_offsets.map(|live| format!("{}-{}", live.start(), live.end())).unwrap_or_default();
        let (id, items, next) = (name.id.to_string(), live_items.to_string(), next_offset.to_string());
        [name.vhost, name.queue, name.kind, store, id, items, size(live_bytes), offsets, next]
    });
    Ok(write_table(out, ["VHOST", "QUEUE", "TYPE", "STORE", "LOG", "LIVE", "SIZE", "OFFSETS", "NEXT"], 4, rows)?)
}
