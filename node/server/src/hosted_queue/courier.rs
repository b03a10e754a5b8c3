//! A queue publishes to other queues as a channel would, from an address that no channel has.

use std::time::Duration;

use leveret_broker::metadata::QueueId;
use leveret_broker::queue::{ChannelId, DIRECT, Request};
use leveret_engine::seam;

use super::{Host, label_of};
use crate::node::View;

const WARNING_INTERVAL: Duration = Duration::from_secs(3600);

/// The queue that has this address, if one does. Channel 0 is never opened.
pub fn sender_of(address: ChannelId, shards: usize) -> Option<QueueId> {
    ((address.number, address.incarnation) == (0, u32::MAX)).then_some(QueueId(address.connection / shards as u64))
}

impl Host {
    /// Not by metadata that may be out of date, and not when the other queues are about to stop.
    pub(super) fn may_forward(&self) -> bool {
        let progress = &self.shard.progress;
        progress.is_serving.get() && !progress.should_close_connections.get()
    }

    pub(super) fn forward(&self, view: &View, publishes: Vec<(QueueId, Request)>) {
        // Answers go to the shard that the remainder names, as for any connection.
        let connection = self.home.definition.id.0 * self.shard.node.shards() as u64 + self.shard.index as u64;
        let from = ChannelId { visit: DIRECT, connection, number: 0, incarnation: u32::MAX };
        publishes.into_iter().for_each(|(queue, request)| self.shard.send_to_queue(view, queue, from, request));
    }

    pub(super) fn warn_of(&mut self, trouble: &'static str) {
        if self.last_trouble.is_none_or(|(last, at)| last != trouble || seam::now() >= at + WARNING_INTERVAL) {
            self.last_trouble = Some((trouble, seam::now()));
            tracing::warn!("{} {trouble}", label_of(&self.home));
        }
    }

    /// A clean stop waits for the answers, so that it repeats no dead letter.
    pub(super) fn note_forwarding(&mut self, is_forwarding: bool) {
        if std::mem::replace(&mut self.is_forwarding, is_forwarding) != is_forwarding {
            let progress = &self.shard.progress;
            progress.forwarding_queues.update(|count| if is_forwarding { count + 1 } else { count - 1 });
            if progress.should_close_connections.get() {
                progress.changed.wake();
            }
        }
    }
}
