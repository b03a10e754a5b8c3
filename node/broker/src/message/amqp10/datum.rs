//! The values of AMQP 1.0's type system, read in place.

use crate::message::{Cursor, MAX_TABLE_DEPTH, Malformed};

const DESCRIBED: u8 = 0x00;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Datum<'a> {
    #[default]
    Null,
    Bool(bool),
    Ubyte(u8),
    Ushort(u16),
    Uint(u32),
    Ulong(u64),
    Byte(i8),
    Short(i16),
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    /// In milliseconds.
    Timestamp(i64),
    Uuid([u8; 16]),
    /// A character or a decimal, behind its format code.
    Opaque(u8, &'a [u8]),
    Binary(&'a [u8]),
    Text(&'a [u8]),
    Symbol(&'a [u8]),
    List(Items<'a>),
    /// Keys and values in turn.
    Map(Items<'a>),
    Array(Items<'a>),
    Described(Described<'a>),
}

/// What a list, a map or an array holds. Reading stops at anything malformed, which [`Datum::check`] finds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Items<'a> {
    pub(super) count: u32,
    /// In an array, they begin with the constructor that all share.
    pub(super) bytes: &'a [u8],
    is_array: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Described<'a> {
    pub(super) descriptor: &'a [u8],
    pub(super) value: &'a [u8],
}

/// A format code's upper half says how long its value is.
#[inline]
fn payload<'a>(code: u8, from: &mut Cursor<'a>) -> Result<&'a [u8], Malformed> {
    match code >> 4 {
        0x4 => Ok(&[]),
        fixed @ 0x5..=0x9 => from.take(1 << (fixed - 0x5)),
        0xa | 0xc | 0xe => from.short(),
        0xb | 0xd | 0xf => from.long(),
        _ => Err(Malformed::UnknownType(code)),
    }
}

/// One whole value, with no recursion however its descriptors are nested.
#[inline]
fn encoded<'a>(from: &mut Cursor<'a>) -> Result<&'a [u8], Malformed> {
    let (start, mut values_due) = (from.0, 1_usize);
    while values_due > 0 {
        match from.u8()? {
            DESCRIBED => values_due += 1,
            code => values_due -= payload(code, from).map(|_| 1)?,
        }
    }
    Ok(&start[..start.len() - from.0.len()])
}

impl<'a> Datum<'a> {
    #[inline]
    pub fn read(from: &mut Cursor<'a>) -> Result<Self, Malformed> {
        match from.u8()? {
            DESCRIBED => Ok(Self::Described(Described { descriptor: encoded(from)?, value: encoded(from)? })),
            code => Self::read_as(code, from),
        }
    }

    /// For a value that was checked when it came in.
    #[inline]
    pub fn stored(bytes: &'a [u8]) -> Self {
        Self::read(&mut Cursor(bytes)).unwrap_or_default()
    }

    #[inline]
    fn read_as(code: u8, from: &mut Cursor<'a>) -> Result<Self, Malformed> {
        let bytes = payload(code, from)?;
        let mut value = Cursor(bytes);
        Ok(match code {
            0x40 => Self::Null,
            0x41 | 0x42 => Self::Bool(code == 0x41),
            0x43 => Self::Uint(0),
            0x44 => Self::Ulong(0),
            0x45 => Self::List(Items::default()),
            0x50 => Self::Ubyte(value.u8()?),
            0x51 => Self::Byte(value.u8()?.cast_signed()),
            0x52 => Self::Uint(value.u8()?.into()),
            0x53 => Self::Ulong(value.u8()?.into()),
            0x54 => Self::Int(value.u8()?.cast_signed().into()),
            0x55 => Self::Long(value.u8()?.cast_signed().into()),
            0x56 => Self::Bool(value.u8()? != 0),
            0x60 => Self::Ushort(value.u16()?),
            0x61 => Self::Short(value.u16()?.cast_signed()),
            0x70 => Self::Uint(value.u32()?),
            0x71 => Self::Int(value.u32()?.cast_signed()),
            0x72 => Self::Float(f32::from_bits(value.u32()?)),
            0x73 | 0x74 | 0x84 | 0x94 => Self::Opaque(code, bytes),
            0x80 => Self::Ulong(value.u64()?),
            0x81 => Self::Long(value.u64()?.cast_signed()),
            0x82 => Self::Double(f64::from_bits(value.u64()?)),
            0x83 => Self::Timestamp(value.u64()?.cast_signed()),
            0x98 => Self::Uuid(value.array()?),
            0xa0 | 0xb0 => Self::Binary(bytes),
            0xa1 | 0xb1 => Self::Text(bytes),
            0xa3 | 0xb3 => Self::Symbol(bytes),
            0xc0 | 0xd0 => Self::List(Items::read(code, value)?),
            0xc1 | 0xd1 => Self::Map(Items::read(code, value)?),
            0xe0 | 0xf0 => Self::Array(Items::read(code, value)?),
            unknown => return Err(Malformed::UnknownType(unknown)),
        })
    }

    /// Checks all that it holds, at every depth.
    #[inline]
    pub fn check(self) -> Result<Self, Malformed> {
        self.check_at(1).map(|()| self)
    }

    fn check_at(self, depth: usize) -> Result<(), Malformed> {
        match self {
            Self::List(_) | Self::Map(_) | Self::Array(_) | Self::Described(_) if depth > MAX_TABLE_DEPTH => {
                Err(Malformed::TooDeep)
            }
            Self::Map(items) if items.count % 2 == 1 => Err(Malformed::Truncated),
            Self::List(items) | Self::Map(items) | Self::Array(items) => {
                let mut reader = items.reader()?;
                (0..items.count).try_for_each(|_| reader.next()?.check_at(depth + 1))?;
                reader.rest.finish()
            }
            Self::Described(Described { descriptor, value }) => {
                [descriptor, value].into_iter().try_for_each(|part| Self::read(&mut Cursor(part))?.check_at(depth + 1))
            }
            _ => Ok(()),
        }
    }

    pub fn is_null(self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn is_true(self) -> bool {
        matches!(self, Self::Bool(true))
    }

    #[inline]
    pub fn integer(self) -> Option<i128> {
        Some(match self {
            Self::Ubyte(number) => number.into(),
            Self::Ushort(number) => number.into(),
            Self::Uint(number) => number.into(),
            Self::Ulong(number) => number.into(),
            Self::Byte(number) => number.into(),
            Self::Short(number) => number.into(),
            Self::Int(number) => number.into(),
            Self::Long(number) => number.into(),
            _ => return None,
        })
    }

    /// An integer of any width that fits.
    #[inline]
    pub fn to<T: TryFrom<i128>>(self) -> Option<T> {
        self.integer()?.try_into().ok()
    }

    /// Of a string or a symbol.
    #[inline]
    pub fn text(self) -> Option<&'a [u8]> {
        if let Self::Text(text) | Self::Symbol(text) = self { Some(text) } else { None }
    }

    pub fn binary(self) -> Option<&'a [u8]> {
        if let Self::Binary(bytes) = self { Some(bytes) } else { None }
    }

    /// Nothing, unless it is a list, a map or an array.
    #[inline]
    pub fn items(self) -> Items<'a> {
        if let Self::List(items) | Self::Map(items) | Self::Array(items) = self { items } else { Items::default() }
    }

    /// A field that may have several values has an array of them, or just one.
    pub fn multiple(self) -> impl Iterator<Item = Self> {
        let is_single = !matches!(self, Self::Null | Self::List(_) | Self::Array(_));
        is_single.then_some(self).into_iter().chain(self.items().iter().filter(move |_| !is_single))
    }

    /// The code and value of a described one. Each of `names` stands for its code, after `amqp:` and before a colon.
    #[inline]
    pub fn described(self, names: &[(&str, u8)]) -> Option<(u8, Self)> {
        let Self::Described(described) = self else { return None };
        let code = match described.descriptor() {
            Self::Symbol(symbol) => {
                let name = symbol.strip_prefix(b"amqp:")?.split(|byte| *byte == b':').next()?;
                names.iter().find(|(known, _)| known.as_bytes() == name)?.1
            }
            code => code.to()?,
        };
        Some((code, described.value()))
    }
}

