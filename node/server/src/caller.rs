//! A channel with no client behind it, through which the node itself talks to queues.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use leveret_broker::metadata::QueueId;
use leveret_broker::queue::{ChannelId, DIRECT, Notice, Request};
use leveret_engine::seam::channel::Inbox;

use crate::shard::Shard;

/// By the connection number of each.
pub type Callers = RefCell<BTreeMap<u64, Rc<Inbox<Notice>>>>;

pub struct Caller {
    shard: Weak<Shard>,
    id: ChannelId,
    inbox: Rc<Inbox<Notice>>,
}

impl Caller {
    pub fn new(shard: &Rc<Shard>) -> Self {
        Self::numbered(shard, shard.spare_connection_id())
    }

    /// A queue takes it for the same channel as an earlier one with that number.
    pub fn numbered(shard: &Rc<Shard>, connection: u64) -> Self {
        let (id, inbox) = (ChannelId { visit: DIRECT, connection, number: 1, incarnation: 0 }, Rc::default());
        shard.callers.borrow_mut().insert(connection, Rc::clone(&inbox));
        Self { shard: Rc::downgrade(shard), id, inbox }
    }

    pub fn send(&self, queue: QueueId, request: Request) {
        if let Some(shard) = self.shard.upgrade() {
            shard.send_to_queue(&shard.view(), queue, self.id, request);
            shard.post();
        }
    }

    pub fn nudge(&self) {
        self.inbox.push(Notice::News);
    }

    pub async fn next(&self) -> Notice {
        self.inbox.next().await
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        self.shard.upgrade().inspect(|shard| _ = shard.callers.borrow_mut().remove(&self.id.connection));
    }
}
