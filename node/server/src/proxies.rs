//! A shard's proxies: finding the node that serves each queue, and deciding how long to wait for one.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use leveret_broker::metadata::{QueueId, QueueKind};
use leveret_broker::queue::{Answer, ChannelId, Notice, Outbox, Proxy, Purpose, Request, Sender, ToHost, ToProxy};
use leveret_broker::{Code, Resource};
use leveret_engine::peer::Wire;
use leveret_engine::seam::{self, Instant};

use crate::mesh::Message;
use crate::node::{Home, View};
use crate::shard::Shard;

const TICK: Duration = Duration::from_millis(100);
const SEEK_AGAIN_AFTER: Duration = Duration::from_millis(400);
/// A leader that has answered nothing for this long may have been replaced.
const STALL: Duration = Duration::from_secs(1);
/// A classic queue's node may be out of reach this long before its clients hear of it. So may a majority before
/// cancels and closes stop waiting for it.
const GRACE: Duration = Duration::from_secs(5);
/// Then whatever a client waits for is refused, confirms from a replicated queue aside.
const PATIENCE: Duration = Duration::from_secs(30);

type Key = (QueueId, Purpose);

#[derive(Clone, Copy, PartialEq, Eq)]
struct Host {
    node: u64,
    reign: u64,
}

struct Visitor {
    proxy: Proxy,
    kind: QueueKind,
    last_host: Option<Host>,
    /// The serial of the visit to `last_host`, while it lasts.
    visit: Option<u64>,
    sought_at: Option<Instant>,
    /// When the queue last owed it nothing or gave it something; and the same for asks alone.
    served_at: Instant,
    answered_at: Instant,
}

/// What is to be sent once the proxies are no longer borrowed, since a node answers itself at once.
#[derive(Default)]
struct Post {
    to_host: Vec<ToHost>,
    to_nodes: Vec<(u64, ToHost)>,
    to_channels: Outbox,
}

#[derive(Default)]
pub struct Proxies {
    all: RefCell<BTreeMap<Key, Visitor>>,
    awaiting_room: RefCell<BTreeSet<(Key, u64)>>,
    is_ticking: Cell<bool>,
}

impl Proxies {
    pub fn request(&self, shard: &Rc<Shard>, home: &Home, from: ChannelId, request: Request) {
        let (queue, kind, now) = (home.definition.id, home.definition.kind, seam::now());
        let key =
            (queue, if kind == QueueKind::Stream && request.is_for_reading() { Purpose::Read } else { Purpose::Lead });
        self.all.borrow_mut().entry(key).or_insert_with(|| Visitor {
            proxy: Proxy::new(queue, kind),
            kind,
            last_host: None,
            visit: None,
            sought_at: None,
            served_at: now,
            answered_at: now,
        });
        self.with(shard, key, |visitor, post| {
            visitor.served_at = if visitor.proxy.is_waiting() { visitor.served_at } else { now };
            visitor.answered_at = if visitor.proxy.has_asks() { visitor.answered_at } else { now };
            visitor.proxy.request(from, request, shard.mesh.next_serial(), &mut post.to_host);
        });
    }

    pub fn receive(&self, shard: &Rc<Shard>, node: u64, key: Key, mail: ToProxy) {
        self.with(shard, key, |visitor, post| match mail {
            ToProxy::Here { reign } => visitor.found(shard, Host { node, reign }, post),
            ToProxy::Notice(visit, to, notice) if visitor.visit == Some(visit) => {
                if matches!(notice, Notice::Stored(_) | Notice::Full(..) | Notice::Settled | Notice::Answer(_)) {
                    visitor.served_at = seam::now();
                }
                if matches!(notice, Notice::Answer(_)) {
                    visitor.answered_at = visitor.served_at;
                }
                visitor.proxy.notify(to, notice, &mut post.to_channels, &mut post.to_host);
            }
            ToProxy::Dismissed(visit) if visitor.visit == Some(visit) => visitor.lose_host(),
            ToProxy::Notice(..) | ToProxy::Dismissed(_) => {}
        });
    }

    pub fn summoned(&self, shard: &Rc<Shard>, node: u64, queue: QueueId, reign: u64) {
        self.receive(shard, node, (queue, Purpose::Lead), ToProxy::Here { reign });
        let mail = ToHost::Present { reign, shard: shard.index as u32, shards: shard.node.shards() as u32 };
        shard.tell(node, Message::ToHost { queue, purpose: Purpose::Lead, mail });
    }

