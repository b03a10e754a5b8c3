//! Keeping up with files that change while the node runs.

use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{fs, io, thread};

use leveret_config::tls::Options;
use rustls::{ClientConfig, ServerConfig};

use crate::credentials::{Expiry, Loaded, load, revocation_files};

const LOOK_INTERVAL: Duration = Duration::from_millis(250);

/// The last good reading of some options' files. Ask it anew for each connection.
#[derive(Clone)]
pub struct Credentials(Arc<Mutex<Arc<Loaded>>>);

impl Credentials {
    pub fn watch(options: &Options) -> anyhow::Result<Self> {
        Self::watch_as_peer(options, None)
    }

    /// `peer_host` is the host at which other nodes dial this one, if they do so with TLS.
    pub fn watch_as_peer(options: &Options, peer_host: Option<String>) -> anyhow::Result<Self> {
        let mut tried = stamps(options);
        let credentials = Self(Arc::new(Mutex::new(Arc::new(load(options, peer_host.as_deref())?))));
        let (shared, options, mut seen) = (credentials.clone(), options.clone(), tried.clone());
        thread::Builder::new().name("certificates".to_owned()).spawn(move || {
            loop {
                thread::sleep(LOOK_INTERVAL);
                // A renewal writes several files, so they must first lie still.
                if std::mem::replace(&mut seen, stamps(&options)) == seen && seen != tried {
                    tried = seen.clone();
                    shared.renew(&options, peer_host.as_deref());
                }
            }
        })?;
        Ok(credentials)
    }

    pub fn server_config(&self) -> Arc<ServerConfig> {
        self.current().server.clone()
    }

    pub fn expiries(&self) -> Vec<Expiry> {
        self.current().expiries.clone()
    }

    pub(crate) fn for_peers(&self) -> io::Result<(Arc<ServerConfig>, Arc<ClientConfig>)> {
        self.current().peers.clone().ok_or_else(|| io::Error::other("the certificates were not read for peers"))
    }

    fn current(&self) -> Arc<Loaded> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn renew(&self, options: &Options, peer_host: Option<&str>) {
        match load(options, peer_host) {
            Ok(loaded) => {
                *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Arc::new(loaded);
                tracing::info!("read the files of `{}.*` again; new connections use them", options.prefix);
            }
            Err(error) => tracing::warn!("{error:#}; the last good certificates stay in use"),
        }
    }
}

/// Changes when a file is written, replaced or given other permissions, and when a link to it is turned elsewhere.
fn stamps(options: &Options) -> Vec<Option<(u64, u64, i64, i64)>> {
    let lists = revocation_files(options).unwrap_or_default();
    let files = [&options.certificate_file].into_iter().chain(&options.key_file).chain(&options.authority_file);
    let stamp = |file: fs::Metadata| (file.ino(), file.len(), file.ctime(), file.ctime_nsec());
    files.chain(&lists).map(|file| fs::metadata(file).ok().map(stamp)).collect()
}
