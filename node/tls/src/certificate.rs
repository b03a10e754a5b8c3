//! What a certificate says of its holder, spelt as RabbitMQ spells it, since users are named after it.

use std::net::IpAddr;

use leveret_config::tls::{LoginFrom, NameKind};
use leveret_protocols::ClientCertificate;
use x509_cert::certificate::{CertificateInner, Raw, TbsCertificateInner};
use x509_cert::der::{self, Any, Decode, Tag, Tagged};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::name::Name;

pub type Fields = TbsCertificateInner<Raw>;

const COMMON_NAME: &str = "2.5.4.3";
/// Any other attribute goes by its number.
const LABELS: [(&str, &str); 16] = [
    (COMMON_NAME, "CN"),
    ("2.5.4.4", "SN"),
    ("2.5.4.5", "SERIALNUMBER"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("2.5.4.12", "TITLE"),
    ("2.5.4.42", "GIVENNAME"),
    ("2.5.4.43", "INITIALS"),
    ("2.5.4.44", "GENERATIONQUALIFIER"),
    ("2.5.4.65", "PSEUDONYM"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
    ("1.2.840.113549.1.9.1", "EMAILADDRESS"),
];

pub fn fields(der: &[u8]) -> der::Result<Fields> {
    Ok(CertificateInner::<Raw>::from_der(der)?.tbs_certificate().clone())
}

pub fn describe(der: &[u8], login_from: LoginFrom) -> Option<ClientCertificate> {
    let fields = fields(der).ok()?;
    let (subject, validity) = (distinguished_name(fields.subject()), fields.validity());
    let user = match login_from {
        LoginFrom::DistinguishedName => Some(subject.clone()),
        LoginFrom::CommonName => {
            let names = fields.subject().iter().filter(|attribute| attribute.oid.to_string() == COMMON_NAME);
            let names: Vec<_> = names.map(|attribute| utf8(&attribute.value)).collect();
            String::from_utf8(names.join(&b',')).ok()
        }
        LoginFrom::AlternativeName { kind, index } => alternative_name(&fields, kind, index),
    };
    Some(ClientCertificate {
        subject,
        issuer: distinguished_name(fields.issuer()),
        validity: format!("{} - {}", validity.not_before, validity.not_after),
        user: user.filter(|user| !user.is_empty()),
    })
}

/// As in RFC 4514, and all in printable ASCII.
pub fn distinguished_name(name: &Name) -> String {
    let mut parts = Vec::new();
    for part in name.iter_rdn() {
        let attributes = part.iter().map(|attribute| {
            let number = attribute.oid.to_string();
            let label = LABELS.iter().find(|(known, _)| *known == number).map_or(&*number, |(_, label)| label);
            format!("{label}={}", escaped(&utf8(&attribute.value)))
        });
        parts.insert(0, attributes.collect::<Vec<_>>().join("+"));
    }
    parts.join(",")
}

fn escaped(value: &[u8]) -> String {
    let spell = |(position, &byte): (usize, &u8)| match (byte, position) {
        (b'"' | b'+' | b',' | b';' | b'<' | b'>' | b'\\', _) | (b' ' | b'#', 0) => format!("\\{}", char::from(byte)),
        (b' ', _) if position + 1 == value.len() => "\\ ".to_owned(),
        (b' '..b'~', _) => char::from(byte).to_string(),
        _ => format!("\\{byte:02X}"),
    };
    value.iter().enumerate().map(spell).collect()
}

fn utf8(string: &Any) -> Vec<u8> {
    let bytes = string.value();
    match string.tag() {
        Tag::TeletexString => bytes.iter().map(|&latin| char::from(latin)).collect::<String>().into(),
        Tag::BmpString => {
            let units: Vec<_> = bytes.as_chunks().0.iter().map(|&unit| u16::from_be_bytes(unit)).collect();
            String::from_utf16_lossy(&units).into()
        }
        _ => bytes.to_vec(),
    }
}

fn alternative_name(fields: &Fields, kind: NameKind, index: usize) -> Option<String> {
    let (_, SubjectAltName(names)) = fields.get_extension().ok()??;
    let mut of_kind = names.iter().filter_map(|name| match (name, kind) {
        (GeneralName::DnsName(text), NameKind::Dns)
        | (GeneralName::Rfc822Name(text), NameKind::Email)
        | (GeneralName::UniformResourceIdentifier(text), NameKind::Uri) => Some(Some(text.to_string())),
        (GeneralName::IpAddress(bytes), NameKind::Ip) => {
            let v4 = <[u8; 4]>::try_from(bytes.as_bytes()).map(IpAddr::from);
            Some(v4.or(<[u8; 16]>::try_from(bytes.as_bytes()).map(IpAddr::from)).ok().map(|ip| ip.to_string()))
        }
        (GeneralName::OtherName(other), NameKind::Other) => Some(String::from_utf8(utf8(&other.value)).ok()),
        _ => None,
    });
    of_kind.nth(index)?
}
