//! Wakes a worker when its next message is due.
//!
//! A poll's own timeout is rounded up to a millisecond, which would be charged to the broker as latency.

use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use anyhow::Result;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime};

/// At high rates messages leave in small batches; waking for each would take a whole core.
pub const MIN_SLEEP_NS: u64 = 50_000;

pub struct Alarm {
    timer: OwnedFd,
    rings_at_ns: u64,
}

impl Alarm {
    pub fn new(registry: &Registry, token: Token) -> Result<Self> {
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?;
        registry.register(&mut SourceFd(&timer.as_raw_fd()), token, Interest::READABLE)?;
        Ok(Self { timer, rings_at_ns: 0 })
    }

    pub fn set(&mut self, now_ns: u64, due_ns: u64) -> Result<()> {
        let rings_at_ns = due_ns.max(now_ns + MIN_SLEEP_NS);
        if self.rings_at_ns <= now_ns || rings_at_ns < self.rings_at_ns {
            self.rings_at_ns = rings_at_ns;
            let it_value = Duration::from_nanos(rings_at_ns - now_ns).try_into()?;
            // Setting the timer also clears it, so it never needs reading.
            let once = Itimerspec { it_value, it_interval: Duration::ZERO.try_into()? };
            timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)?;
        }
        Ok(())
    }
}
