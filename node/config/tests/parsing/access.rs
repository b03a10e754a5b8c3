use leveret_config::{AuthBackend, Mechanism, PasswordHashing, PasswordRule};

use crate::{clean, refused, warned};

const OAUTH: &str = "auth_backends.1 = oauth\nauth_oauth2.resource_server_id = mq\n";

#[test]
fn certificates_and_old_hashes_can_be_asked_for() {
    let config = clean("auth_mechanisms.1 = EXTERNAL\npassword_hashing_module = rabbit_password_hashing_md5");
    assert_eq!((config.auth_mechanisms, config.password_hashing), (vec![Mechanism::External], PasswordHashing::Md5));
}

#[test]
fn one_backend_both_logs_in_and_authorises() {
    let both = "auth_backends.1.authn = internal\nauth_backends.1.authz = rabbit_auth_backend_internal";
    assert_eq!(clean(both).auth_backends, [AuthBackend::Internal]);
    refused("auth_backends.1.authn = oauth2\nauth_backends.1.authz = internal", "a second backend");
    refused("auth_backends.first = internal", "needs a number");
}

#[test]
fn oauth_needs_its_backend_a_name_and_keys() {
    assert_eq!(warned("auth_oauth2.resource_server_id = mq", "does not list `oauth2`").oauth, None);
    refused("auth_backends.1 = oauth2\nauth_oauth2.jwks_uri = https://a", "needs `auth_oauth2.resource_server_id`");
    refused(OAUTH, "needs keys");
    refused(&format!("{OAUTH}auth_oauth2.jwks_uri = http://a"), "https://");
}

#[test]
fn a_key_set_wins_over_discovery() {
    let text = format!("{OAUTH}auth_oauth2.issuer = https://a\nauth_oauth2.jwks_url = https://b\n");
    let oauth = clean(&text).oauth.unwrap();
    assert_eq!((oauth.scope_prefix.as_str(), oauth.key_server.unwrap().url.as_str()), ("mq.", "https://b"));
    refused(&format!("{text}auth_oauth2.algorithms.1 = HS256"), "`RS256`");
    warned(&format!("{text}auth_oauth2.https.hostname_verification = none"), "must always name its host");
    warned(&format!("{text}auth_oauth2.scope_aliases.1.alias = a"), "no `.scope` line");
}

#[test]
fn a_password_rule_needs_its_validator() {
    let by_pattern = "credential_validator.validation_backend = rabbit_credential_validator_password_regexp\n";
    let rule = clean(&format!("{by_pattern}credential_validator.regexp = ^.{{8}}")).password_rule;
    assert_eq!(rule, PasswordRule { min_length: None, pattern: Some("^.{8}".into()) });
    refused(by_pattern, "needs `credential_validator.regexp`");
    assert_eq!(warned("credential_validator.min_length = 8", "no effect").password_rule, PasswordRule::default());
}

#[test]
fn definitions_come_from_one_path_under_any_of_its_names() {
    for key in ["load_definitions", "management.load_definitions", "definitions.local.path"] {
        assert_eq!(clean(&format!("{key} = all.json")).definitions.unwrap().path.to_str(), Some("all.json"));
    }
    let text = "definitions.import_backend = local\ndefinitions.local.path = a\ndefinitions.skip_if_unchanged = true";
    assert!(clean(text).definitions.unwrap().skip_if_unchanged);
    warned("load_definitions = a\ndefault_user = ada", "line 2: `default_user` has no effect");
    refused("load_definitions = a\ndefinitions.local.path = b", "different paths");
    refused("definitions.import_backend = local", "needs `definitions.local.path`");
}
