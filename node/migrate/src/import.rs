//! Finding out which definitions the target takes, and giving it those.

use std::collections::BTreeSet;

use anyhow::ensure;
use leveret_links::{SHOVEL, UPSTREAM, UPSTREAM_SET};
use serde_json::{Value as Json, json};

use crate::api::Refused;
use crate::broker::Broker;
use crate::definitions::{Definitions, Place, QUEUE_TYPE, SECTIONS, list, named, place, queue_kind, text};
use crate::links::is_link;

const ENTRIES_PER_REQUEST: usize = 200;
const LEVERET_IMPORT: &str = "definitions?skip_invalid=true&paused=true";

fn refusal(section: &str, entry: &Json, reason: &str) -> String {
    format!("{}: {}: {reason}", section.replace('_', " "), named(entry))
}

/// Takes out what the target would refuse. Returns those with their reasons, and then the target's other remarks.
pub fn screen(definitions: &mut Definitions, target: &Broker) -> anyhow::Result<(Vec<String>, Vec<String>)> {
    let mut refusals = Vec::new();
    let plugins = if target.is_leveret() { Vec::new() } else { target.api.list("nodes")? };
    let lacks = |plugin: &str| {
        let has = |node: &Json| {
            list(node, "enabled_plugins").iter().any(|it| it.as_str().is_some_and(|it| it.starts_with(plugin)))
        };
        plugins.iter().any(|node| node["enabled_plugins"].is_array()) && !plugins.iter().any(has)
    };
    let mut unbindable = BTreeSet::new();
    for section in SECTIONS {
        definitions.of_mut(section).retain(|entry| {
            let reason = match (section, text(entry, "component")) {
                ("queues", _) if text(entry, "name").starts_with("amq.") => "only a broker gives such a name",
                ("exchanges", _) if !has_exchange_type(target, &entry["type"]) => "the target lacks its type",
                ("bindings", _) if ends_of(entry).iter().any(|end| unbindable.contains(end)) => {
                    "one of its ends stays behind"
                }
                (_, SHOVEL) if lacks("rabbitmq_shovel") => "the target lacks the rabbitmq_shovel plugin",
                (_, UPSTREAM | UPSTREAM_SET) if lacks("rabbitmq_federation") => {
                    "the target lacks the rabbitmq_federation plugin"
                }
                _ => return true,
            };
            unbindable.insert((section.trim_end_matches('s').to_owned(), place(entry)));
            refusals.push(refusal(section, entry, reason));
            false
        });
    }
    if !target.is_leveret() {
        return Ok((refusals, Vec::new()));
    }
    let report = target.api.post(&format!("{LEVERET_IMPORT}&dry_run=true"), &for_leveret(definitions))?;
    refusals.extend(take_refused(definitions, &report));
    Ok((refusals, list(&report, "warnings").iter().filter_map(|it| Some(it.as_str()?.to_owned())).collect()))
}

/// Leveret answers for itself.
fn has_exchange_type(target: &Broker, kind: &Json) -> bool {
    target.is_leveret() || list(&target.overview, "exchange_types").iter().any(|known| known["name"] == *kind)
}

fn ends_of(binding: &Json) -> [(String, Place); 2] {
    [("exchange", "source"), (text(binding, "destination_type"), "destination")]
        .map(|(kind, key)| (kind.to_owned(), (text(binding, "vhost").to_owned(), text(binding, key).to_owned())))
}

/// A queue's type goes in `default_type`, so that applications may declare it with that type or with none.
fn for_leveret(definitions: &Definitions) -> Json {
    let mut definitions = definitions.clone();
    for queue in definitions.of_mut("queues").iter_mut().filter(|queue| queue_kind(queue) != "stream") {
        queue["default_type"] = queue_kind(queue).into();
        queue["arguments"].as_object_mut().map(|arguments| arguments.remove(QUEUE_TYPE));
        queue.as_object_mut().map(|fields| fields.remove("type"));
    }
    definitions.to_json()
}

fn take_refused(definitions: &mut Definitions, report: &Json) -> Vec<String> {
    let mut refusals = Vec::new();
    for refused in list(report, "refused").iter().rev() {
        let Some(section) = SECTIONS.into_iter().find(|section| refused["section"] == *section) else { continue };
        let entries = definitions.of_mut(section);
        if let Some(at) =
            refused["index"].as_u64().and_then(|at| usize::try_from(at).ok()).filter(|at| *at < entries.len())
        {
            refusals.push(refusal(section, &entries.remove(at), text(refused, "reason")));
        }
    }
    refusals.reverse();
    refusals
}

/// Links arrive paused on Leveret, and are withheld from RabbitMQ. Takes out and returns what is refused after all.
pub fn import(definitions: &mut Definitions, target: &Broker) -> anyhow::Result<Vec<String>> {
    if target.is_leveret() {
        let report = target.api.post(LEVERET_IMPORT, &for_leveret(definitions))?;
        ensure!(report["refused"].is_array(), "the target has not reported on the import");
        return Ok(take_refused(definitions, &report));
    }
    let mut refusals = Vec::new();
    for section in SECTIONS {
        let entries = std::mem::take(definitions.of_mut(section));
        let (mut kept, entries): (Vec<_>, Vec<_>) = entries.into_iter().partition(is_link);
        for chunk in entries.chunks(ENTRIES_PER_REQUEST) {
            // RabbitMQ stops at the first entry that it refuses, and does not name it.
            let is_taken = offer(target, section, chunk)?.is_none();
            for entry in chunk {
                match if is_taken { None } else { offer(target, section, std::slice::from_ref(entry))? } {
                    Some(reason) => refusals.push(refusal(section, entry, &reason)),
                    None => kept.push(entry.clone()),
                }
            }
        }
        *definitions.of_mut(section) = kept;
    }
    Ok(refusals)
}

/// Returns why RabbitMQ has refused them, if it has.
fn offer(target: &Broker, section: &str, entries: &[Json]) -> anyhow::Result<Option<String>> {
    match target.api.post("definitions", &json!({ section: entries })) {
        Ok(_) => Ok(None),
        Err(error) => match error.downcast_ref() {
            Some(Refused { status: 400 | 500, reason }) => Ok(Some(reason.clone())),
            _ => Err(error),
        },
    }
}
