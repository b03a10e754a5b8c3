//! A session as listings and metrics see it.

use leveret_broker::Name;
use leveret_broker::metadata::QueueId;

use crate::dialect::Stop;
use crate::stream::StreamUse;
use crate::trunk::Phase;
use crate::{Arrival, ChannelDescription, ConnectionDescription, ConnectionState, Headcount, Protocol, Session, Usage};

impl Session {
    pub fn id(&self) -> u64 {
        self.trunk.connection
    }

    pub fn arrival(&self) -> &Arrival {
        &self.trunk.arrival
    }

    pub fn protocol(&self) -> Protocol {
        self.dialect.protocol()
    }

    /// These two are empty until the client has said.
    pub fn user(&self) -> &Name {
        &self.trunk.principal.name
    }

    pub fn vhost(&self) -> &Name {
        &self.trunk.vhost
    }

    pub fn is_open(&self) -> bool {
        self.trunk.phase == Phase::Running
    }

    /// Whether it may yet send a queue anything.
    pub fn has_channels_at_work(&self) -> bool {
        self.is_open() || self.dialect.headcount().channels > 0 || !self.trunk.outgoing.is_empty()
    }

    pub fn has_token(&self) -> bool {
        self.trunk.principal.token().is_some()
    }

    /// The host empties it.
    pub fn usage(&mut self) -> &mut Usage {
        &mut self.trunk.usage
    }

    /// There is no vhost for a client that was never let into one.
    pub fn vhost_and_usage(&mut self) -> (Option<&Name>, &mut Usage) {
        (self.trunk.has_opened.then_some(&self.trunk.vhost), &mut self.trunk.usage)
    }

    pub fn consumes_from(&self, queue: QueueId) -> bool {
        self.dialect.consumers().iter().any(|consumer| consumer.queue == queue)
    }

    pub fn describe(&self, has_alarm: bool) -> ConnectionDescription {
        ConnectionDescription {
            protocol: self.protocol(),
            user: self.user().clone(),
            vhost: self.vhost().clone(),
            state: match self.stop {
                Stop::Blocked => ConnectionState::Blocked,
                _ if has_alarm => ConnectionState::Blocking,
                _ if !self.trunk.has_publish_credit() => ConnectionState::Flow,
                _ => ConnectionState::Running,
            },
            mechanism: self.trunk.credentials.mechanism.name().to_owned(),
            client_properties: self.trunk.client_properties.clone(),
            heartbeat_seconds: self.trunk.heartbeat_seconds,
            frame_max: self.trunk.frame_max,
            channel_max: self.trunk.channel_max,
            unsent_bytes: self.trunk.output.len() as u64,
            channel_count: self.dialect.headcount().channels,
        }
    }

    /// `now_ms` is by the clock of [`Context::now`](crate::Context::now).
    pub fn describe_channels(&self, now_ms: u64) -> Vec<ChannelDescription> {
        self.dialect.channels(now_ms)
    }

    pub fn stream_use(&self) -> StreamUse {
        self.dialect.stream_use()
    }

    pub fn headcount(&self) -> Headcount {
        Headcount { connections: 1, ..self.dialect.headcount() }
    }
}