    /// The queues whose leaders are being sought.
    pub fn leaderless(&self) -> BTreeSet<QueueId> {
        let all = self.all.borrow();
        let sought = all.iter().take_while(|_| self.is_ticking.get()).filter(|(_, visitor)| visitor.visit.is_none());
        sought.filter(|((_, purpose), _)| *purpose == Purpose::Lead).map(|((queue, _), _)| *queue).collect()
    }

    pub fn peer_up(&self, shard: &Rc<Shard>) {
        self.with_each(shard, |visitor| visitor.visit.is_none(), |visitor| visitor.sought_at = None);
    }

    pub fn peer_down(&self, shard: &Rc<Shard>, node: u64) {
        let is_there =
            |visitor: &Visitor| visitor.visit.is_some() && visitor.last_host.is_some_and(|host| host.node == node);
        self.with_each(shard, is_there, Visitor::lose_host);
    }

    /// Those that wait for something go first. Returns whether there were any.
    fn with_each(&self, shard: &Rc<Shard>, concerns: impl Fn(&Visitor) -> bool, change: impl Fn(&mut Visitor)) -> bool {
        let mut keys: Vec<(bool, Key)> = Vec::new();
        keys.extend(
            self.all
                .borrow()
                .iter()
                .filter(|(_, visitor)| concerns(visitor))
                .map(|(key, visitor)| (!visitor.proxy.is_waiting(), *key)),
        );
        keys.sort_unstable();
        keys.iter().for_each(|(_, key)| self.with(shard, *key, |visitor, _| change(visitor)));
        !keys.is_empty()
    }

    fn with(&self, shard: &Rc<Shard>, key: Key, change: impl FnOnce(&mut Visitor, &mut Post)) {
        let (mut all, mut post) = (self.all.borrow_mut(), Post::default());
        let Some(visitor) = all.get_mut(&key) else { return };
        change(visitor, &mut post);
        if visitor.visit.is_none()
            || visitor.proxy.is_waiting() && seam::now() - visitor.served_at.min(visitor.asked_at()) >= STALL
        {
            visitor.look_after(shard, &shard.view(), key, &mut post);
        }
        let (host, needs_watching) = (visitor.visit.and(visitor.last_host), visitor.needs_watching());
        if host.is_none() && visitor.proxy.is_idle() {
            all.remove(&key);
        }
        drop(all);

        let to_host = post.to_host.into_iter().filter_map(|mail| Some((host?.node, mail)));
        for (node, mail) in to_host.chain(post.to_nodes) {
            shard.tell(node, Message::ToHost { queue: key.0, purpose: key.1, mail });
        }
        host.into_iter().for_each(|host| self.send_publishes(shard, key, host.node));
        post.to_channels.into_iter().for_each(|(to, notice)| shard.send_to_channel(to, notice));
        if needs_watching && !self.is_ticking.replace(true) {
            seam::spawn(tick(shard.clone()));
        }
    }

    fn send_publishes(&self, shard: &Rc<Shard>, key: Key, node: u64) {
        let is_there =
            |visitor: &&mut Visitor| visitor.visit.and(visitor.last_host).is_some_and(|host| host.node == node);
        loop {
            let mut all = self.all.borrow_mut();
            let Some(visitor) = all.get_mut(&key).filter(is_there).filter(|visitor| visitor.proxy.has_unsent()) else {
                return;
            };
            if let Some(wire) = shard.mesh.wire_to(node).filter(|wire| !wire.has_room()) {
                return self.await_room(shard, key, node, wire);
            }
            let mail = visitor.proxy.next_publish();
            drop(all);
            mail.into_iter().for_each(|mail| shard.tell(node, Message::ToHost { queue: key.0, purpose: key.1, mail }));
        }
    }

    fn await_room(&self, shard: &Rc<Shard>, key: Key, node: u64, wire: Rc<Wire>) {
        if self.awaiting_room.borrow_mut().insert((key, node)) {
            let shard = shard.clone();
            seam::spawn(async move {
                wire.room().await;
                shard.proxies.awaiting_room.borrow_mut().remove(&(key, node));
                shard.proxies.send_publishes(&shard, key, node);
            });
        }
    }
}

