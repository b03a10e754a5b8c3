//! What the clients of this node do: in all, and by connection, channel and exchange.

use leveret_broker::traffic::Counter::*;
use leveret_broker::traffic::{Flow, Sizes, Traffic};
use leveret_protocols::ChannelDescription;
use leveret_server::inspection::Findings;

use super::page::{Column, Labels, Page};

pub const EXCHANGES: &str = "exchange_metrics";
const CHANNELS: &str = "channel_metrics";
const PUBLISHING: &str = "channel_exchange_metrics";
const CONSUMING: &str = "channel_queue_metrics";
const BYTES: &str = "connection_coarse_metrics";
const CONNECTIONS: &str = "connection_metrics";
pub const CHANNEL_FAMILIES: [&str; 3] = [CHANNELS, PUBLISHING, CONSUMING];
pub const FAMILIES: [&str; 5] = [CHANNELS, PUBLISHING, CONSUMING, BYTES, CONNECTIONS];

/// [`Sizes::BOUNDS`] as RabbitMQ's dashboard spells them. Before its version 3, Prometheus compares them as text.
const SIZE_BOUNDS: [&str; Sizes::BOUNDS.len()] =
    ["100.0", "1000.0", "10000.0", "100000.0", "1e+06", "1e+07", "5e+07", "1e+08"];

const GLOBAL: &[Column<Traffic>] = &[
    ("rabbitmq_global_messages_received_total", "Messages published", |it| it[Published]),
    ("rabbitmq_global_messages_received_confirm_total", "Published in confirm mode", |it| it[PublishedWithConfirm]),
    ("rabbitmq_global_messages_confirmed_total", "Messages confirmed", |it| it[Confirmed]),
    ("rabbitmq_global_messages_routed_total", "Messages routed, once for each queue", |it| it[Routed]),
    ("rabbitmq_global_messages_unroutable_dropped_total", "Unroutable messages dropped", |it| it[Dropped]),
    ("rabbitmq_global_messages_unroutable_returned_total", "Unroutable messages returned", |it| it[Returned]),
    ("rabbitmq_global_messages_delivered_total", "Messages delivered in any way", |it| {
        it[Delivered] + it[DeliveredNoAck] + it[Got] + it[GotNoAck]
    }),
    ("rabbitmq_global_messages_delivered_consume_manual_ack_total", "Deliveries with acks", |it| it[Delivered]),
    ("rabbitmq_global_messages_delivered_consume_auto_ack_total", "Deliveries without acks", |it| it[DeliveredNoAck]),
    ("rabbitmq_global_messages_delivered_get_manual_ack_total", "Gets with acks", |it| it[Got]),
    ("rabbitmq_global_messages_delivered_get_auto_ack_total", "Gets without acks", |it| it[GotNoAck]),
    ("rabbitmq_global_messages_get_empty_total", "Gets that found no message", |it| it[GotNothing]),
    ("rabbitmq_global_messages_redelivered_total", "Messages delivered again", |it| it[Redelivered]),
    ("rabbitmq_global_messages_acknowledged_total", "Messages acknowledged", |it| it[Acked]),
];

const OF_PUBLISHING: &[Column<Traffic>] = &[
    ("rabbitmq_channel_messages_published_total", "Messages published", |it| it[Published]),
    ("rabbitmq_channel_messages_confirmed_total", "Messages confirmed", |it| it[Confirmed]),
    ("rabbitmq_channel_messages_unroutable_returned_total", "Unroutable messages returned", |it| it[Returned]),
    ("rabbitmq_channel_messages_unroutable_dropped_total", "Unroutable messages dropped", |it| it[Dropped]),
];

const OF_CONSUMING: &[Column<Traffic>] = &[
    ("rabbitmq_channel_messages_delivered_ack_total", "Deliveries with acks", |it| it[Delivered]),
    ("rabbitmq_channel_messages_delivered_total", "Deliveries without acks", |it| it[DeliveredNoAck]),
    ("rabbitmq_channel_get_ack_total", "Gets with acks", |it| it[Got]),
    ("rabbitmq_channel_get_total", "Gets without acks", |it| it[GotNoAck]),
    ("rabbitmq_channel_get_empty_total", "Gets that found no message", |it| it[GotNothing]),
    ("rabbitmq_channel_messages_redelivered_total", "Messages delivered again", |it| it[Redelivered]),
    ("rabbitmq_channel_messages_acked_total", "Messages acknowledged", |it| it[Acked]),
];

const OF_BYTES: &[Column<Traffic>] = &[
    ("rabbitmq_connection_incoming_bytes_total", "Bytes received from clients", |it| it[BytesIn]),
    ("rabbitmq_connection_outgoing_bytes_total", "Bytes sent to clients", |it| it[BytesOut]),
];

const OF_EXCHANGES: &[Column<Traffic>] =
    &[("rabbitmq_exchange_messages_published_total", "Messages published", |it| it[Published])];

pub fn traffic_of(flow: &Option<Box<Flow>>) -> Traffic {
    flow.as_ref().map(|flow| flow.total).unwrap_or_default()
}

pub fn write(page: &mut Page<'_>, findings: &Findings) {
    churn(page, findings);
    if page.is_whole() {
        totals(page, findings);
    }
    if page.is_aggregated() {
        // The node's own counters, since a sum would fall whenever a channel closes.
        let total = [(Labels::default(), findings.total.flow.total)];
        [OF_PUBLISHING, OF_CONSUMING, OF_BYTES, OF_EXCHANGES].iter().for_each(|columns| page.table(&total, columns));
    } else {
        objects(page, findings);
    }
}

