//! The node's identity, resources, health and storage.

use leveret_broker::metadata::Metadata;
use leveret_server::Settings;
use leveret_server::inspection::Findings;

use super::page::{Endpoint, Labels, Page, seconds};

pub fn write(page: &mut Page<'_>, settings: &Settings, metadata: &Metadata, findings: &Findings) {
    identity(page, settings, metadata, findings);
    resources(page, findings);
    if page.is_whole() {
        health(page, metadata, findings);
        storage(page, findings);
    }
}

fn identity(page: &mut Page<'_>, settings: &Settings, metadata: &Metadata, findings: &Findings) {
    let endpoint = match page.endpoint {
        Endpoint::Aggregated => "aggregated",
        Endpoint::PerObject => "per-object",
        Endpoint::Detailed => "detailed",
        Endpoint::MemoryBreakdown => "memory-breakdown",
    };
    let identity = [
        ("rabbitmq_node", settings.cluster.node_name.as_str()),
        ("rabbitmq_cluster", metadata.cluster_name(settings.amqp.cluster_name.as_deref())),
        ("rabbitmq_cluster_permanent_id", &format!("{:016x}", findings.cluster)),
        ("rabbitmq_endpoint", endpoint),
    ];
    page.begin_as("rabbitmq_identity_info", "untyped", "The names of the node and its cluster");
    page.sample(&Labels::of(&identity), 1);
    let build = [
        ("rabbitmq_version", crate::RABBITMQ_VERSION),
        ("product_name", "Leveret"),
        ("product_version", &findings.process.version),
    ];
    page.begin_as("rabbitmq_build_info", "untyped", "Leveret's version, and that of the RabbitMQ it stands in for");
    page.sample(&Labels::of(&build), 1);
}

fn resources(page: &mut Page<'_>, Findings { health, process, storage, .. }: &Findings) {
    if page.wants_any(&["node_coarse_metrics"]) {
        page.single("rabbitmq_process_open_fds", "Open files and sockets", process.open_files);
        page.single("rabbitmq_process_resident_memory_bytes", "Memory in use", health.memory_bytes);
        if let Some(free) = health.disk_free_bytes {
            page.single("rabbitmq_disk_space_available_bytes", "Free space on the data directory's disk", free);
        }
    }
    if page.wants_any(&["node_metrics"]) {
        let (memory, disk) = (health.memory_limit_bytes, health.disk_free_limit_bytes);
        page.single("rabbitmq_process_max_fds", "The limit on open files and sockets", process.file_limit);
        page.single("rabbitmq_resident_memory_limit_bytes", "Memory above which publishers are blocked", memory);
        page.single("rabbitmq_disk_space_available_limit_bytes", "Free space below which publishers are blocked", disk);
        page.single("rabbitmq_erlang_uptime_seconds", "Time since the node started", health.uptime_ms as f64 / 1e3);
    }
    if page.wants_any(&["node_persister_metrics"]) {
        let (syncs, bytes) = (&storage.syncs, storage.journal_written_bytes);
        page.single("rabbitmq_io_write_bytes_total", "Bytes written to journals", bytes);
        page.single("rabbitmq_io_sync_ops_total", "Synchronous journal writes", syncs.counts.iter().sum::<u64>());
        page.single("rabbitmq_io_sync_time_seconds_total", "Time that journal writes took", seconds(syncs.sum_us));
    }
}

fn health(page: &mut Page<'_>, metadata: &Metadata, Findings { node, health, .. }: &Findings) {
    let flags = [
        ("rabbitmq_alarms_memory_used_watermark", "1 during this node's memory alarm", health.has_memory_alarm),
        ("rabbitmq_alarms_free_disk_space_watermark", "1 during this node's disk alarm", health.has_disk_alarm),
        (
            "rabbitmq_alarms_file_descriptor_limit",
            "1 while the node has all the connections that it may",
            health.connections >= health.connection_limit,
        ),
        ("leveret_ready", "1 while the node is fit to take clients", health.not_serving.is_none()),
        ("leveret_drained", "1 while the node is in maintenance", health.is_drained),
        ("leveret_metadata_majority", "1 while it reaches most voters on the metadata", health.has_metadata_majority),
    ];
    flags.into_iter().for_each(|(name, help, holds)| page.single(name, help, u8::from(holds)));
    let (up, down): (Vec<u64>, Vec<u64>) =
        metadata.roster().ids().filter(|id| id != node).partition(|id| health.peers_up.contains(id));
    page.single("leveret_peers_up", "Other members that the node reaches", up.len());
    page.single("rabbitmq_unreachable_cluster_peers_count", "Other members that it does not reach", down.len());
}

fn storage(page: &mut Page<'_>, Findings { storage, commits, confirms, .. }: &Findings) {
    page.latencies("leveret_sync_latency_seconds", "A synchronous write to a journal", &storage.syncs);
    page.latencies("leveret_commit_latency_seconds", "From proposing an entry of messages to its commit", commits);
    page.latencies("leveret_confirm_latency_seconds", "From routing a message to its confirm", confirms);
    page.single("leveret_compactions_total", "Times that compaction has rewritten segments", storage.compactions);
    page.single("leveret_compaction_written_bytes_total", "Bytes that it wrote", storage.compaction_written_bytes);
    page.single("leveret_segments", "Segment files", storage.segments);
    page.single("leveret_segment_bytes", "The size of all segment files", storage.segment_bytes);
    page.single("leveret_stream_cache_bytes", "Memory that holds streams' latest messages", storage.history_bytes);
}
