//! Running one queue: its state machine on its log.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use leveret_broker::message::{AMQP_0_9_1, MessageBlock, Messages};
use leveret_broker::metadata::{Change, Command, QueueKind};
use leveret_broker::queue::{self, ChannelId, Outbox, Queue, Request, Shelf};
use leveret_engine::seam::channel::Inbox;
use leveret_engine::seam::{self, Sleep};
use leveret_engine::{Block, EntryKind, Event, GroupOptions, Label, Log, LogId, NewBlock, Proposal, Replication};

use crate::node::{Home, Letter, NodeError};
use crate::shard::Shard;

/// Acks wait this long for an entry to ride along in, so that they never make a publish wait for a second sync.
const SETTLEMENT_DELAY: Duration = Duration::from_millis(10);

pub enum ToQueue {
    Request(ChannelId, Request),
    Deleted,
    Stop,
}

struct LogShelf<'a>(&'a Log);

impl Shelf for LogShelf<'_> {
    fn block(&self, number: u64) -> Option<Messages> {
        let Block { header, payload } = self.0.block(number)?;
        Some(Messages {
            first: header.first,
            block: MessageBlock { is_transient: header.transient, count: header.count, bytes: payload },
        })
    }
}

struct Host {
    shard: Rc<Shard>,
    home: Home,
    label: Label,
    inbox: Rc<Inbox<ToQueue>>,
    log: Log,
    /// Shared with the log's checkpoints.
    queue: Rc<RefCell<Queue>>,
    outbox: Outbox,
    settlement_timer: Option<Sleep>,
    are_settlements_overdue: bool,
    is_leading: bool,
    is_stopping: bool,
    is_deleted: bool,
    has_asked_for_deletion: bool,
}

pub async fn run(shard: Rc<Shard>, home: Home, inbox: Rc<Inbox<ToQueue>>) -> Result<(), NodeError> {
    let (store, definition) = (shard.stores.borrow()[&home.store].clone(), &home.definition);
    let label =
        Label { kind: definition.kind.to_string(), vhost: home.vhost.to_string(), name: definition.name.to_string() };
    let replication = if definition.kind == QueueKind::Classic {
        Replication::Single
    } else {
        Replication::Raft(GroupOptions::alone(store.raft_id()))
    };
    let log = Log::open(store, LogId(definition.id.0), label.clone(), replication);
    let queue = Queue::new(home.vhost.clone(), definition.clone(), &log.snapshot());
    let queue = Rc::new(RefCell::new(queue.map_err(|cause| NodeError::Unreadable(label.to_string(), cause))?));
    let snapshotted = queue.clone();
    log.take_snapshots_with(move || snapshotted.borrow().snapshot());
    let host = Host {
        shard,
        home,
        label,
        inbox,
        log,
        queue,
        outbox: Outbox::new(),
        settlement_timer: None,
        are_settlements_overdue: false,
        is_leading: false,
        is_stopping: false,
        is_deleted: false,
        has_asked_for_deletion: false,
    };
    host.serve().await
}

impl Host {
    async fn serve(mut self) -> Result<(), NodeError> {
        loop {
            poll_fn(|cx| self.take_in(cx)).await?;
            if self.is_deleted {
                self.queue.borrow_mut().deleted(&mut self.outbox);
                self.shard.post_notices(&mut self.outbox);
                self.log.erase().await;
                return Ok(());
            }
            self.dispatch();
            while let Some(queue::Proposal { blocks, released, command }) = self.next_proposal() {
                let new_block = |block: MessageBlock| NewBlock {
                    encoding: AMQP_0_9_1,
                    transient: block.is_transient,
                    count: block.count,
                    payload: block.bytes,
                };
                self.log
                    .propose(Proposal { blocks: blocks.into_iter().map(new_block).collect(), released, command })
                    .await;
                if self.queue.borrow().has_unproposed_messages() {
                    // Lets the entry reach the journal, which then knows whether it has room for more.
                    seam::yield_now().await;
                }
            }
            if self.is_stopping && !self.queue.borrow().has_proposals_in_flight() {
                return Ok(());
            }
        }
    }

    /// Takes all the events and requests that there are, so that they make one batch. Pending if there were none.
    fn take_in(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), NodeError>> {
        let (mut queue, mut has_news) = (self.queue.borrow_mut(), false);
        while let Poll::Ready(event) = self.log.poll_event(cx) {
            has_news = true;
            match event {
                Event::Committed(entry) if matches!(entry.kind, EntryKind::Normal | EntryKind::Lost) => {
                    let command = (entry.kind == EntryKind::Normal).then_some(&entry.command[..]);
                    let applied = queue.apply(command, entry.items.clone(), &mut self.outbox);
                    applied.map_err(|cause| NodeError::Unreadable(self.label.to_string(), cause))?;
                }
                Event::Leading => {
                    queue.lead(self.log.live(), self.log.last_batch());
                    self.is_leading = true;
                }
                Event::Lost(numbers) => queue.forget(&numbers),
                Event::Committed(_) | Event::Retry | Event::Following | Event::Restored => {}
            }
        }
        if !self.is_leading {
            return Poll::Pending;
        }
        while let Poll::Ready(letter) = self.inbox.poll_pop(cx) {
            has_news = true;
            match letter {
                ToQueue::Request(from, request) => queue.handle(from, request, &mut self.outbox),
                ToQueue::Deleted => self.is_deleted = true,
                ToQueue::Stop => {
                    queue.stop();
                    self.is_stopping = true;
                }
            }
        }
        self.are_settlements_overdue =
            self.settlement_timer.as_mut().is_some_and(|timer| Pin::new(timer).poll(cx).is_ready());
        if has_news || self.are_settlements_overdue { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    fn dispatch(&mut self) {
        let mut queue = self.queue.borrow_mut();
        self.log.set_has_readers(queue.has_readers());
        queue.dispatch(&LogShelf(&self.log), &mut self.outbox);
        if queue.is_doomed() && !std::mem::replace(&mut self.has_asked_for_deletion, true) {
            let change = Change::DeleteQueue { name: self.home.definition.name.clone(), id: self.home.definition.id };
            self.shard.tell_first_shard(Letter::Metadata {
                from: None,
                command: Command::Change { vhost: self.home.vhost.clone(), change },
            });
        }
    }

    /// Notices go out first, so that other shards work while this one copies the entry.
    fn next_proposal(&mut self) -> Option<queue::Proposal> {
        let mut queue = self.queue.borrow_mut();
        let is_overdue = self.are_settlements_overdue || self.is_stopping;
        let has_room = queue.has_unproposed_messages() && self.log.has_room();
        let proposal = queue.proposal(is_overdue, has_room, &mut self.outbox);
        let timer = self.settlement_timer.take();
        self.settlement_timer =
            queue.has_unlogged_releases().then(|| timer.unwrap_or_else(|| seam::sleep(SETTLEMENT_DELAY)));
        self.shard.post_notices(&mut self.outbox);
        proposal
    }
}
