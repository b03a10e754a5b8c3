//! The task that does a group's chores, for as long as it has any.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use super::{Goal, Group, Raft};
use crate::seam::{self, channel::Waiters};

const TICK: Duration = Duration::from_millis(250);
const SLEEP_AFTER: Duration = Duration::from_secs(2);
/// The leader keeps this many entries for a follower that lags. One that needs more gets the state instead.
const MAX_KEPT_ENTRIES: u64 = 8192;
/// A follower keeps a few, for those that are just behind it should it be elected.
const FOLLOWER_KEPT_ENTRIES: u64 = 64;

#[derive(Default)]
pub struct Duties {
    is_running: Cell<bool>,
    is_poked: Cell<bool>,
    pub poked: Waiters,
    pub should_look: Cell<bool>,
    pub wants_leader: Cell<bool>,
    pub is_heir: Cell<bool>,
    pub should_contact_followers: Cell<bool>,
    pub heirs: Cell<Option<Vec<u64>>>,
    /// Looks in a row that have left something unsettled.
    pub failed_looks: Cell<u32>,
    snapshot_index: Cell<u64>,
}

impl Group {
    /// Sees to it that the group has a leader, if a majority can be reached.
    pub fn seek_leader(self: &Rc<Self>) {
        if !self.duties.wants_leader.replace(true) {
            self.poke();
        }
    }

    /// Compares this replica with the others, and has whatever differs repaired.
    pub fn look_around(self: &Rc<Self>) {
        self.duties.should_look.set(true);
        self.duties.should_contact_followers.update(|should| should || !self.instance.is_asleep());
        self.poke();
    }

    pub fn set_goal(self: &Rc<Self>, goal: Goal) {
        let is_met = goal.is_met_by(&self.members());
        if self.goal.replace(goal.clone()) != goal && !is_met {
            self.look_around();
        }
    }

    /// Passes the lead to the first of `heirs` that can take it. Returns whether there is one.
    pub fn hand_over(self: &Rc<Self>, mut heirs: Vec<u64>) -> bool {
        let voters = self.voters();
        heirs.retain(|heir| *heir != self.me && voters.contains(heir) && self.is_up(*heir));
        let has_heir = !heirs.is_empty() && self.reign().is_some();
        if has_heir {
            self.duties.heirs.set(Some(heirs));
            self.poke();
        }
        has_heir
    }

    /// Whether it runs no task, and so costs nothing but memory.
    pub fn is_at_rest(&self) -> bool {
        !self.duties.is_running.get() && !self.is_repairing.get()
    }

    pub(super) fn poke(self: &Rc<Self>) {
        self.duties.is_poked.set(true);
        self.duties.poked.wake();
        if !self.duties.is_running.replace(true) {
            seam::spawn(self.clone().supervise());
        }
    }

    async fn supervise(self: Rc<Self>) {
        let duties = &self.duties;
        while !self.instance.has_ended() {
            duties.is_poked.set(false);
            match self.do_chores().await {
                _ if duties.is_poked.get() => {}
                Some(pause) => {
                    let poked = duties.poked.until(|| duties.is_poked.get().then_some(()));
                    seam::timeout_at(seam::now() + pause, poked).await;
                }
                None => break,
            }
        }
        duties.is_running.set(false);
    }

    /// Returns when to come again.
    async fn do_chores(self: &Rc<Self>) -> Option<Duration> {
        let duties = &self.duties;
        let mut pause = None;
        if duties.should_look.get() || duties.wants_leader.get() {
            pause = self.look().await;
        }
        if self.reign().is_some() && self.store.journal.is_hanging() && self.hand_over(self.voters()) {
            tracing::warn!("{} gives up the lead, because its disk hangs", self.label());
        }
        if let Some(heirs) = duties.heirs.take() {
            self.abdicate(heirs).await;
        }
        if duties.should_contact_followers.take()
            && self.reign().is_some()
            && let Some(raft) = self.wake().await
        {
            // Both fail only if the instance has stopped.
            let _ = raft.trigger().reset_backoff(self.others()).await;
            let _ = raft.trigger().heartbeat().await;
        }
        let next_change = self.move_towards_goal().await;
        if let Some(raft) = self.instance.running() {
            if next_change.is_none() && self.may_sleep() {
                self.sleep().await;
            } else {
                self.drop_old_entries(&raft).await;
            }
        }
        [pause, next_change, self.instance.running().map(|_| TICK)].into_iter().flatten().min()
    }

    /// The lowest index that a follower within reach is known to have.
    fn least_matched(&self) -> Option<u64> {
        let (matched, nodes) = (self.matched.borrow(), self.members().nodes);
        let followers = nodes.into_iter().filter(|node| *node != self.me && self.is_up(*node));
        followers.map(|node| matched.get(&node).copied().unwrap_or(0)).min()
    }

    /// How many entries its slowest follower in reach lacks. `None` unless it leads and is awake.
    pub fn lag(&self) -> Option<u64> {
        self.reign().filter(|_| !self.instance.is_asleep())?;
        let last = self.log.data.borrow().last_logged.map_or(0, |last| last.index);
        Some(self.least_matched().map_or(0, |matched| last.saturating_sub(matched)))
    }

    fn may_sleep(&self) -> bool {
        let data = self.log.data.borrow();
        let has_nothing_to_send = || {
            let last = data.last_logged.map_or(0, |last| last.index);
            data.is_all_applied() && self.least_matched().is_none_or(|matched| matched >= last)
        };
        // An election can outlast the wait for it, as when thousands share a disk.
        let is_candidate = data.state.vote.is_some_and(|vote| !vote.committed && vote.leader == self.me);
        let is_being_elected = is_candidate && self.duties.wants_leader.get() || self.is_taking_office();
        self.instance.idle_for() >= if self.store.is_crowded() { TICK / 2 } else { SLEEP_AFTER }
            && !is_being_elected
            && (data.reign.is_none() || has_nothing_to_send())
    }

    async fn drop_old_entries(&self, raft: &Raft) {
        let Some(applied) = self.log.data.borrow().state.applied.map(|applied| applied.index) else { return };
        let kept_from = match self.reign() {
            Some(_) => self.least_matched().unwrap_or(applied).clamp(applied.saturating_sub(MAX_KEPT_ENTRIES), applied),
            None => applied.saturating_sub(FOLLOWER_KEPT_ENTRIES),
        };
        // openraft drops only what a snapshot covers, so this follows the one that was taken a tick ago.
        let kept_from = kept_from.min(self.duties.snapshot_index.get());
        self.kept_from.set(kept_from);
        // openraft may pass over either request, so both are repeated until the entries are gone.
        let has_more = self.log.data.borrow().purged.map_or(0, |purged| purged.index + 1) < kept_from;
        if has_more {
            let _ = raft.trigger().purge_log(kept_from - 1).await;
        }
        if self.duties.snapshot_index.replace(applied) != applied || has_more {
            let _ = raft.trigger().snapshot().await;
        }
    }
}
