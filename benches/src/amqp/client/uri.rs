//! `amqp://user:password@host:port/vhost`. No error or `Debug` output here may quote the text it was given.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::transport::Trust;

/// A URI not yet parsed, because clap would print one that it rejects, password and all.
#[derive(Clone)]
pub struct UriText(String);

impl From<String> for UriText {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for UriText {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("(hidden)")
    }
}

pub struct Uri {
    pub user: String,
    pub password: String,
    /// `host:port`, with an IPv6 host in brackets.
    pub address: String,
    pub vhost: String,
    /// Only for `amqps`.
    pub trust: Option<Trust>,
}

impl UriText {
    /// With the scheme `rabbitmq-stream`, whose port is 5552 unless it says.
    pub fn parse_for_streams(&self) -> Result<Uri> {
        let rest = self.0.strip_prefix("rabbitmq-stream://").context("it must begin with rabbitmq-stream://")?;
        let uri = Self(format!("amqp://{rest}")).parse()?;
        let authority = rest.split('/').next().unwrap_or_default();
        match uri.address.rsplit_once(':') {
            Some((host, "5672")) if !authority.ends_with(":5672") => Ok(Uri { address: format!("{host}:5552"), ..uri }),
            _ => Ok(uri),
        }
    }

    /// For a client without TLS.
    pub fn parse(&self) -> Result<Uri> {
        self.parse_with(|_| bail!("amqps (TLS) is not supported; use the broker's amqp:// port"))
    }

    /// Also takes `amqps`, for a broker that the authorities in the file, or else the system's, vouch for.
    pub fn parse_trusting(&self, ca_file: Option<&Path>) -> Result<Uri> {
        self.parse_with(|host| Trust::new(host, ca_file))
    }

    fn parse_with(&self, trust: impl FnOnce(&str) -> Result<Trust>) -> Result<Uri> {
        let uri = leveret_links::Uri::parse(&self.0).map_err(|why| anyhow!(why))?;
        ensure!(!self.0.contains('?'), "a query is not supported");
        let (host, port) = uri.address.context("it names no host")?;
        let trust = uri.tls.map(|_| trust(&host)).transpose()?;
        let address = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        let password = uri.password.unwrap_or_else(|| if uri.user.is_some() { "" } else { "guest" }.to_owned());
        let [user, vhost] =
            [(uri.user, "guest"), (uri.vhost, "/")].map(|(given, usual)| given.unwrap_or_else(|| usual.to_owned()));
        Ok(Uri { user, password, address, vhost, trust })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<[String; 4]> {
        UriText(text.to_owned()).parse().map(|uri| [uri.user, uri.password, uri.address, uri.vhost])
    }

    #[test]
    fn every_part_is_percent_decoded() {
        assert_eq!(parse("amqp://a%40b:p%2F:w@[::1]:5673/x%2Fy").unwrap(), ["a@b", "p/:w", "[::1]:5673", "x/y"]);
    }

    #[test]
    fn missing_parts_take_the_usual_defaults() {
        for text in ["amqp://broker", "amqp://broker/", "AMQP://broker/%2f"] {
            assert_eq!(parse(text).unwrap(), ["guest", "guest", "broker:5672", "/"]);
        }
    }

    #[test]
    fn a_stream_uri_has_a_usual_port_of_its_own() {
        let address = |text: &str| UriText(text.to_owned()).parse_for_streams().map(|uri| uri.address).ok();
        assert_eq!(address("rabbitmq-stream://u:p@broker/v").unwrap(), "broker:5552");
        assert_eq!(address("rabbitmq-stream://broker:5672").unwrap(), "broker:5672");
        assert_eq!(address("amqp://broker"), None);
    }

    #[test]
    fn tls_is_refused_by_name() {
        assert!(parse("amqps://broker").unwrap_err().to_string().contains("TLS"));
    }

    #[test]
    fn no_error_shows_the_password() {
        for text in [
            "amqps://u:secret@h",
            "http://u:secret@h",
            "u:secret@h",
            "amqp://u:secret@h:99999",
            "amqp://u:secret@",
            "amqp://u:secret",
            "amqp://u:1/secret@h",
            "amqp://u:1?secret@h",
            "amqp://u:1#secret@h",
            "amqp://u:secret%ff@h",
            "amqp://u:a secret@h",
        ] {
            let shown = format!("{:?} {:?}", parse(text).unwrap_err(), UriText(text.to_owned()));
            assert!(!shown.contains("secret"), "{shown}");
        }
    }
}
