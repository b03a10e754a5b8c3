//! One shard's ring: operations that complete once, and descriptors watched for readiness.
#![allow(unsafe_code)]

use std::any::Any;
use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::os::fd::RawFd;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use io_uring::types::{Fd, SubmitArgs, Timespec};
use io_uring::{IoUring, cqueue, opcode, squeue};
use slab::Slab;

const SUBMISSION_ENTRIES: u32 = 128;
const COMPLETION_ENTRIES: u32 = 2048;
const UNTRACKED: u64 = u64::MAX;

thread_local! {
    static RING: RefCell<Option<Rc<Ring>>> = const { RefCell::new(None) };
}

#[derive(Clone, Copy, Debug)]
pub enum Direction {
    Read,
    Write,
}

enum Slot {
    /// `owned` is what the kernel reads or fills. It stays here if the future is dropped early.
    Operation {
        owned: Box<dyn Any>,
        result: Option<i32>,
        waker: Option<Waker>,
    },
    Watch {
        descriptor: RawFd,
        is_ready: [bool; 2],
        has_hung_up: bool,
        wakers: [Option<Waker>; 2],
    },
    /// No longer watched; its last completion is still to come.
    Unwatched,
}

pub struct Ring {
    uring: RefCell<IoUring>,
    slots: RefCell<Slab<Slot>>,
}

impl Ring {
    pub fn install(held: Option<RawFd>) -> io::Result<Rc<Self>> {
        let mut plain = IoUring::builder();
        plain.setup_cqsize(COMPLETION_ENTRIES);
        // Linux 6.1 can run completions when we ask for them instead of interrupting the thread.
        let deferred = plain.clone().setup_single_issuer().setup_defer_taskrun().build(SUBMISSION_ENTRIES);
        let uring = deferred.or_else(|_| plain.build(SUBMISSION_ENTRIES))?;
        if let Some(held) = held {
            uring.submitter().register_files(&[held])?;
        }
        let ring = Rc::new(Self { uring: RefCell::new(uring), slots: RefCell::default() });
        RING.set(Some(ring.clone()));
        Ok(ring)
    }

    pub fn current() -> Rc<Self> {
        RING.with_borrow(Clone::clone).expect("I/O is done on a shard")
    }

    /// # Safety
    /// What `entry` points at must stay valid until its last completion.
    unsafe fn push(&self, entry: &squeue::Entry) {
        // SAFETY: the caller's promise.
        while unsafe { self.uring.borrow_mut().submission().push(entry) }.is_err() {
            self.turn(Some(Duration::ZERO));
        }
    }

