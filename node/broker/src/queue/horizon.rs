//! The delivery horizon: no message at or above it has been delivered.
//!
//! It is committed ahead of deliveries, in strides, and pulled back at a clean stop. After a crash everything below
//! it counts as redelivered, so `redelivered = false` stays true without a write for each delivery.

const FIRST_STRIDE: u64 = 16;
const MAX_STRIDE: u64 = 8192;

pub struct Horizon {
    pub committed: u64,
    proposed: u64,
    stride: u64,
    is_in_the_way: bool,
}

impl Horizon {
    pub fn new(committed: u64) -> Self {
        Self { committed, proposed: committed, stride: FIRST_STRIDE, is_in_the_way: false }
    }

    pub fn commit(&mut self, horizon: u64) {
        (self.committed, self.proposed) = (horizon, self.proposed.max(horizon));
        self.is_in_the_way = false;
    }

    /// A delivery had to wait. Strides grow only as long as that happens, so slow consumers keep short ones.
    pub fn held_up_a_delivery(&mut self) {
        if !std::mem::replace(&mut self.is_in_the_way, true) {
            self.stride = (self.stride * 2).min(MAX_STRIDE);
        }
    }

    /// The horizon to log when deliveries have reached `next`, if it is time. `stored_end` is the end of the
    /// messages that outlive a restart, and `rides_along` says that an entry will be written anyway.
    pub fn raise(&mut self, next: u64, stored_end: u64, rides_along: bool) -> Option<u64> {
        let target = (next + self.stride).min(stored_end);
        let is_due = target > self.proposed && (rides_along || self.proposed < next + self.stride / 2);
        is_due.then(|| {
            self.proposed = target;
            target
        })
    }

    /// The horizon to log when nothing more will be delivered.
    pub fn pull_back(&mut self, delivered_end: u64) -> Option<u64> {
        (delivered_end < self.proposed).then(|| {
            self.proposed = delivered_end;
            delivered_end
        })
    }
}
