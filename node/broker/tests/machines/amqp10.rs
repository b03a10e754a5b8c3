//! The values and messages of AMQP 1.0, their conversions, and filters in SQL.

use leveret_broker::message::amqp10::section::*;
use leveret_broker::message::amqp10::{Datum, Expression, Items, Remarks, Sections, put};
use leveret_broker::message::{
    Cursor, Death, MAX_TABLE_DEPTH, Malformed, Message, Properties, Reason, TableBuilder, Value,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::seeded;

/// A value that owns its bytes, with an encoder that shares nothing with the broker's.
#[derive(Clone, Debug)]
enum Tree {
    Scalar(Vec<u8>, Datum<'static>),
    /// With the code of its narrow form.
    Variable(u8, Vec<u8>),
    List(Vec<Tree>),
    Map(Vec<(Tree, Tree)>),
    Ints(Vec<i32>),
    Described(Box<[Tree; 2]>),
}

/// Narrow if it fits, unless it `is_wide`.
fn sized(code: u8, count: Option<usize>, contents: &[u8], is_wide: bool) -> Vec<u8> {
    let (code, width) = if is_wide || contents.len() >= 255 { (code | 0x10, 4) } else { (code, 1) };
    let number = |number: usize| (number as u32).to_be_bytes()[4 - width..].to_vec();
    let count = count.map(number).unwrap_or_default();
    [&[code][..], &number(count.len() + contents.len()), &count, contents].concat()
}

impl Tree {
    fn encode(&self, is_wide: bool) -> Vec<u8> {
        let (code, count, contents): (_, _, Vec<u8>) = match self {
            Self::Scalar(encoded, _) => return encoded.clone(),
            Self::Described(parts) => return [vec![0], parts[0].encode(is_wide), parts[1].encode(is_wide)].concat(),
            Self::Variable(code, bytes) => (*code, None, bytes.clone()),
            Self::List(trees) => (0xc0, Some(trees.len()), trees.iter().flat_map(|it| it.encode(is_wide)).collect()),
            Self::Map(entries) => {
                let trees = entries.iter().flat_map(|(key, value)| [key, value]);
                (0xc1, Some(entries.len() * 2), trees.flat_map(|it| it.encode(is_wide)).collect())
            }
            Self::Ints(ints) => (
                0xe0,
                Some(ints.len()),
                [0x71].into_iter().chain(ints.iter().flat_map(|it| it.to_be_bytes())).collect(),
            ),
        };
        sized(code, count, &contents, is_wide)
    }

    fn is(&self, datum: Datum<'_>) -> bool {
        let are = |trees: Vec<&Self>, items: Items<'_>| {
            items.iter().count() == trees.len() && trees.iter().zip(items.iter()).all(|(tree, item)| tree.is(item))
        };
        match (self, datum) {
            (Self::Scalar(_, expected), datum) => *expected == datum,
            (Self::Variable(0xa0, expected), Datum::Binary(bytes))
            | (Self::Variable(0xa1, expected), Datum::Text(bytes))
            | (Self::Variable(0xa3, expected), Datum::Symbol(bytes)) => expected == bytes,
            (Self::List(trees), Datum::List(items)) => are(trees.iter().collect(), items),
            (Self::Map(entries), Datum::Map(items)) => {
                are(entries.iter().flat_map(|(key, value)| [key, value]).collect(), items)
            }
            (Self::Ints(ints), Datum::Array(items)) => items.iter().eq(ints.iter().copied().map(Datum::Int)),
            (Self::Described(parts), Datum::Described(it)) => parts[0].is(it.descriptor()) && parts[1].is(it.value()),
            _ => false,
        }
    }
}

/// Every format code that has a fixed size.
fn scalars(n: i64) -> Vec<Tree> {
    let low = |code: u8, length: usize, datum| Tree::Scalar([&[code], &n.to_be_bytes()[8 - length..]].concat(), datum);
    let whole = |code: u8, bytes: &[u8], datum| Tree::Scalar([&[code], bytes].concat(), datum);
    let (real, uuid) = (n as f32 / 8.0, i128::from(n).to_be_bytes());
    vec![
        low(0x40, 0, Datum::Null),
        low(0x41, 0, Datum::Bool(true)),
        low(0x42, 0, Datum::Bool(false)),
        low(0x43, 0, Datum::Uint(0)),
        low(0x44, 0, Datum::Ulong(0)),
        low(0x45, 0, Datum::List(Items::default())),
        low(0x50, 1, Datum::Ubyte(n as u8)),
        low(0x51, 1, Datum::Byte(n as i8)),
        low(0x52, 1, Datum::Uint((n as u8).into())),
        low(0x53, 1, Datum::Ulong((n as u8).into())),
        low(0x54, 1, Datum::Int((n as i8).into())),
        low(0x55, 1, Datum::Long((n as i8).into())),
        low(0x56, 1, Datum::Bool(n as u8 != 0)),
        low(0x60, 2, Datum::Ushort(n as u16)),
        low(0x61, 2, Datum::Short(n as i16)),
        low(0x70, 4, Datum::Uint(n as u32)),
        low(0x71, 4, Datum::Int(n as i32)),
        low(0x80, 8, Datum::Ulong(n as u64)),
        low(0x81, 8, Datum::Long(n)),
        low(0x83, 8, Datum::Timestamp(n)),
        whole(0x72, &real.to_be_bytes(), Datum::Float(real)),
        whole(0x82, &(n as f64).to_be_bytes(), Datum::Double(n as f64)),
        whole(0x73, b"\0\0\0a", Datum::Opaque(0x73, b"\0\0\0a")),
        whole(0x74, &[7; 4], Datum::Opaque(0x74, &[7; 4])),
        whole(0x84, &[7; 8], Datum::Opaque(0x84, &[7; 8])),
        whole(0x94, &[7; 16], Datum::Opaque(0x94, &[7; 16])),
        whole(0x98, &uuid, Datum::Uuid(uuid)),
    ]
}

fn text(text: &str) -> Tree {
    Tree::Variable(0xa1, text.into())
}

fn trees() -> BoxedStrategy<Tree> {
    let bytes = prop_oneof![8 => vec(any::<u8>(), 0..6), 1 => (254..258_usize).prop_map(|length| vec![b'a'; length])];
    let leaves = prop_oneof![
        4 => (any::<i64>(), any::<Index>()).prop_map(|(n, which)| which.get(&scalars(n)).clone()),
        2 => (select(&[0xa0, 0xa1, 0xa3][..]), bytes).prop_map(|(code, bytes)| Tree::Variable(code, bytes)),
        1 => vec(any::<i32>(), 0..3).prop_map(Tree::Ints),
    ];
    let branches = |inner: BoxedStrategy<Tree>| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Tree::List),
            vec((inner.clone(), inner.clone()), 0..3).prop_map(Tree::Map),
            [inner.clone(), inner].prop_map(|parts| Tree::Described(Box::new(parts))),
        ]
    };
    leaves.prop_recursive(3, 12, 3, branches).boxed()
}

