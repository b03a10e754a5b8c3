//! One run of a link, from its first connection until it is told to stop, has finished, or gives up.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;

use futures_util::future::{Either, FutureExt, join3, select};
use leveret_engine::seam;
use leveret_links::{AckMode, DeleteAfter, Job, Kind, Pace, Relay, State, Terms, Uri};
use leveret_protocols::amqp10::client::Role;
use leveret_protocols::amqp091::client::Broken;

use super::end::End;
use super::speaker::Speaker;
use super::{STOP_PATIENCE, Slot, destination, dialling, federated_queue, shovelling, source};
use crate::shard::Shard;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Source,
    Destination,
}

#[derive(Default)]
enum Standing {
    #[default]
    Connecting,
    Up,
    Down(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// It has moved all that it was to.
    Finished,
    GaveUp,
}

pub struct Link<'a> {
    pub shard: &'a Rc<Shard>,
    pub slot: &'a Slot,
    pub job: &'a Job,
    pub pace: Pace,
    pub relay: RefCell<Relay>,
    /// Whether messages are wanted, which only a federated queue ever denies.
    pub has_demand: Cell<bool>,
    /// Why the destination takes nothing.
    pub blocked_by: RefCell<Option<String>>,
    /// What an operator should know, though the link works.
    pub notice: RefCell<Option<String>>,
    /// Known once a shovel has prepared its source.
    pub reads_stream: Cell<bool>,
    pub ending: Cell<Option<Ending>>,
    ends: RefCell<[Standing; 2]>,
    serial: u64,
}

pub async fn run(shard: &Rc<Shard>, slot: &Slot, job: &Job, serial: u64) {
    let local = [Uri::local(None)];
    let (mut pace, sources, destinations, source_redelivers) = match job {
        Job::Shovel(it) => (it.pace, &it.source.uris[..], &it.destination.uris[..], !it.queue.is_empty()),
        Job::Federate(upstream) => (upstream.pace, &upstream.uris[..], &local[..], true),
        Job::Invalid(_) => return,
    };
    // Only acks keep the source from handing over more than a shovel is to move.
    if pace.ack_mode == AckMode::NoAck && matches!(job, Job::Shovel(it) if it.delete_after != DeleteAfter::Never) {
        pace.ack_mode = AckMode::OnPublish;
    }
    let relay = RefCell::new(Relay::new(Terms { ack_mode: pace.ack_mode, source_redelivers }));
    let (has_demand, (blocked_by, notice, reads_stream, ending, ends)) =
        (Cell::new(slot.id.kind != Kind::Queue), Default::default());
    let link =
        &Link { shard, slot, job, pace, relay, has_demand, blocked_by, notice, reads_stream, ending, ends, serial };
    let aside = async {
        match job {
            Job::Shovel(shovel) => shovelling::keep_bookmark(link, shovel).await,
            _ if slot.id.kind == Kind::Queue => federated_queue::watch_demand(link).await,
            _ => {}
        }
    };
    let work =
        join3(link.keep_connected(Side::Source, sources), link.keep_connected(Side::Destination, destinations), aside);
    let patience = async {
        link.stopping().await;
        seam::sleep(STOP_PATIENCE).await;
    };
    select(pin!(work), pin!(patience)).await;
    let lost = link.relay.borrow().only_copies();
    if lost > 0 {
        tracing::error!("{} has stopped with {lost} unconfirmed messages that its source no longer has", slot.id);
    }
    slot.condition.borrow_mut().status.pending = 0;
    if slot.id.kind.is_shovel() {
        shovelling::conclude(link).await;
    }
}

