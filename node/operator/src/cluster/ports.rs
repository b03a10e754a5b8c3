//! Where the nodes listen.

use super::spec::{Spec, Tls};

#[derive(Clone, Copy)]
pub struct Port {
    pub name: &'static str,
    pub number: u16,
    /// In the node's configuration.
    pub key: &'static str,
}

pub const PEERS: Port = Port { name: "cluster-rpc", number: 25672, key: "distribution.listener.port_range.min" };
pub const AMQP: Port = Port { name: "amqp", number: 5672, key: "listeners.tcp.default" };
pub const AMQPS: Port = Port { name: "amqps", number: 5671, key: "listeners.ssl.default" };
const HTTP: Port = Port { name: "management", number: 15672, key: "management.tcp.port" };
pub const HTTPS: Port = Port { name: "management-tls", number: 15671, key: "management.ssl.port" };
const METRICS: Port = Port { name: "prometheus", number: 15692, key: "prometheus.tcp.port" };
const METRICS_TLS: Port = Port { name: "prometheus-tls", number: 15691, key: "prometheus.ssl.port" };
const STREAM: Port = Port { name: "stream", number: 5552, key: "stream.listeners.tcp.default" };
const STREAM_TLS: Port = Port { name: "streams", number: 5551, key: "stream.listeners.ssl.default" };

pub fn for_clients(Spec { tls, rabbitmq, .. }: &Spec) -> Vec<Port> {
    let has_streams = rabbitmq.additional_plugins.iter().any(|plugin| plugin.starts_with("rabbitmq_stream"));
    let plain = [AMQP, HTTP, METRICS].into_iter().chain(has_streams.then_some(STREAM));
    let secure = [AMQPS, HTTPS, METRICS_TLS].into_iter().chain(has_streams.then_some(STREAM_TLS));
    plain.filter(|_| !tls.disable_non_tls_listeners).chain(secure.filter(|_| tls.is_on())).collect()
}

/// For the probes and the operator.
pub fn for_api(tls: &Tls) -> Port {
    if tls.disable_non_tls_listeners { HTTPS } else { HTTP }
}
