//! A source's filters. Those that the node does not know or cannot read are left out of its answer, which is how the
//! protocol tells a client that they are not in force.

use leveret_broker::message::amqp10::{Datum, Expression, Items, put_map, table_of};
use leveret_broker::message::{Table, Value};
use leveret_broker::metadata::arguments::ConsumerArguments;
use leveret_broker::metadata::{QueueDefinition, QueueKind};
use leveret_broker::queue::StreamStart;
use leveret_broker::{Refusal, Resource};

const ARGUMENTS: [(&str, &str); 3] = [
    ("rabbitmq:stream-offset-spec", "x-stream-offset"),
    ("rabbitmq:stream-filter", "x-stream-filter"),
    ("rabbitmq:stream-match-unfiltered", "x-stream-match-unfiltered"),
];
const EXPRESSIONS: [(&str, u64); 3] =
    [("amqp:properties-filter", 0x173), ("amqp:application-properties-filter", 0x174), ("amqp:sql-filter", 0x120)];

/// What a consumer has asked for.
pub struct Wishes {
    pub arguments: ConsumerArguments,
    /// The same, as listings show it.
    pub table: Vec<u8>,
    /// The filters in force, as a map.
    pub in_force: Vec<u8>,
}

/// `None` if it is no expression at all.
fn expression(descriptor: Datum<'_>, value: Datum<'_>) -> Option<(usize, Result<Expression, String>)> {
    let is_it =
        |(name, code): &(&str, u64)| descriptor.text() == Some(name.as_bytes()) || descriptor.to() == Some(*code);
    let kind = EXPRESSIONS.iter().position(is_it)?;
    Some(match (kind, value) {
        (2, Datum::Text(sql)) => (kind, Expression::from_sql(&String::from_utf8_lossy(sql))),
        (0 | 1, Datum::Map(fields)) => (kind, Expression::from_fields(fields, kind == 0)),
        _ => (kind, Err("its value is of the wrong type".to_owned())),
    })
}

pub fn wishes(
    filters: Items<'_>,
    link_properties: Items<'_>,
    vhost: &str,
    queue: &QueueDefinition,
) -> Result<Wishes, Refusal> {
    let (mut arguments, mut in_force, mut expressions, mut start_ms) =
        (Vec::new(), Vec::new(), [None, None, None], None);
    let mut is_tried = [false; EXPRESSIONS.len()];
    let priority = Some(("x-priority", link_properties.get("rabbitmq:priority")));
    arguments.extend(priority.filter(|(_, value)| !value.is_null() && queue.kind != QueueKind::Stream));
    put_map(&mut in_force, |in_force| {
        for (key, filter) in filters.pairs() {
            let (descriptor, value) = match filter {
                Datum::Described(described) => (described.descriptor(), described.value()),
                plain => (key, plain),
            };
            if let Some((_, name)) = ARGUMENTS.iter().find(|(known, _)| descriptor.text() == Some(known.as_bytes())) {
                start_ms = if let Datum::Timestamp(ms) = value { Some(ms.max(0).cast_unsigned()) } else { start_ms };
                arguments.push((name, value));
            } else if let Some((kind, parsed)) =
                expression(descriptor, value).filter(|_| queue.kind == QueueKind::Stream)
                && !std::mem::replace(&mut is_tried[kind], true)
                && let Ok(parsed) = parsed.inspect_err(|cause| tracing::warn!("a filter is not in force: {cause:?}"))
            {
                expressions[kind] = Some(parsed);
            } else {
                continue;
            }
            in_force.put(key).put(filter);
        }
    });
    let mut map = Vec::new();
    put_map(&mut map, |map| arguments.iter().for_each(|(name, value)| _ = map.entry(name, *value)));
    let table = table_of(Datum::stored(&map).items());
    let mut arguments =
        ConsumerArguments::parse(Resource::queue(vhost, &queue.name), queue.kind, Table::stored(&table))?;
    // A table has only seconds.
    if let (Some(ms), Some(Value::Timestamp(_))) = (start_ms, Table::stored(&table).get("x-stream-offset")) {
        arguments.start = StreamStart::Time { ms };
    }
    if let Some(expression) = expressions.into_iter().flatten().reduce(Expression::and) {
        arguments.filter.get_or_insert_default().expression = Some(expression);
    }
    Ok(Wishes { arguments, table, in_force })
}
