//! The exit codes of RabbitMQ's tools, which are those of `sysexits.h`.

use serde_json::Value;

use crate::control::Silence;

pub const USAGE: u8 = 64;
pub const BAD_DATA: u8 = 65;
pub const NO_USER: u8 = 67;
pub const UNAVAILABLE: u8 = 69;
pub const SOFTWARE: u8 = 70;
pub const TIMED_OUT: u8 = 75;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub code: u8,
    pub message: String,
    /// Further fields for the JSON document.
    pub details: Value,
}

pub fn failure(code: u8, message: impl ToString) -> anyhow::Error {
    Failure { code, message: message.to_string(), details: Value::Null }.into()
}

pub fn failed_check(message: String, details: Value) -> anyhow::Error {
    Failure { code: UNAVAILABLE, message, details }.into()
}

pub fn exit_code(error: &anyhow::Error) -> u8 {
    match (error.downcast_ref::<Failure>(), error.downcast_ref()) {
        (Some(failure), _) => failure.code,
        (_, Some(Silence::TimedOut)) => TIMED_OUT,
        _ => UNAVAILABLE,
    }
}
