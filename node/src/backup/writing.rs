//! The node's part of a backup: the definitions as of its start, and then each queue as of one moment.

use std::io::Write;

use anyhow::{Context, anyhow};
use leveret_broker::metadata::{Mirror, QueueId, Role};
use leveret_broker::queue::Request;
use leveret_broker::{Code, Name};
use leveret_server::Node;
use leveret_server::archive::{Record, Writer};
use leveret_server::feed::{Feed, FeedError};
use pollster::block_on;

use super::{recency, refused};

/// If it cannot go on, it says why in place of the end.
pub fn write(node: &Node, mut out: impl Write) {
    let mut writer = Writer::default();
    let mut put = |record| Ok(out.write_all(&writer.encode(&record))?);
    let last = write_all(node, &mut put).map_or_else(|error| Record::Failure(format!("{error:#}")), |()| Record::End);
    let _: anyhow::Result<()> = put(last);
}

fn write_all(node: &Node, put: &mut dyn FnMut(Record) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let health = block_on(node.health()).map_err(refused)?;
    anyhow::ensure!(
        health.has_started && health.has_metadata_majority,
        "this node is starting, or is cut off from its cluster"
    );
    let metadata = node.metadata();
    anyhow::ensure!(metadata.site().role != Role::Restoring, "this cluster is being restored");
    let cluster = metadata.cluster_name(node.settings().amqp.cluster_name.as_deref()).to_owned();
    put(Record::Start { cluster, time_ms: recency::time_ms(node, &metadata)? })?;
    put(Record::Definitions(Mirror::default().follow(&metadata, None, &[]).map_err(refused)?))?;
    for (vhost, queue) in metadata.queues().filter(|(_, queue)| queue.outlives_restart()) {
        let channel = rand::random();
        let outcome = block_on(write_queue(node, (channel, queue.id), (vhost, &queue.name), put));
        let _ = block_on(node.ask_queue_as(channel, queue.id, Request::Untap));
        outcome.with_context(|| format!("queue '{}' in vhost '{vhost}' cannot be read", queue.name))?;
    }
    Ok(())
}

async fn write_queue(
    node: &Node,
    (channel, queue): (u64, QueueId),
    (vhost, name): (&Name, &Name),
    put: &mut dyn FnMut(Record) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let (ask, mut feed) = (async |request| node.ask_queue_as(channel, queue, request).await, Feed::default());
    let is_deleted = || node.metadata().vhost(vhost).is_none_or(|vhost| vhost.queue_with_id(queue).is_none());
    // A standby also deletes a queue in order to copy it again.
    let is_copied_anew = || {
        let metadata = node.metadata();
        metadata.site().role == Role::Standby && metadata.vhost(vhost).is_some_and(|vhost| vhost.queue(name).is_ok())
    };
    put(Record::Queue { vhost: vhost.clone(), name: name.clone() })?;
    loop {
        let shipment = match feed.next_for_file(&ask).await {
            Ok(shipment) => shipment,
            Err(FeedError::Refused(refusal)) if refusal.code == Code::NotFound && is_deleted() => {
                anyhow::ensure!(!is_copied_anew(), "this standby has begun to copy it again meanwhile");
                Box::new(feed.position.emptying())
            }
            Err(FeedError::Refused(refusal)) => return Err(refused(refusal)),
            Err(FeedError::Diverged(_)) => return Err(anyhow!("it has lost messages meanwhile")),
        };
        let is_complete = shipment.age_ms.is_some();
        put(Record::Shipment(shipment))?;
        if is_complete {
            return Ok(());
        }
    }
}
