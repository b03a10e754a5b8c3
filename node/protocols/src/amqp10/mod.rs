//! AMQP 1.0, as RabbitMQ speaks it. Its types and messages are in the broker's crate.
//!
//! The node answers on the client's own channel and handle numbers.

mod address;
mod attaching;
pub mod client;
mod connection;
mod detaching;
mod fault;
mod filters;
pub mod frame;
mod inbound;
mod management;
mod outbound;
mod session;
mod settling;
mod transfers;

pub(crate) use connection::Connection;
pub use fault::Fault;

/// With SASL, with nothing, or with a TLS that it will be refused.
pub(crate) fn is_meant_by(header: &[u8]) -> bool {
    matches!(header, [b'A', b'M', b'Q', b'P', 0 | 2 | 3, 1, 0, 0])
}
