//! Public keys, from PEM files and from key sets. A key checks only the algorithms of its own kind.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use ring::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey, VerificationAlgorithm};
use serde_json::Value;
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::asn1::UintRef;
use x509_cert::spki::{ObjectIdentifier, SubjectPublicKeyInfoOwned};

use crate::jwt::{self, Jwt};
use crate::pem;

const RSA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.1");
const ED25519: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.101.112");
const P256: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.10045.3.1.7");
const P384: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.132.0.34");

pub struct Key {
    pub id: String,
    /// The only one that its owner uses it with.
    algorithm: Option<String>,
    material: Material,
}

enum Material {
    Rsa(RsaPublicKeyComponents<Vec<u8>>),
    P256(Vec<u8>),
    P384(Vec<u8>),
    Ed25519(Vec<u8>),
}

impl Key {
    pub fn from_file(id: &str, path: &Path) -> anyhow::Result<Self> {
        let material = pem::sections(path)?.into_iter().find_map(|(label, der)| match label.as_str() {
            "PUBLIC KEY" => Some(SubjectPublicKeyInfoOwned::from_der(&der).ok().map(|key| Material::of(&key))),
            "CERTIFICATE" => Some(
                Certificate::from_der(&der).ok().map(|it| Material::of(it.tbs_certificate().subject_public_key_info())),
            ),
            "RSA PUBLIC KEY" => Some(Some(Material::of_pkcs1(&der))),
            _ => None,
        });
        let material = material.context("it holds no public key or certificate in PEM form")?;
        Ok(Self { id: id.to_owned(), algorithm: None, material: material.context("the key is damaged")?? })
    }

    /// `None` for one that is not for signatures, or of another kind, as a key set may well hold.
    pub fn from_jwk(jwk: &Value, default_id: &str) -> Option<Self> {
        let text = |name: &str| jwk[name].as_str();
        let bytes = |name| jwt::decode(text(name)?);
        let point = || Some([vec![4], bytes("x")?, bytes("y")?].concat());
        let material = match (text("use").unwrap_or("sig"), text("kty")?, text("crv")) {
            ("sig", "RSA", _) => Material::rsa(&bytes("n")?, &bytes("e")?).ok()?,
            ("sig", "EC", Some("P-256")) => Material::P256(point()?),
            ("sig", "EC", Some("P-384")) => Material::P384(point()?),
            ("sig", "OKP", Some("Ed25519")) => Material::Ed25519(bytes("x")?),
            _ => return None,
        };
        Some(Self { id: text("kid").unwrap_or(default_id).into(), algorithm: text("alg").map(Into::into), material })
    }

    pub fn has_signed(&self, jwt: &Jwt) -> bool {
        if self.algorithm.as_ref().is_some_and(|only| *only != jwt.algorithm) {
            return false;
        }
        let with = |algorithm: &'static dyn VerificationAlgorithm, key: &[u8]| {
            UnparsedPublicKey::new(algorithm, key).verify(jwt.signed, &jwt.signature).is_ok()
        };
        match (&self.material, jwt.algorithm.as_str()) {
            (Material::Rsa(key), algorithm) => {
                let parameters = match algorithm {
                    "RS256" => &signature::RSA_PKCS1_2048_8192_SHA256,
                    "RS384" => &signature::RSA_PKCS1_2048_8192_SHA384,
                    "RS512" => &signature::RSA_PKCS1_2048_8192_SHA512,
                    "PS256" => &signature::RSA_PSS_2048_8192_SHA256,
                    "PS384" => &signature::RSA_PSS_2048_8192_SHA384,
                    "PS512" => &signature::RSA_PSS_2048_8192_SHA512,
                    _ => return false,
                };
                key.verify(parameters, jwt.signed, &jwt.signature).is_ok()
            }
            (Material::P256(point), "ES256") => with(&signature::ECDSA_P256_SHA256_FIXED, point),
            (Material::P384(point), "ES384") => with(&signature::ECDSA_P384_SHA384_FIXED, point),
            (Material::Ed25519(key), "EdDSA") => with(&signature::ED25519, key),
            _ => false,
        }
    }
}

impl Material {
    fn of(key: &SubjectPublicKeyInfoOwned) -> anyhow::Result<Self> {
        let bytes = key.subject_public_key.raw_bytes().to_vec();
        let curve = key.algorithm.parameters.as_ref().and_then(|parameters| parameters.decode_as().ok());
        match curve.unwrap_or(key.algorithm.oid) {
            RSA => Self::of_pkcs1(&bytes),
            P256 => Ok(Self::P256(bytes)),
            P384 => Ok(Self::P384(bytes)),
            ED25519 => Ok(Self::Ed25519(bytes)),
            _ => bail!("the key must be RSA, P-256, P-384 or Ed25519"),
        }
    }

    fn of_pkcs1(der: &[u8]) -> anyhow::Result<Self> {
        let numbers = Vec::<UintRef>::from_der(der).unwrap_or_default();
        let [modulus, exponent] = &numbers[..] else { bail!("the key is damaged") };
        Self::rsa(modulus.as_bytes(), exponent.as_bytes())
    }

    /// Some providers leave a sign byte in front.
    fn rsa(modulus: &[u8], exponent: &[u8]) -> anyhow::Result<Self> {
        let [n, e]: [Vec<_>; 2] =
            [modulus, exponent].map(|it| it.iter().copied().skip_while(|&byte| byte == 0).collect());
        ensure!((256..=1024).contains(&n.len()), "an RSA key must have 2048 to 8192 bits");
        Ok(Self::Rsa(RsaPublicKeyComponents { n, e }))
    }
}
