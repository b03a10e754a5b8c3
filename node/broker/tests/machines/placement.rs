//! Where queues are put, and how that follows the nodes.

use leveret_broker::message::{TableBuilder, Value};
use leveret_broker::metadata::*;

use crate::metadata::queue;

fn profile(id: u64, zone: Option<&str>) -> Profile {
    Profile { id, name: format!("n{id}").into(), zone: zone.map(str::to_owned), ..Profile::default() }
}

fn cluster_of(nodes: Vec<Profile>) -> Metadata {
    let password = PasswordHash::new(Hashing::Sha256, [0; SALT_BYTES], b"guest");
    let (user, mut metadata) = (User { name: "guest".into(), password, tags: Vec::new() }, Metadata::default());
    metadata
        .apply(&from(1), Command::Found { nodes, vhost: "/".into(), user, terms: Default::default() }, &mut Vec::new())
        .unwrap();
    metadata
}

fn from(node: u64) -> Source {
    Source { node, quorum_group_size: 3, ..Source::default() }
}

fn declare(metadata: &mut Metadata, source: &Source, definition: QueueDefinition) -> Vec<u64> {
    let (name, change) = (definition.name.clone(), Change::DeclareQueue(definition));
    metadata.apply(source, Command::Change { vhost: "/".into(), change }, &mut Vec::new()).unwrap();
    members(metadata, &name)
}

fn quorum(name: &str) -> QueueDefinition {
    QueueDefinition { kind: QueueKind::Quorum, ..queue(name) }
}

fn with(definition: QueueDefinition, name: &str, value: Value<'_>) -> QueueDefinition {
    QueueDefinition {
        arguments: TableBuilder::default().with(name, value).table().as_bytes().to_vec().into(),
        ..definition
    }
}

fn members(metadata: &Metadata, name: &str) -> Vec<u64> {
    metadata.vhost("/").unwrap().queue(name).unwrap().placement.members.clone()
}

fn change(metadata: &mut Metadata, change: ClusterChange) {
    metadata.apply(&from(1), Command::Cluster(change), &mut Vec::new()).unwrap();
}

#[test]
fn the_declaring_node_leads_unless_a_locator_says_otherwise() {
    let mut metadata = cluster_of((1..=3).map(|id| profile(id, None)).collect());
    let (balancing, locator) = (Source { balances_leaders: true, ..from(2) }, "x-queue-leader-locator");
    assert_eq!(declare(&mut metadata, &from(2), quorum("a"))[0], 2);
    assert_eq!(declare(&mut metadata, &balancing, quorum("b"))[0], 1);
    assert_eq!(declare(&mut metadata, &from(2), with(queue("c"), locator, Value::Text(b"balanced"))), [3]);
    assert_eq!(declare(&mut metadata, &balancing, with(queue("d"), locator, Value::Text(b"client-local"))), [2]);
    assert_eq!(declare(&mut metadata, &balancing, QueueDefinition { owner: Some(7), ..queue("e") }), [2]);
    assert_eq!(declare(&mut metadata, &Source { down: vec![1], ..balancing }, queue("f")), [3]);
}

#[test]
fn replicas_spread_over_zones_and_then_over_nodes() {
    let zones = ["a", "a", "a", "b", "b", "c"];
    let mut metadata = cluster_of((1..).zip(zones).map(|(id, zone)| profile(id, Some(zone))).collect());
    assert_eq!(declare(&mut metadata, &from(1), quorum("one")), [1, 4, 6]);
    assert_eq!(declare(&mut metadata, &from(1), quorum("two")), [1, 5, 6]);
    let five = with(quorum("five"), "x-quorum-initial-group-size", Value::Integer(5));
    assert_eq!(declare(&mut metadata, &from(6), five), [6, 2, 4, 3, 5]);
}

#[test]
fn a_group_grows_onto_new_nodes_but_not_after_a_removal() {
    let mut metadata = cluster_of(vec![profile(1, None), profile(2, None)]);
    for name in ["grows", "shrunk"] {
        assert_eq!(declare(&mut metadata, &from(1), quorum(name)), [1, 2]);
    }
    change(&mut metadata, ClusterChange::RemoveMember { vhost: "/".into(), queue: "shrunk".into(), node: 2 });
    for id in [3, 4] {
        change(&mut metadata, ClusterChange::Admit { profile: profile(id, None), namesake: None });
    }
    assert_eq!((members(&metadata, "grows"), members(&metadata, "shrunk")), (vec![1, 2, 3], vec![1]));
    change(&mut metadata, ClusterChange::Forget { node: 2 });
    assert_eq!(members(&metadata, "grows"), [1, 3, 4]);
}

#[test]
fn a_wiped_node_takes_its_own_place_under_its_new_id() {
    let mut metadata = cluster_of((1..=3).map(|id| profile(id, None)).collect());
    declare(&mut metadata, &from(2), quorum("quorum"));
    declare(&mut metadata, &from(2), queue("classic"));
    let admit = |id| ClusterChange::Admit { profile: Profile { id, ..profile(2, None) }, namesake: Some(2) };
    change(&mut metadata, admit(9));
    assert!(metadata.apply(&from(1), Command::Cluster(admit(8)), &mut Vec::new()).is_err());
    assert_eq!((members(&metadata, "quorum"), members(&metadata, "classic")), (vec![9, 1, 3], vec![9]));
    assert!(metadata.roster().check_welcome(2, "n2", 1).is_err());
}

#[test]
fn a_command_that_comes_twice_or_late_has_no_effect() {
    let mut metadata = cluster_of(vec![profile(1, None)]);
    let mut submit = |serial, name| {
        let command = Command::Change { vhost: "/".into(), change: Change::DeclareQueue(queue(name)) };
        metadata
            .submit(Submission { source: Source { boot: 1, serial, ..from(1) }, command }, &mut Vec::new())
            .is_some()
    };
    assert_eq!([submit(2, "a"), submit(2, "a"), submit(1, "b"), submit(3, "c")], [true, false, false, true]);
}

#[test]
fn the_metadatas_five_voters_spread_over_zones() {
    let zones = ["a", "a", "a", "a", "b", "b", "c"];
    let metadata = cluster_of((1..).zip(zones).map(|(id, zone)| profile(id, Some(zone))).collect());
    assert_eq!(metadata.roster().metadata_voters(), [1, 5, 7, 2, 6]);
}
