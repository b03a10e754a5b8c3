//! `name@host`, as the command line and the list of a cluster's nodes write it.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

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
