//! The real platform: a glommio executor per shard, with all of the shard's I/O on one io_uring ring of our own.
//!
//! glommio schedules the tasks. Its reactor is left unused because each time it parks it issues a `membarrier`,
//! which interrupts every other core, and because it polls sockets only when all tasks are idle.

mod dial;
mod disk;
mod lock;
mod net;
mod resolver;
mod ring;

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::LazyLock;
use std::task::Waker;
use std::time::{Duration, SystemTime};

use futures_util::future::LocalBoxFuture;
use glommio::{LocalExecutorBuilder, Placement};

use crate::seam::{self, Disk, Instant, Pending, Platform, Socket, Timers};
pub use lock::{DirectoryLock, LockError};
pub use net::{SocketOptions, doorbell, listen};
use ring::Ring;

/// How long busy tasks may run before the ring is looked at again.
const POLL_INTERVAL: Duration = Duration::from_micros(100);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(
        "io_uring is not available: {0}\n       Leveret needs Linux 5.15 or later with `kernel.io_uring_disabled = 0`. \
         Container runtimes refuse io_uring\n       by default: run with the seccomp profile \
         `node/deploy/seccomp.json`, which ships with Leveret."
    )]
    Refused(io::Error),
    #[error("cannot start a shard: {0}")]
    Executor(String),
}

/// Fails if the kernel refuses io_uring, where glommio would panic.
pub fn probe() -> Result<(), StartError> {
    io_uring::IoUring::new(2).map(drop).map_err(StartError::Refused)
}

/// Runs `main` as a shard on this thread. The ring holds `lock` until its last write has ended, even after a kill.
pub fn run_shard<T>(lock: Option<&DirectoryLock>, main: impl Future<Output = T>) -> Result<T, StartError> {
    let ring = Ring::install(lock.map(DirectoryLock::descriptor)).map_err(StartError::Refused)?;
    let builder = LocalExecutorBuilder::new(Placement::Unbound).io_memory(0).ring_depth(16);
    let executor = builder.make().map_err(|error| StartError::Executor(error.to_string()))?;
    let shard = Rc::new(Shard {
        ring,
        timers: Timers::default(),
        has_polled: Rc::default(),
        quiet_waiters: RefCell::default(),
        has_ended: Cell::new(false),
    });
    seam::enter(Some(shard.clone()));
    let result = executor.run(async move {
        spawn_later(shard.clone().drive());
        let result = shard.watched(pin!(main)).await;
        shard.has_ended.set(true);
        result
    });
    // Tasks that are still waiting are left alone: the kernel may yet write to memory that they own.
    std::mem::forget(executor);
    Ok(result)
}

struct Shard {
    ring: Rc<Ring>,
    timers: Timers,
    has_polled: Rc<Cell<bool>>,
    quiet_waiters: RefCell<Vec<Waker>>,
    has_ended: Cell<bool>,
}

impl Shard {
    /// glommio runs tasks in the order they were woken. So if none has run between two turns of this one, none is
    /// ready, and the thread may sleep in the ring.
    async fn drive(self: Rc<Self>) {
        let mut last_poll = self.now();
        loop {
            seam::yield_now().await;
            if self.has_ended.get() {
                return;
            }
            let (is_busy, now) = (self.has_polled.take(), self.now());
            if is_busy && now - last_poll < POLL_INTERVAL {
                continue;
            }
            let quiet_waiters = self.quiet_waiters.take();
            let has_work = is_busy || !quiet_waiters.is_empty();
            let until_deadline = || self.timers.next_deadline().map(|deadline| deadline - now);
            quiet_waiters.into_iter().for_each(Waker::wake);
            self.ring.turn(if has_work { Some(Duration::ZERO) } else { until_deadline() });
            last_poll = self.now();
            self.timers.wake_due(last_poll);
        }
    }

    fn watched<F: Future + Unpin>(&self, mut task: F) -> impl Future<Output = F::Output> + use<F> {
        let has_polled = self.has_polled.clone();
        poll_fn(move |cx| {
            has_polled.set(true);
            Pin::new(&mut task).poll(cx)
        })
    }
}

/// `spawn_local` would run the task at once, inside its spawner's borrows.
fn spawn_later(task: impl Future<Output = ()> + 'static) {
    let queue = glommio::executor().current_task_queue();
    glommio::spawn_local_into(task, queue).expect("the current task queue exists").detach();
}

impl Platform for Shard {
    fn spawn(&self, task: LocalBoxFuture<'static, ()>) {
        spawn_later(self.watched(task));
    }

    fn wake_when_quiet(&self, waker: Waker) {
        self.quiet_waiters.borrow_mut().push(waker);
    }

    fn now(&self) -> Instant {
        static START: LazyLock<std::time::Instant> = LazyLock::new(std::time::Instant::now);
        Instant(START.elapsed())
    }

    fn wall_clock_ms(&self) -> u64 {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
    }

    fn timers(&self) -> &Timers {
        &self.timers
    }

    fn random(&self) -> u64 {
        rand::random()
    }

    fn disk(&self) -> Rc<dyn Disk> {
        self.ring.clone()
    }

    fn connect(&self, host: &str, port: u16) -> Pending<'static, Box<dyn Socket>> {
        Box::pin(dial::connect(host.to_owned(), port))
    }

    fn resident_bytes(&self) -> u64 {
        let statm = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
        let pages: u64 = statm.split(' ').nth(1).and_then(|pages| pages.parse().ok()).unwrap_or(0);
        pages * rustix::param::page_size() as u64
    }
}
