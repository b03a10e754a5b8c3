//! Permissions and topic permissions.

use leveret_broker::access::{Permissions, TopicPermissions};
use leveret_broker::metadata::{Provision, Vhost};
use serde_json::{Value as Json, json};

use crate::call::Call;
use crate::json::{Object, required};
use crate::reply::{self, Answer, Failure};

pub fn to_json(vhost: &Vhost, only: Option<&str>) -> Vec<Json> {
    let all = vhost.permissions().filter(|(user, _)| only.is_none_or(|only| *only == ***user));
    let json = |(user, Permissions { configure, write, read }): (_, &_)| json!({ "user": user, "vhost": vhost.name, "configure": configure, "write": write, "read": read });
    all.map(json).collect()
}

pub fn topics_to_json(vhost: &Vhost, only: Option<&str>) -> Vec<Json> {
    let all = vhost.topic_permissions().filter(|(user, ..)| only.is_none_or(|only| *only == ***user));
    let json = |(user, exchange, TopicPermissions { write, read }): (_, _, &_)| json!({ "user": user, "vhost": vhost.name, "exchange": exchange, "write": write, "read": read });
    all.map(json).collect()
}

pub fn from_json(object: &Object) -> Result<Provision, Failure> {
    let text = |key| object.text(key).map(str::to_owned);
    let permissions = Some(Permissions { configure: text("configure")?, write: text("write")?, read: text("read")? });
    Ok(Provision::Permissions { vhost: object.name("vhost")?, user: object.name("user")?, permissions })
}

pub fn topic_from_json(object: &Object) -> Result<Provision, Failure> {
    let permissions = Some(TopicPermissions { write: object.text("write")?.into(), read: object.text("read")?.into() });
    let exchange = required("exchange", object.short_text("exchange")?)?.into();
    Ok(Provision::TopicPermissions { vhost: object.name("vhost")?, user: object.name("user")?, exchange, permissions })
}

/// Those that the path leads to.
fn found(call: &Call, to_json: fn(&Vhost, Option<&str>) -> Vec<Json>) -> Result<Vec<Json>, Failure> {
    let user = call.optional("user");
    if user.is_some_and(|user| call.metadata.user(user).is_none()) {
        return Err(Failure::missing());
    }
    let all = call.vhosts()?.into_iter().flat_map(|vhost| to_json(vhost, user));
    Ok(all.filter(|json| call.optional("exchange").is_none_or(|exchange| json["exchange"] == exchange)).collect())
}

fn some_topics(call: &Call) -> Result<Vec<Json>, Failure> {
    Some(found(call, topics_to_json)?).filter(|all| !all.is_empty()).ok_or_else(Failure::missing)
}

pub async fn list(call: &Call) -> Answer {
    call.list_json(found(call, to_json)?).await
}

pub async fn get(call: &Call) -> Answer {
    call.show_json(found(call, to_json)?.pop())
}

pub async fn put(call: &Call) -> Answer {
    call.provide([from_json(&call.object()?)?]).await?;
    reply::stored(found(call, to_json).is_ok_and(|all| !all.is_empty()))
}

pub async fn delete(call: &Call) -> Answer {
    found(call, to_json)?.pop().ok_or_else(Failure::missing)?;
    let (vhost, user) = (call.named("vhost").into(), call.named("user").into());
    call.provide([Provision::Permissions { vhost, user, permissions: None }]).await.and_then(|()| reply::done())
}

pub async fn list_topics(call: &Call) -> Answer {
    call.list_json(found(call, topics_to_json)?).await
}

pub async fn get_topics(call: &Call) -> Answer {
    call.list_json(some_topics(call)?).await
}

pub async fn put_topic(call: &Call) -> Answer {
    let object = call.object()?;
    call.provide([topic_from_json(&object)?]).await?;
    reply::stored(
        some_topics(call).is_ok_and(|all| all.iter().any(|it| Some(&it["exchange"]) == object.get("exchange"))),
    )
}

pub async fn delete_topics(call: &Call) -> Answer {
    let clear = |json: Json| Provision::TopicPermissions {
        vhost: call.named("vhost").into(),
        user: call.named("user").into(),
        exchange: json["exchange"].as_str().unwrap_or_default().into(),
        permissions: None,
    };
    call.provide(some_topics(call)?.into_iter().map(clear).collect::<Vec<_>>()).await.and_then(|()| reply::done())
}
