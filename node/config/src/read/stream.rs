//! The `stream.*` keys.

use super::list_or_none;
use super::network::{host_name, listener, require_free, tcp_options};
use super::protocol::{MAX_MESSAGE_BYTES, MIN_FRAME_BYTES};
use crate::settings::{Setting, Settings};
use crate::stream::Entrance;
use crate::value::{Kilobyte, integer, size, unless};
use crate::{Config, Listener};

pub(super) fn read(settings: &mut Settings, config: &mut Config) {
    // Whoever has closed AMQP's plain port does not expect passwords to be taken on another.
    if config.listeners.is_empty() {
        config.stream.plain.listeners.clear();
    }
    if let Some(listeners) = list_or_none(settings, "stream.listeners.tcp", "stream.listeners.tcp.*", listener) {
        config.stream.plain.listeners.clear();
        for listener in listeners {
            require_free(settings, &listener, &taken(config));
            config.stream.plain.listeners.push(listener.value);
        }
    }
    let stream = &mut config.stream;
    advertised(settings, &mut stream.plain, "stream.advertised", "no `stream.listeners.tcp.*` is in force");
    tcp_options(settings, &mut stream.tcp, "stream.tcp_listen_options");
    let frame_max = unless("0", size(Kilobyte::Binary, MIN_FRAME_BYTES..=MAX_MESSAGE_BYTES));
    settings.set(&mut stream.frame_max, "stream.frame_max", |text| frame_max(text).map(|limit| limit.unwrap_or(0)));
    settings.set(&mut stream.heartbeat_seconds, "stream.heartbeat", integer(0..=u16::MAX));
}

/// Once AMQP's TLS listeners are known.
pub(super) fn read_tls(settings: &mut Settings, config: &mut Config, listeners: Vec<Setting<Listener>>) {
    for listener in listeners {
        require_free(settings, &listener, &taken(config));
        config.stream.tls.listeners.push(listener.value);
    }
    advertised(settings, &mut config.stream.tls, "stream.advertised_tls", "no `stream.listeners.ssl.*` is set");
}

fn taken(config: &Config) -> [&[Listener]; 4] {
    [&config.listeners, &config.tls.listeners, &config.stream.plain.listeners, &config.stream.tls.listeners]
}

fn advertised(settings: &mut Settings, entrance: &mut Entrance, prefix: &str, why_unused: &str) {
    let host = settings.one(&format!("{prefix}_host"), host_name);
    let port = settings.one(&format!("{prefix}_port"), integer(1..=u16::MAX));
    if entrance.listeners.is_empty() {
        host.iter().for_each(|setting| settings.overruled(setting, why_unused));
        port.iter().for_each(|setting| settings.overruled(setting, why_unused));
    }
    (entrance.advertised_host, entrance.advertised_port) = (host.map(|it| it.value), port.map(|it| it.value));
}
