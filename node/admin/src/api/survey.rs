//! What the nodes in reach answer to an inquiry, with one set of figures for each queue.

use std::collections::BTreeMap;

use leveret_broker::metadata::{QueueDefinition, QueueId, QueueKind, Vhost};
use leveret_broker::queue::Depth;
use leveret_broker::traffic::{Counter, Flow};
use leveret_server::inspection::{Findings, Inquiry, ReplicaFigures};

use crate::call::Call;
use crate::fields::Fields;
use crate::reply::Failure;

#[derive(Default)]
pub struct Survey {
    /// Each without its queues.
    pub nodes: Vec<Findings>,
    /// Their counters together.
    pub all: Findings,
    replicas: BTreeMap<QueueId, Vec<(u64, ReplicaFigures)>>,
}

#[derive(Default)]
pub struct Sum {
    pub depth: Depth,
    pub consumers: u64,
    pub flow: Option<Flow>,
}

impl Survey {
    pub async fn take(call: &Call, inquiry: Inquiry) -> Result<Self, Failure> {
        let mut survey = Self { nodes: call.inspect(inquiry).await?, ..Self::default() };
        for findings in &mut survey.nodes {
            for replica in std::mem::take(&mut findings.queues) {
                survey.replicas.entry(replica.queue).or_default().push((findings.node, replica));
            }
            let connections = std::mem::take(&mut findings.connections);
            survey.all.add(findings.clone());
            findings.connections = connections;
        }
        Ok(survey)
    }

    pub fn is_up(&self, node: u64) -> bool {
        self.nodes.iter().any(|findings| findings.node == node)
    }

    pub fn replicas(&self, queue: QueueId) -> &[(u64, ReplicaFigures)] {
        self.replicas.get(&queue).map_or(&[], Vec::as_slice)
    }

    /// The one that knows most.
    pub fn best(&self, queue: QueueId) -> Option<&ReplicaFigures> {
        let all = self.replicas(queue).iter().map(|(_, replica)| replica);
        all.max_by_key(|it| (it.log.vote.map(|vote| vote.term), it.is_leading, it.log.applied_index))
    }

    pub fn online(&self, queue: &QueueDefinition) -> impl Iterator<Item = u64> {
        queue.placement.members.iter().copied().filter(|node| self.is_up(*node))
    }

    pub fn has_majority(&self, queue: &QueueDefinition) -> bool {
        self.online(queue).count() > queue.placement.members.len() / 2
    }

    /// An idle queue whose leader has gone elects another only when it is next used.
    pub fn leader(&self, queue: &QueueDefinition) -> Option<u64> {
        let voted = self.best(queue.id).and_then(|best| best.log.vote).filter(|_| queue.kind != QueueKind::Classic);
        let leader = voted.map(|vote| vote.leader).or(queue.placement.members.first().copied());
        leader.filter(|leader| self.is_up(*leader) && self.has_majority(queue))
    }

    pub fn add_queue(&self, queue: QueueId, sum: &mut Sum) {
        self.best(queue).into_iter().for_each(|best| sum.depth += best.figures.depth);
        // A stream's readers are spread over its replicas, and any of them may have led.
        for (_, ReplicaFigures { figures, .. }) in self.replicas(queue) {
            sum.consumers += figures.consumers;
            figures.flow.iter().for_each(|flow| *sum.flow.get_or_insert_default() += &**flow);
        }
    }

    pub fn sum<'a>(&self, vhosts: impl IntoIterator<Item = &'a Vhost>) -> Sum {
        let mut sum = Sum::default();
        vhosts.into_iter().flat_map(Vhost::queues).for_each(|queue| self.add_queue(queue.id, &mut sum));
        sum
    }
}

impl Sum {
    /// The rates go by what clients do, and leave out what expires or is dropped.
    pub fn show_depth(&self, fields: &mut Fields<'_>) {
        let rate = |counter| self.flow.as_ref().map_or(0.0, |flow| flow.rate(counter));
        let (stored, settled) = (rate(Counter::Published), rate(Counter::Acked));
        let taken = rate(Counter::Delivered) + rate(Counter::Got) - rate(Counter::Redelivered);
        let Depth { ready, unacked, delayed, dead, .. } = self.depth;
        fields.measure("messages", ready + unacked + delayed + dead, stored - settled);
        fields.measure("messages_ready", ready, stored - taken);
        fields.measure("messages_unacknowledged", unacked, taken - settled);
    }
}
