//! Queues: listing, declaring, purging and deleting them.

use std::sync::Arc;

use leveret_broker::Resource;
use leveret_broker::access::{Permission, Principal};
use leveret_broker::metadata::{Change, Declaration, QueueDefinition, QueueKind, Vhost};
use leveret_broker::queue::{Answer as QueueAnswer, Request};
use leveret_broker::traffic::Counter;
use leveret_server::inspection::{Inquiry, Queues, Selector};
use serde_json::{Map, Value as Json, json};

use super::survey::{Sum, Survey};
use super::{channels, connections, vhosts};
use crate::call::Call;
use crate::fields::{Fields, Stats, show};
use crate::json::{Object, table_to_json};
use crate::listing::Listing;
use crate::reply::{self, Answer, Failure};

const QUEUE_TYPE: &str = "x-queue-type";
const STATS: Stats = &[
    ("publish", &[Counter::Published]),
    ("deliver", &[Counter::Delivered]),
    ("deliver_no_ack", &[]),
    ("get", &[Counter::Got]),
    ("get_no_ack", &[]),
    ("deliver_get", &[Counter::Delivered, Counter::Got]),
    ("get_empty", &[Counter::GotNothing]),
    ("redeliver", &[Counter::Redelivered]),
    ("ack", &[Counter::Acked]),
];

/// With its type among them, whether or not it was declared so.
pub fn arguments_of(queue: &QueueDefinition) -> Map<String, Json> {
    let mut arguments = table_to_json(&queue.arguments);
    arguments.insert(QUEUE_TYPE.to_owned(), queue.kind.name().into());
    arguments
}

pub fn from_json(object: &Object, default_kind: QueueKind) -> Result<QueueDefinition, Failure> {
    let (mut object, mut arguments) = (object.clone(), object.object("arguments")?);
    let named = arguments.0.remove(QUEUE_TYPE).or(object.0.remove("type")).unwrap_or_default();
    let kind = if named.is_null() { None } else { vhosts::queue_kind(named.as_str().unwrap_or(&named.to_string()))? };
    arguments.0.extend(kind.map(|kind| (QUEUE_TYPE.to_owned(), kind.name().into())));
    object.0.insert("arguments".to_owned(), arguments.0.into());
    Ok(QueueDefinition {
        durable: object.flag("durable")?.unwrap_or(false),
        auto_delete: object.flag("auto_delete")?.unwrap_or(false),
        arguments: object.table("arguments")?,
        ..QueueDefinition::durable(object.declared_name()?, default_kind)
    })
}

/// Of two numbers the lower holds, and otherwise the operator's word.
fn effective_policy(queue: &QueueDefinition) -> Map<String, Json> {
    let mut merged = Map::new();
    for (key, value) in queue.policies.iter().flatten().flat_map(|policy| table_to_json(&policy.definition)) {
        let earlier = merged.get(&key).and_then(Json::as_u64);
        if earlier.is_none()
            || value.as_u64().is_some_and(|number| (Some(number) < earlier) != (key == "target-group-size"))
        {
            merged.insert(key, value);
        }
    }
    merged
}

fn show_definition(vhost: &Vhost, queue: &QueueDefinition, fields: &mut Fields<'_>) {
    let [policy, operator_policy] = queue.policies.each_ref().map(|policy| policy.as_ref().map(|policy| &policy.name));
    show!(fields, {
        "name": queue.name, "vhost": vhost.name, "type": queue.kind.name(), "durable": queue.durable,
        "auto_delete": queue.auto_delete, "exclusive": queue.owner.is_some(), "arguments": arguments_of(queue),
        "internal": queue.holds_for.is_some(), "internal_owner": false, "policy": policy,
        "operator_policy": operator_policy, "effective_policy_definition": effective_policy(queue),
    });
}

fn show_queue(call: &Call, survey: &Survey, vhost: &Vhost, queue: &QueueDefinition, fields: &mut Fields<'_>) {
    show_definition(vhost, queue, fields);
    let (members, name) = (&queue.placement.members, |node| call.node_name(node));
    let state = || match survey.online(queue).count() {
        0 => "down",
        _ if survey.has_majority(queue) => "running",
        _ => "minority",
    };
    let home = || survey.leader(queue).or(survey.online(queue).next()).or(members.first().copied());
    show!(fields, { "state": state(), "node": home().map(name) });
    if queue.kind != QueueKind::Classic {
        show!(fields, {
            "leader": survey.leader(queue).map(name),
            "members": members.iter().copied().map(name).collect::<Vec<_>>(),
            "online": survey.online(queue).map(name).collect::<Vec<_>>(),
            "delivery_limit": queue.rules().delivery_limit,
        });
    }
    if survey.online(queue).next().is_none() {
        return;
    }
    let mut sum = Sum::default();
    survey.add_queue(queue.id, &mut sum);
    sum.show_depth(fields);
    fields.message_stats(sum.flow.as_ref(), STATS);
    let (depth, is_stored) = (sum.depth, u64::from(queue.kind != QueueKind::Classic));
    // Its consumers can take a message at once if none is waiting.
    let capacity = if sum.consumers > 0 && depth.ready == 0 { 1.0 } else { 0.0 };
    show!(fields, {
        "consumers": sum.consumers, "consumer_capacity": capacity, "consumer_utilisation": capacity,
        "messages_delayed": depth.delayed, "messages_dlx": depth.dead,
        "message_bytes": depth.ready_bytes + depth.unacked_bytes, "message_bytes_ready": depth.ready_bytes,
        "message_bytes_unacknowledged": depth.unacked_bytes,
        "messages_persistent": is_stored * (depth.ready + depth.unacked),
        "message_bytes_persistent": is_stored * (depth.ready_bytes + depth.unacked_bytes),
        "memory": 0, "messages_ram": 0, "messages_ready_ram": 0, "messages_unacknowledged_ram": 0,
        "messages_paged_out": 0, "message_bytes_ram": 0, "message_bytes_paged_out": 0, "storage_version": 2,
    });
    fields.measure("reductions", 0, 0.0);
}

