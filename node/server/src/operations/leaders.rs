//! Moving leads between nodes, and asking whether a node can be spared.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use leveret_broker::metadata::{ClusterChange, Duty, QueueId};
use leveret_engine::seam;

use super::survey::{GroupSurvey, Survey, name_of};
use super::{Attempt, Criticality, Errand, Leaders, ReplicaState, commit};
use crate::mesh::Question;
use crate::shard::Shard;

/// Leads are waited for until none has moved for this long.
const PATIENCE: Duration = Duration::from_secs(5);
/// An heir may lose its election, and an idle group holds no other by itself.
const APPOINT_AGAIN_AFTER: Duration = Duration::from_secs(1);
const WATCH_INTERVAL: Duration = Duration::from_millis(50);

fn fit_to_lead(survey: &Survey, group: &GroupSurvey<'_>) -> Vec<u64> {
    let serves = |node: u64| survey.roster().member(node).is_some_and(|member| member.duty == Duty::Serving);
    group.voters().into_iter().filter(|node| serves(*node) && group.state_of(*node) == ReplicaState::InSync).collect()
}

pub async fn rebalance(shard: &Rc<Shard>) -> Leaders {
    let survey = Survey::take(shard).await;
    let groups: Vec<_> = survey.replicated().filter(|(_, group)| group.has_majority_of(|_| true)).collect();
    let mut leads: BTreeMap<u64, usize> = BTreeMap::new();
    groups
        .iter()
        .filter_map(|(_, group)| group.last_leader())
        .for_each(|leader| *leads.entry(leader).or_default() += 1);
    let mut heirs = BTreeMap::new();
    for (home, group) in &groups {
        let (fit, count) = (fit_to_lead(&survey, group), |node: &u64| leads.get(node).copied().unwrap_or(0));
        let (Some(leader), Some(heir)) = (group.last_leader(), fit.iter().copied().min_by_key(count)) else { continue };
        if !fit.contains(&leader) || count(&leader) > count(&heir) + 1 {
            *leads.entry(leader).or_default() -= 1;
            *leads.entry(heir).or_default() += 1;
            heirs.insert(home.definition.id, heir);
        }
    }
    appoint(shard, &survey, heirs.clone().into_iter().collect()).await;
    let is_unmoved =
        |queue, group: &GroupSurvey<'_>| heirs.get(&queue).is_some_and(|heir| group.leader() != Some(*heir));
    await_moves(shard, heirs.len(), &heirs, is_unmoved).await
}

async fn appoint(shard: &Rc<Shard>, survey: &Survey, heirs: Vec<(QueueId, u64)>) {
    if !heirs.is_empty() {
        let errand = Errand::Appoint(heirs);
        join_all(survey.up.iter().map(|node| shard.ask(*node, Question::Errand(errand.clone())))).await;
    }
}

pub async fn drain(shard: &Rc<Shard>) -> Attempt<Leaders> {
    let me = shard.me();
    let led = Survey::take(shard).await.replicated().filter(|(_, group)| group.leader() == Some(me)).count();
    commit(shard, ClusterChange::SetDuty { node: me, duty: Duty::Drained }).await?;
    Ok(await_moves(shard, led, &BTreeMap::new(), |_, group| group.leader() == Some(me)).await)
}

pub async fn revive(shard: &Rc<Shard>) -> Attempt<Leaders> {
    commit(shard, ClusterChange::SetDuty { node: shard.me(), duty: Duty::Serving }).await?;
    Ok(await_moves(shard, 0, &BTreeMap::new(), |_, _| false).await)
}

async fn await_moves(
    shard: &Rc<Shard>,
    planned: usize,
    heirs: &BTreeMap<QueueId, u64>,
    is_unmoved: impl Fn(QueueId, &GroupSurvey<'_>) -> bool,
) -> Leaders {
    let (mut fewest, mut progress_at, mut appointed_at) = (usize::MAX, seam::now(), seam::now());
    loop {
        let survey = Survey::take(shard).await;
        let unmoved: Vec<_> =
            survey.replicated().filter(|(home, group)| is_unmoved(home.definition.id, group)).collect();
        if unmoved.len() < fewest {
            (fewest, progress_at) = (unmoved.len(), seam::now());
        }
        if unmoved.iter().all(|(_, group)| fit_to_lead(&survey, group).is_empty())
            || seam::now() - progress_at >= PATIENCE
        {
            let (moved, unmoved) =
                (planned.saturating_sub(unmoved.len()), unmoved.iter().map(|(home, _)| name_of(home)).collect());
            return Leaders { moved, unmoved, nodes: survey.nodes() };
        }
        if seam::now() - progress_at.max(appointed_at) >= APPOINT_AGAIN_AFTER {
            let waiting = unmoved.iter().filter_map(|(home, _)| heirs.get_key_value(&home.definition.id));
            appoint(shard, &survey, waiting.map(|(queue, heir)| (*queue, *heir)).collect()).await;
            appointed_at = seam::now();
        }
        seam::sleep(WATCH_INTERVAL).await;
    }
}

/// As in RabbitMQ, a node that is alone is not critical: there is nothing to wait for before stopping it.
pub async fn criticality(shard: &Rc<Shard>) -> Criticality {
    let (survey, me) = (Survey::take(shard).await, shard.me());
    let needs_me = |group: &GroupSurvey<'_>| {
        let can_stand_in =
            |node| node != me && matches!(group.state_of(node), ReplicaState::InSync | ReplicaState::Leaving);
        survey.roster().members.len() > 1 && group.voters().contains(&me) && !group.has_majority_of(can_stand_in)
    };
    let queues: Vec<_> =
        survey.replicated().filter(|(_, group)| needs_me(group)).map(|(home, _)| name_of(home)).collect();
    let is_critical_for_metadata = needs_me(&survey.metadata());
    let node = shard.node.settings.cluster.node_name.clone();
    Criticality { node, is_critical: is_critical_for_metadata || !queues.is_empty(), is_critical_for_metadata, queues }
}
