//! Health checks, for probes. One that fails exits with 69.

use std::net::{IpAddr, Ipv4Addr, TcpStream};
use std::time::Duration;

use super::prelude::*;
use super::status::{alarm_line, alarms, listeners};
use crate::control::Stage;

const CONNECT_PATIENCE: Duration = Duration::from_secs(5);
const RUNNING: &str = "RabbitMQ on node {node} is fully booted and running";
const NOT_RUNNING: &str = "RabbitMQ on node {node} is not running or has not fully booted yet (check with is_booting)";

#[rustfmt::skip]
pub const VERBS: &[Verb] = &[
    verb(DIAGNOSTICS, Process, ["check_running", "Fail unless the node has started, and stop_app has not stopped it",
        "Checking if RabbitMQ is running on node {node} ..."],
        |call| match call.reach()?.1.stage {
            Stage::Running => Ok(Answer::value(call, call.fill(RUNNING))),
            _ => Err(call.fail(UNAVAILABLE, NOT_RUNNING)),
        }),
    verb(DIAGNOSTICS, Process, ["is_running", "Say whether it runs", "Asking node {node} for its status ..."],
        |call| is_at(call, Stage::Running, RUNNING, NOT_RUNNING)),
    verb(DIAGNOSTICS, Process, ["is_booting", "Say whether it is starting", "Asking node {node} for its boot status ..."],
        |call| is_at(call, Stage::Booting, "RabbitMQ on node {node} is booting",
            "RabbitMQ on node {node} is fully booted (check with is_running) or stopped")),
    verb(DIAGNOSTICS, Node, ["alarms", "Show the cluster's memory and disk alarms",
        "Asking node {node} to report any known resource alarms ..."], |call| report_alarms(call, false, false)),
    verb(DIAGNOSTICS, Node, ["check_alarms", "Fail if any node has an alarm",
        "Asking node {node} to report any resource alarms ..."], |call| report_alarms(call, true, false)),
    verb(DIAGNOSTICS, Node, ["check_local_alarms", "Fail if this node has an alarm",
        "Asking node {node} to report any local resource alarms ..."], |call| report_alarms(call, true, true)),
    verb(DIAGNOSTICS, Node, ["check_port_connectivity --address/a=", "Fail unless each of the node's ports takes a connection",
        "Testing TCP connections to all active listeners on node {node} ..."], port_connectivity),
    verb(DIAGNOSTICS, Node, ["check_port_listener <port>", "Fail unless the node listens on a port",
        "Asking node {node} if there's an active listener on port {port} ..."],
        |call| check(call, "port-listener/{port}", "A listener for port {port} is running on node {node}.")),
    verb(DIAGNOSTICS, Node, ["check_protocol_listener <protocol>", "Fail unless the node listens for a protocol",
        "Asking node {node} if there's an active listener for protocol {protocol} ..."],
        |call| check(call, "protocol-listener/{protocol}", "A listener for protocol {protocol} is running on node {node}.")),
    verb(DIAGNOSTICS, Node, ["check_virtual_hosts", "Fail if a virtual host is down",
        "Checking if all vhosts are running on node {node} ..."],
        |call| check(call, "virtual-hosts", "Node {node} reported all vhosts as running")),
    verb(DIAGNOSTICS, Node, ["check_certificate_expiration --within=4 --unit:days|weeks|months|years=weeks",
        "Fail if a listener's certificate expires soon", "Checking certificate expiration on node {node} ..."],
        |call| check(call, "certificate-expiration/{within}/{unit}", "No certificates are expiring within {within} {unit}.")),
    verb(DIAGNOSTICS, Process, ["check_if_metadata_store_is_initialized", "Fail unless the node has its metadata",
        "Checking if metadata store on node {node} has completed its initialization ..."],
        |call| check(call, "metadata-store/initialized", "Metadata store on node {node} has completed its initialization")),
    verb(DIAGNOSTICS | QUEUES, Cluster, ["check_for_quorum_queues_without_an_elected_leader <pattern> --across-all-vhosts",
        "Fail if a quorum queue whose name matches can have no leader", "Checking queues that match '{pattern}' ..."],
        |call| {
            let scope = if call.has("across-all-vhosts") { "all-vhosts" } else { "vhost/{vhost}" };
            let path = format!("quorum-queues-without-elected-leaders/{scope}/pattern/{{pattern}}");
            check(call, &path, "Node {node} reported no quorum queues without an elected leader")
        }),
    verb(LOOKS, Node, ["node_health_check", "Fail unless the node is in service", "Checking health of node {node} ..."],
        |call| check(call, "is-in-service", "Health check passed")),
];

