//! Heartbeats: one timer at half the agreed interval, and no clock reading per frame.

use std::time::Duration;

/// Two whole intervals.
const SILENT_TICKS_ALLOWED: u8 = 4;

pub struct Heartbeat {
    tick: Duration,
    pub next_tick: Duration,
    pub has_sent: bool,
    pub has_received: bool,
    silent_ticks: u8,
}

pub enum Beat {
    Nothing,
    Send,
    PeerIsDead,
}

impl Heartbeat {
    pub fn new(seconds: u16, now: Duration) -> Option<Self> {
        let tick = Duration::from_secs(seconds.into()) / 2;
        (seconds > 0).then_some(Self {
            tick,
            next_tick: now + tick,
            has_sent: false,
            has_received: true,
            silent_ticks: 0,
        })
    }

    pub fn tick(&mut self, now: Duration) -> Beat {
        self.next_tick = now + self.tick;
        self.silent_ticks = if std::mem::take(&mut self.has_received) { 0 } else { self.silent_ticks + 1 };
        match std::mem::take(&mut self.has_sent) {
            _ if self.silent_ticks >= SILENT_TICKS_ALLOWED => Beat::PeerIsDead,
            false => Beat::Send,
            true => Beat::Nothing,
        }
    }
}
