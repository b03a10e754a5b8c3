//! Carrying out an operator's requests, on the first shard of the node that was asked.

mod api;
mod errands;
mod leaders;
mod members;
mod parting;
mod survey;

use std::rc::Rc;

use leveret_broker::metadata::{ClusterChange, Command};

use crate::node::{Home, View};
use crate::shard::Shard;
pub use api::*;
pub(crate) use errands::{Errand, Replica, run_on_node, run_on_shard};
use survey::Survey;

/// Why an operation was not carried out, in words for the operator.
type Attempt<T> = Result<T, String>;

pub(crate) async fn operate(shard: &Rc<Shard>, operation: Operation) -> Attempt<Outcome> {
    if shard.view().metadata.roster().member(shard.me()).is_none() {
        return Err("this node is still starting, or waiting for its cluster; its log says more".to_owned());
    }
    match operation {
        Operation::Status => Ok(Outcome::Status(Survey::take(shard).await.status(shard))),
        Operation::CheckJoin { address } => parting::check_join(shard, address).await.map(Outcome::Removal),
        Operation::Leave { is_confirmed } => parting::leave(shard, is_confirmed).await.map(Outcome::Removal),
        Operation::Forget { node, is_confirmed } => {
            parting::forget(shard, &node, is_confirmed).await.map(Outcome::Removal)
        }
        Operation::Force { queue, is_confirmed } => {
            parting::force(shard, queue, is_confirmed).await.map(Outcome::Forcing)
        }
        Operation::AddMember { queue, node } => {
            members::change_one(shard, queue, &node, true).await.map(Outcome::Members)
        }
        Operation::RemoveMember { queue, node } => {
            members::change_one(shard, queue, &node, false).await.map(Outcome::Members)
        }
        Operation::Grow { node, only_even } => members::grow(shard, &node, only_even).await.map(Outcome::Members),
        Operation::Shrink { node } => members::shrink(shard, &node).await.map(Outcome::Members),
        Operation::Rebalance => Ok(Outcome::Leaders(leaders::rebalance(shard).await)),
        Operation::Drain => leaders::drain(shard).await.map(Outcome::Leaders),
        Operation::Revive => leaders::revive(shard).await.map(Outcome::Leaders),
        Operation::Site(operation) => crate::standby::operate(shard, operation).await.map(Box::new).map(Outcome::Site),
        Operation::QuorumCritical => Ok(Outcome::Criticality(leaders::criticality(shard).await)),
    }
}

pub(crate) async fn commit(shard: &Rc<Shard>, change: ClusterChange) -> Attempt<()> {
    shard.commit(Default::default(), Command::Cluster(change)).await.map_err(|refusal| refusal.reason)
}

fn node_called(view: &View, name: &str) -> Attempt<u64> {
    let roster = view.metadata.roster();
    roster.named(name).map(|member| member.profile.id).ok_or_else(|| {
        let names: Vec<&str> = roster.members.iter().map(|member| &*member.profile.name).collect();
        format!("the cluster has no node called `{name}`; its nodes are {}", names.join(", "))
    })
}

fn queue_called<'a>(view: &'a View, queue: &QueueName) -> Attempt<&'a Home> {
    let vhost = view.metadata.vhost(&queue.vhost).ok_or_else(|| format!("there is no vhost '{}'", queue.vhost))?;
    let definition = vhost.queue(&queue.name).map_err(|refusal| format!("there is {}", refusal.reason))?;
    view.homes.get(&definition.id).ok_or_else(|| "the queue has just been deleted".to_owned())
}