/// Unless the order depends on them, only the page's queues are asked for their figures.
pub async fn list(call: &Call) -> Answer {
    type Item<'a> = (&'a Vhost, &'a Arc<QueueDefinition>);
    let (mut listing, mut items) = (Listing::new(call)?, Vec::<Item<'_>>::new());
    call.vhosts()?.into_iter().for_each(|vhost| items.extend(vhost.queues().map(|queue| (vhost, queue))));
    let is_order_known = matches!(listing.sort, None | Some("name" | "vhost" | "type"));
    if is_order_known {
        items = listing.select(items, |(vhost, queue), fields| show_definition(vhost, queue, fields)).await?;
    }
    let queues = Queues::These(items.iter().map(|(_, queue)| queue.id).collect());
    let survey = Survey::take(call, Inquiry { queues, ..Inquiry::default() }).await?;
    let show = |(vhost, queue): &Item<'_>, fields: &mut Fields<'_>| show_queue(call, &survey, vhost, queue, fields);
    if !is_order_known {
        items = listing.select(items, show).await?;
    }
    listing.answer(items, show).await
}

pub fn in_path(call: &Call) -> Result<(&Vhost, &Arc<QueueDefinition>), Failure> {
    let vhost = call.vhost()?;
    Ok((vhost, vhost.queue(call.named("name")).map_err(|_| Failure::missing())?))
}

/// One that the user may do that to, and that is no connection's own.
pub fn usable(call: &Call, permission: Permission) -> Result<(&Vhost, &Arc<QueueDefinition>), Failure> {
    call.by.check_queue(call.vhost()?, permission, call.named("name"))?;
    let (vhost, queue) = in_path(call)?;
    if !call.by.is_operator() {
        queue.check_access(&vhost.name, u64::MAX)?;
    }
    Ok((vhost, queue))
}

pub async fn get(call: &Call) -> Answer {
    let (vhost, queue) = in_path(call)?;
    let connections = Some(Selector { using: Some((queue.id, queue.owner)), ..Selector::default() });
    let inquiry = Inquiry { queues: Queues::These(vec![queue.id]), connections, channels: true, ..Inquiry::default() };
    let survey = Survey::take(call, inquiry).await?;
    let consumers: Vec<Json> = channels::consumers_in(call, &survey, |consumer| consumer.queue == queue.id);
    let tag_where = |key: &str, value: Json| consumers.iter().find(|it| it[key] == value).map(|it| &it["consumer_tag"]);
    let owner = connections::all_in(&survey).into_iter().find(|(_, found)| Some(found.id) == queue.owner);
    call.show(|fields| {
        show_queue(call, &survey, vhost, queue, fields);
        owner.into_iter().for_each(|(_, found)| fields.set("owner_pid_details", &connections::details(found)));
        show!(fields, {
            "consumer_details": consumers, "incoming": json!([]), "deliveries": json!([]),
            "exclusive_consumer_tag": tag_where("exclusive", true.into()),
            "single_active_consumer_tag": tag_where("activity_status", "single_active".into()),
            "head_message_timestamp": Json::Null, "garbage_collection": super::nodes::garbage_collection(),
        });
    })
}

fn declaration<'a>(vhost: &'a Vhost, by: &Principal, asked: &QueueDefinition) -> Result<Declaration<'a>, Failure> {
    Resource::queue(&vhost.name, &asked.name).require_unreserved_name()?;
    Ok(vhost.declaration(by, asked.clone())?)
}

pub async fn put(call: &Call) -> Answer {
    let (vhost, object) = (call.vhost()?, call.object()?);
    let asked = from_json(&object, call.node().settings().amqp.default_queue_kind)?;
    let Declaration::New(queue) = declaration(vhost, &call.by, &asked)? else { return reply::stored(true) };
    let here = &call.node().settings().cluster.node_name;
    if object.optional_text("node")?.is_some_and(|node| node != here) {
        return Err(Failure::bad(format!(
            "`node` can only be {here}: declare a queue through the node that is to have it"
        )));
    }
    call.change(vhost, Some(Change::DeclareQueue(queue))).await?;
    // Someone else may have been first, with another kind of queue.
    let metadata = call.node().metadata();
    if let Some(Declaration::Existing(queue)) =
        metadata.vhost(&vhost.name).map(|vhost| declaration(vhost, &call.by, &asked)).transpose()?
    {
        // It answers once it has a leader.
        call.node().ask_queue(queue.id, Request::Count).await?;
    }
    reply::stored(false)
}

/// The operator is also told how many messages went.
async fn ask(call: &Call, queue: &QueueDefinition, request: Request) -> Answer {
    match call.node().ask_queue(queue.id, request).await? {
        QueueAnswer::Counted { messages, .. } if call.by.is_operator() => reply::ok(&json!({ "messages": messages })),
        _ => reply::done(),
    }
}

pub async fn purge(call: &Call) -> Answer {
    let (vhost, queue) = usable(call, Permission::Read)?;
    queue.id_unless_stream(&vhost.name, "queue.purge")?;
    ask(call, queue, Request::Purge).await
}

pub async fn delete(call: &Call) -> Answer {
    let (vhost, queue) = usable(call, Permission::Configure)?;
    queue.refuse_if_hidden(&vhost.name)?;
    let (if_unused, if_empty) = (call.is_set("if-unused"), call.is_set("if-empty"));
    ask(call, queue, Request::Delete { if_unused, if_empty, by: call.by.name.clone() }).await
}
