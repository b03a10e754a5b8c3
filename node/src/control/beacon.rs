//! How a command learns which data directories have a running node, whoever runs it.
//!
//! Each node answers datagrams on an abstract Unix socket, which the kernel lists and forgets with the process. Any
//! local user can ask, and can pose as a node, so an answer is only a hint and nothing secret passes here.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

const PATIENCE: Duration = Duration::from_secs(2);
const LONGEST_PATH: usize = 4096;

/// The part of a node's name before the host, cut to fit an address.
fn prefix(node: Option<&str>) -> String {
    let short = node.map(|node| format!("{:.64}/", node.split('@').next().unwrap_or_default()));
    format!("leveret/{}", short.unwrap_or_default())
}

/// The random end lets nodes share a name, and lets nobody take the address first.
fn bind(prefix: &str) -> io::Result<UnixDatagram> {
    UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("{prefix}{:x}", RandomState::new().hash_one(())))?)
}

pub fn announce(node: &str, data_dir: &Path) -> io::Result<()> {
    let (socket, data_dir) = (bind(&prefix(Some(node)))?, fs::canonicalize(data_dir)?);
    socket.set_write_timeout(Some(Duration::from_millis(10)))?;
    let answer = move || {
        loop {
            match socket.recv_from(&mut [0]) {
                Ok((_, asker)) => _ = socket.send_to_addr(data_dir.as_os_str().as_bytes(), &asker),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(_) => return,
            }
        }
    };
    thread::Builder::new().name("beacon".to_owned()).spawn(answer).map(drop)
}

/// Of the nodes whose name may be `node`, or of all. The flag says whether every one of them answered.
pub fn data_dirs(node: Option<&str>) -> io::Result<(BTreeSet<PathBuf>, bool)> {
    let (sockets, prefix, asker) = (fs::read("/proc/net/unix")?, prefix(node), bind("leveret-command/")?);
    let sockets = String::from_utf8_lossy(&sockets);
    let names = sockets.lines().filter_map(|line| Some(line.split_once(" @")?.1));
    asker.set_nonblocking(true)?;
    let ask = |name: &&str| SocketAddr::from_abstract_name(name).and_then(|to| asker.send_to_addr(b"?", &to)).is_ok();
    let mut awaited: BTreeSet<_> =
        names.filter(|name| name.starts_with(&prefix)).filter(ask).map(str::as_bytes).collect();
    asker.set_nonblocking(false)?;
    let (deadline, mut found, mut path) = (Instant::now() + PATIENCE, BTreeSet::new(), [0; LONGEST_PATH]);
    // A timeout of zero is refused, which ends the wait as well.
    while !awaited.is_empty()
        && asker.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now()))).is_ok()
        && let Ok((length, from)) = asker.recv_from(&mut path)
    {
        if awaited.remove(from.as_abstract_name().unwrap_or_default()) {
            found.insert(OsStr::from_bytes(&path[..length]).into());
        }
    }
    Ok((found, awaited.is_empty()))
}
