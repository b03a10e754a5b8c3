//! The command's end.

use std::io::{self, BufRead, BufReader};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use leveret_engine::peer::Address;
use leveret_server::operations::{Operation, Outcome};

use super::folder::{SocketFolder, socket_path};
use super::protocol::{self, Request, Response};

/// A change takes as long as its data takes to move, but a health check must not hang on a frozen node.
const QUESTION_PATIENCE: Duration = Duration::from_secs(60);
const RESTART_PATIENCE: Duration = Duration::from_secs(120);
/// Between the two processes nobody listens, while the new one waits for the old one's lock and ports.
const LONGEST_SILENCE: Duration = Duration::from_secs(15);
const WATCH_INTERVAL: Duration = Duration::from_millis(20);

pub struct Client {
    pub data_dir: PathBuf,
}

impl Client {
    pub fn operate(&self, operation: Operation) -> anyhow::Result<Outcome> {
        let patience = matches!(operation, Operation::Status | Operation::QuorumCritical).then_some(QUESTION_PATIENCE);
        self.ask_for_outcome(&Request::Operate(operation), patience)
    }

    pub fn join(&self, address: Address) -> anyhow::Result<Outcome> {
        self.ask_for_outcome(&Request::Join(address), None)
    }

    pub fn await_restart(&self) -> anyhow::Result<()> {
        let (began, mut heard_at) = (Instant::now(), Instant::now());
        while began.elapsed() < RESTART_PATIENCE {
            match self.ask(&Request::Readiness, Some(LONGEST_SILENCE)) {
                Ok(Response::IsReady(true)) => return Ok(()),
                Ok(_) => heard_at = Instant::now(),
                Err(_) if heard_at.elapsed() < LONGEST_SILENCE => {}
                Err(_) => bail!("the node has not come back; see its log, and start it to have it carry on"),
            }
            thread::sleep(WATCH_INTERVAL);
        }
        bail!("the node is not ready after {RESTART_PATIENCE:?}; it keeps trying, and its log says what it waits for")
    }

    fn ask_for_outcome(&self, request: &Request, patience: Option<Duration>) -> anyhow::Result<Outcome> {
        match self.ask(request, patience)? {
            Response::Outcome(outcome) => Ok(outcome),
            Response::Error(reason) => bail!(reason),
            Response::IsReady(_) => bail!("the node answered another question"),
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
