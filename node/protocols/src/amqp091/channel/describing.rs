//! A channel as listings and metrics see it.

use leveret_broker::traffic::Counter;

use super::Channel;
use crate::trunk::Trunk;
use crate::{ChannelDescription, ConsumerDescription, Headcount};

impl Channel {
    /// Passes on what has been counted since the last call.
    pub(super) fn count_traffic(&mut self, trunk: &mut Trunk) {
        let mut traffic = std::mem::take(&mut self.publishing.uncounted);
        traffic += &std::mem::take(&mut self.consuming.uncounted);
        self.has_published |= traffic[Counter::Published] > 0;
        self.meter.add(trunk.now.as_millis() as u64, &traffic);
        trunk.usage.traffic += &traffic;
    }

    pub fn consumers(&self) -> impl Iterator<Item = ConsumerDescription> {
        self.consuming.consumers.iter().map(|(id, consumer)| consumer.describe(*id))
    }

    pub fn headcount(&self) -> Headcount {
        let (consumers, publishers) = (self.consuming.consumers.len() as u64, self.has_published.into());
        Headcount { connections: 0, channels: 1, consumers, publishers }
    }

    pub fn describe(&self, now_ms: u64) -> ChannelDescription {
        let (publishing, consuming) = (&self.publishing, &self.consuming);
        ChannelDescription {
            id: self.id,
            has_confirms: publishing.has_confirms(),
            is_transactional: publishing.transaction.is_some(),
            prefetch: consuming.prefetch.unwrap_or(0),
            global_prefetch: consuming.shared.limit().unwrap_or(0),
            unacked: consuming.unacked.count(),
            unconfirmed: publishing.unconfirmed() as u64,
            uncommitted_messages: publishing.transaction.as_ref().map_or(0, |it| it.messages.len() as u64),
            uncommitted_acks: consuming.uncommitted.iter().flatten().map(|(run, _)| run.len()).sum(),
            flow: self.meter.read(now_ms),
            consumers: self.consumers().collect(),
        }
    }
}
