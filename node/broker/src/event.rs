//! What goes to the event exchange, under the routing keys and header names of RabbitMQ's.

use crate::message::{Message, Properties, TableBuilder, Value};

pub const EXCHANGE: &str = "amq.rabbitmq.event";
/// So that an event fits into a frame, whatever a client has sent.
const MAX_VALUE_BYTES: usize = 4 << 10;

#[derive(Clone, Debug)]
pub struct Event {
    key: &'static str,
    headers: TableBuilder,
}

impl Event {
    pub fn new(key: &'static str) -> Self {
        Self { key, headers: TableBuilder::default() }
    }

    pub fn with(self, name: &str, value: Value<'_>) -> Self {
        let is_too_large = match value {
            Value::Text(bytes) | Value::Bytes(bytes) | Value::Array(bytes) => bytes.len() > MAX_VALUE_BYTES,
            Value::Table(table) => table.as_bytes().len() > MAX_VALUE_BYTES,
            _ => false,
        };
        let value = if is_too_large { Value::Text(b"(too large)") } else { value };
        Self { headers: self.headers.with(name, value), ..self }
    }

    pub fn text(self, name: &str, text: impl AsRef<str>) -> Self {
        self.with(name, Value::Text(text.as_ref().as_bytes()))
    }

    pub fn texts(self, name: &str, texts: &[String]) -> Self {
        self.with(name, Value::Array(&Value::array_of(texts.iter().map(|text| Value::Text(text.as_bytes())))))
    }

    /// An empty name stands for the broker itself.
    pub fn by(self, user: &str) -> Self {
        self.text("user_who_performed_action", if user.is_empty() { "rmq-internal" } else { user })
    }

    pub fn into_item(self, now_ms: u64) -> Vec<u8> {
        let headers = self.headers.with("timestamp_in_ms", Value::Integer(now_ms as i64));
        let (headers, timestamp) = (Some(headers.table()), Some(now_ms / 1000));
        let message = Message { exchange: EXCHANGE.as_bytes(), routing_key: self.key.as_bytes(), ..Message::default() };
        message.encode_with(&Properties { headers, timestamp, delivery_mode: Some(2), ..Properties::default() })
    }
}
