//! Who campaigns and when, and handing the lead over.
//!
//! A replica first polls the others. It campaigns only if it finds no leader, it is whole, and a majority would vote
//! for it, so a node that is cut off or behind never disturbs a working group.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use segment_format::layout::entry::Vote;

use super::{Call, Group, Reply, Role, Standing, is_majority};
use crate::seam;

/// Between the turns of two would-be candidates.
const STAGGER: Duration = Duration::from_millis(30);
const RELUCTANCE: Duration = Duration::from_millis(400);
const POLL_TIMEOUT: Duration = Duration::from_secs(2);
const FIRST_CAMPAIGN_TIMEOUT: Duration = Duration::from_millis(400);
const FIRST_RETRY: Duration = Duration::from_millis(10);
/// After this many looks in vain the group waits to be asked again, so that thousands without a majority cost nothing.
const MAX_FAILED_LOOKS: u32 = 8;
const HANDOVER_TIMEOUT: Duration = Duration::from_millis(500);
const WATCH_INTERVAL: Duration = Duration::from_millis(2);

pub type Standings = Vec<(u64, Standing)>;

impl Group {
    pub(super) fn urge(self: &Rc<Self>, is_heir: bool) {
        self.duties.is_heir.update(|was| was || is_heir);
        self.seek_leader();
        if is_heir {
            self.abstains_until.take();
            self.poke();
        }
    }

    /// Campaigns without waiting for this replica's turn, unless some replica leads.
    pub fn stand_if_leaderless(self: &Rc<Self>) {
        self.urge(true);
    }

    pub(super) async fn poll_others(self: &Rc<Self>) -> Standings {
        let (own, deadline) = (Box::new(self.standing()), seam::now() + POLL_TIMEOUT);
        let ask = async |node| match seam::timeout_at(deadline, self.call(node, Call::Poll(own.clone()))).await {
            Some(Ok(Reply::Standing(standing))) => Some((node, *standing)),
            _ => None,
        };
        let standings: Standings = join_all(self.others().into_iter().map(ask)).await.into_iter().flatten().collect();
        standings.iter().for_each(|(node, standing)| self.learn_from(*node, standing));
        standings
    }

    pub(super) fn learn_from(self: &Rc<Self>, node: u64, other: &Standing) {
        let mut data = self.log.data.borrow_mut();
        if let Some(vote) = data.state.vote.filter(|vote| vote.committed && vote.leader == node) {
            self.disowned.set((other.role != Role::Leading && other.vote >= Some(vote)).then_some(vote));
        }
        if data.reign.is_some() {
            let own = (data.state.vote, data.last_logged, data.state.applied);
            if other.vote > own.0 && other.role == Role::Leading {
                drop(data);
                self.resign();
            } else if (other.vote, other.last, other.applied) != own && data.members().nodes.contains(&node) {
                if other.last.map(|last| last.index) < self.matched.borrow().get(&node).copied() {
                    self.matched.borrow_mut().remove(&node);
                }
                self.duties.should_contact_followers.set(true);
                self.poke();
            }
        } else if let Some(committed) = other.applied.and_then(|applied| data.agreed_with(applied))
            && self.instance.is_asleep()
        {
            data.commit_end = data.commit_end.max(committed.position.index + 1);
            self.log.owner.wake();
        }
    }

    /// Returns when to look again, if something is still unsettled.
    pub(super) async fn look(self: &Rc<Self>) -> Option<Duration> {
        let duties = &self.duties;
        if duties.wants_leader.get() && !duties.should_look.get() && self.standing().role == Role::Leading {
            duties.wants_leader.set(false);
            duties.is_heir.set(false);
            return None;
        }
        let has_waited = duties.wants_leader.get();
        if has_waited {
            self.wait_for_turn().await;
        }
        let was_asked = duties.should_look.take();
        duties.is_heir.update(|is_heir| is_heir && !has_waited);
        let standings = self.poll_others().await;
        let is_settled = self.settle_doubts(&standings).await & self.leave_if_removed(&standings).await;
        let own = self.standing();
        let has_leader = own.role == Role::Leading || standings.iter().any(|(_, other)| other.role == Role::Leading);
        let needs_leader = duties.wants_leader.get() || was_asked && self.needs_repair_by_leader(&own, &standings);
        if needs_leader && !has_leader && !has_waited {
            duties.wants_leader.set(true);
            duties.should_look.update(|should| should || !is_settled);
            return Some(Duration::ZERO);
        }
        let has_won = !has_leader && needs_leader && self.campaign(&own, &standings).await;
        // An heir that was named during the poll may have heard the old leader say that it still leads.
        duties.wants_leader.set(duties.is_heir.get() || needs_leader && !has_leader && !has_won);
        if is_settled && !duties.wants_leader.get() {
            duties.failed_looks.set(0);
            return None;
        }
        let failures = duties.failed_looks.get().min(MAX_FAILED_LOOKS);
        duties.failed_looks.set(failures + 1);
        let has_majority = is_majority(&self.voters(), |node| self.is_up(node));
        if failures == MAX_FAILED_LOOKS && !has_majority && is_settled {
            duties.wants_leader.set(false);
            duties.failed_looks.set(0);
            return None;
        }
        duties.should_look.update(|should| should || !is_settled);
        let pause = FIRST_RETRY * (1 << failures);
        Some(pause / 2 + pause.mul_f64((seam::random() % 512) as f64 / 1024.0))
    }

