//! One shard's state, and the delivery of letters within it and to the others.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use leveret_broker::metadata::{Command, QueueId};
use leveret_broker::queue::{ChannelId, Notice, Outbox, Request};
use leveret_engine::seam::channel::{Inbox, Waiters};
use leveret_engine::{DataDirectory, LogId, Store, seam};

use crate::alarms::Alarm;
use crate::connection::{self, ToConnection};
use crate::hosted_queue::{self, ToQueue};
use crate::node::{FIRST_SHARD, FoundLog, Letter, Node, NodeError, View};

/// How far starting and stopping have come.
#[derive(Default)]
pub struct Progress {
    pub directory: OnceCell<DataDirectory>,
    pub found_logs: RefCell<Vec<Vec<FoundLog>>>,
    pub should_stop: Cell<bool>,
    pub should_close_connections: Cell<bool>,
    pub shards_without_connections: Cell<usize>,
    pub should_close_stores: Cell<bool>,
    pub running_queues: Cell<usize>,
    pub failure: RefCell<Option<NodeError>>,
    pub changed: Waiters,
}

impl Progress {
    pub async fn until(&self, holds: impl Fn(&Self) -> bool) {
        self.changed.until(|| holds(self).then_some(())).await;
    }
}

pub struct Shard {
    pub node: Arc<Node>,
    pub index: usize,
    pub progress: Progress,
    pub alarm: Cell<Option<Alarm>>,
    pub stores: RefCell<BTreeMap<usize, Rc<Store>>>,
    pub queues: RefCell<BTreeMap<QueueId, Rc<Inbox<ToQueue>>>>,
    pub connections: RefCell<BTreeMap<u64, Rc<Inbox<ToConnection>>>>,
    pub metadata_commands: Inbox<(Option<ChannelId>, Command)>,
    /// Every connection reads into this, and keeps only what it cannot use at once.
    pub read_buffer: RefCell<Vec<u8>>,
    view: RefCell<Rc<View>>,
    unposted: RefCell<BTreeMap<usize, Vec<Letter>>>,
    has_unposted: Cell<bool>,
}

impl Shard {
    pub fn new(node: Arc<Node>, index: usize) -> Rc<Self> {
        Rc::new(Self {
            node,
            index,
            progress: Progress::default(),
            alarm: Cell::new(None),
            stores: RefCell::default(),
            queues: RefCell::default(),
            connections: RefCell::default(),
            metadata_commands: Inbox::default(),
            read_buffer: RefCell::new(vec![0; connection::READ_BYTES]),
            view: RefCell::default(),
            unposted: RefCell::default(),
            has_unposted: Cell::new(false),
        })
    }

    /// The shard's own copy, so that shards share no reference count. Its maps share their contents.
    pub fn view(&self) -> Rc<View> {
        let mut view = self.view.borrow_mut();
        if let Some(newer) = self.node.view_after(view.version) {
            *view = Rc::new(newer);
        }
        view.clone()
    }

    pub fn fail(&self, error: impl Into<NodeError>) {
        self.progress.failure.borrow_mut().get_or_insert(error.into());
        self.progress.changed.wake();
    }

    /// A letter for another shard leaves with the next [`Shard::post`].
    pub fn send(self: &Rc<Self>, shard: usize, letter: Letter) {
        if shard == self.index {
            self.deliver(letter);
        } else {
            self.unposted.borrow_mut().entry(shard).or_default().push(letter);
            self.has_unposted.set(true);
        }
    }

    pub fn post(&self) {
        if self.has_unposted.take() {
            for (shard, letters) in self.unposted.borrow_mut().iter_mut().filter(|(_, letters)| !letters.is_empty()) {
                self.node.mailboxes[*shard].post(letters.drain(..));
            }
        }
    }

    pub fn broadcast(self: &Rc<Self>, letter: impl Fn() -> Letter) {
        (0..self.node.shards()).for_each(|shard| self.send(shard, letter()));
        self.post();
    }

    pub fn tell_first_shard(self: &Rc<Self>, letter: Letter) {
        self.send(FIRST_SHARD, letter);
        self.post();
    }

