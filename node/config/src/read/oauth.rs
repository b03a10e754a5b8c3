//! The `auth_oauth2.*` keys.

use std::collections::BTreeMap;

use crate::oauth::{KeyServer, OAuth};
use crate::settings::Settings;
use crate::value::{Parsed, any_text, boolean, name, path, word};
use crate::{AuthBackend, Config};

/// Those with a public key. Under the others, whoever can check a token can also make one.
const ALGORITHMS: [&str; 9] = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "EdDSA"];
const VERIFICATION: &[(&str, bool)] = &[("verify_peer", true), ("verify_none", false)];

pub(super) fn read(settings: &mut Settings, config: &mut Config) {
    let first_line = settings.first("auth_oauth2.**");
    let id = settings.value("auth_oauth2.resource_server_id", name).unwrap_or_default();
    let username_claims = settings.all("auth_oauth2.preferred_username_claims.*", name).into_iter();
    let algorithms = settings.all("auth_oauth2.algorithms.*", word(&ALGORITHMS.map(|name| (name, name))));
    let signing_keys = settings.all("auth_oauth2.signing_keys.*", path).into_iter();
    let oauth = OAuth {
        verifies_audience: settings.value("auth_oauth2.verify_aud", boolean).unwrap_or(true),
        scope_prefix: settings.value("auth_oauth2.scope_prefix", any_text).unwrap_or_else(|| format!("{id}.")),
        resource_server_id: id,
        additional_scopes: settings.value("auth_oauth2.additional_scopes_key", words).unwrap_or_default(),
        scope_aliases: scope_aliases(settings),
        username_claims: username_claims.map(|claim| claim.value).chain(["sub".into(), "client_id".into()]).collect(),
        algorithms: if algorithms.is_empty() {
            ALGORITHMS.into()
        } else {
            algorithms.iter().map(|it| it.value).collect()
        },
        default_key: settings.value("auth_oauth2.default_key", name).unwrap_or_else(|| "default".into()),
        signing_keys: signing_keys.map(|file| (file.key.last_word().into(), file.value)).collect(),
        key_server: key_server(settings),
    };
    if !config.auth_backends.contains(&AuthBackend::OAuth) {
        let reason = "`auth_backends` does not list `oauth2`";
        first_line.inspect(|line| settings.overruled(line, reason));
        settings.note_overruled("auth_oauth2.**", reason);
        return;
    }
    // A key that is there but invalid has been reported already.
    let lacks = |patterns: &[&str]| patterns.iter().all(|pattern| settings.first(pattern).is_none());
    let sources = ["auth_oauth2.issuer", "auth_oauth2.jwks_uri", "auth_oauth2.jwks_url", "auth_oauth2.signing_keys.*"];
    let missing = [
        (lacks(&["auth_oauth2.resource_server_id"]), "`auth_oauth2.resource_server_id`"),
        (lacks(&sources), "keys: `auth_oauth2.issuer`, `auth_oauth2.jwks_uri` or `auth_oauth2.signing_keys.NAME`"),
    ];
    for (_, what) in missing.into_iter().filter(|(is_missing, _)| *is_missing) {
        let Some(backends) = settings.first("auth_backends.**") else { continue };
        settings.reject(&backends, &format!("begins a list with `oauth2` in it, which needs {what}"));
    }
    config.oauth = Some(oauth);
}

/// An alias that cannot be part of a key, such as `api://admin`, takes two lines under one index.
fn scope_aliases(settings: &mut Settings) -> BTreeMap<String, Vec<String>> {
    let plain = settings.all("auth_oauth2.scope_aliases.*", words).into_iter();
    let mut aliases: BTreeMap<_, _> = plain.map(|alias| (alias.key.last_word().to_owned(), alias.value)).collect();
    let names = settings.all("auth_oauth2.scope_aliases.*.alias", any_text);
    let mut scopes = settings.all("auth_oauth2.scope_aliases.*.scope", words);
    for name in names {
        match scopes.iter().position(|scopes| scopes.key.word(2) == name.key.word(2)) {
            Some(index) => drop(aliases.insert(name.value, scopes.remove(index).value)),
            None => settings.overruled(&name, "no `.scope` line goes with it"),
        }
    }
    scopes.iter().for_each(|scopes| settings.overruled(scopes, "no `.alias` line goes with it"));
    aliases
}

fn key_server(settings: &mut Settings) -> Option<KeyServer> {
    let key_set = settings.value("auth_oauth2.jwks_uri", https_url);
    let key_set = key_set.or(settings.value("auth_oauth2.jwks_url", https_url));
    let issuer = settings.value("auth_oauth2.issuer", https_url);
    let discovery_path = settings.value("auth_oauth2.discovery_endpoint_path", any_text);
    let parameters = settings.all("auth_oauth2.discovery_endpoint_params.*", any_text).into_iter();
    let verification = settings.value("auth_oauth2.https.verify", word(VERIFICATION));
    let verification = verification.or(settings.value("auth_oauth2.https.peer_verification", word(VERIFICATION)));
    let authorities_file = settings.value("auth_oauth2.https.cacertfile", path);
    // A server that shows no certificate is refused either way, as in RabbitMQ.
    settings.one("auth_oauth2.https.fail_if_no_peer_cert", boolean);
    let names = settings.one("auth_oauth2.https.hostname_verification", word(&[("wildcard", true), ("none", false)]));
    if let Some(none) = names.filter(|names| !names.value && verification != Some(false)) {
        settings.overruled(&none, "a certificate that is verified must always name its host");
    }
    let discovery = issuer.map(|issuer| {
        let path = discovery_path.as_deref().unwrap_or(".well-known/openid-configuration");
        format!("{}/{}", issuer.trim_end_matches('/'), path.trim_start_matches('/'))
    });
    Some(KeyServer {
        is_discovery: key_set.is_none(),
        url: key_set.or(discovery)?,
        discovery_parameters: parameters.map(|it| (it.key.last_word().to_owned(), it.value)).collect(),
        verifies_peer: verification.unwrap_or(true),
        authorities_file,
    })
}

fn https_url(text: &str) -> Parsed<String> {
    let is_url = text.strip_prefix("https://").is_some_and(|rest| !rest.is_empty() && !rest.contains(' '));
    is_url.then(|| text.into()).ok_or_else(|| "a URL that starts with https://".into())
}

fn words(text: &str) -> Parsed<Vec<String>> {
    Ok(text.split_whitespace().map(Into::into).collect())
}
