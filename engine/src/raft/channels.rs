//! The channels that openraft asks of its runtime, for one thread. Unlike tokio's they wake in a fixed order, which
//! the simulator needs, and take no memory while empty.

use std::cell::{Cell, Ref, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use openraft_rt::{Mpsc, MpscReceiver, MpscSender, MpscWeakSender, TryRecvError, Watch, WatchReceiver, WatchSender};
use openraft_rt::{mpsc, watch};

use crate::seam::channel::Waiters;

const SENDERS: usize = 0;
const RECEIVERS: usize = 1;

struct Shared<S> {
    state: RefCell<S>,
    ends: [Cell<usize>; 2],
    waiting: [Waiters; 2],
}

/// One end of a channel. The last of its side to be dropped wakes the other side.
struct End<S, const SIDE: usize>(Rc<Shared<S>>);

fn ends<S>(state: S) -> (End<S, SENDERS>, End<S, RECEIVERS>) {
    let shared = Rc::new(Shared { state: RefCell::new(state), ends: Default::default(), waiting: Default::default() });
    (End::join(&shared), End::join(&shared))
}

impl<S, const SIDE: usize> End<S, SIDE> {
    fn join(shared: &Rc<Shared<S>>) -> Self {
        shared.ends[SIDE].update(|count| count + 1);
        Self(shared.clone())
    }

    fn is_alone(&self) -> bool {
        self.0.ends[1 - SIDE].get() == 0
    }

    fn wake_other_side(&self) {
        self.0.waiting[1 - SIDE].wake();
    }
}

impl<S, const SIDE: usize> Clone for End<S, SIDE> {
    fn clone(&self) -> Self {
        Self::join(&self.0)
    }
}

impl<S, const SIDE: usize> Drop for End<S, SIDE> {
    fn drop(&mut self) {
        self.0.ends[SIDE].update(|count| count - 1);
        if self.0.ends[SIDE].get() == 0 {
            self.wake_other_side();
        }
    }
}

pub struct LocalMpsc;

struct Queue<T> {
    values: VecDeque<T>,
    capacity: usize,
}

pub struct Sender<T>(End<Queue<T>, SENDERS>);
pub struct WeakSender<T>(Rc<Shared<Queue<T>>>);
pub struct Receiver<T>(End<Queue<T>, RECEIVERS>);

impl Mpsc for LocalMpsc {
    type Sender<T> = Sender<T>;
    type Receiver<T> = Receiver<T>;
    type WeakSender<T> = WeakSender<T>;

    fn channel<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
        let (sender, receiver) = ends(Queue { values: VecDeque::new(), capacity });
        (Sender(sender), Receiver(receiver))
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Clone for WeakSender<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> MpscSender<LocalMpsc, T> for Sender<T> {
    async fn send(&self, value: T) -> Result<(), mpsc::SendError<T>> {
        let shared = &self.0.0;
        let has_room = || shared.state.borrow().values.len() < shared.state.borrow().capacity;
        shared.waiting[SENDERS].until(|| (self.0.is_alone() || has_room()).then_some(())).await;
        if self.0.is_alone() {
            return Err(mpsc::SendError(value));
        }
        shared.state.borrow_mut().values.push_back(value);
        self.0.wake_other_side();
        Ok(())
    }

    fn downgrade(&self) -> WeakSender<T> {
        WeakSender(self.0.0.clone())
    }
}

impl<T> MpscWeakSender<LocalMpsc, T> for WeakSender<T> {
    fn upgrade(&self) -> Option<Sender<T>> {
        (self.0.ends[SENDERS].get() > 0).then(|| Sender(End::join(&self.0)))
    }
}

impl<T> Receiver<T> {
    fn take(&self) -> Result<T, TryRecvError> {
        let value = self.0.0.state.borrow_mut().values.pop_front();
        let value = value.ok_or(if self.0.is_alone() { TryRecvError::Disconnected } else { TryRecvError::Empty })?;
        self.0.wake_other_side();
        Ok(value)
    }
}

impl<T> MpscReceiver<T> for Receiver<T> {
    async fn recv(&mut self) -> Option<T> {
        let outcome = || Some(self.take()).filter(|taken| !matches!(taken, Err(TryRecvError::Empty)));
        self.0.0.waiting[RECEIVERS].until(outcome).await.ok()
    }

    fn try_recv(&mut self) -> Result<T, TryRecvError> {
        self.take()
    }
}

impl<T> Drop for Receiver<T> {
    /// Unread requests go too, so that those who wait for their answers learn that none will come.
    fn drop(&mut self) {
        let unread = std::mem::take(&mut self.0.0.state.borrow_mut().values);
        drop(unread);
    }
}

pub struct LocalWatch;

struct Versioned<T> {
    value: T,
    version: u64,
}

pub struct Publisher<T>(End<Versioned<T>, SENDERS>);

pub struct Watcher<T> {
    end: End<Versioned<T>, RECEIVERS>,
    seen: u64,
}

impl Watch for LocalWatch {
    type Sender<T> = Publisher<T>;
    type Receiver<T> = Watcher<T>;
    type Ref<'a, T: 'a> = Ref<'a, T>;

    fn channel<T>(value: T) -> (Publisher<T>, Watcher<T>) {
        let (sender, end) = ends(Versioned { value, version: 0 });
        (Publisher(sender), Watcher { end, seen: 0 })
    }
}

impl<T> Clone for Publisher<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Clone for Watcher<T> {
    fn clone(&self) -> Self {
        Self { end: self.end.clone(), seen: self.seen }
    }
}

impl<T> WatchSender<LocalWatch, T> for Publisher<T> {
    fn send(&self, value: T) -> Result<(), watch::SendError<T>> {
        if self.0.is_alone() {
            return Err(watch::SendError(value));
        }
        self.send_if_modified(|current| {
            *current = value;
            true
        });
        Ok(())
    }

    fn send_if_modified<F: FnOnce(&mut T) -> bool>(&self, modify: F) -> bool {
        let mut state = self.0.0.state.borrow_mut();
        let is_modified = modify(&mut state.value);
        if is_modified {
            state.version += 1;
            self.0.wake_other_side();
        }
        is_modified
    }

    fn borrow_watched(&self) -> Ref<'_, T> {
        Ref::map(self.0.0.state.borrow(), |state| &state.value)
    }

    fn subscribe(&self) -> Watcher<T> {
        Watcher { end: End::join(&self.0.0), seen: self.0.0.state.borrow().version }
    }
}

impl<T> WatchReceiver<LocalWatch, T> for Watcher<T> {
    async fn changed(&mut self) -> Result<(), watch::RecvError> {
        let shared = &self.end.0;
        let outcome = || match shared.state.borrow().version {
            version if version != self.seen => Some(Ok(version)),
            _ => self.end.is_alone().then_some(Err(watch::RecvError(()))),
        };
        self.seen = shared.waiting[RECEIVERS].until(outcome).await?;
        Ok(())
    }

    fn borrow_watched(&self) -> Ref<'_, T> {
        Ref::map(self.end.0.state.borrow(), |state| &state.value)
    }

    fn borrow_and_update(&mut self) -> Ref<'_, T> {
        self.seen = self.end.0.state.borrow().version;
        self.borrow_watched()
    }
}
