//! From the configuration file and the machine to what the server runs with.

use std::path::PathBuf;
use std::sync::Arc;

use leveret_broker::access::{Backend, Permissions};
use leveret_broker::metadata::{Hashing, QueueKind};
use leveret_config::{AuthBackend, Config, Limit, Mechanism, PasswordHashing, QueueType};
use leveret_links::advanced_config::AdvancedConfig;
use leveret_server::{ClusterSettings, FirstStart, LinkSettings, Settings, StandbySettings};
use leveret_tls::LinkDoor;

use crate::{allocator, machine};

/// Descriptors that connections may not use up: rings, journals, and the segments that compaction reads.
const FILES_KEPT_PER_SHARD: u64 = 64;

pub fn for_server(
    config: Config,
    advanced: AdvancedConfig,
    data_directory: PathBuf,
    cluster: ClusterSettings,
    standby: StandbySettings,
    shards: usize,
) -> anyhow::Result<Settings> {
    let [memory_limit_bytes, disk_free_limit_bytes] =
        [config.memory_high_watermark, config.disk_free_limit].map(|limit| bytes(&config, limit));
    let files_for_connections = files_for_connections(machine::raise_file_limit(), shards);
    let mechanism = |mechanism: &Mechanism| match mechanism {
        Mechanism::Plain => leveret_protocols::Mechanism::Plain,
        Mechanism::External => leveret_protocols::Mechanism::External,
        Mechanism::AmqPlain => leveret_protocols::Mechanism::AmqPlain,
        Mechanism::Anonymous => leveret_protocols::Mechanism::Anonymous,
    };
    let backend = |backend: &AuthBackend| match backend {
        AuthBackend::Internal => Backend::Internal,
        AuthBackend::OAuth => Backend::OAuth,
    };
    let leveret_config::Permissions { configure, write, read } = config.default_permissions;
    Ok(Settings {
        data_directory,
        amqp: leveret_protocols::Settings {
            cluster_name: config.cluster_name,
            server_properties: config.server_properties,
            mechanisms: config.auth_mechanisms.iter().map(mechanism).collect(),
            backends: config.auth_backends.iter().map(backend).collect(),
            anonymous_login: config.anonymous_login,
            loopback_users: config.loopback_users,
            handshake_timeout: config.handshake_timeout,
            heartbeat_seconds: config.heartbeat_seconds,
            initial_frame_max: config.initial_frame_max,
            frame_max: config.frame_max,
            channel_max: config.channel_max,
            stream_frame_max: config.stream.frame_max,
            stream_heartbeat_seconds: config.stream.heartbeat_seconds,
            default_vhost: config.default_vhost.clone(),
            max_sessions: config.session_max_per_connection,
            max_links_per_session: config.link_max_per_session,
            max_message_bytes: config.max_message_size,
            max_consumers_per_channel: config.consumer_max_per_channel,
            consumer_timeout: config.consumer_timeout,
            default_queue_kind: match config.default_queue_type {
                QueueType::Classic => QueueKind::Classic,
                QueueType::Quorum => QueueKind::Quorum,
                QueueType::Stream => QueueKind::Stream,
            },
        },
        first_start: FirstStart {
            vhost: config.default_vhost,
            user: config.default_user,
            password: config.default_pass,
            tags: config.default_user_tags,
            permissions: Permissions { configure, write, read },
            event_vhost: config.event_vhost,
            is_bare: config.definitions.is_some(),
            hashing: match config.password_hashing {
                PasswordHashing::Sha256 => Hashing::Sha256,
                PasswordHashing::Md5 => Hashing::Md5,
                PasswordHashing::Sha512 => Hashing::Sha512,
            },
        },
        cluster,
        standby,
        links: LinkSettings {
            static_shovels: advanced.shovels,
            is_predeclared: advanced.is_predeclared.unwrap_or(config.are_shovel_queues_predeclared),
            doorway: Some(Arc::new(LinkDoor::default())),
        },
        tokens: config.oauth.map(leveret_oauth::start).transpose()?,
        awaits_definitions: config.definitions.is_some(),
        starts_paused: false,
        max_connections: config.connection_max.unwrap_or(usize::MAX).min(files_for_connections as usize),
        journal_bytes: config.journal_max_bytes,
        stream_cache_bytes: config.stream.cache_bytes,
        memory_limit_bytes,
        disk_free_limit_bytes,
        release_memory: allocator::release_memory,
    })
}

pub fn shards(config: &Config) -> std::io::Result<usize> {
    config.shards.map_or_else(|| std::thread::available_parallelism().map(usize::from), Ok)
}

pub fn bytes(config: &Config, limit: Limit) -> u64 {
    let memory_bytes = config.total_memory_override_bytes.unwrap_or_else(machine::memory_bytes);
    match limit {
        Limit::Relative(share) => (memory_bytes as f64 * share) as u64,
        Limit::Bytes(bytes) => bytes,
    }
}

pub fn files_for_connections(file_limit: u64, shards: usize) -> u64 {
    file_limit.saturating_sub(FILES_KEPT_PER_SHARD * (shards as u64 + 1)).max(file_limit / 4)
}
