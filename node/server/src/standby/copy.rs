//! The standby's part for one queue: saying what it has, and storing the shipments that follow from that.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use leveret_broker::metadata::QueueId;
use leveret_broker::queue::{Answer, Request, Shipment};
use leveret_engine::peer::{Wire, decode};
use leveret_engine::seam::{self, channel::Inbox};

use super::line::{Ending, Message};
use super::pacing::Allowance;
use super::set_aside;
use crate::caller::Caller;
use crate::feed::unexpected;
use crate::node::Home;
use crate::packing::unpack;
use crate::shard::Shard;

const RETRY_AFTER: Duration = Duration::from_secs(1);

/// What the copies of one connection share.
pub struct Yard {
    pub shard: Rc<Shard>,
    pub wire: Rc<Wire>,
    pub openings: Rc<Allowance>,
    pub slots: RefCell<BTreeMap<u64, Rc<Copy>>>,
    pub last_slot: Cell<u64>,
    /// They cannot follow from where they are, and are to be declared anew.
    pub spent: RefCell<BTreeSet<QueueId>>,
}

impl Yard {
    pub fn release(&self, copy: &Copy) {
        if let Some(slot) = copy.slot.take() {
            self.slots.borrow_mut().remove(&slot);
            self.wire.send(&Message::Unfollow { slot });
        }
    }
}

pub struct Copy {
    pub home: Home,
    pub slot: Cell<Option<u64>>,
    pub arrivals: Inbox<Result<Bytes, Ending>>,
    pub trouble: RefCell<Option<String>>,
    /// How many messages it lacked when it last had to turn a shipment down.
    pub refused: Cell<Option<u64>>,
    /// What it holds was deleted on purpose, and need not be set aside.
    was_deleted: Cell<bool>,
}

fn trouble(reason: impl ToString) -> Ending {
    Ending::Trouble(reason.to_string())
}

impl Copy {
    pub fn new(home: Home) -> Rc<Self> {
        let (slot, arrivals, trouble, refused, was_deleted) = Default::default();
        Rc::new(Self { home, slot, arrivals, trouble, refused, was_deleted })
    }

    pub async fn run(self: Rc<Self>, yard: Rc<Yard>) {
        loop {
            let Err(ending) = self.follow(&yard).await;
            yard.release(&self);
            while self.arrivals.pop().is_some() {}
            let trouble = match ending {
                Ending::Trouble(reason) => reason,
                Ending::Deleted => {
                    self.was_deleted.set(true);
                    "it has been deleted at the primary".to_owned()
                }
                Ending::Diverged(kinship) => {
                    let keeping = set_aside::queue(&yard.shard, &self.home, kinship.shared_end);
                    match if self.was_deleted.get() { Ok(()) } else { yard.openings.open(keeping).await } {
                        Ok(()) => return yard.spent.borrow_mut().extend([self.home.definition.id]),
                        Err(reason) => reason,
                    }
                }
            };
            self.trouble.replace(Some(trouble));
            seam::sleep(RETRY_AFTER).await;
        }
    }

    async fn follow(self: &Rc<Self>, yard: &Yard) -> Result<std::convert::Infallible, Ending> {
        let (caller, Home { vhost, definition, .. }) = (Caller::new(&yard.shard), &self.home);
        let ask = async |request| caller.ask(definition.id, request).await.map_err(|refusal| trouble(refusal.reason));
        let Answer::Position(position) = yard.openings.open(ask(Request::Position)).await? else {
            return Err(trouble(unexpected().reason));
        };
        let slot = yard.last_slot.replace(yard.last_slot.get() + 1) + 1;
        self.slot.set(Some(slot));
        yard.slots.borrow_mut().insert(slot, self.clone());
        yard.wire.send(&Message::Follow {
            slot,
            vhost: vhost.clone(),
            name: definition.name.clone(),
            position: *position,
        });
        loop {
            let shipment: Shipment =
                decode(&unpack(&self.arrivals.next().await?).map_err(trouble)?).map_err(trouble)?;
            if let Some(alarm) = yard.shard.alarms.in_force.get().filter(|_| !shipment.messages.is_empty()) {
                self.refused.set(Some(shipment.count().saturating_add(shipment.remaining)));
                ask(Request::Copy(Box::new(shipment.only_releases()))).await?;
                return Err(trouble(format!("this site is {}", alarm.reason())));
            }
            ask(Request::Copy(Box::new(shipment))).await?;
            yard.wire.send(&Message::Stored { slot });
            self.trouble.take();
            self.refused.take();
            self.was_deleted.set(false);
        }
    }
}
