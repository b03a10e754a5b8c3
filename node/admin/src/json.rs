//! JSON as requests bring it.

use bytes::Bytes;
use leveret_broker::Name;
pub use leveret_broker::message::{json_to_table, table_to_json};
use serde_json::{Map, Value as Json};

use crate::reply::Failure;

const MAX_VALUES: usize = 20_000;
const MAX_NOTE_BYTES: usize = 16 << 10;
const MAX_NAME_BYTES: usize = 255;

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// A request's body, or an entry of a definitions file. A `null` counts as left out.
#[derive(Clone, Debug, Default)]
pub struct Object(pub Map<String, Json>);

fn wrong(key: &str, expected: &str) -> Failure {
    Failure::bad(format!("`{key}` must be {expected}"))
}

pub fn required<T>(key: &str, value: Option<T>) -> Result<T, Failure> {
    value.ok_or_else(|| Failure::bad(format!("`{key}` is missing")))
}

impl Object {
    /// A parsed value takes hundreds of bytes, so they are counted first.
    pub fn parse_small(bytes: &[u8]) -> Result<Self, Failure> {
        let (mut values, mut is_quoted, mut rest) = (0, false, bytes.iter());
        while let Some(byte) = rest.next() {
            match byte {
                b'"' => is_quoted = !is_quoted,
                b'\\' => _ = rest.next(),
                b',' | b'[' | b'{' if !is_quoted => values += 1,
                _ => {}
            }
        }
        if values > MAX_VALUES {
            return Err(Failure::bad(format!("the body has more than {MAX_VALUES} values")));
        }
        Self::parse(bytes)
    }

    /// Nothing at all is an empty object.
    pub fn parse(bytes: &[u8]) -> Result<Self, Failure> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        if bytes.trim_ascii().is_empty() {
            return Ok(Self::default());
        }
        match serde_json::from_slice(bytes).map_err(|cause| Failure::bad(format!("not valid JSON: {cause}")))? {
            Json::Object(fields) => Ok(Self(fields)),
            other => Self::of("the document", &other),
        }
    }

    /// Erlang writes an empty object as an empty list.
    pub fn of(what: &str, json: &Json) -> Result<Self, Failure> {
        match json {
            Json::Object(fields) => Ok(Self(fields.clone())),
            Json::Array(elements) if elements.is_empty() => Ok(Self::default()),
            _ => Err(Failure::bad(format!("{what} must be a JSON object"))),
        }
    }

    pub fn get(&self, key: &str) -> Option<&Json> {
        self.0.get(key).filter(|json| !json.is_null())
    }

    pub fn object(&self, key: &str) -> Result<Self, Failure> {
        self.get(key).map_or(Ok(Self::default()), |json| Self::of(&format!("`{key}`"), json))
    }

    pub fn table(&self, key: &str) -> Result<Bytes, Failure> {
        json_to_table(&self.object(key)?.0).map_err(|why| Failure::bad(format!("`{key}` is refused: {why}")))
    }

    pub fn optional_text(&self, key: &str) -> Result<Option<&str>, Failure> {
        self.get(key).map(|json| json.as_str().ok_or_else(|| wrong(key, "a string"))).transpose()
    }

    pub fn text(&self, key: &str) -> Result<&str, Failure> {
        required(key, self.optional_text(key)?)
    }

    /// What AMQP can carry as a name or a routing key.
    pub fn short_text(&self, key: &str) -> Result<Option<&str>, Failure> {
        match self.optional_text(key)? {
            Some(text) if text.len() > MAX_NAME_BYTES => Err(wrong(key, "no longer than 255 bytes")),
            text => Ok(text),
        }
    }

    pub fn name(&self, key: &str) -> Result<Name, Failure> {
        required(key, self.short_text(key)?.filter(|name| !name.is_empty())).map(Name::from)
    }

    /// Of a queue or an exchange. Line breaks are dropped from it, as they are over AMQP.
    pub fn declared_name(&self) -> Result<Name, Failure> {
        let name = Some(self.name("name")?.replace(['\r', '\n'], "")).filter(|name| !name.is_empty());
        name.map(Name::from).ok_or_else(|| Failure::bad("`name` is empty"))
    }

    /// Forms send these two as strings.
    pub fn flag(&self, key: &str) -> Result<Option<bool>, Failure> {
        let read = |json: &Json| json.as_bool().or_else(|| json.as_str()?.parse().ok());
        self.get(key).map(|json| read(json).ok_or_else(|| wrong(key, "true or false"))).transpose()
    }

    pub fn integer<T: TryFrom<i64>>(&self, key: &str) -> Result<Option<T>, Failure> {
        let read = |json: &Json| json.as_i64().or_else(|| json.as_str()?.parse().ok())?.try_into().ok();
        self.get(key).map(|json| read(json).ok_or_else(|| wrong(key, "a whole number within its range"))).transpose()
    }

    /// For descriptions and tags, which every node keeps in memory.
    pub fn require_brief(&self, keys: &[&str]) -> Result<(), Failure> {
        let long = keys.iter().find(|key| self.get(key).is_some_and(|json| json.to_string().len() > MAX_NOTE_BYTES));
        long.map_or(Ok(()), |key| Err(wrong(key, &format!("no larger than {MAX_NOTE_BYTES} bytes"))))
    }

    /// A list of strings, or one string with commas.
    pub fn list(&self, key: &str) -> Result<Option<Vec<String>>, Failure> {
        let texts: Option<Vec<&str>> = match self.get(key) {
            None => return Ok(None),
            Some(Json::String(text)) => Some(text.split(',').map(str::trim).collect()),
            Some(other) => other.as_array().and_then(|elements| elements.iter().map(Json::as_str).collect()),
        };
        let texts = texts.ok_or_else(|| wrong(key, "a list of strings"))?;
        Ok(Some(texts.into_iter().filter(|text| !text.is_empty()).map(str::to_owned).collect()))
    }
}
