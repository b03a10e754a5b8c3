//! Why the broker says no, in RabbitMQ's codes and words, which clients match.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Code {
    ConnectionForced = 320,
    AccessRefused = 403,
    NotFound = 404,
    ResourceLocked = 405,
    PreconditionFailed = 406,
    FrameError = 501,
    SyntaxError = 502,
    CommandInvalid = 503,
    ChannelError = 504,
    UnexpectedFrame = 505,
    ResourceError = 506,
    NotAllowed = 530,
    NotImplemented = 540,
    InternalError = 541,
}

impl Code {
    pub fn because(self, reason: impl Into<String>) -> Refusal {
        Refusal { code: self, reason: reason.into() }
    }

    /// The others end only the channel.
    pub fn ends_connection(self) -> bool {
        !(400..500).contains(&(self as u16))
    }

    fn name(self) -> &'static str {
        match self {
            Self::ConnectionForced => "CONNECTION_FORCED",
            Self::AccessRefused => "ACCESS_REFUSED",
            Self::NotFound => "NOT_FOUND",
            Self::ResourceLocked => "RESOURCE_LOCKED",
            Self::PreconditionFailed => "PRECONDITION_FAILED",
            Self::FrameError => "FRAME_ERROR",
            Self::SyntaxError => "SYNTAX_ERROR",
            Self::CommandInvalid => "COMMAND_INVALID",
            Self::ChannelError => "CHANNEL_ERROR",
            Self::UnexpectedFrame => "UNEXPECTED_FRAME",
            Self::ResourceError => "RESOURCE_ERROR",
            Self::NotAllowed => "NOT_ALLOWED",
            Self::NotImplemented => "NOT_IMPLEMENTED",
            Self::InternalError => "INTERNAL_ERROR",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{} - {reason}", code.name())]
pub struct Refusal {
    pub code: Code,
    pub reason: String,
}

/// A queue or an exchange as refusals name it: `queue 'orders' in vhost '/'`.
#[derive(Clone, Copy, Debug)]
pub struct Resource<'a> {
    kind: &'static str,
    vhost: &'a str,
    name: &'a str,
}

impl<'a> Resource<'a> {
    pub fn queue(vhost: &'a str, name: &'a str) -> Self {
        Self { kind: "queue", vhost, name }
    }

    pub fn exchange(vhost: &'a str, name: &'a str) -> Self {
        Self { kind: "exchange", vhost, name }
    }

    pub fn not_found(self) -> Refusal {
        Code::NotFound.because(format!("no {self}"))
    }

    pub fn invalid_argument(self, argument: &str, why: impl fmt::Display) -> Refusal {
        Code::PreconditionFailed.because(format!("invalid arg '{argument}' for {self}: {why}"))
    }

    /// Fails unless a redeclaration's `field` is what it was.
    pub fn require_same<T: PartialEq + fmt::Display>(
        self,
        field: &str,
        received: T,
        current: T,
    ) -> Result<(), Refusal> {
        if received == current {
            return Ok(());
        }
        Err(self.inequivalent(field, &format!("'{received}'"), &format!("'{current}'")))
    }

    pub fn inequivalent(self, field: &str, received: &str, current: &str) -> Refusal {
        let reason = format!("inequivalent arg '{field}' for {self}: received {received} but current is {current}");
        Code::PreconditionFailed.because(reason)
    }

    pub fn require_unreserved_name(self) -> Result<(), Refusal> {
        if self.name.starts_with("amq.") {
            let Self { kind, name, .. } = self;
            return Err(Code::AccessRefused.because(format!("{kind} name '{name}' contains reserved prefix 'amq.*'")));
        }
        Ok(())
    }
}

impl fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} '{}' in vhost '{}'", self.kind, self.name, self.vhost)
    }
}
