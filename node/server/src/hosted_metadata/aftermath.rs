//! What follows from a change beside its queues: events, and the end of connections that it leaves without a home.

use leveret_broker::Name;
use leveret_broker::event::Event;
use leveret_broker::metadata::{Command, Effect, Role};

use super::HostedMetadata;
use crate::inspection::Selector;
use crate::node::Letter;
use crate::shard::Shard;

impl HostedMetadata {
    pub(super) fn events_of(&self, command: &Command) -> Vec<Event> {
        let before = self.metadata.borrow();
        before.audited_vhost().map(|_| command.events(&before)).unwrap_or_default()
    }

    /// Only the node that asked for a change counts it and tells of it, before its queues are settled or evicted.
    pub(super) fn audit(&mut self, user: Name, mut events: Vec<Event>, effects: &[Effect]) {
        let (churn, is_audited) =
            (&mut self.shard.tally.borrow_mut().churn, self.metadata.borrow().audited_vhost().is_some());
        for effect in effects {
            let (count, key, queue) = match effect {
                Effect::QueueCreated { vhost, definition } => {
                    (&mut churn.queues_created, "queue.created", Some((vhost, definition)))
                }
                Effect::QueueDeleted(id) => {
                    let queue = self.homes.all.get(id).map(|home| (&home.vhost, &home.definition));
                    (&mut churn.queues_deleted, "queue.deleted", queue)
                }
                _ => continue,
            };
            *count += 1;
            events.extend(queue.filter(|_| is_audited).map(|(vhost, queue)| queue.event(key, vhost)));
        }
        if !events.is_empty() {
            let announce = move |shard: std::rc::Rc<Shard>| {
                events.into_iter().for_each(|event| shard.announce(|| event.by(&user)));
            };
            self.letters.push((self.shard.index, Letter::Task(Box::new(announce))));
        }
    }

    pub(super) fn follow_role(&self, before: Role) {
        let role = self.view.metadata.site().role;
        if role != before {
            tracing::warn!("{}", role.excuse().unwrap_or("this site is now the primary"));
            self.shard.broadcast(|| Letter::Task(Box::new(Shard::follow_role)));
        }
    }

    /// As soon as the view is out, and not with the other letters: those wait for other nodes, and the name may be
    /// taken again by then.
    pub(super) fn expel_for(&self, effect: &Effect) {
        let (selector, reason): (_, Name) = match effect {
            Effect::UserDeleted(name) => (
                Selector { user: Some(name.clone()), only_stored_users: true, ..Selector::default() },
                format!("user '{name}' is deleted").into(),
            ),
            Effect::VhostDeleted(name) => (
                Selector { vhost: Some(name.clone()), ..Selector::default() },
                format!("vhost '{name}' is deleted").into(),
            ),
            _ => return,
        };
        self.shard.broadcast(|| Letter::Expel(Box::new(selector.clone()), reason.clone()));
    }
}
