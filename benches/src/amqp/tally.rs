//! What happened in a stretch of the run, and the clock that it is measured by.

use std::time::Instant;

use crate::latency::Latencies;

/// Nanoseconds since the run began.
#[derive(Clone, Copy)]
pub struct Clock(Instant);

impl Clock {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn now_ns(self) -> u64 {
        self.0.elapsed().as_nanos() as u64
    }
}

#[derive(Clone, Copy, Default)]
pub struct Flow {
    pub messages: u64,
    pub body_bytes: u64,
    pub last_ns: u64,
}

impl Flow {
    pub fn count(&mut self, now_ns: u64, body_bytes: u64) {
        self.add(Self { messages: 1, body_bytes, last_ns: now_ns });
    }

    fn add(&mut self, other: Self) {
        self.messages += other.messages;
        self.body_bytes += other.body_bytes;
        self.last_ns = self.last_ns.max(other.last_ns);
    }
}

#[derive(Default)]
pub struct Tally {
    pub published: Flow,
    pub confirmed: Flow,
    pub delivered: Flow,
    pub confirm_latencies: Latencies,
    pub delivery_latencies: Latencies,
    /// Delivered, but not published by this run, so neither timed nor checked.
    pub foreign_messages: u64,
    /// Due at the fixed rate, but still held up when time ran out.
    pub unsent_messages: u64,
    /// The broker's reason, if it had a publisher blocked at any time.
    pub blocked_reason: Option<String>,
    pub end_ns: u64,
}

impl Tally {
    pub fn add(&mut self, other: &Self) {
        self.published.add(other.published);
        self.confirmed.add(other.confirmed);
        self.delivered.add(other.delivered);
        self.confirm_latencies.add(&other.confirm_latencies);
        self.delivery_latencies.add(&other.delivery_latencies);
        self.foreign_messages += other.foreign_messages;
        self.unsent_messages += other.unsent_messages;
        self.blocked_reason = self.blocked_reason.take().or_else(|| other.blocked_reason.clone());
        self.end_ns = self.end_ns.max(other.end_ns);
    }
}

/// A set of messages in constant space.
#[derive(Clone, Copy, Default)]
pub struct Ledger {
    pub messages: u64,
    pub fingerprint_sum: u64,
}

impl Ledger {
    pub fn enter(&mut self, fingerprint: u64) {
        self.messages += 1;
        self.fingerprint_sum = self.fingerprint_sum.wrapping_add(fingerprint);
    }
}
