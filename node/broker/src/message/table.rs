//! Field tables, read in place, with RabbitMQ's type letters.

use std::fmt;

use bytes::{BufMut, Bytes};

use super::{Cursor, Malformed};

pub const MAX_TABLE_DEPTH: usize = 64;

/// The fields of a table, without the length in front.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Table<'a>(&'a [u8]);

/// A field's value. Integers of all widths are one kind, as they are when RabbitMQ compares them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Void,
    Bool(bool),
    Integer(i64),
    Float(f64),
    Decimal {
        scale: u8,
        value: u32,
    },
    Timestamp(u64),
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    /// Encoded values, one after another: see [`Value::elements`].
    Array(&'a [u8]),
    Table(Table<'a>),
}

impl<'a> Value<'a> {
    fn read(from: &mut Cursor<'a>) -> Result<Self, Malformed> {
        Ok(match from.u8()? {
            b'V' => Self::Void,
            b't' => Self::Bool(from.u8()? != 0),
            b'b' => Self::Integer(from.u8()?.cast_signed().into()),
            b'B' => Self::Integer(from.u8()?.into()),
            b's' | b'U' => Self::Integer(from.u16()?.cast_signed().into()),
            b'u' => Self::Integer(from.u16()?.into()),
            b'I' => Self::Integer(from.u32()?.cast_signed().into()),
            b'i' => Self::Integer(from.u32()?.into()),
            b'l' | b'L' => Self::Integer(from.u64()?.cast_signed()),
            b'f' => Self::Float(f32::from_bits(from.u32()?).into()),
            b'd' => Self::Float(f64::from_bits(from.u64()?)),
            b'D' => Self::Decimal { scale: from.u8()?, value: from.u32()? },
            b'T' => Self::Timestamp(from.u64()?),
            b'S' => Self::Text(from.long()?),
            b'x' => Self::Bytes(from.long()?),
            b'A' => Self::Array(from.long()?),
            b'F' => Self::Table(Table(from.long()?)),
            unknown => return Err(Malformed::UnknownType(unknown)),
        })
    }

    pub fn elements(array: &'a [u8]) -> impl Iterator<Item = Value<'a>> {
        let mut rest = Cursor(array);
        std::iter::from_fn(move || Self::read(&mut rest).ok())
    }

    /// Each with the letter of its type.
    pub(super) fn lettered_elements(array: &'a [u8]) -> impl Iterator<Item = (u8, Value<'a>)> {
        let mut rest = Cursor(array);
        std::iter::from_fn(move || Some((*rest.0.first()?, Self::read(&mut rest).ok()?)))
    }

    pub fn array_of<'b>(values: impl IntoIterator<Item = Value<'b>>) -> Vec<u8> {
        let mut array = Vec::new();
        values.into_iter().for_each(|value| put_value(&mut array, value));
        array
    }

    pub fn text(self) -> Option<&'a [u8]> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn integer(self) -> Option<i64> {
        if let Self::Integer(integer) = self { Some(integer) } else { None }
    }

    fn check(self, depth: usize) -> Result<(), Malformed> {
        let (mut rest, has_names) = match self {
            Self::Table(Table(fields)) => (Cursor(fields), true),
            Self::Array(values) => (Cursor(values), false),
            _ => return Ok(()),
        };
        if depth > MAX_TABLE_DEPTH {
            return Err(Malformed::TooDeep);
        }
        while !rest.0.is_empty() {
            if has_names {
                rest.short()?;
            }
            Self::read(&mut rest)?.check(depth + 1)?;
        }
        Ok(())
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Void => f.write_str("void"),
            Self::Bool(value) => value.fmt(f),
            Self::Integer(value) => value.fmt(f),
            Self::Float(value) => value.fmt(f),
            Self::Decimal { scale, value } => write!(f, "{value}e-{scale}"),
            Self::Timestamp(seconds) => seconds.fmt(f),
            Self::Text(text) | Self::Bytes(text) => String::from_utf8_lossy(text).fmt(f),
            Self::Array(_) => f.write_str("an array"),
            Self::Table(_) => f.write_str("a table"),
        }
    }
}

