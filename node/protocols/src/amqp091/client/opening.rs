//! From the broker's `connection.start` to its `open-ok`.

use std::time::Duration;

use leveret_broker::message::{TableBuilder, Value};

use super::{Broken, Client, State};
use crate::Mechanism;
use crate::amqp091::method::Method;
use crate::heartbeat::Heartbeat;

pub const USUAL_FRAME_MAX: u32 = 128 << 10;
const MIN_FRAME_MAX: u32 = 4096;
const MAX_FRAME_MAX: u32 = 16 << 20;
const CAPABILITIES: [&str; 6] = [
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "exchange_exchange_bindings",
    "publisher_confirms",
];

/// Holds a password, so it has no `Debug`.
pub struct Login {
    pub connection_name: String,
    pub user: String,
    pub password: String,
    pub vhost: String,
    /// The first that the broker offers is used.
    pub mechanisms: Vec<Mechanism>,
    /// For these three, the lower of it and the broker's holds, and 0 leaves it to the broker.
    pub heartbeat_seconds: u16,
    pub frame_max: u32,
    pub channel_max: u16,
}

/// What the broker has said of itself.
#[derive(Default)]
pub struct Greeting {
    pub cluster_name: Option<Vec<u8>>,
    pub has_consumer_priorities: bool,
}

fn agree<T: Ord + Default + Copy>(own: T, theirs: T) -> T {
    if own.min(theirs) == T::default() { own.max(theirs) } else { own.min(theirs) }
}

impl Login {
    fn response(&self, mechanism: Mechanism) -> Vec<u8> {
        match mechanism {
            Mechanism::Plain => ["", &self.user, &self.password].join("\0").into_bytes(),
            Mechanism::AmqPlain => TableBuilder::default()
                .text("LOGIN", &self.user)
                .text("PASSWORD", &self.password)
                .table()
                .as_bytes()
                .to_vec(),
            Mechanism::Anonymous | Mechanism::External => Vec::new(),
        }
    }

    fn client_properties(&self) -> TableBuilder {
        let capabilities =
            CAPABILITIES.iter().fold(TableBuilder::default(), |all, name| all.with(name, Value::Bool(true)));
        TableBuilder::default()
            .with("capabilities", Value::Table(capabilities.table()))
            .text("connection_name", &self.connection_name)
            .text("product", "Leveret")
            .text("version", env!("CARGO_PKG_VERSION"))
    }
}

impl Client {
    pub(super) fn open(&mut self, method: Method<'_>, now: Duration) -> Result<(), Broken> {
        match method {
            Method::ConnectionStart { server_properties, mechanisms: offered, .. } => {
                self.greeting = Greeting {
                    cluster_name: server_properties.get("cluster_name").and_then(Value::text).map(<[u8]>::to_vec),
                    has_consumer_priorities: matches!(
                        server_properties.get("capabilities"),
                        Some(Value::Table(all)) if all.get("consumer_priorities") == Some(Value::Bool(true))
                    ),
                };
                let is_offered =
                    |it: &&Mechanism| offered.split(|byte| *byte == b' ').any(|name| name == it.name().as_bytes());
                // With none in common, the broker's refusal names the mechanism.
                let mechanisms = &self.login.mechanisms;
                let chosen = *mechanisms.iter().find(is_offered).or(mechanisms.first()).unwrap_or(&Mechanism::Plain);
                let (properties, response) = (self.login.client_properties(), &self.login.response(chosen));
                let (client_properties, mechanism) = (properties.table(), chosen.name().as_bytes());
                self.send(0, Method::ConnectionStartOk { client_properties, mechanism, response, locale: b"en_US" });
            }
            Method::ConnectionTune { channel_max, frame_max, heartbeat } => {
                let frame_max = agree(agree(self.login.frame_max, frame_max), MAX_FRAME_MAX);
                if frame_max < MIN_FRAME_MAX {
                    return Err(format!("a frame_max of {frame_max} is below the protocol's {MIN_FRAME_MAX}").into());
                }
                let channel_max = agree(self.login.channel_max, channel_max);
                let heartbeat = agree(self.login.heartbeat_seconds, heartbeat);
                (self.frame_max, self.heartbeat) = (frame_max, Heartbeat::new(heartbeat, now));
                self.send(0, Method::ConnectionTuneOk { channel_max, frame_max, heartbeat });
                let vhost = self.login.vhost.clone();
                self.send(0, Method::ConnectionOpen { vhost: vhost.as_bytes(), reserved: b"", insist: false });
            }
            Method::ConnectionOpenOk { .. } => self.state = State::Open,
            _ => return Err("it has sent an unexpected method while the connection opened".into()),
        }
        Ok(())
    }
}
