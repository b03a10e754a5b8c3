//! What a session tells operators: how it stands when asked, and what happens to it as it does.

use bytes::Bytes;
use leveret_broker::Name;
use leveret_broker::metadata::QueueId;
use leveret_broker::queue::{ChannelId, ConsumerId};
use leveret_broker::traffic::Flow;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ConnectionState {
    Running,
    /// Its publishes wait for the disk.
    Flow,
    /// There is an alarm, and it has not tried to publish since.
    Blocking,
    Blocked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Protocol {
    Amqp091,
    Amqp10,
    Stream,
}

impl Protocol {
    /// In listings and events.
    pub fn name(self) -> &'static str {
        ["AMQP 0-9-1", "AMQP 1-0", "stream"][self as usize]
    }

    /// In metrics.
    pub fn label(self) -> &'static str {
        ["amqp091", "amqp10", "stream"][self as usize]
    }
}

/// Tables are as AMQP 0-9-1 encodes them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConnectionDescription {
    pub protocol: Protocol,
    pub user: Name,
    pub vhost: Name,
    pub state: ConnectionState,
    pub mechanism: String,
    pub client_properties: Bytes,
    pub heartbeat_seconds: u16,
    pub frame_max: u32,
    pub channel_max: u16,
    pub unsent_bytes: u64,
    pub channel_count: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChannelDescription {
    pub id: ChannelId,
    pub has_confirms: bool,
    pub is_transactional: bool,
    pub prefetch: u16,
    pub global_prefetch: u64,
    pub unacked: u64,
    pub unconfirmed: u64,
    pub uncommitted_messages: u64,
    pub uncommitted_acks: u64,
    pub flow: Option<Box<Flow>>,
    pub consumers: Vec<ConsumerDescription>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConsumerDescription {
    pub id: ConsumerId,
    pub tag: Bytes,
    pub queue: QueueId,
    pub queue_name: Name,
    pub no_ack: bool,
    pub is_exclusive: bool,
    pub prefetch: u16,
    pub timeout_ms: u64,
    pub arguments: Bytes,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Headcount {
    pub connections: u64,
    pub channels: u64,
    pub consumers: u64,
    /// Channels that have published.
    pub publishers: u64,
}

impl std::ops::AddAssign for Headcount {
    fn add_assign(&mut self, more: Self) {
        self.connections += more.connections;
        self.channels += more.channels;
        self.consumers += more.consumers;
        self.publishers += more.publishers;
    }
}

#[derive(Debug)]
pub enum Happening {
    LoggedIn,
    LoginFailed { name: String },
    Opened,
    Closed,
    ChannelOpened(u16),
    ChannelClosed(u16),
    ConsumerAdded(u16, Box<ConsumerDescription>),
    ConsumerRemoved(u16, Box<ConsumerDescription>),
    QueueDeclared,
}
