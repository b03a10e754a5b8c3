//! One shard's ring: operations that complete once, and descriptors watched for readiness.
#![allow(unsafe_code)]

use std::any::Any;
use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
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
    /// `owned` is what the kernel reads or fills.
    Operation {
        owned: Box<dyn Any>,
        result: Option<i32>,
        waker: Option<Waker>,
    },
    /// An operation whose future has been dropped. The kernel may use `_owned` until it completes.
    Abandoned {
        _owned: Box<dyn Any>,
        opens_file: bool,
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

/// Sees to an operation's slot if its future is dropped, as a leader's read is when its follower goes away.
struct Unfinished<'a> {
    ring: &'a Ring,
    key: usize,
    opens_file: bool,
}

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        let (mut slots, opens_file) = (self.ring.slots.borrow_mut(), self.opens_file);
        match std::mem::replace(&mut slots[self.key], Slot::Unwatched) {
            Slot::Operation { owned, result: None, .. } => {
                slots[self.key] = Slot::Abandoned { _owned: owned, opens_file };
            }
            Slot::Operation { result: Some(result), .. } => {
                slots.remove(self.key);
                discard(result, opens_file);
            }
            _ => unreachable!("the slot is an operation's"),
        }
    }
}

/// For the result of an operation that nobody waits for.
fn discard(result: i32, opens_file: bool) {
    if opens_file && result >= 0 {
        // SAFETY: the kernel has made this descriptor for the operation, and nothing else has learnt of it.
        drop(unsafe { OwnedFd::from_raw_fd(result) });
    }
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
        let unfinished = Unfinished { ring: self, key, opens_file: entry.get_opcode() == opcode::OpenAt::CODE.into() };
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
        std::mem::forget(unfinished);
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
            Slot::Abandoned { opens_file, .. } => {
                discard(completion.result(), *opens_file);
                slots.remove(key);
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

#[cfg(test)]
mod tests {
    use std::path::Path;

    use futures_util::FutureExt;

    use super::*;
    use crate::seam::{self, Access, Pending};
    use crate::uring::run_shard;

    fn is_open(path: &Path) -> bool {
        let mut descriptors = std::fs::read_dir("/proc/self/fd").unwrap().flatten();
        descriptors.any(|descriptor| descriptor.path().read_link().is_ok_and(|target| target == path))
    }

    async fn until_completed() {
        let is_under_way = |slot: &Slot| matches!(slot, Slot::Operation { result: None, .. } | Slot::Abandoned { .. });
        while Ring::current().slots.borrow().iter().any(|(_, slot)| is_under_way(slot)) {
            seam::sleep(Duration::from_millis(1)).await;
        }
    }

    async fn begin_and_drop<T>(mut operation: Pending<'_, T>, lets_it_complete: bool) {
        assert!(operation.as_mut().now_or_never().is_none());
        if lets_it_complete {
            until_completed().await;
        }
        drop(operation);
        until_completed().await;
    }

    #[test]
    fn an_operation_whose_future_is_dropped_keeps_no_memory_and_no_file() {
        let file = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        let path = file.canonicalize().unwrap();
        let run = async {
            let disk = seam::disk();
            for lets_it_complete in [false, true] {
                begin_and_drop(disk.open(&path, Access::Read), lets_it_complete).await;
                assert!(!is_open(&path), "after an open");
                let file = disk.open(&path, Access::Read).await.unwrap();
                assert!(is_open(&path));
                begin_and_drop(file.read_at(0, 1 << 20), lets_it_complete).await;
                drop(file);
                assert!(!is_open(&path), "after a read");
                assert!(Ring::current().slots.borrow().is_empty());
            }
        };
        run_shard(None, run).unwrap();
    }
}
