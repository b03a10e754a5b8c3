//! The simulator: whole nodes, with their real engine, Raft, queue and session code, on one thread and from a seed.
//!
//! Internal to Leveret. Only the seam is replaced: the clock, the scheduler, the disks and the network.

mod client;
mod cluster;
mod disk;
mod ledger;
mod machine;
mod net;
mod network;
mod node;
mod ready;
mod scheduler;
mod trace;

pub use client::{Client, Delivery, Ended, Incoming};
pub use cluster::SimCluster;
pub use disk::{Fault, SimDisk};
pub use ledger::Ledger;
pub use machine::Machine;
pub use network::Network;
pub use node::{STANDBY_PORT, SimNode, settings};
pub use scheduler::{Simulation, random_below, simulate};
