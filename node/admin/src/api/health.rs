//! Health checks: 200 with `"status": "ok"`, or 503 with the reason.

use std::time::{SystemTime, UNIX_EPOCH};

use axum::http::StatusCode;
use leveret_broker::metadata::QueueKind;
use leveret_broker::{Pattern, Resource};
use leveret_server::inspection::{Health, Inquiry};
use leveret_server::operations::{Operation, Outcome};
use serde_json::{Value as Json, json};

use super::nodes;
use super::survey::Survey;
use crate::Certificate;
use crate::call::Call;
use crate::reply::{self, Answer, Failure};

fn verdict(trouble: Option<&str>, mut details: Json) -> Answer {
    details["status"] = if trouble.is_some() { "failed" } else { "ok" }.into();
    trouble.into_iter().for_each(|reason| details["reason"] = reason.into());
    Ok(reply::with_status(if trouble.is_some() { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK }, &details))
}

/// The details are given only with the trouble.
fn verdict_on(key: &str, culprits: Vec<Json>, trouble: &str) -> Answer {
    if culprits.is_empty() { verdict(None, json!({})) } else { verdict(Some(trouble), json!({ key: culprits })) }
}

fn when_full(health: &Health) -> Option<&'static str> {
    (health.connections >= health.connection_limit).then_some("the node has its limit of connections")
}

fn queue_to_json(call: &Call, vhost: &str, name: &str) -> Json {
    let kind =
        call.metadata.vhost(vhost).and_then(|vhost| vhost.queue(name).ok()).map_or(QueueKind::Quorum, |it| it.kind);
    json!({ "name": name, "type": kind.name(), "virtual_host": vhost, "readable_name": Resource::queue(vhost, name).to_string() })
}

pub async fn ready(call: &Call) -> Answer {
    let health = call.node().health().await?;
    verdict(health.not_serving.as_deref().or(when_full(&health)), json!({}))
}

pub async fn in_service(call: &Call) -> Answer {
    verdict(call.node().health().await?.not_serving.as_deref(), json!({}))
}

pub async fn node_in_service(call: &Call) -> Answer {
    verdict(nodes::findings(call, Inquiry::default()).await?.health.not_serving.as_deref(), json!({}))
}

pub async fn below_connection_limit(call: &Call) -> Answer {
    verdict(when_full(&call.node().health().await?), json!({}))
}

pub async fn metadata(call: &Call) -> Answer {
    verdict((!call.node().health().await?.has_started).then_some("the node is starting"), json!({}))
}

pub async fn metadata_with_data(call: &Call) -> Answer {
    verdict(call.metadata.vhosts().next().is_none().then_some("there is no vhost"), json!({}))
}

pub async fn cluster_size(call: &Call) -> Answer {
    let cluster = &call.node().settings().cluster;
    let (listed, up) = (
        cluster.discovery.as_ref().and_then(|it| it.size_hint).unwrap_or(cluster.seeds.len()),
        call.node().health().await?.peers_up.len() + 1,
    );
    verdict((up < listed).then(|| format!("{up} of the {listed} configured nodes are up")).as_deref(), json!({}))
}

fn alarms_in(call: &Call, nodes: &[(u64, &Health)]) -> Answer {
    let mut alarms = Vec::new();
    for (node, health) in nodes {
        let raised =
            [("memory", health.has_memory_alarm), ("disk", health.has_disk_alarm)].into_iter().filter(|it| it.1);
        alarms.extend(raised.map(|(resource, _)| json!({ "node": call.node_name(*node), "resource": resource })));
    }
    verdict_on("alarms", alarms, "There are alarms in effect")
}

pub async fn alarms(call: &Call) -> Answer {
    let all = call.inspect(Inquiry::default()).await?;
    alarms_in(call, &all.iter().map(|findings| (findings.node, &findings.health)).collect::<Vec<_>>())
}

pub async fn local_alarms(call: &Call) -> Answer {
    alarms_in(call, &[(call.node().id(), &call.node().health().await?)])
}

/// A node that turns clients away does not count as listening for them.
async fn listeners(call: &Call) -> Result<Vec<(String, u16)>, Failure> {
    let is_serving = call.node().health().await?.not_serving.is_none();
    let is_for_clients = |protocol: &str| protocol.starts_with("amqp") || protocol.starts_with("stream");
    let all = call.node().process().listeners.into_iter().filter(|it| is_serving || !is_for_clients(&it.protocol));
    Ok(all.map(|listener| (listener.protocol, listener.address.port())).collect())
}

