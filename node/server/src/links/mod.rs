//! Running shovels and federation links.
//!
//! The first shard works out which links are this node's, and gives each to a shard. There it is one task, whose two
//! ends connect, fail and reconnect apart from each other, around one relay.

mod condition;
mod destination;
mod dialling;
mod end;
mod federated_exchange;
mod federated_queue;
mod link;
mod pipe;
mod shovelling;
mod source;
mod speaker;
mod supervisor;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use leveret_broker::metadata::{Annotation, Bookmark, Command, Provision};
use leveret_broker::{Name, Refusal};
use leveret_engine::seam::channel::Waiters;
use leveret_engine::seam::{self, Instant};
use leveret_links::{Job, Kind, LinkId, LinkStatus, SHOVEL, State};

use crate::shard::Shard;
use condition::Condition;
pub use supervisor::{reconcile, retire, supervise, unplaced};

/// How long a link that is told to stop waits for the confirms of what it holds.
const STOP_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, PartialEq)]
enum Order {
    Run(Job),
    Pause(Job),
    /// It is no longer this node's.
    Leave,
    /// Its definition is gone, and what it has declared upstream goes too, unless another link uses it.
    Remove {
        shares_queue: bool,
    },
}

/// A link's place on its shard. One task carries its orders out in turn, so that two runs of it never overlap.
struct Slot {
    id: LinkId,
    order: RefCell<Order>,
    /// Raised with each order and restart.
    serial: Cell<u64>,
    /// Fresher than the metadata's.
    bookmark: Cell<Option<Bookmark>>,
    condition: RefCell<Condition>,
    changed: Waiters,
}

#[derive(Default)]
pub struct Links {
    slots: RefCell<BTreeMap<LinkId, Rc<Slot>>>,
    slot_freed: Waiters,
    /// These two only on the first shard.
    supervisor: RefCell<supervisor::Supervisor>,
    pub metadata_changed: Waiters,
}

impl Links {
    pub fn statuses(&self) -> Vec<LinkStatus> {
        let is_here = |slot: &&Rc<Slot>| matches!(*slot.order.borrow(), Order::Run(_) | Order::Pause(_));
        self.slots.borrow().values().filter(is_here).map(|slot| slot.condition.borrow().status()).collect()
    }

    pub fn restart(&self, link: &LinkId) {
        self.slots.borrow().get(link).inspect(|slot| slot.interrupt());
    }

    /// For when all have been told to leave.
    pub async fn stopped(&self) {
        let stopped = self.slot_freed.until(|| self.slots.borrow().is_empty().then_some(()));
        seam::timeout_at(seam::now() + 2 * STOP_PATIENCE, stopped).await;
    }

    fn look_at_bindings(&self) {
        self.slots.borrow().values().filter(|slot| slot.id.kind == Kind::Exchange).for_each(|slot| slot.changed.wake());
    }

    /// A link that is new here starts no sooner than `not_before`.
    fn give(&self, shard: &Rc<Shard>, id: LinkId, order: Order, not_before: Instant) {
        let mut slots = self.slots.borrow_mut();
        if let Some(slot) = slots.get(&id) {
            slot.order.replace(order);
            slot.interrupt();
        } else if let Order::Run(job) | Order::Pause(job) = &order {
            let (condition, job) = (RefCell::new(Condition::new(&id, job)), job.clone());
            let (order, (serial, bookmark, changed)) = (RefCell::new(order), Default::default());
            let slot = Rc::new(Slot { id: id.clone(), order, serial, bookmark, condition, changed });
            slots.insert(id, slot.clone());
            seam::spawn(obey(shard.clone(), slot, job, not_before));
        }
    }
}

impl Slot {
    fn interrupt(&self) {
        self.serial.update(|serial| serial + 1);
        self.changed.wake();
    }

    async fn interrupted_since(&self, serial: u64) {
        self.changed.until(|| (self.serial.get() != serial).then_some(())).await;
    }

    async fn annotate(
        &self,
        shard: &Rc<Shard>,
        annotation: Annotation,
        with: Option<Provision>,
    ) -> Result<(), Refusal> {
        let provisions = with.into_iter().chain([Provision::Link { link: self.id.key(), annotation }]);
        shard.commit(Name::default(), Command::Provide(provisions.collect())).await
    }
}

async fn obey(shard: Rc<Shard>, slot: Rc<Slot>, mut last_job: Job, not_before: Instant) {
    loop {
        let (order, serial) = (slot.order.borrow().clone(), slot.serial.get());
        if let Order::Run(job) | Order::Pause(job) = &order {
            last_job = job.clone();
            slot.condition.borrow_mut().begin(job);
        }
        match &order {
            Order::Run(Job::Invalid(why)) => slot.condition.borrow_mut().enter(&shard, State::Down, Some(why)),
            Order::Run(job) => {
                if seam::timeout_at(not_before, slot.interrupted_since(serial)).await.is_none() {
                    link::run(&shard, &slot, job, serial).await;
                }
            }
            Order::Pause(_) => slot.condition.borrow_mut().enter(&shard, State::Paused, None),
            Order::Leave => {}
            Order::Remove { shares_queue } => clear_up(&shard, &slot, &last_job, *shares_queue).await,
        }
        if matches!(order, Order::Leave | Order::Remove { .. }) && slot.serial.get() == serial {
            shard.links.slots.borrow_mut().remove(&slot.id);
            return shard.links.slot_freed.wake();
        }
        slot.interrupted_since(serial).await;
    }
}

async fn clear_up(shard: &Rc<Shard>, slot: &Slot, job: &Job, shares_queue: bool) {
    slot.condition.borrow().announce_removal(shard);
    slot.bookmark.set(None);
    let is_defined_again = slot.id.kind == Kind::Dynamic
        && shard.view().metadata.vhost(&slot.id.vhost).is_some_and(|it| it.parameter(SHOVEL, &slot.id.name).is_some());
    if !is_defined_again && shard.view().metadata.link_note(&slot.id.key()) != Default::default() {
        // A note that stays only matters to a later link of the same name, whose status shows it.
        let _ = slot.annotate(shard, Annotation::Forgotten, None).await;
    }
    if let Job::Federate(upstream) = job
        && slot.id.kind == Kind::Exchange
        && !(upstream.leaves_resources || shares_queue)
        && let Err(broken) = federated_exchange::remove_resources(shard, &slot.id, upstream).await
    {
        tracing::warn!("{} is removed, but its queue is left upstream: {:?}", slot.id, broken.reason);
    }
}
