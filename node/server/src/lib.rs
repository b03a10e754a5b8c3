//! Shards: sockets, peers, hosted queues and the metadata log. Joins the engine, the broker and the protocols.
//!
//! Internal to Leveret: any release may change it. It reaches the world only through the engine's seam.

mod accept;
mod alarms;
pub mod archive;
mod caller;
mod connection;
mod discovering;
mod doorway;
mod events;
pub mod feed;
mod forming;
mod handling;
mod hosted_metadata;
mod hosted_queue;
pub mod inspection;
mod intake;
mod lifecycle;
mod links;
mod mesh;
mod moving_back;
mod node;
pub mod operations;
mod packing;
mod progress;
mod proxies;
mod remote;
mod replies;
mod rounds;
mod settings;
mod shard;
pub mod standby;
mod stream_cache;
mod tally;
mod whereabouts;

pub use caller::Taken;
pub use doorway::{ClientListener, Doorway, Encrypt, LinkDoorway, PeerDoorway};
pub use handling::{Afterwards, Browsed};
pub use mesh::read_message;
pub use moving_back::MovedBack;
pub use node::{Listeners, Node, NodeError};
pub use settings::{
    ClusterSettings, DiscoverySettings, FirstStart, LinkSettings, Seed, Settings, StandbySettings, TokenAuthority,
    VERSIONS,
};
