use leveret_config::tls::{Demand, Options};

use crate::{clean, refused, warned};

const LISTENING: &str = "listeners.ssl.default = 5671\nssl_options.certfile = a.pem\n";
const VERIFYING: &str = "ssl_options.cacertfile = ca.pem\nssl_options.verify = verify_peer\n";

fn options(lines: &str) -> Options {
    clean(&format!("{LISTENING}{lines}")).tls.options.unwrap()
}

#[test]
fn verifying_requires_a_certificate_unless_told_otherwise() {
    assert_eq!(options("").client_certificate, Demand::NotAsked);
    assert_eq!(options(VERIFYING).client_certificate, Demand::Required);
    let lenient = options(&format!("{VERIFYING}ssl_options.fail_if_no_peer_cert = false"));
    assert_eq!(lenient.client_certificate, Demand::Optional);
}

#[test]
fn protection_that_would_not_be_given_is_an_error() {
    for line in
        ["listeners.ssl.1 = 5671", "cluster_tls = true", "prometheus.ssl.port = 1", "management.listener.ssl = true"]
    {
        refused(line, "certfile`");
    }
    for (lines, cause) in [
        ("ssl_options.verify = verify_peer", "needs `ssl_options.cacertfile`"),
        ("cluster_tls = true", "needs `ssl_options.cacertfile`"),
        ("ssl_options.fail_if_no_peer_cert = true", "verify = verify_peer"),
        (&format!("{VERIFYING}ssl_options.crl_check = true"), "needs a folder"),
        ("ssl_options.crl_sources.1 = http", "downloads no"),
        ("ssl_options.versions.1 = tlsv1.1", "leave no cipher suite"),
        ("ssl_options.versions.1 = tlsv1.3\nssl_options.ciphers.1 = ECDHE-RSA-AES128-GCM-SHA256", "leave no cipher"),
        ("ssl_options.key.PrivateKeyInfo = abc", "`ssl_options.keyfile`"),
        ("ssl_options.password = encrypted:abc", "cannot decrypt"),
        ("listeners.ssl.other = 5672", "repeats the address"),
    ] {
        refused(&format!("{LISTENING}{lines}"), cause);
    }
}

#[test]
fn what_has_no_effect_draws_a_warning() {
    warned("ssl_options.certfile = a.pem\nssl_options.keyfile = a.key", "none of `listeners.ssl.*`");
    for (lines, cause) in [
        ("ssl_options.versions.1 = tlsv1.2\nssl_options.versions.2 = tlsv1", "only TLS 1.2 and 1.3"),
        ("ssl_options.ciphers.1 = AES256-SHA\nssl_options.ciphers.2 = TLS_AES_128_GCM_SHA256", "only the suites"),
        ("ssl_options.reuse_sessions = true", "never resumes"),
        ("ssl_options.depth = 2", "`verify` is not"),
        ("ssl_cert_login_san_type = uri", "`ssl_cert_login_from` is not"),
    ] {
        warned(&format!("{LISTENING}{lines}"), cause);
    }
    options("ssl_options.client_renegotiation = false\nssl_options.secure_renegotiate = true");
}

#[test]
fn the_older_form_turns_the_plain_http_listener_into_one_with_tls() {
    let config = clean(
        "management.listener.port = 443\nmanagement.listener.ssl = true\nmanagement.listener.ssl_opts.certfile = a",
    );
    assert!(config.http.management.is_disabled);
    assert_eq!(config.tls.management.unwrap().endpoint.port, 443);
}

#[test]
fn the_password_is_not_shown() {
    assert!(!format!("{:?}", options("ssl_options.password = hunter2")).contains("hunter2"));
}
