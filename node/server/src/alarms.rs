//! Watching memory and disk. An alarm blocks publishers only, so that consumers can relieve it.

use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use leveret_engine::seam;

use crate::node::{Letter, Node};
use crate::shard::Shard;

const CHECK_INTERVAL: Duration = Duration::from_millis(100);
const CHECKS_PER_MEMORY_RELEASE: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alarm {
    Memory,
    Disk,
}

impl Alarm {
    /// As `connection.blocked` gives it.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Memory => "low on memory",
            Self::Disk => "low on disk",
        }
    }
}

/// The first check is made at once, before any client is served.
pub fn start(shard: Rc<Shard>) {
    check(&shard);
    seam::spawn(async move {
        loop {
            for _ in 0..CHECKS_PER_MEMORY_RELEASE {
                seam::sleep(CHECK_INTERVAL).await;
                check(&shard);
            }
            shard.broadcast(|| Letter::ReleaseMemory);
        }
    });
}

fn check(shard: &Rc<Shard>) {
    let found = measure(&shard.node);
    let alarm = found.as_ref().map(|(alarm, _)| *alarm);
    if alarm != shard.alarm.get() {
        match found {
            Some((alarm, figures)) => tracing::warn!("{}: {figures}; publishers are blocked", alarm.reason()),
            None => tracing::info!("the alarm has cleared; publishers may go on"),
        }
        shard.broadcast(|| Letter::Alarm(alarm));
    }
}

fn measure(node: &Node) -> Option<(Alarm, String)> {
    let settings = &node.settings;
    let (resident, memory_limit) = (seam::resident_bytes(), settings.memory_limit_bytes);
    // If it cannot be measured, a store that runs out still raises the alarm.
    let (free, disk_limit) =
        (seam::disk().free_bytes(&settings.data_directory).unwrap_or(u64::MAX), settings.disk_free_limit_bytes);
    if resident > memory_limit {
        Some((Alarm::Memory, format!("{resident} bytes are in use, and the limit is {memory_limit}")))
    } else if free < disk_limit {
        Some((Alarm::Disk, format!("{free} bytes are free, and the limit is {disk_limit}")))
    } else {
        (node.starved_stores.load(Ordering::Relaxed) > 0)
            .then(|| (Alarm::Disk, "the journal is on its reserve".to_owned()))
    }
}
