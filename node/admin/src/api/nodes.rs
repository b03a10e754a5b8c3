//! The cluster's nodes, and what can be changed on the one that is asked while it runs.
//!
//! Typed clients fail on a missing field, so those that describe the Erlang runtime are there with neutral values.

use leveret_broker::metadata::{Duty, ExchangeKind, Member};
use leveret_server::inspection::{Churn, Findings, Inquiry};
use serde_json::{Map, Value as Json, json};

use crate::call::Call;
use crate::fields::{Fields, show};
use crate::reply::{self, Answer, Failure};
use crate::{PLUGINS, RABBITMQ_VERSION};

const NEUTRAL_COUNTERS: &str = "proc_used gc_num gc_bytes_reclaimed context_switches io_read_count io_read_bytes
    io_read_avg_time io_write_avg_time io_seek_count io_seek_avg_time io_reopen_count mnesia_ram_tx_count
    mnesia_disk_tx_count msg_store_read_count msg_store_write_count queue_index_write_count queue_index_read_count";
const NEUTRAL_MEMORY: &str = "connection_readers connection_writers connection_channels connection_other queue_procs
    quorum_queue_procs quorum_queue_dlx_procs stream_queue_procs stream_queue_replica_reader_procs plugins other_proc
    stream_queue_coordinator_procs metadata_store metrics mgmt_db quorum_ets mnesia metadata_store_ets other_ets binary
    msg_index code atom allocated_unused reserved_unallocated";

pub fn garbage_collection() -> Json {
    json!({ "fullsweep_after": 0, "max_heap_size": 0, "min_bin_vheap_size": 0, "min_heap_size": 0, "minor_gcs": 0 })
}

pub fn show_versions(version: &str, fields: &mut Fields<'_>) {
    let kind = |kind: ExchangeKind| json!({ "name": kind.name(), "description": format!("{} exchange", kind.name()), "enabled": true });
    let declarable = ExchangeKind::ALL.into_iter().filter(|kind| *kind != ExchangeKind::FederationUpstream);
    show!(fields, {
        "leveret_version": version, "rabbitmq_version": RABBITMQ_VERSION, "erlang_version": "0.0.0",
        "erlang_full_version": "none", "crypto_lib_version": "rustls", "rates_mode": "basic",
        "exchange_types": declarable.map(kind).collect::<Vec<_>>(),
    });
}

pub fn show_churn(findings: &Findings, fields: &mut Fields<'_>) {
    let counts = |churn: &Churn| {
        [
            ("connection_created", churn.connections_opened),
            ("connection_closed", churn.connections_closed),
            ("channel_created", churn.channels_opened),
            ("channel_closed", churn.channels_closed),
            ("queue_declared", churn.queues_declared),
            ("queue_created", churn.queues_created),
            ("queue_deleted", churn.queues_deleted),
        ]
    };
    for ((key, count), (_, earlier)) in counts(&findings.churn).into_iter().zip(counts(&findings.earlier_churn)) {
        fields.measure(key, count, count.saturating_sub(earlier) as f64 / Churn::WINDOW_SECONDS as f64);
    }
}

pub fn contexts(call: &Call, findings: &Findings) -> Vec<Json> {
    let listeners = findings.process.listeners.iter().filter(|listener| listener.protocol.starts_with("http"));
    let context = |protocol: &str, address: std::net::SocketAddr| {
        json!({
            "description": if protocol.ends_with("prometheus") { "Leveret Prometheus" } else { "Leveret Management" },
            "node": call.node_name(findings.node), "path": "/", "ip": address.ip(), "port": address.port().to_string(),
            "ssl_opts": [], "cowboy_opts": "[]",
        })
    };
    listeners.map(|listener| context(&listener.protocol, listener.address)).collect()
}

/// Leveret does not know how its memory is divided, so all of it is `other_system`.
fn memory_of(bytes: u64) -> Json {
    let mut memory: Map<_, _> = NEUTRAL_MEMORY.split_whitespace().map(|key| (key.to_owned(), 0.into())).collect();
    let total = json!({ "erlang": bytes, "rss": bytes, "allocated": bytes });
    memory.extend(
        [("other_system", bytes.into()), ("strategy", "rss".into()), ("total", total)]
            .map(|(key, json)| (key.to_owned(), json)),
    );
    memory.into()
}

