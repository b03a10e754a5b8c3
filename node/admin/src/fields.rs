//! Putting a reply's objects together. Only the fields that are asked for are ever worked out.

use leveret_broker::traffic::{Counter, Flow};
use serde::Serialize;
use serde_json::{Map, Value as Json, json};

/// An object that is being put together.
#[derive(Default)]
pub struct Fields<'a> {
    /// None stands for all.
    wanted: &'a [&'a str],
    pub map: Map<String, Json>,
}

/// Sets those of the fields that are wanted, and works out no others.
macro_rules! show {
    ($fields:expr, { $($key:literal: $value:expr),* $(,)? }) => {
        $(if $fields.wants($key) { $fields.set($key, &$value) })*
    };
}
pub(crate) use show;

/// RabbitMQ's names in `message_stats`, and the counters that add up to each.
pub type Stats = &'static [(&'static str, &'static [Counter])];

pub const CHANNEL_STATS: Stats = &[
    ("publish", &[Counter::Published]),
    ("confirm", &[Counter::Confirmed]),
    ("return_unroutable", &[Counter::Returned]),
    ("drop_unroutable", &[Counter::Dropped]),
    ("deliver", &[Counter::Delivered]),
    ("deliver_no_ack", &[Counter::DeliveredNoAck]),
    ("get", &[Counter::Got]),
    ("get_no_ack", &[Counter::GotNoAck]),
    ("deliver_get", &[Counter::Delivered, Counter::DeliveredNoAck, Counter::Got, Counter::GotNoAck]),
    ("get_empty", &[Counter::GotNothing]),
    ("redeliver", &[Counter::Redelivered]),
    ("ack", &[Counter::Acked]),
];
pub const SOCKET_STATS: Stats = &[("recv_oct", &[Counter::BytesIn]), ("send_oct", &[Counter::BytesOut])];

impl<'a> Fields<'a> {
    pub fn only(wanted: &'a [&'a str]) -> Self {
        Self { wanted, map: Map::new() }
    }

    pub fn wants(&self, key: &str) -> bool {
        self.wanted.is_empty() || self.wanted.contains(&key)
    }

    pub fn set(&mut self, key: &str, value: &impl Serialize) {
        self.map.insert(key.to_owned(), serde_json::to_value(value).unwrap_or_default());
    }

    /// `key`, and `key_details` with its rate.
    pub fn measure(&mut self, key: &str, value: u64, rate: f64) {
        if self.wants(key) {
            self.set(key, &value);
        }
        if self.wanted.is_empty() || self.wanted.iter().any(|it| it.strip_suffix("_details") == Some(key)) {
            self.map.insert(format!("{key}_details"), json!({ "rate": (rate * 10.0).round() / 10.0 }));
        }
    }

    pub fn count(&mut self, flow: &Flow, stats: Stats) {
        for (key, counters) in stats {
            let total = counters.iter().map(|counter| flow.total[*counter]).sum();
            // The sum of no floats would be -0.0.
            self.measure(key, total, counters.iter().fold(0.0, |rate, counter| rate + flow.rate(*counter)));
        }
    }

    pub fn message_stats(&mut self, flow: Option<&Flow>, stats: Stats) {
        if let Some(flow) = flow.filter(|_| self.wants("message_stats")) {
            self.map.insert("message_stats".to_owned(), object(|fields| fields.count(flow, stats)));
        }
    }
}

pub fn object(show: impl FnOnce(&mut Fields<'_>)) -> Json {
    let mut fields = Fields::default();
    show(&mut fields);
    fields.map.into()
}
