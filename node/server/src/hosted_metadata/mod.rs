//! Running the metadata log, and making the node match it.

mod aftermath;
mod homes;
mod membership;
mod submissions;

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_channel::oneshot;
use leveret_broker::metadata::{Command, Effect, Metadata, SiteChange, Submission};
use leveret_broker::queue::Request;
use leveret_broker::{Code, Name, Refusal, Unreadable};
use leveret_engine::seam::channel::Inbox;
use leveret_engine::seam::{self, Instant, Sleep};
use leveret_engine::{EntryKind, Event, Group, GroupOptions, Label, Log, LogId, Proposal, Replication, Role, Store};

use crate::forming::Founding;
use crate::mesh::Message;
use crate::node::{FoundLog, Letter, NodeError, View};
use crate::shard::Shard;
use homes::{Homes, Letters};
pub use membership::metadata_goal;
pub use submissions::Asker;
use submissions::{Leader, Submissions};

pub const METADATA_LOG: LogId = LogId(0);
const BUSY_TICK: Duration = Duration::from_millis(20);
const IDLE_TICK: Duration = Duration::from_secs(5);
/// A change is answered once every node in reach shows it, or after this long. A node that is about to lead keeps
/// other nodes' commands for as long.
const SPREAD_PATIENCE: Duration = Duration::from_secs(1);

pub enum ToMetadata {
    /// With the user who asks for it.
    Submit(Asker, Box<Command>, Name),
    Forwarded(Bytes),
    Applied {
        node: u64,
        index: u64,
    },
    PeerUp(u64),
    PeerDown,
    /// A primary of this generation has been heard of.
    Superseded(u64),
}

/// The metadata as the rest of the first shard reaches it.
#[derive(Default)]
pub struct MetadataDesk {
    pub inbox: Inbox<ToMetadata>,
    pub group: OnceCell<Rc<Group>>,
}

impl Shard {
    /// `user` is empty if the node itself asks.
    pub async fn commit(self: &Rc<Self>, user: Name, command: Command) -> Result<(), Refusal> {
        let (asker, outcome) = oneshot::channel();
        self.tell_first_shard(Letter::Metadata {
            asker: Asker::Task(self.index, asker),
            command: Box::new(command),
            user,
        });
        outcome.await.unwrap_or_else(|_| Err(Code::InternalError.because("the node is stopping")))
    }
}

pub struct HostedMetadata {
    shard: Rc<Shard>,
    log: Log,
    group: Rc<Group>,
    /// Shared with the log's checkpoints.
    metadata: Rc<RefCell<Metadata>>,
    view: View,
    homes: Homes,
    has_changed: bool,
    submissions: Submissions,
    forwarded: VecDeque<(Instant, Bytes)>,
    /// What is to be said of the changes since the view was published.
    letters: Letters,
    /// Of users and vhosts, since then.
    deletions: Vec<Effect>,
    /// Letters that wait for the other nodes to reach an index.
    spreading: VecDeque<(u64, Instant, Letters)>,
    applied_elsewhere: BTreeMap<u64, u64>,
    membership: membership::Memory,
    /// It holds for this node from then on, whether or not the cluster can record it.
    superseded_by: u64,
    timer: Sleep,
}

fn unreadable(cause: Unreadable) -> NodeError {
    NodeError::Unreadable("the metadata".to_owned(), cause)
}

