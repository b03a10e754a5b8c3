//! Tasks in lanes, one lane for each shard and one for the test. A lane runs its tasks in order, as a real shard
//! does; the seed decides which lane goes next. Time leaps only when nothing can run.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::{Rc, Weak};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::task::{Context, Waker};
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use leveret_engine::seam::{self, Disk, Instant, Pending, Platform, Socket, Timers};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use slab::Slab;

use crate::ready::{LaneId, Ready, TaskId, TaskWaker};
use crate::{Machine, Network, SimDisk, trace};

/// A test that is still waiting after this much simulated time is stuck.
const TIME_LIMIT: Duration = Duration::from_secs(3600);
const EPOCH_MS: u64 = 1_800_000_000_000;
pub(crate) const DEFAULT_HOST: &str = "localhost";

struct Task {
    lane: Rc<Lane>,
    future: LocalBoxFuture<'static, ()>,
    state: Arc<TaskWaker>,
    waker: Waker,
}

pub struct Simulation {
    /// The default machine's.
    pub disk: Rc<SimDisk>,
    /// The default machine's.
    pub resident_bytes: Rc<Cell<u64>>,
    pub network: Network,
    machines: RefCell<BTreeMap<String, Rc<Machine>>>,
    now: Cell<Instant>,
    timers: Timers,
    random: RefCell<SmallRng>,
    /// A task's slot is empty while it runs.
    tasks: RefCell<Slab<Option<Task>>>,
    ready: Arc<Mutex<Ready>>,
    next_serial: Cell<u64>,
    history: RefCell<DefaultHasher>,
}

pub struct Lane {
    pub id: LaneId,
    simulation: Rc<Simulation>,
    machine: Rc<Machine>,
    this: Weak<Lane>,
}

pub fn random_below(limit: usize) -> usize {
    (seam::random() % limit as u64) as usize
}

/// Runs `test` to its end. Returns its result and a digest of every scheduling step, which a seed always repeats.
///
/// The test runs on the default machine, but is never frozen or killed with it.
pub fn simulate<T: 'static>(seed: u64, test: impl AsyncFnOnce(Rc<Simulation>) -> T + 'static) -> (T, u64) {
    trace::start();
    let simulation = Simulation::new(seed);
    let result = Rc::new(Cell::new(None));
    let (slot, argument) = (result.clone(), simulation.clone());
    let lane = simulation.new_lane(simulation.machine(DEFAULT_HOST));
    lane.spawn(Box::pin(async move { slot.set(Some(test(argument).await)) }));
    let result = loop {
        match result.take() {
            Some(result) => break result,
            None => assert!(simulation.step(), "seed {seed}: the test is stuck"),
        }
    };
    simulation.end_lanes(|_| true);
    // Waiting wakers point back at the queues that hold them.
    simulation.ready.lock().unwrap().forget_waiters();
    seam::enter(None);
    (result, simulation.history.borrow().finish())
}

impl Simulation {
    fn new(seed: u64) -> Rc<Self> {
        let mut random = SmallRng::seed_from_u64(seed);
        let network = Network::new(random.next_u64());
        Rc::new_cyclic(|this| {
            let machine = Machine::new(this.clone(), &network, DEFAULT_HOST);
            Self {
                disk: machine.disk.clone(),
                resident_bytes: machine.resident_bytes.clone(),
                network,
                machines: RefCell::new([(DEFAULT_HOST.to_owned(), machine)].into()),
                now: Cell::default(),
                timers: Timers::default(),
                random: RefCell::new(random),
                tasks: RefCell::default(),
                ready: Arc::default(),
                next_serial: Cell::new(0),
                history: RefCell::default(),
            }
        })
    }

    /// The machine of that name, which is made at its first mention. `localhost` is the default machine.
    pub fn machine(self: &Rc<Self>, host: &str) -> Rc<Machine> {
        let make = || Machine::new(Rc::downgrade(self), &self.network, host);
        self.machines.borrow_mut().entry(host.to_owned()).or_insert_with(make).clone()
    }

    pub(crate) fn new_lane(self: &Rc<Self>, machine: Rc<Machine>) -> Rc<Lane> {
        let (id, simulation) = (self.ready.lock().unwrap().add_lane(), self.clone());
        Rc::new_cyclic(|this| Lane { id, simulation, machine, this: this.clone() })
    }

