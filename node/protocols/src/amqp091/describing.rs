//! A session as listings and metrics see it.

use leveret_broker::Name;
use leveret_broker::metadata::QueueId;

use super::input::Stop;
use super::session::{Session, State};
use crate::{Arrival, ChannelDescription, ConnectionDescription, ConnectionState, Headcount, Usage};

impl Session {
    pub fn id(&self) -> u64 {
        self.link.connection
    }

    pub fn arrival(&self) -> &Arrival {
        &self.arrival
    }

    /// These two are empty until the client has said.
    pub fn user(&self) -> &Name {
        &self.link.principal.name
    }

    pub fn vhost(&self) -> &Name {
        &self.link.vhost
    }

    pub fn is_open(&self) -> bool {
        self.state == State::Running
    }

    /// Whether it may yet send a queue anything.
    pub fn has_channels_at_work(&self) -> bool {
        self.is_open() || !self.channels.is_empty()
    }

    pub fn has_token(&self) -> bool {
        self.link.principal.token().is_some()
    }

    /// The host empties it.
    pub fn usage(&mut self) -> &mut Usage {
        &mut self.link.usage
    }

    /// There is no vhost for a client that was never let into one.
    pub fn vhost_and_usage(&mut self) -> (Option<&Name>, &mut Usage) {
        (self.has_opened.then_some(&self.link.vhost), &mut self.link.usage)
    }

    pub fn consumes_from(&self, queue: QueueId) -> bool {
        self.channels.values().any(|channel| channel.consumes_from(queue))
    }

    pub fn describe(&self, has_alarm: bool) -> ConnectionDescription {
        ConnectionDescription {
            user: self.user().clone(),
            vhost: self.vhost().clone(),
            state: match self.stop {
                Stop::Blocked => ConnectionState::Blocked,
                _ if has_alarm => ConnectionState::Blocking,
                _ if !self.link.has_publish_credit() => ConnectionState::Flow,
                _ => ConnectionState::Running,
            },
            mechanism: self.mechanism.name().to_owned(),
            client_properties: self.client_properties.clone(),
            heartbeat_seconds: self.heartbeat_seconds,
            frame_max: self.link.frame_max,
            channel_max: self.channel_max,
            unsent_bytes: self.link.output.len() as u64,
            channel_count: self.channels.len() as u64,
        }
    }

    /// `now_ms` is by the clock of [`Context::now`](crate::Context::now).
    pub fn describe_channels(&self, now_ms: u64) -> Vec<ChannelDescription> {
        self.channels.values().map(|channel| channel.describe(now_ms)).collect()
    }

    pub fn headcount(&self) -> Headcount {
        let mut headcount = Headcount { connections: 1, ..Headcount::default() };
        self.channels.values().for_each(|channel| headcount += channel.headcount());
        headcount
    }
}
