//! A policy's definition is JSON to operators, and an AMQP table to the broker.

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use leveret_broker::message::{TableBuilder, Value};
use serde_json::{Map, Value as Json};

pub fn from_json(text: &str) -> anyhow::Result<Bytes> {
    let fields: Map<String, Json> = serde_json::from_str(text).context("the definition is not a JSON object")?;
    let mut table = TableBuilder::default();
    for (name, json) in &fields {
        ensure!(name.len() <= u8::MAX.into(), "'{name}' is not a key that a policy takes");
        let value = match (json, json.as_i64()) {
            (_, Some(integer)) => Value::Integer(integer),
            (Json::String(text), _) => Value::Text(text.as_bytes()),
            (Json::Bool(truth), _) => Value::Bool(*truth),
            _ => bail!("invalid key '{name}': expected a string or an integer, got {json}"),
        };
        table = table.with(name, value);
    }
    Ok(table.table().sorted())
}
