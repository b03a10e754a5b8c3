//! Passwords, patterns, scopes, provisions that fail or outlive a snapshot, and the census.

use leveret_broker::access::Permission::{Configure, Read, Write};
use leveret_broker::access::{Census, Permissions, Principal, Token};
use leveret_broker::metadata::*;
use leveret_broker::{Name, Pattern, Refusal};

use crate::metadata::{VHOST, founded, queue};

fn provide(metadata: &mut Metadata, provisions: Vec<Provision>) -> Result<Vec<Effect>, Refusal> {
    let mut effects = Vec::new();
    let outcome = metadata.apply(&Source::default(), Command::Provide(provisions), &mut effects);
    assert!(outcome.is_ok() || effects.is_empty());
    outcome.map(|_| effects)
}

fn limit(limit: Limit, name: &str, value: i64) -> Provision {
    Provision::Limit { limit, name: name.into(), value: Some(value) }
}

fn holder_of(scope: &str) -> Principal {
    let claims = [("sub".to_owned(), "a*%2F".to_owned())].into();
    Principal::with_token(Token { scopes: vec![scope.to_owned()], claims, ..Token::default() })
}

#[test]
fn a_scope_matches_whole_names_and_a_claim_in_it_stays_text() {
    let metadata = founded();
    let vhost = metadata.vhost(VHOST).unwrap();
    for (scope, name, is_allowed) in [
        ("read:*/*", "q", true),
        ("read:%2F/q", "q", true),
        ("read:%2F/q", "qq", false),
        ("read:other/*", "q", false),
        ("write:*/*", "q", false),
        ("read:*", "q", false),
        ("read:*/a*b*c", "a-b-b-c", true),
        ("read:*/a*a", "a", false),
        ("read:*/a%2Ab", "a*b", true),
        ("read:*/a%2Ab", "axb", false),
        ("read:*/{vhost}-{sub}", "/-a*%2F", true),
        ("read:*/{sub}", "abc%2F", false),
        ("read:*/{absent}", "", false),
    ] {
        assert_eq!(holder_of(scope).check_queue(vhost, Read, name).is_ok(), is_allowed, "{scope} for {name}");
    }
    let holder = holder_of("write:*/*/mine.*");
    assert!(holder.check_topic(vhost, Write, "amq.topic", b"mine.1").is_ok());
    assert!(holder.check_topic(vhost, Write, "amq.topic", b"theirs.1").is_err());
    assert!(holder.check_topic(vhost, Write, "amq.direct", b"theirs.1").is_ok());
}

#[test]
fn provisions_take_effect_all_together_or_not_at_all() {
    let mut metadata = founded();
    let before = metadata.snapshot();
    let declare = Provision::Change { vhost: VHOST.into(), change: Change::DeclareQueue(queue("q")) };
    let permissions = Some(Permissions { read: "(".to_owned(), ..Permissions::default() });
    let broken = Provision::Permissions { vhost: VHOST.into(), user: "guest".into(), permissions };
    assert!(provide(&mut metadata, vec![declare, broken]).is_err());
    assert_eq!(metadata.snapshot(), before);
}

#[test]
fn a_snapshot_keeps_permissions_and_a_vhost_that_is_over_its_limit() {
    let mut metadata = founded();
    let permissions = Some(Permissions { configure: "^mine".to_owned(), ..Permissions::default() });
    let provisions = vec![
        Provision::Change { vhost: VHOST.into(), change: Change::DeclareQueue(queue("q")) },
        limit(Limit::VhostQueues, VHOST, 0),
        Provision::Permissions { vhost: VHOST.into(), user: "guest".into(), permissions },
    ];
    provide(&mut metadata, provisions).unwrap();
    let restored = Metadata::restore(&metadata.snapshot()).unwrap();
    assert_eq!(restored.snapshot(), metadata.snapshot());
    let (guest, vhost) =
        (Principal::with_password(&restored, "guest", b"guest").unwrap(), restored.vhost(VHOST).unwrap());
    assert!(guest.check_queue(vhost, Configure, "mine").is_ok());
    assert!(guest.check_queue(vhost, Configure, "q").is_err());
}

#[test]
fn a_vhost_goes_with_its_queues_and_limits() {
    let mut metadata = founded();
    let declare = Provision::Change { vhost: VHOST.into(), change: Change::DeclareQueue(queue("q")) };
    provide(&mut metadata, vec![declare, limit(Limit::VhostConnections, VHOST, 1)]).unwrap();
    let before = metadata.clone();
    let effects = provide(&mut metadata, vec![Provision::DeleteVhost(VHOST.into())]).unwrap();
    assert_eq!(effects, [Effect::VhostDeleted(VHOST.into()), Effect::QueueDeleted(QueueId(1))]);
    assert_eq!(metadata.deletions_since(&before), effects[..1]);
    assert_eq!(metadata.limits().count(), 0);
}

#[test]
fn a_limit_counts_other_nodes_for_as_long_as_they_are_up() {
    let (mut metadata, [here, there]) = (founded(), [Census::default(), Census::default()]);
    provide(&mut metadata, vec![limit(Limit::UserConnections, "guest", 2)]).unwrap();
    let (user, vhost) = (Name::from("guest"), Name::from(VHOST));
    let seats = [&here, &there].map(|census| census.admit(&metadata, &user, &vhost).unwrap());
    here.heard(7, there.own_limited(&metadata));
    assert!(here.admit(&metadata, &user, &vhost).is_err());
    here.keep_only(&[]);
    assert!(here.admit(&metadata, &user, &vhost).is_ok());
    drop(seats);
    assert_eq!(here.own_limited(&metadata), Default::default());
}

/// The expected value is from `rabbit_password:salted_hash` in RabbitMQ 4.2.5.
#[test]
fn a_hash_is_the_one_rabbitmq_computes() {
    let hash = PasswordHash::new(Hashing::Sha256, [0x90, 0x8d, 0xc6, 0x0a], b"test12");
    let hex: String = hash.salted.iter().map(|byte| format!("{byte:02X}")).collect();
    assert_eq!(hex, "908DC60AA5B924B3096B8897D65A3B5F80FA5DB62A94B83122CDF4F8FEAD10D515D8F391");
    assert!(hash.matches(b"test12"));
    assert!(!hash.matches(b"test13"));
}

#[test]
fn patterns_that_rabbitmq_takes_mean_the_same() {
    for (pattern, matching, other) in [
        (r"^(?!amq\.).*", "orders", "amq.topic"),
        (r"^((?!amq\.)(?!tmp).)*$", &*"a".repeat(255), "a-tmp"),
        (r"^(?=.*\d)(?!.*\s)", "q1", "q 1"),
        (r"^orders\.\w{1,255}$", "orders.eu_1", "orders.ä"),
        (r"^[\w-.]+$", "a-b.c", "a/b"),
        (r"^[^\W\d]\D\S$", "a-1", "1-1"),
        (r"^\Q*.(\E\\w$", r"*.(\w", r"*.(\a"),
    ] {
        let compiled = Pattern::new(pattern).unwrap();
        assert!(compiled.matches(matching) && !compiled.matches(other), "{pattern}");
    }
}

#[test]
fn a_pattern_whose_cost_has_no_small_bound_is_refused() {
    for pattern in ["(?=.*a$)".repeat(17), "(?:(?=(?:(?=.*a).)*).)*".to_owned(), "a\\".to_owned()] {
        assert!(Pattern::new(&pattern).is_err(), "{pattern}");
    }
}
