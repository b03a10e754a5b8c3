//! The node's end: a thread that accepts, and one for each client.

use std::io::{self, Read};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use leveret_server::Node;

use super::folder::{SocketFolder, socket_path};
use super::protocol::{self, Request, Response};

const MAX_CLIENTS: usize = 16;
const MAX_REQUEST_BYTES: usize = 16 << 10;
/// For the whole of a request to arrive, and for each part of a response to be taken.
const CLIENT_PATIENCE: Duration = Duration::from_secs(5);
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

/// Removes the socket when it is dropped.
pub struct Serving(SocketFolder);

impl Drop for Serving {
    fn drop(&mut self) {
        let _ = self.0.remove_socket();
    }
}

pub fn serve(data_dir: &Path, node: Arc<Node>) -> anyhow::Result<Serving> {
    let listen = || {
        let folder = SocketFolder::create(data_dir)?;
        let listener = folder.listen()?;
        thread::Builder::new().name("control".to_owned()).spawn(move || accept(&listener, &node))?;
        io::Result::Ok(Serving(folder))
    };
    listen().with_context(|| format!("cannot listen on {}", socket_path(data_dir).display()))
}

fn accept(listener: &UnixListener, node: &Arc<Node>) {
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
        let node = node.clone();
        clients.extend(thread::Builder::new().name("control-client".to_owned()).spawn(move || attend(&stream, &node)));
    }
}

fn attend(stream: &UnixStream, node: &Node) {
    let response = read_request(stream).and_then(|Request::Operate(operation)| {
        let (reply, replied) = mpsc::channel();
        node.operate(operation, move |outcome| _ = reply.send(outcome));
        replied.recv().map_err(|_| "the node is stopping".to_owned())?
    });
    respond(stream, &response.map_or_else(Response::Error, Response::Outcome));
}

fn respond(stream: &UnixStream, response: &Response) {
    // A client that has gone is owed nothing.
    let _ = stream.set_write_timeout(Some(CLIENT_PATIENCE)).and_then(|()| protocol::send(stream, response));
}

fn read_request(mut stream: &UnixStream) -> Result<Request, String> {
    let (deadline, mut line, mut chunk) = (Instant::now() + CLIENT_PATIENCE, Vec::new(), [0; 1024]);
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
