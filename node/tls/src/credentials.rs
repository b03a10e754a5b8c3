//! One reading of the files that a set of TLS options names, and the configurations made from it.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;
use std::{fs, io};

use anyhow::{Context, anyhow, ensure};
use leveret_config::tls::{Demand, Options};
use rustls::client::Resumption;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, ServerName, UnixTime};
use rustls::server::NoServerSessionStorage;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use x509_cert::certificate::Raw;
use x509_cert::crl::CertificateList;
use x509_cert::der::{Decode, Encode};

use crate::certificate::{self, Fields};
use crate::verify::Trust;
use crate::{failure, pem};

#[derive(Clone, Debug)]
pub struct Expiry {
    /// `certfile` or `cacertfile`.
    pub key: &'static str,
    pub file: PathBuf,
    pub unix_seconds: u64,
}

pub struct Loaded {
    pub server: Arc<ServerConfig>,
    pub peers: Option<(Arc<ServerConfig>, Arc<ClientConfig>)>,
    pub expiries: Vec<Expiry>,
}

type Parsed = (CertificateDer<'static>, Fields);

/// `peer_host` is the host at which other nodes dial this one, if they do so with TLS.
pub fn load(options: &Options, peer_host: Option<&str>) -> anyhow::Result<Loaded> {
    let blame = |key: &str, path: &Path| format!("cannot use {} (`{}.{key}`)", path.display(), options.prefix);
    let (own_file, authority_file) = (&options.certificate_file, options.authority_file.as_ref());
    let own = certificates(own_file).with_context(|| blame("certfile", own_file))?;
    let (mut authorities, mut roots) = (Vec::new(), RootCertStore::empty());
    if let Some(file) = authority_file {
        authorities = certificates(file).with_context(|| blame("cacertfile", file))?;
        let added = authorities.iter().try_for_each(|(der, _)| roots.add(der.clone()));
        added.with_context(|| blame("cacertfile", file))?;
    }
    let mut expiries = Vec::new();
    for (key, file, parsed) in [("certfile", Some(own_file), &own), ("cacertfile", authority_file, &authorities)] {
        let ends = parsed.iter().map(|(_, fields)| fields.validity().not_after.to_unix_duration().as_secs());
        expiries.extend(ends.filter_map(|unix_seconds| Some(Expiry { key, file: file?.clone(), unix_seconds })));
    }

    let mut provider = crate::provider();
    let suite = |number: &u16| ring::ALL_CIPHER_SUITES.iter().find(|suite| u16::from(suite.suite()) == *number);
    provider.cipher_suites = options.cipher_suites.iter().filter_map(suite).copied().collect();
    let (key, file) = options.key_file.as_ref().map_or(("certfile", own_file), |file| ("keyfile", file));
    let identity = identity(options, file, &provider, own, &authorities).with_context(|| blame(key, file))?;
    let revocation_lists =
        revocation_lists(options).with_context(|| format!("cannot use `{}.crl_sources`", options.prefix))?;
    let trust = Trust { options, provider: provider.into(), roots: roots.into(), revocation_lists };

    let chain = identity.cert.clone();
    let identity = Arc::new(SingleCertAndKey::from(identity));
    let server = |demand| {
        let mut config = ServerConfig::builder_with_provider(trust.provider.clone())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(trust.of_clients(demand)?)
            .with_cert_resolver(identity.clone());
        config.ignore_client_order = options.honors_cipher_order;
        // A resumed session would outlive its certificate's expiry.
        (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
        anyhow::Ok(Arc::new(config))
    };
    let peers = peer_host.map(|host| {
        if let Err(problem) = try_as_peer(&trust, &chain, host) {
            tracing::warn!("other nodes will probably refuse {} as this node's: {problem:#}", own_file.display());
        }
        let mut client = ClientConfig::builder_with_provider(trust.provider.clone())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(trust.of_servers()?)
            .with_client_cert_resolver(identity.clone());
        client.resumption = Resumption::disabled();
        anyhow::Ok((server(Demand::Required)?, Arc::new(client)))
    });
    Ok(Loaded { server: server(options.client_certificate)?, peers: peers.transpose()?, expiries })
}

fn certificates(path: &Path) -> anyhow::Result<Vec<Parsed>> {
    let parse = |(der, number): (CertificateDer<'static>, usize)| {
        let fields = certificate::fields(&der).with_context(|| format!("certificate {number} in it is damaged"))?;
        Ok((der, fields))
    };
    pem::certificates(path)?.into_iter().zip(1..).map(parse).collect()
}

/// The key, its certificate, and the issuers of that in order, from either file.
fn identity(
    options: &Options,
    key_file: &Path,
    provider: &CryptoProvider,
    mut own: Vec<Parsed>,
    authorities: &[Parsed],
) -> anyhow::Result<CertifiedKey> {
    let key = provider.key_provider.load_private_key(pem::key(key_file, options.password.as_ref())?);
    let key =
        key.map_err(|_| anyhow!("the key is not RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519"))?;
    ensure!(
        provider.cipher_suites.iter().any(|suite| suite.usable_for_signature_algorithm(key.algorithm())),
        "none of `{}.ciphers` works with a key of its kind",
        options.prefix
    );
    let public = key.public_key().map(|public| public.to_vec());
    let position = own.iter().position(|(_, fields)| fields.subject_public_key_info().to_der().ok() == public);
    let mismatch = || format!("the key does not belong to the certificate in {}", options.certificate_file.display());
    let mut chain = vec![own.remove(position.with_context(mismatch)?)];
    let validity = chain[0].1.validity();
    if !(validity.not_before.to_system_time()..validity.not_after.to_system_time()).contains(&SystemTime::now()) {
        let (file, from, to) = (options.certificate_file.display(), validity.not_before, validity.not_after);
        tracing::warn!("the certificate in {file} is valid only from {from} to {to}");
    }
    let mut intermediates: Vec<_> = authorities.iter().filter(|(_, it)| it.subject() != it.issuer()).cloned().collect();
    while let Some(issuer) = chain.last().and_then(|(_, last)| {
        let is_issuer = |(_, fields): &mut Parsed| fields.subject() == last.issuer();
        own.extract_if(.., is_issuer).next().or_else(|| intermediates.extract_if(.., is_issuer).next())
    }) {
        chain.push(issuer);
    }
    Ok(CertifiedKey::new(chain.into_iter().chain(own).map(|(der, _)| der).collect(), key))
}

/// Nodes mostly trust the same authorities, so this node's verdict on itself foretells the others'.
fn try_as_peer(trust: &Trust, chain: &[CertificateDer], host: &str) -> anyhow::Result<()> {
    let ((own, others), now) = (chain.split_first().context("there is no certificate")?, UnixTime::now());
    let as_server = trust.of_servers()?.verify_server_cert(own, others, &ServerName::try_from(host)?, &[], now);
    let as_client = trust.of_clients(Demand::Required)?.verify_client_cert(own, others, now);
    as_server.and(as_client).map(drop).map_err(|error| anyhow!(failure::cause(&error)))
}

fn revocation_lists(options: &Options) -> anyhow::Result<Vec<CertificateRevocationListDer<'static>>> {
    let mut lists = Vec::new();
    for file in revocation_files(options)? {
        for der in pem::revocation_lists(&file).with_context(|| file.display().to_string())? {
            let list = CertificateList::<Raw>::from_der(&der);
            let list =
                list.with_context(|| format!("{} is not a revocation list of X.509 version 2", file.display()))?;
            lists.push((list.tbs_cert_list.this_update.to_unix_duration(), der));
        }
    }
    // rustls heeds only the first list of an issuer.
    lists.sort_by_key(|(issued, _)| Reverse(*issued));
    // With no list at all, rustls would check nothing.
    let needs_list = options.revocation.as_ref().is_some_and(|check| check.needs_list);
    ensure!(!lists.is_empty() || !needs_list, "no file there named *.crl, *.pem or *.r0 holds a revocation list");
    Ok(lists.into_iter().map(|(_, der)| der).collect())
}

pub fn revocation_files(options: &Options) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for folder in options.revocation.iter().flat_map(|check| &check.folders) {
        let named = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", folder.display()));
        for entry in fs::read_dir(folder).map_err(named)? {
            files.push(entry?.path());
        }
    }
    files.retain(|file| {
        let ending = file.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        ending == "crl" || ending == "pem" || ending.strip_prefix('r').is_some_and(|it| it.parse::<u32>().is_ok())
    });
    files.sort();
    Ok(files)
}
