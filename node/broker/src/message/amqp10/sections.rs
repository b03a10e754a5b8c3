//! The parts of a message, and the envelope that it is stored in.

use super::{Datum, Items};
use crate::message::{Cursor, MAX_TTL_MS, Malformed, Properties, TableBuilder, Value};

/// Descriptors, in the order in which sections come.
pub mod section {
    pub const HEADER: u8 = 0x70;
    pub const DELIVERY_ANNOTATIONS: u8 = 0x71;
    pub const ANNOTATIONS: u8 = 0x72;
    pub const PROPERTIES: u8 = 0x73;
    pub const APPLICATION_PROPERTIES: u8 = 0x74;
    pub const DATA: u8 = 0x75;
    pub const SEQUENCE: u8 = 0x76;
    pub const VALUE: u8 = 0x77;
    pub const FOOTER: u8 = 0x78;
}
use section::*;

const NAMES: [(&str, u8); 9] = [
    ("header", HEADER),
    ("delivery-annotations", DELIVERY_ANNOTATIONS),
    ("message-annotations", ANNOTATIONS),
    ("properties", PROPERTIES),
    ("application-properties", APPLICATION_PROPERTIES),
    ("data", DATA),
    ("amqp-sequence", SEQUENCE),
    ("amqp-value", VALUE),
    ("footer", FOOTER),
];

/// Places in the list of properties.
pub mod property {
    pub const USER_ID: usize = 1;
    pub const TO: usize = 2;
    pub const SUBJECT: usize = 3;
    pub const NAMES: [&str; 13] = [
        "message-id",
        "user-id",
        "to",
        "subject",
        "reply-to",
        "correlation-id",
        "content-type",
        "content-encoding",
        "absolute-expiry-time",
        "creation-time",
        "group-id",
        "group-sequence",
        "reply-to-group-id",
    ];
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Sections<'a> {
    pub header: Items<'a>,
    pub annotations: Items<'a>,
    pub properties: Items<'a>,
    pub application_properties: Items<'a>,
    /// From the properties to the end, which no broker may change.
    pub bare: &'a [u8],
    /// With the footer.
    pub body: &'a [u8],
}

#[inline]
fn next<'a>(rest: &mut Cursor<'a>) -> Result<(u8, Datum<'a>), Malformed> {
    Datum::read(rest)?.described(&NAMES).ok_or(Malformed::Section)
}

impl<'a> Sections<'a> {
    /// Checks all but what the body and the footer hold, which the broker never looks into.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let (mut sections, mut rest, mut last) = (Self::default(), Cursor(bytes), 0);
        while !rest.0.is_empty() {
            let (start, (code, value)) = (rest.0, next(&mut rest)?);
            let is_in_order = match code {
                DATA | SEQUENCE => last < DATA || last == code,
                VALUE => last < DATA,
                _ => last < code,
            };
            match (code, value) {
                _ if !is_in_order => return Err(Malformed::Section),
                (HEADER, Datum::List(_) | Datum::Null) => sections.header = value.check()?.items(),
                (ANNOTATIONS, Datum::Map(_) | Datum::Null) => sections.annotations = value.check()?.items(),
                (PROPERTIES, Datum::List(_) | Datum::Null) => sections.properties = value.check()?.items(),
                (APPLICATION_PROPERTIES, Datum::Map(_) | Datum::Null) => {
                    sections.application_properties = value.check()?.items();
                }
                (DATA, Datum::Binary(_) | Datum::Null) | (SEQUENCE, Datum::List(_)) => {}
                (DELIVERY_ANNOTATIONS | VALUE | FOOTER, _) => {}
                _ => return Err(Malformed::Section),
            }
            if code >= PROPERTIES && last < PROPERTIES {
                sections.bare = start;
            }
            if code >= DATA && last < DATA {
                sections.body = start;
            }
            last = code;
        }
        Ok(sections)
    }

    /// The body's sections, each with its descriptor.
    pub fn contents(&self) -> impl Iterator<Item = (u8, Datum<'a>)> + use<'a> {
        let mut rest = Cursor(self.body);
        std::iter::from_fn(move || next(&mut rest).ok()).filter(|(code, _)| *code != FOOTER)
    }

    pub fn property(&self, place: usize) -> Datum<'a> {
        self.properties.iter().nth(place).unwrap_or_default()
    }

    /// Whether it is durable, its priority, and its time to live in milliseconds.
    #[inline]
    pub(in crate::message) fn wishes(&self) -> (bool, Option<u8>, Option<u64>) {
        let [durable, priority, ttl] = self.header.fields();
        (durable.is_true(), priority.to(), ttl.to().map(|ms: u64| ms.min(MAX_TTL_MS)))
    }

    /// Hands `take` the envelope.
    #[inline]
    pub fn with_envelope<T>(&self, take: impl FnOnce(&Properties<'_>) -> T) -> T {
        let mut headers = None::<TableBuilder>;
        for (name, datum) in self.annotations.pairs() {
            let keys;
            let (name, value) = match (name.text().unwrap_or_default(), datum) {
                (b"x-cc", Datum::List(items) | Datum::Array(items)) => {
                    keys = Value::array_of(items.iter().filter_map(Datum::text).map(Value::Text));
                    ("CC", Value::Array(&keys))
                }
                // Refused, as the header is.
                (b"x-cc", _) => ("CC", Value::Void),
                (b"x-stream-filter-value", Datum::Text(text)) => ("x-stream-filter-value", Value::Text(text)),
                (b"x-opt-delivery-time", Datum::Timestamp(ms)) => ("x-opt-delivery-time", Value::Integer(ms)),
                (b"x-opt-delivery-time", _) => ("x-opt-delivery-time", datum.to().map_or(Value::Void, Value::Integer)),
                (b"x-delay", _) => ("x-delay", datum.to().map_or(Value::Void, Value::Integer)),
                _ => continue,
            };
            if headers.as_ref().is_none_or(|headers| headers.table().get(name).is_none()) {
                headers = Some(headers.unwrap_or_default().with(name, value));
            }
        }
        let (is_durable, priority, ttl_ms) = self.wishes();
        take(&Properties {
            headers: headers.as_ref().map(TableBuilder::table),
            delivery_mode: is_durable.then_some(2),
            priority,
            expiration: ttl_ms.map(|ms| ms.to_string()).as_deref().map(str::as_bytes),
            ..Properties::default()
        })
    }
}
