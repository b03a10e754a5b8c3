//! Keeping this node's links in step with the metadata, and the list of the nodes that run links in step with the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use leveret_broker::metadata::{ClusterChange, Role, Roster};
use leveret_engine::seam::{self, Instant};
use leveret_links::{Kind, LinkId, LinkStatus, Plan, Planner, State};

use super::{Order, STOP_PATIENCE};
use crate::node::{Letter, View};
use crate::operations;
use crate::shard::Shard;

const TICK: Duration = Duration::from_millis(100);
/// Planning looks at every queue of a vhost with upstreams, so it may take only a tenth of the shard's time.
const RESTS_PER_PLAN: u32 = 10;
const SHORTEST_REST: Duration = Duration::from_millis(2);
/// A node that is cut off has stopped its links by then.
const GONE_AFTER: Duration = STOP_PATIENCE.saturating_add(Duration::from_millis(500));
/// A node that has its majority back learns in this time whether its links have moved.
const CATCH_UP: Duration = Duration::from_millis(500);
/// In a web of cuts, nodes that reach no host could otherwise take the links from each other before any has started.
const TAKEOVER_INTERVAL: Duration = Duration::from_secs(60);
const SHARE_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Supervisor {
    planner: Planner,
    plan: Plan,
    /// Each with the life of its link.
    orders: BTreeMap<LinkId, (Order, u64)>,
    /// What those were worked out from.
    basis: (u64, bool),
    roster: Roster,
    cut_off_at: Option<Instant>,
    took_over_at: Option<Instant>,
}

fn is_willing(shard: &Shard) -> bool {
    let progress = &shard.progress;
    progress.is_serving.get()
        && progress.is_metadata_current.get()
        && !progress.is_drained()
        && !progress.should_stop.get()
        && shard.view().metadata.site().role == Role::Primary
}

pub async fn supervise(shard: Rc<Shard>) {
    let links = &shard.links;
    while !shard.progress.should_stop.get() {
        let began = seam::now();
        reconcile(&shard);
        seam::sleep(SHORTEST_REST.max((seam::now() - began) * RESTS_PER_PLAN)).await;
        share(&shard).await;
        let (version, is_idle) = (links.supervisor.borrow().basis.0, links.supervisor.borrow().plan.links.is_empty());
        let changed = links.metadata_changed.until(|| (shard.view().version != version).then_some(()));
        if is_idle { changed.await } else { _ = seam::timeout_at(seam::now() + TICK, changed).await }
    }
}

/// The node is stopping: its links do, and the others need not wait to find it gone.
pub async fn retire(shard: &Rc<Shard>) {
    reconcile(shard);
    share(shard).await;
}

async fn share(shard: &Rc<Shard>) {
    let view = shard.view();
    let (roster, is_willing) = (view.metadata.roster(), is_willing(shard));
    let is_alone = view.peers.is_empty() && !is_willing;
    if is_alone || shard.links.supervisor.borrow().plan.links.is_empty() || !shard.has_metadata_majority() {
        return;
    }
    let down: Vec<u64> = roster.ids().filter(|node| !shard.can_reach(*node)).collect();
    let is_host = roster.link_hosts().any(|member| member.profile.id == shard.me());
    let may_relieve =
        is_host || shard.links.supervisor.borrow().took_over_at.is_none_or(|at| seam::now() - at >= TAKEOVER_INTERVAL);
    let gone: Vec<u64> =
        down.iter().copied().filter(|node| may_relieve && shard.mesh.down_for(*node) >= GONE_AFTER).collect();
    let mut shared = roster.clone();
    shared.share_links(shard.me(), is_willing, &down, &gone);
    if shared != *roster {
        let takes_over = !is_host && roster.link_hosts().any(|member| gone.contains(&member.profile.id));
        // If it fails, the next tick tries again.
        let change = operations::commit(shard, ClusterChange::ShareLinks { is_willing, gone });
        if matches!(seam::timeout_at(seam::now() + SHARE_PATIENCE, change).await, Some(Ok(_))) && takes_over {
            shard.links.supervisor.borrow_mut().took_over_at = Some(seam::now());
        }
    }
}