/// Most of them mean something to a conversion.
fn names() -> impl Strategy<Value = &'static str> {
    let all = "a CC x-a x-cc x-death x-delay x-exchange x-routing-key x-basic-type x-opt-deaths x-opt-delivery-time \
        x-first-death-queue x-stream-filter-value x-opt-rabbitmq-received-time";
    select(all.split_whitespace().collect::<Vec<_>>())
}

fn section(code: u8, tree: &Tree) -> Vec<u8> {
    [vec![0x00, 0x53, code], tree.encode(false)].concat()
}

/// What comes before the bare message, and that.
fn messages() -> impl Strategy<Value = [Vec<u8>; 2]> {
    let map = |code: u8| vec((names().prop_map(move |name| Tree::Variable(code, name.into())), trees()), 0..4);
    let data = vec(vec(any::<u8>(), 0..4), 1..3)
        .prop_map(|pieces| pieces.into_iter().flat_map(|it| section(DATA, &Tree::Variable(0xa0, it))).collect());
    let body = prop_oneof![data, trees().prop_map(|value| section(VALUE, &value))];
    (vec(trees(), 0..5), map(0xa3), vec(trees(), 0..13), map(0xa1), body).prop_map(
        |(header, annotations, properties, application, body)| {
            let bare = [
                section(PROPERTIES, &Tree::List(properties)),
                section(APPLICATION_PROPERTIES, &Tree::Map(application)),
                body,
            ];
            [
                [section(HEADER, &Tree::List(header)), section(ANNOTATIONS, &Tree::Map(annotations))].concat(),
                bare.concat(),
            ]
        },
    )
}

