//! `amqp://user:password@host:port/vhost?key=value`, with the query keys of RabbitMQ's own client.

use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Duration;

use fluent_uri::pct_enc::{EStr, Encoder};
use leveret_protocols::Mechanism;

use crate::LinkId;

const FORM: &str = "expected amqp://user:password@host:port/vhost, with reserved characters percent-encoded";
const MAX_BYTES: usize = 16 << 10;
const MAX_VHOST_BYTES: usize = 255;

#[derive(Clone, PartialEq, Eq)]
pub struct Uri {
    /// Host and port. None stands for this cluster.
    pub address: Option<(String, u16)>,
    pub user: Option<String>,
    pub password: Option<String>,
    pub vhost: Option<String>,
    pub amqp_1_0: Option<Amqp10>,
    pub tls: Option<Tls>,
    pub mechanisms: Vec<Mechanism>,
    pub heartbeat_seconds: u16,
    pub frame_max: u32,
    pub channel_max: u16,
    pub connection_timeout: Duration,
    /// The keys of its query that mean nothing. RabbitMQ passes over them, so they draw only a warning.
    pub ignored: Vec<String>,
    /// Without the credentials and the query.
    pub public: String,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Amqp10 {
    /// What the `open` frame names, if that is neither the host nor a vhost.
    pub hostname: Option<String>,
    pub skips_sasl: bool,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Tls {
    /// Without it, the system's authorities are trusted.
    pub authority_file: Option<String>,
    pub certificate_file: Option<String>,
    pub key_file: Option<String>,
    pub key_password: Option<String>,
    pub trusts_anyone: bool,
    /// What the certificate must be for, in place of the host.
    pub server_name: Option<String>,
    pub ignores_name: bool,
    pub depth: Option<u8>,
}

impl fmt::Debug for Uri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.public)
    }
}

fn decode<E: Encoder>(part: &EStr<E>) -> Result<String, String> {
    part.decode().to_string().map(Into::into).map_err(|_| "a percent-encoded part is not UTF-8".to_owned())
}

fn number<T: FromStr>(key: &str, text: &str) -> Result<T, String> {
    text.parse().map_err(|_| format!("`{key}` in its query must be a whole number within its range"))
}

impl Uri {
    pub fn local(vhost: Option<String>) -> Self {
        Self {
            address: None,
            user: None,
            password: None,
            vhost,
            amqp_1_0: None,
            tls: None,
            mechanisms: Vec::new(),
            heartbeat_seconds: 10,
            frame_max: 0,
            channel_max: 0,
            connection_timeout: Duration::from_secs(10),
            ignored: Vec::new(),
            public: "amqp://".to_owned(),
        }
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        Self::parse_for(text, false)
    }

