//! Reading a broker's addresses. No error quotes one, since it may hold a password.

use anyhow::{Context, anyhow, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::Url;

/// As the operator gave it. What the URL holds wins over `user` and `password`.
pub struct Address {
    pub url: String,
    pub amqp_url: Option<String>,
    pub user: Option<String>,
    pub password: Option<String>,
}

#[derive(Clone)]
pub struct Credentials {
    pub user: String,
    pub password: String,
}

#[derive(Clone)]
pub struct AmqpAddress {
    /// An IPv6 address is in brackets.
    pub host: String,
    pub port: u16,
    pub is_secure: bool,
}

impl std::fmt::Display for AmqpAddress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}://{}:{}", self.scheme(), self.host, self.port)
    }
}

impl AmqpAddress {
    pub fn scheme(&self) -> &'static str {
        if self.is_secure { "amqps" } else { "amqp" }
    }

    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let url = parse(text, ["amqp", "amqps"])?;
        let is_bare = url.username().is_empty() && url.password().is_none() && matches!(url.path(), "" | "/");
        ensure!(is_bare, "it takes only a host and a port; the login is that of the management address");
        let is_secure = url.scheme() == "amqps";
        let port = url.port().unwrap_or(if is_secure { 5671 } else { 5672 });
        Ok(Self { host: url.host_str().unwrap_or_default().to_owned(), port, is_secure })
    }
}

pub fn escaped(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, RESERVED).to_string()
}

fn parse(text: &str, schemes: [&str; 2]) -> anyhow::Result<Url> {
    const HINT: &str = "percent-encode any `/`, `?` or `#` in a password";
    let (text, [plain, secure]) = (text.trim(), schemes);
    let scheme = text.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
    ensure!(scheme.is_some_and(|it| it == plain || it == secure), "it must begin with {plain}:// or {secure}://");
    let url = Url::parse(text).map_err(|why| anyhow!("it is not a URL ({why}); {HINT}"))?;
    // Part of a password would otherwise pass for the host and the port.
    ensure!(!url[url::Position::BeforePath..].contains('@'), "it has an `@` after its host; {HINT}");
    ensure!(url.has_host() && url.query().is_none(), "it needs a host, and takes no query");
    Ok(url)
}

impl Address {
    /// The URL comes without credentials, and without what a browser or an API client adds to it.
    pub(crate) fn management(&self, variables: &str) -> anyhow::Result<(Url, Credentials)> {
        let mut url = parse(&self.url, ["http", "https"])?;
        let written =
            |text: &str| Some(percent_decode_str(text).decode_utf8_lossy().into_owned()).filter(|it| !it.is_empty());
        let user = written(url.username()).or_else(|| self.user.clone());
        let password = url.password().and_then(written).or_else(|| self.password.clone());
        let missing =
            || format!("it needs a user and a password, in the URL or in {variables}_USER and {variables}_PASSWORD");
        let (user, password) = user.zip(password).with_context(missing)?;
        url.set_username("").and(url.set_password(None)).map_err(|()| anyhow!("it needs a host"))?;
        url.set_fragment(None);
        let prefix = url.path().trim_end_matches('/').trim_end_matches("/api").to_owned();
        url.set_path(&prefix);
        Ok((url, Credentials { user, password }))
    }
}
