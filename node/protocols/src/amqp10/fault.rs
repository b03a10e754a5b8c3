//! The protocol's errors.

use std::fmt;

use leveret_broker::message::Malformed;
use leveret_broker::message::amqp10::{Datum, put_descriptor, put_list};
use leveret_broker::{Code, Refusal};

use super::frame::{self, ERROR};

/// So that a frame with one fits the 512 bytes that any peer takes.
const MAX_DESCRIPTION_BYTES: usize = 360;

pub const DECODE_ERROR: &str = "amqp:decode-error";
pub const FRAMING_ERROR: &str = "amqp:connection:framing-error";
pub const ILLEGAL_STATE: &str = "amqp:illegal-state";
pub const INVALID_FIELD: &str = "amqp:invalid-field";
pub const NOT_IMPLEMENTED: &str = "amqp:not-implemented";
pub const PRECONDITION_FAILED: &str = "amqp:precondition-failed";
pub const RESOURCE_DELETED: &str = "amqp:resource-deleted";
pub const RESOURCE_LIMIT_EXCEEDED: &str = "amqp:resource-limit-exceeded";
pub const SIZE_EXCEEDED: &str = "amqp:link:message-size-exceeded";
pub const UNAUTHORIZED: &str = "amqp:unauthorized-access";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub condition: String,
    pub description: String,
}

impl Fault {
    #[cold]
    pub fn new(condition: &str, description: impl Into<String>) -> Self {
        let mut description = description.into();
        description.truncate(description.floor_char_boundary(MAX_DESCRIPTION_BYTES));
        Self { condition: condition.to_owned(), description }
    }

    pub fn missing(field: &str) -> Self {
        Self::new(INVALID_FIELD, format!("{field} is missing or of the wrong type"))
    }

    /// `None` unless that is an error.
    pub fn read(error: Datum<'_>) -> Option<Self> {
        let texts = frame::described(error, ERROR)?.fields().map(|field| field.text().unwrap_or_default());
        let [condition, description] = texts.map(String::from_utf8_lossy);
        Some(Self::new(&condition[..condition.floor_char_boundary(MAX_DESCRIPTION_BYTES)], description))
    }

    pub fn put(&self, out: &mut Vec<u8>) {
        put_list(put_descriptor(out, ERROR), |error| {
            error.put(Datum::Symbol(self.condition.as_bytes())).put(&*self.description);
        });
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.condition, self.description)
    }
}

impl From<Malformed> for Fault {
    fn from(cause: Malformed) -> Self {
        Self::new(DECODE_ERROR, cause.to_string())
    }
}

impl From<Refusal> for Fault {
    fn from(Refusal { code, reason }: Refusal) -> Self {
        let condition = match code {
            Code::ConnectionForced => "amqp:connection:forced",
            Code::AccessRefused => UNAUTHORIZED,
            Code::NotFound => "amqp:not-found",
            Code::ResourceLocked => "amqp:resource-locked",
            Code::PreconditionFailed => PRECONDITION_FAILED,
            Code::FrameError => FRAMING_ERROR,
            Code::SyntaxError => DECODE_ERROR,
            Code::CommandInvalid | Code::ChannelError | Code::UnexpectedFrame => ILLEGAL_STATE,
            Code::ResourceError => RESOURCE_LIMIT_EXCEEDED,
            Code::NotAllowed => "amqp:not-allowed",
            Code::NotImplemented => NOT_IMPLEMENTED,
            Code::InternalError => "amqp:internal-error",
        };
        Self::new(condition, reason)
    }
}
