//! Who may log in, how, and from where.

use std::collections::BTreeMap;

use super::list_or_none;
use crate::config::GUEST;
use crate::settings::{Setting, Settings};
use crate::value::{Parsed, any_text, boolean, integer, name, unless, word};
use crate::{AuthBackend, Config, Mechanism, PasswordHashing};

const MECHANISMS: &[(&str, Mechanism)] = &[
    ("PLAIN", Mechanism::Plain),
    ("AMQPLAIN", Mechanism::AmqPlain),
    ("ANONYMOUS", Mechanism::Anonymous),
    ("EXTERNAL", Mechanism::External),
];

const BACKENDS: &[(&str, AuthBackend)] = &[
    ("internal", AuthBackend::Internal),
    ("rabbit_auth_backend_internal", AuthBackend::Internal),
    ("oauth", AuthBackend::OAuth),
    ("oauth2", AuthBackend::OAuth),
    ("rabbit_auth_backend_oauth2", AuthBackend::OAuth),
];

#[derive(Clone, Copy, PartialEq)]
enum Validator {
    Nothing,
    Length,
    Pattern,
}

const VALIDATORS: &[(&str, Validator)] = &[
    ("rabbit_credential_validator_accept_everything", Validator::Nothing),
    ("rabbit_credential_validator_min_password_length", Validator::Length),
    ("rabbit_credential_validator_password_regexp", Validator::Pattern),
];
const DEFAULT_MIN_PASSWORD_LENGTH: usize = 5;

const HASHINGS: &[(&str, PasswordHashing)] = &[
    ("rabbit_password_hashing_sha256", PasswordHashing::Sha256),
    ("rabbit_password_hashing_sha512", PasswordHashing::Sha512),
    ("rabbit_password_hashing_md5", PasswordHashing::Md5),
];

pub(super) fn read(settings: &mut Settings, config: &mut Config) {
    settings.set(&mut config.default_user, "default_user", name);
    settings.set(&mut config.default_pass, "default_pass", password);
    settings.set(&mut config.default_vhost, "default_vhost", name);
    settings.set(&mut config.password_hashing, "password_hashing_module", word(HASHINGS));
    let tags = settings.all("default_user_tags.*", boolean);
    if !tags.is_empty() {
        config.default_user_tags = names_set_to_true(&tags);
    }
    let permissions = &mut config.default_permissions;
    settings.set(&mut permissions.configure, "default_permissions.configure", any_text);
    settings.set(&mut permissions.write, "default_permissions.write", any_text);
    settings.set(&mut permissions.read, "default_permissions.read", any_text);
    config.event_vhost = settings.value("event_exchange.vhost", name).unwrap_or_else(|| config.default_vhost.clone());
    read_password_rule(settings, config);
    read_backends(settings, config);
    read_loopback_users(settings, config);
    read_anonymous_login(settings, config);
    read_mechanisms(settings, config);
}

fn read_password_rule(settings: &mut Settings, config: &mut Config) {
    let backend = settings.one("credential_validator.validation_backend", word(VALIDATORS));
    let min_length = settings.one("credential_validator.min_length", integer(1..=usize::from(u16::MAX)));
    let pattern = settings.one("credential_validator.regexp", any_text);
    let validator = backend.as_ref().map_or(Validator::Nothing, |backend| backend.value);
    let not_chosen = "`credential_validator.validation_backend` does not name the validator that reads it";
    if validator == Validator::Length {
        config.password_rule.min_length = Some(min_length.map_or(DEFAULT_MIN_PASSWORD_LENGTH, |length| length.value));
    } else if let Some(min_length) = min_length {
        settings.overruled(&min_length, not_chosen);
    }
    match (backend.filter(|_| validator == Validator::Pattern), pattern) {
        (Some(_), Some(pattern)) => config.password_rule.pattern = Some(pattern.value),
        (Some(backend), None) => settings.reject(&backend, "needs `credential_validator.regexp`"),
        (None, Some(pattern)) => settings.overruled(&pattern, not_chosen),
        (None, None) => {}
    }
}

