//! A link's status, and telling the log and the event exchange of its changes.

use std::rc::Rc;
use std::time::Duration;

use leveret_broker::event::Event;
use leveret_broker::traffic::{Counter, Meter, Traffic};
use leveret_engine::seam::{self, Instant};
use leveret_links::{Job, Kind, LinkId, LinkStatus, Relay, State};

use crate::shard::Shard;

/// A destination that is nearly full blocks and unblocks a link many times a second.
const BLOCKED_WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub struct Condition {
    pub status: LinkStatus,
    meter: Meter,
    warned_at: Option<Instant>,
}

fn clock_ms() -> u64 {
    seam::now().0.as_millis() as u64
}

impl Condition {
    pub fn new(id: &LinkId, job: &Job) -> Self {
        Self {
            status: LinkStatus::new(id.clone(), job, seam::wall_clock_ms()),
            meter: Meter::default(),
            warned_at: None,
        }
    }

    /// Its counts and its last error carry over.
    pub fn begin(&mut self, job: &Job) {
        let LinkStatus { forwarded, failures, .. } = self.status;
        let fresh = LinkStatus::new(self.status.id.clone(), job, seam::wall_clock_ms());
        self.status = LinkStatus { forwarded, failures, last_error: self.status.last_error.take(), ..fresh };
    }

    pub fn status(&self) -> LinkStatus {
        let per_second = self.meter.read(clock_ms()).map_or(0.0, |flow| flow.rate(Counter::Confirmed));
        LinkStatus { per_second, ..self.status.clone() }
    }

    pub fn count(&mut self, relay: &mut Relay) {
        let mut traffic = Traffic::default();
        traffic[Counter::Confirmed] = std::mem::take(&mut relay.forwarded);
        self.meter.add(clock_ms(), &traffic);
        self.status.forwarded += traffic[Counter::Confirmed];
        (self.status.pending, self.status.remaining) = (relay.held(), relay.remaining());
    }

    pub fn enter(&mut self, shard: &Rc<Shard>, state: State, reason: Option<&str>) {
        let status = &mut self.status;
        if (status.state, status.reason.as_deref()) == (state, reason) {
            return;
        }
        let (before, now_ms, id) = (std::mem::replace(&mut status.state, state), seam::wall_clock_ms(), &status.id);
        status.since_ms = if before == state { status.since_ms } else { now_ms };
        status.reason = reason.map(str::to_owned);
        status.last_error = status.reason.clone().map(|reason| (now_ms, reason)).or(status.last_error.take());
        let was_connected = matches!(before, State::Running | State::Blocked);
        match (state, reason) {
            (State::Blocked, _) if self.warned_at.is_some_and(|at| seam::now() - at < BLOCKED_WARNING_INTERVAL) => {}
            (State::Blocked, Some(reason)) => {
                self.warned_at = Some(seam::now());
                tracing::warn!("{id} holds messages back: {reason:?}");
            }
            (_, Some(reason)) => tracing::warn!("{id}: {reason:?}"),
            (State::Running, None) if was_connected => {}
            (_, None) => tracing::info!("{id} is {}", state.name(id.kind)),
        }
        if before != state && !(was_connected && matches!(state, State::Running | State::Blocked)) {
            shard.announce(|| {
                let event = self.event("shovel.worker.status", "federation.link.status");
                let event = event.text("status", state.name(self.status.id.kind));
                reason.into_iter().fold(event, |event, reason| event.text("reason", reason))
            });
        }
    }

    pub fn announce_removal(&self, shard: &Rc<Shard>) {
        shard.announce(|| self.event("shovel.worker.removed", "federation.link.removed"));
    }

    fn event(&self, of_shovel: &'static str, of_federation: &'static str) -> Event {
        let id @ LinkId { kind, vhost, name, upstream, .. } = &self.status.id;
        match kind {
            Kind::Static => Event::new(of_shovel).text("name", name),
            Kind::Dynamic => Event::new(of_shovel).text("name", name).text("vhost", vhost),
            _ => {
                let event = Event::new(of_federation).text(kind.name(), name).text("type", kind.name());
                event.text("vhost", vhost).text("upstream", upstream).text("id", id.short())
            }
        }
    }
}