fn damaged(mut bytes: Vec<u8>, changes: &[(Index, u8)]) -> Vec<u8> {
    changes.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
    bytes
}

fn checked(bytes: &[u8]) -> Result<Datum<'_>, Malformed> {
    Datum::read(&mut Cursor(bytes))?.check()
}

fn item_of(body: &[u8]) -> Vec<u8> {
    let message = Message { exchange: b"e", routing_key: b"k", ..Message::raw(body) };
    Sections::parse(body).unwrap_or_default().with_envelope(|envelope| message.encode_with(envelope))
}

fn letter_of(item: &[u8]) -> Vec<u8> {
    let death = Death { queue: "q", reason: Reason::Rejected, time_ms: 1, exchange: b"", routing_key: None };
    death.letter_for(Message::stored(item))
}

fn as_amqp_1_0(message: Message<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    let end =
        message.put_amqp_1_0(Remarks { delivery_count: 1, stream_offset: Some(1), ..Remarks::default() }, &mut out);
    [&out, end].concat()
}

/// Alive and dead, in both protocols, and converted back.
fn assert_readable(item: &[u8]) {
    for item in [item, &letter_of(item)] {
        let (message, mut room) = (Message::stored(item), Vec::new());
        let converted = message.as_amqp_0_9_1(&mut room);
        assert_eq!(Properties::parse(converted.properties).err(), None);
        for message in [message, converted] {
            assert_eq!(Sections::parse(&as_amqp_1_0(message)).err(), None);
        }
    }
}

fn sample() -> Vec<u8> {
    let long = |number: i8| Tree::Scalar(vec![0x55, number as u8], Datum::Null);
    let values = [
        ("n", long(7)),
        ("colour", text("red")),
        ("odd name", text("it's 50%")),
        ("yes", Tree::Scalar(vec![0x41], Datum::Null)),
        ("bytes", Tree::Variable(0xa0, vec![0xca, 0xfe])),
    ];
    let application = Tree::Map(values.map(|(name, value)| (text(name), value)).into());
    let properties = section(PROPERTIES, &Tree::List(vec![text("id")]));
    [properties, section(APPLICATION_PROPERTIES, &application), section(VALUE, &long(0))].concat()
}