fn read_backends(settings: &mut Settings, config: &mut Config) {
    let backend = |text: &str| {
        word(BACKENDS)(text).map_err(|_| "`internal` or `oauth2`, since Leveret has no other backend".to_owned())
    };
    let mut chain = BTreeMap::new();
    for pattern in ["auth_backends.*", "auth_backends.*.authn", "auth_backends.*.authz"] {
        for link in settings.all(pattern, backend) {
            let Ok(position) = link.key.word(1).parse::<u32>() else {
                settings.reject(&link, "needs a number for its place in the order, as in `auth_backends.1`");
                continue;
            };
            if chain.insert(position, link.value).is_some_and(|other| other != link.value) {
                settings.reject(&link, "names a second backend for one place; one must both log in and authorise");
            }
        }
    }
    if !chain.is_empty() {
        config.auth_backends = chain.into_values().collect();
        config.auth_backends.dedup();
    }
}

fn read_loopback_users(settings: &mut Settings, config: &mut Config) {
    let Some(users) = list_or_none(settings, "loopback_users", "loopback_users.*", boolean) else { return };
    config.loopback_users = names_set_to_true(&users);
    // As in RabbitMQ the lines replace the default, so restricting one user quietly frees the best-known one.
    if let Some(first) = users.first()
        && config.default_user == GUEST
        && !users.iter().any(|user| user.key.last_word() == GUEST)
    {
        let problem =
            "replaces the default list, so `guest` may connect from anywhere; add `loopback_users.guest = true`";
        settings.warn(first, problem);
    }
}

fn read_anonymous_login(settings: &mut Settings, config: &mut Config) {
    let user = settings.one("anonymous_login_user", unless("none", name));
    let pass = settings.one("anonymous_login_pass", unless("none", password));
    if let (Some(user), Some(pass)) = (&user, &pass)
        && user.value.is_some() != pass.value.is_some()
    {
        settings.overruled(if user.value.is_some() { user } else { pass }, "`none` turns anonymous login off");
    }
    let or_guest = |setting: Option<Setting<_>>| setting.map_or(Some(GUEST.to_owned()), |setting| setting.value);
    config.anonymous_login = or_guest(user).zip(or_guest(pass));
}

fn read_mechanisms(settings: &mut Settings, config: &mut Config) {
    let usable = |mechanism: &Mechanism| *mechanism != Mechanism::Anonymous || config.anonymous_login.is_some();
    let mut listed = settings.all("auth_mechanisms.*", word(MECHANISMS));
    if listed.is_empty() {
        config.auth_mechanisms.retain(usable);
        return;
    }
    listed.sort_by(|left, right| left.key.last_word().cmp(right.key.last_word()));
    let mut offered = Vec::new();
    for mechanism in &listed {
        if !usable(&mechanism.value) {
            settings.overruled(mechanism, "anonymous login is turned off");
        } else if offered.contains(&mechanism.value) {
            settings.overruled(mechanism, "that mechanism is already listed");
        } else {
            offered.push(mechanism.value);
        }
    }
    if offered.is_empty() {
        settings.reject(&listed[0], "leaves no way to log in, because anonymous login is turned off; add `PLAIN`");
    }
    config.auth_mechanisms = offered;
}

fn names_set_to_true(flags: &[Setting<bool>]) -> Vec<String> {
    flags.iter().filter(|flag| flag.value).map(|flag| flag.key.last_word().into()).collect()
}

fn password(text: &str) -> Parsed<String> {
    if text.starts_with("encrypted:") {
        Err("plain text, because Leveret cannot decrypt `encrypted:` values; `$(NAME)` reads the environment".into())
    } else if text.is_empty() {
        Err("a password that is not empty".into())
    } else {
        Ok(text.into())
    }
}
