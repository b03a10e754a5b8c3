//! RabbitMQ's stream protocol, from the broker's side.
//!
//! A connection's requests are carried out one at a time. Publishes, credit and stored offsets need no answer in
//! turn, and go on meanwhile.

mod chunk;
pub mod command;
mod connection;
mod consuming;
mod description;
pub mod entries;
mod opening;
mod publishing;
mod reply;
mod requests;
mod topology;

use leveret_broker::queue::{ChannelId, DIRECT};

pub(crate) use connection::Connection;
pub use description::{PublisherDescription, StreamUse, SubscriptionDescription};

use crate::trunk::Trunk;

/// The low byte of a channel's number is the id of its publisher or subscription, and the high byte one of these.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Line {
    Request = 1,
    Offset,
    Publisher,
    Reader,
    Team,
}

impl Line {
    fn of(channel: ChannelId) -> Option<(Self, u8)> {
        let [line, id] = channel.number.to_be_bytes();
        let all = [Self::Request, Self::Offset, Self::Publisher, Self::Reader, Self::Team];
        all.into_iter().find(|known| *known as u8 == line).map(|line| (line, id))
    }
}

/// A proxy keeps one request for each channel, so whatever waits for a queue has a channel of its own.
#[derive(Default)]
struct Channels(u32);

impl Channels {
    fn open(&mut self, line: Line, id: u8, trunk: &Trunk) -> ChannelId {
        self.0 = self.0.wrapping_add(1);
        let number = u16::from_be_bytes([line as u8, id]);
        ChannelId { visit: DIRECT, connection: trunk.connection, number, incarnation: self.0 }
    }
}
