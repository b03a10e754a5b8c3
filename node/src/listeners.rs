//! The sockets that the node listens on, for clients and for peers.

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};

use anyhow::Context;
use leveret_config::{Cluster, Config, Listener};
use leveret_engine::seam;
use leveret_engine::uring::{self, SocketOptions};

pub type Bound = (Box<dyn seam::Listener>, SocketAddr);

/// `tcp_listen_options` are for clients. Peers wait on small messages, and all dial at once after an outage.
const PEER_OPTIONS: SocketOptions = SocketOptions {
    backlog: 1024,
    nodelay: true,
    keepalive: false,
    send_buffer_bytes: None,
    receive_buffer_bytes: None,
};

pub fn for_clients(config: &Config) -> anyhow::Result<Vec<Bound>> {
    let leveret_config::TcpOptions { backlog, nodelay, keepalive, send_buffer_bytes, receive_buffer_bytes } =
        config.tcp;
    let options = SocketOptions { backlog, nodelay, keepalive, send_buffer_bytes, receive_buffer_bytes };
    let mut listeners = Vec::new();
    for Listener { host, port } in &config.listeners {
        let Some(host) = host else {
            let everywhere = bind(None, *port, |address| uring::listen(address, options));
            listeners.push(everywhere.with_context(|| format!("cannot listen on port {port}"))?);
            continue;
        };
        let mut addresses: Vec<_> =
            (host.as_str(), *port).to_socket_addrs().with_context(|| format!("cannot resolve {host}"))?.collect();
        addresses.dedup();
        for address in addresses {
            listeners.push(uring::listen(address, options).with_context(|| format!("cannot listen on {address}"))?);
        }
    }
    Ok(listeners)
}

/// On the first free port of the range.
pub fn for_peers(Cluster { interface, ports, .. }: &Cluster) -> anyhow::Result<Bound> {
    // `uring::listen` waits seconds for a busy port, which is right only once no other is left.
    let is_free = |port: &u16| bind(*interface, *port, TcpListener::bind).is_ok();
    let (first, last) = (*ports.start(), *ports.end());
    let port = if first == last { first } else { ports.clone().find(is_free).unwrap_or(first) };
    bind(*interface, port, |address| uring::listen(address, PEER_OPTIONS)).with_context(|| {
        let ports = if first == last { format!("port {first}") } else { format!("any port from {first} to {last}") };
        let of = interface.map(|interface| format!(" of {interface}")).unwrap_or_default();
        format!("cannot listen for peers on {ports}{of}, as `distribution.listener.*` asks")
    })
}

pub fn announce(address: SocketAddr, purpose: &str) {
    // A closed stdout is no reason to stop a broker.
    let _ = writeln!(io::stdout(), "Leveret is listening on {address} for {purpose}");
}

/// No `interface` is every interface.
fn bind<T>(interface: Option<IpAddr>, port: u16, listen: impl Fn(SocketAddr) -> io::Result<T>) -> io::Result<T> {
    match listen((interface.unwrap_or(Ipv6Addr::UNSPECIFIED.into()), port).into()) {
        // The machine has no IPv6.
        Err(error) if interface.is_none() && error.kind() != io::ErrorKind::AddrInUse => {
            listen((Ipv4Addr::UNSPECIFIED, port).into())
        }
        outcome => outcome,
    }
}
