//! A connection carries one line of JSON each way, and each line names its version.

use std::io::{self, Write};

use leveret_engine::peer::Address;
use leveret_server::operations::{Operation, Outcome};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// After a confirmed `Leave`, the node restarts.
    Operate(Operation),
    /// A confirmed `CheckJoin`, after which the node restarts.
    Join(Address),
    Readiness,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Response {
    Outcome(Outcome),
    IsReady(bool),
    Error(String),
}

impl From<Result<Outcome, String>> for Response {
    fn from(outcome: Result<Outcome, String>) -> Self {
        outcome.map_or_else(Self::Error, Self::Outcome)
    }
}

#[derive(Serialize, Deserialize)]
struct Line<Body> {
    version: u32,
    body: Body,
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

pub fn send(mut to: impl Write, body: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(&Line { version: VERSION, body })?;
    line.push(b'\n');
    to.write_all(&line)
}

/// The version is read first, since another's body may have any shape.
pub fn decode<Body: DeserializeOwned>(line: &[u8]) -> Result<Body, String> {
    let malformed = |cause| format!("not a message of the control protocol: {cause}");
    match serde_json::from_slice::<Versioned>(line).map_err(malformed)?.version {
        VERSION => serde_json::from_slice::<Line<Body>>(line).map(|line| line.body).map_err(malformed),
        other => Err(format!(
            "versions {VERSION} and {other} of the control protocol do not match; use the `leveret` that the node runs"
        )),
    }
}
