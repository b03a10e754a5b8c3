//! Publishing, getting, browsing and moving messages by hand.

use base64::prelude::{BASE64_STANDARD, Engine};
use leveret_broker::access::Permission;
use leveret_broker::message::{Message, Properties, Table};
use leveret_broker::queue::Parcel;
use leveret_server::{Afterwards, MovedBack};
use serde_json::{Map, Value as Json, json};

use super::{exchanges, queues};
use crate::call::{Call, aside};
use crate::json::{Object, required, table_to_json, text};
use crate::reply::{self, Answer, Failure};

const MAX_COUNT: u64 = 50_000;
const DEFAULT_BROWSED: u64 = 20;

fn item_from_json(exchange: &str, object: &Object) -> Result<Vec<u8>, Failure> {
    let (payload, mut given) = (object.text("payload")?, object.object("properties")?);
    let body = match object.optional_text("payload_encoding")?.unwrap_or("string") {
        "string" => payload.as_bytes().to_vec(),
        "base64" => {
            let compact: String = payload.split_ascii_whitespace().collect();
            BASE64_STANDARD
                .decode(compact)
                .map_err(|cause| Failure::bad(format!("`payload` is not base64: {cause}")))?
        }
        other => return Err(Failure::bad(format!("`payload_encoding` must be string or base64, not '{other}'"))),
    };
    let known = |key: &&String| {
        Properties::TEXT_NAMES.iter().chain(&["headers", "delivery_mode", "priority", "timestamp"]).any(|it| it == key)
    };
    if let Some(key) = given.0.keys().find(|key| !known(key)) {
        tracing::warn!(
            "a message is published without {:?}, which is no property",
            &key[..key.floor_char_boundary(80)]
        );
    }
    if let Some(expiration) = given.0.get_mut("expiration").filter(|json| json.is_number()) {
        *expiration = expiration.to_string().into();
    }
    let headers = given.table("headers")?;
    let mut properties = Properties {
        headers: given.get("headers").map(|_| Table::stored(&headers)),
        delivery_mode: given.integer("delivery_mode")?,
        priority: given.integer("priority")?,
        timestamp: given.integer("timestamp")?,
        ..Properties::default()
    };
    for (key, property) in Properties::TEXT_NAMES.into_iter().zip(properties.texts_mut()) {
        *property = given.short_text(key)?.map(str::as_bytes);
    }
    let routing_key = required("routing_key", object.short_text("routing_key")?)?.as_bytes();
    Ok(Message { exchange: exchange.as_bytes(), routing_key, body: &body, ..Message::default() }
        .encode_with(&properties))
}

struct Rendering {
    is_always_base64: bool,
    max_bytes: usize,
}

impl Rendering {
    fn new(encoding: Option<&str>, truncate: Option<u64>) -> Result<Self, Failure> {
        let max_bytes = truncate.map_or(usize::MAX, |bytes| bytes as usize);
        match encoding.unwrap_or("auto") {
            encoding @ ("auto" | "base64") => Ok(Self { is_always_base64: encoding == "base64", max_bytes }),
            other => Err(Failure::bad(format!("`encoding` must be auto or base64, not '{other}'"))),
        }
    }

