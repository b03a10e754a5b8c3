//! Whether the node can have each port that its configuration names, or has it already.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use leveret_config::{Config, Listener};
use serde_json::Value;
use socket2::{Domain, Socket, Type};

use super::finding::Finding;
use crate::control::Client;
use crate::{admin, listeners};

const PATIENCE: Duration = Duration::from_secs(5);

struct Wanted {
    key: &'static str,
    /// `None` is every interface.
    interface: Option<IpAddr>,
    /// Any one of them will do.
    ports: RangeInclusive<u16>,
}

/// The node in the data directory.
enum Resident {
    Absent,
    /// It runs, but cannot say where it listens.
    Reticent,
    ListensOn(Vec<u16>),
}

pub fn examine(config: &Config, has_peers: bool, data_dir: &Path) -> Vec<Finding> {
    let (mut all, mut findings) = (Vec::new(), Vec::new());
    for (key, listeners) in [
        ("listeners.tcp", &config.listeners),
        ("listeners.ssl", &config.tls.listeners),
        ("stream.listeners.tcp", &config.stream.plain.listeners),
        ("stream.listeners.ssl", &config.stream.tls.listeners),
        ("standby.listeners.tcp", &config.standby.listeners),
    ] {
        for Listener { host, port } in listeners {
            match interfaces(host.as_deref()) {
                Ok(found) => all.extend(found.into_iter().map(|interface| Wanted::one(key, interface, *port))),
                Err(found) => findings.push(Finding::failure("port", found, format!("correct `{key}.*`, or DNS"))),
            }
        }
    }
    for (keys, plain, secure) in [
        (["management.tcp", "management.ssl"], &config.http.management, &config.tls.management),
        (["prometheus.tcp", "prometheus.ssl"], &config.http.prometheus, &config.tls.prometheus),
    ] {
        let endpoints = admin::endpoints(plain, secure.as_ref());
        all.extend(endpoints.map(|(it, tls)| Wanted::one(keys[usize::from(tls.is_some())], it.interface, it.port)));
    }
    if has_peers {
        let (interface, ports) = (config.cluster.interface, config.cluster.ports.clone());
        all.push(Wanted { key: "distribution.listener", interface, ports });
    }
    let resident = Resident::of(data_dir);
    findings.extend(all.iter().enumerate().map(|(index, wanted)| wanted.judge(&all[..index], &resident)));
    findings
}

fn interfaces(host: Option<&str>) -> Result<Vec<Option<IpAddr>>, String> {
    let Some(host) = host else { return Ok(vec![None]) };
    let addresses = (host, 0).to_socket_addrs().map_err(|error| format!("cannot resolve {host}: {error}"))?;
    let mut interfaces: Vec<_> = addresses.map(|address| Some(address.ip())).collect();
    interfaces.dedup();
    Ok(interfaces)
}

/// Without listening, so a node that starts at this moment still gets the port.
fn try_bind(address: SocketAddr) -> io::Result<()> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())
}

impl Wanted {
    fn one(key: &'static str, interface: Option<IpAddr>, port: u16) -> Self {
        Self { key, interface, ports: port..=port }
    }

    fn clashes_with(&self, other: &Self) -> bool {
        let covers = |one: &Self, other: &Self| match one.interface {
            Some(IpAddr::V4(ip)) if ip.is_unspecified() => other.interface.is_some_and(|ip| ip.is_ipv4()),
            Some(ip) => ip.is_unspecified() || other.interface == Some(ip),
            None => true,
        };
        let is_one_port = self.ports.len() == 1 && *self.ports.start() != 0;
        is_one_port && self.ports == other.ports && (covers(self, other) || covers(other, self))
    }

    fn judge(&self, earlier: &[Self], resident: &Resident) -> Finding {
        let (key, first, last) = (self.key, *self.ports.start(), *self.ports.end());
        let ports = if first == last { first.to_string() } else { format!("one of {first} to {last}") };
        let interface = self.interface.map_or("every interface".to_owned(), |ip| ip.to_string());
        let found = |state: &str| format!("{ports} on {interface}, for `{key}`, {state}");
        if let Some(other) = earlier.iter().find(|other| self.clashes_with(other)) {
            return Finding::failure("port", found(&format!("is also for `{}`", other.key)), "give each its own port");
        }
        let bind = |port| listeners::bind(self.interface, port, try_bind);
        let Err(error) = self.ports.clone().map(bind).find(Result::is_ok).unwrap_or_else(|| bind(first)) else {
            return Finding::ok("port", found("is free"));
        };
        let fix = match (error.kind(), resident) {
            (io::ErrorKind::AddrInUse, Resident::ListensOn(own)) if own.iter().any(|it| self.ports.contains(it)) => {
                return Finding::ok("port", found("is held by the running node"));
            }
            (io::ErrorKind::AddrInUse, Resident::Reticent) => {
                let found = found("is in use, probably by the node, which runs but is not ready");
                return Finding::warning("port", found, "run this again once the node is ready");
            }
            (io::ErrorKind::AddrInUse, _) => {
                format!("stop what `ss -ltnp sport = :{first}` shows, or change `{key}.*`")
            }
            (io::ErrorKind::PermissionDenied, _) => "use a port above 1023, or grant CAP_NET_BIND_SERVICE".to_owned(),
            _ => format!("name one of this machine's addresses in `{key}.*`"),
        };
        Finding::failure("port", found(&format!("cannot be had: {error}")), fix)
    }
}

impl Resident {
    fn of(data_dir: &Path) -> Self {
        let client = Client::new(data_dir.to_owned(), None, Some(PATIENCE));
        let Ok(about) = client.describe() else { return Self::Absent };
        let ports = || {
            let reply = client.call("GET", "/api/overview".to_owned(), String::new()).ok()?;
            let overview: Value = serde_json::from_str(&reply.body).ok()?;
            let own = overview["listeners"].as_array()?.iter().filter(|listener| listener["node"] == about.name);
            own.map(|listener| listener["port"].as_u64()?.try_into().ok()).collect::<Option<Vec<_>>>()
        };
        ports().filter(|ports| !ports.is_empty()).map_or(Self::Reticent, Self::ListensOn)
    }
}
