//! The queues that run on a shard. A queue starts running when it is first needed.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use leveret_broker::metadata::{QueueId, QueueKind};
use leveret_broker::queue::{Depth, Figures, Purpose, Queue, ToHost};
use leveret_engine::seam::channel::Inbox;
use leveret_engine::{Group, LogId, seam};

use super::{Host, ToQueue};
use crate::mesh::Route;
use crate::shard::Shard;

#[derive(Clone)]
struct Running {
    inbox: Rc<Inbox<ToQueue>>,
    group: Option<Rc<Group>>,
    queue: Rc<RefCell<Queue>>,
    last_commit_us: Rc<Cell<u64>>,
}

#[derive(Default)]
pub struct Hosts {
    running: RefCell<BTreeMap<QueueId, Running>>,
    /// The queues that must hear when a route closes.
    visited: RefCell<BTreeMap<Route, BTreeSet<QueueId>>>,
}

impl Hosts {
    pub fn is_running(&self, queue: QueueId) -> bool {
        self.running.borrow().contains_key(&queue)
    }

    /// `None` if the queue has been deleted or is a classic one of another node, or if it is too late.
    pub fn inbox(&self, shard: &Rc<Shard>, queue: QueueId) -> Option<Rc<Inbox<ToQueue>>> {
        self.start(shard, queue).map(|running| running.inbox)
    }

    pub fn group(&self, shard: &Rc<Shard>, queue: QueueId) -> Option<Rc<Group>> {
        self.start(shard, queue)?.group.filter(|_| !shard.progress.should_close_stores.get())
    }

    pub fn delayed_count(&self, queue: QueueId) -> u64 {
        self.running.borrow().get(&queue).map_or(0, |host| host.queue.borrow().delayed_count())
    }

    /// Also whether it leads here. One that is not running has nothing but ready messages.
    pub fn figures(&self, queue: QueueId, live_items: u64) -> (bool, Figures) {
        let running = self.running.borrow();
        let Some(queue) = running.get(&queue).map(|host| host.queue.borrow()) else {
            return (false, Figures { depth: Depth { ready: live_items, ..Depth::default() }, ..Figures::default() });
        };
        (queue.is_leading(), queue.figures(seam::wall_clock_ms(), live_items))
    }

    /// Its followers' [lag](Group::lag), and how many microseconds its latest commit took.
    pub fn pace(&self, queue: QueueId) -> Option<(u64, u64)> {
        let running = self.running.borrow();
        let host = running.get(&queue)?;
        Some((host.group.as_ref()?.lag()?, host.last_commit_us.get()))
    }

    pub fn look_around(&self, shard: &Rc<Shard>, queue: QueueId) {
        self.inbox(shard, queue).into_iter().for_each(|inbox| inbox.push(ToQueue::LookAround));
    }

    /// Gives the mail back if nothing here serves the queue.
    pub fn receive(
        &self,
        shard: &Rc<Shard>,
        from: Route,
        (queue, purpose): (QueueId, Purpose),
        mail: ToHost,
    ) -> Result<(), Box<ToHost>> {
        let is_member = || shard.view().homes.get(&queue).is_some_and(|home| home.is_on(shard.me()));
        let Some(inbox) = (self.is_running(queue) || is_member()).then(|| self.inbox(shard, queue)).flatten() else {
            return Err(Box::new(mail));
        };
        if matches!(mail, ToHost::Begin { .. }) && from.wire.is_some() {
            self.visited.borrow_mut().entry(from).or_default().insert(queue);
        }
        inbox.push(ToQueue::Mail(from, purpose, mail));
        Ok(())
    }

    pub fn route_closed(&self, route: Route) {
        let (queues, running) = (self.visited.borrow_mut().remove(&route).unwrap_or_default(), self.running.borrow());
        queues
            .iter()
            .filter_map(|queue| running.get(queue))
            .for_each(|host| host.inbox.push(ToQueue::RouteClosed(route)));
    }

    pub fn tell(&self, queue: QueueId, letter: ToQueue) {
        if let Some(host) = self.running.borrow().get(&queue) {
            host.inbox.push(letter);
        }
    }

    pub fn tell_all(&self, letter: impl Fn() -> ToQueue) {
        self.running.borrow().values().for_each(|host| host.inbox.push(letter()));
    }

    pub fn erase(&self, shard: &Shard, store: usize, queue: QueueId) {
        self.visited.borrow_mut().values_mut().for_each(|queues| _ = queues.remove(&queue));
        match self.running.borrow_mut().remove(&queue) {
            Some(host) => host.inbox.push(ToQueue::Deleted),
            None => shard.stores.borrow()[&store].erase(LogId(queue.0)),
        }
    }

    fn start(&self, shard: &Rc<Shard>, queue: QueueId) -> Option<Running> {
        if let Some(running) = self.running.borrow().get(&queue) {
            return Some(running.clone());
        }
        let home = shard.view().homes.get(&queue).filter(|_| !shard.progress.should_stop_queues.get())?.clone();
        let may_be_here = home.definition.kind != QueueKind::Classic || home.is_on(shard.me());
        if !may_be_here || shard.node.shard_of_store(home.store) != shard.index {
            return None;
        }
        let host = Host::open(shard.clone(), home).map_err(|error| shard.fail(error)).ok()?;
        let running = Running {
            inbox: host.inbox.clone(),
            group: host.log.group().cloned(),
            queue: host.queue.clone(),
            last_commit_us: host.last_commit_us.clone(),
        };
        self.running.borrow_mut().insert(queue, running.clone());
        shard.progress.running_queues.update(|running| running + 1);
        let shard = shard.clone();
        seam::spawn(async move {
            host.serve().await.unwrap_or_else(|error| shard.fail(error));
            shard.progress.running_queues.update(|running| running - 1);
            shard.progress.changed.wake();
        });
        Some(running)
    }
}
