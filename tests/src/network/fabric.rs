//! Packets on their way, and what each does when it arrives.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, VecDeque};
use std::task::Waker;
use std::time::Duration;

use leveret_engine::seam::Instant;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::MachineId;
use super::connection::{End, EndId, Packet, State, wake};

#[derive(Default)]
pub struct Backlog {
    /// Tells a listener from its successors on the same port.
    pub serial: u64,
    pub waiting: VecDeque<EndId>,
    pub acceptor: Option<Waker>,
}

pub struct Fabric {
    pub hosts: Vec<String>,
    pub cuts: BTreeSet<(MachineId, MachineId)>,
    pub unpowered: BTreeSet<MachineId>,
    pub ports: BTreeMap<(MachineId, u16), Backlog>,
    /// A connection's ends are forgotten together, once both are closed.
    pub ends: BTreeMap<EndId, End>,
    arrivals: BinaryHeap<Reverse<(Instant, EndId)>>,
    now: Instant,
    random: SmallRng,
    last_serial: u64,
}

impl Fabric {
    pub fn new(seed: u64) -> Self {
        Self {
            hosts: Vec::new(),
            cuts: BTreeSet::new(),
            unpowered: BTreeSet::new(),
            ports: BTreeMap::new(),
            ends: BTreeMap::new(),
            arrivals: BinaryHeap::new(),
            now: Instant::default(),
            random: SmallRng::seed_from_u64(seed),
            last_serial: 0,
        }
    }

    pub fn new_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    pub fn random_below(&mut self, limit: usize) -> usize {
        (self.random.next_u64() % limit as u64) as usize
    }

    pub fn end(&mut self, id: EndId) -> &mut End {
        self.ends.get_mut(&id).expect("a connection is kept while either end is in use")
    }

    pub fn dial(&mut self, from: MachineId, to: MachineId, port: u16) -> EndId {
        let id = EndId { connection: self.new_serial(), is_acceptor: false };
        self.ends.insert(id, End { machine: from, state: State::Dialling, ..End::default() });
        self.ends.insert(id.peer(), End { machine: to, ..End::default() });
        self.send(id, Packet::Syn { port });
        id
    }

    pub fn send(&mut self, from: EndId, packet: Packet) {
        let arrival = self.arrival_time();
        self.end(from.peer()).inbound.push_back((arrival, packet));
        self.schedule(from.peer(), arrival);
    }

    fn arrival_time(&mut self) -> Instant {
        let spread_micros = if self.random_below(30) == 0 { 4000 } else { 250 };
        self.now + Duration::from_micros(50 + self.random_below(spread_micros) as u64)
    }

    fn schedule(&mut self, id: EndId, time: Instant) {
        if !std::mem::replace(&mut self.end(id).is_scheduled, true) {
            self.arrivals.push(Reverse((time, id)));
        }
    }

    /// Tries again all that was held back.
    pub fn retransmit(&mut self) {
        for id in self.select(|end| !end.inbound.is_empty()) {
            let arrival = self.arrival_time();
            self.schedule(id, arrival);
        }
    }

    fn select(&self, is_wanted: impl Fn(&End) -> bool) -> Vec<EndId> {
        self.ends.iter().filter(|(_, end)| is_wanted(end)).map(|(id, _)| *id).collect()
    }

    pub fn next_arrival(&self) -> Option<Instant> {
        self.arrivals.peek().map(|Reverse((time, _))| *time)
    }

    pub fn pass_to(&mut self, now: Instant) {
        self.now = now;
        while let Some(&Reverse((_, id))) = self.arrivals.peek().filter(|Reverse((time, _))| *time <= now) {
            self.arrivals.pop();
            self.deliver(id);
        }
    }

    fn deliver(&mut self, id: EndId) {
        let Some(from) = self.ends.get(&id.peer()).map(|peer| peer.machine) else { return };
        let (to, now) = (self.end(id).machine, self.now);
        self.end(id).is_scheduled = false;
        if self.cuts.contains(&(from, to)) || self.unpowered.contains(&to) {
            return;
        }
        while let Some((_, packet)) = self.end(id).inbound.pop_front_if(|(arrival, _)| *arrival <= now) {
            self.receive(id, packet);
        }
        if let Some(&(arrival, _)) = self.end(id).inbound.front() {
            self.schedule(id, arrival);
        }
        self.forget_if_over(id);
    }

    fn receive(&mut self, id: EndId, packet: Packet) {
        let end = self.end(id);
        match (packet, end.state) {
            (Packet::Syn { port }, _) => self.answer(id, port),
            (Packet::Reset, _) => end.reset(),
            (Packet::SynAck, State::Dialling) => end.state = State::Open,
            (Packet::Bytes(bytes), State::Open) => end.unread.push_back(bytes),
            (Packet::Fin, _) => end.has_received_fin = true,
            (Packet::SynAck | Packet::Bytes(_), _) => self.send(id, Packet::Reset),
        }
        wake(&mut self.end(id).reader);
    }

    fn answer(&mut self, id: EndId, port: u16) {
        let machine = self.end(id).machine;
        let (state, answer) = match self.ports.get_mut(&(machine, port)) {
            Some(backlog) => {
                backlog.waiting.push_back(id);
                wake(&mut backlog.acceptor);
                (State::Open, Packet::SynAck)
            }
            None => (State::Closed, Packet::Reset),
        };
        self.end(id).state = state;
        self.send(id, answer);
    }

    /// `farewell` is what the peer is sent.
    pub fn close(&mut self, id: EndId, farewell: Option<Packet>) {
        let Some(end) = self.ends.get_mut(&id).filter(|end| end.state != State::Closed) else { return };
        end.state = State::Closed;
        end.unread.clear();
        end.reset();
        farewell.into_iter().for_each(|packet| self.send(id, packet));
        // A writer that was held back must write again to learn that this end is gone.
        self.end(id).buffered_bytes = 0;
        wake(&mut self.end(id.peer()).writer);
        self.forget_if_over(id);
    }

    fn forget_if_over(&mut self, id: EndId) {
        let is_over = |end: &End| end.state == State::Closed || (end.state == State::Unborn && end.inbound.is_empty());
        if is_over(&self.ends[&id]) && is_over(&self.ends[&id.peer()]) {
            self.ends.remove(&id);
            self.ends.remove(&id.peer());
        }
    }

    pub fn end_process(&mut self, machine: MachineId, loses_power: bool) {
        self.ports.retain(|(owner, _), _| *owner != machine);
        if loses_power {
            self.unpowered.insert(machine);
        }
        for id in self.select(|end| end.machine == machine && end.state != State::Unborn) {
            // What has not arrived had only this machine to retransmit it.
            if let Some(peer) = self.ends.get_mut(&id.peer()).filter(|_| loses_power) {
                peer.inbound.clear();
            }
            self.close(id, (!loses_power).then_some(Packet::Reset));
        }
    }

    pub fn reset_random_connection(&mut self) -> bool {
        let open = self.select(|end| end.state == State::Open);
        if open.is_empty() {
            return false;
        }
        let id = open[self.random_below(open.len())];
        self.end(id).reset();
        self.end(id.peer()).reset();
        true
    }
}
