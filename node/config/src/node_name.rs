//! `name@host`, as the command line and the list of a cluster's nodes write it.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use crate::DEFAULT_PEER_PORT;

/// So that a name fits an AMQP short string.
const MAX_BYTES: usize = 255;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NodeName {
    name: String,
    host: String,
}

impl NodeName {
    /// An IP address without brackets, or a name to resolve.
    pub fn host(&self) -> &str {
        &self.host
    }
}

/// The error says what is allowed, and completes the sentence "it must be ...".
impl FromStr for NodeName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, written_host) = text.split_once('@').ok_or("NAME@HOST")?;
        if text.len() > MAX_BYTES {
            return Err("NAME@HOST, in at most 255 bytes");
        }
        if !is_word(name) {
            return Err("NAME@HOST, with a NAME of letters, digits, `-`, `_` and `.`");
        }
        let host = host(written_host).ok_or("NAME@HOST, with a host name or an IP address as HOST")?;
        Ok(Self { name: name.into(), host })
    }
}

impl fmt::Display for NodeName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}@{}", self.name, self.host)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedNode {
    pub name: NodeName,
    /// If it is left out, others try [`DEFAULT_PEER_PORT`].
    pub port: Option<u16>,
}

impl FromStr for ListedNode {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // All of a bare IPv6 address is the host, so a port after one needs brackets.
        let whole = text.parse().map(|name| Self { name, port: None });
        let (Err(_), Some((name, port))) = (&whole, text.rsplit_once(':')) else { return whole };
        let port = port.parse().ok().filter(|&port| port != 0 && (name.ends_with(']') || !name.contains(':')));
        let port =
            port.ok_or("NAME@HOST, alone or with a port from 1 to 65535: a@db1, a@db1:25672 or a@[::1]:25672")?;
        Ok(Self { name: name.parse()?, port: Some(port) })
    }
}

/// The host and the port in `[NAME@]HOST[:PORT]`, as an operator names a node to join.
pub fn peer_address(text: &str) -> Result<(String, u16), &'static str> {
    let node = if text.contains('@') { text.parse() } else { format!("any@{text}").parse() };
    let ListedNode { name, port } = node.map_err(|_| "expected the likes of db1, db1:25672, a@db1 or [::1]:25672")?;
    Ok((name.host, port.unwrap_or(DEFAULT_PEER_PORT)))
}

/// Names are compared as text, so an IPv6 address gets one spelling.
fn host(text: &str) -> Option<String> {
    if let Some(bracketed) = text.strip_prefix('[') {
        return Some(bracketed.strip_suffix(']')?.parse::<Ipv6Addr>().ok()?.to_string());
    }
    if let Ok(address) = text.parse::<IpAddr>() {
        return Some(address.to_string());
    }
    // Digits alone are a name, as a container's may be. With dots they are a mistyped address.
    let is_mistyped = text.contains('.') && !text.contains(char::is_alphabetic);
    (is_word(text) && !is_mistyped).then(|| text.into())
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}
