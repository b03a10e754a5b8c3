//! The authorities that both brokers' certificates are checked with, over HTTP and AMQP alike.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Clone)]
pub struct Trust {
    pub file: Option<PathBuf>,
    pub for_http: TlsConfig,
    pub for_amqp: Arc<ClientConfig>,
}

impl Trust {
    pub fn load(file: Option<&Path>) -> anyhow::Result<Self> {
        let authorities = match file {
            Some(file) => read(file).with_context(|| format!("--ca-file {}", file.display()))?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        #[expect(deprecated, reason = "ring has no post-quantum key exchange")]
        let provider: Arc<CryptoProvider> = Arc::new(rustls::crypto::ring::default_provider());
        let for_http = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(provider.clone())
            .root_certs(RootCerts::from(authorities.iter().map(|der| Certificate::from_der(der).to_owned())));
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities);
        let for_amqp = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let for_amqp = Arc::new(for_amqp.with_root_certificates(roots).with_no_client_auth());
        Ok(Self { file: file.map(std::path::absolute).transpose()?, for_http: for_http.build(), for_amqp })
    }
}

fn read(file: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let mut text = String::new();
    File::open(file)?.take(MAX_FILE_BYTES).read_to_string(&mut text)?;
    let sections = CertificateDer::pem_slice_iter(text.trim_start_matches('\u{feff}').as_bytes());
    let certificates: Vec<_> =
        sections.collect::<Result<_, _>>().map_err(|_| anyhow!("a section between BEGIN and END is damaged"))?;
    ensure!(!certificates.is_empty(), "it holds no certificate in PEM form");
    Ok(certificates)
}
