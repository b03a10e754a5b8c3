//! TCP between machines: late but in order, until a path is cut or a connection reset.

mod connection;
mod fabric;
mod socket;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use leveret_engine::seam::Instant;

use crate::Machine;
use fabric::Fabric;

pub type MachineId = usize;

#[derive(Clone)]
pub struct Network(Arc<Mutex<Fabric>>);

impl Network {
    pub(crate) fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Fabric::new(seed))))
    }

    /// Sockets are dropped while a failed test unwinds, and must not panic again.
    fn fabric(&self) -> MutexGuard<'_, Fabric> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Holds back all that `from` sends to `to`, what is on its way included. The other direction goes on.
    pub fn cut(&self, from: &Machine, to: &Machine) {
        self.fabric().cuts.insert((from.id, to.id));
    }

    pub fn cut_both_ways(&self, one: &Machine, other: &Machine) {
        self.cut(one, other);
        self.cut(other, one);
    }

    /// Cuts `machine` off from every other machine that exists, both ways.
    pub fn isolate(&self, machine: &Machine) {
        let mut fabric = self.fabric();
        let others = (0..fabric.hosts.len()).filter(|other| *other != machine.id);
        fabric.cuts.extend(others.flat_map(|other| [(machine.id, other), (other, machine.id)]));
    }

    pub fn heal(&self, from: &Machine, to: &Machine) {
        let mut fabric = self.fabric();
        fabric.cuts.remove(&(from.id, to.id));
        fabric.retransmit();
    }

    pub fn heal_all(&self) {
        let mut fabric = self.fabric();
        fabric.cuts.clear();
        fabric.retransmit();
    }

    /// Both ends of one open connection see a reset at once. Returns whether there was any.
    pub fn reset_random_connection(&self) -> bool {
        self.fabric().reset_random_connection()
    }

    pub(crate) fn add_machine(&self, host: &str) -> MachineId {
        let mut fabric = self.fabric();
        fabric.hosts.push(host.to_owned());
        fabric.hosts.len() - 1
    }

    pub(crate) fn boot(&self, machine: MachineId) {
        let mut fabric = self.fabric();
        if fabric.unpowered.remove(&machine) {
            fabric.retransmit();
        }
    }

    pub(crate) fn end_process(&self, machine: MachineId, loses_power: bool) {
        self.fabric().end_process(machine, loses_power);
    }

    pub(crate) fn next_arrival(&self) -> Option<Instant> {
        self.fabric().next_arrival()
    }

    pub(crate) fn pass_to(&self, now: Instant) {
        self.fabric().pass_to(now);
    }
}
