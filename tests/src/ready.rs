//! Which tasks can run, lane by lane.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

pub type LaneId = usize;

/// Slots are reused; serials are not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TaskId {
    pub slot: usize,
    pub serial: u64,
}

#[derive(Default)]
struct Queue {
    tasks: VecDeque<TaskId>,
    is_frozen: bool,
    quiet_waiters: Vec<Waker>,
}

#[derive(Default)]
pub struct Ready {
    queues: Vec<Queue>,
    /// The lanes that have a task ready and are not frozen.
    runnable: Vec<LaneId>,
}

impl Ready {
    pub fn add_lane(&mut self) -> LaneId {
        self.queues.push(Queue::default());
        self.queues.len() - 1
    }

    pub fn wake_when_quiet(&mut self, lane: LaneId, waker: Waker) {
        self.queues[lane].quiet_waiters.push(waker);
    }

    pub fn take_waiters_if_quiet(&mut self, lane: LaneId) -> Vec<Waker> {
        if self.is_idle(lane) { std::mem::take(&mut self.queues[lane].quiet_waiters) } else { Vec::new() }
    }

    pub fn forget_waiters(&mut self) {
        self.queues.iter_mut().for_each(|queue| queue.quiet_waiters.clear());
    }

    fn is_idle(&self, lane: LaneId) -> bool {
        self.queues[lane].tasks.is_empty()
    }

    pub fn set_frozen(&mut self, lane: LaneId, is_frozen: bool) {
        self.queues[lane].is_frozen = is_frozen;
        self.runnable.retain(|other| *other != lane);
        if !is_frozen && !self.is_idle(lane) {
            self.runnable.push(lane);
        }
    }

    /// The first task of the lane that `random` picks.
    pub fn pop(&mut self, random: u64) -> Option<(LaneId, TaskId)> {
        let chosen = (random as usize).checked_rem(self.runnable.len())?;
        let lane = self.runnable[chosen];
        let task = self.queues[lane].tasks.pop_front()?;
        if self.is_idle(lane) {
            self.runnable.swap_remove(chosen);
        }
        Some((lane, task))
    }

    fn push(&mut self, lane: LaneId, task: TaskId) {
        let queue = &mut self.queues[lane];
        if queue.tasks.is_empty() && !queue.is_frozen {
            self.runnable.push(lane);
        }
        queue.tasks.push_back(task);
    }
}

pub struct TaskWaker {
    pub ready: Arc<Mutex<Ready>>,
    pub lane: LaneId,
    pub task: TaskId,
    pub is_queued: AtomicBool,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_queued.swap(true, Ordering::Relaxed) {
            self.ready.lock().unwrap().push(self.lane, self.task);
        }
    }
}
