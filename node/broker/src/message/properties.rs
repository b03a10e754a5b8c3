//! The properties of an AMQP 0-9-1 message, read in place.

use bytes::BufMut;

use super::table::put_field;
use super::{Cursor, Malformed, Table, Value};

const CONTENT_TYPE: u16 = 1 << 15;
const CONTENT_ENCODING: u16 = 1 << 14;
const HEADERS: u16 = 1 << 13;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Properties<'a> {
    pub content_type: Option<&'a [u8]>,
    pub content_encoding: Option<&'a [u8]>,
    pub headers: Option<Table<'a>>,
    pub delivery_mode: Option<u8>,
    pub priority: Option<u8>,
    pub correlation_id: Option<&'a [u8]>,
    pub reply_to: Option<&'a [u8]>,
    pub expiration: Option<&'a [u8]>,
    pub message_id: Option<&'a [u8]>,
    pub timestamp: Option<u64>,
    pub kind: Option<&'a [u8]>,
    pub user_id: Option<&'a [u8]>,
    pub app_id: Option<&'a [u8]>,
    pub cluster_id: Option<&'a [u8]>,
}

impl<'a> Properties<'a> {
    pub const TEXT_NAMES: [&'static str; 10] = [
        "content_type",
        "content_encoding",
        "correlation_id",
        "reply_to",
        "expiration",
        "message_id",
        "type",
        "user_id",
        "app_id",
        "cluster_id",
    ];

    /// In the order of [`Properties::TEXT_NAMES`].
    pub fn texts_mut(&mut self) -> [&mut Option<&'a [u8]>; 10] {
        [
            &mut self.content_type,
            &mut self.content_encoding,
            &mut self.correlation_id,
            &mut self.reply_to,
            &mut self.expiration,
            &mut self.message_id,
            &mut self.kind,
            &mut self.user_id,
            &mut self.app_id,
            &mut self.cluster_id,
        ]
    }

    #[inline]
    pub fn parse(encoded: &'a [u8]) -> Result<Self, Malformed> {
        let mut rest = Cursor(encoded);
        let mut flags = rest.u16()?;
        let mut is_present = || {
            flags = flags.rotate_left(1);
            flags & 1 != 0
        };
        let properties = Self {
            content_type: is_present().then(|| rest.short()).transpose()?,
            content_encoding: is_present().then(|| rest.short()).transpose()?,
            headers: is_present().then(|| Table::parse(rest.long()?)).transpose()?,
            delivery_mode: is_present().then(|| rest.u8()).transpose()?,
            priority: is_present().then(|| rest.u8()).transpose()?,
            correlation_id: is_present().then(|| rest.short()).transpose()?,
            reply_to: is_present().then(|| rest.short()).transpose()?,
            expiration: is_present().then(|| rest.short()).transpose()?,
            message_id: is_present().then(|| rest.short()).transpose()?,
            timestamp: is_present().then(|| rest.u64()).transpose()?,
            kind: is_present().then(|| rest.short()).transpose()?,
            user_id: is_present().then(|| rest.short()).transpose()?,
            app_id: is_present().then(|| rest.short()).transpose()?,
            cluster_id: is_present().then(|| rest.short()).transpose()?,
        };
        // The last two flags stand for no property, and would make a consumer look for more.
        if is_present() || is_present() {
            return Err(Malformed::Trailing);
        }
        rest.finish().map(|()| properties)
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let (start, mut flags, mut flag) = (out.len(), 0, CONTENT_TYPE);
        out.put_u16(0);
        let mut put = |prefix_bytes: usize, value: Option<&[u8]>| {
            if let Some(value) = value {
                out.put_uint(value.len() as u64, prefix_bytes);
                out.put_slice(value);
                flags |= flag;
            }
            flag >>= 1;
        };
        put(1, self.content_type);
        put(1, self.content_encoding);
        put(4, self.headers.map(Table::as_bytes));
        put(0, self.delivery_mode.as_ref().map(std::slice::from_ref));
        put(0, self.priority.as_ref().map(std::slice::from_ref));
        [self.correlation_id, self.reply_to, self.expiration, self.message_id]
            .into_iter()
            .for_each(|text| put(1, text));
        put(0, self.timestamp.map(u64::to_be_bytes).as_ref().map(|bytes| &bytes[..]));
        [self.kind, self.user_id, self.app_id, self.cluster_id].into_iter().for_each(|text| put(1, text));
        out[start..start + 2].copy_from_slice(&flags.to_be_bytes());
    }

    pub fn header(&self, name: impl AsRef<[u8]>) -> Option<Value<'a>> {
        self.headers?.get(name)
    }

    pub fn is_persistent(&self) -> bool {
        self.delivery_mode == Some(2)
    }

    /// Appends `encoded` to `out` with header `name` set to `value`, and every other byte as it was.
    pub fn put_with_header(out: &mut Vec<u8>, encoded: &[u8], name: &str, value: Value<'_>) -> Result<(), Malformed> {
        let mut rest = Cursor(encoded);
        let flags = rest.u16()?;
        for _ in [CONTENT_TYPE, CONTENT_ENCODING].into_iter().filter(|flag| flags & flag != 0) {
            rest.short()?;
        }
        let before = &encoded[2..encoded.len() - rest.0.len()];
        let headers = if flags & HEADERS == 0 { Table::default() } else { Table::stored(rest.long()?) };
        out.put_u16(flags | HEADERS);
        out.put_slice(before);
        out.put_u32(0);
        let start = out.len();
        headers.encoded_fields().filter(|field| field.0 != name.as_bytes()).for_each(|field| out.put_slice(field.2));
        put_field(out, name, value);
        let length = (out.len() - start) as u32;
        out[start - 4..start].copy_from_slice(&length.to_be_bytes());
        out.put_slice(rest.0);
        Ok(())
    }
}
