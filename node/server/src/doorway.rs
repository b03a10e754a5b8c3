//! What happens on a socket before its protocol begins: TLS, and a proxy's header.

use std::sync::Arc;

use leveret_engine::seam::{Listener, Pending, Socket};
use leveret_links::Tls;
use leveret_protocols::Arrival;

/// Called on the shard that will serve the client, which also limits the time that it may take.
pub trait Doorway: Send + Sync {
    fn admit(&self, socket: Box<dyn Socket>, arrival: Arrival) -> Pending<'static, (Box<dyn Socket>, Arrival)>;
}

pub struct ClientListener {
    pub listener: Box<dyn Listener>,
    pub doorway: Option<Arc<dyn Doorway>>,
    /// Its clients speak the stream protocol, and not AMQP.
    pub is_for_streams: bool,
}

/// Wraps each connection between nodes before anything is said on it.
pub trait PeerDoorway: Send + Sync {
    fn accepted(&self, socket: Box<dyn Socket>) -> Pending<'static, Box<dyn Socket>>;
    fn dialled(&self, socket: Box<dyn Socket>, host: &str) -> Pending<'static, Box<dyn Socket>>;
}

pub type Encrypt = Box<dyn FnOnce(Box<dyn Socket>) -> Pending<'static, Box<dyn Socket>> + Send>;

/// Reads the files that a link's `amqps` URI names.
pub trait LinkDoorway: Send + Sync {
    /// Must not block. `done` may run on any thread.
    fn prepare(&self, tls: &Tls, host: &str, done: Box<dyn FnOnce(Result<Encrypt, String>) + Send>);
}
