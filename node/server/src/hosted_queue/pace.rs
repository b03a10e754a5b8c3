//! Spacing out a replicated queue's small entries under a steady flow of publishes.
//!
//! Each entry costs every replica a sync and a round trip. Sent as fast as they come, a few thousand messages a second
//! keep the disks as busy as full load does. Publishers that wait for their confirms would be slowed by a pause, but the
//! first one gathers them all into one entry. Nothing is then behind it, which ends the pacing.

use std::time::Duration;

use leveret_engine::seam::Instant;

/// The flow is steady once this many commits in a row have found more publishes behind them.
const STEADY_COMMITS: u32 = 32;
const MAX_SPACING: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Pace {
    busy_commits: u32,
    spacing: Duration,
    last_proposed: Option<Instant>,
}

impl Pace {
    pub fn proposed(&mut self, now: Instant) {
        self.last_proposed = Some(now);
    }

    pub fn committed(&mut self, took: Duration, has_more_behind: bool) {
        self.busy_commits = if has_more_behind { self.busy_commits.saturating_add(1) } else { 0 };
        self.spacing = (2 * took).min(MAX_SPACING);
    }

    /// Until when a small entry should wait, if it should.
    pub fn pause(&self, now: Instant) -> Option<Instant> {
        let until = self.last_proposed? + self.spacing;
        (self.busy_commits >= STEADY_COMMITS && now < until).then_some(until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How long the next entry waits after `count` commits that took `took_us`, each with more behind it but for `idle`.
    fn pause_us(count: u32, took_us: u64, idle: Option<u32>) -> Option<u128> {
        let (mut pace, now) = (Pace::default(), Instant::default());
        for commit in 0..count {
            pace.proposed(now);
            pace.committed(Duration::from_micros(took_us), Some(commit) != idle);
        }
        assert_eq!(pace.pause(now + MAX_SPACING), None);
        pace.pause(now).map(|until| (until - now).as_micros())
    }

    #[test]
    fn entries_of_a_steady_flow_are_two_commits_apart_but_a_millisecond_at_most() {
        assert_eq!([100, 400, 30_000].map(|took_us| pause_us(100, took_us, None)), [Some(200), Some(800), Some(1000)]);
    }

    #[test]
    fn a_burst_does_not_wait_nor_does_what_follows_a_commit_with_nothing_behind_it() {
        assert_eq!(pause_us(STEADY_COMMITS - 1, 400, None), None);
        assert_eq!(pause_us(100, 400, Some(90)), None);
    }
}
