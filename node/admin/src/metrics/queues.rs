//! Queues, each counted by one node so that sums over nodes are right, and the replicas on this node.

use std::collections::HashMap;

use leveret_broker::metadata::{Metadata, QueueDefinition, QueueKind};
use leveret_broker::queue::Figures;
use leveret_broker::traffic::{Counter, Traffic};
use leveret_server::inspection::{Findings, ReplicaFigures};

use super::clients::traffic_of;
use super::page::{Column, Labels, Page, seconds};

const DEPTHS: &str = "queue_coarse_metrics";
const CONSUMERS: &str = "queue_consumer_count";
const DETAILS: &str = "queue_metrics";
const ARRIVALS: &str = "channel_queue_exchange_metrics";
const DELIVERIES: &str = "queue_delivery_metrics";
const RAFT: &str = "ra_metrics";
pub const FAMILIES: [&str; 6] = [DEPTHS, CONSUMERS, DETAILS, ARRIVALS, DELIVERIES, RAFT];

const OF_ARRIVALS: &[Column<Traffic>] =
    &[("rabbitmq_queue_messages_published_total", "Messages that reached the queue", |it| it[Counter::Published])];

const OF_DELIVERIES: &[Column<Traffic>] = &[
    ("rabbitmq_queue_messages_delivered_ack_total", "Deliveries, with or without acks", |it| {
        it[Counter::Delivered] + it[Counter::DeliveredNoAck]
    }),
    ("rabbitmq_queue_get_ack_total", "Gets, with or without acks", |it| it[Counter::Got] + it[Counter::GotNoAck]),
    ("rabbitmq_queue_get_empty_total", "Gets that found no message", |it| it[Counter::GotNothing]),
    ("rabbitmq_queue_messages_redelivered_total", "Messages delivered again", |it| it[Counter::Redelivered]),
    ("rabbitmq_queue_messages_acked_total", "Messages acknowledged", |it| it[Counter::Acked]),
];

/// A queue that has a replica here, or should have.
#[derive(Clone, Copy)]
struct Replica<'a> {
    queue: &'a QueueDefinition,
    found: &'a ReplicaFigures,
    is_counted_here: bool,
    members_up: usize,
}

impl<'a> Replica<'a> {
    /// The last leader counts it. If there has been none, or that one is out of reach, the first member in reach does.
    fn new(queue: &'a QueueDefinition, found: &'a ReplicaFigures, findings: &Findings) -> Self {
        let is_up = |node: &u64| *node == findings.node || findings.health.peers_up.contains(node);
        let members_up = queue.placement.members.iter().copied().filter(is_up);
        let counter = found.log.vote.map(|vote| vote.leader).filter(is_up).or(members_up.clone().next());
        Self { queue, found, is_counted_here: counter == Some(findings.node), members_up: members_up.count() }
    }
}

pub fn write(page: &mut Page<'_>, metadata: &Metadata, findings: &Findings) {
    if !page.wants_any(&FAMILIES) {
        return;
    }
    let by_id: HashMap<_, _> = findings.queues.iter().map(|found| (found.queue.0, found)).collect();
    let (unused, mut replicas) = (ReplicaFigures::default(), Vec::new());
    for (vhost, queue) in metadata.queues().filter(|(vhost, _)| page.wants_vhost(vhost)) {
        let found = by_id.get(&queue.id.0).copied().unwrap_or(&unused);
        if found.is_leading || queue.placement.members.contains(&findings.node) {
            let labels: &[(&str, &str)] = &[("vhost", vhost), ("queue", &queue.name)];
            let labels = if page.is_aggregated() { Labels::default() } else { Labels::of(labels) };
            replicas.push((labels, Replica::new(queue, found, findings)));
        }
    }
    contents(page, &replicas);
    traffic(page, &replicas, findings);
    if !page.is_aggregated() && page.wants_any(&[DEPTHS, CONSUMERS, DETAILS]) {
        page.begin("rabbitmq_queue_info", "gauge", "A queue's type, and this node's part in it");
        for (labels, replica) in replicas.iter().filter(|(_, it)| it.queue.holds_for.is_none()) {
            let labels = labels.clone().and("queue_type", &format!("rabbit_{}_queue", replica.queue.kind.name()));
            page.sample(&labels.and("membership", if replica.is_counted_here { "leader" } else { "follower" }), 1);
        }
    }
    replicas.retain(|(_, it)| it.queue.kind != QueueKind::Classic);
    if page.wants_any(&[RAFT]) {
        replication(page, &replicas);
    }
}

