use leveret_config::Config;

use crate::{clean, parse, refused, warned};

#[test]
fn a_misspelt_key_is_an_error_with_a_suggestion() {
    assert_eq!(
        parse("listners.tcp.default = 5672").unwrap_err().to_string(),
        "leveret.conf line 1: unknown key `listners.tcp.default`; did you mean `listeners.tcp.default`?"
    );
    for (written, meant) in [
        ("HEARTBEAT", "heartbeat"),
        ("default_password", "default_pass"),
        ("default_user_tags", "default_user_tags.NAME"),
        ("management.tcp.prot", "management.tcp.port"),
        ("ssl_option.certfile", "ssl_options.certfile"),
        ("journal.max-size", "journal.max_size"),
    ] {
        refused(&format!("{written} = 1"), &format!("did you mean `{meant}`?"));
    }
}

#[test]
fn a_key_like_no_other_gets_no_suggestion() {
    assert_eq!(parse("colour = red").unwrap_err().to_string(), "leveret.conf line 1: unknown key `colour`");
}

#[test]
fn a_rabbitmq_key_without_effect_is_a_warning() {
    for key in [
        "stream.initial_credits",
        "management.rates_mode",
        "cluster_formation.discovery_retry_limit",
        "node_tags.region",
        "tcp_listen_options.linger.on",
        "log.connection.level",
        "mqtt.vhost",
        "raft.wal_max_size_bytes",
    ] {
        let warning = format!("line 1: `{key}` is a RabbitMQ setting that has no effect");
        assert_eq!(warned(&format!("{key} = 1"), &warning), Config::default());
    }
}

#[test]
fn asking_for_protection_that_is_missing_is_an_error() {
    for (line, cause) in [
        ("trust_store.directory = trusted", "trusted certificates"),
        ("stomp.listeners.ssl.1 = 61614", "TLS"),
        ("management.oauth_enabled = true", "set it to `false`"),
        ("auth_backends.1.authz = ldap", "`internal` or `oauth2`"),
        ("auth_ldap.port = 389", "authentication backend"),
        ("auth_oauth2.resource_server_type = x", "rich authorization"),
        ("default_users.ada.password = x", "further users"),
        ("definitions.import_backend = https", "`local_filesystem`"),
        ("default_pass = encrypted:abc", "cannot decrypt"),
    ] {
        refused(line, cause);
    }
}

#[test]
fn asking_for_what_leveret_does_anyway_is_accepted() {
    let text = "mqtt.listeners.ssl = none\nmanagement.oauth_enabled = false\nstomp.ssl_cert_login = FALSE";
    assert_eq!(clean(text), Config::default());
}
