//! Internal to Leveret: moves definitions and messages from one broker to another, as an ordinary client of both.
//!
//! It blocks, prints nothing and keeps no file. No text that it returns holds a password, but any may hold names
//! from the brokers, so the caller escapes it.

mod address;
mod api;
mod broker;
mod connection;
mod definitions;
mod import;
mod links;
mod live;
mod loans;
mod messages;
mod migration;
mod mirrors;
mod plan;
mod record;
mod survey;
mod trust;

use std::path::PathBuf;
use std::time::Duration;

pub use address::Address;
pub use messages::Count;
pub use migration::{Migration, Outcome};
pub use plan::{Item, Plan};

/// Everything that a migration makes for its own use has a name that begins so, and is never copied.
const PREFIX: &str = "leveret-migrate";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Move,
    Live,
    CutOver,
}

pub struct Request {
    pub from: Address,
    pub to: Address,
    pub authorities_file: Option<PathBuf>,
    /// None means all.
    pub vhosts: Vec<String>,
    pub mode: Mode,
    /// How long a broker may stay silent or blocked.
    pub patience: Duration,
}

pub trait Watcher {
    fn step(&self, text: &str);
    /// About so many more messages are to move.
    fn expect(&self, messages: u64);
    fn moved(&self, queue: &str, messages: u64);
    /// Once it is true, what is in flight is finished and nothing more is begun.
    fn should_stop(&self) -> bool;
}
