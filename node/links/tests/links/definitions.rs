use std::time::Duration;

use leveret_links::{AckMode, DeleteAfter, LinkId, Pace, Preparation, Shovel, Upstream};
use serde_json::{Value, json};

fn shovel(changes: Value) -> Result<Shovel, String> {
    let mut value = json!({"src-uri": "amqp://", "src-queue": "in", "dest-uri": ["amqp://a", "amqp://b"]});
    value.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    Shovel::parse(&value, false)
}

#[test]
fn the_defaults_lose_nothing() {
    let pace = Pace { ack_mode: AckMode::OnConfirm, prefetch: 1000, reconnect_delay: Some(Duration::from_secs(5)) };
    let (shovel, upstream) = (shovel(json!({})).unwrap(), Upstream::parse(&json!({"uri": "amqp://a"})).unwrap());
    assert_eq!((shovel.pace, shovel.drops_unroutable, shovel.delete_after), (pace, false, DeleteAfter::Never));
    assert_eq!((upstream.pace, upstream.max_hops, upstream.expires_ms), (pace, 1, None));
}

#[test]
fn older_spellings_mean_the_same() {
    let older = json!({"prefetch-count": 3, "delete-after": 9, "add-forward-headers": true, "publish-properties": []});
    let newer = json!({"src-prefetch-count": 3, "src-delete-after": 9, "dest-add-forward-headers": true});
    assert_eq!(shovel(older).unwrap(), shovel(newer).unwrap());
}

#[test]
fn a_predeclared_queue_is_only_looked_for() {
    let found = shovel(json!({"src-predeclared": true})).unwrap().source.preparations;
    assert_eq!(found, [Preparation::Queue { name: "in".into(), arguments: None }]);
}

#[test]
fn the_local_protocol_dials_no_host() {
    let shovel = shovel(json!({"src-protocol": "local", "src-uri": "amqps://localhost/v"})).unwrap();
    assert_eq!((&shovel.source.uris[0].address, &*shovel.source.uris[0].public), (&None, "amqp:///v"));
}

#[test]
fn a_refusal_names_the_key() {
    for (key, value) in [
        ("src-uri", json!([])),
        ("src-uri", json!(null)),
        ("dest-uri", json!(["amqp://a", 7])),
        ("src-queue", json!("")),
        ("src-queue", json!("x".repeat(256))),
        ("src-exchange", json!("beside a queue")),
        ("src-prefetch-count", json!(65536)),
        ("src-delete-after", json!(-1)),
        ("src-consumer-args", json!("x")),
        ("reconnect-delay", json!(-1)),
        ("dest-publish-properties", json!({"colour": "red"})),
        ("dest-publish-properties", json!({"expiration": "soon"})),
        ("dest-unroutable", json!(true)),
        ("dest_queue", json!("out")),
    ] {
        let refusal = shovel(json!({key: value})).unwrap_err();
        assert!(refusal.contains(&format!("`{key}`")), "{key}: {refusal}");
    }
    for (key, value) in [("max-hops", json!(0)), ("queue-type", json!("stream")), ("ha-policy", json!("all"))] {
        let refusal = Upstream::parse(&json!({"uri": "amqp://", key: value})).unwrap_err();
        assert!(refusal.contains(&format!("`{key}`")), "{key}: {refusal}");
    }
}

/// Pauses and bookmarks are stored under these.
#[test]
fn stored_keys_stay_as_they_are() {
    assert_eq!(&*LinkId::shovel(Some("/".into()), "s".into()).key(), r#"["dynamic","/","s"]"#);
    assert_eq!(&*LinkId::shovel(None, "s".into()).key(), r#"["static","","s"]"#);
}
