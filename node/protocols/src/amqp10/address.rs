//! RabbitMQ's addresses: `/queues/…` and `/exchanges/…`, and the older forms.

use leveret_broker::Name;
use percent_encoding::percent_decode_str;

use super::Fault;
use super::fault::INVALID_FIELD;

pub const MANAGEMENT: &[u8] = b"/management";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Queue(Name),
    /// One that is declared if it is missing.
    AnyQueue(Name),
    /// With no key, a target takes each message's subject. A source reads through a queue of its own.
    Exchange(Name, Option<Name>),
}

/// A name or a key, which must fit a short string.
pub fn unescaped(part: &str) -> Option<Name> {
    percent_decode_str(part).decode_utf8().ok().filter(|name| name.len() <= u8::MAX.into()).map(Name::from)
}

impl Address {
    /// Only these may be in a message's `to`, and of them only a queue may be a source.
    pub fn current(text: &str) -> Option<Self> {
        if let Some(queue) = text.strip_prefix("/queues/") {
            return unescaped(queue).filter(|name| !name.is_empty()).map(Self::Queue);
        }
        let path = text.strip_prefix("/exchanges/")?;
        let (exchange, key) = path.split_once('/').unwrap_or((path, ""));
        (!matches!(exchange, "" | "amq.default") && !key.contains('/')).then_some(())?;
        Some(Self::Exchange(unescaped(exchange)?, Some(unescaped(key)?)))
    }

    fn older(text: &str) -> Option<Self> {
        let name =
            |part: &str| Some(part.replace("%2F", "/")).filter(|it| (1..=255).contains(&it.len())).map(Name::from);
        Some(match text.splitn(6, '/').collect::<Vec<_>>()[..] {
            [queue] | ["", "queue", queue] => Self::AnyQueue(name(queue)?),
            ["", "amq", "queue", queue] => Self::Queue(name(queue)?),
            ["", "queue"] => Self::Exchange(Name::default(), None),
            ["", "topic", key] => Self::Exchange("amq.topic".into(), Some(name(key)?)),
            ["", "exchange", exchange] | ["", "exchange", exchange, ""] => Self::Exchange(name(exchange)?, None),
            ["", "exchange", exchange, key] => Self::Exchange(name(exchange)?, Some(name(key)?)),
            _ => return None,
        })
    }

    pub fn of_terminus(bytes: &[u8], is_source: bool) -> Result<Self, Fault> {
        let text = String::from_utf8_lossy(bytes);
        let current = Self::current(&text).filter(|address| !is_source || matches!(address, Self::Queue(_)));
        let older = || Self::older(&text).filter(|_| !is_source || text != "/queue");
        current.or_else(older).ok_or_else(|| Fault::new(INVALID_FIELD, format!("Attach refused: bad address '{text}'")))
    }
}
