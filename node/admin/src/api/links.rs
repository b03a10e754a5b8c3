//! Watching, restarting, pausing and deleting shovels and, where `FEDERATION` is set, federation links.

use axum::http::Method;
use chrono::DateTime;
use leveret_broker::Name;
use leveret_broker::metadata::{Annotation, Provision};
use leveret_links::{Kind, LinkId, LinkStatus, SHOVEL, State};
use leveret_server::inspection::Inquiry;
use serde_json::{Value as Json, json};

use super::parameters;
use crate::call::Call;
use crate::fields::{Fields, show};
use crate::reply::{self, Answer, Failure};

/// With its node, if one runs it.
type Found = (Option<u64>, LinkStatus);

/// Those that the path leads to. Only an administrator sees static shovels, which belong to no vhost.
async fn found(call: &Call, is_federation: bool) -> Result<Vec<Found>, Failure> {
    let vhosts = call.vhosts()?;
    let is_meant = |id: &LinkId| {
        let is_visible = match id.kind {
            Kind::Static => call.optional("vhost").is_none() && call.is_administrator(),
            _ => vhosts.binary_search_by(|vhost| vhost.name.cmp(&id.vhost)).is_ok(),
        };
        is_visible
            && id.kind.is_shovel() != is_federation
            && call
                .optional("name")
                .is_none_or(|name| *id.name == *name && (id.kind == Kind::Static) == call.optional("vhost").is_none())
            && call.optional("id").is_none_or(|short| id.short() == short)
    };
    let mut all = Vec::new();
    for findings in call.inspect(Inquiry { links: true, ..Inquiry::default() }).await? {
        all.extend(findings.links.into_iter().map(|link| (Some(findings.node), link)));
        all.extend(findings.unplaced_links.into_iter().map(|link| (None, link)));
    }
    all.retain(|(_, link)| is_meant(&link.id));
    all.sort_by(|(_, one), (_, other)| one.id.cmp(&other.id));
    Ok(all)
}

async fn the_one(call: &Call, is_federation: bool) -> Result<Found, Failure> {
    found(call, is_federation).await?.pop().ok_or_else(Failure::missing)
}

/// In RabbitMQ's form, and in UTC.
fn timestamp(ms: u64) -> String {
    DateTime::from_timestamp_millis(ms as i64).unwrap_or_default().format("%Y-%m-%d %H:%M:%S").to_string()
}

fn show_link(call: &Call, (node, link): &Found, fields: &mut Fields<'_>) {
    let (LinkId { kind, vhost, name, upstream, name_upstream }, last_error) = (&link.id, link.last_error.as_ref());
    show!(fields, {
        "node": node.map(|node| call.node_name(node)).unwrap_or_default(), "type": kind.name(), "id": link.id.short(),
        "timestamp": timestamp(link.since_ms), "forwarded": link.forwarded, "pending": link.pending,
        "rate": (link.per_second * 10.0).round() / 10.0, "idle": link.is_idle(), "failures": link.failures,
        "last_error": last_error.map(|(_, why)| why), "last_error_at": last_error.map(|(ms, _)| timestamp(*ms)),
    });
    let mut texts: Vec<(&str, &str)> = link.details.iter().map(|(key, text)| (key.as_str(), text.as_str())).collect();
    texts.extend((*kind != Kind::Static).then_some(("vhost", &**vhost)));
    texts.extend(link.reason.as_deref().map(|reason| (if kind.is_shovel() { "reason" } else { "error" }, reason)));
    let state = link.state.name(*kind);
    if kind.is_shovel() {
        let count = |count: Option<u64>| count.map_or_else(|| Json::from("unlimited"), Json::from);
        show!(fields, {
            "name": name, "state": state, "src_uri": link.source_uri, "dest_uri": link.destination_uri,
            "remaining": count(link.remaining),
            "remaining_unacked": count(link.remaining.map(|remaining| remaining.saturating_sub(link.pending))),
        });
        texts.extend(matches!(link.state, State::Running | State::Blocked).then_some(("blocked_status", state)));
    } else {
        let theirs = if *kind == Kind::Queue { "upstream_queue" } else { "upstream_exchange" };
        texts.extend([
            ("status", state),
            ("upstream", upstream),
            ("uri", &link.source_uri),
            (kind.name(), name),
            (theirs, name_upstream),
        ]);
    }
    for (key, text) in texts {
        if fields.wants(key) {
            fields.set(key, &text);
        }
    }
}

pub async fn list<const FEDERATION: bool>(call: &Call) -> Answer {
    call.list(found(call, FEDERATION).await?, |link, fields| show_link(call, link, fields)).await
}

pub async fn list_down(call: &Call) -> Answer {
    let mut all = found(call, true).await?;
    all.retain(|(_, link)| matches!(link.state, State::Down | State::Paused));
    call.list(all, |link, fields| show_link(call, link, fields)).await
}

pub async fn get_shovel(call: &Call) -> Answer {
    let link = the_one(call, false).await?;
    call.show(|fields| show_link(call, &link, fields))
}

/// The link is found wherever it runs, whichever node the path names.
pub async fn restart<const FEDERATION: bool>(call: &Call) -> Answer {
    let (_, link) = the_one(call, FEDERATION).await?;
    if link.state == State::Paused {
        return Err(Failure::bad(format!("{} is paused; resume it", link.id)));
    }
    call.inspect(Inquiry { restart_link: Some(link.id), ..Inquiry::default() }).await.and_then(|_| reply::done())
}

/// PUT pauses, and DELETE resumes.
pub async fn pause<const FEDERATION: bool>(call: &Call) -> Answer {
    let id = the_one(call, FEDERATION).await?.1.id;
    if call.method != Method::PUT && id.has_paused_upstream(&call.metadata) {
        return Err(Failure::bad(format!("{id} is paused with its whole upstream; resume that")));
    }
    set_pause(call, id.key()).await
}

async fn set_pause(call: &Call, link: Name) -> Answer {
    let annotation = Annotation::Paused(call.method == Method::PUT);
    call.provide([Provision::Link { link, annotation }]).await.and_then(|()| reply::done())
}

/// Of the shovel or upstream that the path names as a parameter.
fn note_key(call: &Call) -> Result<Name, Failure> {
    let (vhost, component, name) = (call.vhost()?, call.named("component"), call.named("name").into());
    vhost.parameter(component, &name).ok_or_else(Failure::missing)?;
    leveret_links::pausing::note_key(&vhost.name, component, &name)
        .ok_or_else(|| Failure::bad("only shovels and federation upstreams can be paused"))
}

pub async fn get_parameter_pause(call: &Call) -> Answer {
    reply::ok(&json!({ "paused": call.metadata.link_note(&note_key(call)?).is_paused }))
}

/// An upstream's pause holds for all its links, and for those that appear later.
pub async fn pause_parameter(call: &Call) -> Answer {
    set_pause(call, note_key(call)?).await
}

pub async fn delete_shovel(call: &Call) -> Answer {
    let (vhost, name) = (call.vhost()?, call.named("name").into());
    let value = parameters::parsed(vhost.parameter(SHOVEL, &name).ok_or_else(Failure::missing)?);
    if value["internal"] == true && !call.is_set("force") {
        let reason = format!("shovel '{name}' is protected by `internal`, and deleting it takes force");
        return Err(Failure::not_allowed(reason));
    }
    call.provide(parameters::change(vhost.name.clone(), SHOVEL.into(), name, None)?).await.and_then(|()| reply::done())
}
