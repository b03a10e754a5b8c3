//! Reports on a node and on its cluster.

use leveret_admin::RABBITMQ_VERSION;

use super::prelude::*;
use super::settings::unit;
use crate::ctl::call::expand;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[rustfmt::skip]
pub const VERBS: &[Verb] = &[
    verb(LOOKS, Node, ["status --unit=gb", "Show the node's state", "Status of node {node} ..."], status),
    verb(LOOKS, Member, ["cluster_status", "Show the cluster's nodes, alarms and listeners",
        "Cluster status of node {node} ..."], cluster_status),
    verb(LOOKS | QUEUES | UPGRADE | PLUGINS, Nothing, ["version", "Print the version of RabbitMQ that these tools follow", ""],
        |_| Ok(Answer::line(RABBITMQ_VERSION.to_owned(), json!({ "version": RABBITMQ_VERSION, "leveret_version": VERSION })))),
    verb(DIAGNOSTICS, Process, ["server_version", "Print the version of RabbitMQ that the node follows",
        "Asking node {node} for its RabbitMQ version..."],
        |call| Ok(Answer::value(call, text(&call.get("overview")?["rabbitmq_version"])))),
    verb(DIAGNOSTICS, Node, ["listeners", "Show the node's listeners",
        "Asking node {node} to report its protocol listeners ..."], list_listeners),
    verb(DIAGNOSTICS, Node, ["memory_breakdown --unit=gb", "Show what the node's memory holds",
        "Reporting memory breakdown on node {node}..."], memory_breakdown),
    verb(DIAGNOSTICS, Process, ["log_location --all/a", "Show where the node logs",
        "Log file location(s) on node {node} ..."], log_location),
];

/// Of the whole cluster, unless `only` names a node.
pub fn listeners(overview: &Value, only: Option<&str>) -> Vec<Value> {
    let describe = |listener: &Value| {
        let (protocol, address) = (text(&listener["protocol"]), text(&listener["ip_address"]));
        let purpose = match protocol.as_str() {
            "amqp" => "AMQP 0-9-1 and AMQP 1.0",
            "amqp/ssl" => "AMQP 0-9-1 and AMQP 1.0 over TLS",
            "stream" => "Stream protocol",
            "stream/ssl" => "Stream protocol over TLS",
            "http" => "HTTP API",
            "https" => "HTTP API over TLS (HTTPS)",
            "http/prometheus" => "Prometheus exporter API over HTTP",
            "https/prometheus" => "Prometheus exporter API over TLS (HTTPS)",
            "clustering" | "clustering/ssl" => "inter-node communication",
            other => other,
        };
        let interface = if address.contains(':') { format!("[{address}]") } else { address };
        json!({ "node": listener["node"], "protocol": protocol, "interface": interface, "port": listener["port"], "purpose": purpose })
    };
    let all = items(&overview["listeners"]).iter();
    all.filter(|listener| only.is_none_or(|node| listener["node"] == node)).map(describe).collect()
}

pub fn alarms(nodes: &[Value]) -> Vec<Value> {
    let raised = nodes.iter().flat_map(|node| [(node, "mem_alarm", "memory"), (node, "disk_free_alarm", "disk")]);
    let alarm = |(node, _, resource): (&Value, _, &str)| json!({ "type": "resource_limit", "resource": resource, "node": node["name"] });
    raised.filter(|(node, field, _)| node[field] == true).map(alarm).collect()
}

pub fn alarm_line(alarm: &Value) -> String {
    line(
        alarm,
        if alarm["resource"] == "memory" {
            "Memory alarm on node {node}"
        } else {
            "Free disk space alarm on node {node}"
        },
    )
}

const LISTENER: &str = "Interface: {interface}, port: {port}, protocol: {protocol}, purpose: {purpose}";

/// `template` has the fields of `item` for their `{paths}`.
fn line(item: &Value, template: &str) -> String {
    expand(template, |path| item.pointer(&format!("/{path}")).map(text).unwrap_or_default())
}

fn lines(list: &[Value], template: &str) -> Vec<String> {
    list.iter().map(|item| line(item, template)).collect()
}

fn sections<const N: usize>(sections: [(&str, Vec<String>); N]) -> Vec<String> {
    let section = |(heading, lines): (&str, Vec<String>)| {
        let lines = if lines.is_empty() { vec!["(none)".to_owned()] } else { lines };
        ["", heading, ""].map(str::to_owned).into_iter().chain(lines)
    };
    sections.into_iter().flat_map(section).skip(1).collect()
}

