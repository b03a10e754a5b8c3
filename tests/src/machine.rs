//! A computer with one disk, which runs one process at a time, and what can befall it.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use leveret_engine::seam::channel::Inbox;
use leveret_engine::seam::{Listener, Platform};

use crate::network::MachineId;
use crate::ready::LaneId;
use crate::{Network, SimDisk, Simulation};

/// Faults are for the test to cause, not for a task on the machine itself.
pub struct Machine {
    pub host: String,
    pub disk: Rc<SimDisk>,
    /// What its process is told that it occupies.
    pub resident_bytes: Rc<Cell<u64>>,
    pub(crate) id: MachineId,
    simulation: Weak<Simulation>,
    network: Network,
    lanes: RefCell<Vec<LaneId>>,
    is_frozen: Cell<bool>,
}

impl Machine {
    pub(crate) fn new(simulation: Weak<Simulation>, network: &Network, host: &str) -> Rc<Self> {
        Rc::new(Self {
            host: host.to_owned(),
            disk: SimDisk::new(),
            resident_bytes: Rc::default(),
            id: network.add_machine(host),
            simulation,
            network: network.clone(),
            lanes: RefCell::default(),
            is_frozen: Cell::new(false),
        })
    }

    fn simulation(&self) -> Rc<Simulation> {
        self.simulation.upgrade().expect("the simulation is running")
    }

    /// Runs `main` in a lane of its own, as a shard. Its result arrives in the inbox, unless it is killed first.
    pub fn spawn<T: 'static>(self: &Rc<Self>, main: impl Future<Output = T> + 'static) -> Rc<Inbox<T>> {
        self.boot();
        let (lane, inbox) = (self.simulation().new_lane(self.clone()), Rc::<Inbox<T>>::default());
        self.lanes.borrow_mut().push(lane.id);
        self.simulation().set_frozen(lane.id, self.is_frozen.get());
        let result = inbox.clone();
        lane.spawn(Box::pin(async move { result.push(main.await) }));
        inbox
    }

    /// The port is free again once the listener is dropped or the process has ended.
    pub fn listen(&self, port: u16) -> Box<dyn Listener> {
        self.boot();
        self.network.listen(self.id, port)
    }

    /// Its lanes stand still, while its kernel goes on accepting and buffering.
    pub fn freeze(&self) {
        self.set_frozen(true);
    }

    pub fn thaw(&self) {
        self.set_frozen(false);
    }

    fn set_frozen(&self, is_frozen: bool) {
        self.is_frozen.set(is_frozen);
        self.lanes.borrow().iter().for_each(|lane| self.simulation().set_frozen(*lane, is_frozen));
    }

    /// Ends the process, and with it any write in the middle. Peers see a reset.
    pub fn kill(&self) {
        self.end_process(false);
    }

    /// Peers hear nothing until the machine boots.
    pub fn cut_power(&self) {
        self.end_process(true);
    }

    /// Restores the power, as [`Machine::spawn`] and [`Machine::listen`] also do.
    pub fn boot(&self) {
        self.network.boot(self.id);
    }

    /// Kills the process and empties the disk.
    pub fn wipe(&self) {
        self.kill();
        self.disk.restore(&[]);
    }

    fn end_process(&self, loses_power: bool) {
        self.network.end_process(self.id, loses_power);
        self.thaw();
        let lanes = self.lanes.take();
        self.simulation().end_lanes(|lane| lanes.contains(&lane));
        self.disk.interrupt(loses_power);
    }
}
