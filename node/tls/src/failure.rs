//! Why TLS failed, in words that an operator can act on.

use std::io;

use rustls::{AlertDescription as Alert, CertificateError as Certificate, Error, InvalidMessage};

pub const NOT_TLS: &str = "the peer does not speak TLS";

pub fn explain(error: &Error) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("TLS failed: {}", cause(error)))
}

pub fn cause(error: &Error) -> String {
    let cause = match error {
        Error::InvalidMessage(InvalidMessage::InvalidContentType) => NOT_TLS,
        Error::NoCertificatesPresented => "the peer sent no certificate, and one is required",
        Error::InvalidCertificate(Certificate::UnknownIssuer | Certificate::BadSignature) => {
            "the certificate does not lead to one in `cacertfile` within `depth` steps"
        }
        // Without the present time, which would make each attempt's complaint a new one.
        Error::InvalidCertificate(Certificate::ExpiredContext { .. }) => "the certificate has expired",
        Error::InvalidCertificate(Certificate::NotValidYetContext { .. }) => "the certificate is not valid yet",
        Error::InvalidCertificate(Certificate::ExpiredRevocationListContext { .. }) => {
            "the revocation list of the certificate's issuer is past its next update"
        }
        Error::InvalidCertificate(Certificate::Revoked) => "the certificate has been revoked",
        Error::InvalidCertificate(Certificate::UnknownRevocationStatus) => {
            "`crl_sources` has no revocation list from the certificate's issuer"
        }
        // rustls has no names of its own for these two.
        Error::InvalidCertificate(Certificate::Other(other)) => match format!("{:?}", other.0).as_str() {
            "UnsupportedCertVersion" => "the certificate is of X.509 version 1; issue it with extensions, as version 3",
            "CaUsedAsEndEntity" => "the certificate is an authority's; issue one with `basicConstraints = CA:FALSE`",
            _ => return error.to_string(),
        },
        Error::AlertReceived(
            alert @ (Alert::UnknownCA
            | Alert::BadCertificate
            | Alert::CertificateExpired
            | Alert::CertificateRevoked
            | Alert::CertificateUnknown
            | Alert::UnsupportedCertificate),
        ) => return format!("the peer does not accept this node's certificate ({alert:?})"),
        Error::PeerIncompatible(why) => return format!("no version, cipher suite or signature suits both ({why:?})"),
        // It may quote the names in a certificate.
        _ => return error.to_string().replace(char::is_control, "?"),
    };
    cause.to_owned()
}
