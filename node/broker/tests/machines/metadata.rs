//! The metadata under random commands, and across snapshots.

use std::collections::BTreeSet;

use bytes::Bytes;
use leveret_broker::access::Principal;
use leveret_broker::message::Message;
use leveret_broker::metadata::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::seeded;

pub const VHOST: &str = "/";
pub const ORIGIN: Origin = Origin { node: 0, random: || 0 };
const QUEUES: &[&str] = &["q1", "q2", "q3"];
const EXCHANGES: &[&str] = &["x1", "x2", "x3"];
const KEYS: &[&str] = &["a", "#"];

pub fn founded() -> Metadata {
    let password = PasswordHash::new(Hashing::Sha256, [0; SALT_BYTES], b"guest");
    let (user, mut metadata) = (User { name: "guest".into(), password, tags: Vec::new() }, Metadata::default());
    metadata
        .apply(
            &Source::default(),
            Command::Found { nodes: vec![Profile::default()], vhost: VHOST.into(), user, terms: Default::default() },
            &mut Vec::new(),
        )
        .unwrap();
    metadata
}

pub fn apply(metadata: &mut Metadata, change: Change) {
    metadata.apply(&Source::default(), Command::Change { vhost: VHOST.into(), change }, &mut Vec::new()).unwrap();
}

pub fn queue(name: &str) -> QueueDefinition {
    QueueDefinition::durable(name.into(), QueueKind::Classic)
}

fn exchange(name: &str, auto_delete: bool) -> ExchangeDefinition {
    let (name, kind) = (name.into(), ExchangeKind::Fanout);
    ExchangeDefinition { name, kind, durable: true, auto_delete, internal: false, arguments: Bytes::new() }
}

pub fn to_queue(name: &str) -> Destination {
    Destination::Queue(name.into())
}

fn to_exchange(name: &str) -> Destination {
    Destination::Exchange(name.into())
}

pub fn binding(source: &str, key: &str, destination: Destination) -> Binding {
    Binding { destination, source: source.into(), key: key.to_owned().into(), arguments: Bytes::new() }
}

/// The queues reached, in order of declaration.
pub fn route(metadata: &Metadata, exchange: &str, key: &str) -> Vec<String> {
    let (vhost, mut ids) = (metadata.vhost(VHOST).unwrap(), Vec::new());
    let message = Message { exchange: exchange.as_bytes(), routing_key: key.as_bytes(), ..Message::default() };
    Journey::new(vhost, ORIGIN, message).route(&Principal::operator(), &mut ids).unwrap();
    let name = |id| vhost.queues().find(|queue| queue.id == id).expect("a route leads to a queue").name.to_string();
    ids.into_iter().map(name).collect()
}

fn exchanges(metadata: &Metadata) -> Vec<&'static str> {
    EXCHANGES.iter().copied().filter(|name| metadata.vhost(VHOST).unwrap().exchange(name).is_ok()).collect()
}

fn possible_bindings() -> Vec<Binding> {
    let destinations = QUEUES.iter().copied().map(to_queue).chain(EXCHANGES.iter().copied().map(to_exchange));
    let routes = || EXCHANGES.iter().flat_map(|source| KEYS.iter().map(move |key| (source, key)));
    destinations.flat_map(|to| routes().map(move |(source, key)| binding(source, key, to.clone()))).collect()
}

fn bindings(metadata: &Metadata) -> Vec<Binding> {
    possible_bindings().into_iter().filter(|binding| metadata.vhost(VHOST).unwrap().has_binding(binding)).collect()
}

fn command() -> impl Strategy<Value = Command> {
    let kinds = &[ExchangeKind::Direct, ExchangeKind::Fanout, ExchangeKind::Topic, ExchangeKind::Headers][..];
    let durable = || prop::bool::weighted(0.7);
    let change = prop_oneof![
        4 => (select(QUEUES), durable(), prop::option::weighted(0.3, 1..3_u64))
            .prop_map(|(name, durable, owner)| Change::DeclareQueue(QueueDefinition { durable, owner, ..queue(name) })),
        4 => (select(EXCHANGES), select(kinds), durable(), any::<bool>()).prop_map(|(name, kind, durable, auto)| {
            Change::DeclareExchange(ExchangeDefinition { kind, durable, ..exchange(name, auto) })
        }),
        3 => (select(QUEUES), 1..6_u64)
            .prop_map(|(name, id)| Change::DeleteQueue { name: name.into(), id: QueueId(id) }),
        1 => (select(EXCHANGES), any::<bool>())
            .prop_map(|(name, if_unused)| Change::DeleteExchange { name: name.into(), if_unused }),
        8 => select(possible_bindings()).prop_map(Change::Bind),
        6 => select(possible_bindings()).prop_map(Change::Unbind),
    ];
    prop_oneof![
        30 => change.prop_map(|change| Command::Change { vhost: VHOST.into(), change }),
        1 => (1..3_u64).prop_map(|connection| Command::Disconnected { connection }),
        1 => vec((1..9_u64).prop_map(QueueId), 0..2).prop_map(|unknown_logs| Command::Cluster(ClusterChange::Started { profile: Profile::default(), unknown_logs })),
    ]
}

/// As the only node would send it next, from a new boot if it says that it has started.
fn submission(metadata: &Metadata, command: Command) -> Submission {
    let (boot, serial) = metadata.roster().members[0].last_command;
    let boot = boot + u64::from(matches!(command, Command::Cluster(_)));
    Submission { source: Source { boot, serial: serial + 1, ..Source::default() }, command }
}

fn submit(metadata: &mut Metadata, command: Command, effects: &mut Vec<Effect>) {
    assert!(metadata.submit(submission(metadata, command), effects).is_some());
}

