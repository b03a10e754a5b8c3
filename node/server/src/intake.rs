//! The memory that one shard's connections may tie up in what they have sent, from the socket to the disk.
//!
//! While there is room, only a connection's own credit holds it back. Once it is full, each may still have
//! [`ASSURED_BYTES`] on their way, so small messages and acks go on. Larger ones take turns, and so are sure to be finished.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::task::Waker;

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

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Place {
    #[default]
    Outside,
    InLine,
    InTurn,
}

pub struct Intake {
    pub limit_bytes: usize,
    held_bytes: Cell<usize>,
    idle_bytes: Cell<usize>,
    line: RefCell<VecDeque<(Rc<Cell<Place>>, Waker)>>,
    turns: Cell<usize>,
    max_turns: usize,
    has_held_back: Cell<bool>,
}

impl Intake {
    pub fn new(limit_bytes: usize, max_message_bytes: usize) -> Rc<Self> {
        let (held_bytes, idle_bytes, line, turns, has_held_back) = Default::default();
        let max_turns = (limit_bytes / max_message_bytes.max(1)).clamp(1, MAX_TURNS);
        Rc::new(Self { limit_bytes, held_bytes, idle_bytes, line, turns, max_turns, has_held_back })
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
        Self { intake, load: Load::default(), place: Rc::default(), moved_bytes: 0, idle_reviews: 0, idle_bytes: 0 }
    }

    pub fn update(&mut self, load: Load) {
        let before = std::mem::replace(&mut self.load, load);
        self.intake.held_bytes.update(|held| held + load.bytes() - before.bytes());
        self.set_idle_bytes(self.idle_bytes.min(load.bytes()));
        if self.place.get() != Place::Outside && (load.bytes() < ASSURED_BYTES || !self.intake.is_full()) {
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
            Place::Outside => self.intake.is_full() && self.load.unstored_bytes >= ASSURED_BYTES,
        }
    }

    /// How much may be read now.
    pub fn allowance(&self) -> usize {
        if self.is_held_back() {
            self.intake.has_held_back.set(true);
            return 0;
        }
        if self.intake.is_full() { ASSURED_BYTES } else { usize::MAX }
    }

    /// Only a client that is sending joins the line, so that no turn is spent on one that has stopped.
    pub fn has_read(&mut self, load: Load, waker: &Waker) {
        self.update(load);
        if self.intake.is_full() && self.place.get() == Place::Outside && load.unfinished_bytes >= ASSURED_BYTES {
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
    }
}
