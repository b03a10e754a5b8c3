use std::path::PathBuf;

use leveret_broker::metadata::Hashing;
use leveret_protocols::amqp091;

/// What a new data directory begins with.
#[derive(Clone)]
pub struct FirstStart {
    pub vhost: String,
    pub user: String,
    pub password: String,
    pub tags: Vec<String>,
    pub hashing: Hashing,
}

#[derive(Clone)]
pub struct Settings {
    pub data_directory: PathBuf,
    pub amqp: amqp091::Settings,
    pub first_start: FirstStart,
    pub max_connections: usize,
    /// For all the shards' journals together.
    pub journal_bytes: u64,
    /// Publishers are blocked while the process occupies more than this.
    pub memory_limit_bytes: u64,
    /// Publishers are blocked while the disk has less than this.
    pub disk_free_limit_bytes: u64,
    /// Each shard calls this once a second, so that an allocator's spare memory cannot keep the alarm ringing.
    pub release_memory: fn(),
}
