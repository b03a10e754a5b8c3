//! The one way from any thread to a shard.

use std::future::poll_fn;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};

/// Wakes one shard from any thread.
pub trait Doorbell: Send + Sync {
    fn ring(&self);
    /// Ready once for any number of rings since it was last ready.
    fn poll_rung(&self, cx: &mut Context<'_>) -> Poll<()>;
}

/// Carries batches to one shard, in order. Senders bound it: each holds a limited credit of what it may have
/// in flight, so two shards that send to each other can never deadlock on a full channel.
pub struct Mailbox<T> {
    letters: Mutex<Vec<T>>,
    doorbell: Box<dyn Doorbell>,
}

impl<T> Mailbox<T> {
    pub fn new(doorbell: Box<dyn Doorbell>) -> Self {
        Self { letters: Mutex::new(Vec::new()), doorbell }
    }

    fn letters(&self) -> MutexGuard<'_, Vec<T>> {
        self.letters.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn post(&self, batch: impl IntoIterator<Item = T>) {
        let mut letters = self.letters();
        let was_empty = letters.is_empty();
        letters.extend(batch);
        drop(letters);
        if was_empty {
            self.doorbell.ring();
        }
    }

    /// Waits for letters and swaps them into `batch`, which must be empty.
    pub async fn collect(&self, batch: &mut Vec<T>) {
        debug_assert!(batch.is_empty());
        while batch.is_empty() {
            poll_fn(|cx| self.doorbell.poll_rung(cx)).await;
            std::mem::swap(batch, &mut self.letters());
        }
    }
}
