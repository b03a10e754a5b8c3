//! Outgoing connections.

use std::future::poll_fn;
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use socket2::{Domain, Type};

use super::net::Watched;
use super::resolver::resolve;
use super::ring::Direction;
use crate::seam::{self, Socket};

/// How long an address that does not answer may hold up the host's next one.
const ADDRESS_PATIENCE: Duration = Duration::from_millis(500);

pub async fn connect(host: String, port: u16) -> io::Result<Box<dyn Socket>> {
    let addresses = resolve(&host, port).await?;
    let (last, others) = addresses.split_last().ok_or_else(|| io::Error::other("the host has no address"))?;
    for address in others {
        if let Some(Ok(socket)) = seam::timeout_at(seam::now() + ADDRESS_PATIENCE, connect_to(*address)).await {
            return Ok(socket);
        }
    }
    connect_to(*last).await
}

async fn connect_to(address: SocketAddr) -> io::Result<Box<dyn Socket>> {
    let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    socket.set_tcp_nodelay(true)?;
    match socket.connect(&address.into()) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => return Err(error),
        _ => {}
    }
    let mut stream = Watched::new(TcpStream::from(socket));
    poll_fn(|cx| stream.poll_io(cx, Direction::Write, |stream| require_connected(stream).map(|()| ((), false))))
        .await?;
    // Like an accepted socket, it belongs to no shard until it is polled.
    stream.release();
    Ok(Box::new(stream))
}

fn require_connected(stream: &TcpStream) -> io::Result<()> {
    stream.take_error()?.map_or(Ok(()), Err)?;
    match stream.peer_addr() {
        Err(error) if error.kind() == io::ErrorKind::NotConnected => Err(io::ErrorKind::WouldBlock.into()),
        // Dialling a local port that nobody listens on can pick that very port to dial from.
        Ok(peer) if peer == stream.local_addr()? => Err(io::ErrorKind::ConnectionRefused.into()),
        connected => connected.map(drop),
    }
}
