//! Nodes joining and leaving the cluster.

use anyhow::Context;
use leveret_server::operations::{NodeStatus, Operation};

use super::prelude::*;
use crate::control::{Stage, is_called};
use crate::peering::peer_address;

#[rustfmt::skip]
pub const VERBS: &[Verb] = &[
    verb(CTL, Process, ["join_cluster <member> --disc",
        "Set this node's data aside, and join the cluster of NAME@HOST[:PORT]", "Clustering node {node} with {member}"],
        join),
    verb(CTL, Process, ["reset", "After stop_app: leave the cluster, set the data aside, and start afresh",
        "Resetting node {node} ..."], |call| reset(call, false)),
    verb(CTL, Process, ["force_reset", "The same without telling the cluster, which must forget the node",
        "Forcefully resetting node {node} ..."], |call| reset(call, true)),
    verb(CTL, Member, ["forget_cluster_node <member>", "Remove a node that is down, with the queues that only it had",
        "Removing node {member} from the cluster"],
        |call| operate(call, Operation::Forget { node: named_member(call)?, is_confirmed: true })),
    verb(CTL, Cluster, ["await_online_nodes <count>", "Wait until so many nodes are up, for 300 s",
        "Will wait for at least {count} nodes to join the cluster of {node}."], await_online),
    verb(UPGRADE, Process, ["drain", "Hand leads over, and close and refuse client connections",
        "Will put node {node} into maintenance mode. The node will no longer serve any client traffic!"],
        |call| operate(call, Operation::Drain)),
    verb(UPGRADE, Process, ["revive", "Serve again after drain", "Will put node {node} back into regular operating mode."],
        |call| operate(call, Operation::Revive)),
];

fn operate(call: &Call, operation: Operation) -> Result<Answer> {
    call.client()?.operate(operation).map(|_| Answer::Done)
}

/// A name without a host will do if only one node has it.
pub fn member(call: &Call, name: &str) -> Result<NodeStatus> {
    let nodes = call.client()?.status()?.nodes;
    let names: Vec<_> = nodes.iter().map(|node| node.name.as_str()).collect();
    match nodes.iter().filter(|node| is_called(&node.name, name)).collect::<Vec<_>>()[..] {
        [node] => Ok(node.clone()),
        _ => bail!("`{name}` is not a member of the cluster; its nodes are {}", names.join(", ")),
    }
}

pub fn named_member(call: &Call) -> Result<String> {
    Ok(member(call, call.word("member"))?.name)
}

fn join(call: &Call) -> Result<Answer> {
    let wanted = call.word("member");
    let address = peer_address(wanted).map_err(|allowed| failure(BAD_DATA, allowed))?;
    let is_wanted = |node: &NodeStatus| {
        let is_there = node.address.as_deref() == Some(&address.to_string());
        is_there || wanted.strip_prefix(&node.name).is_some_and(|rest| rest.is_empty() || rest.starts_with(':'))
    };
    match call.client()?.status()?.nodes.into_iter().find(is_wanted) {
        Some(node) if node.name == call.node() => Err(call.fail(SOFTWARE, "cannot cluster node with itself: {node}")),
        Some(_) => Ok(Answer::value(call, "The node is already a member of this cluster".to_owned())),
        None => call.client()?.join(address).and_then(|_| await_restart(call)),
    }
}

fn reset(call: &Call, is_forced: bool) -> Result<Answer> {
    let (client, about) = call.reach()?;
    if about.stage != Stage::Paused {
        return Err(call.fail(USAGE, "this takes all data on {node} out of service, so it needs stop_app first"));
    }
    client.reset(is_forced).and_then(|()| await_restart(call))
}

fn await_restart(call: &Call) -> Result<Answer> {
    call.client()?.await_restart().context("the change is recorded, but not finished").map(|()| Answer::Done)
}

fn await_online(call: &Call) -> Result<Answer> {
    let wanted: usize = call.number("count")?;
    let look = || {
        let count = call.list("nodes?columns=running")?.iter().filter(|node| node["running"] == true).count();
        Ok((count < wanted).then(|| format!("only {count} of {wanted} nodes are up")))
    };
    call.wait(300, look).map(|()| Answer::Done)
}
