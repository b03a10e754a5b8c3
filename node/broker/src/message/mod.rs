//! Messages as they are stored: in the encoding they came in, behind their route, packed into blocks.

mod block;
mod cursor;
mod properties;
mod table;

use bytes::BufMut;

pub use block::{BLOCK_BYTES, BlockBuilder, MessageBlock, Messages};
pub use cursor::{Cursor, Malformed};
pub use properties::Properties;
pub use table::{MAX_TABLE_DEPTH, Table, TableBuilder, Value};

/// A block's `encoding` when its items are [`Message`]s from AMQP 0-9-1.
pub const AMQP_0_9_1: u8 = 1;

/// One item: `exchange | routing key | properties | body`, the first two behind a byte of length, the third behind four.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message<'a> {
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    /// As in a content header frame: the flags, then the values.
    pub properties: &'a [u8],
    pub body: &'a [u8],
}

impl<'a> Message<'a> {
    pub fn decode(item: &'a [u8]) -> Result<Self, Malformed> {
        let mut item = Cursor(item);
        Ok(Self { exchange: item.short()?, routing_key: item.short()?, properties: item.long()?, body: item.0 })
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