/// On the first shard.
pub fn reconcile(shard: &Rc<Shard>) {
    let (view, now, mut supervisor) = (shard.view(), seam::now(), shard.links.supervisor.borrow_mut());
    if !shard.has_metadata_majority() {
        supervisor.cut_off_at = Some(now);
    }
    let may_run = is_willing(shard) && supervisor.cut_off_at.is_none_or(|at| now - at >= CATCH_UP);
    if std::mem::replace(&mut supervisor.basis, (view.version, may_run)) == (view.version, may_run) {
        return;
    }
    let letters = supervisor.replan(shard, &view, may_run);
    let has_exchange_links = supervisor.orders.keys().any(|link| link.kind == Kind::Exchange);
    drop(supervisor);
    for (id, order, wait) in letters {
        let index = (id.digest() % shard.node.shards() as u64) as usize;
        shard.send(index, Letter::Task(Box::new(move |shard| shard.links.give(&shard, id, order, seam::now() + wait))));
    }
    if has_exchange_links {
        shard.broadcast(|| Letter::Task(Box::new(|shard| shard.links.look_at_bindings())));
    }
    shard.post();
}

impl super::Links {
    /// On the first shard.
    pub fn planned(&self) -> usize {
        self.supervisor.borrow().plan.links.len()
    }
}

impl Supervisor {
    /// Returns the orders that have changed, each with how long a link that is new here waits for its last node to stop it.
    fn replan(&mut self, shard: &Shard, view: &View, may_run: bool) -> Vec<(LinkId, Order, Duration)> {
        let (metadata, settings, me) = (&view.metadata, &shard.node.settings.links, shard.me());
        let plan = self.planner.plan(metadata, &settings.static_shovels, settings.is_predeclared);
        if plan.is_cut_short && !self.plan.is_cut_short {
            tracing::error!(
                "more than {} shovels and federation links are defined; the rest do not run",
                Plan::MAX_LINKS
            );
        }
        let (mut before, mut changes) = (std::mem::take(&mut self.orders), Vec::new());
        for (id, job) in plan.links.iter().filter(|(id, _)| may_run && Plan::host_of(id, metadata.roster()) == Some(me))
        {
            let life = metadata.link_note(&id.key()).life;
            let order = if id.is_paused(metadata) { Order::Pause(job.clone()) } else { Order::Run(job.clone()) };
            if before.remove(id) != Some((order.clone(), life)) {
                let last_host = self.plan.links.get(id).and_then(|_| Plan::host_of(id, &self.roster));
                let is_taken_over = last_host.is_some_and(|node| node != me && shard.can_reach(node));
                changes.push((id.clone(), order.clone(), if is_taken_over { STOP_PATIENCE } else { Duration::ZERO }));
            }
            self.orders.insert(id.clone(), (order, life));
        }
        for id in before.into_keys() {
            let order = if plan.is_cut_short || plan.links.contains_key(&id) {
                Order::Leave
            } else {
                Order::Remove { shares_queue: self.plan.links.get(&id).is_some_and(|job| plan.uses_queue_of(&id, job)) }
            };
            changes.push((id, order, Duration::ZERO));
        }
        (self.plan, self.roster) = (plan, metadata.roster().clone());
        changes
    }
}

/// Those that should run, and are not among the `reported`. On the first shard.
pub fn unplaced(shard: &Shard, reported: BTreeSet<&LinkId>) -> Vec<LinkStatus> {
    let (supervisor, view) = (shard.links.supervisor.borrow(), shard.view());
    let reason = match shard.has_metadata_majority() {
        _ if view.metadata.site().role != Role::Primary => "links run only at the site that is the primary",
        true => "it waits for a node to run it",
        false => "links run only where a majority of the cluster's nodes is in reach",
    };
    let missing = supervisor.plan.links.iter().filter(|(id, _)| !reported.contains(id));
    let status = |(id, job): (&LinkId, _)| LinkStatus {
        state: if id.is_paused(&view.metadata) { State::Paused } else { State::Starting },
        reason: Some(reason.to_owned()),
        ..LinkStatus::new(id.clone(), job, seam::wall_clock_ms())
    };
    missing.map(status).collect()
}
