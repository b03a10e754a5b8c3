//! Field tables, properties and blocks.

use leveret_broker::message::{
    BLOCK_BYTES, BlockBuilder, MAX_TABLE_DEPTH, Malformed, Message, Messages, Properties, Table, TableBuilder, Traits,
    Value,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::seeded;

/// A value that owns its bytes, with an encoder that shares nothing with the broker's.
#[derive(Clone, Debug)]
enum Tree {
    Scalar(Vec<u8>, Value<'static>),
    Text(Vec<u8>),
    Bytes(Vec<u8>),
    Array(Vec<Tree>),
    Table(Fields),
}

type Fields = Vec<(String, Tree)>;

fn short(bytes: &[u8]) -> Vec<u8> {
    [&[bytes.len() as u8], bytes].concat()
}

fn long(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn encode_fields(fields: &[(String, Tree)]) -> Vec<u8> {
    fields.iter().flat_map(|(name, value)| [short(name.as_bytes()), value.encode()].concat()).collect()
}

fn has_fields(table: Table<'_>, fields: &[(String, Tree)]) -> bool {
    let is_same =
        |((name, value), field): ((&[u8], _), &(String, Tree))| name == field.0.as_bytes() && field.1.is(value);
    table.fields().count() == fields.len() && table.fields().zip(fields).all(is_same)
}

impl Tree {
    fn encode(&self) -> Vec<u8> {
        let (letter, contents) = match self {
            Self::Scalar(encoded, _) => return encoded.clone(),
            Self::Text(text) => (b'S', text.clone()),
            Self::Bytes(bytes) => (b'x', bytes.clone()),
            Self::Array(values) => (b'A', values.iter().flat_map(Self::encode).collect()),
            Self::Table(fields) => (b'F', encode_fields(fields)),
        };
        [vec![letter], long(&contents)].concat()
    }

    fn is(&self, value: Value<'_>) -> bool {
        match (self, value) {
            (Self::Scalar(_, expected), value) => *expected == value,
            (Self::Text(expected), Value::Text(bytes)) | (Self::Bytes(expected), Value::Bytes(bytes)) => {
                expected == bytes
            }
            (Self::Array(expected), Value::Array(array)) => {
                Value::elements(array).count() == expected.len()
                    && Value::elements(array).zip(expected).all(|(value, expected)| expected.is(value))
            }
            (Self::Table(expected), Value::Table(table)) => has_fields(table, expected),
            _ => false,
        }
    }
}

/// Every type letter that has a fixed size.
fn scalars(n: i64) -> Vec<Tree> {
    let scalar = |letter: u8, bytes: &[u8], value| Tree::Scalar([&[letter], bytes].concat(), value);
    let (real, low) = (n as f32 / 8.0, n as u32);
    vec![
        scalar(b'V', &[], Value::Void),
        scalar(b't', &[n as u8], Value::Bool(n as u8 != 0)),
        scalar(b'b', &[n as u8], Value::Integer((n as i8).into())),
        scalar(b'B', &[n as u8], Value::Integer((n as u8).into())),
        scalar(b's', &(n as i16).to_be_bytes(), Value::Integer((n as i16).into())),
        scalar(b'U', &(n as i16).to_be_bytes(), Value::Integer((n as i16).into())),
        scalar(b'u', &(n as u16).to_be_bytes(), Value::Integer((n as u16).into())),
        scalar(b'I', &low.to_be_bytes(), Value::Integer((n as i32).into())),
        scalar(b'i', &low.to_be_bytes(), Value::Integer(low.into())),
        scalar(b'l', &n.to_be_bytes(), Value::Integer(n)),
        scalar(b'L', &n.to_be_bytes(), Value::Integer(n)),
        scalar(b'f', &real.to_be_bytes(), Value::Float(real.into())),
        scalar(b'd', &(n as f64).to_be_bytes(), Value::Float(n as f64)),
        scalar(b'D', &[&[2][..], &low.to_be_bytes()].concat(), Value::Decimal { scale: 2, value: low }),
        scalar(b'T', &n.to_be_bytes(), Value::Timestamp(n as u64)),
    ]
}

fn bytes() -> impl Strategy<Value = Vec<u8>> {
    vec(any::<u8>(), 0..12)
}

/// Few, so that they collide.
fn name() -> impl Strategy<Value = String> {
    prop::sample::select(&["", "a", "b", "é", "x-stream-offset"][..]).prop_map(str::to_owned)
}

fn fields() -> impl Strategy<Value = Fields> {
    let leaf = prop_oneof![
        6 => any::<(i64, Index)>().prop_map(|(n, kind)| kind.get(&scalars(n)).clone()),
        1 => bytes().prop_map(Tree::Text),
        1 => bytes().prop_map(Tree::Bytes),
    ];
    let tree = leaf.prop_recursive(3, 16, 4, |inner| {
        prop_oneof![vec(inner.clone(), 0..4).prop_map(Tree::Array), vec((name(), inner), 0..4).prop_map(Tree::Table)]
    });
    vec((name(), tree), 0..6)
}

/// Encodes the properties that `flags` names. Each but the headers is made from `text`.
fn encode_properties(flags: u16, text: &[u8], headers: &[(String, Tree)]) -> Vec<u8> {
    let value = |place: u8| match place {
        2 => long(&encode_fields(headers)),
        3 | 4 => vec![place],
        9 => vec![place; 8],
        _ => short(&[text, &[place]].concat()),
    };
    let values = (0..14).filter(|place| flags & (0x8000 >> place) != 0).flat_map(value);
    (flags & !3).to_be_bytes().into_iter().chain(values).collect()
}

const HEADERS_FLAG: u16 = 1 << 13;

fn read_everything(value: Value<'_>) {
    match value {
        Value::Table(table) => table.fields().for_each(|(_, value)| read_everything(value)),
        Value::Array(array) => Value::elements(array).for_each(read_everything),
        scalar => drop(scalar.to_string()),
    }
}

fn read_in_every_way(bytes: &[u8]) {
    let _ = (Table::parse(bytes), Table::stored(bytes).sorted(), Message::decode(bytes), Properties::parse(bytes));
    let _ = Properties::put_with_header(&mut Vec::new(), bytes, "a", Value::Void);
    read_everything(Value::Table(Table::stored(bytes)));
}

#[test]
fn tables_and_arrays_nest_to_the_limit_and_no_deeper() {
    let in_table: fn(Tree) -> Tree = |inner| Tree::Table(vec![("a".to_owned(), inner)]);
    for wrap in [in_table, |inner| Tree::Array(vec![inner])] {
        let parse = |depth| {
            let nested = (1..depth).fold(Tree::Text(Vec::new()), |inner, _| wrap(inner));
            Table::parse(&encode_fields(&[("a".to_owned(), nested)])).map(drop)
        };
        assert_eq!([MAX_TABLE_DEPTH, MAX_TABLE_DEPTH + 1].map(parse), [Ok(()), Err(Malformed::TooDeep)]);
    }
}

#[test]
fn a_table_nested_deeper_than_any_stack_is_refused() {
    let level = |inner_levels: u32| [&b"\0F"[..], &(6 * inner_levels).to_be_bytes()].concat();
    let nested: Vec<u8> = (0..100_000).rev().flat_map(level).collect();
    assert_eq!(Table::parse(&nested), Err(Malformed::TooDeep));
}

#[test]
fn a_message_is_encoded_as_it_is_decoded() {
    let plain =
        Message { exchange: b"e", routing_key: b"k", properties: b"\x10\0\x02", body: b"b", ..Message::default() };
    assert_eq!(plain.encode(), [short(b"e"), short(b"k"), long(b"\x10\0\x02"), b"b".to_vec()].concat());
    for message in [plain, Message { has_died: true, ..plain }, Message { is_amqp_1_0: true, ..plain }] {
        assert_eq!(Message::decode(&message.encode()), Ok(message));
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_table_reads_as_it_was_written(fields in fields()) {
        prop_assert!(has_fields(Table::parse(&encode_fields(&fields))?, &fields));
    }

    #[test]
    fn a_built_table_holds_the_values_it_was_given(fields in fields()) {
        let encoded = encode_fields(&fields);
        let given = Table::parse(&encoded)?.fields().zip(&fields);
        let built = given.fold(TableBuilder::default(), |built, ((_, value), (name, _))| built.with(name, value));
        prop_assert!(has_fields(Table::parse(built.table().as_bytes())?, &fields));
    }

    #[test]
    fn sorting_a_table_orders_its_fields_and_keeps_their_bytes(mut fields in fields()) {
        let sorted = Table::parse(&encode_fields(&fields))?.sorted();
        fields.sort_by(|a, b| a.0.cmp(&b.0));
        prop_assert_eq!(sorted, encode_fields(&fields));
    }

    #[test]
    fn properties_that_are_cut_short_or_run_on_are_refused(
        flags: u16,
        text in bytes(),
        headers in fields(),
        cut: Index,
    ) {
        let encoded = encode_properties(flags, &text, &headers);
        prop_assert_eq!(Properties::parse(&encoded)?.headers.is_some(), flags & HEADERS_FLAG != 0);
        prop_assert_eq!(Properties::parse(&encoded[..cut.index(encoded.len())]), Err(Malformed::Truncated));
        let longer = [&encoded[..], &[0]].concat();
        prop_assert_eq!(Properties::parse(&longer), Err(Malformed::Trailing));
    }

    #[test]
    fn setting_a_header_changes_no_other_byte(
        flags: u16,
        text in bytes(),
        mut headers in fields(),
        name in name(),
        n: i64,
    ) {
        let mut out = b"before".to_vec();
        Properties::put_with_header(&mut out, &encode_properties(flags, &text, &headers), &name, Value::Integer(n))?;

        headers.retain(|(other, _)| flags & HEADERS_FLAG != 0 && *other != name);
        headers.push((name, Tree::Scalar([&b"l"[..], &n.to_be_bytes()].concat(), Value::Integer(n))));
        prop_assert_eq!(out, [&b"before"[..], &encode_properties(flags | HEADERS_FLAG, &text, &headers)].concat());
    }

    #[test]
    fn arbitrary_bytes_never_panic(bytes in vec(any::<u8>(), 0..64)) {
        read_in_every_way(&bytes);
    }

    #[test]
    fn damaged_tables_and_properties_never_panic(
        flags: u16,
        headers in fields(),
        changes in vec(any::<(Index, u8)>(), 1..4),
    ) {
        for mut bytes in [encode_fields(&headers), encode_properties(flags, b"text", &headers)] {
            for (place, byte) in &changes {
                if !bytes.is_empty() {
                    *place.get_mut(&mut bytes) = *byte;
                }
            }
            read_in_every_way(&bytes);
        }
    }

    #[test]
    fn messages_leave_blocks_as_they_went_in_however_they_are_taken(
        sent in vec((prop_oneof![9 => 0..50_usize, 1 => 0..2 * BLOCK_BYTES], prop::bool::weighted(0.1)), 0..30),
        (count, max_bytes) in (1..5_u64, 1..200_usize),
    ) {
        let sent: Vec<_> =
            (0..).zip(sent).map(|(fill, (bytes, is_transient))| (vec![fill; bytes], is_transient)).collect();
        let mut builder = BlockBuilder::default();
        sent.iter().for_each(|(item, is_transient)| builder.push(item, Traits { is_transient: *is_transient, ..Traits::default() }, 0));

        let mut taken = Vec::new();
        for block in builder.finish() {
            prop_assert!(block.count == 1 || block.bytes.len() <= BLOCK_BYTES);
            let mut rest = Messages::new(taken.len() as u64, 0, block);
            while rest.block.count > 0 {
                let front = rest.take_front(count, max_bytes);
                prop_assert!(front.first == taken.len() as u64 && (1..=count).contains(&front.block.count.into()));
                taken.extend(front.items().map(|item| (item.to_vec(), front.block.traits.is_transient)));
            }
        }
        prop_assert!(taken == sent);
    }
}
