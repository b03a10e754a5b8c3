//! How large a queue's messages are, in bounded memory: the mean body size of stretches that grow with their age.

use serde::{Deserialize, Serialize};

use crate::Numbers;
use crate::message::MessageBlock;

const MAX_STRETCHES: usize = 48;

/// Each stretch's first number and mean. It lasts until the next.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sizes(Vec<(u64, f64)>);

/// `None` if there are no messages.
pub fn mean_body_bytes(blocks: &[MessageBlock]) -> Option<f64> {
    let count: u64 = blocks.iter().map(|block| u64::from(block.count)).sum();
    (count > 0).then(|| blocks.iter().map(MessageBlock::body_bytes).sum::<u64>() as f64 / count as f64)
}

impl Sizes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn push(&mut self, first: u64, mean: f64) {
        // The numbers of transient messages come again after a restart.
        self.0.truncate(self.0.partition_point(|(other, _)| *other < first));
        self.0.push((first, mean));
        if self.0.len() > MAX_STRETCHES {
            let share_of_age =
                |three: &[(u64, f64)]| (three[2].0 - three[0].0) as f64 / (first - three[2].0 + 1) as f64;
            let shares = self.0.windows(3).map(share_of_age).enumerate();
            let at = shares.min_by(|one, other| one.1.total_cmp(&other.1)).map_or(0, |(at, _)| at);
            let ((start, older), (middle, newer), (end, _)) = (self.0[at], self.0[at + 1], self.0[at + 2]);
            self.0[at].1 = (older * (middle - start) as f64 + newer * (end - middle) as f64) / (end - start) as f64;
            self.0.remove(at + 1);
        }
    }

    pub fn extend(&mut self, later: &Self) {
        later.0.iter().for_each(|(first, mean)| self.push(*first, *mean));
    }

    pub fn take_below(&mut self, end: u64) -> Self {
        Self(self.0.extract_if(.., |(first, _)| *first < end).collect())
    }

    /// Exact, unless `numbers` has part of a stretch whose messages differ in size.
    pub fn weigh(&self, numbers: &Numbers) -> u64 {
        let (mut bytes, mut left) = (0.0, numbers.len());
        for (first, mean) in self.0.iter().rev() {
            if left == 0 {
                break;
            }
            let below = first.checked_sub(1).map_or(0, |last| numbers.rank(last));
            bytes += std::mem::replace(&mut left, below).saturating_sub(below) as f64 * mean;
        }
        bytes.round() as u64
    }
}
