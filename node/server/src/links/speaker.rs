//! What a link needs of a client, in either version of AMQP.

use std::time::Duration;

use leveret_broker::message::Message;
use leveret_protocols::amqp091::client::{Broken, Event, Reply};
use leveret_protocols::{Output, amqp10, amqp091};

use super::end::CHANNEL;

pub trait Speaker {
    fn output(&self) -> &Output;
    fn wrote(&mut self, bytes: usize);
    fn receive(&mut self, input: &[u8], now: Duration, on: &mut dyn FnMut(Event<'_>)) -> Result<(), Broken>;
    fn deadline(&self) -> Option<Duration>;
    fn tick(&mut self, now: Duration, is_reading: bool) -> Result<(), Broken>;
    fn is_open(&self) -> bool;
    fn close(&mut self);
    fn is_closed(&self) -> bool;
}

macro_rules! speaker {
    ($client:ty) => {
        impl Speaker for $client {
            fn output(&self) -> &Output {
                &self.output
            }
            fn wrote(&mut self, bytes: usize) {
                self.wrote(bytes);
            }
            fn receive(&mut self, input: &[u8], now: Duration, on: &mut dyn FnMut(Event<'_>)) -> Result<(), Broken> {
                self.receive(input, now, on)
            }
            fn deadline(&self) -> Option<Duration> {
                self.deadline()
            }
            fn tick(&mut self, now: Duration, is_reading: bool) -> Result<(), Broken> {
                self.tick(now, is_reading)
            }
            fn is_open(&self) -> bool {
                self.is_open()
            }
            fn close(&mut self) {
                self.close();
            }
            fn is_closed(&self) -> bool {
                self.is_closed()
            }
        }
    };
}

speaker!(amqp091::client::Client);
speaker!(amqp10::client::Client);

pub trait Publisher: Speaker {
    fn can_publish(&self) -> bool;
    fn publish(&mut self, message: Message<'_>, is_mandatory: bool);
    /// Fails if the broker has closed what it publishes on. Otherwise it says why the broker takes nothing, if it knows.
    fn standing(&mut self) -> Result<Option<String>, Broken>;
}

impl Publisher for amqp091::client::Client {
    fn can_publish(&self) -> bool {
        self.blocked_by.is_none()
    }

    fn publish(&mut self, message: Message<'_>, is_mandatory: bool) {
        self.publish(CHANNEL, message, is_mandatory);
    }

    fn standing(&mut self) -> Result<Option<String>, Broken> {
        match self.replies.pop_back() {
            Some(Reply::ChannelClosed(refusal)) => Err(refusal),
            _ => Ok(self.blocked_by.as_ref().map(|why| format!("the destination has an alarm: {why}"))),
        }
    }
}

impl Publisher for amqp10::client::Client {
    fn can_publish(&self) -> bool {
        self.can_publish()
    }

    fn publish(&mut self, message: Message<'_>, _: bool) {
        self.publish(message);
    }

    fn standing(&mut self) -> Result<Option<String>, Broken> {
        Ok(self.is_shut_out().then(|| "the destination has shut its session's window, as for an alarm".to_owned()))
    }
}