impl HostedMetadata {
    /// Publishes the metadata as far as this node knows it to be committed.
    pub fn open(
        shard: Rc<Shard>,
        store: Rc<Store>,
        founding: &Founding,
        found: Vec<FoundLog>,
    ) -> Result<Self, NodeError> {
        let options = GroupOptions {
            peers: shard.mesh.clone(),
            founders: membership::first_goal(founding),
            is_read_everywhere: true,
        };
        let label = Label { kind: "metadata".to_owned(), ..Label::default() };
        let log = Log::open(store, METADATA_LOG, label, Replication::Raft(options));
        let group = shard.metadata.group.get_or_init(|| log.group().expect("it is replicated").clone()).clone();
        let metadata = Rc::new(RefCell::new(Metadata::restore(&log.snapshot()).map_err(unreadable)?));
        let snapshotted = metadata.clone();
        log.take_snapshots_with(move || snapshotted.borrow().snapshot());
        let mut hosted = Self {
            homes: Homes::new(shard.node.clone(), found),
            shard,
            log,
            group,
            metadata,
            view: View::default(),
            has_changed: true,
            submissions: Submissions::default(),
            forwarded: VecDeque::new(),
            letters: Letters::new(),
            deletions: Vec::new(),
            spreading: VecDeque::new(),
            applied_elsewhere: BTreeMap::new(),
            membership: Default::default(),
            superseded_by: 0,
            timer: seam::sleep(Duration::ZERO),
        };
        hosted.homes.match_up(&hosted.metadata.borrow(), &mut hosted.letters);
        while let Some(event) = hosted.log.next_event() {
            hosted.note(event).map_err(unreadable)?;
        }
        hosted.announce_start(founding)?;
        hosted.publish();
        Ok(hosted)
    }

    pub async fn serve(mut self) -> Result<(), NodeError> {
        loop {
            poll_fn(|cx| self.take_in(cx)).await.map_err(unreadable)?;
            self.publish();
            for command in self.entries_to_propose() {
                self.log.propose(Proposal { command, ..Proposal::default() }).await;
            }
            let mut letters = self.submissions.refuse_overdue(&self.shard, &self.group.members().voters.concat());
            letters.extend(self.take_spread());
            letters.into_iter().for_each(|(shard, letter)| self.shard.send(shard, letter));
            self.shard.post();
            let is_idle = self.submissions.is_empty() && self.forwarded.is_empty() && self.spreading.is_empty();
            self.timer = seam::sleep(if is_idle { IDLE_TICK } else { BUSY_TICK });
            self.report_vanished();
        }
    }

