//! Every method and its fields, decoded in place.

use bytes::BufMut;
use leveret_broker::message::{Cursor, Malformed, Table};
use leveret_broker::{Code, Refusal};

use super::frame::malformed;

/// A class and a method, as a close names the one that failed.
pub type MethodId = (u16, u16);

pub const PUBLISH: MethodId = (60, 40);

/// The id at the start of a method frame's payload; zeros if there is none.
#[inline]
pub fn id_of(payload: &[u8]) -> MethodId {
    let mut fields = Cursor(payload);
    (fields.u16().unwrap_or(0), fields.u16().unwrap_or(0))
}

struct Reader<'a> {
    rest: Cursor<'a>,
    /// Neighbouring bits share a byte: what is left of it, while the last field was a bit.
    bits: Option<u8>,
}

struct Writer<'a> {
    out: &'a mut Vec<u8>,
    next_bit: Option<u8>,
}

macro_rules! field_type {
    (bit) => { bool };
    (short) => { &'a [u8] };
    (long) => { &'a [u8] };
    (table) => { Table<'a> };
    ($number:ident) => { $number };
}

macro_rules! read_field {
    ($reader:ident, bit) => {{
        let bits = match $reader.bits {
            Some(bits) => bits,
            None => $reader.rest.u8()?,
        };
        $reader.bits = Some(bits >> 1);
        bits & 1 != 0
    }};
    ($reader:ident, table) => {
        Table::parse(read_field!($reader, long))?
    };
    ($reader:ident, $other:ident) => {{
        $reader.bits = None;
        $reader.rest.$other()?
    }};
}

impl Writer<'_> {
    #[inline]
    fn bit(&mut self, value: bool) {
        let bit = self.next_bit.unwrap_or_else(|| {
            self.out.push(0);
            1
        });
        if let Some(byte) = self.out.last_mut().filter(|_| value) {
            *byte |= bit;
        }
        self.next_bit = Some(bit << 1);
    }

    #[inline]
    fn whole_bytes(&mut self) -> &mut Vec<u8> {
        self.next_bit = None;
        self.out
    }

    #[inline]
    fn u8(&mut self, value: u8) {
        self.whole_bytes().push(value);
    }

    #[inline]
    fn u16(&mut self, value: u16) {
        self.whole_bytes().extend_from_slice(&value.to_be_bytes());
    }

    #[inline]
    fn u32(&mut self, value: u32) {
        self.whole_bytes().extend_from_slice(&value.to_be_bytes());
    }

    #[inline]
    fn u64(&mut self, value: u64) {
        self.whole_bytes().extend_from_slice(&value.to_be_bytes());
    }

    /// Cuts what does not fit.
    #[inline]
    fn short(&mut self, value: &[u8]) {
        let length = value.len().min(u8::MAX.into());
        self.u8(length as u8);
        self.out.extend_from_slice(&value[..length]);
    }

    fn long(&mut self, value: &[u8]) {
        self.u32(value.len() as u32);
        self.out.put_slice(value);
    }

    fn table(&mut self, value: Table<'_>) {
        self.long(value.as_bytes());
    }
}

macro_rules! methods {
    ($($class:literal $id:literal $name:ident { $($field:ident: $kind:ident),* })*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Method<'a> {
            $($name { $($field: field_type!($kind)),* },)*
        }

        impl<'a> Method<'a> {
            #[inline]
            fn read(reader: &mut Reader<'a>) -> Result<Option<Self>, Malformed> {
                Ok(Some(match (reader.rest.u16()?, reader.rest.u16()?) {
                    $(($class, $id) => Self::$name { $($field: read_field!(reader, $kind)),* },)*
                    _ => return Ok(None),
                }))
            }

            #[inline]
            pub fn encode(&self, out: &mut Vec<u8>) {
                let mut writer = Writer { out, next_bit: None };
                match *self {
                    $(Self::$name { $($field),* } => {
                        writer.u32(($class << 16) + $id);
                        $(writer.$kind($field);)*
                    })*
                }
            }
        }
    };
}

methods! {
    10 10 ConnectionStart { major: u8, minor: u8, server_properties: table, mechanisms: long, locales: long }
    10 11 ConnectionStartOk { client_properties: table, mechanism: short, response: long, locale: short }
    10 30 ConnectionTune { channel_max: u16, frame_max: u32, heartbeat: u16 }
    10 31 ConnectionTuneOk { channel_max: u16, frame_max: u32, heartbeat: u16 }
    10 40 ConnectionOpen { vhost: short, reserved: short, insist: bit }
    10 41 ConnectionOpenOk { reserved: short }
    10 50 ConnectionClose { code: u16, text: short, class: u16, method: u16 }
    10 51 ConnectionCloseOk {}
    10 60 ConnectionBlocked { reason: short }
    10 61 ConnectionUnblocked {}
    10 70 ConnectionUpdateSecret { secret: long, reason: short }
    10 71 ConnectionUpdateSecretOk {}

    20 10 ChannelOpen { reserved: short }
    20 11 ChannelOpenOk { reserved: long }
    20 20 ChannelFlow { active: bit }
    20 21 ChannelFlowOk { active: bit }
    20 40 ChannelClose { code: u16, text: short, class: u16, method: u16 }
    20 41 ChannelCloseOk {}

    30 10 AccessRequest { realm: short, flags: u8 }
    30 11 AccessRequestOk { ticket: u16 }

    40 10 ExchangeDeclare { ticket: u16, exchange: short, kind: short, passive: bit, durable: bit, auto_delete: bit, internal: bit, no_wait: bit, arguments: table }
    40 11 ExchangeDeclareOk {}
    40 20 ExchangeDelete { ticket: u16, exchange: short, if_unused: bit, no_wait: bit }
    40 21 ExchangeDeleteOk {}
    40 30 ExchangeBind { ticket: u16, destination: short, source: short, key: short, no_wait: bit, arguments: table }
    40 31 ExchangeBindOk {}
    40 40 ExchangeUnbind { ticket: u16, destination: short, source: short, key: short, no_wait: bit, arguments: table }
    40 51 ExchangeUnbindOk {}

    50 10 QueueDeclare { ticket: u16, queue: short, passive: bit, durable: bit, exclusive: bit, auto_delete: bit, no_wait: bit, arguments: table }
    50 11 QueueDeclareOk { queue: short, messages: u32, consumers: u32 }
    50 20 QueueBind { ticket: u16, queue: short, exchange: short, key: short, no_wait: bit, arguments: table }
    50 21 QueueBindOk {}
    50 30 QueuePurge { ticket: u16, queue: short, no_wait: bit }
    50 31 QueuePurgeOk { messages: u32 }
    50 40 QueueDelete { ticket: u16, queue: short, if_unused: bit, if_empty: bit, no_wait: bit }
    50 41 QueueDeleteOk { messages: u32 }
    50 50 QueueUnbind { ticket: u16, queue: short, exchange: short, key: short, arguments: table }
    50 51 QueueUnbindOk {}

    60 10 BasicQos { prefetch_bytes: u32, prefetch: u16, global: bit }
    60 11 BasicQosOk {}
    60 20 BasicConsume { ticket: u16, queue: short, tag: short, no_local: bit, no_ack: bit, exclusive: bit, no_wait: bit, arguments: table }
    60 21 BasicConsumeOk { tag: short }
    60 30 BasicCancel { tag: short, no_wait: bit }
    60 31 BasicCancelOk { tag: short }
    60 40 BasicPublish { ticket: u16, exchange: short, key: short, mandatory: bit, immediate: bit }
    60 50 BasicReturn { code: u16, text: short, exchange: short, key: short }
    60 60 BasicDeliver { consumer_tag: short, tag: u64, redelivered: bit, exchange: short, key: short }
    60 70 BasicGet { ticket: u16, queue: short, no_ack: bit }
    60 71 BasicGetOk { tag: u64, redelivered: bit, exchange: short, key: short, messages: u32 }
    60 72 BasicGetEmpty { reserved: short }
    60 80 BasicAck { tag: u64, multiple: bit }
    60 90 BasicReject { tag: u64, requeue: bit }
    60 100 BasicRecoverAsync { requeue: bit }
    60 110 BasicRecover { requeue: bit }
    60 111 BasicRecoverOk {}
    60 120 BasicNack { tag: u64, multiple: bit, requeue: bit }

    85 10 ConfirmSelect { no_wait: bit }
    85 11 ConfirmSelectOk {}

    90 10 TxSelect {}
    90 11 TxSelectOk {}
    90 20 TxCommit {}
    90 21 TxCommitOk {}
    90 30 TxRollback {}
    90 31 TxRollbackOk {}
}

impl<'a> Method<'a> {
    #[inline]
    pub fn decode(payload: &'a [u8]) -> Result<Self, Refusal> {
        let mut reader = Reader { rest: Cursor(payload), bits: None };
        let method = Self::read(&mut reader)
            .and_then(|method| method.map(|method| reader.rest.finish().map(|()| method)).transpose());
        match method {
            Ok(Some(method)) => Ok(method),
            Ok(None) => Err(Code::CommandInvalid.because(format!("unknown method {:?}", id_of(payload)))),
            Err(cause) => Err(malformed(&format!("method {:?}", id_of(payload)), cause)),
        }
    }
}

/// A refusal's reply text, cut to fit a short string.
pub fn reply_text(refusal: &Refusal) -> String {
    let mut text = refusal.to_string();
    if text.len() > u8::MAX.into() {
        text.truncate(text.floor_char_boundary(usize::from(u8::MAX) - 3));
        text.push_str("...");
    }
    text
}