async fn tick(shard: Rc<Shard>) {
    loop {
        seam::sleep(TICK).await;
        if !shard.proxies.with_each(&shard, Visitor::needs_watching, |_| {}) {
            return shard.proxies.is_ticking.set(false);
        }
        shard.post();
    }
}

impl Visitor {
    fn needs_watching(&self) -> bool {
        self.visit.is_none() || self.proxy.is_waiting()
    }

    fn asked_at(&self) -> Instant {
        if self.proxy.has_asks() { self.answered_at } else { seam::now() }
    }

    fn lose_host(&mut self) {
        (self.visit, self.sought_at, self.served_at) = (None, None, seam::now());
    }

    fn end_visit(&mut self, post: &mut Post) {
        post.to_nodes.extend(self.visit.take().and(self.last_host).map(|host| (host.node, ToHost::End)));
    }

    fn found(&mut self, shard: &Shard, host: Host, post: &mut Post) {
        let is_no_better = self.visit.and(self.last_host).is_some_and(|last| last.reign >= host.reign);
        if is_no_better || !shard.can_reach(host.node) {
            return;
        }
        // A new visit to the same node replaces the old one there.
        if self.last_host.is_some_and(|last| last.node != host.node) {
            self.end_visit(post);
        }
        if self.last_host.replace(host).is_some_and(|last| last != host) && self.kind == QueueKind::Classic {
            self.proxy.sever(&mut post.to_channels);
        }
        let (identity, serial) = (shard.node.identity(), shard.mesh.next_serial());
        let sender = Sender { node: identity.id, shard: shard.index as u32, boot: identity.boot };
        self.proxy.begin(sender, serial, &mut post.to_host);
        (self.visit, self.served_at) = (Some(serial), seam::now());
    }

    /// It has no host, or one that has been silent for long.
    fn look_after(&mut self, shard: &Shard, view: &View, (queue, purpose): Key, post: &mut Post) {
        let Some(home) = view.homes.get(&queue) else {
            // A host has its last word first, for it knows what was deleted.
            if self.visit.is_none() || seam::now() - self.served_at >= GRACE {
                self.end_visit(post);
                self.proxy.deleted(&mut post.to_channels);
            }
            return;
        };
        self.limit_waiting(shard, view, home, post);
        if self.visit.is_none() {
            self.proxy.end_recalls(&mut post.to_channels);
        }
        let now = seam::now();
        if self.proxy.is_idle() || self.sought_at.is_some_and(|sought_at| now - sought_at < SEEK_AGAIN_AFTER) {
            return;
        }
        let members = &home.definition.placement.members;
        let nodes = match self.sought_at.replace(now) {
            _ if purpose == Purpose::Read && members.contains(&shard.me()) => vec![shard.me()],
            // The leader may be a node that is about to be taken off the queue.
            Some(_) if self.kind != QueueKind::Classic => view.metadata.roster().ids().collect(),
            _ => members.clone(),
        };
        post.to_nodes.extend(nodes.into_iter().map(|node| (node, ToHost::Seek)));
    }

    fn limit_waiting(&mut self, shard: &Shard, view: &View, home: &Home, post: &mut Post) {
        let (members, now) = (&home.definition.placement.members, seam::now());
        let resource = Resource::queue(&home.vhost, &home.definition.name);
        if self.kind == QueueKind::Classic {
            let node = members.first().copied().unwrap_or_default();
            if self.visit.is_none() && (shard.mesh.down_for(node) >= GRACE || now - self.served_at >= PATIENCE) {
                let node = view.metadata.roster().name_of(node);
                let refusal =
                    Code::NotFound.because(format!("home node '{node}' of {resource} is down or inaccessible"));
                self.proxy.give_up(refusal, &mut post.to_channels);
            }
        } else if self.visit.is_none() || !shard.can_reach_majority(members) {
            let waited = now - self.asked_at();
            if waited >= PATIENCE || waited >= GRACE && self.proxy.has_asks_to_leave() {
                let reason = format!("{resource} has no leader that a majority of its replicas can reach");
                let refusal = (waited >= PATIENCE).then(|| Answer::Refused(Code::InternalError.because(reason)));
                self.end_visit(post);
                self.proxy.end_asks(refusal, &mut post.to_channels);
            }
        }
    }
}
