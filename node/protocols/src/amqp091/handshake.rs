//! From the protocol header to `connection.open-ok`: properties and limits.

use leveret_broker::message::{Table, TableBuilder, Value};
use leveret_broker::{Code, Refusal};

use super::method::Method;
use crate::trunk::Trunk;
use crate::{Context, Mechanism, Settings};

const MIN_FRAME_MAX: u32 = 8192;
/// A configured limit this high stands for none, and only then may a client ask for none.
const UNLIMITED_FRAME_MAX: u32 = 512 << 20;
const CAPABILITIES: [&str; 9] = [
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "consumer_priorities",
    "direct_reply_to",
    "exchange_exchange_bindings",
    "per_consumer_qos",
    "publisher_confirms",
];

#[derive(Clone, Copy, Debug, Default)]
pub struct Capabilities {
    pub authentication_failure_close: bool,
    pub connection_blocked: bool,
    pub consumer_cancel_notify: bool,
}

pub fn send_start(trunk: &mut Trunk, cx: &Context<'_>) {
    let settings = trunk.settings.clone();
    let capabilities =
        CAPABILITIES.iter().fold(TableBuilder::default(), |table, name| table.with(name, Value::Bool(true)));
    let properties = TableBuilder::default().with("capabilities", Value::Table(capabilities.table()));
    let properties = settings
        .announced(cx.metadata)
        .fold(properties, |table, (name, text)| table.with(name, Value::Text(text.as_bytes())));
    let mechanisms = trunk.mechanisms().map(Mechanism::name).collect::<Vec<_>>().join(" ");
    let (server_properties, mechanisms) = (properties.table(), mechanisms.as_bytes());
    trunk.send(0, Method::ConnectionStart { major: 0, minor: 9, server_properties, mechanisms, locales: b"en_US" });
}

pub fn capabilities(client_properties: Table<'_>) -> Capabilities {
    let has = |name| matches!(client_properties.get("capabilities"), Some(Value::Table(table)) if table.get(name) == Some(Value::Bool(true)));
    Capabilities {
        authentication_failure_close: has("authentication_failure_close"),
        connection_blocked: has("connection.blocked"),
        consumer_cancel_notify: has("consumer_cancel_notify"),
    }
}

/// The limits that the client chose, if they are within the node's. Zero asks for no limit.
pub fn agree(settings: &Settings, channel_max: u16, frame_max: u32) -> Result<(u16, u32), Refusal> {
    let agreed = (
        if channel_max == 0 { u16::MAX } else { channel_max },
        if frame_max == 0 { UNLIMITED_FRAME_MAX } else { frame_max },
    );
    let complaint = if agreed.0 > settings.channel_max {
        format!(
            "negotiated channel_max = {channel_max} is higher than the maximum allowed value ({})",
            settings.channel_max
        )
    } else if agreed.1 > settings.frame_max {
        format!("negotiated frame_max = {frame_max} is higher than the maximum allowed value ({})", settings.frame_max)
    } else if agreed.1 < MIN_FRAME_MAX {
        format!("negotiated frame_max = {frame_max} is lower than the minimum allowed value ({MIN_FRAME_MAX})")
    } else {
        return Ok(agreed);
    };
    Err(Code::NotAllowed.because(complaint))
}
