//! Putting a delivered or returned message together from its frames.

use leveret_broker::message::Message;

use super::{Broken, Event};
use crate::amqp091::frame;

/// The most that RabbitMQ can be set to take.
const MAX_BODY_BYTES: u64 = 512 << 20;
/// A larger buffer is not kept for the next message.
const KEPT_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
pub enum Envelope {
    Delivery { tag: u64, is_redelivered: bool },
    Return,
}

#[derive(Default)]
pub struct Content {
    envelope: Option<Envelope>,
    /// Known once the header has come.
    missing_bytes: Option<usize>,
    item: Vec<u8>,
}

fn out_of_order() -> Broken {
    "it has sent a message's frames out of order".into()
}

impl Content {
    pub fn begin(&mut self, envelope: Envelope, exchange: &[u8], key: &[u8]) -> Result<(), Broken> {
        Message::put_route(&mut self.item, exchange, key);
        self.envelope.replace(envelope).map_or(Ok(()), |_| Err(out_of_order()))
    }

    pub fn header(&mut self, payload: &[u8], on: &mut dyn FnMut(Event<'_>)) -> Result<(), Broken> {
        let (body_bytes, properties) = frame::parse_content_header(payload).map_err(|refusal| refusal.reason)?;
        if body_bytes > MAX_BODY_BYTES {
            return Err(
                format!("it has sent a message of {body_bytes} bytes, and the limit is {MAX_BODY_BYTES}").into()
            );
        }
        if self.envelope.is_none() || self.missing_bytes.replace(body_bytes as usize).is_some() {
            return Err(out_of_order());
        }
        Message::put_properties(&mut self.item, properties);
        self.body(&[], on)
    }

    pub fn body(&mut self, payload: &[u8], on: &mut dyn FnMut(Event<'_>)) -> Result<(), Broken> {
        let missing = self.missing_bytes.and_then(|bytes| bytes.checked_sub(payload.len())).ok_or_else(out_of_order)?;
        self.item.extend_from_slice(payload);
        self.missing_bytes = (missing > 0).then_some(missing);
        let Some(envelope) = self.envelope.take_if(|_| missing == 0) else { return Ok(()) };
        let message = Message::stored(&self.item);
        on(match envelope {
            Envelope::Delivery { tag, is_redelivered } => Event::Delivered { tag, is_redelivered, message },
            Envelope::Return => Event::Returned(message),
        });
        self.item.clear();
        self.item.shrink_to(KEPT_BYTES);
        Ok(())
    }
}
