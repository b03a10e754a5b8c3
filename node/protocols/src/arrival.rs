//! What is known of a client before it has said anything.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Arrival {
    /// Behind a proxy, these two are what its header says.
    pub peer: SocketAddr,
    pub local: SocketAddr,
    pub tls: Option<Box<TlsDetails>>,
    /// The name of a connection that a link has made inside the node, with no socket.
    pub direct: Option<String>,
    /// It has come to a listener of the stream protocol.
    pub is_for_streams: bool,
}

/// In the words that RabbitMQ's listings use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TlsDetails {
    pub protocol: String,
    pub key_exchange: String,
    pub cipher: String,
    pub hash: String,
    /// Only one that was verified.
    pub certificate: Option<ClientCertificate>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClientCertificate {
    pub subject: String,
    pub issuer: String,
    pub validity: String,
    /// Who EXTERNAL logs in as. `None` if the certificate lacks the field that is configured for that.
    pub user: Option<String>,
}

impl Arrival {
    pub fn plain(peer: SocketAddr, local: SocketAddr) -> Self {
        Self { peer, local, tls: None, direct: None, is_for_streams: false }
    }

    /// The connection's name in listings and events.
    pub fn name(&self) -> String {
        self.direct.clone().unwrap_or_else(|| format!("{} -> {}", self.peer, self.local))
    }
}
