//! One shard's state, and the delivery of letters within it and to the others.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use leveret_broker::Name;
use leveret_broker::metadata::{Duty, Origin, QueueId, QueueKind};
use leveret_broker::queue::{ChannelId, DeliveryBudget, Notice, Request};
use leveret_engine::seam::Instant;
use leveret_engine::{Store, seam};

use crate::alarms::Alarms;
use crate::caller::Callers;
use crate::connection::{self, SHUTDOWN, Served, ToConnection};
use crate::events::Events;
use crate::hosted_metadata::{MetadataDesk, ToMetadata};
use crate::hosted_queue::{self, Hosts, ToQueue};
use crate::inspection::Selector;
use crate::intake::Intake;
use crate::links::Links;
use crate::mesh::{self, Mesh};
use crate::node::{FIRST_SHARD, Letter, Node, NodeError, View};
use crate::progress::Progress;
use crate::proxies::Proxies;
use crate::replies::Requesters;
use crate::rounds::Rounds;
use crate::standby::Sites;
use crate::tally::Tally;

pub struct Shard {
    pub node: Arc<Node>,
    pub index: usize,
    pub progress: Progress,
    pub alarms: Alarms,
    pub mesh: Rc<Mesh>,
    pub stores: RefCell<BTreeMap<usize, Rc<Store>>>,
    pub hosts: Hosts,
    pub delivery_budget: Rc<DeliveryBudget>,
    pub proxies: Proxies,
    pub rounds: Rounds,
    pub requesters: Requesters,
    pub connections: RefCell<BTreeMap<u64, Served>>,
    pub intake: Rc<Intake>,
    pub callers: Callers,
    pub events: Events,
    pub links: Links,
    pub sites: Sites,
    /// Until it has a cluster: the nodes that it has discovered, if all have answered.
    pub founders_in_sight: RefCell<Vec<String>>,
    pub tally: RefCell<Tally>,
    pub started_at: Instant,
    pub metadata: MetadataDesk,
    /// Every connection reads into this, and keeps only what it cannot use at once.
    pub read_buffer: RefCell<Vec<u8>>,
    view: RefCell<Rc<View>>,
    unposted: RefCell<BTreeMap<usize, Vec<Letter>>>,
    has_unposted: Cell<bool>,
}

