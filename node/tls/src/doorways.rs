//! What clients and peers pass through before their protocols begin.

use std::io;
use std::time::Duration;

use leveret_config::tls::{LoginFrom, Tls};
use leveret_engine::seam::{Pending, Socket};
use leveret_protocols::{Arrival, TlsDetails};
use leveret_server::{Doorway, PeerDoorway};
use rustls::pki_types::ServerName;
use rustls::{ClientConnection, Connection, ProtocolVersion, ServerConnection};

use crate::socket::TlsSocket;
use crate::{Credentials, certificate, failure, proxy};

#[derive(Clone)]
pub struct ClientDoor {
    is_behind_proxy: bool,
    credentials: Option<Credentials>,
    patience: Duration,
    login_from: LoginFrom,
}

impl ClientDoor {
    /// `None` if there is nothing to pass through.
    pub fn new(config: &Tls, credentials: Option<Credentials>) -> Option<Self> {
        let Tls { proxy_protocol: is_behind_proxy, handshake_timeout: patience, login_from, .. } = *config;
        (is_behind_proxy || credentials.is_some()).then_some(Self {
            is_behind_proxy,
            credentials,
            patience,
            login_from,
        })
    }
}

impl Doorway for ClientDoor {
    fn admit(&self, mut socket: Box<dyn Socket>, mut arrival: Arrival) -> Pending<'static, (Box<dyn Socket>, Arrival)> {
        let Self { is_behind_proxy, credentials, patience, login_from } = self.clone();
        Box::pin(async move {
            if is_behind_proxy && let Some(ends) = proxy::read_header(&mut *socket).await? {
                (arrival.peer, arrival.local) = ends;
            }
            if let Some(credentials) = credentials {
                let session = ServerConnection::new(credentials.server_config()).map_err(io::Error::other)?;
                let encrypted = TlsSocket::handshake(socket, session.into(), patience).await?;
                arrival.tls = Some(Box::new(details(&encrypted.session, login_from)));
                socket = Box::new(encrypted);
            }
            Ok((socket, arrival))
        })
    }
}

fn details(session: &Connection, login_from: LoginFrom) -> TlsDetails {
    // TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384, or TLS13_AES_256_GCM_SHA384.
    let suite = session.negotiated_cipher_suite().and_then(|suite| suite.suite().as_str()).unwrap_or_default();
    let suite = suite.split_once('_').unwrap_or_default().1.to_ascii_lowercase();
    let (key_exchange, rest) = suite.split_once("_with_").unwrap_or(("any", &suite));
    let (cipher, _) = rest.rsplit_once('_').unwrap_or_default();
    let is_older = session.protocol_version() == Some(ProtocolVersion::TLSv1_2);
    let presented = session.peer_certificates().and_then(<[_]>::first);
    TlsDetails {
        protocol: if is_older { "tlsv1.2" } else { "tlsv1.3" }.to_owned(),
        key_exchange: key_exchange.to_owned(),
        cipher: cipher.to_owned(),
        hash: "aead".to_owned(),
        certificate: presented.and_then(|der| certificate::describe(der, login_from)),
    }
}

/// Each side verifies the other's certificate, and the one that dials also that it is for the host dialled.
pub struct PeerDoor {
    pub credentials: Credentials,
    pub patience: Duration,
}

impl PeerDoor {
    fn open(&self, socket: Box<dyn Socket>, session: io::Result<Connection>) -> Pending<'static, Box<dyn Socket>> {
        let patience = self.patience;
        Box::pin(async move {
            match TlsSocket::handshake(socket, session?, patience).await {
                Ok(encrypted) => Ok(Box::new(encrypted) as _),
                Err(error) if error.to_string().ends_with(failure::NOT_TLS) => {
                    Err(io::Error::new(error.kind(), format!("{error}; `cluster_tls` must be the same on all nodes")))
                }
                Err(error) => Err(error),
            }
        })
    }
}

impl PeerDoorway for PeerDoor {
    fn accepted(&self, socket: Box<dyn Socket>) -> Pending<'static, Box<dyn Socket>> {
        let session = self.credentials.for_peers().map(|(config, _)| ServerConnection::new(config));
        self.open(socket, session.and_then(|session| session.map(Into::into).map_err(io::Error::other)))
    }

    fn dialled(&self, socket: Box<dyn Socket>, host: &str) -> Pending<'static, Box<dyn Socket>> {
        let session = self.credentials.for_peers().and_then(|(_, config)| {
            let unfit = |_| io::Error::new(io::ErrorKind::InvalidData, format!("no certificate can name {host:?}"));
            let name = ServerName::try_from(host.to_owned()).map_err(unfit)?;
            ClientConnection::new(config, name).map(Into::into).map_err(io::Error::other)
        });
        self.open(socket, session)
    }
}
