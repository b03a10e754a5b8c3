//! The primary's part for one queue: drawing shipments as the window allows, and knowing how late the standby is.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use leveret_broker::metadata::QueueId;
use leveret_broker::queue::{Notice, Position, Request, SHIPMENT_BYTES};
use leveret_broker::{Code, Refusal};
use leveret_engine::peer::{Wire, encode};
use leveret_engine::seam::channel::Waiters;
use leveret_engine::seam::{self, Instant};

use super::line::{Ending, Late, Message};
use super::pacing::{Allowance, Share};
use crate::caller::Caller;
use crate::feed::{Feed, FeedError};
use crate::packing::pack;
use crate::shard::Shard;

/// Shipped and not yet stored, before compression. It fills 2 Gbit/s at a round trip of 100 ms.
pub const WINDOW_BYTES: usize = 48 << 20;
/// So that a queue that the standby cannot store leaves room for the others.
const BYTES_PER_SLOT: usize = 32 << 20;
/// What a shipment counts for at least, since each is an entry at the standby.
const LEAST_BYTES: usize = 8 << 10;
/// Messages that come and go within this time never cross to the other site.
const ROUND_INTERVAL: Duration = Duration::from_millis(50);
/// How long a leader may have been gone before that is noticed.
const FAILURE_DELAY: Duration = Duration::from_millis(1200);

/// What the slots of one connection share.
pub struct Dock {
    pub shard: Rc<Shard>,
    pub wire: Rc<Wire>,
    pub window: Rc<Allowance>,
    pub openings: Rc<Allowance>,
    /// The handover for which this site has fallen quiet.
    pub quiet_for: Cell<Option<u64>>,
    pub sent_bytes: Cell<u64>,
}

struct Unstored {
    _share: Share,
    bytes: usize,
    messages: u64,
    moment: Option<Instant>,
}

pub struct Slot {
    number: u64,
    pub queue: QueueId,
    caller: Caller,
    unstored: RefCell<VecDeque<Unstored>>,
    has_room: Waiters,
    remaining: Cell<u64>,
    /// The queue has nothing that is not shipped.
    is_drawn: Cell<bool>,
    /// Unless the standby has it all, it has the queue as of then.
    as_of: Cell<Option<Instant>>,
    finished_for: Cell<Option<u64>>,
    pub has_ended: Cell<bool>,
}

impl Slot {
    pub fn new(shard: &Rc<Shard>, number: u64, queue: QueueId) -> Rc<Self> {
        let (unstored, has_room, remaining, is_drawn, as_of, finished_for, has_ended) = Default::default();
        let caller = Caller::new(shard);
        Rc::new(Self { number, queue, caller, unstored, has_room, remaining, is_drawn, as_of, finished_for, has_ended })
    }

    pub fn stored(&self) {
        let moment = self.unstored.borrow_mut().pop_front().and_then(|shipment| shipment.moment);
        self.as_of.update(|as_of| as_of.max(moment));
        self.has_room.wake();
    }

    fn is_all_stored(&self) -> bool {
        self.is_drawn.get() && self.unstored.borrow().is_empty()
    }

    fn fall_behind(&self, since: Instant) {
        if self.is_all_stored() {
            self.as_of.update(|as_of| as_of.max(Some(since)));
        }
        self.is_drawn.set(false);
    }

    /// Its next leader will say whether there is anything new.
    pub fn lose_leader(&self) {
        self.fall_behind(seam::now() - FAILURE_DELAY);
    }

    pub fn lateness(&self, quiet_for: Option<u64>) -> Option<Late> {
        if quiet_for.is_some() && self.finished_for.get() != quiet_for && self.is_drawn.get() {
            self.fall_behind(seam::now());
            self.caller.nudge();
        }
        (!self.is_all_stored()).then(|| Late {
            slot: self.number,
            age_ms: self.as_of.get().map(|as_of| (seam::now() - as_of).as_millis() as u64),
            messages: self.remaining.get() + self.unstored.borrow().iter().map(|it| it.messages).sum::<u64>(),
        })
    }

    pub async fn run(self: Rc<Self>, dock: Rc<Dock>, position: Position) {
        let Err(error) = self.ship(&dock, Feed::new(position)).await;
        let ending = match error {
            _ if !dock.shard.view().homes.contains_key(&self.queue) => Ending::Deleted,
            FeedError::Diverged(kinship) => Ending::Diverged(kinship),
            FeedError::Refused(refusal) => Ending::Trouble(refusal.reason),
        };
        self.has_ended.set(true);
        dock.wire.send(&Message::Ended { slot: self.number, ending });
    }

    async fn news(&self) -> Result<(), Refusal> {
        loop {
            match self.caller.next().await {
                Notice::News => return Ok(()),
                Notice::Severed(_) | Notice::Answer(_) => {
                    return Err(Code::InternalError.because("the queue's node has restarted, or is out of reach"));
                }
                _ => {}
            }
        }
    }

    async fn ship(&self, dock: &Dock, mut feed: Feed) -> Result<std::convert::Infallible, FeedError> {
        let ask = async |request| self.caller.ask(self.queue, request).await;
        let first_tap = async {
            self.caller.send(self.queue, Request::WatchChanges);
            feed.tap(&ask).await
        };
        dock.openings.open(first_tap).await?;
        loop {
            let (began, last_for) = (seam::now(), dock.quiet_for.get());
            if last_for.is_some() && self.finished_for.get() != last_for {
                dock.openings.open(ask(Request::Commit { is_last: true })).await?;
            }
            let is_frozen = self.ship_round(dock, &mut feed).await?;
            self.finished_for.set(last_for.filter(|_| is_frozen));
            self.is_drawn.set(true);
            self.news().await?;
            self.fall_behind(seam::now());
            seam::sleep_until(began + ROUND_INTERVAL).await;
        }
    }

    /// Returns whether the queue was frozen at its end.
    async fn ship_round(&self, dock: &Dock, feed: &mut Feed) -> Result<bool, FeedError> {
        let ask = async |request| self.caller.ask(self.queue, request).await;
        loop {
            let unstored_bytes = || self.unstored.borrow().iter().map(|shipment| shipment.bytes).sum::<usize>();
            self.has_room.until(|| (unstored_bytes() < BYTES_PER_SLOT).then_some(())).await;
            let mut share = dock.window.take(SHIPMENT_BYTES).await;
            let asked_at = seam::now();
            let Some(shipment) = feed.draw(&ask).await? else {
                drop(share);
                dock.openings.open(feed.tap(&ask)).await?;
                continue;
            };
            let (bytes, packed) = (shipment.weight().max(LEAST_BYTES), pack(&encode(&shipment)));
            share.resize(bytes);
            dock.sent_bytes.update(|sent| sent + packed.len() as u64);
            dock.wire.send(&Message::Shipment { slot: self.number, packed });
            let moment = shipment.age_ms.map(|ms| asked_at - Duration::from_millis(ms));
            self.unstored.borrow_mut().push_back(Unstored { _share: share, bytes, messages: shipment.count(), moment });
            self.remaining.set(shipment.remaining);
            if moment.is_some() {
                return Ok(shipment.delivered_ends.is_some());
            }
            seam::quiet().await;
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.caller.send(self.queue, Request::Untap);
    }
}
