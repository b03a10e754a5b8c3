//! Running the metadata log, and making the node's queues match it.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use leveret_broker::metadata::{Command, Effect, Metadata, Outcome, PasswordHash, QueueId, User};
use leveret_broker::queue::{Answer, ChannelId, Notice, Request};
use leveret_broker::{Refusal, Unreadable};
use leveret_engine::{EntryKind, Event, GroupOptions, Label, Log, LogId, Proposal, Replication, Store, seam};

use crate::FirstStart;
use crate::node::{FoundLog, Home, Letter, NodeError, View};
use crate::shard::Shard;

const METADATA_LOG: LogId = LogId(0);
/// A queue lives on the shard of the connection that declared it, which saves a hop for every message, unless that
/// shard already has this many more queues than another.
const MAX_IMBALANCE: usize = 2;

pub struct HostedMetadata {
    shard: Rc<Shard>,
    log: Log,
    /// Shared with the log's checkpoints.
    metadata: Rc<RefCell<Metadata>>,
    view: View,
    /// Who proposed each command that is not yet committed.
    proposers: VecDeque<Option<ChannelId>>,
    /// Exclusive queues are not counted.
    queues_per_shard: Vec<usize>,
}

type Applied = (Result<Outcome, Refusal>, Vec<Effect>);

fn unreadable(cause: Unreadable) -> NodeError {
    NodeError::Unreadable("the metadata".to_owned(), cause)
}

impl HostedMetadata {
    /// Returns once the metadata is as it was before the restart.
    pub async fn open(shard: Rc<Shard>, store: Rc<Store>) -> Result<Self, NodeError> {
        let alone = GroupOptions::alone(store.raft_id());
        let log = Log::open(
            store,
            METADATA_LOG,
            Label { kind: "metadata".to_owned(), ..Label::default() },
            Replication::Raft(alone),
        );
        let metadata = Rc::new(RefCell::new(Metadata::restore(&log.snapshot()).map_err(unreadable)?));
        let snapshotted = metadata.clone();
        log.take_snapshots_with(move || snapshotted.borrow().snapshot());
        let queues_per_shard = vec![0; shard.node.shards()];
        let mut hosted =
            Self { shard, log, metadata, view: View::default(), proposers: VecDeque::new(), queues_per_shard };
        loop {
            match hosted.log.event().await {
                Event::Leading => return Ok(hosted),
                event => _ = hosted.apply(event)?,
            }
        }
    }

    fn apply(&self, event: Event) -> Result<Option<Applied>, NodeError> {
        match event {
            Event::Committed(entry) if entry.kind == EntryKind::Normal => {
                let (command, mut effects) = (Command::decode(&entry.command).map_err(unreadable)?, Vec::new());
                let outcome = self.metadata.borrow_mut().apply(command, &mut effects);
                Ok(Some((outcome, effects)))
            }
            _ => Ok(None),
        }
    }

    async fn propose(&mut self, command: Command) {
        self.log.propose(Proposal { command: command.encode(), ..Proposal::default() }).await;
    }

    async fn commit(&mut self, command: Command) -> Result<(), NodeError> {
        self.propose(command).await;
        loop {
            let event = self.log.event().await;
            if self.apply(event)?.is_some() {
                return Ok(());
            }
        }
    }

    /// Drops what does not outlive a restart, gives every queue a home, and erases the logs of deleted queues.
    pub async fn reconcile(&mut self, found: Vec<FoundLog>) -> Result<(), NodeError> {
        if !self.metadata.borrow().is_founded() {
            let FirstStart { vhost, user, password, tags, hashing } = self.shard.node.settings.first_start.clone();
            let password = PasswordHash::new(hashing, (seam::random() as u32).to_le_bytes(), password.as_bytes());
            self.commit(Command::Found { vhost: vhost.into(), user: User { name: user.into(), password, tags } })
                .await?;
        }
        let unknown = found.iter().map(|log| log.id).filter(|id| !self.metadata.borrow().has_issued(*id)).collect();
        self.commit(Command::Restarted { unknown_logs: unknown }).await?;

        let mut found: BTreeMap<QueueId, FoundLog> = found.into_iter().map(|log| (log.id, log)).collect();
        let (metadata, mut letters) = (self.metadata.borrow().clone(), Vec::new());
        for (vhost, definition) in
            metadata.vhosts().flat_map(|vhost| vhost.queues().map(|queue| (vhost.name.clone(), queue.clone())))
        {
            let log = found.remove(&definition.id);
            let store = log.as_ref().map_or_else(|| self.least_loaded_shard(), |log| log.store);
            letters.extend(log.filter(|log| log.needs_owner).map(|log| (store, Letter::Wake(log.id))));
            self.settle(Home { store, vhost, definition });
        }
        for FoundLog { id, store, .. } in found.into_values() {
            if metadata.is_set_aside(id) {
                tracing::warn!("store {store} holds log {}, which the metadata never knew; it is left as it is", id.0);
            } else {
                letters.push((store, Letter::Erase { store, queue: id }));
            }
        }
        self.publish_view();
        letters.into_iter().for_each(|(store, letter)| self.shard.send(self.shard.node.shard_of_store(store), letter));
        self.shard.post();
        Ok(())
    }

