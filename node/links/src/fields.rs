//! Reading a definition key by key, so that what is left over can be named.

use std::time::Duration;

use bytes::Bytes;
use leveret_broker::message::json_to_table;
use serde_json::{Map, Value as Json};

use crate::Uri;

const MAX_URIS: usize = 64;
const MAX_SHORT_BYTES: usize = 255;
const USUAL_DELAY: Duration = Duration::from_secs(5);
const SHORTEST_DELAY: Duration = Duration::from_millis(50);

pub type Read<T> = Result<T, String>;

/// A `null` counts as left out.
#[derive(Clone, Default)]
pub struct Fields(pub Map<String, Json>);

pub fn wrong(key: &str, expected: &str) -> String {
    format!("`{key}` must be {expected}")
}

pub fn required<T>(key: &str, value: Option<T>) -> Read<T> {
    value.ok_or_else(|| format!("`{key}` is missing"))
}

impl Fields {
    /// Erlang writes an empty object as an empty list.
    pub fn of(what: &str, json: Json) -> Read<Self> {
        match json {
            Json::Object(fields) => Ok(Self(fields)),
            Json::Array(elements) if elements.is_empty() => Ok(Self::default()),
            _ => Err(wrong(what, "a set of keys and values")),
        }
    }

    /// An `older` spelling stands in for `key`.
    pub fn also(&mut self, key: &str, older: &str) {
        if let Some(value) = self.take(older) {
            self.0.entry(key).or_insert(value);
        }
    }

    pub fn take(&mut self, key: &str) -> Option<Json> {
        self.0.remove(key).filter(|json| !json.is_null())
    }

    fn read<T>(&mut self, key: &str, expected: &str, read: impl FnOnce(Json) -> Option<T>) -> Read<Option<T>> {
        self.take(key).map(|json| read(json).ok_or_else(|| wrong(key, expected))).transpose()
    }

    pub fn text(&mut self, key: &str) -> Read<Option<String>> {
        let read = |json: Json| json.as_str().filter(|text| text.len() <= MAX_SHORT_BYTES).map(str::to_owned);
        self.read(key, "a string of 255 bytes at most", read)
    }

    pub fn flag(&mut self, key: &str) -> Read<Option<bool>> {
        self.read(key, "true or false", |json| json.as_bool())
    }

    pub fn is_set(&mut self, key: &str) -> Read<bool> {
        self.flag(key).map(Option::unwrap_or_default)
    }

    pub fn number<T: TryFrom<u64>>(&mut self, key: &str, least: u64, most: u64) -> Read<Option<T>> {
        let read = |json: Json| json.as_u64().filter(|number| (least..=most).contains(number))?.try_into().ok();
        self.read(key, &format!("a whole number from {least} to {most}"), read)
    }

    pub fn word<T: Copy>(&mut self, key: &str, choices: &[(&str, T)]) -> Read<Option<T>> {
        let words: Vec<&str> = choices.iter().map(|(word, _)| *word).collect();
        let read = |json: Json| choices.iter().find(|(word, _)| json == *word).map(|(_, meaning)| *meaning);
        self.read(key, &format!("one of {}", words.join(", ")), read)
    }

    pub fn object(&mut self, key: &str) -> Read<Self> {
        self.take(key).map_or(Ok(Self::default()), |json| Self::of(key, json))
    }

    pub fn table(&mut self, key: &str) -> Read<Bytes> {
        json_to_table(&self.object(key)?.0).map_err(|why| format!("`{key}` is refused: {why}"))
    }

    /// One, or a list.
    pub fn uris(&mut self, key: &str) -> Read<Vec<Uri>> {
        self.uris_for(key, false)
    }

    pub fn uris_for(&mut self, key: &str, is_amqp_1_0: bool) -> Read<Vec<Uri>> {
        let listed = match required(key, self.take(key))? {
            Json::Array(listed) => listed,
            one => vec![one],
        };
        let expected = || wrong(key, &format!("a URI, or a list of 1 to {MAX_URIS}"));
        if !(1..=MAX_URIS).contains(&listed.len()) {
            return Err(expected());
        }
        let parse =
            |text| Uri::parse_for(text, is_amqp_1_0).map_err(|why| format!("`{key}` is not a valid URI: {why}"));
        listed.iter().map(|json| json.as_str().ok_or_else(expected).and_then(parse)).collect()
    }

    /// In seconds. As in RabbitMQ, 0 is never.
    pub fn reconnect_delay(&mut self, key: &str) -> Read<Option<Duration>> {
        let delay = self.read(key, "a number of seconds", |json| Duration::try_from_secs_f64(json.as_f64()?).ok())?;
        Ok(Some(delay.unwrap_or(USUAL_DELAY)).filter(|delay| !delay.is_zero()).map(|delay| delay.max(SHORTEST_DELAY)))
    }

    pub fn finish(self) -> Read<()> {
        let unknown = self.0.keys().next();
        unknown.map_or(Ok(()), |key| Err(format!("unknown key `{}`", &key[..key.floor_char_boundary(80)])))
    }
}