fn counted<'a, T>(
    replicas: &[(Labels, Replica<'a>)],
    with_hidden: bool,
    read: impl Fn(&'a Figures) -> T,
) -> Vec<(Labels, T)> {
    let counted = replicas.iter().filter(|(_, it)| it.is_counted_here && (with_hidden || it.queue.holds_for.is_none()));
    counted.map(|(labels, it)| (labels.clone(), read(&it.found.figures))).collect()
}

fn contents(page: &mut Page<'_>, replicas: &[(Labels, Replica<'_>)]) {
    let queues = counted(replicas, false, |figures| figures);
    if page.is_whole() {
        page.single("rabbitmq_queues", "The queues that this node counts", queues.len());
    }
    page.family(
        &[DEPTHS],
        &queues,
        &[
            ("rabbitmq_queue_messages_ready", "Messages ready for delivery", |it| it.depth.ready),
            ("rabbitmq_queue_messages_unacked", "Messages that await an ack", |it| it.depth.unacked),
            ("rabbitmq_queue_messages", "Ready and unacknowledged messages", |it| it.depth.ready + it.depth.unacked),
        ],
    );
    page.family(&[CONSUMERS, DETAILS], &queues, &[("rabbitmq_queue_consumers", "Consumers", |it| it.consumers)]);
    page.family(
        &[DETAILS],
        &queues,
        &[
            ("rabbitmq_queue_messages_ready_bytes", "The bodies of ready messages", |it| it.depth.ready_bytes),
            ("rabbitmq_queue_messages_unacked_bytes", "The bodies of unacked messages", |it| it.depth.unacked_bytes),
            ("rabbitmq_queue_messages_bytes", "The bodies of both", |it| it.depth.ready_bytes + it.depth.unacked_bytes),
        ],
    );
    page.family(
        &[DETAILS],
        &counted(replicas, true, |figures| &figures.depth),
        &[
            ("leveret_queue_messages_delayed", "Messages that are not yet due", |it| it.delayed),
            ("leveret_queue_dead_letters_pending", "Dead letters that their targets have yet to take", |it| it.dead),
        ],
    );
}

fn traffic(page: &mut Page<'_>, replicas: &[(Labels, Replica<'_>)], findings: &Findings) {
    // The node's own counters stand in for a sum, which would fall whenever a queue is deleted or led elsewhere.
    let mut total = findings.total.flow.total;
    total[Counter::Published] = total[Counter::Routed];
    let rows = match page.is_aggregated() {
        true => vec![(Labels::default(), total)],
        false => counted(replicas, false, |figures| traffic_of(&figures.flow)),
    };
    page.family(&[ARRIVALS], &rows, OF_ARRIVALS);
    page.family(&[DELIVERIES], &rows, OF_DELIVERIES);
}

fn replication(page: &mut Page<'_>, replicas: &[(Labels, Replica<'_>)]) {
    page.family(
        &[RAFT],
        replicas,
        &[
            ("leveret_replicas", "Replicas of quorum queues and streams on this node", |_| 1),
            ("leveret_replicas_without_majority", "Those that reach at most half of their group", |it| {
                (2 * it.members_up <= it.queue.placement.members.len()).into()
            }),
            ("leveret_replica_missing_messages", "Messages that it has yet to fetch from other replicas", |it| {
                it.found.log.missing_items
            }),
        ],
    );
    if page.is_whole() {
        let most = |read: fn(&ReplicaFigures) -> u64| replicas.iter().map(|(_, it)| read(it.found)).max().unwrap_or(0);
        page.single("leveret_replica_max_lag_entries", "The greatest lag of any follower", most(|it| it.lag_entries));
        page.begin("rabbitmq_raft_max_commit_latency_seconds", "gauge", "The slowest of the groups' latest commits");
        page.sample(&Labels::of(&[("ra_system", "quorum_queues")]), seconds(most(|it| it.last_commit_us)));
    }
    if page.is_aggregated() {
        return;
    }
    let applied = |it: &Replica<'_>| it.found.log.applied_index.unwrap_or(0);
    page.table(
        replicas,
        &[
            ("rabbitmq_raft_term", "The current term", |it| it.found.log.vote.map_or(0, |vote| vote.term)),
            ("rabbitmq_raft_last_written_index", "The last entry logged", |it| it.found.log.last_index.unwrap_or(0)),
            ("rabbitmq_raft_commit_index", "The last entry committed and applied", applied),
            ("rabbitmq_raft_last_applied", "The last entry committed and applied", applied),
            ("leveret_replica_lag_entries", "On a leader, what its slowest follower in reach lacks", |it| {
                it.found.lag_entries
            }),
        ],
    );
    page.begin("rabbitmq_raft_commit_latency_seconds", "gauge", "On a leader, how long its latest commit took");
    replicas.iter().for_each(|(labels, it)| page.sample(labels, seconds(it.found.last_commit_us)));
}
