//! Shards: sockets, peers, hosted queues and the metadata log. Joins the engine, the broker and the protocols.
//!
//! Internal to Leveret: any release may change it. It reaches the world only through the engine's seam.

mod accept;
mod alarms;
mod connection;
mod doorway;
mod forming;
mod hosted_metadata;
mod hosted_queue;
mod lifecycle;
mod mesh;
mod node;
pub mod operations;
mod progress;
mod proxies;
mod replies;
mod rounds;
mod settings;
mod shard;

pub use doorway::{ClientListener, Doorway, PeerDoorway};
pub use mesh::read_message;
pub use node::{Listeners, Node, NodeError};
pub use settings::{ClusterSettings, FirstStart, Seed, Settings, VERSIONS};
