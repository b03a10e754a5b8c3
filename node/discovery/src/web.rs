//! What the backends' requests have in common.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use leveret_config::discovery::WebService;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use ureq::http::Response;
use ureq::{Agent, Body};

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REPLY_BYTES: u64 = 16 << 20;
const QUOTED_CHARACTERS: usize = 300;
const MAX_PAGES: usize = 100;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// It follows no redirect, which would take a token along.
pub fn agent(service: &WebService) -> anyhow::Result<Agent> {
    let config = Agent::config_builder().tls_config(leveret_tls::web::client_config(service)?);
    let config = config.proxy(None).max_redirects(0).max_idle_connections(0).http_status_as_error(false);
    Ok(config.timeout_global(Some(TIMEOUT)).build().new_agent())
}

/// For one step of a path.
pub fn escaped(name: &str) -> String {
    utf8_percent_encode(name, RESERVED).to_string()
}

pub fn status_and_text(reply: Result<Response<Body>, ureq::Error>) -> anyhow::Result<(u16, String)> {
    let mut reply = reply?;
    Ok((reply.status().as_u16(), reply.body_mut().with_config().limit(MAX_REPLY_BYTES).read_to_string()?))
}

pub fn text(reply: Result<Response<Body>, ureq::Error>) -> anyhow::Result<String> {
    let (status, text) = status_and_text(reply)?;
    let said = || {
        let message = serde_json::from_str::<Value>(&text).ok().and_then(|it| Some(it["message"].as_str()?.to_owned()));
        message.unwrap_or_else(|| text.trim().to_owned()).chars().take(QUOTED_CHARACTERS).collect::<String>()
    };
    ensure!(status == 200, "status {status}: {}", said());
    Ok(text)
}

pub fn json(reply: Result<Response<Body>, ureq::Error>) -> anyhow::Result<Value> {
    serde_json::from_str(&text(reply)?).context("the reply is not JSON")
}

/// `page` is given the token of the page that it is to read, and returns that of the next. A page may be empty.
pub fn read_pages(mut page: impl FnMut(Option<String>) -> anyhow::Result<Option<String>>) -> anyhow::Result<()> {
    let mut token = None;
    for _ in 0..MAX_PAGES {
        token = page(token)?.filter(|token| !token.is_empty());
        if token.is_none() {
            return Ok(());
        }
    }
    bail!("the reply has over {MAX_PAGES} pages")
}
