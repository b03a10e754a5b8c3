//! Runtime parameters. As in RabbitMQ, a vhost's limits, operator policies and the cluster's name appear among them.

use std::sync::Arc;

use leveret_broker::Name;
use leveret_broker::metadata::{Annotation, Author, Change, Limit, Metadata, Provision, Vhost};
use leveret_links::pausing::note_key;
use leveret_links::{SHOVEL, UPSTREAM, UPSTREAM_SET};
use serde_json::{Value as Json, json};

use super::{limits, link_definitions, policies};
use crate::call::Call;
use crate::json::{Object, required};
use crate::reply::{self, Answer, Failure};

pub const LIMITS: &str = "vhost-limits";
const OPERATOR_POLICY: &str = "operator_policy";
const CLUSTER_NAME: &str = "cluster_name";
const LINKS: [&str; 3] = [SHOVEL, UPSTREAM, UPSTREAM_SET];
const MAX_VALUE_BYTES: usize = 1 << 20;

pub fn parsed(value: &str) -> Json {
    serde_json::from_str(value).unwrap_or_default()
}

fn stored(value: &Json) -> Result<Arc<str>, Failure> {
    let text = Some(value.to_string()).filter(|text| text.len() <= MAX_VALUE_BYTES);
    text.map(Arc::from).ok_or_else(|| Failure::bad(format!("`value` is larger than {MAX_VALUE_BYTES} bytes")))
}

pub fn to_json(metadata: &Metadata, vhost: &Vhost) -> Vec<Json> {
    let json = |component: &str, name: &str, value: Json| json!({ "vhost": vhost.name, "component": component, "name": name, "value": value });
    let limits = Some(limits::to_json(metadata, Limit::OF_VHOSTS, &vhost.name)).filter(|limits| !limits.is_empty());
    let policies =
        vhost.policies(Author::Operator).iter().map(|it| json(OPERATOR_POLICY, &it.name, policies::value_of(it)));
    let others = vhost.parameters().map(|((component, name), value)| json(component, name, parsed(value)));
    limits.map(|limits| json(LIMITS, "limits", limits.into())).into_iter().chain(policies).chain(others).collect()
}

pub fn globals_to_json(metadata: &Metadata) -> Vec<Json> {
    let name = metadata.chosen_cluster_name().map(|name| json!({ "name": CLUSTER_NAME, "value": name }));
    let others = metadata.global_parameters().map(|(name, value)| json!({ "name": name, "value": parsed(value) }));
    name.into_iter().chain(others).collect()
}

/// No `value` clears it.
pub fn change(vhost: Name, component: Name, name: Name, value: Option<&Json>) -> Result<Vec<Provision>, Failure> {
    let object = || value.map_or(Ok(Object::default()), |value| Object::of("`value`", value));
    Ok(match &*component {
        LIMITS if &*name != "limits" => return Err(Failure::bad("a vhost's limits are the parameter called 'limits'")),
        LIMITS => {
            let mut object = object()?;
            Limit::OF_VHOSTS.into_iter().for_each(|limit| _ = object.0.entry(limit.name()).or_insert(Json::Null));
            limits::from_json(Limit::OF_VHOSTS, &vhost, &object)?
        }
        OPERATOR_POLICY if value.is_some() => vec![policies::from_json(Author::Operator, vhost, name, &object()?)?],
        OPERATOR_POLICY => vec![Provision::Change { vhost, change: Change::ClearPolicy(Author::Operator, name) }],
        SHOVEL | UPSTREAM if value.is_none() => {
            let forget = note_key(&vhost, &component, &name)
                .map(|link| Provision::Link { link, annotation: Annotation::Forgotten });
            [Provision::Parameter { vhost, component, name, value: None }].into_iter().chain(forget).collect()
        }
        link if LINKS.contains(&link) => {
            vec![Provision::Parameter { vhost, component, name, value: value.map(stored).transpose()? }]
        }
        other => {
            let known = LINKS.join(", ");
            return Err(Failure::bad(format!(
                "unknown component '{other}'; there are {LIMITS}, {OPERATOR_POLICY}, {known}"
            )));
        }
    })
}

