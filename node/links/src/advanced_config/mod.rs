//! The static shovels in RabbitMQ's `advanced.config`, in their present form and the one before 3.7.

mod declarations;
mod survey;
mod terms;

use std::sync::Arc;

use leveret_broker::Name;
use serde_json::{Map, Value as Json};

use crate::fields::{Fields, Read, required};
use crate::link::USUAL_PREFETCH;
use crate::shovel::{delete_after, drops_unroutable, properties, uris};
use crate::{AckMode, Endpoint, Pace, Preparation, Shovel, overlay};
pub use survey::{Fate, Setting, survey};
use terms::Term;

const SHOVELS: &str = "rabbitmq_shovel.shovels";
const ACK_MODES: [(&str, AckMode); 3] =
    [("on_confirm", AckMode::OnConfirm), ("on_publish", AckMode::OnPublish), ("no_ack", AckMode::NoAck)];

#[derive(Debug, Default)]
pub struct AdvancedConfig {
    pub shovels: Vec<(Name, Arc<Shovel>)>,
    /// The default for dynamic shovels, if the file sets one.
    pub is_predeclared: Option<bool>,
    /// The settings that Leveret does not act on, each as `application.key`.
    pub ignored: Vec<String>,
}

pub fn parse(text: &str, is_predeclared: bool) -> Read<AdvancedConfig> {
    let (config, refusals) = read(&with_plain_lines(text), is_predeclared)?;
    refusals.into_iter().next().map_or(Ok(config), |(_, why)| Err(why))
}

/// With lone CRs, the first comment would run to the end of the file.
fn with_plain_lines(text: &str) -> String {
    text.strip_prefix('\u{feff}').unwrap_or(text).replace("\r\n", "\n").replace('\r', "\n")
}

/// With the name of each shovel that is refused, and why.
fn read(text: &str, is_predeclared: bool) -> Read<(AdvancedConfig, Vec<(String, String)>)> {
    let (mut config, mut shovels, mut refusals) = (AdvancedConfig::default(), Vec::new(), Vec::new());
    let Some(file) = terms::parse(text)? else { return Ok((config, refusals)) };
    for (application, settings) in pairs("the file", &file)? {
        for (key, value) in pairs(application, settings)? {
            match (application, key) {
                ("rabbitmq_shovel", "shovels") => shovels.extend(pairs(key, value)?),
                ("rabbitmq_shovel", "topology") => {
                    config.is_predeclared = Fields::of(key, to_json(key, value)?)?.flag("predeclared")?
                }
                _ => config.ignored.push(format!("{application}.{key}")),
            }
        }
    }
    for (name, definition) in shovels {
        if config.shovels.iter().any(|(other, _)| **other == *name) {
            refusals.push((name.to_owned(), format!("there are two shovels called `{name}`")));
            continue;
        }
        let fields = to_json(name, definition).and_then(|json| Fields::of(name, json));
        let shovel = fields.and_then(|fields| shovel(fields, config.is_predeclared.unwrap_or(is_predeclared)));
        match shovel {
            Ok((shovel, ignored)) => {
                config.ignored.extend(ignored.iter().map(|key| format!("{SHOVELS}.{name}.{key}")));
                config.shovels.push((name.into(), shovel.into()));
            }
            Err(why) => refusals.push((name.to_owned(), format!("shovel `{name}`: {why}"))),
        }
    }
    Ok((config, refusals))
}

fn pairs<'a>(what: &str, term: &'a Term) -> Read<Vec<(&'a str, &'a Term)>> {
    static TRUE: std::sync::LazyLock<Term> = std::sync::LazyLock::new(|| Term::Atom("true".to_owned()));
    let pair = |term: &'a Term| match term {
        Term::Atom(key) => Some((key.as_str(), &*TRUE)),
        Term::Tuple(parts) => match &parts[..] {
            // The second is a field of an AMQP table, with its type in the middle.
            [Term::Atom(key) | Term::Text(key), value] | [Term::Text(key), Term::Atom(_), value] => {
                Some((key.as_str(), value))
            }
            _ => None,
        },
        _ => None,
    };
    let pairs = if let Term::List(items) = term { items.iter().map(pair).collect() } else { None };
    pairs.ok_or_else(|| format!("{what} must be a list of {{key, value}}"))
}

