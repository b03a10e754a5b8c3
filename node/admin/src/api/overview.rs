//! The cluster at a glance. Its totals cover the vhosts that the user may see.

use leveret_broker::metadata::Vhost;
use leveret_engine::Histogram;
use leveret_server::inspection::{Activity, Findings, Inquiry, Listening, Queues};
use serde_json::{Value as Json, json};

use super::nodes;
use super::survey::Survey;
use crate::RABBITMQ_VERSION;
use crate::call::Call;
use crate::fields::{CHANNEL_STATS, object, show};
use crate::reply::Answer;

fn listeners(call: &Call, findings: &Findings) -> Vec<Json> {
    let json = |Listening { protocol, address }: &Listening| {
        json!({
            "node": call.node_name(findings.node), "protocol": protocol, "ip_address": address.ip(), "port": address.port(),
            "socket_opts": [], "tls": protocol.starts_with("https") || protocol.ends_with("/ssl"),
        })
    };
    findings.process.listeners.iter().map(json).collect()
}

pub async fn get(call: &Call) -> Answer {
    let survey = Survey::take(call, Inquiry { headcounts: true, queues: Queues::All, ..Inquiry::default() }).await?;
    let vhosts: Vec<&Vhost> = call.metadata.vhosts().filter(|vhost| call.may_monitor(vhost)).collect();
    let mut activity = Activity::default();
    match call.is_monitor() {
        true => activity = survey.all.total,
        false => {
            vhosts.iter().filter_map(|vhost| survey.all.vhosts.get(&vhost.name)).for_each(|more| activity.add(more))
        }
    }
    let (settings, http, headcount) = (call.node().settings(), &call.state.options.http, activity.headcount);
    let (nothing, nodes) = (Findings::default(), || survey.nodes.iter().filter(|_| call.is_monitor()));
    let all @ Findings { confirms, .. } = if call.is_monitor() { &survey.all } else { &nothing };
    call.show(|fields| {
        nodes::show_versions(env!("CARGO_PKG_VERSION"), fields);
        fields.message_stats(Some(&activity.flow), CHANNEL_STATS);
        show!(fields, {
            "product_name": "Leveret", "product_version": env!("CARGO_PKG_VERSION"), "management_version": RABBITMQ_VERSION,
            "cluster_name": call.cluster_name(), "node": settings.cluster.node_name, "cluster_tags": json!({}), "node_tags": json!({}),
            "default_queue_type": settings.amqp.default_queue_kind.name(), "disable_stats": false, "enable_queue_totals": false,
            "is_op_policy_updating_enabled": http.allows_operator_policy_changes, "statistics_db_event_queue": 0,
            "sample_retention_policies": json!({ "global": [], "basic": [], "detailed": [] }),
            "login_timeout_seconds": http.login_timeout.as_secs(),
            "queue_totals": object(|fields| survey.sum(vhosts.iter().copied()).show_depth(fields)),
            "churn_rates": object(|fields| nodes::show_churn(all, fields)),
            "object_totals": json!({
                "connections": headcount.connections, "channels": headcount.channels, "consumers": headcount.consumers,
                "queues": vhosts.iter().map(|vhost| vhost.queue_count()).sum::<usize>(),
                "exchanges": vhosts.iter().map(|vhost| vhost.exchanges().len() + 1).sum::<usize>(),
            }),
            "node_ids": call.metadata.roster().ids().filter(|_| call.is_monitor()).map(|id| format!("{id:016x}")).collect::<Vec<_>>(),
            "listeners": nodes().flat_map(|findings| listeners(call, findings)).collect::<Vec<_>>(),
            "contexts": nodes().flat_map(|findings| nodes::contexts(call, findings)).collect::<Vec<_>>(),
            "confirm_latency": json!({ "bounds_us": Histogram::BOUNDS_US, "counts": confirms.counts, "sum_us": confirms.sum_us }),
        });
    })
}
