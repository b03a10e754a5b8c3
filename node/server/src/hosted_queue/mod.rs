//! Running one queue: its state machine on its log.

mod courier;
mod guests;
mod hosts;
mod leaving;
mod pace;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use leveret_broker::message::{Form, MessageBlock, Messages, Traits};
use leveret_broker::metadata::{Change, Command, QueueKind};
use leveret_broker::queue::{self, ChannelId, Notice, Outbox, Purpose, Queue, Request, Shelf, ToHost, Turn};
use leveret_broker::{Numbers, Refusal, Unreadable};
use leveret_engine::seam::channel::Inbox;
use leveret_engine::seam::{self, Instant, Sleep};
use leveret_engine::{Block, EntryKind, Event, Goal, GroupOptions, Label, Log, LogId, NewBlock, Proposal, Replication};

use crate::hosted_metadata::Asker;
use crate::mesh::Route;
use crate::node::{Home, Letter, NodeError};
use crate::shard::Shard;
pub use courier::sender_of;
use guests::{Guests, RollCall};
pub use hosts::Hosts;
use leaving::Leaving;
use pace::Pace;

/// Acks wait this long for an entry to ride along in, so that they never make a publish wait for a second sync.
const SETTLEMENT_DELAY: Duration = Duration::from_millis(10);
/// An auto-delete queue waits this long for consumers whose node went out of reach.
const ORPHAN_PATIENCE: Duration = Duration::from_secs(60);
/// A queue with more to do pauses this long, so that the shard gets round to its sockets and its disk.
const BREATHER: Duration = Duration::from_micros(100);
/// The wall clock may be set while a queue sleeps.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

pub enum ToQueue {
    /// From a channel of this node to a classic queue.
    Request(ChannelId, Request),
    Mail(Route, Purpose, ToHost),
    RouteClosed(Route),
    /// From a queue that it has sent messages on to.
    Forwarded(Notice),
    PeerDown,
    /// Its turn at the shard's delivery budget has come.
    MayDeliver,
    /// Its policies or the site's role may have changed, which must hold before whoever changed them hears so.
    Redefined,
    /// Its placement may have changed, or its replicas may differ.
    LookAround,
    /// Passes the lead to this node, or else to any that serves.
    HandOver(Option<u64>),
    /// Its group is about to be forced.
    Forced,
    NotDeleted(Refusal),
    Deleted,
    Stop,
}

struct LogShelf<'a>(&'a Log);

impl Shelf for LogShelf<'_> {
    fn block(&self, number: u64) -> Option<Messages> {
        let stored = self.0.block(number)?;
        let form = Form::of_encoding(stored.header.encoding).unwrap_or_default();
        let crc = (form == Form::Raw).then(|| self.0.crc_of(&stored)).flatten();
        let Block { header, payload } = stored;
        let traits = Traits { is_transient: header.transient, form };
        let block = MessageBlock { traits, count: header.count, bytes: payload };
        Some(Messages { first: header.first, time_ms: header.time_ms, block, crc })
    }

    fn has_room(&self) -> bool {
        self.0.has_room()
    }

    fn live(&self) -> Numbers {
        self.0.live()
    }
}

