//! The command's end.

use std::io::{self, BufRead, BufReader, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use leveret_engine::peer::Address;
use leveret_server::operations::{Operation, Outcome, Status};

use super::folder::{SocketFolder, socket_path};
use super::protocol::{self, About, Reply, Request, Response, UNEXPECTED};
use super::target::trusts;

/// A change takes as long as its data takes to move, but a health check must not hang on a frozen node.
const QUESTION_PATIENCE: Duration = Duration::from_secs(60);
const RESTART_PATIENCE: Duration = Duration::from_secs(120);
/// Between the two processes nobody listens, while the new one waits for the old one's lock and ports.
const LONGEST_SILENCE: Duration = Duration::from_secs(15);
const WATCH_INTERVAL: Duration = Duration::from_millis(20);
const MAX_RESPONSE_BYTES: u64 = 1 << 30;

#[derive(Debug, thiserror::Error)]
pub enum Silence {
    #[error("{0}")]
    NotRunning(String),
    #[error("the node runs, but does not answer")]
    TimedOut,
}

pub struct Client {
    pub data_dir: PathBuf,
    /// The member that was named, if that is not the node that is asked.
    pub stands_in_for: Option<String>,
    /// Whose node it is, if the operator did not name its directory.
    pub(super) found_owner: Option<u32>,
    /// The operator's limit for each answer.
    patience: Option<Duration>,
}

impl Client {
    pub fn new(data_dir: PathBuf, found_owner: Option<u32>, patience: Option<Duration>) -> Self {
        Self { data_dir, stands_in_for: None, found_owner, patience }
    }

    /// For commands that act on the very node that was named.
    pub fn ensure_named(&self) -> anyhow::Result<()> {
        let Some(name) = &self.stands_in_for else { return Ok(()) };
        bail!(Silence::NotRunning(format!(
            "this command acts on {name} itself, which is not running here; run it on that node's machine"
        )))
    }

    /// For commands that send secrets.
    pub fn ensure_trusted(&self) -> anyhow::Result<()> {
        let Some(user) = self.found_owner.filter(|user| !trusts(*user)) else { return Ok(()) };
        bail!(
            "the node that was found belongs to user {user}, which is no service account, and this command may hold \
             secrets; if you trust it, pass --data-dir {}",
            self.data_dir.display()
        )
    }

    pub fn describe(&self) -> anyhow::Result<About> {
        let Response::About(about) = self.ask(&Request::Describe, Some(QUESTION_PATIENCE))? else { bail!(UNEXPECTED) };
        Ok(about)
    }

    pub fn call(&self, method: &str, path: String, body: String) -> anyhow::Result<Reply> {
        let request = Request::Api { method: method.to_owned(), path, body };
        let patience = (method == "GET").then_some(QUESTION_PATIENCE);
        let Response::Api(reply) = self.ask(&request, patience)? else { bail!(UNEXPECTED) };
        Ok(reply)
    }

    pub fn operate(&self, operation: Operation) -> anyhow::Result<Outcome> {
        let patience = matches!(operation, Operation::Status | Operation::QuorumCritical).then_some(QUESTION_PATIENCE);
        self.ask_for_outcome(&Request::Operate(operation), patience)
    }

    pub fn status(&self) -> anyhow::Result<Status> {
        let Outcome::Status(status) = self.operate(Operation::Status)? else { bail!(UNEXPECTED) };
        Ok(status)
    }

    pub fn join(&self, address: Address) -> anyhow::Result<Outcome> {
        self.ask_for_outcome(&Request::Join(address), None)
    }

    pub fn pause(&self, is_paused: bool) -> anyhow::Result<()> {
        self.ask(&Request::Pause(is_paused), None).map(drop)
    }

    pub fn reset(&self, is_forced: bool) -> anyhow::Result<()> {
        self.ask(&Request::Reset { is_forced }, None).map(drop)
    }

    pub fn stop(&self, awaits_exit: bool) -> anyhow::Result<()> {
        let mut stream = self.connect()?;
        self.exchange(&stream, &Request::Stop, None)?;
        match awaits_exit.then(|| stream.read(&mut [0])) {
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => bail!(Silence::TimedOut),
            _ => Ok(()),
        }
    }

    /// The rest of what it returns is the backup.
    pub fn back_up(&self) -> anyhow::Result<impl Read + use<>> {
        let stream = self.connect()?;
        protocol::send(&stream, &Request::Backup)?;
        let mut source = BufReader::new(stream);
        receive(&mut source).map(|_| source)
    }

    pub fn restore(&self, files: usize, send: impl FnOnce(&UnixStream) -> io::Result<()>) -> anyhow::Result<()> {
        let stream = self.connect()?;
        self.exchange(&stream, &Request::Restore { files }, None)?;
        // A node that cannot go on hangs up, and its reason is still there to be read.
        let sent = send(&stream).and_then(|()| stream.shutdown(Shutdown::Write));
        let unsent = sent.err().filter(|error| {
            !matches!(
                error.kind(),
                io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset | io::ErrorKind::NotConnected
            )
        });
        unsent.map_or_else(|| receive(&mut BufReader::new(&stream)).map(drop), |error| Err(error.into()))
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
        let Response::Outcome(outcome) = self.ask(request, patience)? else { bail!(UNEXPECTED) };
        Ok(outcome)
    }

    fn ask(&self, request: &Request, patience: Option<Duration>) -> anyhow::Result<Response> {
        self.exchange(&self.connect()?, request, patience)
    }

    fn exchange(&self, stream: &UnixStream, request: &Request, patience: Option<Duration>) -> anyhow::Result<Response> {
        let patience = self.patience.or(patience);
        stream.set_read_timeout(patience)?;
        stream.set_write_timeout(patience)?;
        // A node that refuses a request hangs up without reading it all, and its reason is still there to be read.
        let _ = protocol::send(stream, request);
        receive(&mut BufReader::new(stream))
    }

    pub(super) fn connect(&self) -> anyhow::Result<UnixStream> {
        let (data_dir, socket) = (self.data_dir.display(), socket_path(&self.data_dir));
        let connected = SocketFolder::open(&self.data_dir).and_then(|folder| folder.connect(self.found_owner));
        connected.map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => anyhow!(Silence::NotRunning(format!(
                "no node is running in {data_dir}; start one, or name its directory with --data-dir"
            ))),
            io::ErrorKind::PermissionDenied => {
                anyhow!("cannot open {}: {cause}; run this with sudo, or as the node's user", socket.display())
            }
            _ => anyhow!("cannot open {}: {cause}", socket.display()),
        })
    }
}

fn receive(source: &mut impl BufRead) -> anyhow::Result<Response> {
    let mut line = Vec::new();
    match source.take(MAX_RESPONSE_BYTES).read_until(b'\n', &mut line) {
        Ok(_) if line.ends_with(b"\n") => match protocol::decode(&line) {
            Ok(Response::Error(reason)) | Err(reason) => bail!(reason),
            Ok(response) => Ok(response),
        },
        Ok(length) if length as u64 == MAX_RESPONSE_BYTES => bail!("the answer has over {length} bytes"),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => bail!(Silence::TimedOut),
        _ => bail!(Silence::NotRunning("the node stopped before it answered".to_owned())),
    }
}
