//! Whose certificates are believed: rustls's own verifiers, under a limit on the length of a chain.

use std::sync::Arc;

use anyhow::Context;
use leveret_config::tls::{Demand, Options};
use rustls::CertificateError::{NotValidForName, NotValidForNameContext};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme};

pub struct Trust<'a> {
    pub options: &'a Options,
    pub provider: Arc<CryptoProvider>,
    pub roots: Arc<RootCertStore>,
    pub revocation_lists: Vec<CertificateRevocationListDer<'static>>,
}

/// The two builders share these methods, but no trait.
macro_rules! build {
    ($builder:expr, $trust:expr) => {{
        let mut builder = $builder.with_crls($trust.revocation_lists.clone());
        if let Some(check) = &$trust.options.revocation {
            builder = if check.checks_intermediates { builder } else { builder.only_check_end_entity_revocation() };
            builder = match check.needs_list {
                true => builder.enforce_revocation_expiration(),
                false => builder.allow_unknown_revocation_status(),
            };
        }
        builder.build().with_context(|| format!("cannot use a list in `{}.crl_sources`", $trust.options.prefix))
    }};
}

impl Trust<'_> {
    pub fn of_clients(&self, demand: Demand) -> anyhow::Result<Arc<dyn ClientCertVerifier>> {
        let builder = WebPkiClientVerifier::builder_with_provider(self.roots.clone(), self.provider.clone());
        let builder = match demand {
            Demand::NotAsked => return Ok(WebPkiClientVerifier::no_client_auth()),
            Demand::Optional => builder.allow_unauthenticated(),
            Demand::Required => builder,
        };
        Ok(Arc::new(Shallow { inner: build!(builder, self)?, depth: self.options.depth, rigour: Rigour::Full }))
    }

    pub fn of_servers(&self) -> anyhow::Result<Arc<dyn ServerCertVerifier>> {
        let builder = WebPkiServerVerifier::builder_with_provider(self.roots.clone(), self.provider.clone());
        let inner: Arc<dyn ServerCertVerifier> = build!(builder, self)?;
        Ok(of_servers(inner, self.options.depth, Rigour::Full))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rigour {
    Full,
    /// Whichever host the certificate is for.
    AnyName,
    /// The server must only hold the key of the certificate that it shows.
    AnyCertificate,
}

pub fn of_servers(inner: Arc<dyn ServerCertVerifier>, depth: u8, rigour: Rigour) -> Arc<dyn ServerCertVerifier> {
    Arc::new(Shallow { inner, depth, rigour })
}

/// Shows `inner` only the first intermediates. Counting them would not do, since many peers send the root as well.
#[derive(Debug)]
struct Shallow<V: ?Sized> {
    inner: Arc<V>,
    depth: u8,
    rigour: Rigour,
}

type Der<'a> = CertificateDer<'a>;
type Signed = Result<HandshakeSignatureValid, Error>;

impl<V: ?Sized> Shallow<V> {
    fn within_depth<'a>(&self, intermediates: &'a [Der<'a>]) -> &'a [Der<'a>] {
        intermediates.get(..self.depth.into()).unwrap_or(intermediates)
    }
}

impl ClientCertVerifier for Shallow<dyn ClientCertVerifier> {
    fn verify_client_cert(&self, own: &Der, others: &[Der], now: UnixTime) -> Result<ClientCertVerified, Error> {
        self.inner.verify_client_cert(own, self.within_depth(others), now)
    }

    fn client_auth_mandatory(&self) -> bool {
        self.inner.client_auth_mandatory()
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.inner.root_hint_subjects()
    }

    fn verify_tls12_signature(&self, message: &[u8], signer: &Der, signature: &DigitallySignedStruct) -> Signed {
        self.inner.verify_tls12_signature(message, signer, signature)
    }

    fn verify_tls13_signature(&self, message: &[u8], signer: &Der, signature: &DigitallySignedStruct) -> Signed {
        self.inner.verify_tls13_signature(message, signer, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.inner.supported_verify_schemes()
    }
}

impl ServerCertVerifier for Shallow<dyn ServerCertVerifier> {
    fn verify_server_cert(
        &self,
        own: &Der,
        others: &[Der],
        name: &ServerName,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        // The name is checked last, once the chain is known to be good.
        match (self.inner.verify_server_cert(own, self.within_depth(others), name, ocsp_response, now), self.rigour) {
            (Err(Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })), Rigour::AnyName)
            | (_, Rigour::AnyCertificate) => Ok(ServerCertVerified::assertion()),
            (verdict, _) => verdict,
        }
    }

    fn verify_tls12_signature(&self, message: &[u8], signer: &Der, signature: &DigitallySignedStruct) -> Signed {
        self.inner.verify_tls12_signature(message, signer, signature)
    }

    fn verify_tls13_signature(&self, message: &[u8], signer: &Der, signature: &DigitallySignedStruct) -> Signed {
        self.inner.verify_tls13_signature(message, signer, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.inner.supported_verify_schemes()
    }
}
