//! Counting the process's open files, which a shard may not.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use leveret_server::Node;
use rustix::process::{Resource, getrlimit};

const LOOK_INTERVAL: Duration = Duration::from_secs(5);

pub async fn watch(node: Arc<Node>) {
    loop {
        let open_files = fs::read_dir("/proc/self/fd").map_or(0, Iterator::count) as u64;
        let file_limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        node.describe_process(|process| (process.open_files, process.file_limit) = (open_files, file_limit));
        tokio::time::sleep(LOOK_INTERVAL).await;
    }
}
