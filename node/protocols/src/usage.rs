//! What a session has counted, until its host takes it.

use std::time::Duration;

use leveret_broker::Name;
use leveret_broker::traffic::{Counter, Sizes, Traffic};

const RECENT_EXCHANGES: usize = 16;

#[derive(Default)]
pub struct Usage {
    pub traffic: Traffic,
    pub sizes: Sizes,
    /// How long a batch's confirms took, and how many those were.
    pub confirm_waits: Vec<(Duration, u64)>,
    /// An exchange may be here more than once.
    pub by_exchange: Vec<(Name, Traffic)>,
}

impl Usage {
    #[inline]
    pub fn count_publish(&mut self, exchange: &Name, queues: usize) {
        let is_it = |(name, _): &(Name, Traffic)| Name::ptr_eq(name, exchange) || name == exchange;
        let back = self.by_exchange.iter().rev().take(RECENT_EXCHANGES).position(is_it).unwrap_or_else(|| {
            self.by_exchange.push((exchange.clone(), Traffic::default()));
            0
        });
        let at = self.by_exchange.len() - 1 - back;
        self.by_exchange[at].1[Counter::Published] += 1;
        self.by_exchange[at].1[Counter::Routed] += queues as u64;
    }
}
