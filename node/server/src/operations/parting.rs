//! Nodes parting from the cluster, of their own accord or because they are gone for good.

use std::cmp::Reverse;
use std::rc::Rc;
use std::time::Duration;

use leveret_broker::metadata::{ClusterChange, Duty, QueueKind};
use leveret_engine::peer::Address;
use leveret_engine::{LogId, seam};

use super::survey::{Survey, name_of};
use super::{Attempt, Errand, Forcing, QueueName, Removal, commit, node_called, queue_called};
use crate::forming::ask_stranger;
use crate::hosted_metadata::METADATA_LOG;
use crate::mesh::{Question, Report};
use crate::node::Home;
use crate::shard::Shard;

const WATCH_INTERVAL: Duration = Duration::from_millis(100);

/// `gone` holds the node, and any others that are forgotten with it.
fn removal(survey: &Survey, node: u64, gone: &[u64]) -> Removal {
    let is_lost = |home: &&Home| {
        if home.definition.kind == QueueKind::Classic {
            return home.is_on(node);
        }
        // A member that is down may yet come back with its replica. One that was only just added has nothing.
        let group = survey.queue(home);
        let has_entries = |member| {
            group.replicas.iter().any(|(holder, replica)| *holder == member && replica.standing.last.is_some())
        };
        let may_have_it =
            |member: u64| !gone.contains(&member) && (!survey.up.contains(&member) || has_entries(member));
        home.is_on(node) && !group.goal.nodes().any(may_have_it)
    };
    let stranded = survey.replicated().filter(|(home, group)| {
        home.is_on(node) && home.definition.placement.members != [node] && !group.has_majority_of(|voter| voter != node)
    });
    Removal {
        node: survey.roster().name_of(node).to_string(),
        is_done: false,
        lost_queues: survey.view.homes.values().filter(is_lost).map(name_of).collect(),
        stranded_queues: stranded.map(|(home, _)| name_of(home)).collect(),
    }
}

pub async fn check_join(shard: &Rc<Shard>, address: Address) -> Attempt<Removal> {
    let (survey, own) = (Survey::take(shard).await, shard.node.profile());
    if survey.roster().members.len() > 1 {
        return Err("this node is in a cluster with others, which it must leave first".to_owned());
    }
    if own.address.is_none() {
        return Err("this node has no cluster secret, so it cannot meet other nodes".to_owned());
    }
    match ask_stranger(shard, &address, Question::Enquire).await {
        Report::Member(founding) if founding.contacts.iter().any(|contact| contact.name == own.name) => {
            Err(format!("a running node of that cluster is called `{}` already", own.name))
        }
        Report::Member(_) => Ok(removal(&survey, own.id, &[own.id])),
        Report::Refused(reason) => Err(format!("cannot join through {address}: {reason}")),
        _ => Err(format!("the node at {address} has no cluster yet")),
    }
}

pub async fn leave(shard: &Rc<Shard>, is_confirmed: bool) -> Attempt<Removal> {
    let (survey, me) = (Survey::take(shard).await, shard.me());
    let other = survey.up.iter().copied().find(|node| *node != me).ok_or("no other node of the cluster is in reach")?;
    let classic =
        survey.view.homes.values().filter(|home| home.definition.kind == QueueKind::Classic && home.is_on(me));
    let plan = Removal {
        lost_queues: classic.map(name_of).collect(),
        stranded_queues: Vec::new(),
        ..removal(&survey, me, &[me])
    };
    if !is_confirmed {
        return Ok(plan);
    }
    commit(shard, ClusterChange::SetDuty { node: me, duty: Duty::Leaving }).await?;
    loop {
        let survey = Survey::take(shard).await;
        let held: Vec<_> = survey.replicated().filter(|(_, group)| group.members.nodes.contains(&me)).collect();
        if held.is_empty() && !survey.metadata().voters().contains(&me) {
            break;
        }
        let can_move = |nodes: &[u64]| nodes.iter().all(|node| *node != me) && shard.can_reach_majority(nodes);
        let is_called_off = survey.roster().member(me).is_none_or(|member| member.duty != Duty::Leaving);
        let stuck = held.iter().find(|(_, group)| !can_move(&group.goal.voters) || !group.has_majority_of(|_| true));
        let obstacle = match stuck {
            _ if is_called_off => Some("it was revived meanwhile".to_owned()),
            Some((home, _)) => Some(format!("too few nodes are up to take queue '{}' over", home.definition.name)),
            None => (!can_move(&survey.metadata().goal.voters)).then(|| "too few nodes are up".to_owned()),
        };
        if let Some(obstacle) = obstacle {
            return Err(format!("this node has not left, because {obstacle}; leave again, or revive it"));
        }
        seam::sleep(WATCH_INTERVAL).await;
    }
    // This node would not hear of its own removal.
    match shard.ask(other, Question::Forget(me)).await {
        Some(Report::Done) => Ok(Removal { is_done: true, ..plan }),
        Some(Report::Refused(reason)) => Err(reason),
        _ => Err("the node that was to record the departure went down; ask another for the status".to_owned()),
    }
}

