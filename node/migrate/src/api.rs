//! A broker's HTTP API.

use std::fmt;
use std::time::Duration;

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value as Json;
use ureq::Agent;
use ureq::http::{Method, Request};
use url::Url;

use crate::address::{Credentials, escaped};
use crate::trust::Trust;

const MAX_REPLY_BYTES: u64 = 512 << 20;
/// What marks a request that holds a password or its hash.
const SECRETS: [&str; 4] = ["uri\"", "amqp://", "amqps://", "\"password_hash\""];
const MAX_REASON_CHARS: usize = 500;
/// Declaring thousands of queues takes a broker far longer than any answer.
const CHANGES_TAKE_LONGER: u32 = 10;

pub struct Api {
    /// With no credentials.
    pub url: String,
    authorization: String,
    agent: Agent,
    patience: Duration,
}

/// The broker has answered, and said no.
#[derive(Debug)]
pub struct Refused {
    pub status: u16,
    pub reason: String,
}

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HTTP {}: {}", self.status, self.reason)
    }
}

impl std::error::Error for Refused {}

pub fn status_of(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<Refused>().map(|refused| refused.status)
}

pub fn path<const N: usize>(parts: [&str; N]) -> String {
    parts.map(escaped).join("/")
}

impl Api {
    pub fn new(url: &Url, Credentials { user, password }: &Credentials, trust: &Trust, patience: Duration) -> Self {
        let agent = Agent::config_builder()
            .tls_config(trust.for_http.clone())
            .proxy(None)
            .max_redirects(0)
            .max_idle_connections(0)
            .http_status_as_error(false)
            .timeout_connect(Some(patience));
        let authorization = format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")));
        Self {
            url: url.as_str().trim_end_matches('/').to_owned(),
            authorization,
            agent: agent.build().new_agent(),
            patience,
        }
    }

    pub fn get(&self, path: &str) -> anyhow::Result<Json> {
        self.request(Method::GET, path, &Json::Null)
    }

    pub fn list(&self, path: &str) -> anyhow::Result<Vec<Json>> {
        serde_json::from_value(self.get(path)?).ok().with_context(|| format!("{}/api/{path} is not a list", self.url))
    }

    pub fn put(&self, path: &str, body: &Json) -> anyhow::Result<()> {
        self.request(Method::PUT, path, body).map(drop)
    }

    pub fn post(&self, path: &str, body: &Json) -> anyhow::Result<Json> {
        self.request(Method::POST, path, body)
    }

    /// What is gone already counts as deleted.
    pub fn delete(&self, path: &str) -> anyhow::Result<()> {
        match self.request(Method::DELETE, path, &Json::Null) {
            Err(error) if status_of(&error) != Some(404) => Err(error),
            _ => Ok(()),
        }
    }

    fn request(&self, method: Method, path: &str, body: &Json) -> anyhow::Result<Json> {
        let url = format!("{}/api/{path}", self.url);
        let send = || {
            let sent = if body.is_null() { String::new() } else { body.to_string() };
            let request = Request::builder().method(&method).uri(&url).header("authorization", &self.authorization);
            let request = request.header("content-type", "application/json").body(sent.as_str())?;
            let patience = self.patience * if method == Method::GET { 1 } else { CHANGES_TAKE_LONGER };
            let mut reply =
                self.agent.run(self.agent.configure_request(request).timeout_global(Some(patience)).build())?;
            let bytes = reply.body_mut().with_config().limit(MAX_REPLY_BYTES).read_to_vec()?;
            let json = if bytes.is_empty() { Ok(Json::Null) } else { serde_json::from_slice::<Json>(&bytes) };
            if reply.status().is_success() {
                return json.context("the answer is not JSON; is this the management address?");
            }
            let reason = match words(&json.unwrap_or_default()["reason"]) {
                // RabbitMQ quotes the values that it refuses.
                _ if matches!(reply.status().as_u16(), 400 | 500) && SECRETS.iter().any(|it| sent.contains(it)) => {
                    "its reason may quote a password; see the broker's log".to_owned()
                }
                reason if reason.is_empty() => reply.status().canonical_reason().unwrap_or_default().to_owned(),
                reason => reason.trim().chars().take(MAX_REASON_CHARS).collect(),
            };
            Err(Refused { status: reply.status().as_u16(), reason }.into())
        };
        send().with_context(|| format!("{method} {}", url.split('?').next().unwrap_or(&url)))
    }
}

/// RabbitMQ 3 gives an Erlang term as nested lists, with its strings as lists of numbers.
fn words(reason: &Json) -> String {
    match reason {
        Json::String(text) => text.clone(),
        Json::Number(code) => {
            code.as_u64().and_then(|code| char::from_u32(code.try_into().ok()?)).into_iter().collect()
        }
        Json::Array(parts) => {
            parts.iter().map(words).collect::<Vec<_>>().join(if parts.iter().all(Json::is_number) { "" } else { " " })
        }
        _ => String::new(),
    }
}