    pub async fn serve(mut self) -> Result<(), NodeError> {
        loop {
            let (mut events, mut commands) = (Vec::new(), Vec::new());
            // Each event is applied as it is taken, so that a checkpoint never finds the log ahead of the metadata.
            poll_fn(|cx| {
                while let Poll::Ready(event) = self.log.poll_event(cx) {
                    events.extend(self.apply(event)?);
                }
                while let Poll::Ready(command) = self.shard.metadata_commands.poll_pop(cx) {
                    commands.push(command);
                }
                if events.is_empty() && commands.is_empty() {
                    Poll::Pending
                } else {
                    Poll::Ready(Ok::<(), NodeError>(()))
                }
            })
            .await?;
            self.announce(events);
            for (from, command) in commands {
                self.proposers.push_back(from);
                self.propose(command).await;
            }
        }
    }

    /// The view goes out first: whoever hears of a change must find it there.
    fn announce(&mut self, changes: Vec<Applied>) {
        if changes.is_empty() {
            return;
        }
        let (node, mut letters) = (self.shard.node.clone(), Vec::new());
        for (outcome, effects) in changes {
            let mut proposer = self.proposers.pop_front().flatten();
            for effect in effects {
                match effect {
                    Effect::QueueCreated { vhost, definition } => {
                        let local = proposer.map(|proposer| node.shard_of_connection(proposer.connection));
                        let (queue, shard) = (definition.id, self.choose_shard(local, definition.owner.is_some()));
                        self.settle(Home { store: shard, vhost, definition });
                        // The queue itself answers, once its log has had its first commit.
                        letters.extend(
                            proposer.take().map(|from| (shard, Letter::Queue { queue, from, request: Request::Count })),
                        );
                    }
                    Effect::QueueDeleted(queue) => {
                        letters.extend(
                            self.evict(queue).map(|store| (node.shard_of_store(store), Letter::Erase { store, queue })),
                        );
                    }
                }
            }
            let notice = Notice::Answer(outcome.map_or_else(Answer::Refused, Answer::Changed));
            letters
                .extend(proposer.map(|to| (node.shard_of_connection(to.connection), Letter::Channel { to, notice })));
        }
        self.publish_view();
        letters.into_iter().for_each(|(shard, letter)| self.shard.send(shard, letter));
        self.shard.post();
    }

    fn publish_view(&mut self) {
        self.view.version += 1;
        self.view.metadata = self.metadata.borrow().clone();
        self.shard.node.publish(self.view.clone());
    }

    fn least_loaded_shard(&self) -> usize {
        (0..self.queues_per_shard.len()).min_by_key(|shard| self.queues_per_shard[*shard]).unwrap_or_default()
    }

    fn choose_shard(&self, local: Option<usize>, is_exclusive: bool) -> usize {
        let least = self.least_loaded_shard();
        let has_room = |local: &usize| self.queues_per_shard[*local] < self.queues_per_shard[least] + MAX_IMBALANCE;
        local.filter(|local| is_exclusive || has_room(local)).unwrap_or(least)
    }

    fn settle(&mut self, home: Home) {
        self.queues_per_shard[self.shard.node.shard_of_store(home.store)] +=
            usize::from(home.definition.owner.is_none());
        self.view.homes.insert_mut(home.definition.id, home);
    }

    /// Returns the store that the queue lived in.
    fn evict(&mut self, queue: QueueId) -> Option<usize> {
        let home = self.view.homes.get(&queue)?.clone();
        self.queues_per_shard[self.shard.node.shard_of_store(home.store)] -=
            usize::from(home.definition.owner.is_none());
        self.view.homes.remove_mut(&queue);
        Some(home.store)
    }
}
