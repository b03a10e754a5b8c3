//! The limits of vhosts and users.

use axum::http::Method;
use leveret_broker::Name;
use leveret_broker::metadata::{Limit, Metadata, Provision};
use serde_json::{Map, Value as Json, json};

use crate::call::Call;
use crate::json::{Object, required};
use crate::reply::{self, Answer, Failure};

pub fn to_json(metadata: &Metadata, limits: [Limit; 2], name: &Name) -> Map<String, Json> {
    let entry = |limit: Limit| Some((limit.name().to_owned(), metadata.limit_as_set(limit, name)?.into()));
    limits.into_iter().filter_map(entry).collect()
}

fn called(limits: [Limit; 2], key: &str) -> Result<Limit, Failure> {
    let [one, other] = limits.map(Limit::name);
    let unknown = || Failure::bad(format!("'{key}' is not a limit; there are {one} and {other}"));
    limits.into_iter().find(|limit| limit.name() == key).ok_or_else(unknown)
}

pub fn from_json(limits: [Limit; 2], name: &Name, object: &Object) -> Result<Vec<Provision>, Failure> {
    let set = |key: &String| {
        Ok(Provision::Limit { limit: called(limits, key)?, name: name.clone(), value: object.integer(key)? })
    };
    object.0.keys().map(set).collect()
}

fn listed<'a>(call: &Call, key: &str, limits: [Limit; 2], names: impl Iterator<Item = &'a Name>) -> Vec<Json> {
    let all = names.map(|name| (name, to_json(&call.metadata, limits, name)));
    all.filter(|(_, value)| !value.is_empty()).map(|(name, value)| json!({ key: name, "value": value })).collect()
}

pub async fn of_vhosts(call: &Call) -> Answer {
    let vhosts = if call.is_monitor() && call.optional("vhost").is_none() {
        call.metadata.vhosts().collect()
    } else {
        call.vhosts()?
    };
    call.list_json(listed(call, "vhost", Limit::OF_VHOSTS, vhosts.into_iter().map(|vhost| &vhost.name))).await
}

/// Only administrators and monitors see those of others.
pub async fn of_users(call: &Call) -> Answer {
    let is_shown = |name: &&Name| {
        call.optional("user").is_none_or(|user| *user == ***name) && (call.is_monitor() || **name == call.by.name)
    };
    let limits = listed(call, "user", Limit::OF_USERS, call.metadata.users().map(|user| &user.name).filter(is_shown));
    call.list_json(limits).await
}

pub async fn change(call: &Call) -> Answer {
    let (limits, name) = match call.optional("user") {
        Some(user) => (Limit::OF_USERS, &call.metadata.user(user).ok_or_else(Failure::missing)?.name),
        None => (Limit::OF_VHOSTS, &call.vhost()?.name),
    };
    let value = match call.method {
        Method::PUT => Some(required("value", call.object()?.integer("value")?)?),
        _ => None,
    };
    let limit = called(limits, call.named("name"))?;
    call.provide([Provision::Limit { limit, name: name.clone(), value }]).await.and_then(|()| reply::done())
}
