//! Any stored message as a reader of AMQP 1.0 or of the stream protocol gets it.

use std::collections::BTreeSet;

use bytes::BufMut;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use super::encoding::put_length;
use super::from_0_9_1::{self, is_annotation, text_or_binary};
use super::section::{ANNOTATIONS, APPLICATION_PROPERTIES, DATA, HEADER, PROPERTIES};
use super::to_0_9_1::{ENCODED_BODY, put_entries};
use super::{Compound, Datum, Items, Sections, property, put_descriptor, put_list, put_map};
use crate::message::{Message, Properties, Table, Value};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A message with more annotations than this takes no further ones.
const MAX_ANNOTATED_BYTES: usize = 64 << 10;

/// As part of an address.
pub fn escaped(name: &[u8]) -> String {
    percent_encode(name, RESERVED).to_string()
}

pub fn queue_address(name: &[u8]) -> String {
    format!("/queues/{}", escaped(name))
}

/// What the broker says of one delivery.
#[derive(Clone, Copy, Default)]
pub struct Remarks {
    pub is_first_acquirer: bool,
    pub delivery_count: u32,
    pub stream_offset: Option<u64>,
    /// Leaves out `x-exchange` and `x-routing-key`, as for another broker, which has routes of its own.
    pub hides_route: bool,
}

impl Remarks {
    fn replaces(&self, annotation: &[u8]) -> bool {
        match annotation {
            b"x-exchange" | b"x-routing-key" => !self.hides_route,
            b"x-stream-offset" => self.stream_offset.is_some(),
            b"x-delivery-count" => self.delivery_count > 0,
            _ => false,
        }
    }
}

fn is_of_death(header: &[u8]) -> bool {
    header == b"x-death" || header.starts_with(b"x-first-death-") || header.starts_with(b"x-last-death-")
}