pub fn passed(call: &Call, line: &str, mut document: Value) -> Result<Answer> {
    (document["result"], document["node"]) = ("ok".into(), call.node().into());
    Ok(Answer::Report(Vec::from_iter((!call.has("silent")).then(|| call.fill(line))), document))
}

fn check(call: &Call, path: &str, success: &str) -> Result<Answer> {
    let reply = call.request(&format!("health/checks/{path}"), String::new())?;
    if reply.status != 503 {
        return passed(call, success, call.accept(path, reply)?);
    }
    let details: Value = serde_json::from_str(&reply.body)?;
    let facts =
        details.as_object().into_iter().flatten().filter(|(name, _)| !["status", "reason"].contains(&name.as_str()));
    let facts: String = facts.map(|(name, value)| format!("; {name}: {value}")).collect();
    Err(failed_check(text(&details["reason"]) + &facts, details))
}

fn is_at(call: &Call, stage: Stage, yes: &str, no: &str) -> Result<Answer> {
    let is_so = call.reach()?.1.stage == stage;
    let message = call.fill(if is_so { yes } else { no });
    Ok(Answer::line(message.clone(), json!({ "result": is_so, "message": message })))
}

fn report_alarms(call: &Call, is_check: bool, is_local: bool) -> Result<Answer> {
    // A probe of one node must not wait for the others.
    let alarms = alarms(&if is_local { vec![call.get("nodes/{node}")?] } else { call.list("nodes")? });
    if alarms.is_empty() {
        let line = if is_local { "no local alarms" } else { "no alarms, local or clusterwide" };
        return passed(call, &format!("Node {{node}} reported {line}"), json!({ "alarms": [] }));
    }
    let on = |is_own| alarms.iter().filter(|alarm| (alarm["node"] == call.node()) == is_own).map(alarm_line).collect();
    let (mut details, lines) = (json!({}), alarms.iter().map(alarm_line).collect::<Vec<_>>());
    (details["local"], details["global"]) = (on(true), on(false));
    if is_check {
        return Err(failed_check(lines.join("; "), details));
    }
    (details["result"], details["message"]) = ("ok".into(), call.fill("Node {node} reported alarms").into());
    Ok(Answer::Report(lines, details))
}

fn port_connectivity(call: &Call) -> Result<Answer> {
    let wanted = call.optional("address").map(str::parse::<IpAddr>).transpose();
    let wanted = wanted.map_err(|_| call.fail(USAGE, "`{address}` is not an IP address"))?;
    let listeners = listeners(&call.get("overview")?, Some(call.node()));
    let is_closed = |listener: &&Value| {
        let bound = text(&listener["interface"]).trim_matches(['[', ']']).parse().ok();
        let address = wanted.or(bound.filter(|ip: &IpAddr| !ip.is_unspecified())).unwrap_or(Ipv4Addr::LOCALHOST.into());
        let port = listener["port"].as_u64().unwrap_or_default() as u16;
        TcpStream::connect_timeout(&(address, port).into(), call.timeout().unwrap_or(CONNECT_PATIENCE)).is_err()
    };
    let ports =
        |listeners: &[Value]| listeners.iter().map(|listener| text(&listener["port"])).collect::<Vec<_>>().join(", ");
    match listeners.iter().filter(is_closed).cloned().collect::<Vec<_>>() {
        closed if closed.is_empty() => {
            let line = format!("Successfully connected to ports {} on node {{node}}", ports(&listeners));
            passed(call, &line, json!({ "listeners": listeners }))
        }
        closed => {
            Err(failed_check(format!("cannot connect to ports {}", ports(&closed)), json!({ "failures": closed })))
        }
    }
}