/// Writes a number of bytes in the unit that was asked for.
fn sizes(call: &Call) -> Result<impl Fn(&Value) -> String> {
    let name = call.word("unit");
    let unit =
        unit(name).ok_or_else(|| call.fail(USAGE, "unit '{unit}' is not one of bytes, mb, mib, gb, gib, tb, tib"))?;
    Ok(move |bytes: &Value| format!("{} {name}", (bytes.as_f64().unwrap_or(0.0) / unit as f64 * 1e4).round() / 1e4))
}

fn status(call: &Call) -> Result<Answer> {
    let (size, node, overview) = (sizes(call)?, call.get("nodes/{node}?memory=true")?, call.get("overview")?);
    let (alarms, listeners) = (alarms(&call.list("nodes")?), listeners(&overview, Some(call.node())));
    let status = json!({
        "os": "Linux", "pid": call.reach()?.1.pid, "uptime": node["uptime"].as_u64().map(|ms| ms / 1000),
        "product_name": "Leveret", "product_version": overview["leveret_version"],
        "rabbitmq_version": overview["rabbitmq_version"], "erlang_version": overview["erlang_full_version"],
        "crypto_lib_version": node["crypto_lib_version"], "is_under_maintenance": node["being_drained"],
        "processes": { "used": node["proc_used"], "limit": node["proc_total"] },
        "run_queue": node["run_queue"], "net_ticktime": node["net_ticktime"],
        "memory": node["memory"], "vm_memory_calculation_strategy": node["mem_calculation_strategy"],
        "vm_memory_high_watermark_setting": { "absolute": node["mem_limit"] },
        "vm_memory_high_watermark_limit": node["mem_limit"],
        "disk_free": node["disk_free"], "disk_free_limit": node["disk_free_limit"],
        "file_descriptors": {
            "total_used": node["fd_used"], "total_limit": node["fd_total"],
            "sockets_used": node["sockets_used"], "sockets_limit": node["sockets_total"],
        },
        "alarms": alarms, "listeners": listeners, "tags": [],
        "data_directory": node["db_dir"], "raft_data_directory": node["db_dir"],
        "config_files": node["config_files"], "log_files": node["log_files"],
        "active_plugins": node["enabled_plugins"], "enabled_plugin_file": "",
        "totals": {
            "connection_count": overview["object_totals"]["connections"], "queue_count": overview["object_totals"]["queues"],
            "virtual_host_count": call.list("vhosts?disable_stats=true")?.len(),
        },
    });
    let facts = |templates: &[&str]| templates.iter().map(|template| line(&status, template)).collect::<Vec<_>>();
    let bullets = |field| items(&status[field]).iter().map(|item| format!(" * {}", text(item))).collect();
    let amounts =
        |fields: [(&str, &str); 2]| fields.map(|(what, field)| format!("{what}: {}", size(&node[field]))).into();
    let mut runtime = facts(&[
        "OS PID: {pid}",
        "OS: {os}",
        "Uptime (seconds): {uptime}",
        "Is under maintenance?: {is_under_maintenance}",
        "Product name: {product_name}",
        "Product version: {product_version}",
        "RabbitMQ version: {rabbitmq_version}",
    ]);
    runtime.push(call.fill("Node name: {node}"));
    let report = sections([
        ("Runtime", runtime),
        ("Plugins", bullets("active_plugins")),
        ("Data directory", facts(&["Node data directory: {data_directory}"])),
        ("Config files", bullets("config_files")),
        ("Log file(s)", bullets("log_files")),
        ("Alarms", alarms.iter().map(alarm_line).collect()),
        ("Memory", amounts([("Total memory used", "mem_used"), ("Memory high watermark setting", "mem_limit")])),
        ("File Descriptors", facts(&["Total: {file_descriptors/total_used}, limit: {file_descriptors/total_limit}"])),
        (
            "Free Disk Space",
            amounts([("Low free disk space watermark", "disk_free_limit"), ("Free disk space", "disk_free")]),
        ),
        (
            "Totals",
            facts(&[
                "Connection count: {totals/connection_count}",
                "Queue count: {totals/queue_count}",
                "Virtual host count: {totals/virtual_host_count}",
            ]),
        ),
        ("Listeners", lines(&listeners, LISTENER)),
    ]);
    Ok(Answer::Report(report, status))
}