    pub(crate) fn set_frozen(&self, lane: LaneId, is_frozen: bool) {
        self.ready.lock().unwrap().set_frozen(lane, is_frozen);
    }

    /// Tasks are dropped inside their own lane, so that whatever their destructors spawn ends with them.
    pub(crate) fn end_lanes(&self, is_doomed: impl Fn(LaneId) -> bool) {
        loop {
            let mut doomed = Vec::new();
            self.tasks
                .borrow_mut()
                .retain(|_, slot| slot.take_if(|task| is_doomed(task.lane.id)).map(|task| doomed.push(task)).is_none());
            if doomed.is_empty() {
                return;
            }
            for task in doomed {
                let caller = seam::enter(Some(task.lane.clone()));
                drop(task);
                seam::enter(caller);
            }
        }
    }

    /// Returns whether there was anything left to do.
    fn step(&self) -> bool {
        let next = self.ready.lock().unwrap().pop(self.random.borrow_mut().next_u64());
        let Some((lane, id)) = next else {
            let deadline = self.timers.next_deadline().into_iter().chain(self.network.next_arrival()).min();
            return deadline
                .filter(|deadline| deadline.0 < TIME_LIMIT)
                .map(|deadline| self.pass_to(deadline))
                .is_some();
        };
        let task = self.tasks.borrow_mut().get_mut(id.slot).and_then(|slot| slot.take_if(|task| task.state.task == id));
        if let Some(task) = task {
            self.run(task);
            // Work takes time too, so that a disk write can end in the middle of it.
            self.pass_to(self.now.get() + Duration::from_micros(2));
            assert!(self.now.get().0 < TIME_LIMIT, "some task never rests");
        }
        let quiet_waiters = self.ready.lock().unwrap().take_waiters_if_quiet(lane);
        quiet_waiters.into_iter().for_each(Waker::wake);
        true
    }

    fn run(&self, mut task: Task) {
        let id = task.state.task;
        (id.serial, self.now.get().0).hash(&mut *self.history.borrow_mut());
        seam::enter(Some(task.lane.clone()));
        trace::RUNNING_HOST.with_borrow_mut(|host| host.clone_from(&task.lane.machine.host));
        task.state.is_queued.store(false, Ordering::Relaxed);
        if task.future.as_mut().poll(&mut Context::from_waker(&task.waker)).is_pending() {
            self.tasks.borrow_mut()[id.slot] = Some(task);
        } else {
            self.tasks.borrow_mut().remove(id.slot);
        }
    }

    fn pass_to(&self, time: Instant) {
        self.now.set(time.max(self.now.get()));
        self.timers.wake_due(self.now.get());
        self.network.pass_to(self.now.get());
    }
}

impl Platform for Lane {
    fn spawn(&self, future: LocalBoxFuture<'static, ()>) {
        let (simulation, lane) = (&self.simulation, self.this.upgrade().expect("it is being called"));
        let mut tasks = simulation.tasks.borrow_mut();
        let serial = simulation.next_serial.replace(simulation.next_serial.get() + 1);
        let (ready, task) = (simulation.ready.clone(), TaskId { slot: tasks.vacant_key(), serial });
        let state = Arc::new(TaskWaker { ready, lane: self.id, task, is_queued: false.into() });
        let waker = Waker::from(state.clone());
        waker.wake_by_ref();
        tasks.insert(Some(Task { lane, future, state, waker }));
    }

    fn wake_when_quiet(&self, waker: Waker) {
        self.simulation.ready.lock().unwrap().wake_when_quiet(self.id, waker);
    }

    fn now(&self) -> Instant {
        self.simulation.now.get()
    }

    fn wall_clock_ms(&self) -> u64 {
        EPOCH_MS + self.now().0.as_millis() as u64
    }

    fn timers(&self) -> &Timers {
        &self.simulation.timers
    }

    fn random(&self) -> u64 {
        self.simulation.random.borrow_mut().next_u64()
    }

    fn disk(&self) -> Rc<dyn Disk> {
        self.machine.disk.clone()
    }

    fn connect(&self, host: &str, port: u16) -> Pending<'static, Box<dyn Socket>> {
        Box::pin(self.simulation.network.clone().connect(self.machine.id, host.to_owned(), port))
    }

    fn resident_bytes(&self) -> u64 {
        self.machine.resident_bytes.get()
    }
}
