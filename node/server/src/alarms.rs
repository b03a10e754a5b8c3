//! Watching memory and disk. An alarm blocks publishers only, so that consumers can relieve it.
//!
//! As in RabbitMQ, one node's alarm blocks the publishers of all, since any of them may be filling it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use leveret_broker::access::Counts;
use leveret_broker::event::Event;
use leveret_engine::seam;
use serde::{Deserialize, Serialize};

use crate::mesh::{Message, Route};
use crate::node::{Letter, Node};
use crate::shard::Shard;
use crate::stream_cache::StreamCache;

const CHECK_INTERVAL: Duration = Duration::from_millis(100);
const CHECKS_PER_MEMORY_RELEASE: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

#[derive(Default)]
pub struct Alarms {
    pub in_force: Cell<Option<Alarm>>,
    /// These only on the first shard.
    stream_cache: StreamCache,
    pub own: Cell<Option<Alarm>>,
    elsewhere: RefCell<BTreeMap<Route, Alarm>>,
}

impl Alarms {
    pub fn heard(&self, from: Route, alarm: Option<Alarm>) {
        let mut elsewhere = self.elsewhere.borrow_mut();
        elsewhere.remove(&from);
        elsewhere.extend(alarm.map(|alarm| (from, alarm)));
    }
}

/// The first check is made at once, before any client is served.
pub fn start(shard: Rc<Shard>) {
    check(&shard);
    seam::spawn(async move {
        let mut shared = Default::default();
        loop {
            for _ in 0..CHECKS_PER_MEMORY_RELEASE {
                seam::sleep(CHECK_INTERVAL).await;
                check(&shard);
                share_census(&shard, &mut shared);
            }
            shard.broadcast(|| Letter::Tidy);
        }
    });
}

/// `shared` is what was last told, and to which nodes.
fn share_census(shard: &Rc<Shard>, shared: &mut (Counts, Vec<u64>)) {
    let census = &shard.node.census;
    let now = (census.own_limited(&shard.view().metadata), shard.mesh.nodes_up());
    if now != *shared {
        census.keep_only(&now.1);
        if now.0 != Counts::default() || shared.0 != Counts::default() {
            shard.tell_peers(|| Message::Census(now.0.clone()));
        }
        *shared = now;
    }
}

fn check(shard: &Rc<Shard>) {
    if seam::resident_bytes() > shard.node.memory_limit_bytes.load(Ordering::Relaxed) {
        (shard.node.settings.release_memory)(true);
    }
    shard.alarms.stream_cache.follow_memory(shard);
    let (own, alarms) = (measure(&shard.node), &shard.alarms);
    let own_alarm = own.as_ref().map(|(alarm, _)| *alarm);
    let before = alarms.own.replace(own_alarm);
    if before != own_alarm {
        for (key, alarm) in [("alarm.cleared", before), ("alarm.set", own_alarm)] {
            let source = alarm.map(|alarm| if alarm == Alarm::Memory { "memory" } else { "disk" });
            source.into_iter().for_each(|source| shard.announce(|| Event::new(key).text("source", source)));
        }
        shard.tell_peers(|| Message::Alarm(own_alarm));
    }
    let name_of = |route: &Route| shard.view().metadata.roster().name_of(route.node);
    let elsewhere = || {
        alarms
            .elsewhere
            .borrow()
            .first_key_value()
            .map(|(route, alarm)| (*alarm, format!("on node {}", name_of(route))))
    };
    let found = own.or_else(elsewhere);
    let alarm = found.as_ref().map(|(alarm, _)| *alarm);
    if alarm != alarms.in_force.get() {
        match found {
            Some((alarm, figures)) => tracing::warn!("{}: {figures}; publishers are blocked", alarm.reason()),
            None => tracing::info!("the alarm has cleared; publishers may go on"),
        }
        shard.broadcast(|| Letter::Alarm(alarm));
    }
}

/// The memory in use, and the disk that is free.
pub fn readings(node: &Node) -> (u64, Option<u64>) {
    (seam::resident_bytes(), seam::disk().free_bytes(&node.settings.data_directory).ok())
}

fn measure(node: &Node) -> Option<(Alarm, String)> {
    let (resident, free) = readings(node);
    // If it cannot be measured, a store that runs out still raises the alarm.
    let (free, disk_limit) = (free.unwrap_or(u64::MAX), node.disk_free_limit_bytes.load(Ordering::Relaxed));
    let memory_limit = node.memory_limit_bytes.load(Ordering::Relaxed);
    if resident > memory_limit {
        Some((Alarm::Memory, format!("{resident} bytes are in use, and the limit is {memory_limit}")))
    } else if free < disk_limit {
        Some((Alarm::Disk, format!("{free} bytes are free, and the limit is {disk_limit}")))
    } else {
        (node.starved_stores.load(Ordering::Relaxed) > 0)
            .then(|| (Alarm::Disk, "the journal is on its reserve".to_owned()))
    }
}
