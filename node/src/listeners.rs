//! The sockets that the node listens on, for clients, peers and standbys.

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;

use anyhow::Context;
use leveret_config::tls::Tls;
use leveret_config::{Cluster, Config, Listener, NodeName};
use leveret_engine::seam;
use leveret_engine::uring::{self, SocketOptions};
use leveret_server::ClientListener;
use leveret_tls::{ClientDoor, Credentials};

pub type Bound = (Box<dyn seam::Listener>, SocketAddr);

/// `tcp_listen_options` are for clients. Peers wait on small messages, and all dial at once after an outage.
const PEER_OPTIONS: SocketOptions = SocketOptions {
    backlog: 1024,
    nodelay: true,
    keepalive: false,
    send_buffer_bytes: None,
    receive_buffer_bytes: None,
};

#[derive(Clone)]
pub struct Listening {
    pub address: SocketAddr,
    pub credentials: Option<Credentials>,
    is_for_streams: bool,
}

impl Listening {
    pub fn new(address: SocketAddr, credentials: Option<Credentials>) -> Self {
        Self { address, credentials, is_for_streams: false }
    }

    /// Of a listener for clients, as RabbitMQ names it.
    pub fn protocol(&self) -> &'static str {
        [["amqp", "amqp/ssl"], ["stream", "stream/ssl"]][usize::from(self.is_for_streams)]
            [usize::from(self.credentials.is_some())]
    }

    pub fn announce(&self) {
        let protocol = if self.is_for_streams { "streams" } else { "AMQP 0-9-1" };
        announce(self.address, &format!("{}{protocol}", if self.credentials.is_some() { "TLS with " } else { "" }));
    }
}

/// Those of `ssl_options.*`, which serve clients and peers alike.
pub fn credentials(tls: &Tls, name: &NodeName) -> anyhow::Result<Option<Credentials>> {
    let peer_host = (tls.between_nodes || tls.between_sites).then(|| name.host().to_owned());
    tls.options.as_ref().map(|options| Credentials::watch_as_peer(options, peer_host)).transpose()
}

pub fn for_clients(
    config: &Config,
    credentials: Option<&Credentials>,
) -> anyhow::Result<Vec<(ClientListener, Listening)>> {
    // Stream clients go to each node by its advertised address, so no proxy's header is expected of them.
    let unproxied = Tls { proxy_protocol: false, ..config.tls.clone() };
    let mut listeners = Vec::new();
    for (configured, credentials, is_for_streams) in [
        (&config.stream.tls.listeners, credentials, true),
        (&config.stream.plain.listeners, None, true),
        (&config.tls.listeners, credentials, false),
        (&config.listeners, None, false),
    ] {
        let (tcp, tls) = if is_for_streams { (config.stream.tcp, &unproxied) } else { (config.tcp, &config.tls) };
        let leveret_config::TcpOptions { backlog, nodelay, keepalive, send_buffer_bytes, receive_buffer_bytes } = tcp;
        let options = SocketOptions { backlog, nodelay, keepalive, send_buffer_bytes, receive_buffer_bytes };
        let doorway = ClientDoor::new(tls, credentials.cloned()).map(|door| Arc::new(door) as _);
        for configured in configured {
            for (listener, address) in at_each_address(configured, options)? {
                let listening = Listening { address, credentials: credentials.cloned(), is_for_streams };
                listeners.push((ClientListener { listener, doorway: doorway.clone(), is_for_streams }, listening));
            }
        }
    }
    Ok(listeners)
}

/// Without TLS, and with.
pub fn advertised_for_streams(config: &Config, name: &NodeName, all: &[Listening]) -> [Option<(String, u16)>; 2] {
    [(&config.stream.plain, false), (&config.stream.tls, true)].map(|(entrance, has_tls)| {
        let first = all.iter().find(|it| it.is_for_streams && it.credentials.is_some() == has_tls)?;
        let host = entrance.advertised_host.clone().unwrap_or_else(|| name.host().to_owned());
        Some((host, entrance.advertised_port.unwrap_or(first.address.port())))
    })
}

fn at_each_address(Listener { host, port }: &Listener, options: SocketOptions) -> anyhow::Result<Vec<Bound>> {
    let Some(host) = host else {
        let everywhere = bind(None, *port, |address| uring::listen(address, options));
        return Ok(vec![everywhere.with_context(|| format!("cannot listen on port {port}"))?]);
    };
    let mut addresses: Vec<_> =
        (host.as_str(), *port).to_socket_addrs().with_context(|| format!("cannot resolve {host}"))?.collect();
    addresses.dedup();
    let listen = |address| uring::listen(address, options).with_context(|| format!("cannot listen on {address}"));
    addresses.into_iter().map(listen).collect()
}

pub fn for_standbys(configured: &[Listener]) -> anyhow::Result<Vec<Bound>> {
    let each = configured.iter().map(|listener| at_each_address(listener, PEER_OPTIONS));
    Ok(each.collect::<anyhow::Result<Vec<_>>>()?.into_iter().flatten().collect())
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
pub fn bind<T>(interface: Option<IpAddr>, port: u16, listen: impl Fn(SocketAddr) -> io::Result<T>) -> io::Result<T> {
    match listen((interface.unwrap_or(Ipv6Addr::UNSPECIFIED.into()), port).into()) {
        // The machine has no IPv6.
        Err(error) if interface.is_none() && error.kind() != io::ErrorKind::AddrInUse => {
            listen((Ipv4Addr::UNSPECIFIED, port).into())
        }
        outcome => outcome,
    }
}
