//! Who may log in, how, and from where.

use super::list_or_none;
use crate::config::GUEST;
use crate::settings::{Setting, Settings};
use crate::value::{Parsed, boolean, name, unless, word};
use crate::{Config, Mechanism, PasswordHashing};

const MECHANISMS: &[(&str, Mechanism)] =
    &[("PLAIN", Mechanism::Plain), ("AMQPLAIN", Mechanism::AmqPlain), ("ANONYMOUS", Mechanism::Anonymous)];

const HASHINGS: &[(&str, PasswordHashing)] = &[
    ("rabbit_password_hashing_sha256", PasswordHashing::Sha256),
    ("rabbit_password_hashing_sha512", PasswordHashing::Sha512),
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
    read_loopback_users(settings, config);
    read_anonymous_login(settings, config);
    read_mechanisms(settings, config);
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
    let mut listed = settings.all("auth_mechanisms.*", mechanism);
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

fn mechanism(text: &str) -> Parsed<Mechanism> {
    word(MECHANISMS)(text).map_err(|allowed| allowed + "; Leveret has no other mechanism, such as EXTERNAL")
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
