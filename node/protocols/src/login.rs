//! Logging a client in, letting it into a vhost, and keeping its token current.

use std::time::Duration;

use bytes::Bytes;
use leveret_broker::access::{Backend, Permission, Principal, Token};
use leveret_broker::message::{Table, Value};
use leveret_broker::{Code, Refusal};

use crate::trunk::{LastRoute, Phase, Trunk};
use crate::{Context, Happening, Mechanism, Outgoing, Session, Settings};

const MAX_SHOWN_NAME_CHARS: usize = 80;

#[derive(Default)]
pub struct Credentials {
    pub mechanism: Mechanism,
    pub awaits_verdict: bool,
    vouched_for: Option<Principal>,
    /// Its token's end.
    pub expires_at: Option<Duration>,
}

pub fn credentials<'a>(
    mechanism: Mechanism,
    response: &'a [u8],
    settings: &'a Settings,
) -> Option<(&'a [u8], &'a [u8])> {
    match mechanism {
        Mechanism::Plain => {
            let mut parts = response.splitn(3, |byte| *byte == 0);
            let (acting_as, user, password) = (parts.next()?, parts.next()?, parts.next()?);
            (acting_as.is_empty() || acting_as == user).then_some((user, password))
        }
        Mechanism::AmqPlain => {
            match (Table::stored(response).get("LOGIN")?, Table::stored(response).get("PASSWORD")?) {
                (Value::Text(user), Value::Text(password)) => Some((user, password)),
                _ => None,
            }
        }
        Mechanism::Anonymous => {
            settings.anonymous_login.as_ref().map(|(user, password)| (user.as_bytes(), password.as_bytes()))
        }
        Mechanism::External => None,
    }
}

impl Trunk {
    /// Returns whether the client is admitted, or `None` while its token is being checked.
    pub fn log_in(&mut self, mechanism: &[u8], response: &[u8], cx: &Context<'_>) -> Result<Option<bool>, Refusal> {
        if let Some(principal) = self.credentials.vouched_for.take() {
            return Ok(Some(self.finish_login(principal.name.to_string(), Ok(principal))));
        }
        let settings = self.settings.clone();
        let Some(chosen) = self.mechanisms().find(|offered| offered.name().as_bytes() == mechanism) else {
            let name = String::from_utf8_lossy(mechanism);
            return Err(Code::CommandInvalid.because(format!("unknown authentication mechanism '{name}'")));
        };
        self.credentials.mechanism = chosen;
        let is_internal = settings.backends.contains(&Backend::Internal);
        let (name, found) = match credentials(chosen, response, &settings) {
            None if chosen == Mechanism::External => {
                let certificate = self.arrival.tls.as_ref().and_then(|tls| tls.certificate.as_ref());
                let name = certificate.and_then(|certificate| certificate.user.clone()).unwrap_or_default();
                let user = cx.metadata.user(&name).filter(|_| is_internal);
                (name, user.map(Principal::of).ok_or("the certificate names no user"))
            }
            None => (String::new(), Err("the response is malformed")),
            Some((name, secret)) => {
                let name = String::from_utf8_lossy(name).into_owned();
                let found = Principal::with_password(cx.metadata, &name, secret).filter(|_| is_internal);
                if found.is_none() && settings.backends.contains(&Backend::OAuth) {
                    self.verify(secret);
                    self.principal.name = name.into();
                    return Ok(None);
                }
                (name, found.ok_or("no such user with that password"))
            }
        };
        Ok(Some(self.finish_login(name, found.map_err(str::to_owned))))
    }

    /// EXTERNAL is offered only to a client that has shown a certificate.
    pub fn mechanisms(&self) -> impl Iterator<Item = Mechanism> {
        let has_certificate = self.arrival.tls.as_ref().is_some_and(|tls| tls.certificate.is_some());
        self.settings.mechanisms.iter().copied().filter(move |it| has_certificate || *it != Mechanism::External)
    }

    fn verify(&mut self, token: &[u8]) {
        self.credentials.awaits_verdict = true;
        self.outgoing.push(Outgoing::Verify(Bytes::copy_from_slice(token)));
    }

