//! Who a client is, and what it may do.

mod census;
mod password;
mod permissions;
mod token;

use std::sync::Arc;

pub use census::{Census, Counts, Seat};
pub use password::{Hashing, PasswordHash, SALT_BYTES};
pub(crate) use permissions::{Grant, TopicGrant};
pub use permissions::{Permission, Permissions, TopicPermissions};
use serde::{Deserialize, Serialize};
pub use token::Token;

use crate::metadata::{ExchangeKind, Metadata, Vhost};
use crate::{Code, Name, Refusal, Resource};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub name: Name,
    pub password: PasswordHash,
    pub tags: Vec<String>,
}

/// Where logins are checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Internal,
    OAuth,
}

#[derive(Clone, Debug, Default)]
enum Rights {
    #[default]
    None,
    /// Whatever the metadata grants at the time.
    Stored,
    Token(Arc<Token>),
    All,
}

/// Someone who has logged in. The default is nobody, and may do nothing.
#[derive(Clone, Debug, Default)]
pub struct Principal {
    pub name: Name,
    rights: Rights,
}

impl Principal {
    /// Takes as long for a user who does not exist.
    pub fn with_password(metadata: &Metadata, name: &str, password: &[u8]) -> Option<Self> {
        let (user, decoy) = (metadata.user(name), PasswordHash::new(Hashing::Sha256, [0; SALT_BYTES], b""));
        let matches = user.map_or(&decoy, |user| &user.password).matches(password);
        user.filter(|_| matches).map(Self::of)
    }

    /// For a user whom something else vouches for.
    pub fn of(user: &User) -> Self {
        Self { name: user.name.clone(), rights: Rights::Stored }
    }

    pub fn with_token(token: Token) -> Self {
        Self { name: token.subject.as_str().into(), rights: Rights::Token(Arc::new(token)) }
    }

    /// Whoever has the node's control socket or its configuration, under the name that RabbitMQ's events give them.
    pub fn operator() -> Self {
        Self { name: "rmq-cli".into(), rights: Rights::All }
    }

    /// A shovel or a federation link in a vhost of this cluster, which its author's rights were checked for.
    pub fn link() -> Self {
        Self { name: "rmq-link".into(), rights: Rights::All }
    }

    pub fn is_operator(&self) -> bool {
        matches!(self.rights, Rights::All)
    }

    pub fn token(&self) -> Option<&Token> {
        if let Rights::Token(token) = &self.rights { Some(token) } else { None }
    }

    pub fn tags<'a>(&'a self, metadata: &'a Metadata) -> &'a [String] {
        match &self.rights {
            Rights::Stored => metadata.user(&self.name).map_or(&[], |user| &user.tags),
            Rights::Token(token) => &token.tags,
            Rights::None | Rights::All => &[],
        }
    }

    pub fn has_tag(&self, metadata: &Metadata, tag: &str) -> bool {
        self.is_operator() || self.tags(metadata).iter().any(|own| own == tag)
    }

    pub fn may_enter(&self, vhost: &Vhost) -> bool {
        match &self.rights {
            Rights::None => false,
            Rights::Stored => vhost.grant(&self.name).is_some(),
            Rights::Token(token) => token.opens(&vhost.name),
            Rights::All => true,
        }
    }

    pub fn check_vhost(&self, vhost: &Vhost) -> Result<(), Refusal> {
        let reason = || format!("access to vhost '{}' refused for user '{}'", vhost.name, self.name);
        if self.may_enter(vhost) { Ok(()) } else { Err(Code::NotAllowed.because(reason())) }
    }

    pub fn check_queue(&self, vhost: &Vhost, permission: Permission, name: &str) -> Result<(), Refusal> {
        self.check(vhost, permission, name, Resource::queue(&vhost.name, name))
    }

    pub fn check_exchange(&self, vhost: &Vhost, permission: Permission, name: &str) -> Result<(), Refusal> {
        let name = if name.is_empty() { "amq.default" } else { name };
        self.check(vhost, permission, name, Resource::exchange(&vhost.name, name))
    }

    fn check(&self, vhost: &Vhost, permission: Permission, name: &str, resource: Resource<'_>) -> Result<(), Refusal> {
        let is_granted = match &self.rights {
            Rights::None => false,
            Rights::Stored => vhost.grant(&self.name).is_some_and(|grant| grant.allows(permission, name)),
            Rights::Token(token) => token.allows(permission, &vhost.name, name, None),
            Rights::All => true,
        };
        let reason = || format!("{} access to {resource} refused for user '{}'", permission.name(), self.name);
        if is_granted { Ok(()) } else { Err(Code::AccessRefused.because(reason())) }
    }

    /// Whether [`Principal::check_topic`] can refuse anything on this exchange.
    pub fn has_topic_rules(&self, vhost: &Vhost, exchange: &str) -> bool {
        let has_rules = match &self.rights {
            Rights::Stored => vhost.topic_grant(&self.name, exchange).is_some(),
            rights => matches!(rights, Rights::Token(_)),
        };
        has_rules && vhost.exchange(exchange).is_ok_and(|exchange| exchange.routing_kind == ExchangeKind::Topic)
    }

    /// Publishing is writing and binding is reading.
    pub fn check_topic(
        &self,
        vhost: &Vhost,
        permission: Permission,
        exchange: &str,
        key: &[u8],
    ) -> Result<(), Refusal> {
        let key = String::from_utf8_lossy(key);
        let is_granted = match &self.rights {
            Rights::Token(token) => token.allows(permission, &vhost.name, exchange, Some(&key)),
            _ => vhost.topic_grant(&self.name, exchange).is_none_or(|grant| grant.allows(permission, &key)),
        };
        if is_granted || !self.has_topic_rules(vhost, exchange) {
            return Ok(());
        }
        let (permission, exchange, user) = (permission.name(), Resource::exchange(&vhost.name, exchange), &self.name);
        Err(Code::AccessRefused
            .because(format!("{permission} access to topic '{key}' in {exchange} refused for user '{user}'")))
    }

    /// A message's `user_id` must be its publisher's.
    #[inline]
    pub fn check_user_id(&self, metadata: &Metadata, claimed: Option<&[u8]>) -> Result<(), Refusal> {
        match claimed {
            Some(claimed) if claimed != self.name.as_bytes() && !self.has_tag(metadata, "impersonator") => {
                let (claimed, user) = (String::from_utf8_lossy(claimed), &self.name);
                Err(Code::PreconditionFailed
                    .because(format!("user_id property set to '{claimed}' but authenticated user was '{user}'")))
            }
            _ => Ok(()),
        }
    }
}