struct Host {
    shard: Rc<Shard>,
    home: Home,
    inbox: Rc<Inbox<ToQueue>>,
    log: Log,
    /// Shared with the log's checkpoints.
    queue: Rc<RefCell<Queue>>,
    outbox: Outbox,
    guests: Guests,
    /// For each entry in flight, when it was proposed if it has messages.
    proposed_at: VecDeque<Option<Instant>>,
    last_commit_us: Rc<Cell<u64>>,
    pace: Pace,
    pause_timer: Option<Sleep>,
    roll_call: Option<RollCall>,
    leaving: Option<Leaving>,
    settlement_timer: Option<Sleep>,
    orphan_timer: Option<Sleep>,
    /// With the wall-clock time that it stands for.
    next_turn: Option<(u64, Sleep)>,
    is_forwarding: bool,
    /// The last one that was logged, and when.
    last_trouble: Option<(&'static str, Instant)>,
    are_settlements_overdue: bool,
    was_forced: bool,
    is_stopping: bool,
    is_deleted: bool,
    has_asked_for_deletion: bool,
}

fn label_of(home: &Home) -> Label {
    Label {
        kind: home.definition.kind.to_string(),
        vhost: home.vhost.to_string(),
        name: home.definition.name.to_string(),
    }
}

fn has_rung(timer: Option<&mut Sleep>, cx: &mut Context<'_>) -> bool {
    timer.is_some_and(|timer| Pin::new(timer).poll(cx).is_ready())
}

impl Host {
    fn open(shard: Rc<Shard>, home: Home) -> Result<Self, NodeError> {
        let (store, definition) = (shard.stores.borrow()[&home.store].clone(), &home.definition);
        let replication = match definition.kind {
            QueueKind::Classic => Replication::Single,
            kind => Replication::Raft(GroupOptions {
                peers: shard.mesh.clone(),
                founders: Goal { voters: definition.placement.founders.clone(), learners: Vec::new() },
                is_read_everywhere: kind == QueueKind::Stream,
            }),
        };
        let log = Log::open(store, LogId(definition.id.0), label_of(&home), replication);
        if definition.kind == QueueKind::Stream {
            log.keep_history();
        }
        let queue = Queue::new(home.vhost.clone(), definition.clone(), &log.snapshot());
        let queue = Rc::new(RefCell::new(queue.map_err(|cause| unreadable(&home, cause))?));
        let snapshotted = queue.clone();
        log.take_snapshots_with(move || snapshotted.borrow().snapshot());
        let mut host = Self {
            shard,
            home,
            inbox: Rc::default(),
            log,
            queue,
            outbox: Outbox::new(),
            guests: Guests::default(),
            proposed_at: VecDeque::new(),
            last_commit_us: Rc::default(),
            pace: Pace::default(),
            pause_timer: None,
            roll_call: None,
            leaving: None,
            settlement_timer: None,
            orphan_timer: None,
            next_turn: None,
            is_forwarding: false,
            last_trouble: None,
            are_settlements_overdue: false,
            was_forced: false,
            is_stopping: false,
            is_deleted: false,
            has_asked_for_deletion: false,
        };
        let (budget, inbox) = (host.shard.delivery_budget.clone(), host.inbox.clone());
        host.queue.borrow_mut().deliver_within(budget, move || inbox.push(ToQueue::MayDeliver));
        host.follow();
        let mode = host.shard.view().metadata.site().role.mode();
        host.queue.borrow_mut().turn_to(mode, &LogShelf(&host.log), &mut host.outbox);
        host.follow_placement();
        Ok(host)
    }

    async fn serve(mut self) -> Result<(), NodeError> {
        loop {
            poll_fn(|cx| self.take_in(cx)).await?;
            if self.is_deleted {
                self.queue.borrow_mut().deleted(&mut self.outbox);
                self.dismiss(|_, _| true);
                self.note_forwarding(false);
                self.log.erase().await;
                return Ok(());
            }
            self.dispatch();
            while let Some(queue::Proposal { blocks, released, command, items, origins }) = self.next_proposal() {
                let proposed_at = (!blocks.is_empty()).then(seam::now);
                proposed_at.inspect(|now| self.pace.proposed(*now));
                self.proposed_at.push_back(proposed_at);
                let new_block = |block: MessageBlock| NewBlock {
                    encoding: block.traits.form.encoding(),
                    transient: block.traits.is_transient,
                    count: block.count,
                    payload: block.bytes,
                };
                let blocks = blocks.into_iter().map(new_block).collect();
                self.log.propose(Proposal { blocks, released, command, items, origins }).await;
                if self.queue.borrow().has_unproposed_messages() {
                    // Lets the entry reach the journal, which then knows whether it has room for more.
                    seam::yield_now().await;
                }
            }
            self.go_on_leaving();
            if self.is_stopping && self.leaving.is_none() {
                self.dismiss(|_, _| true);
                return Ok(());
            }
        }
    }

