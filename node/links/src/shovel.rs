//! A shovel's definition, and reading a dynamic one from its parameter.

use bytes::Bytes;
use leveret_broker::message::{Properties, Table, Value};
use serde_json::Value as Json;
use xxhash_rust::xxh3::xxh3_64;

use crate::fields::{Fields, Read, required, wrong};
use crate::link::USUAL_PREFETCH;
use crate::{AckMode, Pace, Uri, overlay};

/// What is done at an end each time it is connected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Preparation {
    /// Declares it only if it is missing. Without `arguments`, it must exist.
    Queue { name: String, arguments: Option<Bytes> },
    /// Binds an exclusive queue, which the shovel then consumes from.
    Tap { exchange: String, key: String },
    /// An encoded AMQP 0-9-1 method.
    Declaration(Vec<u8>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub uris: Vec<Uri>,
    /// Of its link, if it speaks AMQP 1.0.
    pub address: Option<String>,
    pub preparations: Vec<Preparation>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeleteAfter {
    Never,
    QueueLength,
    Messages(u64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shovel {
    pub pace: Pace,
    pub source: Endpoint,
    /// Or the address. Empty for the one that was declared last.
    pub queue: String,
    pub consumer_arguments: Bytes,
    pub delete_after: DeleteAfter,
    pub destination: Endpoint,
    /// Without these, a message keeps its own.
    pub exchange: Option<String>,
    pub key: Option<String>,
    /// Encoded. They replace the message's own.
    pub properties: Option<Vec<u8>>,
    /// The same for a destination of AMQP 1.0, as sections.
    pub overlay: Vec<u8>,
    pub adds_forward_headers: bool,
    pub adds_timestamp_header: bool,
    pub drops_unroutable: bool,
    /// The keys that say what it joins, for the status and the forward headers.
    pub ends: Vec<(&'static str, String)>,
}

/// As in RabbitMQ, the protocol `local` stays in this cluster whatever host is named.
pub(crate) fn uris(fields: &mut Fields, key: &str, protocol_key: &str) -> Read<Vec<Uri>> {
    match fields.word(protocol_key, &["amqp091", "local", "amqp10"].map(|word| (word, word)))? {
        Some("amqp10") => fields.uris_for(key, true),
        Some("local") => Ok(fields.uris(key)?.into_iter().map(Uri::made_local).collect()),
        _ => fields.uris(key),
    }
}

pub(crate) fn delete_after(fields: &mut Fields, key: &str) -> Read<DeleteAfter> {
    match fields.take(key) {
        None => Ok(DeleteAfter::Never),
        Some(word) if word == "never" => Ok(DeleteAfter::Never),
        Some(word) if word == "queue-length" => Ok(DeleteAfter::QueueLength),
        Some(other) => {
            other.as_u64().map(DeleteAfter::Messages).ok_or_else(|| wrong(key, "never, queue-length or a whole number"))
        }
    }
}

pub(crate) fn drops_unroutable(fields: &mut Fields, key: &str) -> Read<bool> {
    fields.word(key, &[("retry", false), ("drop", true)]).map(Option::unwrap_or_default)
}

pub(crate) fn properties(fields: &mut Fields, key: &str) -> Read<Option<Vec<u8>>> {
    let mut given = fields.object(key)?;
    if given.0.is_empty() {
        return Ok(None);
    }
    let encode = || {
        let texts = Properties::TEXT_NAMES.map(|name| given.text(name)).into_iter().collect::<Read<Vec<_>>>()?;
        let headers = given.0.contains_key("headers").then(|| given.table("headers")).transpose()?;
        let mut properties = Properties {
            headers: headers.as_deref().map(Table::stored),
            delivery_mode: given.number("delivery_mode", 1, 2)?,
            priority: given.number("priority", 0, u8::MAX.into())?,
            timestamp: given.number("timestamp", 0, u64::MAX)?,
            ..Properties::default()
        };
        for (property, text) in properties.texts_mut().into_iter().zip(&texts) {
            *property = text.as_deref().map(str::as_bytes);
        }
        given.finish()?;
        properties.check().map_err(|refusal| refusal.reason)?;
        let mut encoded = Vec::new();
        properties.encode(&mut encoded);
        Ok(Some(encoded))
    };
    encode().map_err(|why: String| format!("`{key}`: {why}"))
}

/// The queue of an end, with its arguments and its being predeclared.
fn queue_of(fields: &mut Fields, end: &str, is_predeclared: bool) -> Read<(Option<String>, Vec<Preparation>)> {
    let [queue, exchange, arguments, predeclared] =
        ["queue", "exchange", "queue-args", "predeclared"].map(|it| format!("{end}-{it}"));
    let (name, arguments) = (fields.text(&queue)?, fields.table(&arguments)?);
    let arguments = (!fields.flag(&predeclared)?.unwrap_or(is_predeclared)).then_some(arguments);
    match &name {
        Some(_) if fields.0.get(&exchange).is_some_and(|it| !it.is_null()) => {
            Err(format!("`{queue}` and `{exchange}` exclude each other"))
        }
        Some(name) if name.is_empty() => Err(wrong(&queue, "a name, and is empty")),
        _ => Ok((name.clone(), Vec::from_iter(name.map(|name| Preparation::Queue { name, arguments })))),
    }
}

impl Endpoint {
    /// `key` has its address, if its URIs are of AMQP 1.0.
    pub(crate) fn new(uris: Vec<Uri>, fields: &mut Fields, key: &str) -> Read<Self> {
        let is_amqp_1_0 = uris.iter().any(|uri| uri.amqp_1_0.is_some());
        let address = is_amqp_1_0.then(|| required(key, fields.text(key)?)).transpose()?;
        Ok(Self { uris, address, preparations: Vec::new() })
    }

    pub fn protocol(&self) -> &'static str {
        if self.address.is_some() { "amqp10" } else { "amqp091" }
    }
}

impl Shovel {
    /// With nothing yet that is particular to either protocol.
    pub(crate) fn between(
        source: Endpoint,
        destination: Endpoint,
        pace: Pace,
        delete_after: DeleteAfter,
    ) -> Read<Self> {
        if source.address.is_some() && delete_after == DeleteAfter::QueueLength {
            return Err("a source of AMQP 1.0 cannot tell its queue-length".to_owned());
        }
        let addresses = [("src-address", source.address.clone()), ("dest-address", destination.address.clone())];
        let ends = addresses.into_iter().filter_map(|(key, address)| Some((key, address?))).collect();
        let (consumer_arguments, exchange, key, properties, overlay) = Default::default();
        let (queue, [adds_forward_headers, adds_timestamp_header, drops_unroutable]) =
            (source.address.clone().unwrap_or_default(), [false; 3]);
        Ok(Self {
            pace,
            source,
            queue,
            consumer_arguments,
            delete_after,
            destination,
            exchange,
            key,
            properties,
            overlay,
            adds_forward_headers,
            adds_timestamp_header,
            drops_unroutable,
            ends,
        })
    }

    /// `is_predeclared` is the default for both ends.
    pub fn parse(value: &Json, is_predeclared: bool) -> Read<Self> {
        let mut fields = Fields::of("value", value.clone())?;
        let source = Endpoint::new(uris(&mut fields, "src-uri", "src-protocol")?, &mut fields, "src-address")?;
        let destination = Endpoint::new(uris(&mut fields, "dest-uri", "dest-protocol")?, &mut fields, "dest-address")?;
        ["prefetch-count", "delete-after"].into_iter().for_each(|older| fields.also(&format!("src-{older}"), older));
        for older in ["add-forward-headers", "add-timestamp-header", "publish-properties"] {
            fields.also(&format!("dest-{older}"), older);
        }
        // These two only protect its parameter from being deleted.
        fields.flag("internal")?;
        fields.object("internal_owner")?;
        let pace = Pace {
            ack_mode: fields.word("ack-mode", &AckMode::WORDS)?.unwrap_or_default(),
            prefetch: fields.number("src-prefetch-count", 0, u16::MAX.into())?.unwrap_or(USUAL_PREFETCH),
            reconnect_delay: fields.reconnect_delay("reconnect-delay")?,
        };
        let mut shovel = Self {
            adds_forward_headers: fields.is_set("dest-add-forward-headers")?,
            adds_timestamp_header: fields.is_set("dest-add-timestamp-header")?,
            drops_unroutable: drops_unroutable(&mut fields, "dest-unroutable")?,
            ..Self::between(source, destination, pace, delete_after(&mut fields, "src-delete-after")?)?
        };
        for key in ["src-queue", "src-exchange", "src-exchange-key", "dest-exchange", "dest-exchange-key", "dest-queue"]
        {
            shovel.ends.extend(fields.0.get(key).and_then(Json::as_str).map(|text| (key, text.to_owned())));
        }
        if shovel.source.address.is_none() {
            shovel.read_source(&mut fields, is_predeclared)?;
        }
        if shovel.destination.address.is_none() {
            let (queue, preparations) = queue_of(&mut fields, "dest", is_predeclared)?;
            let (exchange, key) = (fields.text("dest-exchange")?, fields.text("dest-exchange-key")?);
            (shovel.exchange, shovel.key) = (queue.as_ref().map(|_| String::new()).or(exchange), queue.or(key));
            (shovel.destination.preparations, shovel.properties) =
                (preparations, properties(&mut fields, "dest-publish-properties")?);
        } else {
            shovel.overlay = overlay::read(
                &mut fields,
                ["dest-message-annotations", "dest-properties", "dest-application-properties"],
            )?;
        }
        if matches!((shovel.pace.ack_mode, shovel.delete_after), (AckMode::NoAck, DeleteAfter::Messages(_))) {
            return Err("a number for `src-delete-after` needs an `ack-mode` other than no-ack".to_owned());
        }
        fields.finish().map(|()| shovel)
    }

    fn read_source(&mut self, fields: &mut Fields, is_predeclared: bool) -> Read<()> {
        // Any other type of queue would refuse its consumer, and keep the stream from being declared.
        if fields.0.get("src-consumer-args").is_some_and(|it| it.get("x-stream-offset").is_some()) {
            let mut arguments = fields.object("src-queue-args")?;
            arguments.0.entry("x-queue-type").or_insert("stream".into());
            fields.0.insert("src-queue-args".to_owned(), arguments.0.into());
        }
        let (queue, mut preparations) = queue_of(fields, "src", is_predeclared)?;
        let (exchange, key) = (fields.text("src-exchange")?, fields.text("src-exchange-key")?.unwrap_or_default());
        preparations.extend(exchange.map(|exchange| Preparation::Tap { exchange, key }));
        if preparations.is_empty() {
            return Err("`src-queue` or `src-exchange` is needed".to_owned());
        }
        (self.queue, self.source.preparations) = (queue.unwrap_or_default(), preparations);
        self.consumer_arguments = fields.table("src-consumer-args")?;
        Ok(())
    }

    /// As far as its definition tells. Deliveries cannot: a message in a queue may have kept the offset that it had in a stream.
    pub fn reads_stream(&self) -> bool {
        let declares_one = |preparation: &Preparation| {
            matches!(preparation, Preparation::Queue { arguments: Some(arguments), .. }
                if Table::stored(arguments).get("x-queue-type") == Some(Value::Text(b"stream")))
        };
        Table::stored(&self.consumer_arguments).get("x-stream-offset").is_some()
            || self.source.preparations.iter().any(declares_one)
    }

    /// Of what a bookmark depends on. Hosts and credentials may change under it. `stream` is the id of a local one.
    pub fn source_digest(&self, life: u64, stream: Option<u64>) -> u64 {
        let vhost = self.source.uris.first().and_then(|uri| uri.vhost.as_deref()).unwrap_or("/");
        let limit = match self.delete_after {
            DeleteAfter::Never => None,
            DeleteAfter::QueueLength => Some(u64::MAX),
            DeleteAfter::Messages(count) => Some(count),
        };
        xxh3_64(
            &[
                serde_json::json!([vhost, self.queue, limit, life, stream]).to_string().as_bytes(),
                &self.consumer_arguments,
            ]
            .concat(),
        )
    }
}
