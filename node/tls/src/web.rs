//! TLS for the requests that a node or a command makes over HTTPS.

use std::path::Path;

use anyhow::Context;
use leveret_config::discovery::WebService;
use rustls::pki_types::CertificateDer;
use ureq::tls::{Certificate, ClientCert, PrivateKey, TlsConfig, TlsConfigBuilder};

use crate::pem;

/// Those in the file, or else the system's.
pub fn authorities(file: Option<&Path>) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    match file {
        Some(file) => pem::certificates(file).with_context(|| file.display().to_string()),
        None => Ok(rustls_native_certs::load_native_certs().certs),
    }
}

fn converted(certificates: &[CertificateDer<'_>]) -> Vec<Certificate<'static>> {
    certificates.iter().map(|der| Certificate::from_der(der).to_owned()).collect()
}

pub fn trusting(authorities: &[CertificateDer<'_>]) -> TlsConfigBuilder {
    TlsConfig::builder()
        .unversioned_rustls_crypto_provider(crate::provider().into())
        .root_certs(converted(authorities).into())
}

/// Reads the files. The service's URL is not looked at.
pub fn client_config(service: &WebService) -> anyhow::Result<TlsConfig> {
    let identity = service.certificate_file.as_ref().map(|file| {
        let key_file = service.key_file.as_ref().unwrap_or(file);
        let key = pem::as_text(key_file).and_then(|pem| Ok(PrivateKey::from_pem(pem.as_bytes())?));
        let key = key.with_context(|| key_file.display().to_string())?;
        let chain = pem::certificates(file).with_context(|| file.display().to_string())?;
        anyhow::Ok(ClientCert::new_with_certs(&converted(&chain), key))
    });
    let config = trusting(&authorities(service.authority_file.as_deref())?);
    Ok(config.client_cert(identity.transpose()?).disable_verification(service.trusts_anyone).build())
}
