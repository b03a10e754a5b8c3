//! Tasks in lanes, one lane for each shard and one for the test. A lane runs its tasks in order, as a real shard
//! does; the seed decides which lane goes next. Time moves only when nothing can run.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use leveret_engine::seam::{self, Disk, Instant, Pending, Platform, Socket, Timers};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::SimDisk;

/// A test that is still waiting after this much simulated time is stuck.
const TIME_LIMIT: Duration = Duration::from_secs(3600);
const EPOCH_MS: u64 = 1_800_000_000_000;

pub type LaneId = u64;

#[derive(Default)]
struct Ready {
    lanes: BTreeMap<LaneId, VecDeque<u64>>,
    queued: BTreeSet<u64>,
}

struct TaskWaker {
    ready: Arc<Mutex<Ready>>,
    lane: LaneId,
    task: u64,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        let mut ready = self.ready.lock().unwrap();
        if ready.queued.insert(self.task) {
            ready.lanes.entry(self.lane).or_default().push_back(self.task);
        }
    }
}

struct Task {
    lane: Rc<Lane>,
    future: LocalBoxFuture<'static, ()>,
    waker: Waker,
}

pub struct Simulation {
    pub disk: Rc<SimDisk>,
    /// What the node is told that it occupies.
    pub resident_bytes: Cell<u64>,
    now: Cell<Instant>,
    timers: Timers,
    random: RefCell<SmallRng>,
    tasks: RefCell<BTreeMap<u64, Task>>,
    ready: Arc<Mutex<Ready>>,
    quiet_waiters: RefCell<Vec<(LaneId, Waker)>>,
    next_id: Cell<u64>,
    history: RefCell<DefaultHasher>,
}

pub struct Lane {
    pub id: LaneId,
    simulation: Rc<Simulation>,
    this: std::rc::Weak<Lane>,
}

pub fn random_below(limit: usize) -> usize {
    (seam::random() % limit as u64) as usize
}

/// Runs `test` to its end. Returns its result and a digest of every scheduling step, which a seed always repeats.
pub fn simulate<T: 'static>(seed: u64, test: impl AsyncFnOnce(Rc<Simulation>) -> T + 'static) -> (T, u64) {
    let simulation = Rc::new(Simulation {
        disk: SimDisk::new(),
        resident_bytes: Cell::new(0),
        now: Cell::default(),
        timers: Timers::default(),
        random: RefCell::new(SmallRng::seed_from_u64(seed)),
        tasks: RefCell::default(),
        ready: Arc::default(),
        quiet_waiters: RefCell::default(),
        next_id: Cell::new(0),
        history: RefCell::default(),
    });
    let result = Rc::new(Cell::new(None));
    let (slot, argument) = (result.clone(), simulation.clone());
    simulation.new_lane().spawn(Box::pin(async move { slot.set(Some(test(argument).await)) }));
    let result = loop {
        match result.take() {
            Some(result) => break result,
            None => assert!(simulation.step(), "seed {seed}: the test is stuck"),
        }
    };
    drop(simulation.tasks.take());
    seam::enter(None);
    (result, simulation.history.borrow().finish())
}

impl Simulation {
    fn new_id(&self) -> u64 {
        self.next_id.replace(self.next_id.get() + 1)
    }

    pub(crate) fn new_lane(self: &Rc<Self>) -> Rc<Lane> {
        Rc::new_cyclic(|this| Lane { id: self.new_id(), simulation: self.clone(), this: this.clone() })
    }

    pub(crate) fn end_lanes(&self, lanes: &[LaneId]) {
        let ended: Vec<_> = self.tasks.borrow_mut().extract_if(.., |_, task| lanes.contains(&task.lane.id)).collect();
        drop(ended);
    }

    /// Returns whether there was anything left to do.
    fn step(&self) -> bool {
        let is_busy = |lane: &LaneId| self.ready.lock().unwrap().lanes.contains_key(lane);
        let quiet: Vec<_> = self.quiet_waiters.borrow_mut().extract_if(.., |(lane, _)| !is_busy(lane)).collect();
        quiet.into_iter().for_each(|(_, waker)| waker.wake());
        let Some(id) = self.next_ready() else {
            let Some(deadline) = self.timers.next_deadline().filter(|deadline| deadline.0 < TIME_LIMIT) else {
                return false;
            };
            self.now.set(deadline.max(self.now.get()));
            self.timers.wake_due(deadline);
            return true;
        };
        let Some(mut task) = self.tasks.borrow_mut().remove(&id) else { return true };
        (id, self.now.get().0).hash(&mut *self.history.borrow_mut());
        seam::enter(Some(task.lane.clone()));
        if task.future.as_mut().poll(&mut Context::from_waker(&task.waker)).is_pending() {
            self.tasks.borrow_mut().insert(id, task);
        }
        // Work takes time too, so that a disk write can end in the middle of it.
        self.now.set(self.now.get() + Duration::from_micros(2));
        self.timers.wake_due(self.now.get());
        assert!(self.now.get().0 < TIME_LIMIT, "some task never rests");
        true
    }

    fn next_ready(&self) -> Option<u64> {
        let mut ready = self.ready.lock().unwrap();
        let chosen = (self.random.borrow_mut().next_u64() as usize).checked_rem(ready.lanes.len())?;
        let (&lane, tasks) = ready.lanes.iter_mut().nth(chosen)?;
        let task = tasks.pop_front()?;
        if tasks.is_empty() {
            ready.lanes.remove(&lane);
        }
        ready.queued.remove(&task);
        Some(task)
    }
}

impl Platform for Lane {
    fn spawn(&self, future: LocalBoxFuture<'static, ()>) {
        let (simulation, lane) = (&self.simulation, self.this.upgrade().expect("it is being called"));
        let task = simulation.new_id();
        let waker = Waker::from(Arc::new(TaskWaker { ready: simulation.ready.clone(), lane: self.id, task }));
        waker.wake_by_ref();
        simulation.tasks.borrow_mut().insert(task, Task { lane, future, waker });
    }

    fn wake_when_quiet(&self, waker: Waker) {
        self.simulation.quiet_waiters.borrow_mut().push((self.id, waker));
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
        self.simulation.disk.clone()
    }

    fn connect(&self, _: &str, _: u16) -> Pending<'static, Box<dyn Socket>> {
        Box::pin(async { Err(std::io::ErrorKind::ConnectionRefused.into()) })
    }

    fn resident_bytes(&self) -> u64 {
        self.simulation.resident_bytes.get()
    }
}
