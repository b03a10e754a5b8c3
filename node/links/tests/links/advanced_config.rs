use std::time::Duration;

use leveret_links::advanced_config::parse;
use leveret_links::{AckMode, Pace};
use proptest::prelude::*;
use proptest::sample::Index;

use crate::seeded;

const FILE: &str = include_str!("advanced.config");

#[test]
fn a_shovel_is_read_and_the_other_settings_are_named() {
    let config = parse(FILE, false).unwrap();
    let [(name, shovel)] = &config.shovels[..] else { panic!("{config:?}") };
    let reconnect_delay = Some(Duration::from_millis(2500));
    assert_eq!(shovel.pace, Pace { ack_mode: AckMode::OnPublish, prefetch: 10, reconnect_delay });
    assert_eq!((&**name, shovel.source.uris.len(), shovel.source.preparations.len()), ("orders", 2, 2));
    assert_eq!((shovel.exchange.as_deref(), shovel.key.as_deref()), (Some("amq.direct"), Some("from afar")));
    assert_eq!(config.ignored, ["rabbit.ssl_options", "rabbit.tags"]);
    let misspelt = parse(&FILE.replace("prefetch_count", "prefetch"), false).unwrap();
    assert_eq!(misspelt.ignored[2], "rabbitmq_shovel.shovels.orders.prefetch");
}

#[test]
fn it_does_not_matter_how_an_editor_saved_it() {
    let clean = parse(FILE, false).unwrap().shovels;
    for saved in [
        FILE.replace('\n', "\r\n"),
        FILE.replace('\n', "\r"),
        format!("\u{feff}{FILE}"),
        FILE.replace("  ", "\t"),
        FILE.trim().into(),
    ] {
        assert_eq!(parse(&saved, false).unwrap().shovels, clean);
    }
    for empty in ["", "%% nothing yet", "[].\n"] {
        assert!(parse(empty, false).unwrap().shovels.is_empty());
    }
}

#[test]
fn the_form_before_3_7_means_the_same() {
    let file = |shovel: &str| parse(&format!("[{{rabbitmq_shovel, [{{shovels, [{{s, [{shovel}]}}]}}]}}]."), false);
    let older = r#"{sources, [{broker, "amqp://a"}]}, {destinations, [{brokers, ["amqp://"]}]}, {queue, <<"q">>},
        {publish_fields, [{exchange, <<"x">>}]}"#;
    let newer = r#"{source, [{uris, ["amqp://a"]}, {queue, <<"q">>}]},
        {destination, [{uris, ["amqp://"]}, {publish_fields, [{exchange, <<"x">>}]}]}"#;
    assert_eq!(file(older).unwrap().shovels, file(newer).unwrap().shovels);
}

#[test]
fn a_refusal_names_the_line_or_the_key() {
    for (from, to, cause) in [
        ("\n].", "\n]", "line 29: expected a full stop"),
        ("{ack_mode, on_publish},", "{ack_mode, on_publish}", "line 25: expected `,` or `]`"),
        ("on_publish", "on_confirmed", "shovel `orders`: `ack_mode` must be"),
        ("amqp091", "amqp10", "source: `source_address` is missing"),
        ("'queue.bind'", "'basic.publish'", "a declaration is one of"),
        ("{ack_mode,", "{reconnect_delay, 1}, {ack_mode,", "`reconnect_delay` is given twice"),
        ("-1.5", &"[".repeat(100_000), "levels of nesting"),
    ] {
        let refusal = parse(&FILE.replace(from, to), false).unwrap_err();
        assert!(refusal.contains(cause), "{cause}: {refusal}");
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_damaged_file_never_shows_its_password(at: Index, cut in 0..4_usize, typed in "[\\]\\[{}<>\"',.%$#\\\\a1 é]{0,3}") {
        let at = at.index(FILE.len() - cut);
        let shown = format!("{:?}", parse(&format!("{}{typed}{}", &FILE[..at], &FILE[at + cut..]), false).err());
        prop_assert!(!shown.contains("secret"), "{shown}");
    }
}