    pub fn send_to_queue(self: &Rc<Self>, view: &View, queue: QueueId, from: ChannelId, request: Request) {
        match view.homes.get(&queue) {
            Some(home) => self.send(self.node.shard_of_store(home.store), Letter::Queue { queue, from, request }),
            None => self.answer_for_deleted_queue(from, request),
        }
    }

    fn answer_for_deleted_queue(self: &Rc<Self>, from: ChannelId, request: Request) {
        request.answer_if_gone().into_iter().for_each(|notice| self.send_to_channel(from, notice));
    }

    pub fn send_to_channel(self: &Rc<Self>, to: ChannelId, notice: Notice) {
        self.send(self.node.shard_of_connection(to.connection), Letter::Channel { to, notice });
    }

    pub fn post_notices(self: &Rc<Self>, outbox: &mut Outbox) {
        outbox.drain(..).for_each(|(to, notice)| self.send_to_channel(to, notice));
        self.post();
    }

    pub async fn deliver_mail(self: Rc<Self>) {
        let mut letters = Vec::new();
        loop {
            self.node.mailboxes[self.index].collect(&mut letters).await;
            letters.drain(..).for_each(|letter| self.deliver(letter));
            self.post();
        }
    }

    fn deliver(self: &Rc<Self>, letter: Letter) {
        let progress = &self.progress;
        match letter {
            Letter::Queue { queue, from, request } => {
                return match self.queue_inbox(queue) {
                    Some(inbox) => inbox.push(ToQueue::Request(from, request)),
                    None => self.answer_for_deleted_queue(from, request),
                };
            }
            Letter::Channel { to, notice } => {
                if let Some(inbox) = self.connections.borrow().get(&to.connection) {
                    inbox.push(ToConnection::Notice(to, notice));
                }
                return;
            }
            Letter::Metadata { from, command } => return self.metadata_commands.push((from, command)),
            Letter::Connection { id, socket, peer } => return connection::start(self.clone(), id, socket, peer),
            Letter::Wake(queue) => return drop(self.queue_inbox(queue)),
            Letter::Erase { store, queue } => {
                return match self.queues.borrow_mut().remove(&queue) {
                    Some(inbox) => inbox.push(ToQueue::Deleted),
                    None => self.stores.borrow()[&store].erase(LogId(queue.0)),
                };
            }
            Letter::Alarm(alarm) => {
                self.alarm.set(alarm);
                return self.tell_connections(|| ToConnection::AlarmChanged);
            }
            Letter::ReleaseMemory => return (self.node.settings.release_memory)(),
            Letter::OpenStores(directory) => _ = progress.directory.set(directory),
            Letter::StoresOpened(logs) => progress.found_logs.borrow_mut().push(logs),
            Letter::Stop => progress.should_stop.set(true),
            Letter::CloseConnections => progress.should_close_connections.set(true),
            Letter::ConnectionsClosed => progress.shards_without_connections.update(|shards| shards + 1),
            Letter::CloseStores => progress.should_close_stores.set(true),
        }
        progress.changed.wake();
    }

    pub fn tell_connections(&self, letter: impl Fn() -> ToConnection) {
        self.connections.borrow().values().for_each(|inbox| inbox.push(letter()));
    }

    /// A queue starts running when it is first needed. `None` if it has been deleted, or it is too late.
    fn queue_inbox(self: &Rc<Self>, queue: QueueId) -> Option<Rc<Inbox<ToQueue>>> {
        if let Some(inbox) = self.queues.borrow().get(&queue) {
            return Some(inbox.clone());
        }
        let home = self.view().homes.get(&queue).filter(|_| !self.progress.should_close_stores.get())?.clone();
        let inbox = Rc::<Inbox<ToQueue>>::default();
        self.queues.borrow_mut().insert(queue, inbox.clone());
        self.progress.running_queues.update(|running| running + 1);
        let (shard, hosted) = (self.clone(), hosted_queue::run(self.clone(), home, inbox.clone()));
        seam::spawn(async move {
            hosted.await.unwrap_or_else(|error| shard.fail(error));
            shard.progress.running_queues.update(|running| running - 1);
            shard.progress.changed.wake();
        });
        Some(inbox)
    }
}
