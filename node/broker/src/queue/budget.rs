//! The memory that one shard's queues may tie up in deliveries that sockets have not taken.
//!
//! Every consumer may have [`ASSURED_WINDOW_BYTES`] of small messages on their way, so those never stop. The rest of a
//! window, and any message larger than a block, is spent from the budget. Queues take turns at it, and none takes over half.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use super::{ASSURED_WINDOW_BYTES, Wait};

/// How often those who hold some of the budget are told that others wait for it.
const REMINDER_INTERVAL_MS: u64 = 1000;

/// Has a queue dispatched again.
type Wake = Rc<dyn Fn()>;

pub struct DeliveryBudget {
    limit_bytes: usize,
    spent_bytes: Cell<usize>,
    /// The queues that wait to deliver a large message.
    line: RefCell<VecDeque<Wake>>,
}

impl DeliveryBudget {
    pub fn new(limit_bytes: usize) -> Rc<Self> {
        Rc::new(Self { limit_bytes, spent_bytes: Cell::new(0), line: RefCell::default() })
    }

    fn has_room(&self) -> bool {
        self.spent_bytes.get() < self.limit_bytes
    }

    fn call_next(&self) {
        self.line.borrow().front().filter(|_| self.has_room()).inspect(|wake| wake());
    }
}

pub fn beyond_assured(undrained_bytes: usize) -> usize {
    undrained_bytes.saturating_sub(ASSURED_WINDOW_BYTES)
}

/// One queue's part in a budget.
pub struct Share {
    budget: Rc<DeliveryBudget>,
    wake: Wake,
    spent_bytes: usize,
    has_just_spent: bool,
    is_in_line: bool,
    next_reminder_ms: Option<u64>,
}

impl Share {
    pub fn new(budget: Rc<DeliveryBudget>, wake: Wake) -> Self {
        Self { budget, wake, spent_bytes: 0, has_just_spent: false, is_in_line: false, next_reminder_ms: None }
    }

    fn is_modest(&self) -> bool {
        self.spent_bytes < self.budget.limit_bytes / 2
    }

    fn is_next(&self) -> bool {
        self.budget.line.borrow().front().is_none_or(|next| Rc::ptr_eq(next, &self.wake))
    }

    pub fn may_spend(&self) -> bool {
        self.is_modest() && self.budget.has_room() && self.is_next()
    }

    pub fn spend(&mut self, bytes: usize) {
        self.spent_bytes += bytes;
        self.has_just_spent |= bytes > 0;
        self.budget.spent_bytes.update(|spent| spent + bytes);
    }

    pub fn refund(&mut self, bytes: usize) {
        let had_room = self.budget.has_room();
        self.spent_bytes -= bytes;
        self.budget.spent_bytes.update(|spent| spent - bytes);
        if !had_room {
            self.budget.call_next();
        }
    }

    /// Ends a dispatch. A queue whose turn has come keeps it while its message is read, but not for a horizon: that
    /// takes a commit, which may never come.
    pub fn take_place(&mut self, wait: Option<Wait>) {
        let has_spent = std::mem::take(&mut self.has_just_spent);
        let wants_turn = wait == Some(Wait::Budget) && self.is_modest();
        if has_spent && self.is_next() || !wants_turn && wait != Some(Wait::Block) {
            self.leave_line();
        }
        if wants_turn && !std::mem::replace(&mut self.is_in_line, true) {
            self.budget.line.borrow_mut().push_back(self.wake.clone());
        }
    }

    fn leave_line(&mut self) {
        if std::mem::take(&mut self.is_in_line) {
            self.budget.line.borrow_mut().retain(|other| !Rc::ptr_eq(other, &self.wake));
            self.budget.call_next();
        }
    }

    /// Whether to remind its consumers now, and when to ask again.
    pub fn remind(&mut self, wait: Option<Wait>, now_ms: u64) -> (bool, Option<u64>) {
        let is_due =
            self.next_reminder_ms.take_if(|at_ms| !(now_ms + 1..=now_ms + REMINDER_INTERVAL_MS).contains(at_ms));
        if self.spent_bytes > 0 {
            self.next_reminder_ms.get_or_insert(now_ms + REMINDER_INTERVAL_MS);
        }
        let is_wanted = || wait == Some(Wait::Budget) || !self.budget.line.borrow().is_empty();
        (is_due.is_some() && is_wanted(), self.next_reminder_ms)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.leave_line();
        self.refund(self.spent_bytes);
    }
}