fn show_node(call: &Call, member: &Member, all: &[Findings], fields: &mut Fields<'_>) {
    let findings = all.iter().find(|findings| findings.node == member.profile.id);
    show!(fields, {
        "name": member.profile.name, "type": "disc", "running": findings.is_some(), "zone": member.profile.zone,
        "being_drained": member.duty != Duty::Serving, "cluster_links": json!([]),
    });
    let Some(findings @ Findings { health, process, storage, .. }) = findings else { return };
    let is_cut_off = |other: &&Findings| other.node != findings.node && !health.peers_up.contains(&other.node);
    let mechanism =
        |it: &leveret_protocols::Mechanism| json!({ "name": it.name(), "description": it.name(), "enabled": true });
    let application =
        |name: &str, version: &str| json!({ "name": name, "description": "Built into Leveret", "version": version });
    let built_in = PLUGINS.iter().chain(&["rabbit"]).map(|name| application(name, RABBITMQ_VERSION));
    show_versions(&process.version, fields);
    show!(fields, {
        "partitions": all.iter().filter(is_cut_off).map(|other| call.node_name(other.node)).collect::<Vec<_>>(),
        "not_serving": health.not_serving, "os_pid": process.pid.to_string(), "uptime": health.uptime_ms,
        "processors": process.processors, "shards": health.shards, "fd_total": process.file_limit,
        "sockets_total": health.connection_limit, "mem_limit": health.memory_limit_bytes, "mem_alarm": health.has_memory_alarm,
        "disk_free_limit": health.disk_free_limit_bytes, "disk_free_alarm": health.has_disk_alarm,
        "log_files": process.log_files, "config_files": process.config_files, "db_dir": process.data_directory,
        "enabled_plugins": PLUGINS, "contexts": contexts(call, findings), "mem_calculation_strategy": "rss",
        "auth_mechanisms": call.node().settings().amqp.mechanisms.iter().map(mechanism).collect::<Vec<_>>(),
        "applications": built_in.chain([application("leveret", &process.version)]).collect::<Vec<_>>(),
        "proc_total": 1 << 20, "run_queue": 0, "net_ticktime": 1, "metrics_gc_queue_length": json!({}),
    });
    let syncs: u64 = storage.syncs.counts.iter().sum();
    let measures = [
        ("mem_used", health.memory_bytes),
        ("fd_used", process.open_files),
        ("sockets_used", health.connections),
        ("disk_free", health.disk_free_bytes.unwrap_or(0)),
        ("io_write_count", syncs),
        ("io_sync_count", syncs),
        ("io_write_bytes", storage.journal_written_bytes + storage.compaction_written_bytes),
    ];
    let neutral = NEUTRAL_COUNTERS.split_whitespace().map(|key| (key, 0));
    measures.into_iter().chain(neutral).for_each(|(key, value)| fields.measure(key, value, 0.0));
    show!(fields, { "io_sync_avg_time": storage.syncs.sum_us as f64 / 1000.0 / syncs.max(1) as f64 });
    show_churn(findings, fields);
    if call.is_set("memory") {
        show!(fields, { "memory": memory_of(health.memory_bytes) });
    }
}

pub async fn list(call: &Call) -> Answer {
    let (all, members) = (call.inspect(Inquiry::default()).await?, &call.metadata.roster().members);
    call.list(members.iter().collect(), |member, fields| show_node(call, member, &all, fields)).await
}

pub async fn get(call: &Call) -> Answer {
    let member = call.metadata.roster().member(call.named_node()?).ok_or_else(Failure::missing)?;
    let all = call.inspect(Inquiry::default()).await?;
    call.show(|fields| show_node(call, member, &all, fields))
}

/// Those of the node in the path.
pub async fn findings(call: &Call, inquiry: Inquiry) -> Result<Findings, Failure> {
    let node = call.named_node()?;
    let found = call.inspect(inquiry).await?.into_iter().find(|findings| findings.node == node);
    found.ok_or_else(|| Failure::unavailable(format!("node {} is out of reach", call.node_name(node))))
}

pub async fn memory(call: &Call) -> Answer {
    reply::ok(&json!({ "memory": memory_of(findings(call, Inquiry::default()).await?.health.memory_bytes) }))
}

/// In percent.
pub async fn relative_memory(call: &Call) -> Answer {
    findings(call, Inquiry::default()).await.and_then(|_| reply::ok(&json!({ "memory": memory_of(100) })))
}

pub async fn logins(call: &Call) -> Answer {
    let findings = findings(call, Inquiry::default()).await?;
    let json = |(protocol, (good, bad)): (&str, (u64, u64))| json!({ "protocol": protocol, "auth_attempts": good + bad, "auth_attempts_failed": bad, "auth_attempts_succeeded": good });
    call.list_json(findings.logins().map(json).collect()).await
}

/// Sources are not tracked, as in RabbitMQ by default. The log and the event exchange name them.
pub async fn logins_by_source(call: &Call) -> Answer {
    call.named_node()?;
    call.list_json(Vec::new()).await
}

pub async fn forget_logins(call: &Call) -> Answer {
    findings(call, Inquiry { forget_logins_of: Some(call.named_node()?), ..Inquiry::default() }).await?;
    reply::done()
}

pub async fn get_log_level(call: &Call) -> Answer {
    reply::ok(&json!({ "level": call.state.options.host.log_level() }))
}

pub async fn put_log_level(call: &Call) -> Answer {
    call.state.options.host.set_log_level(call.object()?.text("level")?).map_err(Failure::bad)?;
    reply::done()
}

pub async fn put_limits(call: &Call) -> Answer {
    let object = call.object()?;
    let bytes = |what: &str| {
        let key = format!("{what}_share");
        let share = object.get(&key).map(|json| json.as_f64().filter(|share| *share >= 0.0));
        let share = share.map(|share| share.ok_or_else(|| Failure::bad(format!("`{key}` must be a number from 0 up"))));
        let relative = share.transpose()?.map(|share| (call.state.options.total_memory_bytes as f64 * share) as u64);
        Ok::<_, Failure>(object.integer(&format!("{what}_bytes"))?.or(relative))
    };
    let (memory, disk) = (bytes("memory")?, bytes("disk_free")?);
    memory
        .or(disk)
        .ok_or_else(|| Failure::bad("give memory_bytes, memory_share, disk_free_bytes or disk_free_share"))?;
    memory.into_iter().for_each(|bytes| call.node().set_memory_limit(bytes));
    disk.into_iter().for_each(|bytes| call.node().set_disk_free_limit(bytes));
    reply::done()
}
