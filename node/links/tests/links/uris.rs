use leveret_links::Uri;
use proptest::prelude::*;

use crate::seeded;

#[test]
fn the_parts_are_decoded_and_defaults_fill_the_gaps() {
    for (text, address, user, password, vhost) in [
        ("amqp://", None, None, None, None),
        ("amqp:///shop%2Feu", None, None, None, Some("shop/eu")),
        ("amqp://ada@/v", None, Some("ada"), None, Some("v")),
        (" AMQP://mq/ ", Some(("mq", 5672)), None, None, None),
        ("amqps://a%40b:p%3A%2F@mq/%2f", Some(("mq", 5671)), Some("a@b"), Some("p:/"), Some("/")),
        ("amqp://ada:p:w@[::1]:7/café", Some(("::1", 7)), Some("ada"), Some("p:w"), Some("café")),
    ] {
        let uri = Uri::parse(text).unwrap();
        let found = uri.address.as_ref().map(|(host, port)| (host.as_str(), *port));
        assert_eq!(
            (found, uri.user.as_deref(), uri.password.as_deref(), uri.vhost.as_deref()),
            (address, user, password, vhost),
            "{text}"
        );
    }
}

#[test]
fn a_refusal_names_its_cause() {
    for (text, cause) in [
        ("http://mq", "expected amqp://"),
        ("amqp://mq:99999", "expected amqp://"),
        ("amqp://mq/a/b", "expected amqp://"),
        ("amqp://:5672", "needs a host"),
        ("amqp://mq/%ff", "UTF-8"),
        ("amqp://mq?heartbeat=often", "`heartbeat`"),
        ("amqps://mq?verify=yes", "verify_peer or verify_none"),
        ("amqps://mq?keyfile=key.pem", "needs `certfile`"),
    ] {
        let refusal = Uri::parse(text).unwrap_err();
        assert!(refusal.contains(cause), "{text}: {refusal}");
    }
}

#[test]
fn keys_that_mean_nothing_are_named() {
    assert_eq!(
        Uri::parse("amqp://mq?heartbeats=1&heartbeat=1&verify=verify_none").unwrap().ignored,
        ["heartbeats", "verify"]
    );
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn no_part_of_a_password_is_shown_even_if_it_was_not_encoded(
        before in "[0-9a-c/?#@:%=& ]{0,4}", after in "[0-9a-c/?#@:%=& ]{0,4}", rest in "(:1)?(/v)?(\\?heartbeat=1)?"
    ) {
        let shown = format!("{:?}", Uri::parse(&format!("amqp://ada:{before}secret{after}@mq{rest}")));
        prop_assert!(!shown.contains("secret"), "{shown}");
    }
}
