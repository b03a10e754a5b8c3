//! The cluster's status, and whether a node can be spared, as text.

use std::io::{self, Write};

use leveret_server::operations::{
    Criticality, GroupStatus, NodeDuty, NodeStatus, QueueName, QueueStatus, ReplicaState, ReplicaStatus, Status,
};

use crate::output::write_line;
use crate::terminal::{printable, write_table};

pub fn write(out: &mut dyn Write, status: &Status, lists_all_queues: bool) -> io::Result<()> {
    let Status { cluster, node, version, is_whole, nodes, metadata, queues } = status;
    let verdict = if *is_whole { "whole" } else { "not whole" };
    writeln!(
        out,
        "{}\n",
        printable(format!("Cluster {cluster} is {verdict}, as {node} sees it (protocol {version})"))
    )?;
    write_nodes(out, nodes)?;
    let leader = metadata.leader.as_deref().unwrap_or("nobody");
    let (health, term, replicas) = (health(metadata), metadata.term, replicas(metadata));
    writeln!(out, "\n{}", printable(format!("Metadata: {health}, led by {leader} in term {term}, on {replicas}")))?;
    let ailing = queues.iter().filter(|queue| !queue.group.is_whole).count();
    writeln!(out, "Queues: {}, of which {ailing} not whole", queues.len())?;
    let rows: Vec<_> = queues.iter().filter(|queue| lists_all_queues || !queue.group.is_whole).map(queue_row).collect();
    if !rows.is_empty() {
        writeln!(out)?;
        write_table(out, ["VHOST", "QUEUE", "TYPE", "STATE", "LEADER", "TARGET", "REPLICAS"], 7, rows)?;
    }
    Ok(())
}

pub fn write_nodes(out: &mut dyn Write, nodes: &[NodeStatus]) -> io::Result<()> {
    let row = |node: &NodeStatus| {
        let duty = match node.duty {
            NodeDuty::Serving => "",
            NodeDuty::Drained => ", drained",
            NodeDuty::Leaving => ", leaving",
        };
        [
            node.name.clone(),
            format!("{}{duty}", if node.is_up { "up" } else { "down" }),
            node.address.clone().unwrap_or_default(),
            node.zone.clone().unwrap_or_default(),
            node.version.to_string(),
            node.leaders.to_string(),
            node.replicas.to_string(),
        ]
    };
    write_table(out, ["NODE", "STATE", "ADDRESS", "ZONE", "PROTOCOL", "LEADERS", "REPLICAS"], 4, nodes.iter().map(row))
}

/// Writes nothing if there are none.
pub fn write_queues(out: &mut dyn Write, heading: impl AsRef<str>, queues: &[QueueName]) -> io::Result<()> {
    if queues.is_empty() {
        return Ok(());
    }
    write_line(out, heading)?;
    write_table(out, ["VHOST", "QUEUE"], 2, queues.iter().map(|queue| [queue.vhost.clone(), queue.name.clone()]))
}

pub fn write_criticality(out: &mut dyn Write, criticality: &Criticality) -> io::Result<()> {
    let Criticality { node, is_critical, is_critical_for_metadata, queues } = criticality;
    write_line(out, format!("Node {node} is {}quorum critical.", if *is_critical { "" } else { "not " }))?;
    if *is_critical_for_metadata {
        writeln!(out, "Without it, the metadata would have no majority.")?;
    }
    write_queues(out, "Without it, these queues would have no majority:", queues)
}

fn queue_row(QueueStatus { queue, kind, target_size, group, .. }: &QueueStatus) -> [String; 7] {
    let (health, leader) = (health(group).to_owned(), group.leader.clone().unwrap_or_default());
    [queue.vhost.clone(), queue.name.clone(), kind.clone(), health, leader, target_size.to_string(), replicas(group)]
}

fn health(group: &GroupStatus) -> &'static str {
    match (group.is_whole, group.has_majority) {
        (true, _) => "whole",
        (false, true) => "degraded",
        (false, false) => "unavailable",
    }
}

fn replicas(group: &GroupStatus) -> String {
    let describe = |replica: &ReplicaStatus| {
        let remark = match replica.state {
            ReplicaState::InSync if replica.is_voter => "",
            ReplicaState::InSync => " (no vote)",
            ReplicaState::CatchingUp => " (catching up)",
            ReplicaState::Repairing => " (repairing)",
            ReplicaState::Leaving => " (leaving)",
            ReplicaState::Down => " (down)",
        };
        format!("{}{remark}", replica.node)
    };
    group.replicas.iter().map(describe).collect::<Vec<_>>().join(", ")
}
