//! A socket, with or without TLS, that behaves the same whether or not it blocks.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustls::client::Resumption;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use crate::dial::dial;

/// By itself rustls reads 4 KiB at a time.
const CIPHERTEXT_BYTES: usize = 128 << 10;

/// Whom to expect at the other end, and on whose word.
pub struct Trust {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
}

impl Trust {
    /// Without a file, the system's authorities are trusted.
    pub fn new(host: &str, ca_file: Option<&Path>) -> Result<Self> {
        let authorities = match ca_file {
            Some(file) => CertificateDer::pem_file_iter(file)
                .and_then(Iterator::collect)
                .with_context(|| format!("cannot read {}", file.display()))?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities);
        ensure!(!roots.is_empty(), "there is no authority to trust; give a PEM file of certificates as --ca-file");
        #[expect(deprecated, reason = "ring has no post-quantum key exchange")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let mut config = config.with_root_certificates(roots).with_no_client_auth();
        // Each connection stands for a client of its own.
        config.resumption = Resumption::disabled();
        Ok(Self { config: config.into(), name: host.to_owned().try_into().context("its host is no name for TLS")? })
    }
}

pub struct Transport {
    socket: BufReader<TcpStream>,
    tls: Option<Box<ClientConnection>>,
    /// Encrypted, but not all on the socket yet. They count as written only then, so nothing ever needs a flush.
    sealed_bytes: usize,
}

impl Transport {
    /// Blocks, for up to `timeout` at each step.
    pub fn connect(address: &str, trust: Option<&Trust>, timeout: Duration) -> Result<Self> {
        let mut socket = dial(address, timeout)?;
        let tls = trust.map(|trust| shake_hands(&mut socket, trust).context("in the TLS handshake")).transpose()?;
        let socket = BufReader::with_capacity(if tls.is_some() { CIPHERTEXT_BYTES } else { 0 }, socket);
        Ok(Self { socket, tls, sealed_bytes: 0 })
    }

    pub fn socket(&self) -> &TcpStream {
        self.socket.get_ref()
    }

    /// Whether a read that does not fill its buffer shows that the socket is empty.
    pub fn empties_on_short_read(&self) -> bool {
        self.tls.is_none()
    }

    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.socket.get_mut().read(buffer) };
        let mut filled = 0;
        loop {
            match tls.reader().read(&mut buffer[filled..]) {
                Ok(bytes @ 1..) if filled + bytes < buffer.len() => filled += bytes,
                Ok(bytes) => return Ok(filled + bytes),
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                Err(_) if filled > 0 && self.socket.buffer().is_empty() => return Ok(filled),
                Err(_) => {
                    if tls.read_tls(&mut self.socket)? == 0 {
                        return Ok(filled);
                    }
                    tls.process_new_packets().map_err(io::Error::other)?;
                }
            }
        }
    }

    /// After an error, the next call must begin with the same bytes.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.socket.get_mut().write(bytes) };
        if self.sealed_bytes == 0 {
            self.sealed_bytes = tls.writer().write(bytes)?;
        }
        while tls.wants_write() {
            tls.write_tls(self.socket.get_mut())?;
        }
        Ok(std::mem::take(&mut self.sealed_bytes))
    }
}

fn shake_hands(socket: &mut TcpStream, trust: &Trust) -> Result<Box<ClientConnection>> {
    let mut tls = Box::new(ClientConnection::new(trust.config.clone(), trust.name.clone())?);
    tls.set_buffer_limit(Some(CIPHERTEXT_BYTES));
    tls.complete_io(socket)?;
    ensure!(!tls.is_handshaking(), "the broker did not answer in time");
    Ok(tls)
}
