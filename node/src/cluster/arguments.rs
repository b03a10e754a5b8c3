//! The command line.

use clap::{ArgGroup, Args, Subcommand};
use leveret_engine::peer::Address;
use leveret_server::operations::QueueName;

use crate::consent::Consent;
use crate::control::Target;
use crate::peering::peer_address;

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    pub(super) command: Command,
    #[command(flatten)]
    pub(super) target: Target,
    /// Print one JSON document instead of text
    #[arg(long, global = true, display_order = 100)]
    pub(super) json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show the nodes, the metadata, and the queues that are not whole
    Status {
        /// List every queue, as --json always does
        #[arg(long)]
        queues: bool,
    },
    /// Have this node join another node's cluster, and set its own data aside
    ///
    /// The node must be alone, and have the cluster's secret. It restarts by itself, and the command waits for that.
    Join {
        /// Where a member listens for peers (port 25672 by default); in NAME@HOST[:PORT], only the address counts
        #[arg(value_name = "HOST[:PORT]", value_parser = peer_address)]
        address: Address,
        #[command(flatten)]
        consent: Consent,
    },
    /// Move this node's replicas to the others, and have it start afresh on its own
    ///
    /// Its classic queues are lost to the cluster. It restarts by itself, and the command waits for that.
    Leave {
        #[command(flatten)]
        consent: Consent,
    },
    /// Remove a node that is gone for good, with the queues that only it had
    Forget {
        /// Its name, as NAME@HOST
        node: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Give a quorum queue or a stream a replica on a node
    AddMember(Membership),
    /// Take a quorum queue's or a stream's replica off a node
    RemoveMember(Membership),
    /// Give every quorum queue and stream a replica on a node; exits 1 if that is refused for any
    Grow {
        /// Its name, as NAME@HOST
        node: String,
        /// Only those with an even number of members
        #[arg(long)]
        only_even: bool,
    },
    /// Take every replica off a node; exits 1 if that is refused for any
    Shrink {
        /// Its name, as NAME@HOST
        node: String,
    },
    /// Spread the leaders of quorum queues and streams evenly over the nodes
    Rebalance,
    /// Ready this node for maintenance: it hands its leaders over, and closes and refuses client connections
    Drain,
    /// Have this node serve again after `drain`, or call off a `leave`
    Revive,
    /// Say what would lose its majority if this node stopped; exits 69 if anything would
    QuorumCritical,
    /// Have a group that has lost its majority for good carry on from its best surviving replica
    ///
    /// Whatever only the lost nodes had is lost. Force the metadata first, which forgets every node that is down, and
    /// then each queue that is left without a majority.
    #[command(group(ArgGroup::new("subject").required(true).args(["queue", "metadata"])))]
    Force {
        /// A quorum queue or a stream
        #[arg(long)]
        queue: Option<String>,
        /// The queue's virtual host
        #[arg(long, default_value = "/", conflicts_with = "metadata")]
        vhost: String,
        /// The cluster's nodes, users and topology
        #[arg(long)]
        metadata: bool,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Args)]
pub struct Membership {
    /// The queue's name
    queue: String,
    /// The node's name, as NAME@HOST
    node: String,
    /// The queue's virtual host
    #[arg(long, default_value = "/")]
    vhost: String,
}

impl Membership {
    pub fn into_parts(self) -> (QueueName, String) {
        (QueueName { vhost: self.vhost, name: self.queue }, self.node)
    }
}
