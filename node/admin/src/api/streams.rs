//! The stream protocol's connections, publishers and consumers; super streams; and what streams remember by name.

use axum::http::Method;
use leveret_broker::access::Permission;
use leveret_broker::metadata::{MAX_PARTITIONS, QueueDefinition, QueueKind};
use leveret_broker::queue::{Answer as QueueAnswer, MAX_MARK_NAME_BYTES, Part, Request, WhichMarks};
use leveret_protocols::Protocol;
use leveret_protocols::stream::SubscriptionDescription;
use leveret_server::inspection::{Inquiry, Queues};
use serde_json::{Value as Json, json};

use super::connections::{self, Connection};
use super::queues;
use super::survey::Survey;
use crate::call::Call;
use crate::fields::{Fields, show};
use crate::json::{required, table_to_json};
use crate::reply::{self, Answer, Failure};

async fn survey(call: &Call, queues: Queues) -> Result<Survey, Failure> {
    let selector = Some(connections::selector(call));
    Survey::take(call, Inquiry { connections: selector, channels: true, queues, ..Inquiry::default() }).await
}

fn visible<'a>(call: &Call, survey: &'a Survey) -> Result<Vec<Connection<'a>>, Failure> {
    let names_one = call.optional("connection").is_some();
    let mut all = connections::visible(call, survey, names_one)?;
    all.retain(|(_, found)| found.description.protocol == Protocol::Stream);
    if names_one && all.is_empty() { Err(Failure::missing()) } else { Ok(all) }
}

fn users_of_streams<'a>(call: &Call, survey: &'a Survey) -> Result<Vec<Connection<'a>>, Failure> {
    if call.optional("connection").is_some() {
        return visible(call, survey);
    }
    Ok(connections::in_visible_vhosts(call, survey))
}

fn details(call: &Call, (node, found): Connection<'_>) -> Json {
    let mut details = connections::details(found);
    (details["user"], details["node"]) = (json!(found.description.user), json!(call.node_name(node)));
    details
}

pub async fn list_connections(call: &Call) -> Answer {
    let survey = survey(call, Queues::None).await?;
    call.list(visible(call, &survey)?, |found, fields| connections::show_connection(call, *found, fields)).await
}

pub async fn connection(call: &Call) -> Answer {
    visible(call, &survey(call, Queues::None).await?)?;
    if call.method == Method::DELETE { connections::close(call).await } else { connections::get(call).await }
}

pub async fn publishers(call: &Call) -> Answer {
    let stream = call.optional("name").map(|_| stream_in_path(call)).transpose()?;
    let survey = survey(call, Queues::None).await?;
    let all = users_of_streams(call, &survey)?.into_iter();
    let all = all.flat_map(|connection| connection.1.stream_use.publishers.iter().map(move |it| (connection, it)));
    let all = all.filter(|(_, publisher)| stream.is_none_or(|stream| stream.name == publisher.stream)).collect();
    call.list(all, |(connection, it), fields| {
        show!(fields, {
            "connection_details": details(call, *connection), "publisher_id": it.id, "reference": it.name,
            "queue": json!({ "name": it.stream, "vhost": connection.1.description.vhost }),
            "published": it.published, "confirmed": it.confirmed, "errored": it.refused,
        });
    })
    .await
}

pub fn activity_status(subscription: &SubscriptionDescription) -> &'static str {
    match subscription.candidacy.as_ref().map(|candidacy| candidacy.standing.part) {
        None => "up",
        Some(Part::Active) => "single_active",
        Some(Part::Waiting | Part::SteppingDown) => "waiting",
    }
}

fn show_consumer(
    call: &Call,
    survey: &Survey,
    connection: Connection<'_>,
    it: &SubscriptionDescription,
    fields: &mut Fields<'_>,
) {
    let (consumer, status) = (&it.consumer, activity_status(it));
    let end = survey.best(consumer.queue).filter(|_| status != "waiting").map_or(0, |replica| replica.log.next_item);
    show!(fields, {
        "connection_details": details(call, connection), "subscription_id": consumer.id.0,
        "queue": json!({ "name": consumer.queue_name, "vhost": connection.1.description.vhost }),
        "credits": it.credit, "consumed": it.delivered, "offset": it.offset.unwrap_or(0),
        "offset_lag": end.saturating_sub(it.offset.map_or(0, |last| last.saturating_add(1))),
        "active": status != "waiting", "activity_status": status, "properties": table_to_json(&consumer.arguments),
    });
    if let Some(candidacy) = &it.candidacy {
        let partition = candidacy.partition.map_or(json!(-1), Json::from);
        show!(fields, {
            "group": json!({ "reference": candidacy.team, "partition_index": partition, "rank": candidacy.standing.rank }),
        });
    }
}