    /// Why a login failed goes to the log, not to the client.
    fn finish_login(&mut self, name: String, found: Result<Principal, String>) -> bool {
        let is_too_far = |principal: &Principal| {
            !self.arrival.peer.ip().is_loopback()
                && self.settings.loopback_users.iter().any(|it| **it == *principal.name)
        };
        match found.and_then(|it| if is_too_far(&it) { Err("can only connect via localhost".into()) } else { Ok(it) }) {
            Ok(principal) => {
                self.principal = principal;
                self.happened(Happening::LoggedIn);
                true
            }
            Err(why) => {
                // It may be a token in the wrong field, whose signature is at its end.
                let name: String = name.chars().take(MAX_SHOWN_NAME_CHARS).collect();
                tracing::warn!("{} login refused: user {name:?}: {why}", self.credentials.mechanism.name());
                self.happened(Happening::LoginFailed { name });
                false
            }
        }
    }

    pub fn enter_vhost(&mut self, name: &[u8], cx: &Context<'_>) -> Result<(), Refusal> {
        self.vhost = String::from_utf8_lossy(name).into();
        // Not as a refusal of access, which many clients take for final.
        cx.metadata.site().role.excuse().map_or(Ok(()), |excuse| Err(Code::ConnectionForced.because(excuse)))?;
        self.principal.check_vhost(self.vhost(cx)?)?;
        self.seat = Some(cx.census.admit(cx.metadata, &self.principal.name, &self.vhost)?);
        (self.has_opened, self.phase, self.deadline) = (true, Phase::Running, None);
        self.happened(Happening::Opened);
        tracing::info!("user {:?} connected to vhost {:?}", self.principal.name, self.vhost);
        Ok(())
    }

    /// Returns whether that is done already: a password user's connection does not expire, so there is nothing to renew.
    pub fn renew_token(&mut self, token: &[u8]) -> Result<bool, Refusal> {
        match self.principal.token() {
            None => return Ok(true),
            Some(_) if self.credentials.awaits_verdict => {
                return Err(Code::CommandInvalid.because("the last new token has not been answered yet"));
            }
            Some(_) => self.verify(token),
        }
        Ok(false)
    }
}

impl Session {
    /// Whatever credentials it then shows, the client logs in as this.
    pub fn vouch_for(&mut self, principal: Principal) {
        self.trunk.credentials.vouched_for = Some(principal);
    }

    /// The answer to [`Outgoing::Verify`].
    pub fn verified(&mut self, verdict: Result<Token, String>, wall_clock_ms: u64, cx: &Context<'_>) {
        let trunk = &mut self.trunk;
        trunk.credentials.awaits_verdict = false;
        let left_ms = verdict.as_ref().ok().and_then(|token| Some(token.expires_at_ms?.saturating_sub(wall_clock_ms)));
        let expires_at = left_ms.map(|ms| cx.now + Duration::from_millis(ms.min(u32::MAX as u64 * 1000)));
        let found = verdict.map(Principal::with_token);
        match trunk.phase {
            Phase::Opening => {
                trunk.credentials.expires_at = expires_at;
                let is_admitted = trunk.finish_login(trunk.principal.name.to_string(), found);
                self.dialect.logged_in(is_admitted, trunk, cx);
            }
            Phase::Running => {
                let outcome = self.renew(found, cx).map(|()| self.trunk.credentials.expires_at = expires_at);
                self.dialect.renewed(outcome, &mut self.trunk, cx);
            }
            _ => {}
        }
    }

    fn renew(&mut self, found: Result<Principal, String>, cx: &Context<'_>) -> Result<(), Refusal> {
        let same_user = |new: Principal| (new.name == self.trunk.principal.name).then_some(new);
        let new = found.and_then(|new| same_user(new).ok_or_else(|| "it is another user's".to_owned()));
        let new = new.map_err(|why| {
            tracing::warn!("the new token is refused: {why}");
            Code::NotAllowed.because("New secret was refused by one of the backends")
        })?;
        let vhost = self.trunk.vhost(cx)?;
        new.check_vhost(vhost)?;
        for consumer in self.dialect.consumers() {
            new.check_queue(vhost, Permission::Read, &consumer.queue_name)?;
        }
        (self.trunk.principal, self.trunk.last_route) = (new, LastRoute::default());
        Ok(())
    }
}
