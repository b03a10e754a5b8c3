//! Publishers, and the audience of each queue that their messages reach: one queue, or all in a fan-out.

use anyhow::{Context, Result};

use super::audience::Audience;
use super::client::{Connection, Uri};
use super::publisher::Publisher;
use super::queues::Queue;
use super::tally::{Clock, Ledger, Tally};
use super::workload::Workload;

pub struct Lane<'a> {
    workload: &'a Workload,
    /// What the publishers are doing, for errors.
    activity: String,
    publishers: Vec<Publisher<'a>>,
    audiences: Vec<Audience<'a>>,
    published: Ledger,
}

impl<'a> Lane<'a> {
    /// There must be a queue.
    pub fn open(uri: &Uri, consumer_uri: &Uri, workload: &'a Workload, queues: &'a [Queue]) -> Result<Self> {
        let audiences = queues.iter().map(|queue| Audience::open(consumer_uri, workload, queue));
        let audiences = audiences.collect::<Result<_>>()?;
        let activity = match workload.exchange {
            Some(_) => format!("publishing to exchange `{}`", workload.queue_prefix),
            None => format!("publishing to {}", queues[0]),
        };
        let publishers =
            (0..workload.publishers_per_queue).map(|number| Publisher::open(uri, workload, &queues[0], number));
        let publishers = publishers.collect::<Result<_>>().with_context(|| activity.clone())?;
        Ok(Self { workload, activity, publishers, audiences, published: Ledger::default() })
    }

    pub fn connection_count(&self) -> usize {
        self.publishers.len() + self.audiences.len() * usize::from(self.workload.consumers_per_queue)
    }

    pub fn connection(&mut self, index: usize) -> &mut Connection {
        let consumers = usize::from(self.workload.consumers_per_queue);
        match index.checked_sub(self.publishers.len()) {
            None => &mut self.publishers[index].connection,
            Some(index) => &mut self.audiences[index / consumers].consumers[index % consumers].connection,
        }
    }

    /// Gives every connection a turn. Returns when the next turn is needed, if no socket asks for one sooner.
    pub fn turn(&mut self, clock: Clock, tally: &mut Tally) -> Result<u64> {
        let mut next_turn_ns = u64::MAX;
        for audience in &mut self.audiences {
            if audience.turn(clock, tally)? {
                next_turn_ns = 0;
            }
        }
        let ceiling = self.ceiling();
        for publisher in &mut self.publishers {
            publisher.turn(clock, ceiling, &mut self.published, tally).with_context(|| self.activity.clone())?;
            let due_ns = match publisher.connection.is_ready() {
                true => Some(0),
                false => publisher.next_due_ns().filter(|_| self.published.messages < ceiling),
            };
            next_turn_ns = next_turn_ns.min(due_ns.unwrap_or(u64::MAX));
        }
        Ok(next_turn_ns)
    }

    /// The checks that need not run on every turn.
    pub fn tick(&mut self, now_ns: u64, tally: &mut Tally) -> Result<()> {
        for publisher in &mut self.publishers {
            publisher.tick(now_ns, tally).with_context(|| self.activity.clone())?;
        }
        // A publisher that is itself held up will soon give the better explanation.
        let is_excused = self.publishers.iter().any(Publisher::is_held_up);
        self.audiences.iter_mut().try_for_each(|audience| audience.tick(now_ns, self.published, is_excused))
    }

    pub fn is_done(&self) -> bool {
        self.publishers.iter().all(Publisher::is_done)
            && self.audiences.iter().all(|audience| audience.is_done(self.published))
    }

    pub fn check_nothing_lost(&self) -> Result<()> {
        let mut audiences = self.audiences.iter().filter(|_| self.workload.publishes());
        audiences.try_for_each(|audience| audience.check_nothing_lost(self.published))
    }

    pub fn close(self) -> Result<()> {
        self.publishers.into_iter().for_each(Publisher::close);
        self.audiences.into_iter().try_for_each(Audience::close)
    }

    /// How many messages may have been published by now, given how far the slowest audience has got.
    fn ceiling(&self) -> u64 {
        let slowest = || self.audiences.iter().map(Audience::messages).min().unwrap_or(0);
        self.workload.max_backlog.map_or(u64::MAX, |backlog| slowest().saturating_add(backlog))
    }
}
