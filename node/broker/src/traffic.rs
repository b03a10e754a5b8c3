//! Counters of messages and bytes, with rates that need no sampling: whoever counts also moves the marks.

use std::ops::{AddAssign, Index, IndexMut};

use serde::{Deserialize, Serialize};

/// A rate is the mean over the last one to two of these.
const WINDOW_MS: u64 = 2500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    Published,
    PublishedWithConfirm,
    Confirmed,
    /// Once for each queue that a message reached.
    Routed,
    /// These two reached none.
    Dropped,
    Returned,
    /// A queue cannot tell deliveries, gets or acks that are automatic from the others.
    Delivered,
    DeliveredNoAck,
    Got,
    GotNoAck,
    GotNothing,
    Redelivered,
    Acked,
    BytesIn,
    BytesOut,
}

const COUNTERS: usize = Counter::BytesOut as usize + 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic([u64; COUNTERS]);

impl Index<Counter> for Traffic {
    type Output = u64;

    fn index(&self, counter: Counter) -> &u64 {
        &self.0[counter as usize]
    }
}

impl IndexMut<Counter> for Traffic {
    fn index_mut(&mut self, counter: Counter) -> &mut u64 {
        &mut self.0[counter as usize]
    }
}

impl AddAssign<&Self> for Traffic {
    fn add_assign(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, more)| *sum = sum.wrapping_add(more));
    }
}

/// A histogram of the sizes of bodies.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Sizes {
    /// Of those above the bound before and up to the bound itself. The last is for all the rest.
    pub counts: [u64; Sizes::BOUNDS.len() + 1],
    pub sum: u64,
}

impl Sizes {
    /// RabbitMQ's.
    pub const BOUNDS: [u64; 8] = [100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000, 50_000_000, 100_000_000];

    #[inline]
    pub fn record(&mut self, bytes: u64) {
        self.counts[Self::BOUNDS.iter().take_while(|bound| **bound < bytes).count()] += 1;
        self.sum = self.sum.wrapping_add(bytes);
    }
}

impl AddAssign<&Self> for Sizes {
    fn add_assign(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(sum, more)| *sum += more);
        self.sum = self.sum.wrapping_add(other.sum);
    }
}

/// A meter's reading.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Flow {
    pub total: Traffic,
    per_second: [f32; COUNTERS],
}

impl Flow {
    pub fn rate(&self, counter: Counter) -> f64 {
        self.per_second[counter as usize].into()
    }
}

impl AddAssign<&Self> for Flow {
    fn add_assign(&mut self, other: &Self) {
        self.total += &other.total;
        self.per_second.iter_mut().zip(other.per_second).for_each(|(sum, more)| *sum += more);
    }
}

#[derive(Clone, Copy, Default)]
struct Marks {
    total: Traffic,
    /// Each a time, and the total then.
    older: (u64, Traffic),
    newer: (u64, Traffic),
}

impl Marks {
    fn advance(&mut self, now_ms: u64) {
        let age_ms = now_ms.abs_diff(self.newer.0);
        if age_ms >= WINDOW_MS {
            // Anything counted in the last window would have moved the marks.
            self.older =
                if age_ms < 2 * WINDOW_MS { self.newer } else { (now_ms.saturating_sub(WINDOW_MS), self.total) };
            self.newer = (now_ms, self.total);
        }
    }
}

/// It takes no memory until something is counted.
#[derive(Default)]
pub struct Meter(Option<Box<Marks>>);

impl Meter {
    pub fn add(&mut self, now_ms: u64, traffic: &Traffic) {
        if *traffic != Traffic::default() {
            let marks = self.0.get_or_insert_default();
            marks.advance(now_ms);
            marks.total += traffic;
        }
    }

    /// `None` if nothing has ever been counted.
    pub fn read(&self, now_ms: u64) -> Option<Box<Flow>> {
        let mut marks = **self.0.as_ref()?;
        marks.advance(now_ms);
        let Marks { total, older: (since_ms, before), .. } = marks;
        let seconds = now_ms.saturating_sub(since_ms).max(WINDOW_MS) as f32 / 1000.0;
        let per_second = std::array::from_fn(|at| total.0[at].wrapping_sub(before.0[at]) as f32 / seconds);
        Some(Box::new(Flow { total, per_second }))
    }
}
