//! What the node announces to clients, and the limits it holds them to.

use std::time::Duration;

use crate::settings::Settings;
use crate::value::{Kilobyte, Parsed, any_text, integer, name, size, unless, word};
use crate::{Config, QueueType};

/// RabbitMQ's ceiling. No frame needs to be larger either.
pub(super) const MAX_MESSAGE_BYTES: u32 = 512 << 20;
/// The least that RabbitMQ lets a client negotiate.
pub(super) const MIN_FRAME_BYTES: u32 = 8192;
/// The protocol's own minimum, which clients may fill before tuning.
const MIN_INITIAL_FRAME_BYTES: u32 = 4096;

const QUEUE_TYPES: &[(&str, QueueType)] = &[
    ("classic", QueueType::Classic),
    ("quorum", QueueType::Quorum),
    ("stream", QueueType::Stream),
    ("rabbit_classic_queue", QueueType::Classic),
    ("rabbit_quorum_queue", QueueType::Quorum),
    ("rabbit_stream_queue", QueueType::Stream),
];

pub(super) fn read(settings: &mut Settings, config: &mut Config) {
    let initial_frame_max = size(Kilobyte::Binary, MIN_INITIAL_FRAME_BYTES..=MAX_MESSAGE_BYTES);
    let max_message_size = size(Kilobyte::Decimal, 1..=MAX_MESSAGE_BYTES as usize);
    let count_from = |min| unless("infinity", integer(min..=u32::MAX as usize));
    settings.set(&mut config.handshake_timeout, "handshake_timeout", timeout);
    settings.set(&mut config.heartbeat_seconds, "heartbeat", integer(0..=u16::MAX));
    settings.set(&mut config.frame_max, "frame_max", frame_max);
    settings.set(&mut config.initial_frame_max, "initial_frame_max", initial_frame_max);
    settings.set(&mut config.channel_max, "channel_max", channel_max);
    settings.set(&mut config.max_message_size, "max_message_size", max_message_size);
    settings.set(&mut config.connection_max, "connection_max", count_from(0));
    settings.set(&mut config.consumer_max_per_channel, "consumer_max_per_channel", count_from(1));
    settings.set(&mut config.session_max_per_connection, "session_max_per_connection", integer(1..=u16::MAX));
    settings.set(&mut config.link_max_per_session, "link_max_per_session", integer(1..=u32::MAX));
    settings.set(&mut config.consumer_timeout, "consumer_timeout", consumer_timeout);
    settings.set(&mut config.default_queue_type, "default_queue_type", word(QUEUE_TYPES));
    config.cluster_name = settings.value("cluster_name", name);

    for property in settings.all("server_properties.*", any_text) {
        match property.key.last_word() {
            "capabilities" => settings.reject(&property, "cannot be set: clients expect a table there"),
            name => config.server_properties.push((name.into(), property.value)),
        }
    }
}

/// `infinity` becomes 49 days, which unlike `Duration::MAX` can be added to a time.
fn timeout(text: &str) -> Parsed<Duration> {
    let milliseconds =
        unless("infinity", integer(1..=u32::MAX))(text).map_err(|allowed| allowed + " (milliseconds)")?;
    Ok(Duration::from_millis(milliseconds.unwrap_or(u32::MAX).into()))
}

/// People who want none write a year or more.
fn consumer_timeout(text: &str) -> Parsed<Duration> {
    integer(1..=i64::MAX as u64)(text).map(Duration::from_millis).map_err(|allowed| allowed + " (milliseconds)")
}

fn frame_max(text: &str) -> Parsed<u32> {
    let limit = unless("0", size(Kilobyte::Binary, MIN_FRAME_BYTES..=MAX_MESSAGE_BYTES))(text)?;
    Ok(limit.unwrap_or(MAX_MESSAGE_BYTES))
}

fn channel_max(text: &str) -> Parsed<u16> {
    integer(0..=u16::MAX)(text).map(|limit| if limit == 0 { u16::MAX } else { limit })
}