pub async fn forget(shard: &Rc<Shard>, name: &str, is_confirmed: bool) -> Attempt<Removal> {
    let survey = Survey::take(shard).await;
    let node = node_called(&survey.view, name)?;
    if shard.can_reach(node) {
        return Err(format!("node `{name}` is running; stop it first, or have it leave"));
    }
    if is_confirmed {
        commit(shard, ClusterChange::Forget { node }).await?;
    }
    Ok(Removal { is_done: is_confirmed, ..removal(&survey, node, &[node]) })
}

pub async fn force(shard: &Rc<Shard>, queue: Option<QueueName>, is_confirmed: bool) -> Attempt<Forcing> {
    let survey = Survey::take(shard).await;
    let down: Vec<u64> = survey.roster().ids().filter(|node| !survey.up.contains(node)).collect();
    let (log, group) = match &queue {
        None => (METADATA_LOG, survey.metadata()),
        Some(queue) => match queue_called(&survey.view, queue)? {
            home if home.definition.kind == QueueKind::Classic => {
                return Err("a classic queue has no replicas".to_owned());
            }
            home => (LogId(home.definition.id.0), survey.queue(home)),
        },
    };
    let can_vote =
        |node| group.replicas.iter().all(|(holder, replica)| *holder != node || !replica.standing.is_in_doubt);
    if group.has_majority_of(can_vote) {
        return Err("a majority of its members is up, so there is nothing to force".to_owned());
    }
    // Were they to come back, they could make a second majority.
    let awaited = down.iter().find(|node| group.members.nodes.contains(node) || group.goal.voters.contains(node));
    if let Some(node) = awaited.filter(|_| queue.is_some()) {
        return Err(format!("node `{}` may have more; start it, or forget it first", survey.roster().name_of(*node)));
    }
    let best = group
        .replicas
        .iter()
        .max_by_key(|(_, replica)| (replica.standing.last, Reverse(replica.standing.missing_items)));
    let &(survivor, replica) = best.ok_or("no node in reach has a replica")?;
    let forgotten = if queue.is_none() { down } else { Vec::new() };
    if is_confirmed {
        shard.ask(survivor, Question::Errand(Errand::Force(log))).await.ok_or("the surviving node went down")?;
        for &node in &forgotten {
            if let Some(Report::Refused(reason)) = shard.ask(survivor, Question::Forget(node)).await {
                return Err(format!("node `{}` is not forgotten: {reason}", survey.roster().name_of(node)));
            }
        }
    }
    Ok(Forcing {
        queue,
        is_done: is_confirmed,
        survivor: survey.roster().name_of(survivor).to_string(),
        last_index: replica.standing.last.map(|last| last.index),
        kept_messages: replica.standing.live_items.saturating_sub(replica.standing.missing_items),
        damaged_messages: replica.standing.missing_items,
        forgotten: forgotten
            .iter()
            .map(|node| Removal { is_done: is_confirmed, ..removal(&survey, *node, &forgotten) })
            .collect(),
    })
}
