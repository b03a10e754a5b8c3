//! The stream protocol's listeners, and what its clients are told.

use crate::{Listener, TcpOptions};

#[derive(Clone, Debug, PartialEq)]
pub struct Stream {
    pub plain: Entrance,
    pub tls: Entrance,
    pub tcp: TcpOptions,
    /// Zero proposes no limit, and no heartbeats.
    pub frame_max: u32,
    pub heartbeat_seconds: u16,
    /// `None` goes by the memory limit.
    pub cache_bytes: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entrance {
    pub listeners: Vec<Listener>,
    /// `None` is the host in the node's name, and the port of the first listener.
    pub advertised_host: Option<String>,
    pub advertised_port: Option<u16>,
}

impl Default for Stream {
    fn default() -> Self {
        Self {
            plain: Entrance { listeners: vec![Listener { host: None, port: 5552 }], ..Entrance::default() },
            tls: Entrance::default(),
            tcp: TcpOptions::default(),
            frame_max: 1 << 20,
            heartbeat_seconds: 60,
            cache_bytes: None,
        }
    }
}