    /// Each event is applied as it is taken, so that a checkpoint never finds the log ahead of the metadata.
    fn take_in(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Unreadable>> {
        let mut has_news = Pin::new(&mut self.timer).poll(cx).is_ready();
        while let Poll::Ready(event) = self.log.poll_event(cx) {
            has_news = true;
            self.note(event)?;
        }
        while let Poll::Ready(letter) = self.shard.metadata.inbox.poll_pop(cx) {
            has_news = true;
            match letter {
                ToMetadata::Submit(asker, command, user) => self.submissions.add(asker, *command, user),
                ToMetadata::Forwarded(entry) => {
                    self.forwarded.extend(Submission::decode(&entry).ok().map(|_| (seam::now(), entry)));
                }
                ToMetadata::Applied { node, index } => _ = self.applied_elsewhere.insert(node, index),
                ToMetadata::PeerUp(node) => {
                    self.shard.tell(node, Message::Applied(self.log.applied_index()));
                    self.group.look_around();
                }
                ToMetadata::Superseded(generation) if generation > self.superseded_by => {
                    (self.superseded_by, self.has_changed) = (generation, true);
                    self.submissions.add_own(Command::Site(SiteChange::Fence { generation }));
                }
                ToMetadata::PeerDown | ToMetadata::Superseded(_) => {}
            }
        }
        if has_news { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    fn note(&mut self, event: Event) -> Result<(), Unreadable> {
        match event {
            Event::Committed(entry) if entry.kind == EntryKind::Normal => {
                self.apply(Submission::decode(&entry.command)?)
            }
            Event::Restored => {
                *self.metadata.borrow_mut() = Metadata::restore(&self.log.snapshot())?;
                self.deletions.extend(self.metadata.borrow().deletions_since(&self.view.metadata));
                self.homes.match_up(&self.metadata.borrow(), &mut self.letters);
            }
            Event::Committed(_) => {}
            _ => return Ok(()),
        }
        self.has_changed = true;
        Ok(())
    }

    fn apply(&mut self, submission: Submission) {
        let (node, source, mut effects) = (self.shard.node.clone(), &submission.source, Vec::new());
        let own_serial =
            ((source.node, source.boot) == (node.identity().id, node.identity().boot)).then_some(source.serial);
        let (user, events) = (source.user.clone(), own_serial.map(|_| self.events_of(&submission.command)));
        let Some(outcome) = self.metadata.borrow_mut().submit(submission, &mut effects) else { return };
        if let Some(events) = events.filter(|_| outcome.is_ok()) {
            self.audit(user, events, &effects);
        }
        let mut asker = own_serial.map_or(Asker::Nobody, |serial| self.submissions.applied(serial));
        for effect in effects {
            match (effect, &asker) {
                (Effect::QueueCreated { vhost, definition }, &Asker::Channel(from)) => {
                    let (queue, local) = (definition.id, node.shard_of_connection(from.connection));
                    self.homes.settle(vhost, definition, Some(local), &mut self.letters);
                    // The queue itself answers, once it has a leader.
                    self.letters.push((local, Letter::OnBehalf { queue, from, request: Request::Count }));
                    asker = Asker::Nobody;
                }
                (Effect::QueueCreated { vhost, definition } | Effect::QueueChanged { vhost, definition }, _) => {
                    self.homes.settle(vhost, definition, None, &mut self.letters);
                }
                (Effect::QueueDeleted(queue), _) => self.homes.evict(queue, &mut self.letters),
                (deletion, _) => self.deletions.push(deletion),
            }
        }
        self.letters.extend(asker.tell(&self.shard, outcome));
    }

    /// The view goes out first: whoever hears of a change must find it there.
    fn publish(&mut self) {
        if !std::mem::take(&mut self.has_changed) {
            return;
        }
        let before = self.view.metadata.clone();
        self.view.metadata = self.metadata.borrow().clone();
        self.view.metadata.fence(self.superseded_by);
        (self.view.version, self.view.homes) = (self.view.version + 1, self.homes.all.clone());
        let have_peers_changed = self.update_peers();
        self.shard.node.publish(self.view.clone());
        self.shard.links.metadata_changed.wake();
        std::mem::take(&mut self.deletions).iter().for_each(|deletion| self.expel_for(deletion));
        self.follow_role(before.site().role);
        self.follow_roster(before.roster(), have_peers_changed);
        if !self.view.peers.is_empty() {
            self.log.remember_progress();
        }
        let index = self.log.applied_index();
        self.shard.tell_peers(|| Message::Applied(index));
        if !self.letters.is_empty() {
            self.spreading.push_back((index, seam::now() + SPREAD_PATIENCE, std::mem::take(&mut self.letters)));
        }
    }

    fn take_spread(&mut self) -> Letters {
        let applied = |node: &u64| self.applied_elsewhere.get(node).copied().unwrap_or(0);
        let (everywhere, now) = (self.shard.mesh.nodes_up().iter().map(applied).min().unwrap_or(u64::MAX), seam::now());
        let mut letters = Letters::new();
        while let Some((_, _, due)) =
            self.spreading.pop_front_if(|(index, until, _)| *index <= everywhere || *until <= now)
        {
            letters.extend(due);
        }
        letters
    }

    /// Nothing is handed to a leader that may have lost its majority, so that a refusal can say that nothing changed.
    fn leader(&self) -> Option<Leader> {
        let standing = self.group.standing();
        let has_leader = match standing.role {
            Role::Leading => self.log.reign().is_some() && self.group.is_unchallenged(),
            role => role == Role::Following,
        };
        standing.vote.filter(|_| has_leader).map(|vote| (vote.term, vote.leader))
    }

    /// Sends this node's commands on if another node leads.
    fn entries_to_propose(&mut self) -> Vec<Bytes> {
        self.forwarded.retain(|(arrived_at, _)| seam::now() - *arrived_at < SPREAD_PATIENCE);
        if self.submissions.is_empty() && self.forwarded.is_empty() {
            return Vec::new();
        }
        let Some(leader @ (_, node)) = self.leader() else {
            self.group.seek_leader();
            return Vec::new();
        };
        let (own, has_stalled) = self.submissions.due(&self.shard, leader);
        if node == self.shard.me() {
            return own.into_iter().chain(self.forwarded.drain(..).map(|(_, entry)| entry)).collect();
        }
        own.into_iter().for_each(|entry| self.shard.tell(node, Message::Submit(entry)));
        if has_stalled {
            self.group.seek_leader();
        }
        Vec::new()
    }
}
