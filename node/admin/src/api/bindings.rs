//! Bindings, and the keys by which a path names one among those between the same two ends.

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use leveret_broker::Name;
use leveret_broker::metadata::{Binding, Destination, Exchange, Vhost};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use super::exchanges;
use crate::call::Call;
use crate::fields::{Fields, show};
use crate::json::{Object, table_to_json, text};
use crate::reply::{self, Answer, Failure};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
static ESCAPED_IN_PATHS: AsciiSet = ESCAPED.remove(b'~');

/// The routing key as a form would send it, and after a `~` a digest of the arguments if there are any.
fn properties_key(binding: &Binding) -> String {
    let key = percent_encode(&binding.key, ESCAPED).to_string().replace("%20", "+") + &digest_suffix(binding);
    if key.is_empty() { "~".to_owned() } else { key }
}

fn digest_suffix(binding: &Binding) -> String {
    let digest = xxhash_rust::xxh3::xxh3_64(&binding.arguments).to_le_bytes();
    if binding.arguments.is_empty() {
        String::new()
    } else {
        format!("~{}", BASE64_URL_SAFE_NO_PAD.encode(&digest[..6]))
    }
}

/// Every queue has one from the default exchange.
fn implicit(queue: &Name) -> Binding {
    let (destination, key) = (Destination::Queue(queue.clone()), Bytes::copy_from_slice(queue.as_bytes()));
    Binding { destination, source: Name::default(), key, arguments: Bytes::new() }
}

fn leading_to(vhost: &Vhost, destination: Destination) -> Vec<Binding> {
    let implicit = match &destination {
        Destination::Queue(name) if vhost.queue(name).is_ok() => Some(implicit(name)),
        _ => None,
    };
    implicit.into_iter().chain(vhost.bindings_to(destination)).collect()
}

pub fn show_definition(vhost: &Vhost, binding: &Binding, fields: &mut Fields<'_>) {
    let (kind, destination) = binding.destination.kind_and_name();
    show!(fields, {
        "source": binding.source, "vhost": vhost.name, "destination": destination, "destination_type": kind,
        "routing_key": text(&binding.key), "arguments": table_to_json(&binding.arguments),
    });
}

fn show_binding(vhost: &Vhost, binding: &Binding, fields: &mut Fields<'_>) {
    show_definition(vhost, binding, fields);
    show!(fields, { "properties_key": properties_key(binding) });
}

fn ends(object: &Object) -> Result<(Name, Destination), Failure> {
    let exchange = |key| object.text(key).map(|name| Name::from(exchanges::real_name(name)));
    let destination = match object.text("destination_type")? {
        "q" | "queue" => Destination::Queue(object.name("destination")?),
        "e" | "exchange" => Destination::Exchange(exchange("destination")?),
        other => return Err(Failure::bad(format!("a destination is a queue or an exchange, not '{other}'"))),
    };
    Ok((exchange("source")?, destination))
}

/// JSON cannot say how wide a number is, so a client's binding that reads the same is taken to be this one.
pub fn from_json(vhost: &Vhost, object: &Object) -> Result<Binding, Failure> {
    let ((source, destination), arguments) = (ends(object)?, object.table("arguments")?);
    let key = Bytes::copy_from_slice(object.short_text("routing_key")?.unwrap_or_default().as_bytes());
    let binding = Binding { destination, source, key, arguments };
    let numbers_matter = object.object("arguments")?.0.values().any(|value| !value.is_string());
    let reads_the_same = |other: &&Binding| table_to_json(&other.arguments) == table_to_json(&binding.arguments);
    let twin = vhost.siblings_of(&binding).take_while(|_| numbers_matter).find(reads_the_same).cloned();
    Ok(twin.unwrap_or(binding))
}

async fn list_in(call: &Call, vhost: &Vhost, bindings: Vec<Binding>) -> Answer {
    call.list(bindings, |binding, fields| show_binding(vhost, binding, fields)).await
}

pub async fn list(call: &Call) -> Answer {
    let mut items = Vec::new();
    for vhost in call.vhosts()? {
        let all = vhost.queues().map(|queue| implicit(&queue.name)).chain(vhost.bindings().cloned());
        items.extend(all.map(|binding| (vhost, binding)));
    }
    call.list(items, |(vhost, binding), fields| show_binding(vhost, binding, fields)).await
}

/// These four are empty, and no error, for what does not exist.
pub async fn to_queue(call: &Call) -> Answer {
    list_in(call, call.vhost()?, leading_to(call.vhost()?, Destination::Queue(call.named("name").into()))).await
}

pub async fn to_exchange(call: &Call) -> Answer {
    list_in(call, call.vhost()?, leading_to(call.vhost()?, Destination::Exchange(call.named("name").into()))).await
}

pub async fn from_exchange(call: &Call) -> Answer {
    let vhost = call.vhost()?;
    let bindings = match exchanges::real_name(call.named("name")) {
        "" => vhost.queues().map(|queue| implicit(&queue.name)).collect(),
        name => vhost.exchange(name).into_iter().flat_map(Exchange::outbound).cloned().collect(),
    };
    list_in(call, vhost, bindings).await
}

pub async fn between(call: &Call) -> Answer {
    match call.metadata.vhost(call.named("vhost")) {
        Some(vhost) => list_in(call, vhost, found(call)?).await,
        None => call.list_json(Vec::new()).await,
    }
}

/// Those that the path leads to. Some clients put a properties key into it without escaping it again.
fn found(call: &Call) -> Result<Vec<Binding>, Failure> {
    let (source, destination) = ends(&call.object()?)?;
    let mut bindings = leading_to(call.vhost()?, destination);
    bindings.retain(|binding| binding.source == source);
    let Some(key) = call.optional("key") else { return Ok(bindings) };
    let unescaped = || bindings.iter().find(|binding| text(&binding.key) + &digest_suffix(binding) == key);
    Ok(Vec::from_iter(bindings.iter().find(|binding| properties_key(binding) == key).or_else(unescaped).cloned()))
}

/// Another connection's exclusive queue is not to be touched.
fn check_destination(vhost: &Vhost, binding: &Binding) -> Result<(), Failure> {
    let Destination::Queue(name) = &binding.destination else { return Ok(()) };
    Ok(vhost.queue(name).map_or(Ok(()), |queue| queue.check_access(&vhost.name, u64::MAX))?)
}

pub async fn get(call: &Call) -> Answer {
    let (vhost, binding) = (call.vhost()?, found(call)?.pop().ok_or_else(Failure::missing)?);
    call.show(|fields| show_binding(vhost, &binding, fields))
}

pub async fn post(call: &Call) -> Answer {
    let vhost = call.vhost()?;
    let binding = from_json(vhost, &call.object()?)?;
    let [destination, key] = [call.named("destination"), &properties_key(&binding)]
        .map(|part| percent_encode(part.as_bytes(), &ESCAPED_IN_PATHS).to_string());
    check_destination(vhost, &binding)?;
    let change = vhost.to_bind(&call.by, binding)?;
    call.change(vhost, change).await?;
    Ok((StatusCode::CREATED, [(header::LOCATION, format!("{destination}/{key}"))]).into_response())
}

pub async fn delete(call: &Call) -> Answer {
    let vhost = call.vhost()?;
    let binding = found(call)?.pop().ok_or_else(Failure::missing)?;
    check_destination(vhost, &binding)?;
    let change = vhost.to_unbind(&call.by, binding)?;
    call.change(vhost, change).await?;
    reply::done()
}
