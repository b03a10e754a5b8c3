//! A connection carries one line of JSON each way, and each line names its version. A backup follows its line as it is.

use std::io::{self, Write};

use leveret_engine::peer::Address;
use leveret_server::operations::{Operation, Outcome};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
/// Room for a definitions file, with its quotes escaped.
pub const MAX_REQUEST_BYTES: usize = 64 << 20;
pub const UNEXPECTED: &str = "the node gave an unexpected answer";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// After a confirmed `Leave`, the node restarts.
    Operate(Operation),
    /// A confirmed `CheckJoin`, after which the node restarts.
    Join(Address),
    Readiness,
    Describe,
    /// A route of the HTTP API, for the local operator.
    Api {
        method: String,
        path: String,
        body: String,
    },
    /// `stop_app`, or else `start_app`.
    Pause(bool),
    /// The node restarts empty and alone. Unless it is forced, it leaves its cluster first.
    Reset {
        is_forced: bool,
    },
    /// After the response, the connection stays open until the process ends.
    Stop,
    /// The response is followed by a backup.
    Backup,
    /// After the response come the backups, and then a second response.
    Restore {
        files: usize,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct About {
    pub name: String,
    pub pid: u32,
    pub stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Booting,
    Running,
    Paused,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Reply {
    pub status: u16,
    pub body: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Response {
    Outcome(Outcome),
    IsReady(bool),
    About(About),
    Api(Reply),
    Done,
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