/// What it comes to for the [`sample`]. `None` is SQL's unknown.
fn truth(sql: &str) -> Result<Option<bool>, String> {
    let holds = |sql: &str| Expression::from_sql(sql).map(|it| it.takes(Message::raw(&sample()), 1000));
    Ok(match (holds(sql)?, holds(&format!("NOT ({sql})"))?) {
        (true, true) => panic!("{sql} and its opposite both hold"),
        (is, is_not) => (is || is_not).then_some(is),
    })
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn a_value_is_read_as_it_was_written(tree in trees(), is_wide: bool) {
        let (encoded, mut again) = (tree.encode(is_wide), Vec::new());
        let datum = checked(&encoded).unwrap();
        prop_assert!(tree.is(datum));
        put(&mut again, datum);
        prop_assert!(tree.is(checked(&again).unwrap()));
    }

    #[test]
    fn a_value_that_is_cut_short_is_refused(tree in trees(), is_wide: bool, at: Index) {
        let encoded = tree.encode(is_wide);
        prop_assert_eq!(checked(&encoded[..at.index(encoded.len())]), Err(Malformed::Truncated));
    }

    #[test]
    fn a_list_with_a_wrong_count_is_refused(trees in vec(trees(), 1..4), count in prop_oneof![0..8_u32, any::<u32>()]) {
        let (is_right, mut encoded) = (count as usize == trees.len(), Tree::List(trees).encode(true));
        encoded[5..9].copy_from_slice(&count.to_be_bytes());
        prop_assert_eq!(checked(&encoded).is_ok(), is_right);
    }

    #[test]
    fn a_bare_message_is_unchanged_alive_dead_or_annotated([head, bare] in messages()) {
        let (item, added) = (item_of(&[&head[..], &bare].concat()), Tree::Map(vec![(text("x-a"), text("b"))]).encode(true));
        let annotated = Message::stored(&item).annotated(Datum::stored(&added).items());
        for item in [letter_of(&item), item, annotated] {
            let delivered = as_amqp_1_0(Message::stored(&item));
            prop_assert_eq!(Sections::parse(&delivered).unwrap().bare, &bare);
        }
    }

    #[test]
    fn a_damaged_message_is_still_readable(parts in messages(), changes in vec(any::<(Index, u8)>(), 0..3)) {
        assert_readable(&item_of(&damaged(parts.concat(), &changes)));
    }

    #[test]
    fn any_bytes_in_a_stream_are_readable(code in HEADER..=FOOTER, bytes in vec(any::<u8>(), 0..24), is_section: bool) {
        let body = [&[0x00, 0x53, code][..3 * usize::from(is_section)], &bytes].concat();
        let message = Message::raw(&body).in_queue("s");
        assert_readable(&message.encode_with(&message.parsed_properties()));
    }

    #[test]
    fn any_message_of_amqp_0_9_1_is_readable(
        headers in vec((names(), any::<i64>(), any::<Index>()), 0..5),
        texts in vec(prop::option::of(vec(any::<u8>(), 0..4)), 10),
        timestamp: Option<u64>,
        body in vec(any::<u8>(), 0..8),
    ) {
        let inner = TableBuilder::default().text("queue", b"\xff").with("count", Value::Integer(-1));
        let array = Value::array_of([Value::Table(inner.table()), Value::Text(b"a")]);
        let headers = headers.into_iter().fold(TableBuilder::default(), |table, (name, n, which)| {
            let (bytes, decimal) = (n.to_be_bytes(), Value::Decimal { scale: n as u8, value: n as u32 });
            let simple = [Value::Void, Value::Integer(n), Value::Timestamp(n as u64), Value::Text(&bytes), decimal];
            table.with(name, *which.get(&[&simple[..], &[Value::Array(&array), Value::Table(inner.table())]].concat()))
        });
        let mut properties = Properties { headers: Some(headers.table()), timestamp, ..Properties::default() };
        properties.texts_mut().into_iter().zip(&texts).for_each(|(field, text)| *field = text.as_deref());
        assert_readable(&Message { body: &body, ..Message::default() }.encode_with(&properties));
    }

    #[test]
    fn no_sql_holds_together_with_its_opposite(
        words in vec(select("n colour yes absent p.to h.priority 0 7 1.5E308 0xca 'r%' ' [ ] é . ( ) , + - * / % = <> \
            < AND OR NOT IS NULL IN LIKE ESCAPE UTC".split_whitespace().collect::<Vec<_>>()), 1..16),
        gap in select(&[" ", ""][..]),
    ) {
        // Few long runs of words are expressions, and many short ones are.
        for sql in (1..6).flat_map(|length| words.windows(length)).map(|run| run.join(gap)) {
            prop_assert_eq!(truth(&sql).is_ok(), Expression::from_sql(&sql).is_ok(), "{}", sql);
        }
    }
}

#[test]
fn nesting_is_refused_past_the_limit() {
    let listed: fn(Vec<u8>) -> Vec<u8> = |inner| sized(0xc0, Some(1), &inner, true);
    let described: fn(Vec<u8>) -> Vec<u8> = |inner| [&[0x00, 0x44][..], &inner].concat();
    for wrap in [listed, described] {
        let nested = |depth| (0..depth).fold(vec![0x40], |inner, _| wrap(inner));
        assert_eq!(checked(&nested(MAX_TABLE_DEPTH)).err(), None);
        assert_eq!(checked(&nested(MAX_TABLE_DEPTH + 1)), Err(Malformed::TooDeep));
    }
    assert_eq!(checked(&[vec![0x00; 100_000], vec![0x40; 100_001]].concat()), Err(Malformed::TooDeep));
}