    pub fn parse_for(text: &str, is_amqp_1_0: bool) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("it is longer than {MAX_BYTES} bytes"));
        }
        let parsed = fluent_uri::Iri::parse(text.trim()).map_err(|_| FORM)?;
        let (scheme, path) = (parsed.scheme().as_str().to_ascii_lowercase(), parsed.path());
        let authority = parsed.authority().filter(|_| ["amqp", "amqps"].contains(&&*scheme)).ok_or(FORM)?;
        let (host, port) = (authority.host(), authority.port_to_u16().map_err(|_| FORM)?);
        // A bare `/`, `?` or `#` in a password ends the host early, and the rest of the password would be shown.
        let may_be_cut =
            authority.as_str().contains(':') && text.matches('@').count() > authority.has_userinfo().into();
        if may_be_cut || parsed.has_fragment() || path.as_str().matches('/').count() > 1 || port == Some(0) {
            return Err(FORM.to_owned());
        }
        // To the letter, a lone `/` names the empty vhost, which cannot exist.
        let vhost = Some(decode(path.split_once('/').map_or(path, |(_, name)| name))?).filter(|name| !name.is_empty());
        if vhost.as_ref().is_some_and(|name| name.len() > MAX_VHOST_BYTES) {
            return Err(format!("a vhost's name cannot exceed {MAX_VHOST_BYTES} bytes"));
        }
        let shown_port = port.map(|port| format!(":{port}")).unwrap_or_default();
        let mut uri = Self { public: format!("{scheme}://{host}{shown_port}{path}"), ..Self::local(vhost) };
        if let Some(credentials) = authority.userinfo().filter(|it| !it.is_empty()) {
            let (user, password) =
                credentials.split_once(':').map_or((credentials, None), |(user, rest)| (user, Some(rest)));
            (uri.user, uri.password) = (Some(decode(user)?), password.map(decode).transpose()?);
        }
        uri.amqp_1_0 = is_amqp_1_0.then(Amqp10::default);
        uri.tls = (scheme == "amqps").then(Tls::default);
        if !host.is_empty() {
            let usual_port = if uri.tls.is_some() { 5671 } else { 5672 };
            uri.address = Some((host.trim_matches(['[', ']']).to_owned(), port.unwrap_or(usual_port)));
        } else if port.is_some() || uri.tls.is_some() {
            return Err("a port or amqps needs a host".to_owned());
        }
        for pair in parsed.query().into_iter().flat_map(|query| query.split('&')).filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').ok_or("its query must be made of key=value")?;
            uri.take_option(key.as_str(), decode(value)?)?;
        }
        uri.check_for_amqp_1_0()?;
        if is_amqp_1_0 && uri.password.is_some() && !uri.sends_password() {
            uri.ignored.push("password".to_owned());
        }
        if uri.mechanisms.is_empty() && is_amqp_1_0 && uri.user.is_none() {
            uri.mechanisms = vec![Mechanism::Anonymous];
        } else if uri.mechanisms.is_empty() {
            uri.mechanisms = vec![Mechanism::Plain, Mechanism::AmqPlain];
        }
        match &uri.tls {
            Some(Tls { certificate_file: None, key_file: Some(_), .. }) => Err("`keyfile` needs `certfile`".to_owned()),
            _ => Ok(uri),
        }
    }

    fn sends_password(&self) -> bool {
        self.amqp_1_0.as_ref().is_none_or(|own| !own.skips_sasl)
            && self.mechanisms.iter().all(|mechanism| *mechanism == Mechanism::Plain)
    }

    fn check_for_amqp_1_0(&self) -> Result<(), String> {
        let Some(own) = &self.amqp_1_0 else { return Ok(()) };
        let why = if own.hostname.is_some() && self.vhost.is_some() {
            "a vhost and another `hostname` exclude each other"
        } else if self.mechanisms.len() + usize::from(own.skips_sasl) > 1 {
            "AMQP 1.0 takes one `sasl` or `auth_mechanism`"
        } else if self.mechanisms.contains(&Mechanism::AmqPlain) {
            "amqplain is only for AMQP 0-9-1"
        } else {
            return Ok(());
        };
        Err(why.to_owned())
    }

    /// Its user and its vhost, in this cluster.
    pub(crate) fn made_local(self) -> Self {
        let path = self.public.splitn(4, '/').nth(3).map(|vhost| format!("/{vhost}")).unwrap_or_default();
        Self { address: None, tls: None, public: format!("amqp://{path}"), ..self }
    }

    /// As in RabbitMQ, unless it names one, an upstream's is the one that it is defined in, and a shovel's is `/`.
    pub fn vhost_from<'a>(&'a self, defined_in: &'a str, is_shovel: bool) -> &'a str {
        self.vhost.as_deref().unwrap_or(if is_shovel { "/" } else { defined_in })
    }

    pub fn vhost_for<'a>(&'a self, link: &'a LinkId) -> &'a str {
        self.vhost_from(&link.vhost, link.kind.is_shovel())
    }

    fn take_option(&mut self, key: &str, value: String) -> Result<(), String> {
        match (key, &*value, &mut self.amqp_1_0) {
            ("sasl", "none", Some(own)) => own.skips_sasl = true,
            ("sasl", "anon", Some(_)) => self.mechanisms.push(Mechanism::Anonymous),
            ("sasl", "external", Some(_)) => self.mechanisms.push(Mechanism::External),
            ("sasl", "plain", Some(_)) => self.mechanisms.push(Mechanism::Plain),
            ("sasl", _, Some(_)) => return Err("`sasl` must be plain, anon, external or none".to_owned()),
            ("hostname", _, Some(_)) if value.len() > MAX_VHOST_BYTES => {
                return Err("`hostname` is too long".to_owned());
            }
            ("hostname", name, Some(own)) => match name.strip_prefix("vhost:") {
                Some(vhost) => self.vhost = Some(vhost.to_owned()),
                None => own.hostname = Some(value),
            },
            ("idle_time_out", _, Some(_)) => {
                self.heartbeat_seconds = number::<u32>(key, &value)?.div_ceil(1000).try_into().unwrap_or(u16::MAX);
            }
            ("max_frame_size", _, Some(_)) => self.frame_max = number(key, &value)?,
            ("channel_max", _, Some(_)) => self.ignored.push(key.to_owned()),
            _ => self.take_common_option(key, value)?,
        }
        Ok(())
    }

    fn take_common_option(&mut self, key: &str, value: String) -> Result<(), String> {
        match key {
            "heartbeat" => self.heartbeat_seconds = number(key, &value)?,
            "frame_max" => self.frame_max = number(key, &value)?,
            "channel_max" => self.channel_max = number(key, &value)?,
            "connection_timeout" => {
                self.connection_timeout = Duration::from_millis(number::<NonZeroU32>(key, &value)?.get().into())
            }
            "auth_mechanism" => {
                let all = [Mechanism::Plain, Mechanism::AmqPlain, Mechanism::Anonymous, Mechanism::External];
                let named = all.into_iter().find(|mechanism| mechanism.name().eq_ignore_ascii_case(&value));
                self.mechanisms.push(named.ok_or("`auth_mechanism` must be plain, amqplain, anonymous or external")?);
            }
            _ => {
                if !self.tls.as_mut().map_or(Ok(false), |tls| tls.take_option(key, value))? {
                    self.ignored.push(key[..key.floor_char_boundary(40)].to_owned());
                }
            }
        }
        Ok(())
    }
}

impl Tls {
    /// Returns whether it knows the key.
    fn take_option(&mut self, key: &str, value: String) -> Result<bool, String> {
        match (key, &*value) {
            ("cacertfile", _) => self.authority_file = Some(value),
            ("certfile", _) => self.certificate_file = Some(value),
            ("keyfile", _) => self.key_file = Some(value),
            ("password", _) => self.key_password = Some(value),
            ("verify", "verify_peer" | "verify_none") => self.trusts_anyone = value == "verify_none",
            ("verify", _) => return Err("`verify` must be verify_peer or verify_none".to_owned()),
            ("server_name_indication", "disable") => self.ignores_name = true,
            ("server_name_indication", _) => self.server_name = Some(value),
            ("depth", _) => self.depth = Some(number(key, &value)?),
            // A server always shows one.
            ("fail_if_no_peer_cert", _) => {}
            _ => return Ok(false),
        }
        Ok(true)
    }
}
