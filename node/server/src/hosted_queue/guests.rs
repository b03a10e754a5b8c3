//! The proxies that visit a queue, and the roll call that a new leader holds among them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use leveret_broker::metadata::QueueKind;
use leveret_broker::queue::{ChannelId, DIRECT, Holdings, Purpose, Sender, ToHost, ToProxy};
use leveret_engine::seam::{self, Sleep};

use super::Host;
use crate::mesh::{Message, Route};

/// Longer than it takes to find a frozen node down.
const ROLL_CALL_TIMEOUT: Duration = Duration::from_millis(1500);

pub struct Guest {
    route: Route,
    purpose: Purpose,
    sender: Sender,
    serial: u64,
}

#[derive(Default)]
pub struct Guests {
    by_visit: BTreeMap<u32, Guest>,
    /// Several shards of a node may share one of this node, but never a wire.
    by_route: BTreeMap<(Route, Purpose), u32>,
    last_visit: u32,
}

pub struct RollCall {
    /// For each node that is yet to be complete, the shards that have answered.
    awaited: BTreeMap<u64, BTreeSet<u32>>,
    pub timer: Sleep,
}

impl Host {
    pub(super) fn receive(&mut self, from: Route, purpose: Purpose, mail: ToHost) {
        let visit = self.guests.by_route.get(&(from, purpose)).copied();
        match (mail, visit) {
            (ToHost::Seek, _) => {
                if let Some(reign) = self.reign_for(purpose) {
                    self.answer(from, purpose, ToProxy::Here { reign });
                }
                // Even a reader needs a leader, to learn how much is committed.
                self.log.group().filter(|_| self.leaving.is_none()).inspect(|group| group.seek_leader());
            }
            (ToHost::Begin { serial, .. }, _) if self.reign_for(purpose).is_none() => {
                visit.and_then(|visit| self.end_visit(visit));
                self.answer(from, purpose, ToProxy::Dismissed(serial));
            }
            (ToHost::Begin { sender, serial, holdings }, _) => {
                self.begin_visit(Guest { route: from, purpose, sender, serial }, holdings)
            }
            // A leader that is leaving takes nothing on. Its guests will ask the next.
            (ToHost::Request(channel, request), Some(visit))
                if self.leaving.is_none() && (purpose == Purpose::Lead || request.is_for_reading()) =>
            {
                self.queue.borrow_mut().handle(ChannelId { visit, ..channel }, request, &mut self.outbox);
            }
            (ToHost::End, Some(visit)) => _ = self.end_visit(visit),
            (ToHost::Present { reign, shard, shards }, _) if self.log.reign() == Some(reign) => {
                let Some(RollCall { awaited, .. }) = &mut self.roll_call else { return };
                awaited.entry(from.node).and_modify(|present| _ = present.insert(shard));
                awaited.retain(|node, present| *node != from.node || present.len() < shards as usize);
                if awaited.keys().all(|node| !self.shard.can_reach(*node)) {
                    self.end_roll_call();
                }
            }
            _ => {}
        }
    }

    /// `None` unless this node can serve such a guest.
    fn reign_for(&self, purpose: Purpose) -> Option<u64> {
        let has_replica = self.home.definition.kind == QueueKind::Stream && self.home.is_on(self.shard.me());
        match purpose {
            _ if self.leaving.is_some() => None,
            Purpose::Lead => self.log.reign(),
            Purpose::Read => has_replica.then_some(0),
        }
    }

    fn begin_visit(&mut self, guest: Guest, holdings: Holdings) {
        let key = |guest: &Guest| (guest.sender.node, guest.sender.shard, guest.purpose);
        if let Some((&visit, last)) = self.guests.by_visit.iter().find(|(_, last)| key(last) == key(&guest)) {
            // It came on a wire that its sender has given up.
            if (last.sender.boot, last.serial) > (guest.sender.boot, guest.serial) {
                return;
            }
            self.end_visit(visit);
        }
        let visit = self.guests.last_visit.checked_add(1).unwrap_or(DIRECT + 1);
        self.queue.borrow_mut().begin_visit(visit, guest.sender, holdings, &mut self.outbox);
        self.guests.last_visit = visit;
        self.guests.by_route.insert((guest.route, guest.purpose), visit);
        self.guests.by_visit.insert(visit, guest);
    }

    fn end_visit(&mut self, visit: u32) -> Option<Guest> {
        let guest = self.guests.by_visit.remove(&visit)?;
        self.guests.by_route.remove(&(guest.route, guest.purpose));
        self.queue.borrow_mut().end_visit(visit);
        Some(guest)
    }

    /// Tells them what they are owed first.
    pub(super) fn dismiss(&mut self, concerns: impl Fn(Route, Purpose) -> bool) {
        self.post_notices();
        let guests = self.guests.by_route.iter().filter(|((route, purpose), _)| concerns(*route, *purpose));
        for visit in guests.map(|(_, visit)| *visit).collect::<Vec<_>>() {
            if let Some(guest) = self.end_visit(visit) {
                self.answer(guest.route, guest.purpose, ToProxy::Dismissed(guest.serial));
            }
        }
        self.shard.post();
    }

    /// Tells every shard in reach who leads now.
    pub(super) fn summon(&mut self, reign: u64) {
        self.queue.borrow_mut().gather();
        let queue = self.home.definition.id;
        let nodes = [self.shard.mesh.nodes_up(), vec![self.shard.me()]].concat();
        self.roll_call = Some(RollCall {
            awaited: nodes.iter().map(|node| (*node, BTreeSet::new())).collect(),
            timer: seam::sleep(ROLL_CALL_TIMEOUT),
        });
        nodes.into_iter().for_each(|node| self.shard.tell(node, Message::Summon { queue, reign }));
    }

    pub(super) fn end_roll_call(&mut self) {
        self.roll_call = None;
        self.queue.borrow_mut().gathered(&mut self.outbox);
    }

    fn answer(&self, route: Route, purpose: Purpose, mail: ToProxy) {
        self.shard.answer(route, Message::ToProxy { queue: self.home.definition.id, purpose, mail });
    }

    pub(super) fn post_notices(&mut self) {
        let mut outbox = std::mem::take(&mut self.outbox);
        for (to, notice) in outbox.drain(..) {
            if to.visit == DIRECT {
                self.shard.send_to_channel(to, notice);
            } else if let Some(guest) = self.guests.by_visit.get(&to.visit) {
                let mail = ToProxy::Notice(guest.serial, ChannelId { visit: DIRECT, ..to }, notice);
                self.answer(guest.route, guest.purpose, mail);
            }
        }
        self.outbox = outbox;
        self.shard.post();
    }
}