fn churn(page: &mut Page<'_>, findings: &Findings) {
    page.family(
        &["connection_churn_metrics"],
        &[(Labels::default(), findings.churn)],
        &[
            ("rabbitmq_connections_opened_total", "Connections opened", |it| it.connections_opened),
            ("rabbitmq_connections_closed_total", "Connections closed", |it| it.connections_closed),
            ("rabbitmq_channels_opened_total", "Channels opened", |it| it.channels_opened),
            ("rabbitmq_channels_closed_total", "Channels closed", |it| it.channels_closed),
            ("rabbitmq_queues_declared_total", "Declarations of queues, new or not", |it| it.queues_declared),
            ("rabbitmq_queues_created_total", "Queues created through this node", |it| it.queues_created),
            ("rabbitmq_queues_deleted_total", "Queues deleted through this node", |it| it.queues_deleted),
        ],
    );
    if page.wants_any(&["auth_attempt_metrics"]) {
        page.table(
            &Vec::from_iter(
                findings.logins().map(|(protocol, counts)| (Labels::of(&[("protocol", protocol)]), counts)),
            ),
            &[
                ("rabbitmq_auth_attempts_total", "Attempts to log in", |(good, bad)| good + bad),
                ("rabbitmq_auth_attempts_succeeded_total", "Logins accepted", |(good, _)| *good),
                ("rabbitmq_auth_attempts_failed_total", "Logins refused", |(_, bad)| *bad),
            ],
        );
    }
}

fn totals(page: &mut Page<'_>, Findings { total, protocols, .. }: &Findings) {
    let headcount = total.headcount;
    let protocols = || protocols.iter().map(|(protocol, it)| (Labels::of(&[("protocol", protocol.label())]), it));
    page.single("rabbitmq_connections", "Open connections", headcount.connections);
    page.single("rabbitmq_channels", "Open channels", headcount.channels);
    page.single("rabbitmq_consumers", "Consumers on this node's connections", headcount.consumers);
    page.table(
        &Vec::from_iter(protocols().map(|(labels, it)| (labels, it.headcount))),
        &[
            ("rabbitmq_global_publishers", "Open channels that have published", |it| it.publishers),
            ("rabbitmq_global_consumers", "Consumers on this node's connections", |it| it.consumers),
        ],
    );
    page.begin("rabbitmq_message_size_bytes", "histogram", "The sizes of the bodies that clients publish");
    protocols().for_each(|(labels, it)| page.buckets(&labels, &SIZE_BOUNDS, &it.sizes.counts, it.sizes.sum));
    page.table(&Vec::from_iter(protocols().map(|(labels, it)| (labels, it.traffic))), GLOBAL);
}

fn objects(page: &mut Page<'_>, findings: &Findings) {
    let exchanges = findings.exchanges.iter().filter(|((vhost, _), _)| page.wants_vhost(vhost));
    let exchanges =
        exchanges.map(|((vhost, name), flow)| (Labels::of(&[("vhost", vhost), ("exchange", name)]), flow.total));
    page.family(&[EXCHANGES], &Vec::from_iter(exchanges), OF_EXCHANGES);

    // RabbitMQ's label is `channel` for a connection too.
    let (mut connections, mut channels) = (Vec::new(), Vec::<(Labels, &ChannelDescription)>::new());
    for connection in findings.connections.iter().filter(|it| page.wants_vhost(&it.description.vhost)) {
        let name = connection.arrival.name();
        let labels =
            |channel: &ChannelDescription| Labels::of(&[("channel", &format!("{name} ({})", channel.id.number))]);
        channels.extend(connection.channels.iter().map(|channel| (labels(channel), channel)));
        connections.push((Labels::of(&[("channel", &name)]), connection));
    }
    let traffic = Vec::from_iter(connections.iter().map(|(labels, it)| (labels.clone(), traffic_of(&it.flow))));
    page.family(&[BYTES], &traffic, OF_BYTES);
    page.family(
        &[CONNECTIONS],
        &connections,
        &[("rabbitmq_connection_channels", "Open channels", |it| it.description.channel_count)],
    );
    let traffic = Vec::from_iter(channels.iter().map(|(labels, it)| (labels.clone(), traffic_of(&it.flow))));
    page.family(&[PUBLISHING], &traffic, OF_PUBLISHING);
    page.family(&[CONSUMING], &traffic, OF_CONSUMING);
    page.family(
        &[CHANNELS],
        &channels,
        &[
            ("rabbitmq_channel_consumers", "Consumers", |it| it.consumers.len() as u64),
            ("rabbitmq_channel_messages_unacked", "Messages that await an ack", |it| it.unacked),
            ("rabbitmq_channel_messages_unconfirmed", "Messages that await a confirm", |it| it.unconfirmed),
            ("rabbitmq_channel_messages_uncommitted", "Messages in the transaction", |it| it.uncommitted_messages),
            ("rabbitmq_channel_acks_uncommitted", "Acks in the transaction", |it| it.uncommitted_acks),
            ("rabbitmq_consumer_prefetch", "The prefetch of each new consumer", |it| it.prefetch.into()),
            ("rabbitmq_channel_prefetch", "The prefetch of the whole channel", |it| it.global_prefetch),
        ],
    );
}
