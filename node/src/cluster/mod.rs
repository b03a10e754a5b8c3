//! `leveret cluster`: asks a running node through its control socket, and prints the answer. It touches no data.

mod arguments;
mod changes;
mod losses;
mod status;

use std::process::ExitCode;

use anyhow::bail;
use leveret_server::operations::{Operation, Outcome, QueueName};

use crate::control::{Client, UNEXPECTED};
use crate::output::{Output, complain};
use crate::terminal::counted;
use arguments::Command;
pub use arguments::Options;
use losses::Parting;

/// `EX_UNAVAILABLE`, as from `rabbitmq-queues check_if_node_is_quorum_critical`.
const CRITICAL: u8 = 69;

pub fn run(Options { command, target, json }: Options) -> ExitCode {
    let output = Output { is_json: json };
    output.finish(target.find(None).and_then(|client| carry_out(command, &client, &output)))
}

fn carry_out(command: Command, client: &Client, output: &Output) -> anyhow::Result<ExitCode> {
    use Command::{Drain, Join, Leave, QuorumCritical, Revive};
    if matches!(command, Join { .. } | Leave { .. } | Drain | Revive | QuorumCritical) {
        client.ensure_named()?;
    }
    let lists_all_queues = matches!(command, Command::Status { queues: true });
    let operation = match command {
        Command::Join { address, consent } => return Parting::Join(address).run(&consent, client, output),
        Command::Leave { consent } => return Parting::Leave.run(&consent, client, output),
        Command::Forget { node, consent } => return Parting::Forget(node).run(&consent, client, output),
        Command::Force { queue, vhost, metadata, consent } => {
            let queue = queue.filter(|_| !metadata).map(|name| QueueName { vhost, name });
            return losses::force(queue, &consent, client, output);
        }
        Command::Status { .. } => Operation::Status,
        Command::AddMember(membership) => {
            let (queue, node) = membership.into_parts();
            Operation::AddMember { queue, node }
        }
        Command::RemoveMember(membership) => {
            let (queue, node) = membership.into_parts();
            Operation::RemoveMember { queue, node }
        }
        Command::Grow { node, only_even } => Operation::Grow { node, only_even },
        Command::Shrink { node } => Operation::Shrink { node },
        Command::Rebalance => Operation::Rebalance,
        Command::Drain => Operation::Drain,
        Command::Revive => Operation::Revive,
        Command::QuorumCritical => Operation::QuorumCritical,
    };
    let is_addition = matches!(operation, Operation::AddMember { .. } | Operation::Grow { .. });
    match client.operate(operation)? {
        Outcome::Status(status) => output.print(&status, |out| status::write(out, &status, lists_all_queues))?,
        Outcome::Leaders(leaders) => output.print(&leaders, |out| changes::write_leaders(out, &leaders))?,
        Outcome::Members(members) => {
            output.print(&members, |out| changes::write_members(out, &members, is_addition))?;
            if !members.refused.is_empty() {
                complain(format!("the change was refused for {}", counted(members.refused.len(), "queue")));
                return Ok(ExitCode::FAILURE);
            }
        }
        Outcome::Criticality(criticality) => {
            output.print(&criticality, |out| status::write_criticality(out, &criticality))?;
            if criticality.is_critical {
                return Ok(CRITICAL.into());
            }
        }
        _ => bail!(UNEXPECTED),
    }
    Ok(ExitCode::SUCCESS)
}
