//! The socket through which `leveret cluster` reaches a running node. Whoever can open it may do anything.

mod client;
mod folder;
mod over_http;
mod protocol;
mod requests;
mod server;

pub use client::Client;
pub use requests::Controls;
pub use server::serve;
