//! The simulator: a whole node, with its real engine, Raft, queue and session code, on one thread and from a seed.
//!
//! Internal to Leveret. Only the seam is replaced: the clock, the scheduler, the disk and the sockets.

mod client;
mod disk;
mod ledger;
mod net;
mod node;
mod scheduler;

pub use client::{Client, Delivery, Ended, Incoming};
pub use disk::{Fault, SimDisk};
pub use ledger::Ledger;
pub use node::{SimNode, settings};
pub use scheduler::{Simulation, random_below, simulate};
