//! Logs on glommio and io_uring: the journal, segments, recovery, compaction and replication.
//!
//! Internal to Leveret: any release may change it. It knows nothing of AMQP or queues, and outside [`uring`] it
//! reaches the world only through the [`seam`].

mod directory;
mod error;
mod figures;
mod log;
pub mod peer;
mod raft;
pub mod seam;
mod store;
pub mod uring;

pub use directory::DataDirectory;
pub use error::StoreError;
pub use figures::{Glance, Histogram, StoreFigures};
pub use log::{Event, Log, NewBlock, Proposal, Replication};
pub use raft::{Call, Goal, Group, GroupOptions, Peers, Reply, Role, Standing};
pub use segment_format::layout::block::Block;
pub use segment_format::layout::checkpoint::Label;
pub use segment_format::layout::entry::{Entry, EntryKind, Members, Position};
pub use segment_format::layout::{LogId, Numbers, numbers_as_bytes, to_cbor};
pub use store::{Store, StoreOptions};
