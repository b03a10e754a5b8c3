//! Policies and, where `OPERATOR` is set, operator policies.

use leveret_broker::Name;
use leveret_broker::metadata::{ApplyTo, Author, Change, Policy, Provision};
use serde_json::{Value as Json, json};

use crate::call::Call;
use crate::json::{Object, required, table_to_json};
use crate::reply::{self, Answer, Failure};

const fn author(is_operator: bool) -> Author {
    if is_operator { Author::Operator } else { Author::User }
}

/// Without its name and vhost, as an operator policy's parameter has it.
pub fn value_of(Policy { pattern, apply_to, priority, definition, .. }: &Policy) -> Json {
    json!({ "pattern": pattern, "apply-to": apply_to, "priority": priority, "definition": table_to_json(definition) })
}

pub fn to_json(vhost: &Name, policy: &Policy) -> Json {
    let mut json = value_of(policy);
    (json["vhost"], json["name"]) = (json!(vhost), json!(policy.name));
    json
}

pub fn from_json(author: Author, vhost: Name, name: Name, object: &Object) -> Result<Provision, Failure> {
    let apply_to = object.get("apply-to").map_or(Ok(ApplyTo::All), |json| serde_json::from_value(json.clone()));
    let apply_to = apply_to.map_err(|cause| Failure::bad(format!("`apply-to` is refused: {cause}")))?;
    required("definition", object.get("definition"))?;
    let (pattern, definition) = (object.text("pattern")?.to_owned(), object.table("definition")?);
    let policy = Policy { name, pattern, apply_to, priority: object.integer("priority")?.unwrap_or(0), definition };
    policy.check_federation().map_err(|why| Failure::bad(format!("policy '{}' is refused: {why}", policy.name)))?;
    Ok(Provision::Change { vhost, change: Change::SetPolicy(author, policy) })
}

pub fn check_changeable(call: &Call, author: Author) -> Result<(), Failure> {
    if author == Author::User || call.state.options.http.allows_operator_policy_changes || call.by.is_operator() {
        return Ok(());
    }
    let reason = "`management.restrictions.operator_policy_changes.disabled` forbids that";
    Err(Failure::not_allowed(reason))
}

fn existing(call: &Call, author: Author) -> Result<Option<Json>, Failure> {
    let vhost = call.vhost()?;
    Ok(vhost.policies(author).get(call.named("name")).map(|policy| to_json(&vhost.name, policy)))
}

pub async fn list<const OPERATOR: bool>(call: &Call) -> Answer {
    let mut all = Vec::new();
    for vhost in call.vhosts()? {
        all.extend(vhost.policies(author(OPERATOR)).iter().map(|policy| to_json(&vhost.name, policy)));
    }
    call.list_json(all).await
}

pub async fn get<const OPERATOR: bool>(call: &Call) -> Answer {
    call.show_json(existing(call, author(OPERATOR))?)
}

pub async fn put<const OPERATOR: bool>(call: &Call) -> Answer {
    check_changeable(call, author(OPERATOR))?;
    let (object, author) = (call.object()?, author(OPERATOR));
    let provision = from_json(author, object.name("vhost")?, object.name("name")?, &object)?;
    let is_in_vain = matches!(&provision, Provision::Change { change: Change::SetPolicy(_, policy), .. } if !policy.can_have_effect());
    call.provide([provision]).await?;
    let in_vain = || "the policy has no effect, since nothing that it applies to takes all its keys".to_owned();
    stored_with(call, "policy", is_in_vain.then(in_vain), existing(call, author)?.is_some())
}

/// RabbitMQ's answer has no room for a caveat, so only the command line is told it.
pub fn stored_with(call: &Call, kind: &str, caveat: Option<String>, was_there: bool) -> Answer {
    caveat.iter().for_each(|caveat| tracing::warn!("{kind} '{}': {caveat}", call.named("name")));
    if call.by.is_operator() { reply::ok(&json!({ "warnings": caveat.as_slice() })) } else { reply::stored(was_there) }
}

pub async fn delete<const OPERATOR: bool>(call: &Call) -> Answer {
    check_changeable(call, author(OPERATOR))?;
    existing(call, author(OPERATOR))?.ok_or_else(Failure::missing)?;
    let change = Change::ClearPolicy(author(OPERATOR), call.named("name").into());
    call.change(call.vhost()?, Some(change)).await.and_then(|()| reply::done())
}