#[test]
fn the_deepest_annotation_is_readable() {
    let deep = (1..MAX_TABLE_DEPTH).fold(text("a"), |inner, _| Tree::List(vec![inner]));
    let body = [section(ANNOTATIONS, &Tree::Map(vec![(text("x-a"), deep)])), sample()].concat();
    assert_eq!(Sections::parse(&body).err(), None);
    assert_readable(&item_of(&body));
}

#[test]
fn sizes_that_lie_are_refused() {
    for (what, bytes, expected) in [
        ("a string of 4 GiB", &b"\xb1\xff\xff\xff\xffa"[..], Malformed::Truncated),
        ("billions of nulls in no bytes", b"\xf0\0\0\0\x05\xff\xff\xff\xff\x40", Malformed::Truncated),
        ("an element longer than its list", b"\xc0\x03\x01\xa1\x02ab", Malformed::Truncated),
        ("a key with no value", b"\xc1\x02\x01\x40", Malformed::Truncated),
        ("a list longer than its elements", b"\xc0\x03\x01\x40\x40", Malformed::Trailing),
    ] {
        assert_eq!(checked(bytes), Err(expected), "{what}");
    }
}

#[test]
fn sections_out_of_order_are_refused() {
    let of = |code| section(code, &if code == DATA { Tree::Variable(0xa0, vec![]) } else { Tree::List(vec![]) });
    for codes in [[PROPERTIES, HEADER], [HEADER, HEADER], [DATA, SEQUENCE], [VALUE, VALUE], [FOOTER, DATA]] {
        assert_eq!(Sections::parse(&codes.map(of).concat()).err(), Some(Malformed::Section), "{codes:x?}");
    }
}

#[test]
fn sql_has_three_truth_values() {
    let true_ones = [
        "n = 7 AND a.n = 7.0 AND application_properties.n <> 8 AND n != 8",
        "n > 6 AND n >= 7 AND n < 7.5 AND n <= 0.7E1",
        "1 + n * 2 = 15 AND (1 + n) * 2 = 16 AND n - 2 - 1 = 4 AND n % 4 = 3 AND -n < 0",
        "yes AND yes = TRUE AND NOT FALSE",
        "TRUE OR TRUE AND FALSE",
        "absent = 1 OR yes",
        "absent IS NULL AND n IS NOT NULL AND p.subject IS NULL",
        "colour IN ('blue', \"red\") AND n NOT IN (1, 2) AND colour > 'blue'",
        "colour LIKE 'r_d' AND colour LIKE '%' AND colour NOT LIKE 'r.d'",
        "[odd name] = 'it''s 50%' AND [odd name] LIKE '%50!%' ESCAPE '!'",
        "bytes = 0xCAFE",
        "p.message_id = 'id' AND properties.message_id = 'id' AND h.priority = 4",
        "UTC() = 1000",
    ];
    let false_ones =
        ["n = '7'", "colour = 'RED'", "colour LIKE 'e'", "colour LIKE 'r!%' ESCAPE '!'", "absent = 1 AND FALSE"];
    let unknown_ones =
        ["absent = 1", "absent IN (1)", "absent LIKE '%'", "absent AND yes", "n / 0 = 1", "n % 0 = 1", "n"];
    for (all, expected) in [(&true_ones[..], Some(true)), (&false_ones, Some(false)), (&unknown_ones, None)] {
        all.iter().for_each(|sql| assert_eq!(truth(sql), Ok(expected), "{sql}"));
    }
}

#[test]
fn bad_sql_is_refused_with_its_reason() {
    for (sql, reason) in [
        ("", "it ends too soon"),
        ("n = 1 2", "there is more after its end"),
        ("(n = 1", ") is missing"),
        ("colour = 'red", "a closing ' is missing"),
        ("n = 1x", "1x is no number"),
        ("n = 1 and yes", "and is reserved"),
        ("p.colour = 1", "there is no field p.colour"),
        ("n NOT 1", "LIKE or IN is missing after NOT"),
        ("colour LIKE 'a!' ESCAPE '!'", "a pattern ends in its escape"),
        (&"(".repeat(201), "it has over 200 tokens"),
        (&" ".repeat(4097), "it has over 4096 characters"),
    ] {
        let refusal = Expression::from_sql(sql).unwrap_err();
        assert!(refusal.starts_with(reason), "{sql}: {refusal}");
    }
}
