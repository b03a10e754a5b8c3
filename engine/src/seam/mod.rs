//! The one way to disk, sockets, clocks, randomness, spawning and other shards.
//!
//! Each shard runs inside a [`Platform`]: the real one in [`crate::uring`], or the simulator's.

pub mod channel;
mod disk;
mod mailbox;
mod net;
mod time;

use std::cell::RefCell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::task::{Poll, Waker};

use futures_util::future::LocalBoxFuture;

pub use disk::{Access, AlignedBytes, Disk, File, Pending};
pub use mailbox::{Doorbell, Mailbox};
pub use net::{Listener, Socket};
pub use time::{Instant, Sleep, Timers, sleep, sleep_until, timeout_at};

pub trait Platform {
    /// The task first runs after the caller has returned to the scheduler.
    fn spawn(&self, task: LocalBoxFuture<'static, ()>);
    /// Wakes `waker` once the shard's other tasks have had their turn.
    fn wake_when_quiet(&self, waker: Waker);
    fn now(&self) -> Instant;
    fn wall_clock_ms(&self) -> u64;
    fn timers(&self) -> &Timers;
    /// Unpredictable enough for salts and nonces.
    fn random(&self) -> u64;
    fn disk(&self) -> Rc<dyn Disk>;
    fn connect(&self, host: &str, port: u16) -> Pending<'static, Box<dyn Socket>>;
    /// The memory that the whole process occupies.
    fn resident_bytes(&self) -> u64;
}

thread_local! {
    static CURRENT: RefCell<Option<Rc<dyn Platform>>> = const { RefCell::new(None) };
}

/// Makes `platform` this thread's, and returns the one that was.
pub fn enter(platform: Option<Rc<dyn Platform>>) -> Option<Rc<dyn Platform>> {
    CURRENT.replace(platform)
}

fn current() -> Rc<dyn Platform> {
    CURRENT.with_borrow(Clone::clone).expect("shard code runs inside a platform")
}

pub fn spawn(task: impl Future<Output = ()> + 'static) {
    current().spawn(Box::pin(task));
}

pub fn now() -> Instant {
    current().now()
}

pub fn wall_clock_ms() -> u64 {
    current().wall_clock_ms()
}

pub fn random() -> u64 {
    current().random()
}

pub fn disk() -> Rc<dyn Disk> {
    current().disk()
}

/// Looks `host` up anew and tries each of its addresses. It may hang; dropping the future gives up.
pub fn connect(host: &str, port: u16) -> impl Future<Output = io::Result<Box<dyn Socket>>> + use<> {
    current().connect(host, port)
}

pub fn resident_bytes() -> u64 {
    current().resident_bytes()
}

/// Lets the tasks that are ready run first.
pub async fn yield_now() {
    suspend_once(Waker::wake_by_ref).await;
}

/// Lets the shard finish what it is doing, so that the caller finds a full batch.
pub async fn quiet() {
    suspend_once(|waker| current().wake_when_quiet(waker.clone())).await;
}

async fn suspend_once(arrange_wake: impl Fn(&Waker)) {
    let mut has_waited = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        arrange_wake(cx.waker());
        Poll::Pending
    })
    .await;
}

/// [`random`] as a `rand` generator.
#[derive(Clone, Copy, Debug)]
pub struct Random;

impl rand::TryRng for Random {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok(random() as u32)
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(random())
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        bytes.chunks_mut(8).for_each(|chunk| chunk.copy_from_slice(&random().to_le_bytes()[..chunk.len()]));
        Ok(())
    }
}