    fn needs_repair_by_leader(&self, own: &Standing, standings: &Standings) -> bool {
        let (members, goal) = (self.members(), self.goal.borrow());
        let differs = |(node, other): &(u64, Standing)| members.nodes.contains(node) && other.last != own.last;
        members.voters.concat().contains(&self.me)
            && (standings.iter().any(differs)
                || own.floor.is_some()
                || !goal.voters.is_empty() && !goal.is_met_by(&members))
    }

    /// The last leader goes first. The others' order differs from log to log, which spreads the new leaders.
    async fn wait_for_turn(&self) {
        let last_leader = self.log.data.borrow().state.vote.map(|vote| vote.leader);
        let mut voters = self.voters();
        voters.retain(|node| self.is_up(*node));
        let shuffled = |node: u64| (node ^ self.log.id.0).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        voters.sort_by_key(|node| (Some(*node) != last_leader, shuffled(*node)));
        let mut turn = seam::now() + STAGGER * voters.iter().position(|node| *node == self.me).unwrap_or(0) as u32;
        if voters.len() > 1 && self.options.peers.is_reluctant() {
            turn += RELUCTANCE;
        }
        let named_heir = self.duties.poked.until(|| self.duties.is_heir.get().then_some(()));
        seam::timeout_at(turn.max(self.abstains_until.get()), named_heir).await;
    }

    fn would_win(&self, own: &Standing, standings: &Standings) -> bool {
        let has_answered = |node| node == self.me || standings.iter().any(|(other, _)| *other == node);
        let would_grant = |other: &Standing| {
            // A leader that answered the poll has said itself that it does not lead.
            let is_loyal = other.role == Role::Following && other.vote.is_some_and(|vote| !has_answered(vote.leader));
            !is_loyal && !other.is_in_doubt && own.last >= other.last.max(other.floor)
        };
        let voters = self.voters();
        voters.contains(&self.me)
            && own.is_whole()
            && !self.store.journal.is_hanging()
            && is_majority(&voters, |node| {
                node == self.me || standings.iter().any(|(other, standing)| *other == node && would_grant(standing))
            })
    }

    async fn campaign(self: &Rc<Self>, own: &Standing, standings: &Standings) -> bool {
        if standings.iter().any(|(_, other)| other.role == Role::Campaigning) {
            return false;
        }
        if !self.would_win(own, standings) {
            // Only those that might do better, or two replicas without a majority would urge each other for ever.
            let is_better = |other: &Standing| other.is_whole() && (!own.is_whole() || other.last > own.last);
            let is_voter = self.voters().contains(&self.me);
            // And those that follow a leader which this replica does not hear, so that they ask it whether it leads.
            let is_misled = |other: &Standing| other.role == Role::Following;
            let others = standings.iter().filter(|(_, other)| !is_voter || is_better(other) || is_misled(other));
            others.for_each(|(node, _)| drop(self.call(*node, Call::Urge { is_heir: false })));
            return false;
        }
        self.is_campaigning.set(true);
        self.stand(standings.iter().filter_map(|(_, other)| other.vote).max()).await;
        self.is_campaigning.set(false);
        self.reign().is_some()
    }

    async fn stand(self: &Rc<Self>, highest: Option<Vote>) {
        // An instance that still takes itself for the leader ignores a call to campaign, and one that is behind in
        // its term would lose its first.
        let own = self.log.data.borrow().state.vote;
        if highest > own || self.instance.running().is_some_and(|raft| raft.is_leader()) {
            self.resign();
            self.while_asleep(async || self.raise_vote(highest).await).await;
        }
        self.matched.take();
        let Some(raft) = self.wake().await else { return };
        let before = self.log.data.borrow().state.vote;
        if let Err(fatal) = raft.trigger().elect(false).await {
            return tracing::debug!("{}: {fatal}", self.label());
        }
        let deadline = seam::now() + FIRST_CAMPAIGN_TIMEOUT * (1 + self.duties.failed_looks.get());
        let is_decided = || {
            let vote = self.log.data.borrow().state.vote.filter(|vote| Some(*vote) != before)?;
            (vote.committed || vote.leader != self.me).then_some(())
        };
        seam::timeout_at(deadline, self.log.owner.until(is_decided)).await;
        if self.reign().is_some() && self.voters().len() > 1 {
            tracing::debug!("elected to lead {}", self.label());
        }
    }

    /// Ends the lead here. openraft learns of it when another node is elected, or this one campaigns again.
    pub fn resign(&self) {
        let mut data = self.log.data.borrow_mut();
        (data.reign, data.has_followers) = (None, false);
        self.log.owner.wake();
    }

    pub(super) async fn abdicate(self: &Rc<Self>, heirs: Vec<u64>) {
        let deadline = seam::now() + HANDOVER_TIMEOUT;
        let caught_up = || {
            let last = self.log.data.borrow().last_logged.map(|last| last.index);
            heirs.iter().copied().find(|heir| self.matched.borrow().get(heir).copied() >= last)
        };
        while caught_up() != Some(heirs[0]) && seam::now() < deadline && self.reign().is_some() {
            seam::sleep(WATCH_INTERVAL).await;
        }
        if self.reign().is_some() {
            drop(self.call(caught_up().unwrap_or(heirs[0]), Call::Urge { is_heir: true }));
            self.abstains_until.set(seam::now() + RELUCTANCE);
            self.resign();
        }
    }
}
