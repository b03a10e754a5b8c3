//! The time that a backup bears. At a standby it is that of the oldest copy, and there must be one of every queue.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, anyhow, bail, ensure};
use leveret_broker::metadata::{Metadata, Role};
use leveret_server::Node;
use leveret_server::operations::{Operation, Outcome};
use leveret_server::standby::{CopyStatus, SiteOperation, SiteStatus};

use crate::control::UNEXPECTED;

/// For queues that the primary has only just declared.
const PATIENCE: Duration = Duration::from_secs(2);
const LOOK_INTERVAL: Duration = Duration::from_millis(200);

/// A backup of what is in `metadata`, begun now, has all that was committed by then.
pub fn time_ms(node: &Node, metadata: &Metadata) -> anyhow::Result<u64> {
    let is_in_backup =
        |it: &CopyStatus| metadata.vhost(&it.queue.vhost).is_some_and(|vhost| vhost.queue(&it.queue.name).is_ok());
    let began = Instant::now();
    loop {
        let now_ms = SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis() as u64;
        if metadata.site().role != Role::Standby {
            return Ok(now_ms);
        }
        let status = status_of(node)?;
        let has_definitions = metadata.site().recency.as_of_ms.is_some();
        let lag_seconds = status.lag_seconds.filter(|_| has_definitions);
        let lag_seconds = lag_seconds.context("this standby has copied nothing yet; back the primary up")?;
        let Some(CopyStatus { queue, .. }) = status.queues.iter().find(|it| it.as_of.is_none() && is_in_backup(it))
        else {
            return Ok(now_ms.saturating_sub((lag_seconds * 1000.0).ceil() as u64));
        };
        ensure!(
            status.primary.is_some() && began.elapsed() < PATIENCE,
            "this standby has not yet copied queue '{}' in vhost '{}' whole; let it catch up, or back the primary up",
            queue.name,
            queue.vhost
        );
        thread::sleep(LOOK_INTERVAL);
    }
}

fn status_of(node: &Node) -> anyhow::Result<SiteStatus> {
    let (reply, outcome) = mpsc::channel();
    node.operate(Operation::Site(SiteOperation::Status), move |outcome| _ = reply.send(outcome));
    match outcome.recv().context("this node is stopping")?.map_err(|reason| anyhow!(reason))? {
        Outcome::Site(report) => Ok(report.status),
        _ => bail!(UNEXPECTED),
    }
}
