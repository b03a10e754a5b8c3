//! Limits that thousands of tasks share, and tasks that end with their owner.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_channel::oneshot;
use futures_util::future::{AbortHandle, abortable};
use leveret_engine::seam;

/// A queue that is first asked may have to elect a leader, and each election takes memory.
const OPENINGS: usize = 64;
/// One that cannot elect holds the others up no longer than this.
const OPENING_PATIENCE: Duration = Duration::from_secs(2);

/// Lets tasks in while less than its limit is taken, first come first served.
pub struct Allowance {
    limit: usize,
    taken: Cell<usize>,
    waiting: RefCell<VecDeque<(usize, oneshot::Sender<Share>)>>,
}

pub struct Share {
    of: Rc<Allowance>,
    amount: usize,
}

impl Allowance {
    pub fn new(limit: usize) -> Rc<Self> {
        Rc::new(Self { limit, taken: Cell::new(0), waiting: RefCell::default() })
    }

    pub fn for_openings() -> Rc<Self> {
        Self::new(OPENINGS)
    }

    pub async fn take(self: &Rc<Self>, amount: usize) -> Share {
        let (sender, share) = oneshot::channel();
        self.waiting.borrow_mut().push_back((amount, sender));
        self.admit();
        share.await.expect("a waiter is dropped only with its receiver")
    }

    fn admit(self: &Rc<Self>) {
        let next = || self.waiting.borrow_mut().pop_front_if(|_| self.taken.get() < self.limit);
        while let Some((amount, waiter)) = next() {
            if !waiter.is_canceled() {
                self.taken.update(|taken| taken + amount);
                drop(waiter.send(Share { of: self.clone(), amount }));
            }
        }
    }

    pub async fn open<T>(self: &Rc<Self>, opening: impl Future<Output = T>) -> T {
        let (share, mut opening) = (self.take(1).await, pin!(opening));
        let outcome = seam::timeout_at(seam::now() + OPENING_PATIENCE, opening.as_mut()).await;
        drop(share);
        match outcome {
            Some(outcome) => outcome,
            None => opening.await,
        }
    }
}

impl Share {
    pub fn resize(&mut self, amount: usize) {
        self.of.taken.update(|taken| taken + amount - self.amount);
        self.amount = amount;
        self.of.admit();
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.resize(0);
    }
}

/// It ends when this is dropped.
pub struct Task(AbortHandle);

impl Task {
    pub fn spawn(task: impl Future<Output = ()> + 'static) -> Self {
        let (task, handle) = abortable(task);
        seam::spawn(async move { _ = task.await });
        Self(handle)
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