    /// Starts the operation that `describe` makes of `owned`, and returns both when it ends.
    ///
    /// # Safety
    /// The entry may point only into `owned`, or at memory and descriptors that `owned` keeps alive.
    pub async unsafe fn run<T: 'static>(
        &self,
        owned: T,
        describe: impl FnOnce(&mut T) -> squeue::Entry,
    ) -> (io::Result<usize>, T) {
        let mut owned = Box::new(owned);
        let entry = describe(&mut owned);
        let key = self.slots.borrow_mut().insert(Slot::Operation { owned, result: None, waker: None });
        // SAFETY: the slot keeps `owned` where it is until the completion has been seen.
        unsafe { self.push(&entry.user_data(key as u64)) };
        // The disk should work while the shard's other tasks do. Whatever this leaves goes with the next turn.
        let _ = self.uring.borrow().submit();
        let result = poll_fn(|cx| match &mut self.slots.borrow_mut()[key] {
            Slot::Operation { result: Some(result), .. } => Poll::Ready(*result),
            Slot::Operation { waker, .. } => {
                *waker = Some(cx.waker().clone());
                Poll::Pending
            }
            _ => unreachable!("the slot is an operation's"),
        })
        .await;
        let Slot::Operation { owned, .. } = self.slots.borrow_mut().remove(key) else { unreachable!("as above") };
        let owned = owned.downcast().expect("the slot holds what was put in");
        (usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result)), *owned)
    }

    /// Watches `descriptor`, which counts as ready until told otherwise.
    pub fn watch(&self, descriptor: RawFd) -> usize {
        let slot = Slot::Watch { descriptor, is_ready: [true; 2], has_hung_up: false, wakers: [None, None] };
        let key = self.slots.borrow_mut().insert(slot);
        self.arm(key, descriptor);
        key
    }

    fn arm(&self, key: usize, descriptor: RawFd) {
        let events = (libc::POLLIN | libc::POLLOUT | libc::POLLRDHUP) as u32;
        // SAFETY: a poll points at no memory.
        unsafe { self.push(&opcode::PollAdd::new(Fd(descriptor), events).multi(true).build().user_data(key as u64)) };
    }

    /// Must come before the descriptor is closed.
    pub fn unwatch(&self, key: usize) {
        self.slots.borrow_mut()[key] = Slot::Unwatched;
        // SAFETY: a cancellation points at no memory.
        unsafe { self.push(&opcode::AsyncCancel::new(key as u64).build().user_data(UNTRACKED)) };
        // A poll that is still unsubmitted must reach the kernel while its descriptor means the same file.
        let _ = self.uring.borrow().submit();
    }

    pub fn poll_ready(&self, key: usize, direction: Direction, cx: &Context<'_>) -> Poll<()> {
        match &mut self.slots.borrow_mut()[key] {
            Slot::Watch { is_ready, wakers, .. } if !is_ready[direction as usize] => {
                wakers[direction as usize] = Some(cx.waker().clone());
                Poll::Pending
            }
            _ => Poll::Ready(()),
        }
    }

    /// Waits for the next event. After a hang-up there is none, unless the descriptor has really said `EAGAIN`.
    pub fn clear_ready(&self, key: usize, direction: Direction, would_block: bool) {
        if let Slot::Watch { is_ready, has_hung_up, .. } = &mut self.slots.borrow_mut()[key] {
            is_ready[direction as usize] = *has_hung_up && !would_block;
        }
    }

    /// Submits, waits up to `timeout` for a completion, and wakes the tasks concerned.
    pub fn turn(&self, timeout: Option<Duration>) {
        let mut ended_watches = Vec::new();
        {
            let mut uring = self.uring.borrow_mut();
            let entered = if timeout == Some(Duration::ZERO) {
                let queued = uring.submission().len() as u32;
                // SAFETY: no argument is passed.
                unsafe { uring.submitter().enter::<()>(queued, 0, io_uring::EnterFlags::GETEVENTS.bits(), None) }
            } else if let Some(timeout) = timeout {
                uring.submitter().submit_with_args(1, &SubmitArgs::new().timespec(&Timespec::from(timeout)))
            } else {
                uring.submit_and_wait(1)
            };
            if let Err(error) = entered {
                let is_passing =
                    matches!(error.raw_os_error(), Some(libc::ETIME | libc::EINTR | libc::EBUSY | libc::EAGAIN));
                assert!(is_passing, "io_uring failed: {error}");
            }
            for completion in uring.completion().filter(|completion| completion.user_data() != UNTRACKED) {
                ended_watches.extend(self.complete(&completion));
            }
        }
        ended_watches.into_iter().for_each(|(key, descriptor)| self.arm(key, descriptor));
    }

    /// Returns a watch that the kernel has ended of its own accord, as it does when completions overflow.
    fn complete(&self, completion: &cqueue::Entry) -> Option<(usize, RawFd)> {
        let (key, is_last) = (completion.user_data() as usize, !cqueue::more(completion.flags()));
        let mut slots = self.slots.borrow_mut();
        match &mut slots[key] {
            Slot::Operation { result, waker, .. } => {
                *result = Some(completion.result());
                waker.take().into_iter().for_each(Waker::wake);
            }
            Slot::Watch { descriptor, is_ready, has_hung_up, wakers } => {
                let events = i16::try_from(completion.result().max(0)).unwrap_or(libc::POLLERR);
                *has_hung_up |= events & (libc::POLLRDHUP | libc::POLLHUP | libc::POLLERR) != 0;
                for (direction, event) in [libc::POLLIN, libc::POLLOUT].into_iter().enumerate() {
                    if events & event != 0 || *has_hung_up {
                        is_ready[direction] = true;
                        wakers[direction].take().into_iter().for_each(Waker::wake);
                    }
                }
                return is_last.then_some((key, *descriptor));
            }
            Slot::Unwatched if is_last => drop(slots.remove(key)),
            Slot::Unwatched => {}
        }
        None
    }
}
