//! Channels and their consumers.

use leveret_protocols::{ChannelDescription, ConsumerDescription};
use leveret_server::inspection::{Inquiry, Queues, Selector};
use serde_json::{Value as Json, json};

use super::connections::{self, Connection};
use super::nodes::garbage_collection;
use super::survey::Survey;
use crate::call::Call;
use crate::fields::{CHANNEL_STATS, Fields, object, show};
use crate::json::{table_to_json, text};
use crate::reply::{Answer, Failure};

type Channel<'a> = (Connection<'a>, &'a ChannelDescription);
/// A stream subscription has no channel.
type Consumer<'a> = (Connection<'a>, Option<&'a ChannelDescription>, &'a ConsumerDescription);

fn channels_of(connections: Vec<Connection<'_>>) -> impl Iterator<Item = Channel<'_>> {
    connections
        .into_iter()
        .flat_map(|connection| connection.1.channels.iter().map(move |channel| (connection, channel)))
}

fn consumers_of(channel: Channel<'_>) -> impl Iterator<Item = Consumer<'_>> {
    channel.1.consumers.iter().map(move |consumer| (channel.0, Some(channel.1), consumer))
}

fn all_consumers(connections: Vec<Connection<'_>>) -> impl Iterator<Item = Consumer<'_>> {
    let subscriptions = connections.clone().into_iter().flat_map(|connection| {
        connection.1.stream_use.subscriptions.iter().map(move |it| (connection, None, &it.consumer))
    });
    channels_of(connections).flat_map(consumers_of).chain(subscriptions)
}

fn name_of(((_, connection), channel): Channel<'_>) -> String {
    format!("{} ({})", connection.arrival.name(), channel.id.number)
}

fn show_channel(call: &Call, whole @ ((node, connection), channel): Channel<'_>, fields: &mut Fields<'_>) {
    let it = &connection.description;
    show!(fields, {
        "name": name_of(whole), "number": channel.id.number, "node": call.node_name(node), "user": it.user,
        "user_who_performed_action": it.user, "vhost": it.vhost, "confirm": channel.has_confirms,
        "state": if it.state == leveret_protocols::ConnectionState::Flow { "flow" } else { "running" },
        "connection_details": connections::details(connection),
        "transactional": channel.is_transactional, "consumer_count": channel.consumers.len(),
        "prefetch_count": channel.prefetch, "global_prefetch_count": channel.global_prefetch,
        "messages_unacknowledged": channel.unacked, "messages_unconfirmed": channel.unconfirmed,
        "messages_uncommitted": channel.uncommitted_messages, "acks_uncommitted": channel.uncommitted_acks,
        "pending_raft_commands": 0, "cached_segments": 0, "garbage_collection": garbage_collection(),
    });
    fields.message_stats(channel.flow.as_deref(), CHANNEL_STATS);
    fields.measure("reductions", 0, 0.0);
}

fn show_consumer(call: &Call, survey: &Survey, whole: Consumer<'_>, fields: &mut Fields<'_>) {
    let ((node, connection), channel, consumer) = whole;
    let subscription = connection.stream_use.subscriptions.iter().find(|it| it.consumer.id == consumer.id);
    let (it, peer) = (&connection.description, connection.arrival.peer);
    let status = match survey.best(consumer.queue).and_then(|replica| replica.figures.active) {
        None => subscription.map_or("up", super::streams::activity_status),
        Some((at, active, id))
            if at.is_none_or(|at| at == node) && (Some(active), id) == (channel.map(|it| it.id), consumer.id) =>
        {
            "single_active"
        }
        Some(_) => "waiting",
    };
    show!(fields, {
        "consumer_tag": text(&consumer.tag), "queue": json!({ "name": consumer.queue_name, "vhost": it.vhost }),
        "ack_required": !consumer.no_ack, "exclusive": consumer.is_exclusive, "prefetch_count": consumer.prefetch,
        "arguments": table_to_json(&consumer.arguments), "consumer_timeout": consumer.timeout_ms,
        "active": status != "waiting", "activity_status": status,
        "channel_details": json!({
            "name": channel.map_or_else(|| connection.arrival.name(), |it| name_of(((node, connection), it))),
            "number": channel.map_or(0, |it| it.id.number), "node": call.node_name(node), "user": it.user,
            "connection_name": connection.arrival.name(), "peer_host": peer.ip(), "peer_port": peer.port(),
        }),
    });
}

pub fn consumers_in(call: &Call, survey: &Survey, is_meant: impl Fn(&ConsumerDescription) -> bool) -> Vec<Json> {
    let all = all_consumers(connections::all_in(survey)).filter(|(.., consumer)| is_meant(consumer));
    all.map(|consumer| object(|fields| show_consumer(call, survey, consumer, fields))).collect()
}

async fn survey(call: &Call, selector: Selector, with_active: bool) -> Result<Survey, Failure> {
    let all = call.metadata.queues().take_while(|_| with_active).map(|(_, queue)| queue);
    let queues = Queues::These(all.filter(|queue| queue.has_single_active_consumer()).map(|queue| queue.id).collect());
    Survey::take(call, Inquiry { connections: Some(selector), channels: true, queues, ..Inquiry::default() }).await
}

pub async fn list(call: &Call) -> Answer {
    let survey = survey(call, connections::selector(call), false).await?;
    let channels = channels_of(connections::visible(call, &survey, call.optional("connection").is_some())?).collect();
    call.list(channels, |channel, fields| show_channel(call, *channel, fields)).await
}

pub async fn get(call: &Call) -> Answer {
    let (connection, _) = call.named("channel").rsplit_once(" (").ok_or_else(Failure::missing)?;
    let survey = survey(call, Selector { name: Some(connection.to_owned()), ..Selector::default() }, true).await?;
    let mut channels = channels_of(connections::visible(call, &survey, true)?);
    let channel = channels.find(|channel| name_of(*channel) == call.named("channel")).ok_or_else(Failure::missing)?;
    let details = consumers_of(channel).map(|consumer| object(|fields| show_consumer(call, &survey, consumer, fields)));
    call.show(|fields| {
        show_channel(call, channel, fields);
        show!(fields, { "consumer_details": details.collect::<Vec<_>>(), "publishes": json!([]), "deliveries": json!([]) });
    })
}

pub async fn consumers(call: &Call) -> Answer {
    let survey = survey(call, connections::selector(call), true).await?;
    let consumers = all_consumers(connections::in_visible_vhosts(call, &survey)).collect();
    call.list(consumers, |consumer, fields| show_consumer(call, &survey, *consumer, fields)).await
}