impl Link<'_> {
    pub fn is_interrupted(&self) -> bool {
        self.slot.serial.get() != self.serial
    }

    pub fn is_stopping(&self) -> bool {
        self.is_interrupted() || self.ending.get().is_some()
    }

    pub async fn stopping(&self) {
        self.slot.changed.until(|| self.is_stopping().then_some(())).await;
    }

    pub async fn unless_stopping<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        match select(pin!(self.stopping()), pin!(work)).await {
            Either::Left(_) => None,
            Either::Right((outcome, _)) => Some(outcome),
        }
    }

    pub fn end_as(&self, ending: Ending) {
        self.ending.set(Some(ending));
        self.slot.changed.wake();
    }

    pub fn is_up(&self, side: Side) -> bool {
        matches!(self.ends.borrow()[side as usize], Standing::Up)
    }

    pub fn came_up(&self, side: Side, end: &End<impl Speaker>) {
        {
            let status = &mut self.slot.condition.borrow_mut().status;
            *if side == Side::Source { &mut status.source_uri } else { &mut status.destination_uri } = end.uri.clone();
        }
        self.stand(side, Standing::Up);
    }

    fn stand(&self, side: Side, standing: Standing) {
        self.ends.borrow_mut()[side as usize] = standing;
        self.slot.changed.wake();
        self.report();
    }

    pub fn report(&self) {
        let (ends, blocked_by, notice) = (self.ends.borrow(), self.blocked_by.borrow(), self.notice.borrow());
        let (mut relay, mut condition) = (self.relay.borrow_mut(), self.slot.condition.borrow_mut());
        condition.count(&mut relay);
        let (state, reason) = match (&*ends, blocked_by.as_deref().or(relay.refusal())) {
            ([_, Standing::Down(why)] | [Standing::Down(why), _], _) => (State::Down, Some(why.as_str())),
            ([Standing::Up, Standing::Up], None) => (State::Running, notice.as_deref()),
            ([Standing::Up, Standing::Up], reason) => (State::Blocked, reason),
            _ if self.is_stopping() => return,
            _ => (State::Starting, None),
        };
        condition.enter(self.shard, state, reason);
    }

    async fn keep_connected(&self, side: Side, uris: &[Uri]) {
        let (shard, id) = (self.shard, &self.slot.id);
        let Some((address, role)) = self.terminus(side) else {
            let serve = async |end: &mut End| match side {
                Side::Source => source::serve(self, end).await,
                Side::Destination => destination::serve(self, end).await,
            };
            return self.keep(side, async || dialling::connect(shard, id, uris).await, serve).await;
        };
        let serve = async |end: &mut End<_>| match side {
            Side::Source => source::receive(self, end).await,
            Side::Destination => destination::publish(self, end).await,
        };
        self.keep(side, async || dialling::attach(shard, id, uris, address, role).await, serve).await;
    }

    /// If that end speaks AMQP 1.0.
    fn terminus(&self, side: Side) -> Option<(&str, Role)> {
        let Job::Shovel(shovel) = self.job else { return None };
        let (end, role) = match side {
            Side::Source => (&shovel.source, Role::Receiver { accepts_at_once: self.pace.ack_mode == AckMode::NoAck }),
            Side::Destination => (&shovel.destination, Role::Sender { drops_released: shovel.drops_unroutable }),
        };
        Some((end.address.as_deref()?, role))
    }

    async fn keep<C: Speaker>(
        &self,
        side: Side,
        connect: impl AsyncFn() -> Result<End<C>, Broken>,
        serve: impl AsyncFn(&mut End<C>) -> Result<(), Broken>,
    ) {
        // Nothing is taken from the source until there is somewhere to put it.
        let may_connect = || (side == Side::Destination || self.is_up(Side::Destination)).then_some(());
        while let Some(connected) =
            self.unless_stopping(self.slot.changed.until(may_connect).then(|()| connect())).await
        {
            let (outcome, end) = match connected {
                Ok(mut end) => {
                    let outcome = serve(&mut end).await;
                    (outcome.map_err(|it| Broken { reason: format!("{}: {}", end.uri, it.reason), ..it }), Some(end))
                }
                Err(broken) => (Err(broken), None),
            };
            if side == Side::Source {
                self.relay.borrow_mut().source_lost();
            }
            match outcome {
                Ok(()) => self.stand(side, Standing::Connecting),
                Err(broken) => self.fail(side, broken),
            }
            let again_at = seam::now() + self.pace.reconnect_delay.unwrap_or_default();
            if let Some(end) = end {
                end.close().await;
            }
            self.unless_stopping(seam::sleep_until(again_at)).await;
        }
    }

    fn fail(&self, side: Side, Broken { code, reason }: Broken) {
        if side == Side::Destination {
            self.relay.borrow_mut().destination_lost(code.is_some());
        }
        let name = [["upstream", "this cluster at"], ["source", "destination"]]
            [usize::from(self.slot.id.kind.is_shovel())][side as usize];
        self.slot.condition.borrow_mut().status.failures += 1;
        self.stand(side, Standing::Down(format!("{name} {reason}")));
        if self.pace.reconnect_delay.is_none() && self.ending.get().is_none() {
            self.end_as(Ending::GaveUp);
        }
    }
}

pub fn cluster_name(shard: &Shard) -> String {
    shard.view().metadata.cluster_name(shard.node.amqp.cluster_name.as_deref()).to_owned()
}
