//! What a shovel sets in every message for a destination of AMQP 1.0.

use leveret_broker::message::Table;
use leveret_broker::message::amqp10::{Datum, property, put, put_descriptor, put_list, put_table, section};
use serde_json::Value as Json;

use crate::fields::{Fields, Read, wrong};

fn encoded_property(given: &mut Fields, name: &str) -> Read<Vec<u8>> {
    let (mut encoded, text);
    let datum = match name {
        "absolute_expiry_time" | "creation_time" => given.number(name, 0, i64::MAX as u64)?.map(Datum::Timestamp),
        "group_sequence" => given.number(name, 0, u32::MAX.into())?.map(Datum::Uint),
        _ => {
            text = given.text(name)?;
            text.as_deref().map(str::as_bytes).map(match name {
                "user_id" => Datum::Binary,
                "content_type" | "content_encoding" => Datum::Symbol,
                _ => Datum::Text,
            })
        }
    };
    encoded = Vec::new();
    put(&mut encoded, datum.into());
    Ok(encoded)
}

/// As the sections of a message with no body, or as nothing. The keys are in the sections' order.
pub fn read(fields: &mut Fields, [annotations, properties, application]: [&str; 3]) -> Read<Vec<u8>> {
    let is_compound = |value: &Json| value.is_array() || value.is_object();
    if fields.0.get(application).and_then(Json::as_object).is_some_and(|given| given.values().any(is_compound)) {
        return Err(wrong(application, "made of strings, numbers and booleans"));
    }
    let (annotations, application, mut sections) = (fields.table(annotations)?, fields.table(application)?, Vec::new());
    if !annotations.is_empty() {
        put_table(put_descriptor(&mut sections, section::ANNOTATIONS), Table::stored(&annotations), Datum::Symbol);
    }
    let mut given = fields.object(properties)?;
    if !given.0.is_empty() {
        let all: Read<Vec<_>> =
            property::NAMES.iter().map(|name| encoded_property(&mut given, &name.replace('-', "_"))).collect();
        let all = all.and_then(|all| given.finish().map(|()| all)).map_err(|why| format!("`{properties}`: {why}"))?;
        put_list(put_descriptor(&mut sections, section::PROPERTIES), |list| {
            all.iter().for_each(|encoded| list.slot().extend_from_slice(encoded));
        });
    }
    if !application.is_empty() {
        put_table(
            put_descriptor(&mut sections, section::APPLICATION_PROPERTIES),
            Table::stored(&application),
            Datum::Text,
        );
    }
    Ok(sections)
}
