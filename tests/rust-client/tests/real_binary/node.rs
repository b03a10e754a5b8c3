//! The `leveret` binary, and a node run from it on a loopback port.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::{env, fs, thread};

use tempfile::TempDir;

use crate::PATIENCE;

/// Small limits, so that the tests pass on a nearly full disk and journal files are retired under their load.
const CONFIG: &str = "listeners.tcp.1 = 127.0.0.1:0\ndisk_free_limit.absolute = 1MB\njournal.max_size = 32MiB\n\
    management.tcp.listener = none\nprometheus.tcp.listener = none\nstream.listeners.tcp = none\n";

pub fn leveret() -> Command {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap();
    // Cargo runs tests in their package's folder, which is not where a relative path was meant from.
    let path = root.join(env::var_os("LEVERET").map_or("target/debug/leveret".into(), PathBuf::from));
    assert!(path.is_file(), "no binary at {}: run `cargo build -p leveret`, or set LEVERET to one", path.display());
    Command::new(path)
}

/// Beside the build, because the system's temporary folder may be in memory.
pub fn folder() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// Killed when dropped.
pub struct Node {
    process: Child,
    pub port: u16,
}

impl Node {
    pub fn start(folder: &TempDir) -> Self {
        fs::write(folder.path().join("leveret.conf"), CONFIG).unwrap();
        let log = fs::File::create(folder.path().join("log")).unwrap();
        let mut command = leveret();
        command.args(["serve", "--config", "leveret.conf", "--data-dir", "data"]).current_dir(folder);
        let mut node = Self { process: command.stdout(Stdio::piped()).stderr(log).spawn().unwrap(), port: 0 };

        let (stdout, (ports, announced)) = (BufReader::new(node.process.stdout.take().unwrap()), mpsc::channel());
        thread::spawn(move || {
            let port = |line: String| line.split_once("listening on 127.0.0.1:")?.1.split(' ').next()?.parse().ok();
            stdout.lines().map_while(Result::ok).filter_map(port).for_each(|port: u16| _ = ports.send(port));
        });
        let log = || fs::read_to_string(folder.path().join("log")).unwrap();
        node.port = announced.recv_timeout(PATIENCE).unwrap_or_else(|_| panic!("the node did not start:\n{}", log()));
        node
    }

    /// With SIGKILL.
    pub fn kill(self) {}
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
