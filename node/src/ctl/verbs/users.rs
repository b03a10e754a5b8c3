//! Users, their passwords and their limits.

use std::io::{self, BufRead, IsTerminal, Read};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use leveret_broker::access::{Hashing, PasswordHash};

use super::prelude::*;

const LONGEST_PASSWORD_BYTES: u64 = 64 << 10;

#[rustfmt::skip]
pub const VERBS: &[Verb] = &[
    verb(CTL, Trust, ["add_user <username> [password] --pre-hashed-password",
        "Add a user; a password that is not given is read from standard input",
        "Adding user \"{username}\" ..."], add),
    verb(CTL, Trust, ["change_password <username> [password]", "Change a user's password",
        "Changing password for user \"{username}\" ..."],
        |call| call.put(USER, json!({ "tags": call.get(USER)?["tags"], "password": password(call)? }))),
    verb(CTL, Cluster, ["clear_password <username>", "Keep a user from logging in with any password",
        "Clearing password for user \"{username}\" ..."],
        |call| call.put(USER, json!({ "tags": call.get(USER)?["tags"], "password_hash": "" }))),
    verb(CTL, Cluster, ["delete_user <username>", "Delete a user, and close its connections",
        "Deleting user \"{username}\" ..."],
        |call| if call.exists(USER)? { call.delete(USER) } else { Ok(Answer::Done) }),
    verb(CTL, Cluster, ["set_user_tags <username> [tags...]", "Replace a user's tags",
        "Setting tags for user \"{username}\" to [{tags}] ..."],
        |call| call.get(USER).and_then(|_| call.put(USER, json!({ "tags": call.words("tags") })))),
    verb(LOOKS, Cluster, ["list_users", "Show the users and their tags", "Listing users ..."],
        |call| list(call, "users", "user=name tags")),
    verb(CTL, Trust, ["authenticate_user <username> [password]", "Check a user's password",
        "Authenticating user \"{username}\" ..."], authenticate),
    verb(CTL, Nothing, ["hash_password [password]", "Print a salted SHA-256 hash, for definitions or add_user",
        "Will hash provided password"], hash),
    verb(CTL, Cluster, ["set_user_limits <username> <definition>", "Set max-connections or max-channels, as JSON",
        "Setting user limits to \"{definition}\" for user \"{username}\" ..."], set_limits),
    verb(CTL, Cluster, ["clear_user_limits <username> <limit:max-connections|max-channels|all>", "Lift a user's limits",
        "Clearing \"{limit}\" limit for user \"{username}\" ..."], clear_limits),
    verb(LOOKS, Cluster, ["list_user_limits --user=guest --global", "Show a user's limits, or all users'",
        "Listing user limits ..."], list_limits),
];

const USER: &str = "users/{username}";
const LIMITS: [&str; 2] = ["max-connections", "max-channels"];

fn password(call: &Call) -> Result<String> {
    if let Some(password) = call.optional("password") {
        return Ok(password.to_owned());
    }
    if io::stdin().is_terminal() {
        eprint!("Password: ");
    }
    let mut line = String::new();
    match io::stdin().lock().take(LONGEST_PASSWORD_BYTES).read_line(&mut line)? as u64 {
        0 => Err(failure(BAD_DATA, "Password is not provided via argument or stdin")),
        LONGEST_PASSWORD_BYTES => Err(failure(BAD_DATA, "the password is too long")),
        _ => Ok(line.trim_start_matches('\u{feff}').trim().to_owned()),
    }
}

fn add(call: &Call) -> Result<Answer> {
    let (password, is_hashed) = (password(call)?, call.has("pre-hashed-password"));
    if is_hashed && BASE64_STANDARD.decode(&password).is_err() {
        return Err(failure(BAD_DATA, "the password hash is not Base64"));
    }
    if call.exists(USER)? {
        return Err(call.fail(SOFTWARE, "User \"{username}\" already exists"));
    }
    call.put(USER, json!({ "tags": [], if is_hashed { "password_hash" } else { "password" }: password }))?;
    let advice = "Done. The user can open no virtual host until set_permissions lets it.";
    let document = json!({ "status": "ok", "result": "ok", "node": call.node(), "message": advice });
    Ok(Answer::Report(Vec::from_iter((!call.is_quiet()).then(|| advice.to_owned())), document))
}

fn authenticate(call: &Call) -> Result<Answer> {
    let body = json!({ "password": password(call)? }).to_string();
    match call.request("POST users/{username}/authenticate", body)? {
        reply if matches!(reply.status, 401 | 404) => {
            Err(call.fail(BAD_DATA, "failed to authenticate user \"{username}\""))
        }
        reply => call.accept("", reply).map(|_| Answer::value(call, "Success".to_owned())),
    }
}

fn hash(call: &Call) -> Result<Answer> {
    let password = password(call)?;
    if password.is_empty() {
        return Err(failure(BAD_DATA, "the password cannot be empty"));
    }
    let hash = PasswordHash::new(Hashing::Sha256, rand::random(), password.as_bytes());
    let hash = BASE64_STANDARD.encode(hash.salted);
    Ok(Answer::line(hash.clone(), json!({ "message": hash })))
}

/// All are checked first, since the API takes one at a time.
fn set_limits(call: &Call) -> Result<Answer> {
    let Value::Object(limits) = call.json("definition")? else { bail!("the definition is not a JSON object") };
    if let Some((name, _)) = limits.iter().find(|(name, value)| !LIMITS.contains(&name.as_str()) || !value.is_i64()) {
        bail!("invalid limit '{name}': expected {}, with a whole number", LIMITS.join(" or "));
    }
    for (name, value) in limits {
        call.put(&format!("user-limits/{{username}}/{name}"), json!({ "value": value }))?;
    }
    Ok(Answer::Done)
}

fn clear_limits(call: &Call) -> Result<Answer> {
    for name in LIMITS.into_iter().filter(|name| ["all", name].contains(&call.word("limit"))) {
        call.clear(&format!("user-limits/{{username}}/{name}"))?;
    }
    Ok(Answer::Done)
}

fn list_limits(call: &Call) -> Result<Answer> {
    if call.has("global") {
        return list_encoded(call.list("user-limits")?, "value", "user limits=value");
    }
    let limits = call.get("users/{user}")?.get("limits").map_or("{}".to_owned(), Value::to_string);
    Ok(Answer::line(limits.clone(), json!({ "message": limits })))
}
