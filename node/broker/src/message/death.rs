//! The record that a dead letter carries in `x-death` and its sibling headers.

use serde::{Deserialize, Serialize};

use super::{Message, Properties, Table, TableBuilder, Value};

const HISTORY: &str = "x-death";
const FIRST: [&str; 3] = ["x-first-death-queue", "x-first-death-reason", "x-first-death-exchange"];
const LAST: [&str; 3] = ["x-last-death-queue", "x-last-death-reason", "x-last-death-exchange"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reason {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
}

impl Reason {
    fn value(self) -> Value<'static> {
        Value::Text(match self {
            Self::Rejected => b"rejected",
            Self::Expired => b"expired",
            Self::MaxLength => b"maxlen",
            Self::DeliveryLimit => b"delivery_limit",
        })
    }
}

pub struct Death<'a> {
    pub queue: &'a str,
    pub reason: Reason,
    pub time_ms: u64,
    /// Where the letter goes.
    pub exchange: &'a [u8],
    pub routing_key: Option<&'a [u8]>,
}

/// Newest first, one for each queue and reason.
fn history<'a>(properties: &Properties<'a>) -> impl Iterator<Item = Table<'a>> + use<'a> {
    let array = if let Some(Value::Array(array)) = properties.header(HISTORY) { array } else { &[] };
    Value::elements(array).filter_map(|record| if let Value::Table(record) = record { Some(record) } else { None })
}

/// The queue that the letter last died in, and the exchange and routing key that had brought it there.
pub fn last_death<'a>(letter: &Properties<'a>) -> Option<(&'a [u8], &'a [u8], &'a [u8])> {
    let record = history(letter).next()?;
    let short = |value: Value<'a>| value.text().filter(|text| text.len() <= u8::MAX.into());
    let Value::Array(keys) = record.get("routing-keys")? else { return None };
    Some((short(record.get("queue")?)?, short(record.get("exchange")?)?, short(Value::elements(keys).next()?)?))
}

/// Whether the letter has died in `queue` before, with no consumer's rejection then or since.
pub fn would_cycle(letter: &Properties<'_>, queue: &str) -> bool {
    let mut automatic = history(letter).take_while(|record| record.get("reason") != Some(Reason::Rejected.value()));
    automatic.any(|record| record.get("queue") == Some(Value::Text(queue.as_bytes())))
}

impl Death<'_> {
    /// The dead letter's item. As in RabbitMQ 4, a history that a client published counts for nothing.
    pub fn letter_for(&self, message: Message<'_>) -> Vec<u8> {
        let properties = message.parsed_properties();
        let (queue, reason) = (Value::Text(self.queue.as_bytes()), self.reason.value());
        let (same, others): (Vec<_>, Vec<_>) = history(&properties)
            .filter(|_| message.has_died)
            .partition(|record| (record.get("queue"), record.get("reason")) == (Some(queue), Some(reason)));
        let count = same.first().and_then(|record| record.get("count")?.integer()).unwrap_or(0);
        let record =
            same.first().map_or_else(|| self.record(message, &properties), |record| record.without(&["count"]));
        let record = record.with("count", Value::Integer(count.saturating_add(1)));
        let records = Value::array_of([record.table()].into_iter().chain(others).map(Value::Table));

        let summaries = if message.has_died { &[LAST][..] } else { &[FIRST, LAST] };
        let mut replaced = [summaries.as_flattened(), &[HISTORY]].concat();
        replaced.extend(self.routing_key.map(|_| "CC"));
        let mut headers =
            properties.headers.unwrap_or_default().without(&replaced).with(HISTORY, Value::Array(&records));
        for (name, value) in
            summaries.iter().flat_map(|names| names.iter().zip([queue, reason, Value::Text(message.exchange)]))
        {
            headers = headers.with(name, value);
        }
        let routing_key = self.routing_key.unwrap_or(message.routing_key);
        let letter = Message { exchange: self.exchange, routing_key, has_died: true, ..message };
        letter.encode_with(&Properties { headers: Some(headers.table()), expiration: None, ..properties })
    }

    fn record(&self, message: Message<'_>, properties: &Properties<'_>) -> TableBuilder {
        let keys =
            Value::array_of([message.routing_key].into_iter().chain(properties.copy_keys("CC")).map(Value::Text));
        let record = TableBuilder::default()
            .with("queue", Value::Text(self.queue.as_bytes()))
            .with("reason", self.reason.value())
            .with("time", Value::Timestamp(self.time_ms / 1000))
            .with("exchange", Value::Text(message.exchange))
            .with("routing-keys", Value::Array(&keys));
        properties
            .expiration
            .into_iter()
            .fold(record, |record, ttl| record.with("original-expiration", Value::Text(ttl)))
    }
}
