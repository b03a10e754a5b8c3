//! Users, and the Secret that holds each one's name and password.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{SHA512, digest};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::declaration::{Declaration, Limits};
use super::{ClusterReference, Topology};
use crate::admin::{Admin, path};
use crate::kubernetes::{Fields, Kind, Named, Namespace};
use crate::secrets::{self, optional, random_text};
use crate::trouble::{Attempt, Reason};

const HASHING: &str = "rabbit_password_hashing_sha512";
const SALT_BYTES: usize = 4;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct User {
    #[serde(default)]
    tags: Vec<String>,
    /// A Secret with `username`, and `password` or `passwordHash`. What it lacks is generated.
    import_credentials_secret: Option<Named>,
    #[serde(default)]
    limits: UserLimits,
    #[expect(dead_code, reason = "read as JSON")]
    rabbitmq_cluster_reference: ClusterReference,
}

#[derive(Default, Deserialize, JsonSchema)]
struct UserLimits {
    connections: Option<i64>,
    channels: Option<i64>,
}

enum Password {
    Plain(String),
    /// Salted SHA-512 in base64. An empty one allows no login by password.
    Hashed(String),
}

pub struct Credentials {
    pub username: String,
    password: Password,
    secret_name: String,
    stored: Option<Json>,
}

impl Password {
    fn in_secret(secret: &Json) -> Attempt<Option<Self>> {
        Ok(optional(secret, "passwordHash")?.map(Self::Hashed).or(optional(secret, "password")?.map(Self::Plain)))
    }
}

impl Credentials {
    pub fn are_those_of(&self, user: &Json) -> bool {
        let hash = user["password_hash"].text();
        user["hashing_algorithm"] == HASHING
            && match &self.password {
                Password::Hashed(own) => own == hash,
                Password::Plain(password) if password.is_empty() => hash.is_empty(),
                Password::Plain(password) => {
                    let salted = BASE64_STANDARD.decode(hash).unwrap_or_default();
                    salted.split_at_checked(SALT_BYTES).is_some_and(|(salt, hash)| {
                        digest(&SHA512, &[salt, password.as_bytes()].concat()).as_ref() == hash
                    })
                }
            }
    }

    /// Before the broker is told, so that a generated password cannot be lost.
    pub async fn store(&self, namespace: &Namespace, user: &Json, admin: &Admin) -> Attempt<Named> {
        if self.username == admin.login.username {
            return Err(Reason::NameTaken.because("that is the user with which the operator logs in"));
        }
        let (password, hash) = match &self.password {
            Password::Plain(password) => (Some(&**password), None),
            Password::Hashed(hash) => (None, Some(&**hash)),
        };
        let values = [("username", Some(&*self.username)), ("password", password), ("passwordHash", hash)];
        secrets::store(namespace, user, &self.secret_name, self.stored.as_ref(), &values).await?;
        Ok(Named { name: self.secret_name.clone() })
    }
}

impl User {
    async fn credentials(&self, namespace: &Namespace, resource: &Json) -> Attempt<Credentials> {
        let secret_name = format!("{}-user-credentials", resource.name());
        let stored = namespace.get_own(Kind::SECRET, &secret_name, resource).await?;
        let imported = match &self.import_credentials_secret {
            Some(secret) => namespace.require(Kind::SECRET, &secret.name).await?,
            None => Json::Null,
        };
        let kept = stored.as_ref().unwrap_or(&Json::Null);
        let known = resource["status"]["username"].as_str().map(str::to_owned);
        let username = optional(&imported, "username")?.or(optional(kept, "username")?).or(known);
        let password = Password::in_secret(&imported)?.or(Password::in_secret(kept)?);
        Ok(Credentials {
            username: username.map_or_else(random_text, Ok)?,
            password: password.map_or_else(|| random_text().map(Password::Plain), Ok)?,
            secret_name,
            stored,
        })
    }
}

impl Topology for User {
    const KIND: Kind = Kind::custom("User", "users");

    async fn declaration(&self, namespace: &Namespace, resource: &Json) -> Attempt<Declaration> {
        let credentials = self.credentials(namespace, resource).await?;
        let (key, secret) = match &credentials.password {
            Password::Plain(password) => ("password", password),
            Password::Hashed(hash) => ("password_hash", hash),
        };
        let (name, body) =
            (&credentials.username, json!({ "tags": self.tags, "hashing_algorithm": HASHING, key: secret }));
        let values = [("max-connections", self.limits.connections), ("max-channels", self.limits.channels)];
        let declaration = Declaration::new(json!({ "username": name }), path("users", &[name])?, body);
        Ok(Declaration {
            is_current: Some(|found, body| found["tags"] == body["tags"]),
            limits: Some(Limits { path: path("user-limits", &[name])?, values }),
            secrets: vec![secret.clone()],
            credentials: Some(credentials),
            ..declaration
        })
    }
}
