//! Connections, and closing them by force. A user sees its own, and a monitor everyone's.

use leveret_server::inspection::{ConnectionFigures, Inquiry, Selector};
use serde_json::json;

use super::nodes::garbage_collection;
use super::survey::Survey;
use crate::call::Call;
use crate::fields::{Fields, SOCKET_STATS, show};
use crate::json::{table_to_json, text};
use crate::reply::{self, Answer, Failure};

/// With its node.
pub type Connection<'a> = (u64, &'a ConnectionFigures);

/// Those that the path leads to.
pub fn selector(call: &Call) -> Selector {
    let (user, vhost) = (call.optional("user").map(Into::into), call.optional("vhost").map(Into::into));
    Selector { name: call.optional("connection").map(str::to_owned), user, vhost, ..Selector::default() }
}

/// In order of name.
pub fn all_in(survey: &Survey) -> Vec<Connection<'_>> {
    let mut all: Vec<_> =
        survey.nodes.iter().flat_map(|it| it.connections.iter().map(|found| (it.node, found))).collect();
    all.sort_by_key(|(_, found)| (found.arrival.peer, found.arrival.local, found.id));
    all
}

/// A path that names one connection fails if that is missing, or someone else's.
pub fn visible<'a>(call: &Call, survey: &'a Survey, names_one: bool) -> Result<Vec<Connection<'a>>, Failure> {
    let mut all = all_in(survey);
    let exists = !all.is_empty();
    all.retain(|(_, found)| call.is_monitor() || found.description.user == call.by.name);
    match names_one && all.is_empty() {
        true if exists => Err(Failure::refused("User not authorised to access object")),
        true => Err(Failure::missing()),
        false => Ok(all),
    }
}

/// Whoever may see a vhost's queues may see who uses them.
pub fn in_visible_vhosts<'a>(call: &Call, survey: &'a Survey) -> Vec<Connection<'a>> {
    let mut all = all_in(survey);
    all.retain(|(_, found)| call.metadata.vhost(&found.description.vhost).is_some_and(|vhost| call.may_see(vhost)));
    all
}

/// As other objects refer to it.
pub fn details(ConnectionFigures { arrival, .. }: &ConnectionFigures) -> serde_json::Value {
    json!({ "name": arrival.name(), "peer_host": arrival.peer.ip(), "peer_port": arrival.peer.port() })
}

pub fn show_connection(call: &Call, (node, found): Connection<'_>, fields: &mut Fields<'_>) {
    let (arrival, it, tls) = (&found.arrival, &found.description, found.arrival.tls.as_deref());
    let (certificate, properties) =
        (tls.and_then(|tls| tls.certificate.as_ref()), || table_to_json(&it.client_properties));
    let (protocol, kind) = match (arrival.direct.is_some(), it.protocol.name()) {
        (true, name) => (name.replace("AMQP", "Direct"), "direct"),
        (false, name) => (name.to_owned(), "network"),
    };
    show!(fields, {
        "name": arrival.name(), "node": call.node_name(node), "user": it.user, "vhost": it.vhost, "state": it.state,
        "user_who_performed_action": it.user, "protocol": protocol, "type": kind, "auth_mechanism": it.mechanism,
        "host": arrival.local.ip(), "port": arrival.local.port(), "peer_host": arrival.peer.ip(), "peer_port": arrival.peer.port(),
        "client_properties": properties(), "connected_at": found.connected_at_ms, "timeout": it.heartbeat_seconds,
        "frame_max": it.frame_max, "channel_max": it.channel_max, "channels": it.channel_count, "send_pend": it.unsent_bytes,
        "ssl": tls.is_some(), "ssl_protocol": tls.map(|tls| &tls.protocol), "ssl_cipher": tls.map(|tls| &tls.cipher),
        "ssl_key_exchange": tls.map(|tls| &tls.key_exchange), "ssl_hash": tls.map(|tls| &tls.hash),
        "peer_cert_subject": certificate.map(|it| &it.subject), "peer_cert_issuer": certificate.map(|it| &it.issuer),
        "peer_cert_validity": certificate.map(|it| &it.validity),
        "recv_cnt": 0, "send_cnt": 0, "garbage_collection": garbage_collection(),
    });
    for (field, property) in [("user_provided_name", "connection_name"), ("container_id", "container_id")] {
        if let Some(name) = fields.wants(field).then(properties).and_then(|mut all| all.remove(property)) {
            fields.set(field, &name);
        }
    }
    fields.count(found.flow.as_deref().unwrap_or(&Default::default()), SOCKET_STATS);
    fields.measure("reductions", 0, 0.0);
}

async fn survey(call: &Call) -> Result<Survey, Failure> {
    Survey::take(call, Inquiry { connections: Some(selector(call)), ..Inquiry::default() }).await
}

pub async fn list(call: &Call) -> Answer {
    let survey = survey(call).await?;
    call.list(visible(call, &survey, false)?, |found, fields| show_connection(call, *found, fields)).await
}

pub async fn get(call: &Call) -> Answer {
    let survey = survey(call).await?;
    let found = visible(call, &survey, true)?.pop().ok_or_else(Failure::missing)?;
    call.show(|fields| show_connection(call, found, fields))
}

/// Only an administrator closes those of others.
pub async fn close(call: &Call) -> Answer {
    let (mut selector, survey) = (selector(call), survey(call).await?);
    if selector.name.is_some() && all_in(&survey).is_empty() {
        return Err(Failure::missing());
    }
    if !call.is_administrator() {
        let mut owners = all_in(&survey).into_iter().map(|(_, found)| &found.description.user).chain(&selector.user);
        if owners.any(|owner| *owner != call.by.name) {
            return Err(Failure::refused("User not authorised to access object"));
        }
        selector.user = Some(call.by.name.clone());
    }
    let reason =
        call.headers.get("x-reason").map(|reason| text(reason.as_bytes())).or(call.asked("reason").map(Into::into));
    let close = Some(reason.unwrap_or_else(|| "Closed via management plugin".to_owned()));
    let closed = call.inspect(Inquiry { connections: Some(selector), close, ..Inquiry::default() }).await?;
    match call.by.is_operator() {
        true => {
            reply::ok(&json!({ "closed": closed.iter().map(|findings| findings.connections.len()).sum::<usize>() }))
        }
        false => reply::done(),
    }
}
