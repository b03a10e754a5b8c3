//! Messages and state machines: queues, streams, routing, metadata and access.
//!
//! Internal to Leveret: any release may change it. No I/O, no clock and no randomness: callers act on what it returns.

pub mod access;
pub mod event;
pub mod message;
pub mod metadata;
mod pattern;
pub mod queue;
mod refusal;
pub mod traffic;

pub use pattern::Pattern;
pub use refusal::{Code, Refusal, Resource};

/// A set of message numbers. A message's number is dense within its queue, and is its offset in a stream.
pub type Numbers = roaring::RoaringTreemap;

/// The name of a vhost, user, queue or exchange.
pub type Name = std::sync::Arc<str>;

/// Stored commands and snapshots are CBOR, so that later releases can add fields.
fn to_cbor(value: &impl serde::Serialize) -> bytes::Bytes {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).expect("writing to memory cannot fail");
    bytes.into()
}

/// A stored command or snapshot that passed its checksum and still makes no sense.
#[derive(Debug, thiserror::Error)]
#[error("unreadable stored state: {0}")]
pub struct Unreadable(String);

fn from_cbor<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T, Unreadable> {
    ciborium::from_reader(bytes).map_err(|error| Unreadable(error.to_string()))
}
