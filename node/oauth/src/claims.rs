//! What a token says: whom it is for, when it holds, and the scopes in all the places where RabbitMQ looks.

use std::collections::BTreeSet;
use std::time::{SystemTime, UNIX_EPOCH};

use leveret_broker::access::Token;
use leveret_config::oauth::OAuth;
use serde_json::{Map, Value};

type Claims = Map<String, Value>;

/// A token is used the moment it is made, by a provider whose clock may be ahead.
const CLOCK_SKEW_SECONDS: f64 = 60.0;
/// The second is where Keycloak puts the scopes of a requesting party token.
const SCOPE_PATHS: [&str; 2] = ["scope", "authorization.permissions.scopes"];

/// Returns when the token ends, in Unix milliseconds.
pub fn check(claims: &Claims, config: &OAuth) -> Result<Option<u64>, &'static str> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    let time = |name| claims.get(name).map(|time| time.as_f64().ok_or("the token's `exp` or `nbf` is not a number"));
    let (start, end) = (time("nbf").transpose()?, time("exp").transpose()?);
    if end.is_some_and(|end| end <= now) {
        return Err("the token has expired");
    }
    if start.is_some_and(|start| start > now + CLOCK_SKEW_SECONDS) {
        return Err("the token is not valid yet");
    }
    let audience = claims.get("aud").map(words).unwrap_or_default();
    if config.verifies_audience && !audience.contains(&config.resource_server_id.as_str()) {
        return Err("the token's `aud` does not hold `auth_oauth2.resource_server_id`");
    }
    Ok(end.map(|end| (end * 1000.0) as u64))
}

pub fn token(claims: &Claims, config: &OAuth, expires_at_ms: Option<u64>) -> Token {
    let mut written = BTreeSet::new();
    for path in SCOPE_PATHS.into_iter().chain(config.additional_scopes.iter().map(String::as_str)) {
        collect_scopes(claims, path, &config.resource_server_id, &mut written);
    }
    let aliased = written.iter().filter_map(|scope| config.scope_aliases.get(scope)).flatten();
    let own: BTreeSet<_> =
        written.iter().chain(aliased).filter_map(|it| it.strip_prefix(&config.scope_prefix)).collect();
    let subject = config.username_claims.iter().find_map(|name| claims.get(name)?.as_str().filter(|it| !it.is_empty()));
    Token {
        subject: subject.unwrap_or("unknown").to_owned(),
        tags: own.iter().filter_map(|scope| scope.strip_prefix("tag:")).map(str::to_owned).collect(),
        scopes: own.into_iter().map(str::to_owned).collect(),
        expires_at_ms,
        claims: claims.iter().filter_map(|(name, value)| Some((name.clone(), value.as_str()?.to_owned()))).collect(),
    }
}

/// The dotted path leads through objects and lists of them. A claim's own name may hold dots too, as a URL does.
fn collect_scopes(claims: &Claims, path: &str, server: &str, scopes: &mut BTreeSet<String>) {
    match claims.get(path) {
        Some(Value::Object(by_server)) => {
            scopes.extend(by_server.get(server).into_iter().flat_map(words).map(|scope| format!("{server}.{scope}")));
        }
        Some(listed) => scopes.extend(words(listed).into_iter().map(str::to_owned)),
        None => {}
    }
    let Some((inner, rest)) = path.split_once('.').and_then(|(first, rest)| Some((claims.get(first)?, rest))) else {
        return;
    };
    for inner in inner.as_array().map_or(std::slice::from_ref(inner), Vec::as_slice) {
        inner.as_object().inspect(|inner| collect_scopes(inner, rest, server, scopes));
    }
}

/// Of a list, or of text with spaces between them.
fn words(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => text.split(' ').filter(|word| !word.is_empty()).collect(),
        Value::Array(items) => items.iter().filter_map(Value::as_str).collect(),
        _ => Vec::new(),
    }
}
