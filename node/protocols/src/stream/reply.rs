//! The frames that the node sends, and the codes in them.

use bytes::BufMut;
use leveret_broker::{Code, Refusal};

use super::command::{Call, LENGTH_BYTES, RESPONSE, key};
use crate::trunk::Trunk;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Ok = 1,
    NoSuchStream = 2,
    SubscriptionExists = 3,
    NoSuchSubscription = 4,
    StreamExists = 5,
    StreamNotAvailable = 6,
    UnknownMechanism = 7,
    LoginRefused = 8,
    VhostRefused = 12,
    UnknownFrame = 13,
    FrameTooLarge = 14,
    InternalError = 15,
    AccessRefused = 16,
    PreconditionFailed = 17,
    NoSuchPublisher = 18,
    NoOffset = 19,
    MechanismChanged = 20,
    UserChanged = 21,
}

/// An answer has no room for the reason, so that goes to the log.
impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal.code {
            Code::NotFound => return Self::NoSuchStream,
            Code::AccessRefused | Code::NotAllowed => Self::AccessRefused,
            Code::PreconditionFailed | Code::ResourceLocked => Self::PreconditionFailed,
            _ => Self::InternalError,
        };
        tracing::warn!("a request is refused: {:?}", crate::amqp091::method::reply_text(&refusal));
        status
    }
}

pub fn put_frame(out: &mut Vec<u8>, key: u16, fields: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.put_u32(0);
    out.put_u16(key);
    out.put_u16(1);
    fields(out);
    let length = (out.len() - start - LENGTH_BYTES) as u32;
    out[start..start + LENGTH_BYTES].copy_from_slice(&length.to_be_bytes());
}

pub fn put_text(out: &mut Vec<u8>, text: &str) {
    let text = &text[..text.floor_char_boundary(i16::MAX as usize)];
    out.put_u16(text.len() as u16);
    out.put_slice(text.as_bytes());
}

pub fn put_list<T>(out: &mut Vec<u8>, all: impl IntoIterator<Item = T>, mut put: impl FnMut(&mut Vec<u8>, T)) {
    let start = out.len();
    out.put_u32(0);
    let count = all.into_iter().map(|element| put(out, element)).count() as u32;
    out[start..start + 4].copy_from_slice(&count.to_be_bytes());
}

pub fn put_pairs<'a>(out: &mut Vec<u8>, pairs: impl IntoIterator<Item = (&'a str, &'a str)>) {
    put_list(out, pairs, |out, (name, value)| [name, value].into_iter().for_each(|text| put_text(out, text)));
}

impl Call {
    pub(super) fn succeed(self, trunk: &mut Trunk, fields: impl FnOnce(&mut Vec<u8>)) {
        self.put(Status::Ok, trunk, fields);
    }

    /// Clients read the fields of an answer whatever its status, so they are there, and empty.
    pub(super) fn answer(self, status: Status, trunk: &mut Trunk) {
        let zeros = match self.key {
            key::QUERY_SEQUENCE | key::QUERY_OFFSET => 8,
            key::STREAM_STATS | key::ROUTE | key::PARTITIONS => 4,
            _ => 0,
        };
        self.put(status, trunk, |out| out.put_bytes(0, zeros));
    }

    fn put(self, status: Status, trunk: &mut Trunk, fields: impl FnOnce(&mut Vec<u8>)) {
        put_frame(trunk.output.open(), self.key | RESPONSE, |out| {
            out.put_u32(self.correlation);
            out.put_u16(status as u16);
            fields(out);
        });
    }
}