/// So that the rest is read as a dynamic shovel's keys are.
fn to_json(key: &str, term: &Term) -> Read<Json> {
    let object = |list: &Term| {
        let mut object = Map::new();
        for (key, value) in pairs(key, list)? {
            if object.insert(key.to_owned(), to_json(key, value)?).is_some() {
                return Err(format!("`{key}` is given twice"));
            }
        }
        Ok(Json::Object(object))
    };
    let is_timestamp = |term: &Term| matches!(term, Term::Tuple(parts) if matches!(&parts[..], [_, Term::Atom(kind), _] if kind == "timestamp"));
    match term {
        Term::Atom(word) => Ok(word.parse().map_or_else(|_| word.as_str().into(), Json::Bool)),
        Term::Text(text) => Ok(text.as_str().into()),
        Term::Number(number) => Ok(number.clone().into()),
        Term::List(items) if key == "declarations" => {
            let declaration = |item: &Term| match item {
                Term::Atom(name) => Ok(serde_json::json!({ name: [] })),
                _ => object(&Term::List(vec![item.clone()])),
            };
            items.iter().map(declaration).collect()
        }
        Term::List(items) if items.iter().any(is_timestamp) => {
            Err(format!("`{key}` has a timestamp, which Leveret does not read here"))
        }
        Term::List(items) if items.iter().all(|item| matches!(item, Term::Text(_))) => {
            items.iter().map(|item| to_json(key, item)).collect()
        }
        Term::List(_) => object(term),
        Term::Tuple(_) | Term::Other => Err(format!("`{key}` has a value of a kind that it does not take")),
    }
}

/// The older form has the same keys, most of them one level up.
fn modernise(fields: &mut Fields) -> Read<()> {
    let of_source = ["queue", "delete_after", "prefetch_count"];
    let of_destination = ["publish_fields", "publish_properties", "add_forward_headers", "add_timestamp_header"];
    for (end, older, keys) in [("source", "sources", &of_source[..]), ("destination", "destinations", &of_destination)]
    {
        if fields.0.contains_key(older) && !fields.0.contains_key(end) {
            let mut inner = fields.object(older)?;
            ["brokers", "broker"].into_iter().for_each(|older| inner.also("uris", older));
            inner.0.extend(keys.iter().filter_map(|key| fields.0.remove_entry(*key)));
            fields.0.insert(end.to_owned(), inner.0.into());
        }
    }
    Ok(())
}

fn endpoint(fields: &mut Fields, key: &str, address_key: &str) -> Read<(Endpoint, Fields)> {
    let mut end = Fields::of(key, required(key, fields.take(key))?)?;
    let mut read = || {
        let endpoint = Endpoint::new(uris(&mut end, "uris", "protocol")?, &mut end, address_key)?;
        let preparations = if endpoint.address.is_none() { declarations::read(&mut end)? } else { Vec::new() };
        Ok(Endpoint { preparations, ..endpoint })
    };
    read().map(|endpoint| (endpoint, end)).map_err(|why: String| format!("{key}: {why}"))
}

/// With the keys that mean nothing, which RabbitMQ passes over.
fn shovel(mut fields: Fields, is_predeclared: bool) -> Read<(Shovel, Vec<String>)> {
    modernise(&mut fields)?;
    let (source, mut from) = endpoint(&mut fields, "source", "source_address")?;
    let (destination, mut to) = endpoint(&mut fields, "destination", "target_address")?;
    let pace = Pace {
        ack_mode: fields.word("ack_mode", &ACK_MODES)?.unwrap_or_default(),
        prefetch: from.number("prefetch_count", 0, u16::MAX.into())?.unwrap_or(USUAL_PREFETCH),
        reconnect_delay: fields.reconnect_delay("reconnect_delay")?,
    };
    let mut shovel = Shovel {
        adds_forward_headers: to.is_set("add_forward_headers")?,
        adds_timestamp_header: to.is_set("add_timestamp_header")?,
        drops_unroutable: drops_unroutable(&mut to, "unroutable")?,
        ..Shovel::between(source, destination, pace, delete_after(&mut from, "delete_after")?)?
    };
    if shovel.source.address.is_none() {
        let (queue, preparations) = (required("queue", from.text("queue")?)?, &mut shovel.source.preparations);
        if preparations.is_empty() && queue.is_empty() {
            return Err(
                "an empty `queue` stands for the one declared last, and the source has no declarations".to_owned()
            );
        }
        if preparations.is_empty() && is_predeclared {
            preparations.push(Preparation::Queue { name: queue.clone(), arguments: None });
        }
        shovel.ends.push(("src-queue", queue.clone()));
        (shovel.queue, shovel.consumer_arguments) = (queue, from.table("consumer_args")?);
    }
    let mut route = Fields::default();
    if shovel.destination.address.is_none() {
        route = to.object("publish_fields")?;
        // Every publish is mandatory unless `unroutable` says otherwise.
        route.flag("mandatory")?;
        (shovel.exchange, shovel.key) = (route.text("exchange")?, route.text("routing_key")?);
        let ends = [("dest-exchange", shovel.exchange.clone()), ("dest-exchange-key", shovel.key.clone())];
        shovel.ends.extend(ends.into_iter().filter_map(|(key, text)| Some((key, text?))));
        shovel.properties = properties(&mut to, "publish_properties")?;
    } else {
        shovel.overlay = overlay::read(&mut to, ["message_annotations", "properties", "application_properties"])?;
    }
    let left = [fields, from, to, route].into_iter().flat_map(|fields| fields.0).map(|(key, _)| key);
    let in_uris = shovel.source.uris.iter().chain(&shovel.destination.uris).flat_map(|uri| uri.ignored.clone());
    let ignored = left.chain(in_uris).collect();
    Ok((shovel, ignored))
}
