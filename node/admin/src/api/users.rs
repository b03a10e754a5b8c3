//! Users and their passwords.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use leveret_broker::Name;
use leveret_broker::access::{Hashing, PasswordHash, Principal, User};
use leveret_broker::metadata::{Limit, Metadata, Provision};
use serde_json::{Value as Json, json};

use super::limits;
use crate::call::Call;
use crate::json::{Object, required};
use crate::reply::{self, Answer, Failure};
use crate::{Options, State};

const ALGORITHMS: [(Hashing, &str); 3] = [
    (Hashing::Sha256, "rabbit_password_hashing_sha256"),
    (Hashing::Sha512, "rabbit_password_hashing_sha512"),
    (Hashing::Md5, "rabbit_password_hashing_md5"),
];

pub fn to_json(metadata: &Metadata, User { name, password, tags }: &User) -> Json {
    let algorithm = ALGORITHMS.iter().find(|(hashing, _)| *hashing == password.hashing).map(|(_, name)| name);
    json!({
        "name": name, "password_hash": BASE64_STANDARD.encode(&password.salted), "hashing_algorithm": algorithm,
        "tags": tags, "limits": limits::to_json(metadata, Limit::OF_USERS, name),
    })
}

fn hash(options: &Options, hashing: Hashing, password: &str) -> Result<PasswordHash, Failure> {
    let least = options.min_password_length;
    if password.chars().count() < least {
        return Err(Failure::bad(format!("a password needs at least {least} characters")));
    }
    if options.password_pattern.as_ref().is_some_and(|pattern| !pattern.matches(password)) {
        return Err(Failure::bad("the password does not match `credential_validator.regexp`"));
    }
    Ok(PasswordHash::new(hashing, rand::random(), password.as_bytes()))
}

/// With neither a password nor a hash, a user keeps the password that it has, and a new one has none.
pub fn from_json(state: &State, metadata: &Metadata, object: &Object) -> Result<Vec<Provision>, Failure> {
    let name = object.name("name")?;
    object.require_brief(&["tags", "password_hash"])?;
    let is_old_style_administrator = object.flag("administrator")?;
    let old_style_tags = is_old_style_administrator.map(|is| Vec::from_iter(is.then(|| "administrator".to_owned())));
    let tags = required("tags", object.list("tags")?.or(old_style_tags))?;
    let hashing = match object.optional_text("hashing_algorithm")? {
        None => state.node.settings().first_start.hashing,
        Some(given) => {
            let known = ALGORITHMS.iter().find(|(_, name)| *name == given).map(|(hashing, _)| *hashing);
            known.ok_or_else(|| Failure::bad(format!("unknown `hashing_algorithm` '{given}'")))?
        }
    };
    let none = PasswordHash { hashing, salted: Default::default() };
    let password = match (object.optional_text("password")?, object.optional_text("password_hash")?) {
        (Some(password), None | Some("")) if !password.is_empty() => hash(&state.options, hashing, password)?,
        (None | Some(""), Some(encoded)) => {
            let salted = BASE64_STANDARD.decode(encoded).map_err(|_| Failure::bad("`password_hash` is not base64"))?;
            PasswordHash { hashing, salted: salted.into() }
        }
        (Some(_), Some(_)) => return Err(Failure::bad("give `password` or `password_hash`, and not both")),
        (Some(_), None) => none,
        (None, _) => metadata.user(&name).map_or(none, |user| user.password.clone()),
    };
    let limits = limits::from_json(Limit::OF_USERS, &name, &object.object("limits")?)?;
    Ok([Provision::PutUser(User { name, password, tags })].into_iter().chain(limits).collect())
}

pub async fn who_am_i(call: &Call) -> Answer {
    let (name, tags) = (&call.by.name, call.by.tags(&call.metadata));
    reply::ok(&json!({ "name": name, "tags": tags, "is_internal_user": call.by.token().is_none() }))
}

pub async fn list(call: &Call) -> Answer {
    call.list_json(call.metadata.users().map(|user| to_json(&call.metadata, user)).collect()).await
}

pub async fn without_permissions(call: &Call) -> Answer {
    let permitted: BTreeSet<&Name> =
        call.metadata.vhosts().flat_map(|it| it.permissions().map(|(user, _)| user)).collect();
    let users = call.metadata.users().filter(|user| !permitted.contains(&user.name));
    call.list_json(users.map(|user| to_json(&call.metadata, user)).collect()).await
}

pub async fn get(call: &Call) -> Answer {
    call.show_json(call.metadata.user(call.named("name")).map(|user| to_json(&call.metadata, user)))
}

/// As in RabbitMQ, leaving the password out takes it away. Only the command line changes tags alone.
pub async fn put(call: &Call) -> Answer {
    let mut object = call.object()?;
    if !call.by.is_operator() && object.get("password").or(object.get("password_hash")).is_none() {
        object.0.insert("password_hash".to_owned(), "".into());
    }
    call.provide(from_json(&call.state, &call.metadata, &object)?).await?;
    reply::stored(call.metadata.user(call.named("name")).is_some())
}

pub async fn delete(call: &Call) -> Answer {
    let user = call.metadata.user(call.named("name")).ok_or_else(Failure::missing)?;
    call.provide([Provision::DeleteUser(user.name.clone())]).await.and_then(|()| reply::done())
}

pub async fn delete_many(call: &Call) -> Answer {
    let names: BTreeSet<String> = required("users", call.object()?.list("users")?)?.into_iter().collect();
    let users = names.iter().filter_map(|name| call.metadata.user(name));
    let deletions: Vec<_> = users.map(|user| Provision::DeleteUser(user.name.clone())).collect();
    call.provide(deletions).await.and_then(|()| reply::done())
}

pub async fn authenticate(call: &Call) -> Answer {
    match Principal::with_password(&call.metadata, call.named("name"), call.object()?.text("password")?.as_bytes()) {
        Some(_) => reply::done(),
        None => Err(Failure::refused("no such user with that password")),
    }
}

pub async fn hash_password(call: &Call) -> Answer {
    let hash = PasswordHash::new(
        call.node().settings().first_start.hashing,
        rand::random(),
        call.named("password").as_bytes(),
    );
    reply::ok(&json!({ "ok": BASE64_STANDARD.encode(hash.salted) }))
}
