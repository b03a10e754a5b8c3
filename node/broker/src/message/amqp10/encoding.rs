//! Writing the values of AMQP 1.0.

use bytes::BufMut;

use super::{Datum, Items};

/// A list or a map that is being written.
pub struct Compound<'o> {
    out: &'o mut Vec<u8>,
    count: u32,
}

impl Compound<'_> {
    /// Where to write one more value.
    #[inline]
    pub fn slot(&mut self) -> &mut Vec<u8> {
        self.count += 1;
        self.out
    }

    #[inline]
    pub fn put<'a>(&mut self, datum: impl Into<Datum<'a>>) -> &mut Self {
        put(self.slot(), datum.into());
        self
    }

    /// An entry of a map, under a symbol.
    #[inline]
    pub fn entry<'a>(&mut self, key: impl AsRef<[u8]>, value: impl Into<Datum<'a>>) -> &mut Self {
        self.put(Datum::Symbol(key.as_ref())).put(value)
    }
}

#[inline]
fn put_compound(out: &mut Vec<u8>, code: u8, fill: impl FnOnce(&mut Compound<'_>)) {
    out.put_slice(&[code, 0, 0, 0, 0, 0, 0, 0, 0]);
    let (start, mut compound) = (out.len() - 8, Compound { out, count: 0 });
    fill(&mut compound);
    let (count, size) = (compound.count, (out.len() - start - 4) as u32);
    out[start..start + 8].copy_from_slice([size, count].map(u32::to_be_bytes).as_flattened());
}

#[inline]
pub fn put_list(out: &mut Vec<u8>, fill: impl FnOnce(&mut Compound<'_>)) {
    put_compound(out, 0xd0, fill);
}

#[inline]
pub fn put_map(out: &mut Vec<u8>, fill: impl FnOnce(&mut Compound<'_>)) {
    put_compound(out, 0xd1, fill);
}

/// Its `elements` are written with `code`, which must be one with a four-byte length, and lose that code.
pub(super) fn put_array<T>(
    out: &mut Vec<u8>,
    code: u8,
    elements: impl IntoIterator<Item = T>,
    put: impl Fn(&mut Vec<u8>, T),
) {
    put_compound(out, 0xf0, |array| {
        array.out.put_u8(code);
        for element in elements {
            let start = array.out.len();
            put(array.slot(), element);
            array.out.remove(start);
        }
    });
}

pub(super) fn put_long(out: &mut Vec<u8>, code: u8, bytes: &[u8]) {
    out.put_u8(code);
    out.put_u32(bytes.len() as u32);
    out.put_slice(bytes);
}

pub fn put_symbols<'a>(out: &mut Vec<u8>, symbols: impl IntoIterator<Item = &'a str>) {
    put_array(out, 0xb3, symbols, |out, symbol| put_long(out, 0xb3, symbol.as_bytes()));
}

pub fn put_texts<'a>(out: &mut Vec<u8>, texts: impl IntoIterator<Item = &'a str>) {
    put_array(out, 0xb1, texts, |out, text| put_long(out, 0xb1, text.as_bytes()));
}

/// The value that it describes must follow.
#[inline]
pub fn put_descriptor(out: &mut Vec<u8>, code: u8) -> &mut Vec<u8> {
    out.put_slice(&[0x00, 0x53, code]);
    out
}

#[inline]
pub fn put(out: &mut Vec<u8>, datum: Datum<'_>) {
    let mut fixed = |code: u8, bytes: &[u8]| {
        out.put_u8(code);
        out.put_slice(bytes);
    };
    match datum {
        Datum::Null => fixed(0x40, &[]),
        Datum::Bool(is) => fixed(if is { 0x41 } else { 0x42 }, &[]),
        Datum::Ubyte(number) => fixed(0x50, &[number]),
        Datum::Ushort(number) => fixed(0x60, &number.to_be_bytes()),
        Datum::Uint(0) => fixed(0x43, &[]),
        Datum::Uint(number @ ..=0xff) => fixed(0x52, &[number as u8]),
        Datum::Uint(number) => fixed(0x70, &number.to_be_bytes()),
        Datum::Ulong(number) => fixed(0x80, &number.to_be_bytes()),
        Datum::Byte(number) => fixed(0x51, &number.to_be_bytes()),
        Datum::Short(number) => fixed(0x61, &number.to_be_bytes()),
        Datum::Int(number) => fixed(0x71, &number.to_be_bytes()),
        Datum::Long(number) => fixed(0x81, &number.to_be_bytes()),
        Datum::Float(number) => fixed(0x72, &number.to_be_bytes()),
        Datum::Double(number) => fixed(0x82, &number.to_be_bytes()),
        Datum::Timestamp(ms) => fixed(0x83, &ms.to_be_bytes()),
        Datum::Uuid(bytes) => fixed(0x98, &bytes),
        Datum::Opaque(code, bytes) => fixed(code, bytes),
        Datum::Binary(bytes) => put_variable(out, 0xa0, bytes),
        Datum::Text(bytes) => put_variable(out, 0xa1, bytes),
        Datum::Symbol(bytes) => put_variable(out, 0xa3, bytes),
        Datum::List(items) => put_items(out, 0xd0, items),
        Datum::Map(items) => put_items(out, 0xd1, items),
        Datum::Array(items) => put_items(out, 0xf0, items),
        Datum::Described(described) => {
            fixed(0x00, described.descriptor);
            out.put_slice(described.value);
        }
    }
}

/// All that comes before the bytes of a binary, a string or a symbol.
#[inline]
pub(super) fn put_length(out: &mut Vec<u8>, code: u8, length: usize) {
    match u8::try_from(length) {
        Ok(length) => out.put_slice(&[code, length]),
        Err(_) => {
            out.put_u8(code | 0x10);
            out.put_u32(length as u32);
        }
    }
}

#[inline]
fn put_variable(out: &mut Vec<u8>, code: u8, bytes: &[u8]) {
    put_length(out, code, bytes.len());
    out.put_slice(bytes);
}

fn put_items(out: &mut Vec<u8>, code: u8, items: Items<'_>) {
    put_compound(out, code, |compound| {
        compound.out.put_slice(items.bytes);
        compound.count = items.count;
    });
}

impl From<bool> for Datum<'_> {
    fn from(is: bool) -> Self {
        Self::Bool(is)
    }
}

impl From<u32> for Datum<'_> {
    fn from(number: u32) -> Self {
        Self::Uint(number)
    }
}

impl<'a> From<&'a str> for Datum<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.as_bytes())
    }
}

impl<'a, T: Into<Datum<'a>>> From<Option<T>> for Datum<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