/// A new link's note comes before its definition, so that one that `begins_paused` never runs.
pub fn from_json(metadata: &Metadata, object: &Object, begins_paused: bool) -> Result<Vec<Provision>, Failure> {
    let value = required("value", object.get("value"))?;
    let (vhost, component, name) = (object.name("vhost")?, object.name("component")?, object.name("name")?);
    let is_new = metadata.vhost(&vhost).is_some_and(|it| it.parameter(&component, &name).is_none());
    let mut provisions = Vec::new();
    if let Some(link) = note_key(&vhost, &component, &name).filter(|_| is_new) {
        let fresh = if &*component == SHOVEL { Annotation::Begun(rand::random()) } else { Annotation::Forgotten };
        let annotations = [fresh].into_iter().chain(begins_paused.then_some(Annotation::Paused(true)));
        provisions.extend(annotations.map(|annotation| Provision::Link { link: link.clone(), annotation }));
    }
    provisions.extend(change(vhost, component, name, Some(value))?);
    Ok(provisions)
}

pub fn global_from_json(object: &Object) -> Result<Provision, Failure> {
    Ok(match object.name("name")? {
        name if &*name == CLUSTER_NAME => Provision::ClusterName(Some(object.name("value")?)),
        name => Provision::GlobalParameter { name, value: Some(stored(required("value", object.0.get("value"))?)?) },
    })
}

/// Those that the path leads to.
fn found(call: &Call) -> Result<Vec<Json>, Failure> {
    let is_meant =
        |json: &Json| ["component", "name"].iter().all(|key| call.optional(key).is_none_or(|it| json[key] == it));
    Ok(call.vhosts()?.into_iter().flat_map(|vhost| to_json(&call.metadata, vhost)).filter(is_meant).collect())
}

fn found_global(call: &Call) -> Option<Json> {
    globals_to_json(&call.metadata).into_iter().find(|json| json["name"] == call.named("name"))
}

/// This is no way round the routes that only administrators may use.
fn check_changeable(call: &Call) -> Result<(), Failure> {
    let what = call.optional("component").unwrap_or(call.named("name"));
    if [LIMITS, OPERATOR_POLICY, CLUSTER_NAME].contains(&what) && !call.is_administrator() {
        return Err(Failure::refused("Not administrator user"));
    }
    policies::check_changeable(call, if what == OPERATOR_POLICY { Author::Operator } else { Author::User })
}

pub async fn list(call: &Call) -> Answer {
    call.list_json(found(call)?).await
}

pub async fn get(call: &Call) -> Answer {
    call.show_json(found(call)?.pop())
}

pub async fn put(call: &Call) -> Answer {
    check_changeable(call)?;
    let object = call.object()?;
    let reach = link_definitions::check(&object)?;
    link_definitions::check_reach(call, &reach).await?;
    call.provide(from_json(&call.metadata, &object, false)?).await?;
    policies::stored_with(call, "parameter", link_definitions::caveat(&reach), !found(call)?.is_empty())
}

pub async fn delete(call: &Call) -> Answer {
    check_changeable(call)?;
    found(call)?.pop().ok_or_else(Failure::missing)?;
    let [vhost, component, name] = ["vhost", "component", "name"].map(|key| call.named(key).into());
    call.provide(change(vhost, component, name, None)?).await.and_then(|()| reply::done())
}

pub async fn list_global(call: &Call) -> Answer {
    call.list_json(globals_to_json(&call.metadata)).await
}

pub async fn get_global(call: &Call) -> Answer {
    call.show_json(found_global(call))
}

pub async fn put_global(call: &Call) -> Answer {
    check_changeable(call)?;
    call.provide([global_from_json(&call.object()?)?]).await?;
    reply::stored(found_global(call).is_some())
}

pub async fn delete_global(call: &Call) -> Answer {
    check_changeable(call)?;
    found_global(call).ok_or_else(Failure::missing)?;
    let provision = match call.named("name") {
        CLUSTER_NAME => Provision::ClusterName(None),
        name => Provision::GlobalParameter { name: name.into(), value: None },
    };
    call.provide([provision]).await.and_then(|()| reply::done())
}

pub async fn get_cluster_name(call: &Call) -> Answer {
    reply::ok(&json!({ "name": call.cluster_name() }))
}

pub async fn put_cluster_name(call: &Call) -> Answer {
    call.provide([Provision::ClusterName(Some(call.object()?.name("name")?))]).await.and_then(|()| reply::done())
}
