//! The memory that one shard's connections may tie up in what they have sent, from the socket to the disk.
//!
//! While there is room, only a connection's own credit holds it back. Once it is full, each may still have
//! [`ASSURED_BYTES`] on their way, so small messages and acks go on. Larger ones take turns, and so are sure to be finished.
//! A vhost that holds little is not held back at all, however many connections another has.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::task::Waker;

use leveret_broker::Name;
use leveret_protocols::Load;

const ASSURED_BYTES: usize = 32 << 10;
/// So that one message arrives while another is stored, if the intake has room for two.
const MAX_TURNS: usize = 2;
/// A client that moves less than this between two reviews is idle.
const PROGRESS_BYTES: usize = 64 << 10;
/// An idle client that holds this much is closed after so many reviews, if others wait. One with less only loses its turn.
const HOARD_BYTES: usize = 256 << 10;
const IDLE_REVIEWS_ALLOWED: u32 = 3;
/// No one is closed until idle clients hold one in so many parts of the intake, since it would gain the others little.
const IDLE_PARTS: usize = 4;
/// The vhosts that hold anything share one in so many parts of the intake again, which they may use though it is full.
const VHOSTS_PARTS: usize = 4;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Place {
    #[default]
    Outside,
    InLine,
    InTurn,
}

/// What one vhost's connections hold.
struct Tenant {
    vhost: Name,
    held_bytes: Cell<usize>,
}

pub struct Intake {
    pub limit_bytes: usize,
    held_bytes: Cell<usize>,
    idle_bytes: Cell<usize>,
    line: RefCell<VecDeque<(Rc<Cell<Place>>, Waker)>>,
    turns: Cell<usize>,
    max_turns: usize,
    has_held_back: Cell<bool>,
    tenants: RefCell<BTreeMap<Name, Rc<Tenant>>>,
    holding_tenants: Cell<usize>,
}

impl Intake {
    pub fn new(limit_bytes: usize, max_message_bytes: usize) -> Rc<Self> {
        let (held_bytes, idle_bytes, line, turns, has_held_back, tenants, holding_tenants) = Default::default();
        let max_turns = (limit_bytes / max_message_bytes.max(1)).clamp(1, MAX_TURNS);
        Rc::new(Self {
            limit_bytes,
            held_bytes,
            idle_bytes,
            line,
            turns,
            max_turns,
            has_held_back,
            tenants,
            holding_tenants,
        })
    }

    fn is_full(&self) -> bool {
        self.held_bytes.get() >= self.limit_bytes
    }

    /// Whether someone has had to wait since this was last asked.
    pub fn take_contention(&self) -> bool {
        self.has_held_back.take() || !self.line.borrow().is_empty()
    }

    fn call_next(&self) {
        while (!self.is_full() || self.turns.get() < self.max_turns)
            && let Some((place, waker)) = self.line.borrow_mut().pop_front()
        {
            place.set(if self.is_full() { Place::InTurn } else { Place::Outside });
            self.turns.update(|turns| turns + usize::from(self.is_full()));
            waker.wake();
        }
    }
}

/// One connection's part in an intake.
pub struct Account {
    intake: Rc<Intake>,
    /// Once the connection has opened a vhost.
    tenant: Option<Rc<Tenant>>,
    load: Load,
    place: Rc<Cell<Place>>,
    /// In either direction, since the last review.
    moved_bytes: usize,
    idle_reviews: u32,
    /// What it held at the last review if it was idle then, and still holds.
    idle_bytes: usize,
}

impl Account {
    pub fn new(intake: Rc<Intake>) -> Self {
        Self {
            intake,
            tenant: None,
            load: Load::default(),
            place: Rc::default(),
            moved_bytes: 0,
            idle_reviews: 0,
            idle_bytes: 0,
        }
    }

    /// Only the first call counts.
    pub fn enter(&mut self, vhost: &Name) {
        if self.tenant.is_none() {
            let new = || Rc::new(Tenant { vhost: vhost.clone(), held_bytes: Cell::new(0) });
            self.tenant = Some(self.intake.tenants.borrow_mut().entry(vhost.clone()).or_insert_with(new).clone());
            self.charge_tenant(0, self.load.bytes());
        }
    }

    fn charge_tenant(&self, before_bytes: usize, after_bytes: usize) {
        let Some(Tenant { held_bytes, .. }) = self.tenant.as_deref() else { return };
        let was_holding = held_bytes.replace(held_bytes.get() + after_bytes - before_bytes) > 0;
        self.intake
            .holding_tenants
            .update(|count| count + usize::from(held_bytes.get() > 0) - usize::from(was_holding));
    }

    fn lacks_room(&self) -> bool {
        let share_bytes = || self.intake.limit_bytes / VHOSTS_PARTS / self.intake.holding_tenants.get().max(1);
        self.intake.is_full() && self.tenant.as_ref().is_none_or(|tenant| tenant.held_bytes.get() >= share_bytes())
    }