pub async fn port_listener(call: &Call) -> Answer {
    let port: u16 = call.named("port").parse().map_err(|_| Failure::bad("a port is a number up to 65535"))?;
    let ports: Vec<u16> = listeners(call).await?.into_iter().map(|(_, port)| port).collect();
    match ports.contains(&port) {
        true => verdict(None, json!({ "port": port })),
        false => verdict(Some("No active listener"), json!({ "missing": port, "ports": ports })),
    }
}

pub async fn protocol_listener(call: &Call) -> Answer {
    let protocols: Vec<String> = listeners(call).await?.into_iter().map(|(protocol, _)| protocol).collect();
    let is_missing = |asked: &&str| {
        let asked = asked.trim().to_lowercase();
        let name = match asked.as_str() {
            "amqp091" | "amqp0-9-1" | "amqp0.9.1" | "amqp0_9_1" | "amqp10" | "amqp1.0" | "amqp1-0" | "amqp1_0" => {
                "amqp"
            }
            "amqps" => "amqp/ssl",
            "streams" => "stream",
            "stream+tls" | "stream+ssl" | "stream/tls" => "stream/ssl",
            "management" | "http_api" | "ui" => "http",
            "prometheus" => "http/prometheus",
            "distribution" | "cli" => "clustering",
            other => other,
        };
        protocols.iter().all(|protocol| protocol != name)
    };
    match call.named("protocols").split(',').filter(is_missing).collect::<Vec<_>>() {
        missing if missing.is_empty() => verdict(None, json!({ "protocols": protocols })),
        missing => verdict(Some("No active listener"), json!({ "missing": missing, "protocols": protocols })),
    }
}

pub async fn certificates(call: &Call) -> Answer {
    let units = [("days", 1), ("weeks", 7), ("months", 30), ("years", 365)];
    let days = units.into_iter().find(|(unit, _)| unit.eq_ignore_ascii_case(call.named("unit"))).map(|(_, days)| days);
    let days: u64 = days.ok_or_else(|| Failure::bad("the unit must be days, weeks, months or years"))?;
    let count: u32 = call.named("within").parse().map_err(|_| Failure::bad("the period must be a whole number"))?;
    let end =
        SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() + u64::from(count) * days * 86_400;
    let json = |Certificate { protocol, address, key, file, expires_at_seconds }| {
        json!({
            "node": call.node().settings().cluster.node_name, "protocol": protocol, "interface": address.ip(),
            "port": address.port(), key: file.to_string_lossy(), "expires_at": expires_at_seconds,
        })
    };
    let ending = call.state.options.host.certificates().into_iter().filter(|it| it.expires_at_seconds <= end);
    verdict_on("expired", ending.map(json).collect(), "Certificates expiring")
}

/// The verdict covers every queue, and names those that the user may see.
pub async fn quorum_critical(call: &Call) -> Answer {
    let Outcome::Criticality(found) = call.operate(Operation::QuorumCritical).await? else {
        return Err(Failure::missing());
    };
    if !found.is_critical {
        return verdict(None, json!({}));
    }
    let may_see =
        |vhost: &str| call.is_monitor() || call.metadata.vhost(vhost).is_some_and(|vhost| call.may_see(vhost));
    let queues =
        found.queues.iter().filter(|queue| may_see(&queue.vhost)).map(|it| queue_to_json(call, &it.vhost, &it.name));
    let details = json!({ "queues": queues.collect::<Vec<_>>(), "metadata": found.is_critical_for_metadata });
    verdict(Some("queues or the metadata would lose their majority if this node stopped"), details)
}

/// An idle queue elects a leader when it is next used, so what counts is whether it could.
pub async fn leaders(call: &Call) -> Answer {
    let pattern = Pattern::new(call.optional("pattern").unwrap_or(".*")).map_err(Failure::bad)?;
    let (survey, mut queues) = (Survey::take(call, Inquiry::default()).await?, Vec::new());
    for vhost in call.vhosts()? {
        let meant = vhost.queues().filter(|queue| queue.kind == QueueKind::Quorum && pattern.matches(&queue.name));
        queues.extend(
            meant
                .filter(|queue| !survey.has_majority(queue))
                .map(|queue| queue_to_json(call, &vhost.name, &queue.name)),
        );
    }
    verdict_on("queues", queues, "quorum queues have no majority to elect a leader")
}
