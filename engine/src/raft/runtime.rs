//! openraft's runtime, on the seam.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_channel::oneshot;
use futures_util::lock::MutexGuard;
use openraft_rt::{AsyncRuntime, Mutex, Oneshot, OneshotSender};

use super::channels::{LocalMpsc, LocalWatch};
use crate::seam::{self, Instant, Random, Sleep};

#[derive(Debug)]
pub struct Runtime;

#[derive(Debug, thiserror::Error)]
#[error("timed out")]
pub struct TimedOut;

impl openraft_rt::Instant for Instant {
    fn now() -> Self {
        seam::now()
    }
}

impl AsyncRuntime for Runtime {
    type JoinError = oneshot::Canceled;
    type JoinHandle<T: 'static> = oneshot::Receiver<T>;
    type Sleep = Sleep;
    type Instant = Instant;
    type TimeoutError = TimedOut;
    type Timeout<R, T: Future<Output = R>> = Timeout<T>;
    type ThreadLocalRng = Random;
    type Mpsc = LocalMpsc;
    type Watch = LocalWatch;
    type Oneshot = Self;
    type Mutex<T: 'static> = Lock<T>;

    fn spawn<T: Future<Output: 'static> + 'static>(future: T) -> oneshot::Receiver<T::Output> {
        let (sender, receiver) = oneshot::channel();
        seam::spawn(async move { _ = sender.send(future.await) });
        receiver
    }

    fn sleep(duration: Duration) -> Sleep {
        seam::sleep(duration)
    }

    fn sleep_until(deadline: Instant) -> Sleep {
        seam::sleep_until(deadline)
    }

    fn timeout<R, F: Future<Output = R>>(duration: Duration, future: F) -> Timeout<F> {
        Self::timeout_at(seam::now() + duration, future)
    }

    fn timeout_at<R, F: Future<Output = R>>(deadline: Instant, future: F) -> Timeout<F> {
        Timeout { future: Box::pin(future), deadline: seam::sleep_until(deadline) }
    }

    /// A panic ends the process, so no task outlives one.
    fn is_panic(_: &oneshot::Canceled) -> bool {
        false
    }

    fn thread_rng() -> Random {
        Random
    }

    fn new(_: usize) -> Self {
        Self
    }

    /// Only openraft's test suites come this way.
    fn block_on<F: Future<Output = T>, T>(&mut self, future: F) -> T {
        crate::uring::run_shard(None, future).expect("io_uring is available")
    }
}

pub struct Timeout<F> {
    future: Pin<Box<F>>,
    deadline: Sleep,
}

impl<F: Future> Future for Timeout<F> {
    type Output = Result<F::Output, TimedOut>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.future.as_mut().poll(cx) {
            Poll::Pending => Pin::new(&mut self.deadline).poll(cx).map(|()| Err(TimedOut)),
            ready => ready.map(Ok),
        }
    }
}

pub struct Answer<T>(oneshot::Sender<T>);

impl Oneshot for Runtime {
    type Sender<T> = Answer<T>;
    type Receiver<T> = oneshot::Receiver<T>;
    type ReceiverError = oneshot::Canceled;

    fn channel<T>() -> (Answer<T>, oneshot::Receiver<T>) {
        let (sender, receiver) = oneshot::channel();
        (Answer(sender), receiver)
    }
}

impl<T> OneshotSender<T> for Answer<T> {
    fn send(self, value: T) -> Result<(), T> {
        self.0.send(value)
    }
}

pub struct Lock<T>(futures_util::lock::Mutex<T>);

impl<T: 'static> Mutex<T> for Lock<T> {
    type Guard<'a> = MutexGuard<'a, T>;

    fn new(value: T) -> Self {
        Self(value.into())
    }

    fn lock(&self) -> impl Future<Output = MutexGuard<'_, T>> {
        self.0.lock()
    }
}
