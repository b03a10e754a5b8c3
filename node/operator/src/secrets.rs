//! Reading and making secrets.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use ring::rand::{SecureRandom, SystemRandom};
use serde_json::{Map, Value as Json, json};

use crate::kubernetes::{Fields, Kind, Namespace, owned_by};
use crate::trouble::{Attempt, Reason};

/// Not `Debug`, so that it cannot be logged by mistake.
#[derive(Clone)]
pub struct Login {
    pub username: String,
    pub password: String,
}

impl Login {
    pub fn in_secret(secret: &Json) -> Attempt<Self> {
        Ok(Self { username: required(secret, "username")?, password: required(secret, "password")? })
    }
}

pub fn optional(secret: &Json, key: &str) -> Attempt<Option<String>> {
    let Some(encoded) = secret["data"][key].as_str() else { return Ok(None) };
    let text = BASE64_STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let not_text = || Reason::MissingReference.because(format!("`{key}` in Secret `{}` is not text", secret.name()));
    text.map(Some).ok_or_else(not_text)
}

pub fn required(secret: &Json, key: &str) -> Attempt<String> {
    let missing = || Reason::MissingReference.because(format!("Secret `{}` has no `{key}`", secret.name()));
    optional(secret, key)?.ok_or_else(missing)
}

pub fn random_text() -> Attempt<String> {
    let mut bytes = [0; 24];
    SystemRandom::new()
        .fill(&mut bytes)
        .map_err(|_| Reason::KubernetesError.because("the host gives no randomness"))?;
    // A leading dash would be taken for an option on a command line.
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes).replace('-', "_"))
}

/// A `None` removes the key. `existing` guards against another writer, so a password is never generated twice.
pub async fn store(
    namespace: &Namespace,
    owner: &Json,
    name: &str,
    existing: Option<&Json>,
    values: &[(&str, Option<&str>)],
) -> Attempt<()> {
    let encoded =
        values.iter().map(|(key, value)| ((*key).to_owned(), json!(value.map(|it| BASE64_STANDARD.encode(it)))));
    let mut data: Map<String, Json> = encoded.collect();
    match existing {
        Some(secret) if data.iter().all(|(key, value)| secret["data"][key] == *value) => Ok(()),
        Some(secret) => {
            let metadata = json!({ "resourceVersion": secret["metadata"]["resourceVersion"] });
            namespace.merge(Kind::SECRET, name, json!({ "metadata": metadata, "data": data })).await.map(drop)
        }
        None => {
            data.retain(|_, value| !value.is_null());
            let metadata = json!({ "name": name, "ownerReferences": owned_by(owner) });
            namespace.create(Kind::SECRET, json!({ "metadata": metadata, "data": data })).await.map(drop)
        }
    }
}
