//! Tells how long something awaited has stood still.

use std::time::Duration;

#[derive(Default)]
pub struct Watchdog {
    progress: u64,
    since_ns: u64,
}

impl Watchdog {
    /// How long `progress` has been unchanged while `waiting`. Call it regularly.
    pub fn stalled_for(&mut self, now_ns: u64, waiting: bool, progress: u64) -> Duration {
        if !waiting || progress != self.progress {
            *self = Self { progress, since_ns: now_ns };
        }
        Duration::from_nanos(now_ns - self.since_ns)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_idling_nor_slow_progress_is_a_stall() {
        let mut watchdog = Watchdog::default();
        let stalls = [(10, false, 0), (20, true, 0), (30, true, 0), (40, true, 1)]
            .map(|(now_ns, waiting, progress)| watchdog.stalled_for(now_ns, waiting, progress).as_nanos());
        assert_eq!(stalls, [0, 10, 20, 0]);
    }
}
