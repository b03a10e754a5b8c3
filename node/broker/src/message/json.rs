//! Field tables as JSON, which is how operators write and read them.

use bytes::Bytes;
use serde_json::{Map, Value as Json};

use super::{Table, TableBuilder, Value};

/// What fits into one frame, as a client's table must.
const MAX_TABLE_BYTES: usize = 128 << 10;
const MAX_NAME_BYTES: usize = 255;

pub fn table_to_json(fields: &[u8]) -> Map<String, Json> {
    Table::stored(fields).fields().map(|(name, value)| (text(name), value_to_json(value))).collect()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn value_to_json(value: Value<'_>) -> Json {
    match value {
        Value::Void => Json::Null,
        Value::Bool(truth) => truth.into(),
        Value::Integer(integer) => integer.into(),
        Value::Float(float) => float.into(),
        Value::Decimal { scale, value } => (f64::from(value) / 10_f64.powi(scale.into())).into(),
        Value::Timestamp(seconds) => seconds.into(),
        Value::Text(bytes) | Value::Bytes(bytes) => text(bytes).into(),
        Value::Array(array) => Value::elements(array).map(value_to_json).collect(),
        Value::Table(table) => table_to_json(table.as_bytes()).into(),
    }
}

fn with_value<T>(json: &Json, take: impl FnOnce(Value<'_>) -> T) -> Result<T, String> {
    Ok(match json {
        Json::Null => take(Value::Void),
        Json::Bool(truth) => take(Value::Bool(*truth)),
        Json::Number(number) => {
            take(number.as_i64().map_or(Value::Float(number.as_f64().unwrap_or_default()), Value::Integer))
        }
        Json::String(text) => take(Value::Text(text.as_bytes())),
        Json::Array(elements) => {
            let encoded = elements.iter().map(|element| with_value(element, encode_element));
            take(Value::Array(&encoded.collect::<Result<Vec<_>, _>>()?.concat()))
        }
        Json::Object(fields) => take(Value::Table(build_table(fields)?.table())),
    })
}

fn encode_element(value: Value<'_>) -> Vec<u8> {
    Value::array_of([value])
}

fn build_table(fields: &Map<String, Json>) -> Result<TableBuilder, String> {
    fields.iter().try_fold(TableBuilder::default(), |table, (name, json)| match name.len() {
        ..=MAX_NAME_BYTES => with_value(json, |value| table.with(name, value)),
        _ => Err(format!("a key is longer than {MAX_NAME_BYTES} bytes")),
    })
}

/// The result is in order of name.
pub fn json_to_table(fields: &Map<String, Json>) -> Result<Bytes, String> {
    let built = build_table(fields)?;
    if built.table().as_bytes().len() > MAX_TABLE_BYTES {
        return Err(format!("it is larger than {MAX_TABLE_BYTES} bytes"));
    }
    Table::parse(built.table().as_bytes()).map(Table::sorted).map_err(|cause| cause.to_string())
}
