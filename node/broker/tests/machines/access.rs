//! Scopes, provisions that fail or outlive a snapshot, and the census.

use leveret_broker::access::Permission::{Configure, Read, Write};
use leveret_broker::access::{Census, Permissions, Principal, Token};
use leveret_broker::metadata::*;
use leveret_broker::{Name, Refusal};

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
