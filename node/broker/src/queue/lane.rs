//! The ready messages of one priority. They go out lowest number first.

use super::horizon::Horizon;
use super::reader::Reader;
use crate::Numbers;

/// A classic queue's priority, or one of a quorum queue's three.
pub type Level = u16;
pub const NORMAL: Level = 0;
/// In a quorum queue, priorities above 4.
pub const HIGH: Level = 1;
/// Returned messages whose back-off is over.
pub const RETRIED: Level = 256;

pub struct Lane {
    pub ready: Numbers,
    /// None from here on has been delivered.
    pub delivered_end: u64,
    pub horizon: Horizon,
    /// The end of its messages that outlive a restart, proposed ones included.
    pub stored_end: u64,
    pub reader: Reader,
    /// A message that was found at the head, and when it expires.
    pub known_deadline: Option<(u64, u64)>,
}

impl Lane {
    pub fn new(horizon: u64, stored_end: u64) -> Self {
        let (ready, reader) = Default::default();
        Self { ready, delivered_end: horizon, horizon: Horizon::new(horizon), stored_end, reader, known_deadline: None }
    }
}
