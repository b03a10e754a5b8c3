//! AMQP 0-9-1, as RabbitMQ speaks it.

mod channel;
pub mod client;
mod connection;
pub mod frame;
mod handshake;
pub mod method;

pub(crate) use connection::Connection;

use crate::trunk::Trunk;

impl Trunk {
    #[inline]
    fn send(&mut self, channel: u16, method: method::Method<'_>) {
        frame::put_method(self.output.open(), channel, &method);
    }
}
