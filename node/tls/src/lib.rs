//! Internal to Leveret: TLS and the PROXY protocol, as doorways in front of the server's sockets.
//!
//! Files are read at start-up and then on a thread of their own, never on a shard.

mod certificate;
mod credentials;
mod doorways;
mod failure;
mod link_door;
mod pem;
mod proxy;
mod renewal;
mod socket;
mod verify;
pub mod web;

pub use credentials::Expiry;
pub use doorways::{ClientDoor, PeerDoor};
pub use link_door::LinkDoor;
pub use renewal::Credentials;

pub fn provider() -> rustls::crypto::CryptoProvider {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange")]
    rustls::crypto::ring::default_provider()
}