pub async fn consumers(call: &Call) -> Answer {
    let streams = call.metadata.queues().filter(|(_, queue)| queue.kind == QueueKind::Stream);
    let survey = survey(call, Queues::These(streams.map(|(_, stream)| stream.id).collect())).await?;
    let all = users_of_streams(call, &survey)?.into_iter();
    let all = all.flat_map(|connection| connection.1.stream_use.subscriptions.iter().map(move |it| (connection, it)));
    call.list(all.collect(), |(connection, it), fields| show_consumer(call, &survey, *connection, it, fields)).await
}

fn stream_in_path(call: &Call) -> Result<&QueueDefinition, Failure> {
    Ok(call.vhost()?.stream(call.named("name")).ok_or_else(Failure::missing)?)
}

pub async fn tracking(call: &Call) -> Answer {
    let request = Request::FindMarks(WhichMarks::All);
    let QueueAnswer::Marks(found) = call.node().ask_queue(stream_in_path(call)?.id, request).await? else {
        return Err(Failure::missing());
    };
    reply::ok(&match call.asked("type") {
        Some("offset") => json!({ "offsets": found.offsets }),
        Some("writer") => json!({ "writers": found.sequences }),
        _ => json!({ "offsets": found.offsets, "writers": found.sequences }),
    })
}

pub async fn store_offset(call: &Call) -> Answer {
    queues::usable(call, Permission::Read)?;
    let (stream, object) = (stream_in_path(call)?, call.object()?);
    let (name, offset) = (object.text("reference")?, required("offset", object.integer("offset")?)?);
    if name.len() > MAX_MARK_NAME_BYTES {
        return Err(Failure::bad(format!("`reference` must be no longer than {MAX_MARK_NAME_BYTES} bytes")));
    }
    call.node().ask_queue(stream.id, Request::StoreOffset(name.into(), offset)).await?;
    reply::done()
}

/// One row for each replica.
pub async fn status(call: &Call) -> Answer {
    let stream = stream_in_path(call)?;
    let QueueAnswer::Outline { leader, .. } = call.node().ask_queue(stream.id, Request::Outline).await? else {
        return Err(Failure::missing());
    };
    let survey = Survey::take(call, Inquiry { queues: Queues::These(vec![stream.id]), ..Inquiry::default() }).await?;
    let json = |node: &u64| {
        let replica = survey.replicas(stream.id).iter().find(|(at, _)| at == node).map(|(_, replica)| replica);
        let (end, count) = replica.map_or((0, 0), |it| (it.log.next_item, it.log.live_items));
        let role = if *node == leader {
            "writer"
        } else if survey.is_up(*node) {
            "replica"
        } else {
            "down"
        };
        json!({
            "role": role, "node": call.node_name(*node), "epoch": replica.and_then(|it| it.log.vote).map_or(0, |it| it.term),
            "offset": end.cast_signed() - 1, "committed_offset": end.cast_signed() - 1,
            "first_offset": end.saturating_sub(count), "readers": replica.map_or(0, |it| it.figures.consumers),
        })
    };
    reply::ok(&stream.placement.members.iter().map(json).collect::<Vec<_>>())
}

pub async fn put_super_stream(call: &Call) -> Answer {
    let (vhost, name, object) = (call.vhost()?, call.named("name"), call.object()?);
    let keys = match (object.integer::<usize>("partitions")?, object.list("binding-keys")?) {
        (Some(count @ 1..=MAX_PARTITIONS), None) => (0..count).map(|index| index.to_string()).collect(),
        (None, Some(keys)) if !keys.is_empty() => keys,
        _ => {
            return Err(Failure::bad(format!(
                "give either `partitions`, from 1 to {MAX_PARTITIONS}, or `binding-keys`"
            )));
        }
    };
    let streams: Vec<String> = keys.iter().map(|key| format!("{name}-{key}")).collect();
    let partitions: Vec<_> = streams.iter().zip(&keys).map(|(stream, key)| (stream.as_str(), key.as_str())).collect();
    let as_text = |(key, value): (String, Json)| (key, value.as_str().map_or_else(|| value.to_string(), str::to_owned));
    let settings: Vec<_> = object.object("arguments")?.0.into_iter().map(as_text).collect();
    let settings: Vec<_> = settings.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
    let provisions = vhost.to_create_super_stream(&call.by, name, &partitions, &settings)?;
    call.provide(provisions.ok_or_else(|| Failure::bad(format!("'{name}' or one of its partitions exists already")))?)
        .await?;
    reply::done()
}

pub async fn delete_super_stream(call: &Call) -> Answer {
    call.provide(call.vhost()?.to_delete_super_stream(&call.by, call.named("name"))?).await?;
    reply::done()
}
