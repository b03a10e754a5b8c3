//! Which of a stream's messages a reader wants, by their properties. Property filters and SQL both come to this.

use std::cmp::Ordering;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Datum, Items, Sections, from_0_9_1, property};
use crate::Pattern;
use crate::message::Message;

const DEFAULT_PRIORITY: u8 = 4;
const MAX_FILTER_FIELDS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operator {
    And,
    Or,
    Equal,
    Less,
    Greater,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    AtMost,
    AtLeast,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Expression {
    /// A value in AMQP 1.0's encoding.
    Constant(Bytes),
    Now,
    Priority,
    /// By its place in [`property::NAMES`].
    Property(usize),
    ApplicationProperty(Bytes),
    Not(Box<Self>),
    IsNull(Box<Self>),
    Like(Box<Self>, Likeness),
    In(Box<Self>, Vec<Self>),
    Operation(Operator, Box<[Self; 2]>),
}

/// It travels between nodes as its text.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Likeness(String, Pattern);

impl TryFrom<String> for Likeness {
    type Error = &'static str;

    fn try_from(regex: String) -> Result<Self, Self::Error> {
        Pattern::new(&regex).map(|pattern| Self(regex, pattern)).map_err(|_| "a pattern is too large")
    }
}

impl From<Likeness> for String {
    fn from(likeness: Likeness) -> Self {
        likeness.0
    }
}

impl PartialEq for Likeness {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for Likeness {}

#[derive(Clone, Copy)]
enum Term<'a> {
    Unknown,
    Bool(bool),
    Integer(i128),
    Float(f64),
    Bytes(&'a [u8]),
    Uuid([u8; 16]),
}

struct Subject<'a> {
    sections: Sections<'a>,
    priority: u8,
    now_ms: u64,
}

impl<'a> From<Datum<'a>> for Term<'a> {
    fn from(datum: Datum<'a>) -> Self {
        match datum {
            Datum::Bool(is) => Self::Bool(is),
            Datum::Float(number) => Self::Float(number.into()),
            Datum::Double(number) => Self::Float(number),
            Datum::Timestamp(ms) => Self::Integer(ms.into()),
            Datum::Uuid(bytes) => Self::Uuid(bytes),
            Datum::Binary(bytes) | Datum::Text(bytes) | Datum::Symbol(bytes) => Self::Bytes(bytes),
            other => other.integer().map_or(Self::Unknown, Self::Integer),
        }
    }
}

impl Term<'_> {
    fn float(self) -> Option<f64> {
        match self {
            Self::Integer(number) => Some(number as f64),
            Self::Float(number) => Some(number),
            _ => None,
        }
    }

    fn order(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Integer(left), Self::Integer(right)) => Some(left.cmp(&right)),
            (Self::Bytes(left), Self::Bytes(right)) => Some(left.cmp(right)),
            _ => self.float()?.partial_cmp(&other.float()?),
        }
    }

    fn equals(self, other: Self) -> bool {
        match (self, other) {
            (Self::Bool(left), Self::Bool(right)) => left == right,
            (Self::Uuid(left), Self::Uuid(right)) => left == right,
            (Self::Uuid(uuid), Self::Bytes(bytes)) | (Self::Bytes(bytes), Self::Uuid(uuid)) => uuid == bytes,
            _ => self.order(other).is_some_and(Ordering::is_eq),
        }
    }
}

impl Operator {
    /// SQL's logic has a third value, for what a message does not have.
    fn apply<'a>(self, left: Term<'a>, right: Term<'a>) -> Term<'a> {
        let is = |holds: fn(Ordering) -> bool| Term::Bool(left.order(right).is_some_and(holds));
        match (self, left, right) {
            (Self::And, Term::Bool(false), _) | (Self::And, _, Term::Bool(false)) => Term::Bool(false),
            (Self::Or, Term::Bool(true), _) | (Self::Or, _, Term::Bool(true)) => Term::Bool(true),
            (Self::And | Self::Or, Term::Bool(_), Term::Bool(_)) => left,
            (Self::And | Self::Or, ..) | (_, Term::Unknown, _) | (_, _, Term::Unknown) => Term::Unknown,
            (Self::Equal, ..) => Term::Bool(left.equals(right)),
            (Self::Less, ..) => is(Ordering::is_lt),
            (Self::Greater, ..) => is(Ordering::is_gt),
            (Self::AtMost, ..) => is(Ordering::is_le),
            (Self::AtLeast, ..) => is(Ordering::is_ge),
            _ => self.calculate(left, right).unwrap_or(Term::Unknown),
        }
    }

