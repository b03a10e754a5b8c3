//! The authorities that both brokers' certificates are checked with, over HTTP and AMQP alike.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use leveret_tls::web;
use rustls::{ClientConfig, RootCertStore};
use ureq::tls::TlsConfig;

#[derive(Clone)]
pub struct Trust {
    pub file: Option<PathBuf>,
    pub for_http: TlsConfig,
    pub for_amqp: Arc<ClientConfig>,
}

impl Trust {
    pub fn load(file: Option<&Path>) -> anyhow::Result<Self> {
        let authorities = web::authorities(file).context("--ca-file")?;
        let for_http = web::trusting(&authorities).build();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities);
        let for_amqp = ClientConfig::builder_with_provider(leveret_tls::provider().into())
            .with_safe_default_protocol_versions()?;
        let for_amqp = Arc::new(for_amqp.with_root_certificates(roots).with_no_client_auth());
        Ok(Self { file: file.map(std::path::absolute).transpose()?, for_http, for_amqp })
    }
}
