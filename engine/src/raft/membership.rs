//! Changing a group's members, one at a time, until they are what its goal says.

use std::rc::Rc;
use std::time::Duration;

use openraft::EntryPayload;
use segment_format::layout::checkpoint::LogState;
use segment_format::layout::entry::{EntryKind, Members};

use super::election::Standings;
use super::{Goal, Group, convert, is_majority};
use crate::seam;

const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(20);
const CHANGE_TIMEOUT: Duration = Duration::from_millis(250);
/// A learner this close to the leader will not hold commits up once it votes.
const CAUGHT_UP_WITHIN_ENTRIES: u64 = 256;

enum Step {
    Change(Members),
    HandOver,
    AwaitLearner,
}

impl Group {
    /// Returns when to come again, if there is more that can be done.
    pub(super) async fn move_towards_goal(self: &Rc<Self>) -> Option<Duration> {
        let (term, goal) = (self.reign()?, self.goal.borrow().clone());
        let is_ready = {
            let data = self.log.data.borrow();
            data.established_reign(self.me).is_some()
                && data.unapplied().all(|entry| entry.kind != EntryKind::Membership)
        };
        match self.next_step(&goal)? {
            _ if !is_majority(&self.voters(), |node| self.is_up(node)) => return None,
            _ if !is_ready => {}
            Step::AwaitLearner => _ = self.wake().await,
            Step::HandOver => self.hand_over(goal.voters).then_some(())?,
            Step::Change(members) => {
                drop(self.wake().await);
                let change = async {
                    let raft = self.writable(term).await?;
                    raft.append_membership(convert::membership(members), EntryPayload::Blank, []).await.ok()
                };
                seam::timeout_at(seam::now() + CHANGE_TIMEOUT, change).await;
                let nodes = self.members().nodes;
                self.matched.borrow_mut().retain(|node, _| nodes.contains(node));
                self.log.data.borrow_mut().has_followers = nodes.len() > 1;
            }
        }
        Some(LOOK_AGAIN_AFTER)
    }

    fn next_step(&self, goal: &Goal) -> Option<Step> {
        let current = self.members();
        if goal.voters.is_empty() || goal.is_met_by(&current) {
            return None;
        }
        let with_voters = |voters: Vec<u64>| {
            let mut nodes: Vec<u64> = goal.nodes().chain(voters.iter().copied()).collect();
            nodes.sort_unstable();
            nodes.dedup();
            Members { voters: vec![voters], nodes }
        };
        let voters = current.voters.concat();
        let with_new_learners = with_voters(voters.clone());
        if with_new_learners.nodes != current.nodes {
            return Some(Step::Change(with_new_learners));
        }

        let applied = self.log.data.borrow().state.applied.map_or(0, |applied| applied.index);
        let is_caught_up = |node: &u64| {
            self.matched.borrow().get(node).is_some_and(|matched| matched + CAUGHT_UP_WITHIN_ENTRIES >= applied)
        };
        let learners: Vec<u64> = goal.voters.iter().copied().filter(|node| !voters.contains(node)).collect();
        let is_usable = |node: u64| node == self.me || self.is_up(node) && is_caught_up(&node);
        let without = |node: u64| voters.iter().copied().filter(|other| *other != node).collect::<Vec<_>>();
        // A voter that is still of use stays until its replacement votes.
        let may_go = |node: &u64| {
            !goal.voters.contains(node)
                && (learners.is_empty() || !self.is_up(*node))
                && is_majority(&without(*node), |node| self.is_up(node))
        };
        let leaving = voters.iter().copied().filter(may_go).min_by_key(|node| (*node == self.me, self.is_up(*node)));
        match (leaving, learners.iter().find(|node| is_usable(**node))) {
            (Some(node), _) if !is_majority(&without(node), is_usable) => Some(Step::AwaitLearner),
            (Some(node), _) if node == self.me => Some(Step::HandOver),
            (Some(node), _) => Some(Step::Change(with_voters(without(node)))),
            (None, Some(node)) => Some(Step::Change(with_voters([&voters[..], &[*node]].concat()))),
            (None, None) => learners.iter().any(|node| self.is_up(*node)).then_some(Step::AwaitLearner),
        }
    }

    /// Empties a replica that the group has dropped. It keeps its vote and a floor, because a stale member may
    /// still count on it. Returns whether there is nothing to wait for.
    pub(super) async fn leave_if_removed(self: &Rc<Self>, standings: &Standings) -> bool {
        let is_unwanted = || {
            let goal = self.goal.borrow();
            !goal.voters.is_empty() && goal.nodes().all(|node| node != self.me) && self.reign().is_none()
        };
        let own = self.standing();
        if own.last.is_none() || !is_unwanted() {
            return true;
        }
        let is_dropped = standings.iter().any(|(_, other)| {
            other.applied >= own.last
                && other.members.as_ref().is_some_and(|(_, members)| !members.nodes.contains(&self.me))
        });
        if !is_dropped || self.is_installing.get() {
            return false;
        }
        self.while_asleep(async || {
            if is_unwanted() {
                let own = self.standing();
                self.set_floor(own.last.max(own.floor));
                self.store.install(&self.log, LogState::default()).await;
                tracing::info!("this node no longer holds a replica of {}", self.label());
            }
        })
        .await;
        true
    }
}
