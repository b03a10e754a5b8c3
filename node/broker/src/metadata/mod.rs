//! Users, vhosts and topology: the state machine of the metadata log.
//!
//! Its maps share structure, so a clone is an immutable view for routing, and a change costs its own size.

mod access;
pub mod arguments;
mod definitions;
mod exchange;
mod snapshot;
mod topic;
mod vhost;

use std::sync::Arc;

use bytes::Bytes;
use rpds::{RedBlackTreeMapSync, RedBlackTreeSetSync};
use serde::{Deserialize, Serialize};

use crate::{Code, Name, Refusal, Unreadable, from_cbor, to_cbor};
pub use access::{Hashing, PasswordHash, SALT_BYTES, User};
pub use definitions::*;
pub use exchange::Exchange;
pub use vhost::Vhost;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    /// Makes the first vhost and user. Does nothing a second time.
    Found {
        vhost: Name,
        user: User,
    },
    /// The node has restarted: what was not durable goes. It has found logs with ids that were never issued.
    Restarted {
        unknown_logs: Vec<QueueId>,
    },
    /// The connection's exclusive queues go.
    Disconnected {
        connection: u64,
    },
    Change {
        vhost: Name,
        change: Change,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    DeclareQueue(QueueDefinition),
    DeleteQueue { name: Name, id: QueueId },
    DeclareExchange(ExchangeDefinition),
    DeleteExchange { name: Name, if_unused: bool },
    Bind(Binding),
    Unbind(Binding),
}

impl Command {
    pub fn encode(&self) -> Bytes {
        to_cbor(self)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        from_cbor(bytes)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Applied,
    /// Someone else declared a queue of that name first.
    QueueExists,
}

/// What the node must do to match the metadata.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    QueueCreated { vhost: Name, definition: Arc<QueueDefinition> },
    QueueDeleted(QueueId),
}

#[derive(Clone, Debug, Default)]
pub struct Metadata {
    is_founded: bool,
    /// The last id given to a queue. The metadata's own log is 0.
    last_queue_id: u64,
    /// Logs that no committed delete accounts for, and that must therefore not be erased.
    set_aside: RedBlackTreeSetSync<QueueId>,
    users: RedBlackTreeMapSync<Name, User>,
    vhosts: RedBlackTreeMapSync<Name, Vhost>,
    /// Connection, vhost and name of each exclusive queue.
    owned: RedBlackTreeSetSync<(u64, Name, Name)>,
}

impl Metadata {
    pub fn is_founded(&self) -> bool {
        self.is_founded
    }

    pub fn has_issued(&self, id: QueueId) -> bool {
        id.0 <= self.last_queue_id
    }

    pub fn is_set_aside(&self, id: QueueId) -> bool {
        self.set_aside.contains(&id)
    }

    pub fn user(&self, name: &str) -> Option<&User> {
        self.users.get(name)
    }

    pub fn vhost(&self, name: &str) -> Option<&Vhost> {
        self.vhosts.get(name)
    }

    pub fn vhosts(&self) -> impl Iterator<Item = &Vhost> {
        self.vhosts.values()
    }

    pub fn apply(&mut self, command: Command, effects: &mut Vec<Effect>) -> Result<Outcome, Refusal> {
        match command {
            Command::Found { .. } if self.is_founded => {}
            Command::Found { vhost, user } => {
                self.is_founded = true;
                self.users.insert_mut(user.name.clone(), user);
                self.vhosts.insert_mut(vhost.clone(), Vhost::new(vhost, ExchangeDefinition::predeclared()));
            }
            Command::Restarted { unknown_logs } => {
                for id in unknown_logs {
                    self.last_queue_id = self.last_queue_id.max(id.0);
                    self.set_aside.insert_mut(id);
                }
                for vhost in self.vhosts.clone().values() {
                    for queue in vhost.queues().filter(|queue| !queue.outlives_restart()) {
                        self.delete_queue(&vhost.name, &queue.name, effects);
                    }
                    for (name, _) in vhost.exchanges.iter().filter(|(_, exchange)| !exchange.definition.durable) {
                        self.vhost_mut(&vhost.name)?.delete_exchange(name, false)?;
                    }
                }
            }
            Command::Disconnected { connection } => {
                let (owned, lowest) = (self.owned.clone(), (connection, Name::default(), Name::default()));
                for (_, vhost, name) in owned.range(lowest..).take_while(|(owner, ..)| *owner == connection) {
                    self.delete_queue(vhost, name, effects);
                }
            }
            Command::Change { vhost, change } => return self.change(&vhost, change, effects),
        }
        Ok(Outcome::Applied)
    }

    fn change(&mut self, vhost_name: &Name, change: Change, effects: &mut Vec<Effect>) -> Result<Outcome, Refusal> {
        let vhost = self.vhost_mut(vhost_name)?;
        match change {
            Change::DeclareQueue(queue) if vhost.queues.contains_key(&queue.name) => return Ok(Outcome::QueueExists),
            Change::DeclareQueue(queue) => {
                self.last_queue_id += 1;
                let definition = Arc::new(QueueDefinition { id: QueueId(self.last_queue_id), ..queue });
                self.add_queue(vhost_name, definition.clone())?;
                effects.push(Effect::QueueCreated { vhost: vhost_name.clone(), definition });
            }
            Change::DeleteQueue { name, id } => {
                if vhost.queues.get(&name).is_some_and(|queue| queue.id == id) {
                    self.delete_queue(vhost_name, &name, effects);
                }
            }
            Change::DeclareExchange(exchange) => vhost.declare_exchange(exchange)?,
            Change::DeleteExchange { name, if_unused } => vhost.delete_exchange(&name, if_unused)?,
            Change::Bind(binding) => vhost.bind(binding)?,
            Change::Unbind(binding) => vhost.unbind(vec![binding]),
        }
        Ok(Outcome::Applied)
    }

    fn vhost_mut(&mut self, name: &str) -> Result<&mut Vhost, Refusal> {
        self.vhosts.get_mut(name).ok_or_else(|| Code::NotAllowed.because(format!("vhost {name} not found")))
    }

    fn add_queue(&mut self, vhost: &Name, queue: Arc<QueueDefinition>) -> Result<(), Refusal> {
        if let Some(owner) = queue.owner {
            self.owned.insert_mut((owner, vhost.clone(), queue.name.clone()));
        }
        self.vhost_mut(vhost)?.queues.insert_mut(queue.name.clone(), queue);
        Ok(())
    }

    fn delete_queue(&mut self, vhost_name: &Name, name: &Name, effects: &mut Vec<Effect>) {
        let Some(vhost) = self.vhosts.get_mut(vhost_name) else { return };
        let Some(queue) = vhost.queues.get(name).cloned() else { return };
        vhost.delete_queue(name);
        if let Some(owner) = queue.owner {
            self.owned.remove_mut(&(owner, vhost_name.clone(), name.clone()));
        }
        effects.push(Effect::QueueDeleted(queue.id));
    }
}