    fn to_json(&self, parcel: &Parcel, item: &[u8]) -> Json {
        let (mut room, mut shown) = (Vec::new(), Map::new());
        let message = parcel.messages.block.read(item).as_amqp_0_9_1(&mut room);
        let mut properties = message.parsed_properties();
        let mut headers = properties.headers.map(|headers| table_to_json(headers.as_bytes()));
        if parcel.delivery_count > 0 {
            headers.get_or_insert_default().insert("x-delivery-count".to_owned(), parcel.delivery_count.into());
        }
        let others = [
            ("headers", json!(headers)),
            ("delivery_mode", json!(properties.delivery_mode)),
            ("priority", json!(properties.priority)),
            ("timestamp", json!(properties.timestamp)),
        ];
        let texts = Properties::TEXT_NAMES.into_iter().zip(properties.texts_mut().map(|value| json!(value.map(text))));
        shown.extend(texts.chain(others).filter(|(_, json)| !json.is_null()).map(|(key, json)| (key.to_owned(), json)));
        let (payload, encoding) = match str::from_utf8(message.body) {
            Ok(text) if !self.is_always_base64 => {
                (text[..text.floor_char_boundary(self.max_bytes)].to_owned(), "string")
            }
            _ => (BASE64_STANDARD.encode(&message.body[..message.body.len().min(self.max_bytes)]), "base64"),
        };
        json!({
            "payload": payload, "payload_encoding": encoding, "payload_bytes": message.body.len(), "properties": shown,
            "exchange": text(message.exchange), "routing_key": text(message.routing_key), "redelivered": parcel.is_redelivered,
        })
    }
}

fn limited(count: u64) -> Result<u64, Failure> {
    if count <= MAX_COUNT { Ok(count) } else { Err(Failure::bad(format!("`count` may be {MAX_COUNT} at most"))) }
}

pub async fn publish(call: &Call) -> Answer {
    let (vhost, object) = (call.vhost()?, call.object()?);
    let item = item_from_json(exchanges::real_name(&object.name("name")?), &object)?;
    reply::ok(&json!({ "routed": call.node().publish_item(call.by.clone(), vhost.clone(), item).await? }))
}

pub async fn get(call: &Call) -> Answer {
    let ((vhost, queue), object) = (queues::usable(call, Permission::Read)?, call.object()?);
    queue.refuse_if_hidden(&vhost.name)?;
    let afterwards = match object.text("ackmode")? {
        "ack_requeue_true" | "reject_requeue_true" => Afterwards::Requeue,
        "ack_requeue_false" => Afterwards::Remove,
        "reject_requeue_false" => Afterwards::Reject,
        other => return Err(Failure::bad(format!("unknown `ackmode` '{other}'"))),
    };
    let rendering = Rendering::new(object.optional_text("encoding")?, object.integer("truncate")?)?;
    let count = limited(required("count", object.integer("count")?)?)?;
    let taken = call.node().get(queue.id_unless_stream(&vhost.name, "basic.get")?, count, afterwards).await?;
    let to_json = move |(parcel, remaining): &(Parcel, u64)| {
        let mut json = rendering.to_json(parcel, parcel.messages.items().next().unwrap_or_default());
        json["message_count"] = (*remaining).into();
        json
    };
    aside(move || reply::ok(&taken.iter().map(to_json).collect::<Vec<_>>())).await?
}

pub async fn browse(call: &Call) -> Answer {
    let (_, queue) = queues::usable(call, Permission::Read)?;
    let rendering = Rendering::new(call.asked("encoding"), call.number("truncate")?)?;
    let count = limited(call.number("count")?.unwrap_or(DEFAULT_BROWSED))?;
    let (parcels, next) = call.node().browse(queue.id, call.number("from")?.unwrap_or(0), count).await?;
    let render = move || {
        let mut messages = Vec::new();
        for parcel in &parcels {
            for (number, item) in parcel.messages.numbered() {
                let mut json = rendering.to_json(parcel, item);
                json["number"] = number.into();
                messages.push(json);
            }
        }
        reply::ok(&json!({ "messages": messages, "next": next }))
    };
    aside(render).await?
}

pub async fn move_back(call: &Call) -> Answer {
    let (vhost, queue) = queues::usable(call, Permission::Read)?;
    queue.refuse_if_hidden(&vhost.name)?;
    let count = call.object()?.integer("count")?.unwrap_or(u64::MAX);
    let queue = queue.id_unless_stream(&vhost.name, "moving back")?;
    let MovedBack { moved, skipped } = call.node().move_back(call.by.clone(), vhost.clone(), queue, count).await?;
    reply::ok(&json!({ "moved": moved, "skipped": skipped }))
}
