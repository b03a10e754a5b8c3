//! Heartbeats: one timer, and no clock reading per frame.

use std::time::Duration;

/// No client can make a node tick faster.
const SHORTEST_TICK: Duration = Duration::from_millis(25);

pub struct Heartbeat {
    tick: Duration,
    pub next_tick: Duration,
    pub has_sent: bool,
    pub has_received: bool,
    silent_ticks: u128,
    silent_ticks_allowed: u128,
}

pub enum Beat {
    Nothing,
    Send,
    PeerIsDead,
}

impl Heartbeat {
    /// Either side may be silent for one interval, and is dead after two.
    pub fn new(seconds: u16, now: Duration) -> Option<Self> {
        let interval = Duration::from_secs(seconds.into());
        (seconds > 0).then(|| Self::with(interval, 2 * interval, now))
    }

    /// For AMQP 1.0, where each side has a limit of its own, or 0 for none.
    pub fn of_idle_times(theirs_ms: Option<u32>, own_ms: u32, now: Duration) -> Option<Self> {
        let [theirs, own] =
            [theirs_ms.unwrap_or(0), own_ms].map(|ms| (ms > 0).then(|| Duration::from_millis(ms.into())));
        let never = Duration::from_secs(u32::MAX.into());
        theirs.or(own).map(|_| Self::with(theirs.unwrap_or(never) / 2, own.unwrap_or(never), now))
    }

    /// This side is silent for no longer than `interval`, and takes the other for dead after `patience`.
    fn with(interval: Duration, patience: Duration, now: Duration) -> Self {
        let tick = (interval.min(patience) / 2).max(SHORTEST_TICK);
        let silent_ticks_allowed = patience.as_millis().div_ceil(tick.as_millis());
        Self { tick, next_tick: now + tick, has_sent: false, has_received: true, silent_ticks: 0, silent_ticks_allowed }
    }

    /// Silence `is_excused` while this side does not read.
    pub fn tick(&mut self, now: Duration, is_excused: bool) -> Beat {
        if now < self.next_tick {
            return Beat::Nothing;
        }
        self.has_received |= is_excused;
        self.next_tick = now + self.tick;
        self.silent_ticks = if std::mem::take(&mut self.has_received) { 0 } else { self.silent_ticks + 1 };
        match std::mem::take(&mut self.has_sent) {
            _ if self.silent_ticks >= self.silent_ticks_allowed => Beat::PeerIsDead,
            false => Beat::Send,
            true => Beat::Nothing,
        }
    }
}
