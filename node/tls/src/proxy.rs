//! The header in which a proxy says whose connection it passes on. No byte beyond it is read.

use std::fmt::Display;
use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, SocketAddr};

use leveret_engine::seam::Socket;
use ppp::{v1, v2};

const V1_START: &[u8] = b"PROXY";
const V1_MAX_BYTES: usize = 107;
const V2_FIXED_BYTES: usize = 16;

/// The client's address and the one that it dialled. `None` if the proxy speaks for itself, or does not know them.
pub async fn read_header(socket: &mut dyn Socket) -> io::Result<Option<(SocketAddr, SocketAddr)>> {
    let mut header = Vec::new();
    read_more(socket, &mut header, V1_START.len()).await?;
    if header == V1_START {
        while !header.ends_with(b"\n") && header.len() < V1_MAX_BYTES {
            let surely_more = if header.ends_with(b"\r") { 1 } else { 2 };
            read_more(socket, &mut header, surely_more).await?;
        }
        // Whatever follows must be ignored, and the parser minds too many words.
        if header.starts_with(b"PROXY UNKNOWN ") && header.ends_with(b"\r\n") {
            return Ok(None);
        }
        return Ok(match v1::Header::try_from(&header[..]).map_err(invalid)?.addresses {
            v1::Addresses::Tcp4(it) => {
                ends(it.source_address, it.source_port, it.destination_address, it.destination_port)
            }
            v1::Addresses::Tcp6(it) => {
                ends(it.source_address, it.source_port, it.destination_address, it.destination_port)
            }
            v1::Addresses::Unknown => None,
        });
    }
    if !v2::PROTOCOL_PREFIX.starts_with(&header) {
        let problem = "the connection does not begin with a PROXY header, which `proxy_protocol = true` requires";
        return Err(io::Error::new(io::ErrorKind::InvalidData, problem));
    }
    read_more(socket, &mut header, V2_FIXED_BYTES - V1_START.len()).await?;
    if let Err(v2::ParseError::Partial(_, length)) = v2::Header::try_from(&header[..]) {
        read_more(socket, &mut header, length).await?;
    }
    let header = v2::Header::try_from(&header[..]).map_err(invalid)?;
    Ok(match header.addresses {
        _ if header.command == v2::Command::Local => None,
        v2::Addresses::IPv4(it) => ends(it.source_address, it.source_port, it.destination_address, it.destination_port),
        v2::Addresses::IPv6(it) => ends(it.source_address, it.source_port, it.destination_address, it.destination_port),
        v2::Addresses::Unix(_) | v2::Addresses::Unspecified => None,
    })
}

fn ends<A: Into<IpAddr>>(from: A, from_port: u16, to: A, to_port: u16) -> Option<(SocketAddr, SocketAddr)> {
    Some(((from.into().to_canonical(), from_port).into(), (to.into().to_canonical(), to_port).into()))
}

fn invalid(error: impl Display) -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        format!("the PROXY header is not valid: {error}").replace("\r\n", "CRLF"),
    )
}

async fn read_more(socket: &mut dyn Socket, header: &mut Vec<u8>, bytes: usize) -> io::Result<()> {
    let mut filled = header.len();
    header.resize(filled + bytes, 0);
    while filled < header.len() {
        match poll_fn(|cx| socket.poll_read(cx, &mut header[filled..])).await? {
            0 => return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the peer hung up within its PROXY header")),
            read => filled += read,
        }
    }
    Ok(())
}
