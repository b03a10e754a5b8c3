//! What a message asks of the broker through its properties and headers.

use super::{Form, Message, Properties, Traits, Value};
use crate::{Code, Refusal};

/// Ten years, as in RabbitMQ.
pub const MAX_TTL_MS: u64 = 315_360_000_000;
const DELIVERY_TIME: &str = "x-opt-delivery-time";
const DELAY: &str = "x-delay";

/// Clients in some languages have no integers, and some send every header as text.
fn whole_number(value: Value<'_>) -> Option<i64> {
    match value {
        Value::Integer(number) => Some(number),
        Value::Float(number) => number.is_finite().then_some(number as i64),
        Value::Text(text) => str::from_utf8(text).ok()?.parse().ok(),
        _ => None,
    }
}

fn moment_ms(value: Value<'_>) -> Option<u64> {
    match value {
        Value::Timestamp(seconds) => Some(seconds.saturating_mul(1000)),
        other => whole_number(other).map(|ms| ms.max(0) as u64),
    }
}

impl<'a> Properties<'a> {
    /// Refuses what makes no sense. Also returns whether there is a `CC` or `BCC` header.
    #[inline]
    pub fn check(&self) -> Result<(Traits, bool), Refusal> {
        let refuse = |reason: String| Err(Code::PreconditionFailed.because(reason));
        if let Some(expiration) = self.expiration.filter(|_| self.ttl_ms().is_none()) {
            let expiration = String::from_utf8_lossy(expiration);
            return refuse(format!("invalid expiration '{expiration}': expected milliseconds, {MAX_TTL_MS} at most"));
        }
        let (mut is_marked, mut has_copies) = (self.expiration.is_some() || self.priority > Some(0), false);
        for (name, value) in self.headers.unwrap_or_default().fields() {
            if matches!(name, b"CC" | b"BCC") {
                if !matches!(value, Value::Array(_)) {
                    return refuse(format!("invalid message: header '{}' must be an array", name.escape_ascii()));
                }
                has_copies = true;
            } else if name == DELIVERY_TIME.as_bytes() {
                if moment_ms(value).is_none() {
                    let expected = "milliseconds since 1970";
                    return refuse(format!(
                        "invalid message: header '{DELIVERY_TIME}' takes {expected}, not '{value}'"
                    ));
                }
                is_marked = true;
            }
        }
        let form = if is_marked { Form::Marked } else { Form::Plain };
        Ok((Traits { is_transient: !self.is_persistent(), form }, has_copies))
    }

    pub fn ttl_ms(&self) -> Option<u64> {
        str::from_utf8(self.expiration?).ok()?.parse().ok().filter(|ttl| *ttl <= MAX_TTL_MS)
    }

    pub fn delivery_time_ms(&self) -> Option<u64> {
        moment_ms(self.header(DELIVERY_TIME)?)
    }

    /// For a delayed-message exchange.
    pub fn delay_ms(&self) -> Option<u64> {
        whole_number(self.header(DELAY)?).filter(|delay| *delay > 0).map(i64::cast_unsigned)
    }

    /// The routing keys in header `CC` or `BCC`.
    pub fn copy_keys(&self, header: &str) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let array = if let Some(Value::Array(array)) = self.header(header) { array } else { &[] };
        Value::elements(array).filter_map(Value::text).filter(|key| key.len() <= u8::MAX.into())
    }
}

impl Message<'_> {
    pub fn without_blind_copies(&self) -> Vec<u8> {
        let properties = self.parsed_properties();
        let headers = properties.headers.unwrap_or_default().without(&["BCC"]);
        self.encode_with(&Properties { headers: Some(headers.table()), ..properties })
    }

    /// The item with its `x-delay` negated, so that no exchange delays it again.
    pub fn after_delay(&self) -> Vec<u8> {
        let properties = self.parsed_properties();
        let delay = Value::Integer(-properties.delay_ms().unwrap_or(0).cast_signed());
        let headers = properties.headers.unwrap_or_default().without(&[DELAY]).with(DELAY, delay);
        self.encode_with(&Properties { headers: Some(headers.table()), ..properties })
    }
}