    pub fn update(&mut self, load: Load) {
        let before = std::mem::replace(&mut self.load, load);
        self.intake.held_bytes.update(|held| held + load.bytes() - before.bytes());
        self.charge_tenant(before.bytes(), load.bytes());
        self.set_idle_bytes(self.idle_bytes.min(load.bytes()));
        if self.place.get() != Place::Outside && (load.bytes() < ASSURED_BYTES || !self.lacks_room()) {
            self.step_aside();
        }
        self.intake.call_next();
    }

    fn set_idle_bytes(&mut self, bytes: usize) {
        let before = std::mem::replace(&mut self.idle_bytes, bytes);
        self.intake.idle_bytes.update(|idle| idle + bytes - before);
    }

    fn step_aside(&self) {
        match self.place.take() {
            Place::Outside => {}
            Place::InLine => self.intake.line.borrow_mut().retain(|(place, _)| !Rc::ptr_eq(place, &self.place)),
            Place::InTurn => self.intake.turns.update(|turns| turns - 1),
        }
    }

    /// It goes on when its turn comes, or when its own publishes have been stored.
    pub fn is_held_back(&self) -> bool {
        match self.place.get() {
            Place::InLine => true,
            Place::InTurn => self.load.unfinished_bytes < ASSURED_BYTES,
            Place::Outside => self.lacks_room() && self.load.unstored_bytes >= ASSURED_BYTES,
        }
    }

    /// How much may be read now.
    pub fn allowance(&self) -> usize {
        if self.is_held_back() {
            self.intake.has_held_back.set(true);
            return 0;
        }
        if self.lacks_room() { ASSURED_BYTES } else { usize::MAX }
    }

    /// Only a client that is sending joins the line, so that no turn is spent on one that has stopped.
    pub fn has_read(&mut self, load: Load, waker: &Waker) {
        self.update(load);
        if self.lacks_room() && self.place.get() == Place::Outside && load.unfinished_bytes >= ASSURED_BYTES {
            self.place.set(Place::InLine);
            self.intake.line.borrow_mut().push_back((self.place.clone(), waker.clone()));
            self.intake.call_next();
        }
    }

    pub fn count_moved(&mut self, bytes: usize) {
        self.moved_bytes = self.moved_bytes.saturating_add(bytes);
    }

    pub fn needs_review(&self) -> bool {
        self.load.bytes() >= ASSURED_BYTES
    }

    /// Once a second while there is contention. Returns whether the connection should be closed.
    pub fn review(&mut self, waits_for_node: bool) -> bool {
        let waits_for_disk = self.is_held_back() && self.load.unstored_bytes > 0;
        let is_excused =
            waits_for_node || waits_for_disk || self.place.get() == Place::InLine || !self.intake.is_full();
        // An excuse also covers the second in which it ends.
        let moved_bytes = std::mem::replace(&mut self.moved_bytes, if is_excused { PROGRESS_BYTES } else { 0 });
        self.idle_reviews = if is_excused || moved_bytes >= PROGRESS_BYTES { 0 } else { self.idle_reviews + 1 };
        let hoard_bytes = self.load.unfinished_bytes + self.load.reply_bytes;
        self.set_idle_bytes(if self.idle_reviews > 0 { hoard_bytes } else { 0 });
        let is_hoarding = hoard_bytes >= HOARD_BYTES;
        let has_stalled = self.idle_reviews >= if is_hoarding { IDLE_REVIEWS_ALLOWED } else { 1 };
        if has_stalled {
            self.step_aside();
            self.intake.call_next();
        }
        has_stalled && is_hoarding && self.intake.idle_bytes.get() >= self.intake.limit_bytes / IDLE_PARTS
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.update(Load::default());
        // The other reference is the intake's.
        if let Some(tenant) = self.tenant.take_if(|tenant| Rc::strong_count(tenant) == 2) {
            self.intake.tenants.borrow_mut().remove(&tenant.vhost);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn holding(intake: &Rc<Intake>, vhost: &str, unstored_bytes: usize) -> Account {
        let mut account = Account::new(intake.clone());
        account.update(Load { unstored_bytes, ..Load::default() });
        account.enter(&vhost.into());
        account
    }

    #[test]
    fn a_vhost_that_fills_the_intake_holds_back_its_own_connections_and_leaves_another_its_share() {
        let intake = Intake::new(16 * MIB, MIB);
        let busy: Vec<Account> = (0..20).map(|_| holding(&intake, "busy", MIB)).collect();
        let quiet = holding(&intake, "quiet", MIB);
        assert!(busy.iter().all(Account::is_held_back) && !quiet.is_held_back());
        let second = holding(&intake, "quiet", MIB);
        assert!(quiet.is_held_back() && second.is_held_back());
        drop((busy, quiet, second));
        assert_eq!((intake.tenants.borrow().len(), intake.holding_tenants.get(), intake.held_bytes.get()), (0, 0, 0));
    }
}
