//! Signals and channels between the tasks of one shard: no atomics, and a fixed order of waking.

use std::cell::RefCell;
use std::collections::{BTreeSet, VecDeque};
use std::future::poll_fn;
use std::task::{Context, Poll, Waker};

/// Among fewer waiters than this, each new one is looked for.
const CROWD: usize = 32;

/// The tasks that wait for some state to change.
#[derive(Default)]
pub struct Waiters(RefCell<Vec<Waker>>);

impl Waiters {
    pub fn register(&self, cx: &Context<'_>) {
        let mut wakers = self.0.borrow_mut();
        if wakers.len() < CROWD && wakers.iter().any(|waker| waker.will_wake(cx.waker())) {
            return;
        }
        // Thousands of queues may wait for one sync or one wire, so a crowd's repeats go only when it outgrows its room.
        if wakers.len() >= CROWD && wakers.len() == wakers.capacity() {
            let mut seen = BTreeSet::new();
            wakers.retain(|waker| seen.insert((waker.data(), std::ptr::from_ref(waker.vtable()))));
            wakers.reserve(seen.len());
        }
        wakers.push(cx.waker().clone());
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

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};
    use std::task::Wake;

    use super::*;

    struct Task {
        number: usize,
        woken: Arc<Mutex<Vec<usize>>>,
    }

    impl Wake for Task {
        fn wake(self: Arc<Self>) {
            let mut woken = self.woken.lock().unwrap();
            if !woken.contains(&self.number) {
                woken.push(self.number);
            }
        }
    }

    #[test]
    fn tasks_that_register_again_and_again_take_bounded_room_and_are_woken_in_the_order_they_came() {
        for count in [1, CROWD - 1, CROWD, CROWD + 1, 500] {
            let (waiters, woken) = (Waiters::default(), Arc::<Mutex<Vec<usize>>>::default());
            let task = |number| Waker::from(Arc::new(Task { number, woken: woken.clone() }));
            let tasks: Vec<Waker> = (0..count).map(task).collect();
            for waker in tasks.iter().chain(tasks.iter().rev().cycle().take(20 * count)) {
                waiters.register(&Context::from_waker(waker));
            }
            assert!(waiters.0.borrow().len() <= 4 * count);
            waiters.wake();
            assert_eq!(*woken.lock().unwrap(), Vec::from_iter(0..count));
        }
    }
}
