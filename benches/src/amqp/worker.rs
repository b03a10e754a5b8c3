//! The event loop of one thread.

use std::io::ErrorKind;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use anyhow::Result;
use mio::{Events, Poll, Token};

use super::alarm::{Alarm, MIN_SLEEP_NS};
use super::lane::Lane;
use super::tally::{Clock, Tally};
use crate::progress::INTERVAL;

const INTERVAL_NS: u64 = INTERVAL.as_nanos() as u64;
const TICK_NS: u64 = INTERVAL_NS / 10;
const ALARM: Token = Token(usize::MAX);

pub struct Worker<'a> {
    lanes: Vec<Lane<'a>>,
    /// When each lane needs its next turn. Passing over the others keeps thousands of quiet connections cheap.
    turns_ns: Vec<u64>,
    /// For each token, the lane and the connection within it.
    places: Vec<(usize, usize)>,
    poll: Poll,
    events: Events,
    alarm: Alarm,
}

impl<'a> Worker<'a> {
    pub fn new(mut lanes: Vec<Lane<'a>>) -> Result<Self> {
        let poll = Poll::new()?;
        let mut places = Vec::new();
        for (lane_index, lane) in lanes.iter_mut().enumerate() {
            for index in 0..lane.connection_count() {
                lane.connection(index).register(poll.registry(), Token(places.len()))?;
                places.push((lane_index, index));
            }
        }
        let alarm = Alarm::new(poll.registry(), ALARM)?;
        Ok(Self {
            turns_ns: vec![0; lanes.len()],
            lanes,
            events: Events::with_capacity(places.len() + 1),
            places,
            poll,
            alarm,
        })
    }

    /// Runs until its lanes are done or `stop` is set. Sends a tally for each interval, the last one cut short.
    pub fn run(mut self, clock: Clock, stop: &AtomicBool, tallies: SyncSender<Tally>) -> Result<()> {
        let mut tally = Tally::default();
        let (mut next_tick_ns, mut interval_end_ns) = (TICK_NS, INTERVAL_NS);
        loop {
            let now_ns = clock.now_ns();
            if now_ns >= next_tick_ns {
                next_tick_ns = (now_ns + 1).next_multiple_of(TICK_NS);
                self.lanes.iter_mut().try_for_each(|lane| lane.tick(now_ns, &mut tally))?;
                self.turns_ns.fill(0);
            }
            while now_ns >= interval_end_ns {
                tallies.send(Tally { end_ns: interval_end_ns, ..std::mem::take(&mut tally) })?;
                interval_end_ns += INTERVAL_NS;
            }
            let mut next_turn_ns = u64::MAX;
            for (lane, turn_ns) in self.lanes.iter_mut().zip(&mut self.turns_ns) {
                if *turn_ns <= now_ns {
                    *turn_ns = lane.turn(clock, &mut tally)?;
                }
                next_turn_ns = next_turn_ns.min(*turn_ns);
            }
            if stop.load(Ordering::Relaxed) || self.lanes.iter().all(Lane::is_done) {
                break;
            }
            self.wait(clock.now_ns(), next_turn_ns, next_tick_ns)?;
        }
        tallies.send(Tally { end_ns: clock.now_ns(), ..tally })?;
        drop(tallies);
        self.lanes.iter().filter(|lane| lane.is_done()).try_for_each(Lane::check_nothing_lost)?;
        self.lanes.into_iter().try_for_each(Lane::close)
    }

    fn wait(&mut self, now_ns: u64, next_turn_ns: u64, next_tick_ns: u64) -> Result<()> {
        let mut timeout_ns = next_tick_ns.saturating_sub(now_ns);
        if next_turn_ns <= now_ns.saturating_sub(MIN_SLEEP_NS) {
            timeout_ns = 0;
        } else if next_turn_ns != u64::MAX {
            self.alarm.set(now_ns, next_turn_ns)?;
        }
        match self.poll.poll(&mut self.events, Some(Duration::from_nanos(timeout_ns))) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
            outcome => outcome?,
        }
        for event in self.events.iter().filter(|event| event.token() != ALARM) {
            let (lane, index) = self.places[event.token().0];
            self.lanes[lane].connection(index).notice(event);
            self.turns_ns[lane] = 0;
        }
        Ok(())
    }
}
