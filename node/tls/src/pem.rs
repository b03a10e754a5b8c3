//! Certificates, keys and revocation lists in files. No message quotes what a file holds.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use leveret_config::tls::Password;
use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::pki_types::pem::{Error, PemObject};
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer, PrivatePkcs8KeyDer};

const MAX_FILE_BYTES: usize = 16 << 20;
const CONVERT: &str = "`openssl pkcs8 -topk8 -v2 aes256 -in OLD -out NEW` converts it";

pub fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let certificates = sections(&as_text(path)?)?;
    ensure!(!certificates.is_empty(), "it holds no certificate in PEM form (ASCII text with BEGIN CERTIFICATE)");
    Ok(certificates)
}

/// Authorities publish these in DER as often as in PEM.
pub fn revocation_lists(path: &Path) -> anyhow::Result<Vec<CertificateRevocationListDer<'static>>> {
    let bytes = read(path)?;
    let text = text(&bytes);
    if text.contains("-----BEGIN") { sections(&text) } else { Ok(vec![bytes.into()]) }
}

pub fn key(path: &Path, password: Option<&Password>) -> anyhow::Result<PrivateKeyDer<'static>> {
    let text = as_text(path)?;
    ensure!(!text.contains("Proc-Type: 4,ENCRYPTED"), "the key is encrypted in OpenSSL's old way; {CONVERT}");
    // The PEM reader would skip a section with the longer label.
    let relabelled = text.replace("ENCRYPTED PRIVATE KEY-----", "PRIVATE KEY-----");
    let key = sections::<PrivateKeyDer>(&relabelled)?.into_iter().next();
    let key = key.context("it holds no private key in PEM form (ASCII text with BEGIN PRIVATE KEY)")?;
    if relabelled == text {
        return Ok(key);
    }
    let Password(password) = password.context("the key is encrypted, and no `password` is set")?;
    let encrypted = EncryptedPrivateKeyInfoRef::try_from(key.secret_der())
        .map_err(|_| anyhow!("the key is encrypted in a way that Leveret lacks; {CONVERT}"))?;
    let Ok(decrypted) = encrypted.decrypt(password) else {
        bail!("`password` does not decrypt the key; if it is right, the encryption is too old, and {CONVERT}");
    };
    Ok(PrivatePkcs8KeyDer::from(decrypted.as_bytes().to_vec()).into())
}

pub fn as_text(path: &Path) -> anyhow::Result<String> {
    Ok(text(&read(path)?))
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_FILE_BYTES, "it is larger than {} MiB", MAX_FILE_BYTES >> 20);
    Ok(bytes)
}

/// Without the marks and indents that editors add, and with a line break where `cat` joined two files without one.
fn text(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes).replace('\u{feff}', "").replace("----------", "-----\n-----");
    text.split(['\r', '\n']).flat_map(|line| [line.trim(), "\n"]).collect()
}

fn sections<T: PemObject>(text: &str) -> anyhow::Result<Vec<T>> {
    T::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>().map_err(|error| match error {
        Error::MissingSectionEnd { .. } => anyhow!("it is cut short: a BEGIN line has no END line"),
        _ => anyhow!("a section between BEGIN and END is damaged"),
    })
}
