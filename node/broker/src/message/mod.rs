//! Messages as they are stored: in the encoding they came in, behind their route, packed into blocks.

pub mod amqp10;
mod block;
mod cursor;
mod death;
mod hops;
mod json;
mod properties;
mod table;
mod wishes;

use bytes::BufMut;

pub use block::{BLOCK_BYTES, BlockBuilder, Form, MessageBlock, Messages, Traits};
pub use cursor::{Cursor, Malformed};
pub use death::{Death, Reason, last_death, would_cycle};
pub use hops::{BOUND_FROM, RECEIVED_FROM, Site, hops_in};
pub use json::{json_to_table, table_to_json};
pub use properties::Properties;
pub use table::{MAX_TABLE_DEPTH, Table, TableBuilder, Value};
pub use wishes::MAX_TTL_MS;

/// The top bits of the properties' length.
const HAS_DIED: u32 = 1 << 31;
const IS_AMQP_1_0: u32 = 1 << 30;
/// Properties with nothing but delivery mode 2.
const PERSISTENT: &[u8] = &[0x10, 0x00, 2];
pub(crate) const NO_PROPERTIES: &[u8] = &[0, 0];

/// One item: `exchange | routing key | properties | body`, the first two behind a byte of length, the third behind four.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Message<'a> {
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    /// As in a content header frame: the flags, then the values.
    pub properties: &'a [u8],
    pub body: &'a [u8],
    /// Its `x-death` header is the broker's own, and not one that a client published.
    pub has_died: bool,
    /// Its body is the sections of AMQP 1.0, and its properties are [their envelope](amqp10).
    pub is_amqp_1_0: bool,
}

impl<'a> Message<'a> {
    pub fn decode(item: &'a [u8]) -> Result<Self, Malformed> {
        let mut item = Cursor(item);
        let (exchange, routing_key, length) = (item.short()?, item.short()?, item.u32()?);
        let properties = item.take((length & !(HAS_DIED | IS_AMQP_1_0)) as usize)?;
        let (has_died, is_amqp_1_0) = (length & HAS_DIED != 0, length & IS_AMQP_1_0 != 0);
        Ok(Self { exchange, routing_key, properties, body: item.0, has_died, is_amqp_1_0 })
    }

    /// As a publisher of the stream protocol has sent it, with no route.
    pub fn raw(body: &'a [u8]) -> Self {
        Self { properties: PERSISTENT, body, is_amqp_1_0: true, ..Self::default() }
    }

    #[inline]
    fn is_raw(&self) -> bool {
        self.is_amqp_1_0 && self.exchange.is_empty() && self.routing_key.is_empty()
    }

    /// For a reader. A raw one has only its sections to say whether it is durable and what its route was, and counts as
    /// having come to its queue by name if they name none.
    #[inline]
    pub fn in_queue(self, name: &'a str) -> Self {
        if !self.is_raw() {
            return self;
        }
        let sections = amqp10::Sections::parse(self.body).unwrap_or_default();
        let named = |key: &str| sections.annotations.get(key).text().filter(|text| text.len() <= u8::MAX.into());
        Self {
            exchange: named("x-exchange").unwrap_or_default(),
            routing_key: named("x-routing-key").unwrap_or(name.as_bytes()),
            properties: if sections.wishes().0 { PERSISTENT } else { NO_PROPERTIES },
            ..self
        }
    }

    /// For an item that was checked when it came in.
    pub fn stored(item: &'a [u8]) -> Self {
        Self::decode(item).unwrap_or_default()
    }

    pub fn parsed_properties(&self) -> Properties<'a> {
        Properties::parse(self.properties).unwrap_or_default()
    }

    /// The item, with its properties byte for byte as they are.
    pub fn encode(&self) -> Vec<u8> {
        let Self { exchange, routing_key, properties, body, .. } = self;
        let mut item = Vec::with_capacity(exchange.len() + routing_key.len() + properties.len() + body.len() + 6);
        Self::put_route(&mut item, exchange, routing_key);
        item.put_u32(properties.len() as u32 | self.flags());
        item.put_slice(properties);
        item.put_slice(body);
        item
    }

    #[inline]
    fn flags(&self) -> u32 {
        (u32::from(self.has_died) * HAS_DIED) | (u32::from(self.is_amqp_1_0) * IS_AMQP_1_0)
    }

    /// The item, with `properties` in place of its own.
    pub fn encode_with(&self, properties: &Properties<'_>) -> Vec<u8> {
        let mut item = Vec::with_capacity(self.properties.len() + self.body.len() + 512);
        self.put_with(properties, &mut item);
        item
    }

    #[inline]
    pub fn put_with(&self, properties: &Properties<'_>, item: &mut Vec<u8>) {
        Self::put_route(item, self.exchange, self.routing_key);
        item.put_u32(0);
        let start = item.len();
        properties.encode(item);
        let length = (item.len() - start) as u32 | self.flags();
        item[start - 4..start].copy_from_slice(&length.to_be_bytes());
        item.put_slice(self.body);
    }

    /// An item is written as its frames arrive: this, then [`Message::put_properties`], then the body.
    pub fn put_route(item: &mut Vec<u8>, exchange: &[u8], routing_key: &[u8]) {
        for name in [exchange, routing_key] {
            item.put_u8(name.len() as u8);
            item.put_slice(name);
        }
    }

    pub fn put_properties(item: &mut Vec<u8>, properties: &[u8]) {
        item.put_u32(properties.len() as u32);
        item.put_slice(properties);
    }
}

/// An item that waits for its time: `due | retry | message`, in eight bytes, four bytes and the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Delayed<'a> {
    pub due_ms: u64,
    /// Its delivery count, if a consumer has returned it. Stored as one more, and 0 for none.
    pub returns: Option<u32>,
    pub item: &'a [u8],
}

impl<'a> Delayed<'a> {
    pub fn decode(item: &'a [u8]) -> Result<Self, Malformed> {
        let mut item = Cursor(item);
        Ok(Self { due_ms: item.u64()?, returns: item.u32()?.checked_sub(1), item: item.0 })
    }

    pub fn stored(item: &'a [u8]) -> Self {
        Self::decode(item).unwrap_or_default()
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u64(self.due_ms);
        out.put_u32(self.returns.map_or(0, |returns| returns.saturating_add(1)));
        out.put_slice(self.item);
    }
}
