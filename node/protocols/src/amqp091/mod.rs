//! AMQP 0-9-1, as RabbitMQ speaks it.

mod channel;
pub mod client;
mod describing;
pub mod frame;
mod handshake;
mod heartbeat;
mod input;
mod link;
mod login;
pub mod method;
mod session;
mod settings;

pub use session::Session;
pub use settings::{Mechanism, Settings};
