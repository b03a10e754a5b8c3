//! Changing which nodes a quorum queue or a stream is on.

use std::rc::Rc;

use futures_util::future::join_all;
use leveret_broker::metadata::{ClusterChange, QueueKind};

use super::survey::name_of;
use super::{Attempt, MemberChanges, QueueName, RefusedChange, commit, node_called, queue_called};
use crate::node::Home;
use crate::shard::Shard;

const CHANGES_AT_ONCE: usize = 256;

async fn change(shard: &Rc<Shard>, queue: &QueueName, node: u64, is_addition: bool) -> Attempt<()> {
    let (vhost, queue) = (queue.vhost.as_str().into(), queue.name.as_str().into());
    let change = match is_addition {
        true => ClusterChange::AddMember { vhost, queue, node },
        false => ClusterChange::RemoveMember { vhost, queue, node },
    };
    commit(shard, change).await
}

pub async fn change_one(shard: &Rc<Shard>, queue: QueueName, name: &str, is_addition: bool) -> Attempt<MemberChanges> {
    let view = shard.view();
    let node = node_called(&view, name)?;
    let is_change = queue_called(&view, &queue)?.is_on(node) != is_addition;
    change(shard, &queue, node, is_addition).await?;
    Ok(MemberChanges {
        node: name.to_owned(),
        changed: Vec::from_iter(is_change.then_some(queue)),
        refused: Vec::new(),
    })
}

pub async fn grow(shard: &Rc<Shard>, name: &str, only_even: bool) -> Attempt<MemberChanges> {
    change_all(shard, name, true, |home| !only_even || home.definition.placement.members.len() % 2 == 0).await
}

pub async fn shrink(shard: &Rc<Shard>, name: &str) -> Attempt<MemberChanges> {
    change_all(shard, name, false, |_| true).await
}

async fn change_all(
    shard: &Rc<Shard>,
    name: &str,
    is_addition: bool,
    is_chosen: impl Fn(&Home) -> bool,
) -> Attempt<MemberChanges> {
    let view = shard.view();
    let node = node_called(&view, name)?;
    if !shard.has_metadata_majority() {
        return Err("a majority of the cluster's nodes is needed for this change and cannot be reached".to_owned());
    }
    let concerned =
        |home: &&Home| home.definition.kind != QueueKind::Classic && home.is_on(node) != is_addition && is_chosen(home);
    let queues: Vec<QueueName> = view.homes.values().filter(concerned).map(name_of).collect();
    let mut changes = MemberChanges { node: name.to_owned(), ..MemberChanges::default() };
    for queues in queues.chunks(CHANGES_AT_ONCE) {
        let outcomes = join_all(queues.iter().map(|queue| change(shard, queue, node, is_addition))).await;
        for (queue, outcome) in queues.iter().cloned().zip(outcomes) {
            match outcome {
                Ok(()) => changes.changed.push(queue),
                Err(reason) => changes.refused.push(RefusedChange { queue, reason }),
            }
        }
    }
    Ok(changes)
}
