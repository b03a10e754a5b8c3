//! A shard's monotonic clock and its timers.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::future::{Either, select};

use super::{Platform, current, now};

/// A reading of the shard's monotonic clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(pub Duration);

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration))
    }
}

impl Sub<Duration> for Instant {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration))
    }
}

impl Sub for Instant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

impl AddAssign<Duration> for Instant {
    fn add_assign(&mut self, duration: Duration) {
        *self = *self + duration;
    }
}

impl SubAssign<Duration> for Instant {
    fn sub_assign(&mut self, duration: Duration) {
        *self = *self - duration;
    }
}

type TimerKey = (Instant, u64);

/// All of one shard's deadlines.
#[derive(Default)]
pub struct Timers {
    waiting: RefCell<BTreeMap<TimerKey, Waker>>,
    serial: Cell<u64>,
}

impl Timers {
    pub fn next_deadline(&self) -> Option<Instant> {
        self.waiting.borrow().first_key_value().map(|((deadline, _), _)| *deadline)
    }

    pub fn wake_due(&self, now: Instant) {
        while self.next_deadline().is_some_and(|deadline| deadline <= now) {
            let due = self.waiting.borrow_mut().pop_first();
            due.into_iter().for_each(|(_, waker)| waker.wake());
        }
    }
}

pub struct Sleep {
    platform: Rc<dyn Platform>,
    key: TimerKey,
}

pub fn sleep(duration: Duration) -> Sleep {
    sleep_until(now() + duration)
}

pub fn sleep_until(deadline: Instant) -> Sleep {
    let platform = current();
    let serial = &platform.timers().serial;
    let key = (deadline, serial.replace(serial.get() + 1));
    Sleep { platform, key }
}

impl Sleep {
    pub fn deadline(&self) -> Instant {
        self.key.0
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if self.platform.now() >= self.deadline() {
            return Poll::Ready(());
        }
        let mut waiting = self.platform.timers().waiting.borrow_mut();
        waiting.entry(self.key).and_modify(|waker| waker.clone_from(cx.waker())).or_insert_with(|| cx.waker().clone());
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        self.platform.timers().waiting.borrow_mut().remove(&self.key);
    }
}

/// `None` if the deadline comes first.
pub async fn timeout_at<T>(deadline: Instant, future: impl Future<Output = T>) -> Option<T> {
    match select(pin!(future), sleep_until(deadline)).await {
        Either::Left((value, _)) => Some(value),
        Either::Right(_) => None,
    }
}
