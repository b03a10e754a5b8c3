//! Calling on replicas that may need repair or have deadlines, a few at a time, so that thousands of idle ones hold up
//! no busy one.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use leveret_broker::metadata::{QueueId, QueueKind};
use leveret_engine::{LogId, seam};

use crate::hosted_queue::ToQueue;
use crate::shard::Shard;

const ORPHANS_PER_STEP: usize = 32;
const CALLS_PER_STEP: usize = 8;
const STEP: Duration = Duration::from_millis(4);
const DAMAGE_CHECK_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Rounds {
    due: RefCell<BTreeSet<QueueId>>,
    is_running: Cell<bool>,
}

impl Rounds {
    pub fn add(&self, shard: &Rc<Shard>, queue: QueueId) {
        self.due.borrow_mut().insert(queue);
        if !self.is_running.replace(true) {
            seam::spawn(make_rounds(shard.clone()));
        }
    }

    /// A queue with deadlines needs a new leader at once. The busy ones go first, since their clients are asking.
    pub fn look_for_orphans(&self, shard: &Rc<Shard>, node: u64) {
        let shard = shard.clone();
        seam::spawn(async move {
            for homes in shard
                .view()
                .homes
                .iter()
                .filter(|(_, home)| home.is_on(node))
                .collect::<Vec<_>>()
                .chunks(ORPHANS_PER_STEP)
            {
                seam::sleep(STEP).await;
                homes.iter().for_each(|(queue, _)| shard.hosts.tell(**queue, ToQueue::PeerDown));
            }
        });
    }

    /// Either side may have missed entries while the two were apart.
    pub fn add_shared_with(&self, shard: &Rc<Shard>, node: u64) {
        for (queue, home) in &shard.view().homes {
            let members = &home.definition.placement.members;
            if shard.node.shard_of_store(home.store) == shard.index
                && home.definition.kind != QueueKind::Classic
                && (members.contains(&node) && members.contains(&shard.me()) || shard.hosts.is_running(*queue))
            {
                self.add(shard, *queue);
            }
        }
    }
}

async fn make_rounds(shard: Rc<Shard>) {
    let rounds = &shard.rounds;
    while !rounds.due.borrow().is_empty() {
        if !shard.stores.borrow().values().any(|store| store.is_crowded()) {
            let due: Vec<QueueId> = (0..CALLS_PER_STEP).map_while(|_| rounds.due.borrow_mut().pop_first()).collect();
            due.into_iter().for_each(|queue| shard.hosts.look_around(&shard, queue));
        }
        seam::sleep(STEP).await;
    }
    rounds.is_running.set(false);
}

/// Messages expire and come due though no client asks. Only its own state tells whether a queue has such messages.
pub async fn wake_those_with_deadlines(shard: Rc<Shard>) {
    shard.progress.until(|progress| progress.is_serving.get()).await;
    for (queue, home) in shard.view().homes.iter().filter(|(_, home)| home.is_on(shard.me())) {
        let Some(store) = shard.stores.borrow().get(&home.store).cloned() else { continue };
        if store.has_items(LogId(queue.0)) || home.definition.rules().expires_ms.is_some() {
            shard.rounds.add(&shard, *queue);
        }
    }
}

/// A store may find damage in a log that no client has asked for since the start.
pub async fn watch_for_damage(shard: Rc<Shard>) {
    loop {
        seam::sleep(DAMAGE_CHECK_INTERVAL).await;
        let logs: Vec<_> = shard.stores.borrow().values().flat_map(|store| store.logs()).collect();
        let needy = logs.into_iter().filter(|(_, needs_owner)| *needs_owner).map(|(log, _)| QueueId(log.0));
        needy.filter(|queue| !shard.hosts.is_running(*queue)).for_each(|queue| shard.rounds.add(&shard, queue));
    }
}
