//! Ending links and sessions. The node's answer means that their publishes and outcomes are stored, and that what they
//! held is back in its queues.

use std::collections::BTreeSet;

use leveret_broker::metadata::QueueId;
use leveret_broker::queue::Request;

use super::Fault;
use super::frame::{self, DETACH, END};
use super::outbound::Source;
use super::session::{Life, Link, Role, Session, Step, Task};
use crate::trunk::Trunk;
use crate::{Context, Happening, Outgoing};

/// Frees all that it has outside its queue, and returns that.
fn retire(link: &mut Link, trunk: &mut Trunk) -> Option<QueueId> {
    match std::mem::replace(&mut link.role, Role::Detached) {
        Role::Inbound(mut inbound) => {
            inbound.batches.send(link.id, trunk);
            trunk.partial_bytes -= inbound.assembly.bytes();
            None
        }
        Role::Outbound(outbound) => match outbound.source {
            Source::Queue { consumer, .. } => {
                let queue = consumer.queue;
                trunk.happened(Happening::ConsumerRemoved(link.id.number, consumer));
                Some(queue)
            }
            Source::Replies(address) => {
                trunk.outgoing.push(Outgoing::TakeReplies(address, false));
                None
            }
            Source::Management => None,
        },
        Role::Detached => None,
    }
}

impl Link {
    fn has_unstored(&self) -> bool {
        matches!(&self.role, Role::Inbound(inbound) if !inbound.batches.is_all_stored())
    }
}

impl Session {
    pub(super) fn fail_link(&mut self, handle: u32, fault: Fault) {
        if self.links.get_mut(&handle).is_some_and(|link| !std::mem::replace(&mut link.has_failed, true)) {
            tracing::warn!("detaching link {handle} of session {}: {:?}", self.id.number, fault.to_string());
            self.plan(Task::Detach { handle, is_closed: true, fault: Some(fault) });
        }
    }

    /// The client may still settle what it has of `queue`, but the queue must not hear of it.
    pub(super) fn sever(&mut self, queue: QueueId) {
        self.settling.unacked.void(queue);
        self.settling.unsent.retain(|source, _| source.0 != queue);
        for link in self.links.values_mut() {
            if let Role::Outbound(outbound) = &mut link.role {
                outbound.sever(queue);
            }
        }
    }

    pub(super) fn detach(
        &mut self,
        handle: u32,
        is_closed: bool,
        fault: Option<&Fault>,
        trunk: &mut Trunk,
        cx: &Context<'_>,
    ) -> Step {
        let Some(link) = self.links.get_mut(&handle) else { return Step::Done };
        link.has_failed = true;
        if link.has_unstored() {
            return Step::AfterPublishes;
        }
        if let Role::Outbound(outbound) = &mut link.role
            && let Some((queue, id)) = outbound.consumer().map(|consumer| (consumer.queue, consumer.id))
        {
            // What is on its way arrives before the answer.
            if std::mem::take(&mut outbound.is_subscribed) {
                return self.ask(queue, Request::Cancel(id), trunk);
            }
            self.settling
                .release((queue, Some(id)), outbound.waiting.drain(..).map(|parcel| parcel.messages.numbers()));
            self.settling.send(self.id, trunk);
        }
        if let Some(queue) = retire(link, trunk) {
            self.settling.remember(queue);
        }
        let own_queue = link.own_queue.take().and_then(|name| Some(trunk.vhost(cx).ok()?.queue(&name).ok()?.id));
        if let Some(queue) = own_queue {
            return self.ask(
                queue,
                Request::Delete { if_unused: false, if_empty: false, by: trunk.principal.name.clone() },
                trunk,
            );
        }
        self.transfers.abandon(handle);
        if !std::mem::replace(&mut link.has_said_so, true) {
            frame::put(trunk.output.open(), self.id.number, DETACH, |fields| {
                fields.put(handle).put(is_closed);
                fault.into_iter().for_each(|fault| fault.put(fields.slot()));
            });
        }
        if fault.is_none() {
            trunk.partial_bytes -= link.name.len();
            self.handles.remove(&link.id.incarnation);
            self.links.remove(&handle);
        }
        Step::Done
    }

    pub(super) fn end(&mut self, is_answer: bool, trunk: &mut Trunk, cx: &Context<'_>) -> Step {
        self.links.values_mut().for_each(|link| link.has_failed = true);
        if self.links.values().any(Link::has_unstored) {
            return Step::AfterPublishes;
        }
        // The connection's own end deletes them all at once.
        let mut own_queues = self.links.values_mut().filter_map(|link| link.own_queue.take()).filter(|_| is_answer);
        if let Some(queue) = own_queues.find_map(|name| Some(trunk.vhost(cx).ok()?.queue(&name).ok()?.id)) {
            return self.ask(
                queue,
                Request::Delete { if_unused: false, if_empty: false, by: trunk.principal.name.clone() },
                trunk,
            );
        }
        match self.let_go(trunk) {
            0 => {
                is_answer.then(|| frame::put_parting(trunk.output.open(), self.id.number, END, None));
                self.life = Life::Ended;
                Step::Done
            }
            queues => Step::Asked(queues),
        }
    }

    #[cold]
    pub(super) fn fail(&mut self, fault: &Fault, trunk: &mut Trunk) {
        tracing::warn!("ending session {}: {:?}", self.id.number, fault.to_string());
        self.let_go(trunk);
        frame::put_parting(trunk.output.open(), self.id.number, END, Some(fault));
        self.life = Life::AwaitingEnd;
    }

    /// Returns how many queues will answer.
    pub(super) fn let_go(&mut self, trunk: &mut Trunk) -> usize {
        self.settling.send(self.id, trunk);
        self.handles.clear();
        let mut queues: BTreeSet<_> = std::mem::take(&mut self.settling).left.into_iter().collect();
        for mut link in std::mem::take(&mut self.links).into_values() {
            trunk.partial_bytes -= link.name.len();
            queues.extend(retire(&mut link, trunk));
        }
        queues.iter().for_each(|queue| _ = self.ask(*queue, Request::Detach, trunk));
        queues.len()
    }
}
