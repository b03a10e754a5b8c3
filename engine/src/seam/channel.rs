//! Signals and channels between the tasks of one shard: no atomics, and a fixed order of waking.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Context, Poll, Waker};

/// The tasks that wait for some state to change.
#[derive(Default)]
pub struct Waiters(RefCell<Vec<Waker>>);

impl Waiters {
    pub fn register(&self, cx: &Context<'_>) {
        let mut wakers = self.0.borrow_mut();
        if !wakers.iter().any(|waker| waker.will_wake(cx.waker())) {
            wakers.push(cx.waker().clone());
        }
    }

    pub fn wake(&self) {
        self.0.borrow_mut().drain(..).for_each(Waker::wake);
    }

    /// Tries `probe` now and after each [`Waiters::wake`].
    pub async fn until<T>(&self, mut probe: impl FnMut() -> Option<T>) -> T {
        poll_fn(|cx| self.poll_until(cx, &mut probe)).await
    }

    pub fn poll_until<T>(&self, cx: &Context<'_>, probe: impl FnOnce() -> Option<T>) -> Poll<T> {
        probe().map_or_else(
            || {
                self.register(cx);
                Poll::Pending
            },
            Poll::Ready,
        )
    }
}

/// What other tasks have left for one task. Like a [`super::Mailbox`], it is bounded by its senders' credit.
pub struct Inbox<T> {
    letters: RefCell<VecDeque<T>>,
    reader: Waiters,
}

impl<T> Default for Inbox<T> {
    fn default() -> Self {
        Self { letters: RefCell::default(), reader: Waiters::default() }
    }
}

impl<T> Inbox<T> {
    pub fn push(&self, letter: T) {
        self.letters.borrow_mut().push_back(letter);
        self.reader.wake();
    }

    pub fn pop(&self) -> Option<T> {
        self.letters.borrow_mut().pop_front()
    }

    pub fn poll_pop(&self, cx: &Context<'_>) -> Poll<T> {
        self.reader.poll_until(cx, || self.pop())
    }

    pub async fn next(&self) -> T {
        poll_fn(|cx| self.poll_pop(cx)).await
    }
}