impl Shard {
    pub fn new(node: Arc<Node>, index: usize) -> Rc<Self> {
        Rc::new(Self {
            delivery_budget: DeliveryBudget::new(node.settings.budget_bytes(4, node.shards())),
            intake: Intake::new(node.settings.budget_bytes(8, node.shards()), node.amqp.max_message_bytes),
            node,
            index,
            progress: Progress::default(),
            alarms: Alarms::default(),
            mesh: Rc::default(),
            stores: RefCell::default(),
            hosts: Hosts::default(),
            proxies: Proxies::default(),
            rounds: Rounds::default(),
            requesters: Requesters::default(),
            connections: RefCell::default(),
            callers: Callers::default(),
            events: Events::default(),
            links: Links::default(),
            sites: Sites::default(),
            founders_in_sight: RefCell::default(),
            tally: RefCell::default(),
            started_at: seam::now(),
            metadata: MetadataDesk::default(),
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

    /// For meters.
    pub fn clock_ms(&self) -> u64 {
        seam::now().0.as_millis() as u64
    }

    /// For one that no listener has accepted.
    pub fn spare_connection_id(&self) -> u64 {
        (seam::random() >> 16) * self.node.shards() as u64 + self.index as u64
    }

    pub fn origin(&self) -> Origin {
        Origin { node: self.me(), random: seam::random }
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
            Some(home) if home.definition.kind == QueueKind::Classic && home.is_on(self.me()) => {
                self.send(self.node.shard_of_store(home.store), Letter::Queue { queue, from, request });
            }
            Some(home) => self.proxies.request(self, home, from, request),
            None => self.answer_for_deleted_queue(from, request),
        }
    }

    fn answer_for_deleted_queue(self: &Rc<Self>, from: ChannelId, request: Request) {
        request.answer_if_gone().into_iter().for_each(|notice| self.send_to_channel(from, notice));
    }

    pub fn send_to_channel(self: &Rc<Self>, to: ChannelId, notice: Notice) {
        self.send(self.node.shard_of_connection(to.connection), Letter::Channel { to, notice });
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
        match letter {
            Letter::Queue { queue, from, request } => match self.hosts.inbox(self, queue) {
                Some(inbox) => inbox.push(ToQueue::Request(from, request)),
                None if self.progress.should_stop_queues.get() => {}
                None => self.answer_for_deleted_queue(from, request),
            },
            Letter::OnBehalf { queue, from, request } => self.send_to_queue(&self.view(), queue, from, request),
            Letter::Channel { to, notice } => {
                if let Some(queue) = hosted_queue::sender_of(to, self.node.shards()) {
                    self.hosts.tell(queue, ToQueue::Forwarded(notice));
                } else if let Some(served) = self.connections.borrow().get(&to.connection) {
                    served.inbox.push(ToConnection::Notice(to, notice));
                } else if let Some(inbox) = self.callers.borrow().get(&to.connection) {
                    inbox.push(notice);
                }
            }
            Letter::Metadata { asker, command, user } => {
                self.metadata.inbox.push(ToMetadata::Submit(asker, command, user))
            }
            Letter::Committed(asker, outcome) => drop(asker.send(outcome)),
            Letter::NotDeleted(queue, refusal) => self.hosts.tell(queue, ToQueue::NotDeleted(refusal)),
            Letter::Message(from, message) => self.act_on(from, message),
            Letter::Answer(route, message) => self.answer(route, message),
            Letter::Peer { hello, socket } => seam::spawn(mesh::serve_peer(self.clone(), *hello, socket)),
            Letter::RouteClosed(route) => {
                self.hosts.route_closed(route);
                self.alarms.heard(route, None);
            }
            Letter::PeersChanged => mesh::follow_roster(self),
            Letter::Drain(is_drained) => {
                self.progress.is_off_duty.set(is_drained);
                self.follow_duty();
            }
            Letter::Pause(is_paused) => self.pause(is_paused),
            Letter::Task(task) => task(self.clone()),
            Letter::Connection { id, socket, arrival, doorway } => {
                connection::start(self.clone(), id, socket, *arrival, doorway);
            }
            Letter::Verified(id, verdict) => {
                if let Some(served) = self.connections.borrow().get(&id) {
                    served.inbox.push(ToConnection::Verified(verdict));
                }
            }
            Letter::Expel(selector, reason) => self.expel(&selector, reason),
            Letter::Wake(queue) => {
                self.hosts.tell(queue, ToQueue::Redefined);
                self.rounds.add(self, queue);
            }
            Letter::Erase { store, queue } => self.hosts.erase(self, store, queue),
            Letter::Alarm(alarm) => {
                self.alarms.in_force.set(alarm);
                self.connections.borrow().values().for_each(|served| served.inbox.push(ToConnection::AlarmChanged));
            }
            Letter::Tidy => {
                let view = self.view();
                self.tally.borrow_mut().tidy(&view.metadata, view.version);
                (self.node.settings.release_memory)(false);
                if self.intake.take_contention() {
                    self.connections.borrow().values().for_each(Served::review);
                }
            }
            Letter::Step(step) => self.progress.take(step),
        }
    }

    pub fn expel(&self, selector: &Selector, reason: Name) {
        let connections = self.connections.borrow();
        let chosen = connections.values().filter(|served| selector.takes(&served.connection.borrow().session));
        chosen.for_each(|served| served.close(reason.clone()));
    }

    pub fn pause(&self, is_paused: bool) {
        self.progress.is_paused.set(is_paused);
        self.follow_duty();
    }

    fn follow_duty(&self) {
        let is_drained = self.progress.is_drained();
        self.mesh.is_reluctant.set(is_drained || self.progress.should_close_connections.get());
        if is_drained {
            // Links stop by themselves, once what they hold is confirmed.
            self.expel(&Selector { only_sockets: true, ..Selector::default() }, SHUTDOWN.into());
            self.hosts.tell_all(|| ToQueue::HandOver(None));
            self.hand_metadata_over();
        }
    }

    /// Returns whether this shard led the metadata, and has found an heir.
    pub fn hand_metadata_over(&self) -> bool {
        self.metadata
            .group
            .get()
            .is_some_and(|group| group.hand_over(self.heirs_among(group.members().voters.concat(), 0)))
    }

    /// The other nodes that could take a lead over, in an order that differs with `turn`.
    pub fn heirs_among(&self, mut nodes: Vec<u64>, turn: u64) -> Vec<u64> {
        let view = self.view();
        let serves = |node: u64| view.metadata.roster().member(node).is_some_and(|member| member.duty == Duty::Serving);
        nodes.retain(|node| *node != self.me() && self.can_reach(*node) && serves(*node));
        let first = turn as usize % nodes.len().max(1);
        nodes.rotate_left(first);
        nodes
    }
}
