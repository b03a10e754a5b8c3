//! Who a request is from: a password, or a token in either kind of `Authorization` header.

use std::net::IpAddr;

use axum::http::{HeaderMap, StatusCode, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use leveret_broker::access::{Backend, Principal};
use leveret_broker::event::Event;

use crate::State;
use crate::reply::Failure;

/// A name may be a token in the wrong field, whose signature is at its end.
const MAX_SHOWN_NAME_CHARS: usize = 80;

impl State {
    pub(super) async fn log_in(&self, headers: &HeaderMap, peer: IpAddr) -> Result<Principal, Failure> {
        let not_authorized = |reason| Failure::new(StatusCode::UNAUTHORIZED, "not_authorized", reason);
        let given = headers.get(header::AUTHORIZATION).ok_or_else(|| not_authorized("Credentials are needed"))?;
        let (scheme, rest) = given.to_str().ok().and_then(|text| text.split_once(' ')).unwrap_or_default();
        let (name, found) = if scheme.eq_ignore_ascii_case("bearer") {
            (String::new(), self.with_token(rest.trim().as_bytes()).await)
        } else if scheme.eq_ignore_ascii_case("basic") && self.options.http.takes_basic_auth {
            self.with_password(&BASE64_STANDARD.decode(rest.trim()).unwrap_or_default()).await
        } else {
            (String::new(), Err("that kind of Authorization header is not taken".to_owned()))
        };
        let loopback_users = &self.node.settings().amqp.loopback_users;
        let found = found.and_then(|user| match loopback_users.iter().any(|name| **name == *user.name) {
            true if !peer.is_loopback() => Err("can only connect via localhost".to_owned()),
            _ => Ok(user),
        });
        self.node.describe_process(|process| match found {
            Ok(_) => process.http_logins.0 += 1,
            Err(_) => process.http_logins.1 += 1,
        });
        found.map_err(|why| {
            tracing::warn!("HTTP login refused: user {name:?} at {peer}: {why}");
            let event = Event::new("user.authentication.failure").text("name", name).text("protocol", "HTTP");
            self.node.announce(event.text("peer_host", peer.to_string()));
            not_authorized("Login failed")
        })
    }

    async fn with_password(&self, credentials: &[u8]) -> (String, Result<Principal, String>) {
        let mut parts = credentials.splitn(2, |byte| *byte == b':');
        // Without a colon, all of it may be a secret.
        let (name, secret) = parts.next().zip(parts.next()).unwrap_or_default();
        let (name, backends) = (String::from_utf8_lossy(name), &self.node.settings().amqp.backends);
        let found = Principal::with_password(&self.node.metadata(), &name, secret);
        let found = match found.filter(|_| backends.contains(&Backend::Internal)) {
            None if backends.contains(&Backend::OAuth) => self.with_token(secret).await,
            found => found.ok_or_else(|| "no such user with that password".to_owned()),
        };
        (name.chars().take(MAX_SHOWN_NAME_CHARS).collect(), found)
    }

    async fn with_token(&self, token: &[u8]) -> Result<Principal, String> {
        let authority = self.node.settings().tokens.as_ref().ok_or("OAuth 2 is not configured")?;
        let (done, verdict) = tokio::sync::oneshot::channel();
        authority.verify(token, Box::new(|verdict| drop(done.send(verdict))));
        verdict.await.map_err(|_| "the token was not checked")?.map(Principal::with_token)
    }
}
