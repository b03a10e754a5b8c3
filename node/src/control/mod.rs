//! The socket through which commands reach a running node, and how they find it. Whoever can open it may do anything.

mod beacon;
mod client;
mod folder;
mod protocol;
mod requests;
mod server;
mod target;

pub use client::{Client, Silence};
pub use protocol::{About, MAX_REQUEST_BYTES, Reply, Stage, UNEXPECTED};
pub use requests::Controls;
pub use server::serve;
pub use target::{Target, is_called};