impl<'a> Table<'a> {
    /// Checks every field, at every depth.
    pub fn parse(fields: &'a [u8]) -> Result<Self, Malformed> {
        Value::Table(Self(fields)).check(1).map(|()| Self(fields))
    }

    /// For fields that were checked when they came in. Reading stops at any that is malformed after all.
    pub fn stored(fields: &'a [u8]) -> Self {
        Self(fields)
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// Each field's name, value, and whole encoding.
    pub(super) fn encoded_fields(self) -> impl Iterator<Item = (&'a [u8], Value<'a>, &'a [u8])> {
        let mut rest = Cursor(self.0);
        std::iter::from_fn(move || {
            let start = rest.0;
            let (name, value) = (rest.short().ok()?, Value::read(&mut rest).ok()?);
            Some((name, value, &start[..start.len() - rest.0.len()]))
        })
    }

    pub(super) fn lettered_fields(self) -> impl Iterator<Item = (&'a [u8], u8, Value<'a>)> {
        self.encoded_fields().map(|(name, value, encoded)| (name, encoded[1 + name.len()], value))
    }

    pub fn fields(self) -> impl Iterator<Item = (&'a [u8], Value<'a>)> {
        self.encoded_fields().map(|(name, value, _)| (name, value))
    }

    pub fn get(self, name: impl AsRef<[u8]>) -> Option<Value<'a>> {
        self.fields().find(|(field, _)| *field == name.as_ref()).map(|(_, value)| value)
    }

    pub fn without(self, names: &[&str]) -> TableBuilder {
        let kept = self.encoded_fields().filter(|(name, ..)| names.iter().all(|other| other.as_bytes() != *name));
        let mut fields = Vec::with_capacity(self.0.len());
        kept.for_each(|(.., encoded)| fields.put_slice(encoded));
        TableBuilder(fields)
    }

    /// The fields in order of name, so that the order a client sent them in does not tell two tables apart.
    pub fn sorted(self) -> Bytes {
        let mut fields: Vec<_> = self.encoded_fields().collect();
        fields.sort_by_key(|(name, ..)| *name);
        fields.into_iter().flat_map(|(.., encoded)| encoded).copied().collect()
    }
}

#[derive(Clone, Debug, Default)]
pub struct TableBuilder(Vec<u8>);

impl TableBuilder {
    pub fn with(mut self, name: &str, value: Value<'_>) -> Self {
        put_field(&mut self.0, name, value);
        self
    }

    pub fn text(self, name: &str, text: impl AsRef<[u8]>) -> Self {
        self.with(name, Value::Text(text.as_ref()))
    }

    pub fn table(&self) -> Table<'_> {
        Table(&self.0)
    }
}

pub(super) fn put_field(out: &mut Vec<u8>, name: &str, value: Value<'_>) {
    let name = &name[..name.floor_char_boundary(u8::MAX.into())];
    out.put_u8(name.len() as u8);
    out.put_slice(name.as_bytes());
    put_value(out, value);
}

fn put_value(out: &mut Vec<u8>, value: Value<'_>) {
    let mut put = |letter: u8, parts: &[&[u8]]| {
        out.put_u8(letter);
        parts.iter().for_each(|part| out.put_slice(part));
    };
    let length = |bytes: &[u8]| (bytes.len() as u32).to_be_bytes();
    match value {
        Value::Void => put(b'V', &[]),
        Value::Bool(value) => put(b't', &[&[value.into()]]),
        Value::Integer(value) => put(b'l', &[&value.to_be_bytes()]),
        Value::Float(value) => put(b'd', &[&value.to_be_bytes()]),
        Value::Decimal { scale, value } => put(b'D', &[&[scale], &value.to_be_bytes()]),
        Value::Timestamp(seconds) => put(b'T', &[&seconds.to_be_bytes()]),
        Value::Text(bytes) => put(b'S', &[&length(bytes), bytes]),
        Value::Bytes(bytes) => put(b'x', &[&length(bytes), bytes]),
        Value::Array(bytes) => put(b'A', &[&length(bytes), bytes]),
        Value::Table(Table(bytes)) => put(b'F', &[&length(bytes), bytes]),
    }
}