fn cluster_status(call: &Call) -> Result<Answer> {
    let (nodes, overview, flags) = (call.list("nodes")?, call.get("overview")?, call.list("feature-flags")?);
    let running: Vec<_> = nodes.iter().filter(|node| node["running"] == true).cloned().collect();
    let (alarms, names) = (alarms(&running), |nodes| lines(nodes, "{name}"));
    let by_node = |value: &dyn Fn(&Value) -> Value| {
        running.iter().map(|node| (text(&node["name"]), value(node))).collect::<Value>()
    };
    let duty =
        |node: &Value| if node["being_drained"] == true { "marked for maintenance" } else { "not under maintenance" };
    let version = |node: &Value| json!({ "rabbitmq_name": "Leveret", "rabbitmq_version": node["rabbitmq_version"], "erlang_version": node["erlang_version"] });
    let status = json!({
        "cluster_name": overview["cluster_name"], "cluster_tags": overview["cluster_tags"],
        "disk_nodes": names(&nodes), "ram_nodes": [], "running_nodes": names(&running),
        "versions": by_node(&version), "cpu_cores": by_node(&|node| node["processors"].clone()),
        "maintenance_status": by_node(&|node| duty(node).into()),
        "listeners": by_node(&|node| listeners(&overview, node["name"].as_str()).into()),
        "alarms": alarms, "partitions": {}, "feature_flags": flags,
    });
    let report = sections([
        ("Basics", vec![line(&status, "Cluster name: {cluster_name}")]),
        ("Disk Nodes", names(&nodes)),
        ("Running Nodes", names(&running)),
        ("Versions", lines(&running, "{name}: Leveret, as RabbitMQ {rabbitmq_version}")),
        ("CPU Cores", lines(&running, "Node: {name}, available CPU cores: {processors}")),
        ("Maintenance status", running.iter().map(|node| line(node, "Node: {name}, status: ") + duty(node)).collect()),
        ("Alarms", alarms.iter().map(alarm_line).collect()),
        ("Network Partitions", Vec::new()),
        ("Listeners", lines(&listeners(&overview, None), &LISTENER.replace("Interface", "Node: {node}, interface"))),
        ("Feature flags", lines(&flags, "Flag: {name}, state: {state}")),
    ]);
    Ok(Answer::Report(report, status))
}

fn list_listeners(call: &Call) -> Result<Answer> {
    let listeners = listeners(&call.get("overview")?, Some(call.node()));
    Ok(match call.formatter() {
        "" | "json" => Answer::Report(
            lines(&listeners, LISTENER),
            json!({ "result": "ok", "node": call.node(), "listeners": listeners }),
        ),
        _ => Answer::table(&listeners, ["node", "protocol", "interface", "port", "purpose"]),
    })
}

fn memory_breakdown(call: &Call) -> Result<Answer> {
    let (size, memory) = (sizes(call)?, call.get("nodes/{node}/memory")?["memory"].take());
    let total = memory["total"]["rss"].as_f64().unwrap_or(0.0).max(1.0);
    let fields = memory.as_object().into_iter().flatten();
    let mut parts: Vec<_> = fields.filter_map(|(name, bytes)| Some((name, bytes.as_u64()?))).collect();
    parts.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
    let percent = |bytes: u64| (bytes as f64 / total * 1e4).round() / 100.0;
    Ok(Answer::Report(
        parts.iter().map(|&(name, bytes)| format!("{name}: {} ({}%)", size(&bytes.into()), percent(bytes))).collect(),
        parts
            .iter()
            .map(|&(name, bytes)| (name.as_str(), json!({ "bytes": bytes, "percentage": percent(bytes) })))
            .collect(),
    ))
}

fn log_location(call: &Call) -> Result<Answer> {
    let mut paths: Vec<_> = items(&call.get("nodes/{node}")?["log_files"]).iter().map(text).collect();
    if paths.is_empty() {
        bail!("the node logs to no file; see `log.file`");
    }
    paths.truncate(if call.has("all") { usize::MAX } else { 1 });
    Ok(Answer::Report(paths.clone(), json!({ "result": "ok", "node_name": call.node(), "paths": paths })))
}