#[test]
fn deleting_a_queue_takes_a_chain_of_auto_delete_exchanges_with_it() {
    let mut metadata = founded();
    apply(&mut metadata, Change::DeclareQueue(queue("q1")));
    let mut destination = to_queue("q1");
    for (name, auto_delete) in [("x1", true), ("x2", true), ("x3", false)] {
        apply(&mut metadata, Change::DeclareExchange(exchange(name, auto_delete)));
        apply(&mut metadata, Change::Bind(binding(name, "a", destination)));
        destination = to_exchange(name);
    }
    assert_eq!(route(&metadata, "x3", "a"), ["q1"]);

    apply(&mut metadata, Change::DeleteQueue { name: "q1".into(), id: QueueId(1) });
    assert_eq!((exchanges(&metadata), bindings(&metadata)), (vec!["x3"], vec![]));
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn metadata_restored_from_a_snapshot_goes_on_as_the_original_does(
        before in vec(command(), 0..60),
        after in vec(command(), 0..30),
    ) {
        let mut original = founded();
        before.into_iter().for_each(|command| submit(&mut original, command, &mut Vec::new()));
        let mut restored = Metadata::restore(&original.snapshot())?;
        for command in after {
            for (exchange, key) in exchanges(&original).into_iter().flat_map(|name| [(name, "a"), (name, "b")]) {
                prop_assert_eq!(route(&restored, exchange, key), route(&original, exchange, key));
            }
            let (sent, mut effects, mut expected) = (submission(&original, command), Vec::new(), Vec::new());
            let logged = Submission::decode(&sent.encode())?;
            prop_assert_eq!(restored.submit(logged, &mut effects), original.submit(sent, &mut expected));
            prop_assert_eq!(effects, expected);
        }
        prop_assert_eq!(restored.snapshot(), original.snapshot());
    }

    #[test]
    fn a_standby_comes_to_have_the_lasting_definitions_whatever_it_had(
        own in vec(command(), 0..40),
        rounds in vec(vec(command(), 0..15), 1..6),
    ) {
        let (mut primary, mut former) = (founded(), founded());
        own.into_iter().for_each(|command| submit(&mut former, command, &mut Vec::new()));
        let (mut sent, mut received, mut standby) = (Mirror::default(), Mirror::default(), Mirror::of(&former));
        let mut earlier = None;
        for commands in rounds {
            commands.into_iter().for_each(|command| submit(&mut primary, command, &mut Vec::new()));
            let provisions = sent.follow(&primary, earlier.replace(primary.clone()).as_ref(), &[]).unwrap();
            received.apply(provisions).unwrap();
            for provision in standby.clone().follow(received.metadata(), None, &[]).unwrap() {
                standby.apply(vec![provision]).unwrap();
            }

            let lasting: Vec<_> = primary.queues().map(|(_, it)| it.unplaced()).filter(|it| it.outlives_restart()).collect();
            let mut expected = bindings(&primary);
            expected.retain(|it| !matches!(&it.destination, Destination::Queue(name) if lasting.iter().all(|it| it.name != *name)));
            let copy = standby.metadata();
            prop_assert_eq!(copy.queues().map(|(_, it)| it.unplaced()).collect::<Vec<_>>(), lasting);
            prop_assert_eq!((exchanges(copy), bindings(copy)), (exchanges(&primary), expected));
        }
    }

    #[test]
    fn no_binding_dangles_and_an_auto_delete_exchange_goes_exactly_with_its_last(commands in vec(command(), 0..80)) {
        let mut metadata = founded();
        for command in commands {
            let before = metadata.clone();
            submit(&mut metadata, command.clone(), &mut Vec::new());
            let (vhost, left) = (metadata.vhost(VHOST).unwrap(), bindings(&metadata));
            for Binding { source, destination, .. } in &left {
                vhost.exchange(source)?;
                match destination {
                    Destination::Queue(name) => _ = vhost.queue(name)?,
                    Destination::Exchange(name) => _ = vhost.exchange(name)?,
                }
            }
            for name in exchanges(&before) {
                let old = before.vhost(VHOST).unwrap().exchange(name)?;
                let is_bound = left.iter().any(|binding| *binding.source == *name);
                let is_deleted = match &command {
                    Command::Cluster(_) => !old.definition.durable,
                    Command::Change { change: Change::DeleteExchange { name: deleted, if_unused }, .. } => {
                        **deleted == *name && !(*if_unused && old.has_bindings())
                    }
                    _ => false,
                };
                let is_gone = is_deleted || old.definition.auto_delete && old.has_bindings() && !is_bound;
                prop_assert_eq!(vhost.exchange(name).ok().map(Exchange::has_bindings), (!is_gone).then_some(is_bound));
            }
        }
    }

    #[test]
    fn effects_account_for_every_queue_and_no_id_is_used_twice(commands in vec(command(), 0..80)) {
        let (mut metadata, mut live, mut issued) = (founded(), BTreeSet::new(), BTreeSet::new());
        for command in commands {
            let mut effects = Vec::new();
            submit(&mut metadata, command, &mut effects);
            for effect in effects {
                match effect {
                    Effect::UserDeleted(_) | Effect::VhostDeleted(_) => {}
                    Effect::QueueCreated { definition, .. } => {
                        prop_assert!(issued.insert(definition.id) && live.insert(definition.id));
                    }
                    Effect::QueueChanged { definition, .. } => prop_assert!(live.contains(&definition.id)),
                    Effect::QueueDeleted(id) => prop_assert!(live.remove(&id)),
                }
            }
            prop_assert_eq!(&live, &metadata.vhost(VHOST).unwrap().queues().map(|queue| queue.id).collect());
        }
    }
}
