//! Logging a client in, letting it into a vhost, and keeping its token current.

use bytes::Bytes;
use leveret_broker::access::{Backend, Permission, Principal, Token};
use leveret_broker::message::{Table, Value};
use leveret_broker::{Code, Refusal};

use super::link::LastRoute;
use super::method::{Method, MethodId};
use super::session::{Session, State};
use super::{Mechanism, Settings};
use crate::{Context, Happening, Outgoing};

const MAX_SHOWN_NAME_CHARS: usize = 80;
const START_OK: MethodId = (10, 11);
const UPDATE_SECRET: MethodId = (10, 70);

fn credentials<'a>(mechanism: Mechanism, response: &'a [u8], settings: &'a Settings) -> Option<(&'a [u8], &'a [u8])> {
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

impl Session {
    /// Whatever credentials it then shows, the client logs in as this.
    pub fn vouch_for(&mut self, principal: Principal) {
        self.vouched_for = Some(principal);
    }

    pub(super) fn log_in(&mut self, mechanism: &[u8], response: &[u8], cx: &Context<'_>) -> Result<(), Refusal> {
        if let Some(principal) = self.vouched_for.take() {
            self.finish_login(principal.name.to_string(), Ok(principal), cx);
            return Ok(());
        }
        let settings = self.link.settings.clone();
        let Some(chosen) = self.mechanisms().find(|offered| offered.name().as_bytes() == mechanism) else {
            let name = String::from_utf8_lossy(mechanism);
            return Err(Code::CommandInvalid.because(format!("unknown authentication mechanism '{name}'")));
        };
        self.mechanism = chosen;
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
                    (self.link.principal.name, self.state) = (name.into(), State::AwaitingVerdict);
                    return Ok(());
                }
                (name, found.ok_or("no such user with that password"))
            }
        };
        self.finish_login(name, found.map_err(str::to_owned), cx);
        Ok(())
    }

    /// EXTERNAL is offered only to a client that has shown a certificate.
    pub(super) fn mechanisms(&self) -> impl Iterator<Item = Mechanism> {
        let has_certificate = self.arrival.tls.as_ref().is_some_and(|tls| tls.certificate.is_some());
        self.link.settings.mechanisms.iter().copied().filter(move |it| has_certificate || *it != Mechanism::External)
    }

    fn verify(&mut self, token: &[u8]) {
        self.awaits_verdict = true;
        self.link.outgoing.push(Outgoing::Verify(Bytes::copy_from_slice(token)));
    }

    /// Why a login failed goes to the log, not to the client.
    fn finish_login(&mut self, name: String, found: Result<Principal, String>, cx: &Context<'_>) {
        let settings = self.link.settings.clone();
        let is_too_far = |principal: &Principal| {
            !self.arrival.peer.ip().is_loopback() && settings.loopback_users.iter().any(|it| **it == *principal.name)
        };
        let mechanism = self.mechanism.name();
        match found.and_then(|it| if is_too_far(&it) { Err("can only connect via localhost".into()) } else { Ok(it) }) {
            Ok(principal) => {
                (self.link.principal, self.state) = (principal, State::AwaitingTuneOk);
                self.link.happened(Happening::LoggedIn);
                let Settings { channel_max, frame_max, heartbeat_seconds: heartbeat, .. } = *settings;
                self.link.send(0, Method::ConnectionTune { channel_max, frame_max, heartbeat });
            }
            Err(why) => {
                // It may be a token in the wrong field, whose signature is at its end.
                let name: String = name.chars().take(MAX_SHOWN_NAME_CHARS).collect();
                tracing::warn!("{mechanism} login refused: user {name:?}: {why}");
                self.link.happened(Happening::LoginFailed { name });
                if !self.link.capabilities.authentication_failure_close {
                    return self.end(cx);
                }
                let reason = format!(
                    "Login was refused using authentication mechanism {mechanism}. For details see the broker logfile."
                );
                self.fail(&Code::AccessRefused.because(reason), START_OK, cx);
            }
        }
    }

    pub(super) fn enter_vhost(&mut self, name: &[u8], cx: &Context<'_>) -> Result<(), Refusal> {
        let link = &mut self.link;
        link.vhost = String::from_utf8_lossy(name).into();
        // Not as a refusal of access, which many clients take for final.
        cx.metadata.site().role.excuse().map_or(Ok(()), |excuse| Err(Code::ConnectionForced.because(excuse)))?;
        link.principal.check_vhost(link.vhost(cx)?)?;
        self.seat = Some(cx.census.admit(cx.metadata, &link.principal.name, &link.vhost)?);
        self.has_opened = true;
        link.send(0, Method::ConnectionOpenOk { reserved: b"" });
        link.happened(Happening::Opened);
        tracing::info!("user {:?} connected to vhost {:?}", link.principal.name, link.vhost);
        Ok(())
    }

    /// A password user's connection does not expire, so there is nothing to renew.
    pub(super) fn update_secret(&mut self, secret: &[u8]) -> Result<(), Refusal> {
        match self.link.principal.token() {
            None => self.link.send(0, Method::ConnectionUpdateSecretOk {}),
            Some(_) if self.awaits_verdict => {
                return Err(Code::CommandInvalid.because("the last update-secret has not been answered yet"));
            }
            Some(_) => self.verify(secret),
        }
        Ok(())
    }

    /// The answer to [`Outgoing::Verify`].
    pub fn verified(&mut self, verdict: Result<Token, String>, wall_clock_ms: u64, cx: &Context<'_>) {
        self.awaits_verdict = false;
        let left_ms = verdict.as_ref().ok().and_then(|token| Some(token.expires_at_ms?.saturating_sub(wall_clock_ms)));
        self.expires_at = left_ms.map(|ms| cx.now + std::time::Duration::from_millis(ms.min(u32::MAX as u64 * 1000)));
        let found = verdict.map(Principal::with_token);
        match self.state {
            State::AwaitingVerdict => self.finish_login(self.link.principal.name.to_string(), found, cx),
            State::Running => self.renew(found, cx).unwrap_or_else(|refusal| self.fail(&refusal, UPDATE_SECRET, cx)),
            _ => {}
        }
    }

    fn renew(&mut self, found: Result<Principal, String>, cx: &Context<'_>) -> Result<(), Refusal> {
        let same_user = |new: Principal| (new.name == self.link.principal.name).then_some(new);
        let new = found.and_then(|new| same_user(new).ok_or_else(|| "it is another user's".to_owned()));
        let new = new.map_err(|why| {
            tracing::warn!("the new token is refused: {why}");
            Code::NotAllowed.because("New secret was refused by one of the backends")
        })?;
        let vhost = self.link.vhost(cx)?;
        new.check_vhost(vhost)?;
        for consumer in self.channels.values().flat_map(|channel| channel.consumers()) {
            new.check_queue(vhost, Permission::Read, &consumer.queue_name)?;
        }
        (self.link.principal, self.link.last_route) = (new, LastRoute::default());
        self.link.send(0, Method::ConnectionUpdateSecretOk {});
        Ok(())
    }
}
