//! How much memory, disk and processor the node may use.

use crate::settings::Settings;
use crate::value::{Kilobyte, decimal, integer, size};
use crate::{Config, Limit};

const MAX_SHARDS: usize = 256;
const MIN_JOURNAL_BYTES: u64 = 16 << 20;
/// Leaves room to add sizes together without overflow.
const MAX_BYTES: u64 = 1 << 60;

pub(super) fn read(settings: &mut Settings, config: &mut Config) {
    let memory = limit(settings, "vm_memory_high_watermark.absolute", "vm_memory_high_watermark.relative", 1.0);
    config.memory_high_watermark = memory.unwrap_or(config.memory_high_watermark);
    let disk = limit(settings, "disk_free_limit.absolute", "disk_free_limit.relative", 1000.0);
    config.disk_free_limit = disk.unwrap_or(config.disk_free_limit);

    let size_from = |min| size(Kilobyte::Decimal, min..=MAX_BYTES);
    config.total_memory_override_bytes = settings.value("total_memory_available_override_value", size_from(1));
    config.shards = settings.value("shards", integer(1..=MAX_SHARDS));
    config.stream.cache_bytes = settings.value("stream.cache_size", size_from(0));
    settings.set(&mut config.journal_max_bytes, "journal.max_size", size_from(MIN_JOURNAL_BYTES));
}

fn limit(
    settings: &mut Settings,
    absolute_key: &'static str,
    relative_key: &'static str,
    max_relative: f64,
) -> Option<Limit> {
    let absolute = settings.value(absolute_key, size(Kilobyte::Decimal, 0..=MAX_BYTES));
    let relative = settings.one(relative_key, decimal(0.0..=max_relative));
    if let (Some(_), Some(relative)) = (absolute, &relative) {
        settings.overruled(relative, &format!("`{absolute_key}` takes precedence"));
    }
    absolute.map(Limit::Bytes).or(relative.map(|relative| Limit::Relative(relative.value)))
}