    /// Takes all the events and requests that there are, so that they make one batch. Pending if there were none.
    fn take_in(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), NodeError>> {
        let mut has_news = false;
        while let Poll::Ready(event) = self.log.poll_event(cx) {
            has_news = true;
            self.note(event).map_err(|cause| unreadable(&self.home, cause))?;
        }
        if self.log.group().is_none() && self.log.reign().is_none() {
            return Poll::Pending;
        }
        while let Poll::Ready(letter) = self.inbox.poll_pop(cx) {
            has_news = true;
            self.read(letter);
        }
        has_news |= self.keep_time(cx);
        if has_news { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    fn note(&mut self, event: Event) -> Result<(), Unreadable> {
        match event {
            Event::Committed(entry) if matches!(entry.kind, EntryKind::Normal | EntryKind::Lost) => {
                if let Some(at) = self.proposed_at.pop_front().flatten() {
                    let took = seam::now() - at;
                    self.shard.tally.borrow_mut().commits.record(took, 1);
                    self.last_commit_us.set(took.as_micros() as u64);
                    let is_next_in_flight = self.proposed_at.iter().any(Option::is_some);
                    self.pace.committed(took, is_next_in_flight || self.queue.borrow().has_unproposed_messages());
                }
                let command = (entry.kind == EntryKind::Normal).then_some(&entry.command[..]);
                self.queue.borrow_mut().apply(command, entry.items.clone(), &entry.released, &mut self.outbox)?;
            }
            Event::Leading => {
                self.queue.borrow_mut().lead(self.log.live(), self.log.last_batch());
                if std::mem::take(&mut self.was_forced) {
                    self.queue.borrow_mut().suspect_all();
                }
                self.log.group().and(self.log.reign()).into_iter().for_each(|reign| self.summon(reign));
            }
            Event::Following => {
                self.follow();
                self.seek_leader_if_needed();
            }
            Event::Restored => {
                self.queue.borrow_mut().restore(&self.log.snapshot())?;
                self.follow();
            }
            Event::Lost(numbers) => self.queue.borrow_mut().forget(&numbers),
            Event::Committed(_) | Event::Retry => {}
        }
        Ok(())
    }

    fn follow(&mut self) {
        self.proposed_at.clear();
        (self.roll_call, self.leaving, self.has_asked_for_deletion) = (None, None, false);
        self.dismiss(|_, _| true);
        self.queue.borrow_mut().follow(|| self.log.live(), self.log.last_batch());
    }

    fn read(&mut self, letter: ToQueue) {
        match letter {
            ToQueue::Request(from, request) => self.queue.borrow_mut().handle(from, request, &mut self.outbox),
            ToQueue::Mail(from, purpose, mail) => self.receive(from, purpose, mail),
            ToQueue::RouteClosed(closed) => self.dismiss(|route, _| route == closed),
            ToQueue::LookAround => {
                self.follow_placement();
                self.log.group().inspect(|group| group.look_around());
                self.seek_leader_if_needed();
            }
            ToQueue::Forwarded(notice) => self.queue.borrow_mut().forwarding_answered(notice),
            ToQueue::PeerDown if self.needs_leader() => self.shard.rounds.add(&self.shard, self.home.definition.id),
            ToQueue::PeerDown | ToQueue::MayDeliver => {}
            ToQueue::Redefined => self.follow_rules(),
            ToQueue::HandOver(heir) => self.begin_leaving(heir),
            ToQueue::Forced => self.was_forced = true,
            ToQueue::NotDeleted(refusal) => {
                self.has_asked_for_deletion = false;
                self.queue.borrow_mut().reprieve(&refusal, &mut self.outbox);
            }
            ToQueue::Deleted => self.is_deleted = true,
            ToQueue::Stop => {
                self.is_stopping = true;
                self.begin_leaving(None);
            }
        }
    }

    /// Returns whether a timer has rung.
    fn keep_time(&mut self, cx: &mut Context<'_>) -> bool {
        self.are_settlements_overdue = has_rung(self.settlement_timer.as_mut(), cx);
        let is_roll_call_over = has_rung(self.roll_call.as_mut().map(|roll_call| &mut roll_call.timer), cx);
        if is_roll_call_over {
            self.end_roll_call();
        }
        let is_abandoned = has_rung(self.orphan_timer.as_mut(), cx);
        if is_abandoned {
            self.orphan_timer = None;
            self.queue.borrow_mut().abandon();
        }
        let is_due = self.next_turn.take_if(|(_, timer)| has_rung(Some(timer), cx)).is_some();
        let is_pause_over = self.pause_timer.take_if(|timer| has_rung(Some(timer), cx)).is_some();
        let is_late = |leaving: &mut Leaving| leaving.timer.take_if(|timer| has_rung(Some(timer), cx)).is_some();
        self.leaving.as_mut().is_some_and(is_late)
            || is_due
            || is_pause_over
            || self.are_settlements_overdue
            || is_roll_call_over
            || is_abandoned
    }

    /// Entries that are not applied yet may bring work, and only a leader can tell whether they count.
    fn needs_leader(&self) -> bool {
        let has_work = || self.log.has_unapplied() || self.queue.borrow().needs_leader(self.log.first_live());
        self.log.group().is_some() && self.home.is_on(self.shard.me()) && !self.is_stopping && has_work()
    }

    fn seek_leader_if_needed(&self) {
        self.log.group().filter(|_| self.needs_leader()).inspect(|group| group.seek_leader());
    }

    fn follow_rules(&mut self) {
        if let Some(home) = self.shard.view().homes.get(&self.home.definition.id) {
            if home.definition.policies != self.home.definition.policies {
                self.queue.borrow_mut().redefine(home.definition.clone());
            }
            self.home = home.clone();
        }
    }

    fn follow_placement(&mut self) {
        self.follow_rules();
        if let Some(group) = self.log.group() {
            group.set_goal(Goal { voters: self.home.definition.placement.members.clone(), learners: Vec::new() });
        }
        if !self.home.is_on(self.shard.me()) {
            self.dismiss(|_, purpose| purpose == Purpose::Read);
        }
    }

    fn dispatch(&mut self) {
        let (shared, view, now_ms) = (self.queue.clone(), self.shard.view(), seam::wall_clock_ms());
        let mut queue = shared.borrow_mut();
        if self.log.reign().and(self.log.group()).is_some_and(|group| !group.is_unchallenged()) {
            queue.suspect_rival();
        }
        let vhost = view.metadata.vhost(&self.home.vhost).filter(|_| self.may_forward());
        let shelf = LogShelf(&self.log);
        queue.turn_to(view.metadata.site().role.mode(), &shelf, &mut self.outbox);
        let mut turn = Turn::new(&shelf, now_ms, vhost, self.shard.origin());
        queue.dispatch(&mut turn, &mut self.outbox);
        let Turn { next_turn_ms, forwarded, .. } = turn;
        self.log.set_has_readers(queue.reads_its_messages());
        self.forward(&view, forwarded);
        self.note_forwarding(queue.is_forwarding());
        queue.forwarding_trouble().into_iter().for_each(|trouble| self.warn_of(trouble));
        let timer = self.next_turn.take();
        self.next_turn = next_turn_ms.map(|time_ms| {
            let pause = Duration::from_millis(time_ms.saturating_sub(now_ms)).clamp(BREATHER, LONGEST_SLEEP);
            timer.filter(|(same_ms, _)| *same_ms == time_ms).unwrap_or_else(|| (time_ms, seam::sleep(pause)))
        });
        let timer = self.orphan_timer.take();
        self.orphan_timer = queue.awaits_consumers().then(|| timer.unwrap_or_else(|| seam::sleep(ORPHAN_PATIENCE)));
        if queue.is_doomed() && !std::mem::replace(&mut self.has_asked_for_deletion, true) {
            let (id, vhost) = (self.home.definition.id, self.home.vhost.clone());
            let change = Change::DeleteQueue { name: self.home.definition.name.clone(), id };
            let command = Box::new(Command::Change { vhost, change });
            let (asker, user) = (Asker::Queue(self.shard.index, id), queue.take_deleter());
            self.shard.tell_first_shard(Letter::Metadata { asker, command, user });
        }
    }

    fn has_followers(&self) -> bool {
        self.home.definition.placement.members.len() > 1
    }

    /// Notices go out first, so that other shards work while this one copies the entry.
    fn next_proposal(&mut self) -> Option<queue::Proposal> {
        let mut queue = self.queue.borrow_mut();
        let is_overdue = self.are_settlements_overdue || self.leaving.is_some();
        let may_pause =
            self.leaving.is_none() && !self.is_stopping && self.has_followers() && queue.has_little_to_propose();
        let (pause, timer) = (may_pause.then(|| self.pace.pause(seam::now())).flatten(), self.pause_timer.take());
        self.pause_timer = pause
            .map(|until| timer.filter(|timer| timer.deadline() == until).unwrap_or_else(|| seam::sleep_until(until)));
        let has_room = pause.is_none() && queue.has_unproposed_messages() && self.log.has_room();
        let proposal = self.log.reign().and_then(|_| queue.proposal(is_overdue, has_room, &mut self.outbox));
        let timer = self.settlement_timer.take();
        self.settlement_timer = (queue.has_unlogged_releases() && self.log.reign().is_some())
            .then(|| timer.unwrap_or_else(|| seam::sleep(SETTLEMENT_DELAY)));
        drop(queue);
        self.post_notices();
        proposal
    }
}

fn unreadable(home: &Home, cause: Unreadable) -> NodeError {
    NodeError::Unreadable(label_of(home).to_string(), cause)
}
