//! Which messages fall to whom, and when they are due.
//!
//! The run's messages are dealt round the queues, and on each queue round its publishers. So a count or a rate is
//! met exactly, publishers do not fire together, and a drain expects of each queue what a fill put there.

use super::workload::Workload;

const SECOND_NS: u128 = 1_000_000_000;

/// How many of `total` things, dealt in turn to `hands`, go to the hand at `place`.
pub fn share(total: u64, hands: u64, place: u64) -> u64 {
    total / hands + u64::from(place < total % hands)
}

/// One publisher's part of the run.
pub struct Schedule {
    publishers: u64,
    place: u64,
    rate_per_second: Option<u64>,
    messages: u64,
}

impl Schedule {
    pub fn new(workload: &Workload, queue: u16, publisher: u16) -> Self {
        let lanes = u64::from(workload.queues / workload.queues_per_lane());
        let publishers = lanes * u64::from(workload.publishers_per_queue);
        let place = u64::from(publisher) * lanes + u64::from(queue);
        let due_by_deadline = workload.rate_per_second.map_or(u64::MAX, |rate| {
            (u128::from(workload.deadline_ns()) * u128::from(rate)).div_ceil(SECOND_NS) as u64
        });
        let messages = share(workload.messages.unwrap_or(u64::MAX).min(due_by_deadline), publishers, place);
        Self { publishers, place, rate_per_second: workload.rate_per_second, messages }
    }

    pub fn messages(&self) -> u64 {
        self.messages
    }

    /// `None` with no fixed rate: a message is then due as soon as it can be sent.
    pub fn due_ns(&self, sequence: u64) -> Option<u64> {
        let number = u128::from(sequence * self.publishers + self.place);
        self.rate_per_second.map(|rate| (number * SECOND_NS / u128::from(rate)) as u64)
    }

    /// How many messages were due by `now_ns`, at a fixed rate.
    pub fn due_by(&self, now_ns: u64) -> Option<u64> {
        let total = u128::from(now_ns) * u128::from(self.rate_per_second?) / SECOND_NS + 1;
        Some(share(total as u64, self.publishers, self.place).min(self.messages))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fill_and_a_drain_agree_on_each_queues_share() {
        let workload = Workload::from_flags("--queues 3 --publishers 4 --messages 101").unwrap();
        let filled = |queue| (0..4).map(|publisher| Schedule::new(&workload, queue, publisher).messages()).sum::<u64>();
        assert_eq!([0, 1, 2].map(filled), [34, 34, 33]);
        assert_eq!([0, 1, 2].map(|queue| share(101, 3, queue)), [34, 34, 33]);
    }

    #[test]
    fn publishers_take_turns_at_a_fixed_rate() {
        let workload = Workload::from_flags("--publishers 2 --rate 1000 --duration 1s").unwrap();
        let second = Schedule::new(&workload, 0, 1);
        assert_eq!([0, 1].map(|sequence| second.due_ns(sequence)), [Some(1_000_000), Some(3_000_000)]);
        assert_eq!([0, 3_000_000, 5_000_000_000].map(|now_ns| second.due_by(now_ns).unwrap()), [0, 2, 500]);
    }
}
