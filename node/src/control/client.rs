//! The command's end.

use std::io::{self, BufRead, BufReader};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{anyhow, bail};
use leveret_server::operations::{Operation, Outcome};

use super::folder::{SocketFolder, socket_path};
use super::protocol::{self, Request, Response};

/// A change takes as long as its data takes to move, but a health check must not hang on a frozen node.
const QUESTION_PATIENCE: Duration = Duration::from_secs(60);

pub struct Client {
    pub data_dir: PathBuf,
}

impl Client {
    pub fn operate(&self, operation: Operation) -> anyhow::Result<Outcome> {
        let patience = matches!(operation, Operation::Status | Operation::QuorumCritical).then_some(QUESTION_PATIENCE);
        match self.ask(&Request::Operate(operation), patience)? {
            Response::Outcome(outcome) => Ok(outcome),
            Response::Error(reason) => bail!(reason),
        }
    }

    fn ask(&self, request: &Request, patience: Option<Duration>) -> anyhow::Result<Response> {
        let (stream, mut line) = (self.connect()?, Vec::new());
        stream.set_read_timeout(patience)?;
        // A node that refuses a request hangs up without reading it all, and its reason is still there to be read.
        let _ = protocol::send(&stream, request);
        match BufReader::new(&stream).read_until(b'\n', &mut line) {
            Ok(_) if line.ends_with(b"\n") => protocol::decode(&line).map_err(|cause| anyhow!(cause)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => bail!("the node runs, but does not answer"),
            _ => bail!("the node stopped before it answered"),
        }
    }

    fn connect(&self) -> anyhow::Result<UnixStream> {
        let (data_dir, socket) = (self.data_dir.display(), socket_path(&self.data_dir));
        SocketFolder::open(&self.data_dir).and_then(|folder| folder.connect()).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {
                anyhow!("no node is running in {data_dir}; start one, or name its directory with --data-dir")
            }
            io::ErrorKind::PermissionDenied => {
                anyhow!("cannot open {}: {cause}; run this as the user that the node runs as", socket.display())
            }
            _ => anyhow!("cannot open {}: {cause}", socket.display()),
        })
    }
}
