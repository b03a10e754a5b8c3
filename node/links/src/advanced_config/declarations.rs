//! A static shovel's declarations: AMQP methods, with their fields under the specification's names.

use leveret_broker::message::Table;
use leveret_protocols::amqp091::method::Method;
use serde_json::Value as Json;

use crate::Preparation;
use crate::fields::{Fields, Read, wrong};

const TEXTS: [&str; 6] = ["queue", "exchange", "source", "destination", "routing_key", "type"];
const FLAGS: [&str; 7] = ["passive", "durable", "exclusive", "auto_delete", "internal", "if_unused", "if_empty"];

/// The fields of each method.
const METHODS: [(&str, &str); 9] = [
    ("queue.declare", "queue passive durable exclusive auto_delete arguments"),
    ("queue.bind", "queue exchange routing_key arguments"),
    ("queue.unbind", "queue exchange routing_key arguments"),
    ("queue.purge", "queue"),
    ("queue.delete", "queue if_unused if_empty"),
    ("exchange.declare", "exchange type passive durable auto_delete internal arguments"),
    ("exchange.bind", "destination source routing_key arguments"),
    ("exchange.unbind", "destination source routing_key arguments"),
    ("exchange.delete", "exchange if_unused"),
];

pub fn read(end: &mut Fields) -> Read<Vec<Preparation>> {
    let listed = end.take("declarations").unwrap_or_else(|| Json::Array(Vec::new()));
    let listed = listed.as_array().ok_or_else(|| wrong("declarations", "a list"))?;
    let one = |(name, fields): (&String, &Json)| {
        encode(name, Fields::of(name, fields.clone())?).map_err(|why| format!("'{name}': {why}"))
    };
    let all = listed
        .iter()
        .map(|it| it.as_object().and_then(|it| it.iter().next()).ok_or_else(|| wrong("declarations", "methods")));
    all.map(|declaration| declaration.and_then(one).map(Preparation::Declaration)).collect()
}

fn encode(name: &str, mut given: Fields) -> Read<Vec<u8>> {
    let unknown = || format!("a declaration is one of {}", METHODS.map(|(name, _)| name).join(", "));
    let (_, known) = METHODS.into_iter().find(|(known, _)| *known == name).ok_or_else(unknown)?;
    // These two change nothing about what is declared.
    given.take("ticket");
    given.take("nowait");
    let mut fields = Fields(known.split(' ').filter_map(|key| given.0.remove_entry(key)).collect());
    given.finish()?;
    let texts = TEXTS.map(|key| fields.text(key)).into_iter().collect::<Read<Vec<_>>>()?;
    let flags = FLAGS.map(|key| fields.is_set(key)).into_iter().collect::<Read<Vec<_>>>()?;
    let [queue, exchange, source, destination, key, kind] =
        std::array::from_fn(|at| texts[at].as_deref().unwrap_or_default().as_bytes());
    let [passive, durable, exclusive, auto_delete, internal, if_unused, if_empty] = std::array::from_fn(|at| flags[at]);
    let (table, kind) = (fields.table("arguments")?, if kind.is_empty() { b"direct" } else { kind });
    let (ticket, no_wait, arguments) = (0, false, Table::stored(&table));
    let method = match name {
        "queue.declare" => {
            Method::QueueDeclare { ticket, queue, passive, durable, exclusive, auto_delete, no_wait, arguments }
        }
        "queue.bind" => Method::QueueBind { ticket, queue, exchange, key, no_wait, arguments },
        "queue.unbind" => Method::QueueUnbind { ticket, queue, exchange, key, arguments },
        "queue.purge" => Method::QueuePurge { ticket, queue, no_wait },
        "queue.delete" => Method::QueueDelete { ticket, queue, if_unused, if_empty, no_wait },
        "exchange.declare" => Method::ExchangeDeclare {
            ticket,
            exchange,
            kind,
            passive,
            durable,
            auto_delete,
            internal,
            no_wait,
            arguments,
        },
        "exchange.bind" => Method::ExchangeBind { ticket, destination, source, key, no_wait, arguments },
        "exchange.unbind" => Method::ExchangeUnbind { ticket, destination, source, key, no_wait, arguments },
        _ => Method::ExchangeDelete { ticket, exchange, if_unused, no_wait },
    };
    let mut encoded = Vec::new();
    method.encode(&mut encoded);
    Ok(encoded)
}