    fn calculate<'a>(self, left: Term<'a>, right: Term<'a>) -> Option<Term<'a>> {
        match (self, left, right) {
            (Self::Add, Term::Integer(left), Term::Integer(right)) => left.checked_add(right).map(Term::Integer),
            (Self::Subtract, Term::Integer(left), Term::Integer(right)) => left.checked_sub(right).map(Term::Integer),
            (Self::Multiply, Term::Integer(left), Term::Integer(right)) => left.checked_mul(right).map(Term::Integer),
            (Self::Remainder, Term::Integer(left), Term::Integer(right)) => left.checked_rem(right).map(Term::Integer),
            (Self::Add, ..) => Some(Term::Float(left.float()? + right.float()?)),
            (Self::Subtract, ..) => Some(Term::Float(left.float()? - right.float()?)),
            (Self::Multiply, ..) => Some(Term::Float(left.float()? * right.float()?)),
            (Self::Divide, ..) => Some(Term::Float(left.float()? / right.float().filter(|divisor| *divisor != 0.0)?)),
            _ => None,
        }
    }
}

impl Expression {
    pub(super) fn constant(datum: Datum<'_>) -> Self {
        let mut encoded = Vec::new();
        super::put(&mut encoded, datum);
        Self::Constant(encoded.into())
    }

    pub(super) fn with(self, operator: Operator, right: Self) -> Self {
        Self::Operation(operator, Box::new([self, right]))
    }

    pub(super) fn negated(self) -> Self {
        Self::Not(Box::new(self))
    }

    pub fn and(self, other: Self) -> Self {
        self.with(Operator::And, other)
    }

    /// `regex` is for the whole value.
    pub(super) fn like(self, regex: &str) -> Result<Self, String> {
        Ok(Self::Like(Box::new(self), format!(r"(?s)\A{regex}\z").try_into()?))
    }

    /// From the map of a filter on properties, or else on application properties.
    pub fn from_fields(fields: Items<'_>, are_properties: bool) -> Result<Self, String> {
        if fields.pairs().count() > MAX_FILTER_FIELDS {
            return Err(format!("it has over {MAX_FILTER_FIELDS} fields"));
        }
        let conditions = fields.pairs().map(|(name, wanted)| {
            let name = name.text().ok_or("a field's name is no text")?;
            let place = property::NAMES.iter().position(|known| known.as_bytes() == name);
            let field = match are_properties {
                true => Self::Property(place.ok_or_else(|| format!("no property is called {}", name.escape_ascii()))?),
                false => Self::ApplicationProperty(Bytes::copy_from_slice(name)),
            };
            let literal = |text| fancy_regex::escape(&String::from_utf8_lossy(text)).into_owned();
            match wanted {
                Datum::Null => Ok(Self::IsNull(Box::new(field)).negated()),
                Datum::Text([b'&', b'p', b':', prefix @ ..]) => field.like(&format!("{}.*", literal(prefix))),
                Datum::Text([b'&', b's', b':', suffix @ ..]) => field.like(&format!(".*{}", literal(suffix))),
                Datum::Text([b'&', text @ ..]) if text.starts_with(b"&") => {
                    Ok(field.with(Operator::Equal, Self::constant(Datum::Text(text))))
                }
                _ => Ok(field.with(Operator::Equal, Self::constant(wanted))),
            }
        });
        conditions.reduce(|all, next| Ok(all?.and(next?))).unwrap_or_else(|| Err("it has no fields".to_owned()))
    }

    pub fn takes(&self, message: Message<'_>, now_ms: u64) -> bool {
        let (properties, mut converted) = (message.parsed_properties(), Vec::new());
        if !message.is_amqp_1_0 {
            from_0_9_1::put_properties(&mut converted, &properties);
        }
        let sections = Sections::parse(if message.is_amqp_1_0 { message.body } else { &converted }).unwrap_or_default();
        let priority = sections.wishes().1.or(properties.priority).unwrap_or(DEFAULT_PRIORITY);
        matches!(self.value(&Subject { sections, priority, now_ms }), Term::Bool(true))
    }

    fn value<'a>(&'a self, subject: &Subject<'a>) -> Term<'a> {
        match self {
            Self::Constant(encoded) => Datum::stored(encoded).into(),
            Self::Now => Term::Integer(subject.now_ms.into()),
            Self::Priority => Term::Integer(subject.priority.into()),
            Self::Property(place) => subject.sections.property(*place).into(),
            Self::ApplicationProperty(name) => subject.sections.application_properties.get(name).into(),
            Self::Not(inner) => match inner.value(subject) {
                Term::Bool(is) => Term::Bool(!is),
                _ => Term::Unknown,
            },
            Self::IsNull(inner) => Term::Bool(matches!(inner.value(subject), Term::Unknown)),
            Self::Like(inner, Likeness(_, pattern)) => match inner.value(subject) {
                Term::Bytes(bytes) => Term::Bool(pattern.matches(&String::from_utf8_lossy(bytes))),
                _ => Term::Unknown,
            },
            Self::In(inner, choices) => match inner.value(subject) {
                Term::Unknown => Term::Unknown,
                value => Term::Bool(choices.iter().any(|choice| choice.value(subject).equals(value))),
            },
            Self::Operation(operator, operands) => {
                operator.apply(operands[0].value(subject), operands[1].value(subject))
            }
        }
    }
}
