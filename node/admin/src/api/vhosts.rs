//! Virtual hosts.

use axum::http::{Method, StatusCode};
use leveret_broker::access::Permissions;
use leveret_broker::metadata::{Metadata, Provision, QueueKind, Vhost, VhostProfile};
use leveret_server::inspection::{Inquiry, Queues};
use serde_json::{Map, Value as Json, json};

use super::nodes;
use super::survey::Survey;
use crate::call::Call;
use crate::fields::{CHANNEL_STATS, Fields, SOCKET_STATS, show};
use crate::json::Object;
use crate::reply::{self, Answer, Failure};

/// RabbitMQ's `metadata`.
pub fn profile_to_json(vhost: &Vhost) -> Json {
    let VhostProfile { description, tags, is_protected_from_deletion } = &*vhost.profile;
    let mut json = json!({ "description": description, "tags": tags });
    if let Some(kind) = vhost.default_queue_kind {
        json["default_queue_type"] = kind.name().into();
    }
    if *is_protected_from_deletion {
        json["protected_from_deletion"] = true.into();
    }
    json
}

pub fn queue_kind(name: &str) -> Result<Option<QueueKind>, Failure> {
    match QueueKind::ALL.into_iter().find(|kind| kind.name() == name) {
        // Some releases of RabbitMQ export that for none.
        None if !matches!(name, "" | "undefined") => Err(Failure::bad(format!("unsupported queue type '{name}'"))),
        kind => Ok(kind),
    }
}

/// What is left out stays as it is. Settings count at the top and under `metadata`.
pub fn from_json(metadata: &Metadata, object: &Object) -> Result<Provision, Failure> {
    let (name, mut settings) = (object.name("name")?, object.object("metadata")?);
    settings.0.extend(object.0.clone().into_iter().filter(|(_, value)| !value.is_null()));
    settings.require_brief(&["description", "tags"])?;
    if settings.flag("tracing")? == Some(true) {
        return Err(Failure::bad("Leveret has no message tracing"));
    }
    let existing = metadata.vhost(&name);
    let old = existing.map(|vhost| VhostProfile::clone(&vhost.profile)).unwrap_or_default();
    let profile = VhostProfile {
        description: settings.optional_text("description")?.map_or(old.description, str::to_owned),
        tags: settings.list("tags")?.unwrap_or(old.tags),
        is_protected_from_deletion: settings.flag("protected_from_deletion")?.unwrap_or(old.is_protected_from_deletion),
    };
    let kind = settings.optional_text("default_queue_type")?.or(settings.optional_text("defaultqueuetype")?);
    let default_queue_kind = kind.map_or(Ok(existing.and_then(|vhost| vhost.default_queue_kind)), queue_kind)?;
    Ok(Provision::PutVhost { name, profile, default_queue_kind })
}

async fn survey(call: &Call) -> Result<Survey, Failure> {
    let queues = if call.is_set("disable_stats") { Queues::None } else { Queues::All };
    Survey::take(call, Inquiry { queues, ..Inquiry::default() }).await
}

fn show_vhost(call: &Call, survey: &Survey, vhost: &Vhost, fields: &mut Fields<'_>) {
    let state = |id| (call.node_name(id).to_string(), if survey.is_up(id) { "running" } else { "nodedown" }.into());
    show!(fields, {
        "name": vhost.name, "description": vhost.profile.description, "tags": vhost.profile.tags,
        "metadata": profile_to_json(vhost), "tracing": false,
        "default_queue_type": vhost.default_queue_kind.unwrap_or(call.node().settings().amqp.default_queue_kind).name(),
        "protected_from_deletion": vhost.profile.is_protected_from_deletion,
        "cluster_state": call.metadata.roster().ids().map(state).collect::<Map<_, _>>(),
    });
    if !call.is_set("disable_stats") {
        survey.sum([vhost]).show_depth(fields);
        let flow = survey.all.vhosts.get(&vhost.name).map(|activity| &activity.flow);
        fields.count(flow.unwrap_or(&Default::default()), SOCKET_STATS);
        fields.message_stats(flow, CHANNEL_STATS);
    }
}

pub async fn list(call: &Call) -> Answer {
    let vhosts = call.metadata.vhosts().filter(|vhost| call.may_monitor(vhost)).collect();
    let survey = survey(call).await?;
    call.list(vhosts, |vhost, fields| show_vhost(call, &survey, vhost, fields)).await
}

pub async fn get(call: &Call) -> Answer {
    let vhost = call.metadata.vhost(call.named("name")).ok_or_else(Failure::missing)?;
    let survey = survey(call).await?;
    call.show(|fields| show_vhost(call, &survey, vhost, fields))
}

/// A stored user who makes a vhost may do anything in it. As in RabbitMQ, leaving the default type out resets it,
/// though not from the command line.
pub async fn put(call: &Call) -> Answer {
    let (vhost, was_there) = (call.named("name").into(), call.metadata.vhost(call.named("name")).is_some());
    let mut object = call.object()?;
    let names_kind = |it: &Object| it.get("default_queue_type").or(it.get("defaultqueuetype")).is_some();
    if !call.by.is_operator() && !names_kind(&object) && !names_kind(&object.object("metadata")?) {
        object.0.insert("default_queue_type".to_owned(), "undefined".into());
    }
    let is_stored_user = !call.by.is_operator() && call.by.token().is_none();
    let grant = Provision::Permissions { vhost, user: call.by.name.clone(), permissions: Some(Permissions::default()) };
    let provisions = [Some(from_json(&call.metadata, &object)?), (is_stored_user && !was_there).then_some(grant)];
    call.provide(provisions.into_iter().flatten().collect::<Vec<_>>()).await?;
    reply::stored(was_there)
}

pub async fn delete(call: &Call) -> Answer {
    let vhost = call.metadata.vhost(call.named("name")).ok_or_else(Failure::missing)?;
    if vhost.profile.is_protected_from_deletion {
        let reason = format!("vhost '{}' is protected from deletion", vhost.name);
        return Err(Failure::new(StatusCode::PRECONDITION_FAILED, "precondition_failed", reason));
    }
    call.provide([Provision::DeleteVhost(vhost.name.clone())]).await.and_then(|()| reply::done())
}

pub async fn protect(call: &Call) -> Answer {
    let Vhost { name, profile, default_queue_kind, .. } = call.vhost()?.clone();
    let profile =
        VhostProfile { is_protected_from_deletion: call.method == Method::POST, ..VhostProfile::clone(&profile) };
    call.provide([Provision::PutVhost { name, profile, default_queue_kind }]).await.and_then(|()| reply::done())
}

/// A vhost runs wherever its node does.
pub async fn start(call: &Call) -> Answer {
    nodes::findings(call, Inquiry::default()).await.and_then(|_| reply::done())
}