impl<'a> Message<'a> {
    /// Writes all but the end, which it returns: that is as it was stored, and may be large.
    #[inline]
    pub fn put_amqp_1_0(&self, remarks: Remarks, out: &mut Vec<u8>) -> &'a [u8] {
        let properties = self.parsed_properties();
        let sections = self.is_amqp_1_0.then(|| Sections::parse(self.body).ok()).flatten();
        let (priority, ttl_ms) = match sections.map(|sections| sections.wishes()) {
            Some((_, priority, ttl_ms)) => (priority, ttl_ms.filter(|_| !self.has_died)),
            None => (properties.priority, properties.ttl_ms()),
        };
        put_list(put_descriptor(out, HEADER), |header| {
            header.put(properties.is_persistent()).put(priority.map(Datum::Ubyte));
            header.put(ttl_ms.map(|ms| u32::try_from(ms).unwrap_or(u32::MAX)));
            header.put(remarks.is_first_acquirer && !self.has_died).put(remarks.delivery_count);
        });
        put_map(put_descriptor(out, ANNOTATIONS), |map| {
            self.put_annotations(map, &properties, sections.map(|it| it.annotations), remarks);
        });
        if let Some(sections) = sections {
            return sections.bare;
        }
        from_0_9_1::put_properties(out, &properties);
        let is_only_body = |sections: Sections<'_>| sections.body.len() == self.body.len() && !self.body.is_empty();
        if !(properties.kind == Some(ENCODED_BODY) && Sections::parse(self.body).is_ok_and(is_only_body)) {
            put_length(put_descriptor(out, DATA), 0xa0, self.body.len());
        }
        self.body
    }

    #[inline]
    fn put_annotations(
        &self,
        map: &mut Compound<'_>,
        properties: &Properties<'_>,
        own: Option<Items<'_>>,
        remarks: Remarks,
    ) {
        let is_replaced = |name: &[u8]| remarks.replaces(name) || self.has_died && name == b"x-opt-deaths";
        for (key, value) in own.unwrap_or_default().pairs() {
            if !key.text().is_some_and(|name| is_replaced(name) || self.has_died && is_of_death(name)) {
                map.put(key).put(value);
            }
        }
        for (name, letter, value) in properties.headers.unwrap_or_default().lettered_fields() {
            let key = match (name, value) {
                (b"x-death", Value::Array(records)) if self.has_died => {
                    from_0_9_1::put_deaths(map, records);
                    continue;
                }
                // The rest of an envelope only repeats the annotations.
                _ if own.is_some() && !is_of_death(name) || is_replaced(name) => continue,
                (b"x-basic-type", _) if properties.kind.is_some() => continue,
                (b"CC", Value::Array(_)) => b"x-cc",
                _ if is_annotation(name) && name.is_ascii() => name,
                _ => continue,
            };
            from_0_9_1::put_value(map.put(Datum::Symbol(key)).slot(), letter, value);
        }
        properties.kind.into_iter().for_each(|kind| _ = map.entry("x-basic-type", text_or_binary(kind)));
        if !remarks.hides_route {
            map.entry("x-exchange", text_or_binary(self.exchange));
            map.entry("x-routing-key", text_or_binary(self.routing_key));
        }
        if let Some(offset) = remarks.stream_offset {
            map.entry("x-stream-offset", Datum::Long(offset.cast_signed()));
        }
        if remarks.delivery_count > 0 {
            map.entry("x-delivery-count", Datum::Long(remarks.delivery_count.into()));
        }
    }

    /// What a publisher of the stream protocol has sent comes back as it is, so that must be stored with no exchange and
    /// no routing key: other readers get the key from [`Message::in_queue`].
    pub fn put_as_stream_entry(&self, out: &mut Vec<u8>) {
        let remarks = Remarks { is_first_acquirer: true, ..Remarks::default() };
        let end = if self.is_raw() { self.body } else { self.put_amqp_1_0(remarks, out) };
        out.put_slice(end);
    }

    /// The item with these annotations too, in place of any with their names.
    pub fn annotated(&self, added: Items<'_>) -> Vec<u8> {
        let names: BTreeSet<_> = added.pairs().filter_map(|(key, _)| key.text()).collect();
        let properties = self.parsed_properties();
        let sections = Sections::parse(self.body).ok().filter(|_| self.is_amqp_1_0);
        if sections.map_or(self.properties, |sections| sections.annotations.bytes).len() > MAX_ANNOTATED_BYTES {
            return self.encode_with(&properties);
        }
        let Some(sections) = sections else {
            let own = properties.headers.unwrap_or_default().encoded_fields();
            let mut headers: Vec<u8> =
                own.filter(|(name, ..)| !names.contains(name)).flat_map(|it| it.2).copied().collect();
            put_entries(&mut headers, added, |name| is_annotation(name).then_some(name));
            return self.encode_with(&Properties { headers: Some(Table::stored(&headers)), ..properties });
        };
        let body = sections.overlaid(&Sections { annotations: added, ..Sections::default() });
        Message { body: &body, ..*self }.encode_with(&properties)
    }
}

fn put_merged(out: &mut Vec<u8>, code: u8, own: Items<'_>, added: Items<'_>) {
    let names: BTreeSet<_> = added.pairs().filter_map(|(key, _)| key.text()).collect();
    let kept = own.pairs().filter(|(key, _)| key.text().is_none_or(|name| !names.contains(name)));
    if !own.is_empty() || !added.is_empty() {
        put_map(put_descriptor(out, code), |map| {
            kept.chain(added.pairs()).for_each(|(key, value)| _ = map.put(key).put(value))
        });
    }
}

impl Sections<'_> {
    /// With the annotations and both kinds of properties of `other` too, in place of its own.
    pub fn overlaid(&self, other: &Sections<'_>) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.bare.len() + 512);
        super::put(put_descriptor(&mut out, HEADER), Datum::List(self.header));
        put_merged(&mut out, ANNOTATIONS, self.annotations, other.annotations);
        if other.properties.is_empty() && other.application_properties.is_empty() {
            out.put_slice(self.bare);
            return out;
        }
        let [own, given] = [self, other].map(|it| it.properties.fields::<{ property::NAMES.len() }>());
        put_list(put_descriptor(&mut out, PROPERTIES), |fields| {
            own.into_iter()
                .zip(given)
                .for_each(|(own, given)| _ = fields.put(if given.is_null() { own } else { given }));
        });
        put_merged(&mut out, APPLICATION_PROPERTIES, self.application_properties, other.application_properties);
        out.put_slice(self.body);
        out
    }
}
