//! TLS for shovels and federation links, from the options in an `amqps` URI.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, ensure};
use leveret_config::tls::Password;
use leveret_links::Tls;
use leveret_server::{Encrypt, LinkDoorway};
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::pki_types::{Der, ServerName, TrustAnchor};
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use crate::pem;
use crate::socket::TlsSocket;
use crate::verify::{self, Rigour};

/// Files are read again for each connection, so that renewed ones count, unless they were read this recently.
const FRESH_FOR: Duration = Duration::from_secs(1);
const MAX_WAITING: usize = 1 << 16;
const USUAL_DEPTH: u8 = 10;

type Done = Box<dyn FnOnce(Result<Encrypt, String>) + Send>;
type Request = (Tls, String, Done);

/// Its thread starts with the first link that needs it.
#[derive(Default)]
pub struct LinkDoor(Mutex<Option<mpsc::SyncSender<Request>>>);

impl LinkDoorway for LinkDoor {
    fn prepare(&self, tls: &Tls, host: &str, done: Done) {
        let mut reader = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let requests = reader.get_or_insert_with(|| {
            let (requests, inbox) = mpsc::sync_channel(MAX_WAITING);
            // Without it the inbox is dropped, which is reported below.
            let _ = thread::Builder::new().name("link-tls".to_owned()).spawn(move || serve(&inbox));
            requests
        });
        if let Err(mpsc::TrySendError::Full((.., done)) | mpsc::TrySendError::Disconnected((.., done))) =
            requests.try_send((tls.clone(), host.to_owned(), done))
        {
            done(Err("the files for TLS cannot be read at present".to_owned()));
        }
    }
}

fn serve(inbox: &mpsc::Receiver<Request>) {
    let mut recent: Vec<(Tls, Instant, Arc<ClientConfig>)> = Vec::new();
    for (tls, host, done) in inbox {
        recent.retain(|(_, read_at, _)| read_at.elapsed() < FRESH_FOR);
        let config = match recent.iter().find(|(same, ..)| *same == tls) {
            Some((.., config)) => Ok(config.clone()),
            None => load(&tls).inspect(|config| recent.push((tls.clone(), Instant::now(), config.clone()))),
        };
        done(
            config
                .and_then(|config| encrypt(config, tls.server_name.unwrap_or(host)))
                .map_err(|error| format!("{error:#}")),
        );
    }
}

fn encrypt(config: Arc<ClientConfig>, name: String) -> anyhow::Result<Encrypt> {
    let name = ServerName::try_from(name).context("no certificate can be for that host")?;
    Ok(Box::new(move |socket| {
        Box::pin(async move {
            let session = ClientConnection::new(config, name).map_err(io::Error::other)?;
            // The URI's `connection_timeout` limits it.
            Ok(Box::new(TlsSocket::handshake(socket, session.into(), Duration::MAX).await?) as _)
        })
    }))
}

fn from_file<T>(key: &str, file: &str, read: impl FnOnce(&Path) -> anyhow::Result<T>) -> anyhow::Result<T> {
    let read = || {
        // Reading a pipe could hold up every other link.
        ensure!(Path::new(file).metadata()?.is_file(), "it is not a file");
        read(Path::new(file))
    };
    read().with_context(|| format!("cannot use `{key}` {file:?}"))
}

fn load(tls: &Tls) -> anyhow::Result<Arc<ClientConfig>> {
    let mut roots = RootCertStore::empty();
    match &tls.authority_file {
        // The verifier's other checks are still needed, and it cannot be made without an authority.
        _ if tls.trusts_anyone => {
            let [subject, subject_public_key_info] = [(); 2].map(|()| Der::from_slice(&[]));
            roots.extend([TrustAnchor { subject, subject_public_key_info, name_constraints: None }]);
        }
        Some(file) => _ = roots.add_parsable_certificates(from_file("cacertfile", file, pem::certificates)?),
        None => _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
    }
    ensure!(!roots.is_empty(), "there is no usable authority to check the broker with; name one with `cacertfile`");
    let provider = Arc::new(crate::provider());
    let rigour = match (tls.trusts_anyone, tls.ignores_name) {
        (true, _) => Rigour::AnyCertificate,
        (_, true) => Rigour::AnyName,
        _ => Rigour::Full,
    };
    let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build()?;
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?.dangerous();
    let builder = builder.with_custom_certificate_verifier(verify::of_servers(
        verifier,
        tls.depth.unwrap_or(USUAL_DEPTH),
        rigour,
    ));
    let mut config = match &tls.certificate_file {
        None => builder.with_no_client_auth(),
        Some(file) => {
            let (chain, password) =
                (from_file("certfile", file, pem::certificates)?, tls.key_password.clone().map(Password));
            let key =
                from_file("keyfile", tls.key_file.as_ref().unwrap_or(file), |path| pem::key(path, password.as_ref()))?;
            builder.with_client_auth_cert(chain, key).context("`keyfile` does not go with `certfile`")?
        }
    };
    (config.enable_sni, config.resumption) = (!tls.ignores_name, Resumption::disabled());
    Ok(Arc::new(config))
}
