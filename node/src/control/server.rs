//! The node's end: a thread that accepts, and one for each client.

use std::io::{self, BufReader, Read};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;

use super::beacon;
use super::folder::{SocketFolder, socket_path};
use super::protocol::{self, MAX_REQUEST_BYTES, Request, Response};
use super::requests::Controls;
use crate::backup;

const MAX_CLIENTS: usize = 16;
/// For the whole of a request to arrive, and for each part of a response to be taken.
const CLIENT_PATIENCE: Duration = Duration::from_secs(5);
/// For the disk that a backup is on.
const BULK_PATIENCE: Duration = Duration::from_secs(300);
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

/// Removes the socket when it is dropped.
pub struct Serving(SocketFolder);

impl Drop for Serving {
    fn drop(&mut self) {
        let _ = self.0.remove_socket();
    }
}

pub fn serve(data_dir: &Path, controls: Controls) -> anyhow::Result<Serving> {
    let listen = || {
        let folder = SocketFolder::create(data_dir)?;
        let listener = folder.listen()?;
        if let Err(error) = beacon::announce(&controls.name, data_dir) {
            tracing::warn!("commands will find this node only by --data-dir: {error}");
        }
        thread::Builder::new().name("control".to_owned()).spawn(move || accept(&listener, &Arc::new(controls)))?;
        io::Result::Ok(Serving(folder))
    };
    listen().with_context(|| format!("cannot listen on {}", socket_path(data_dir).display()))
}

fn accept(listener: &UnixListener, controls: &Arc<Controls>) {
    let mut clients: Vec<thread::JoinHandle<()>> = Vec::new();
    for stream in listener.incoming() {
        let Ok(stream) = stream else {
            thread::sleep(PAUSE_AFTER_FAILED_ACCEPT);
            continue;
        };
        clients.retain(|client| !client.is_finished());
        if clients.len() >= MAX_CLIENTS {
            respond(&stream, &Response::Error(format!("the node is busy with {MAX_CLIENTS} other commands")));
            continue;
        }
        let controls = controls.clone();
        clients
            .extend(thread::Builder::new().name("control-client".to_owned()).spawn(move || attend(&stream, &controls)));
    }
}

fn attend(stream: &UnixStream, controls: &Controls) {
    match read_request(stream) {
        Ok(Request::Backup) => {
            respond(stream, &Response::Done);
            let _ = stream.set_write_timeout(Some(BULK_PATIENCE));
            backup::write(&controls.node, stream);
        }
        Ok(Request::Restore { files }) => {
            respond(stream, &Response::Done);
            let _ = stream.set_read_timeout(Some(BULK_PATIENCE));
            let outcome = backup::load(&controls.node, files, BufReader::new(stream));
            respond(stream, &outcome.map_or_else(|error| Response::Error(format!("{error:#}")), |()| Response::Done));
        }
        Ok(request) => controls.carry_out(request, |response| respond(stream, &response)),
        Err(reason) => respond(stream, &Response::Error(reason)),
    }
}

fn respond(stream: &UnixStream, response: &Response) {
    // A client that has gone is owed nothing.
    let _ = stream.set_write_timeout(Some(CLIENT_PATIENCE)).and_then(|()| protocol::send(stream, response));
}

fn read_request(mut stream: &UnixStream) -> Result<Request, String> {
    let (deadline, mut line, mut chunk) = (Instant::now() + CLIENT_PATIENCE, Vec::new(), vec![0; 64 << 10]);
    loop {
        // A timeout of zero is refused, which ends the wait as well.
        let patience = deadline.saturating_duration_since(Instant::now());
        let bytes = match stream.set_read_timeout(Some(patience)).and_then(|()| stream.read(&mut chunk)) {
            Ok(count) => &chunk[..count],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(_) => return Err(format!("no whole request arrived within {CLIENT_PATIENCE:?}")),
        };
        let end = bytes.iter().position(|byte| *byte == b'\n');
        line.extend(&bytes[..end.unwrap_or(bytes.len())]);
        if line.len() > MAX_REQUEST_BYTES {
            return Err(format!("a request may have at most {MAX_REQUEST_BYTES} bytes"));
        }
        if end.is_some() || bytes.is_empty() {
            return protocol::decode(&line);
        }
    }
}