impl<'a> Described<'a> {
    #[inline]
    pub fn descriptor(self) -> Datum<'a> {
        Datum::stored(self.descriptor)
    }

    #[inline]
    pub fn value(self) -> Datum<'a> {
        Datum::stored(self.value)
    }
}

struct Reader<'a> {
    rest: Cursor<'a>,
    shared_code: Option<u8>,
}

impl<'a> Reader<'a> {
    #[inline]
    fn next(&mut self) -> Result<Datum<'a>, Malformed> {
        match self.shared_code {
            Some(code) => Datum::read_as(code, &mut self.rest),
            None => Datum::read(&mut self.rest),
        }
    }
}

impl<'a> Items<'a> {
    #[inline]
    fn read(code: u8, mut from: Cursor<'a>) -> Result<Self, Malformed> {
        let count = if code & 0x10 == 0 { from.u8()?.into() } else { from.u32()? };
        // The elements of an array may take no bytes at all, and so claim any amount of work for free.
        if count as usize > from.0.len() {
            return Err(Malformed::Truncated);
        }
        Ok(Self { count, bytes: from.0, is_array: code >= 0xe0 })
    }

    /// An array's elements come without the descriptor that they may share.
    #[inline]
    fn reader(self) -> Result<Reader<'a>, Malformed> {
        let mut reader = Reader { rest: Cursor(self.bytes), shared_code: None };
        while self.is_array && !self.bytes.is_empty() && reader.shared_code.is_none() {
            match reader.rest.u8()? {
                DESCRIBED => _ = encoded(&mut reader.rest)?,
                code => reader.shared_code = Some(code),
            }
        }
        Ok(reader)
    }

    pub fn is_empty(self) -> bool {
        self.count == 0
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Datum<'a>> {
        let mut reader = self.reader().ok();
        (0..self.count).map_while(move |_| reader.as_mut()?.next().ok())
    }

    /// A list's first fields, with nulls for those that it leaves out.
    #[inline]
    pub fn fields<const N: usize>(self) -> [Datum<'a>; N] {
        let mut fields = [Datum::Null; N];
        fields.iter_mut().zip(self.iter()).for_each(|(field, datum)| *field = datum);
        fields
    }

    pub fn pairs(self) -> impl Iterator<Item = (Datum<'a>, Datum<'a>)> {
        let mut all = self.iter();
        std::iter::from_fn(move || all.next().zip(all.next()))
    }

    /// Null if the map has no such string or symbol as a key.
    pub fn get(self, key: impl AsRef<[u8]>) -> Datum<'a> {
        self.pairs().find(|(name, _)| name.text() == Some(key.as_ref())).map_or(Datum::Null, |(_, value)| value)
    }
}
