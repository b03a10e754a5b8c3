//! TLS for the requests that a node or a command makes over HTTPS.

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use leveret_config::discovery::WebService;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use crate::pem;

fn certificates(file: &Path) -> anyhow::Result<Vec<Certificate<'static>>> {
    let all = pem::certificates(file).with_context(|| format!("cannot use {}", file.display()))?;
    Ok(all.iter().map(|der| Certificate::from_der(der).to_owned()).collect())
}

/// Reads the files. The service's URL is not looked at.
pub fn client_config(service: &WebService) -> anyhow::Result<TlsConfig> {
    let authorities = match &service.authority_file {
        Some(file) => certificates(file)?,
        None => rustls_native_certs::load_native_certs()
            .certs
            .iter()
            .map(|der| Certificate::from_der(der).to_owned())
            .collect(),
    };
    let identity = service.certificate_file.as_ref().map(|file| {
        let key_file = service.key_file.as_ref().unwrap_or(file);
        let key = std::fs::read(key_file).map_err(Into::into).and_then(|pem| PrivateKey::from_pem(&pem));
        let key = key.with_context(|| format!("cannot use {}", key_file.display()))?;
        anyhow::Ok(ClientCert::new_with_certs(&certificates(file)?, key))
    });
    #[expect(deprecated, reason = "ring has no post-quantum key exchange")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config =
        TlsConfig::builder().unversioned_rustls_crypto_provider(provider).root_certs(RootCerts::from(authorities));
    Ok(config.client_cert(identity.transpose()?).disable_verification(service.trusts_anyone).build())
}
