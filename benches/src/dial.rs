//! Opening a blocking socket to a broker.

use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Result, anyhow};

/// `timeout` holds for connecting to each of the host's addresses, and for each later read and write.
pub fn dial(address: &str, timeout: Duration) -> Result<TcpStream> {
    let mut outcome = Err(anyhow!("the host has no address"));
    for candidate in address.to_socket_addrs()? {
        outcome = outcome.or_else(|_| Ok(TcpStream::connect_timeout(&candidate, timeout)?));
    }
    let socket = outcome?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(timeout))?;
    socket.set_write_timeout(Some(timeout))?;
    Ok(socket)
}
