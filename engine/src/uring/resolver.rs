//! Host names. The system's resolver blocks, so each lookup gets a thread.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use rustix::event::{EventfdFlags, eventfd};

use super::net::Watched;
use super::ring::Direction;

const MAX_THREADS: usize = 32;

struct Lookup {
    answer: OnceLock<io::Result<Vec<SocketAddr>>>,
    /// Becomes readable with the answer. A waker would not do: a shard sleeps in its ring.
    answered: OwnedFd,
}

impl AsRawFd for Lookup {
    fn as_raw_fd(&self) -> RawFd {
        self.answered.as_raw_fd()
    }
}

fn under_way() -> MutexGuard<'static, BTreeMap<String, Arc<Lookup>>> {
    static LOOKUPS: Mutex<BTreeMap<String, Arc<Lookup>>> = Mutex::new(BTreeMap::new());
    LOOKUPS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub async fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    if let Ok(address) = host.parse::<IpAddr>() {
        return Ok(vec![SocketAddr::new(address, port)]);
    }
    let mut lookup = Watched::new(join_or_begin(host)?);
    let answer = |lookup: &mut Arc<Lookup>| match lookup.answer.get() {
        None => Err(io::ErrorKind::WouldBlock.into()),
        Some(Err(error)) => Err(io::Error::other(error.to_string())),
        Some(Ok(addresses)) => Ok((addresses.clone(), false)),
    };
    let mut addresses = std::future::poll_fn(|cx| lookup.poll_io(cx, Direction::Read, answer)).await?;
    addresses.iter_mut().for_each(|address| address.set_port(port));
    Ok(addresses)
}

/// Callers share a lookup while it lasts, so a name that hangs takes one thread however often it is dialled.
fn join_or_begin(host: &str) -> io::Result<Arc<Lookup>> {
    let mut lookups = under_way();
    if let Some(lookup) = lookups.get(host) {
        return Ok(lookup.clone());
    } else if lookups.len() >= MAX_THREADS {
        return Err(io::Error::other(format!("{MAX_THREADS} other host names are still being looked up")));
    }
    let answered = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
    let lookup = Arc::new(Lookup { answer: OnceLock::new(), answered });
    let (name, shared) = (host.to_owned(), lookup.clone());
    std::thread::Builder::new().name("resolver".to_owned()).spawn(move || {
        let answer = (name.as_str(), 0).to_socket_addrs().map(Iterator::collect);
        under_way().remove(&name);
        shared.answer.get_or_init(|| answer);
        // One write cannot fill the counter.
        let _ = rustix::io::write(&shared.answered, &1u64.to_ne_bytes());
    })?;
    lookups.insert(host.to_owned(), lookup.clone());
    Ok(lookup)
}
