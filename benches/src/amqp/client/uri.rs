//! `amqp://user:password@host:port/vhost`. No error or `Debug` output here may quote the text it was given.

use std::fmt;

use anyhow::{Context, Result, anyhow, bail, ensure};
use fluent_uri::pct_enc::{EStr, Encoder, encoder::Path};

const FORM: &str = "expected amqp://user:password@host:port/vhost, with reserved characters percent-encoded";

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
}

impl UriText {
    pub fn parse(&self) -> Result<Uri> {
        let uri = fluent_uri::Uri::parse(self.0.as_str()).map_err(|_| anyhow!(FORM))?;
        match uri.scheme().as_str().to_ascii_lowercase().as_str() {
            "amqp" => {}
            "amqps" => bail!("amqps (TLS) is not supported; use the broker's amqp:// port"),
            _ => bail!(FORM),
        }
        ensure!(!uri.has_query() && !uri.has_fragment(), "`?` and `#` are not supported; {FORM}");
        let authority = uri.authority().filter(|authority| !authority.host().is_empty()).context(FORM)?;
        let port = authority.port_to_u16().ok().context(FORM)?.unwrap_or(5672);

        // A bare `/` in a password ends the host early and leaves the rest of the password in the path.
        let path = uri.path().as_str().strip_prefix('/').unwrap_or_default();
        ensure!(!path.contains(['@', '/']), FORM);
        // To the letter, a lone `/` names the empty vhost; most clients, and people, mean the default.
        let vhost = if path.is_empty() { "/".to_owned() } else { decode(EStr::<Path>::new(path).context(FORM)?)? };
        ensure!(vhost.len() <= 255, "a vhost's name cannot exceed 255 bytes");

        let (user, password) = match authority.userinfo().map(|info| (info, info.split_once(':'))) {
            None => ("guest".to_owned(), "guest".to_owned()),
            Some((user, None)) => (decode(user)?, String::new()),
            Some((_, Some((user, password)))) => (decode(user)?, decode(password)?),
        };
        Ok(Uri { user, password, address: format!("{}:{port}", authority.host()), vhost })
    }
}

fn decode<E: Encoder>(part: &EStr<E>) -> Result<String> {
    Ok(part.decode().to_string().ok().context("a percent-encoded part is not UTF-8")?.into_owned())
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
