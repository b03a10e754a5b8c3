//! Where to listen, and socket options.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};

use super::list_or_none;
use crate::settings::{Setting, Settings};
use crate::value::{Kilobyte, Parsed, boolean, integer, size};
use crate::{Config, Listener, TcpOptions};

/// The kernel takes socket options as C `int`s.
const MAX_SOCKET_OPTION: u32 = i32::MAX as u32;

pub(super) fn read(settings: &mut Settings, config: &mut Config) {
    if let Some(listeners) = list_or_none(settings, "listeners.tcp", "listeners.tcp.*", listener) {
        let mut lines = HashMap::new();
        for listener in listeners.iter().filter(|listener| listener.value.port != 0) {
            if let Some(earlier) = lines.insert(&listener.value, listener.line) {
                settings.reject(listener, &format!("repeats the address of {}", settings.place(earlier)));
            }
        }
        config.listeners = listeners.into_iter().map(|listener| listener.value).collect();
    }
    tcp_options(settings, &mut config.tcp, "tcp_listen_options");
}

pub(super) fn tcp_options(settings: &mut Settings, tcp: &mut TcpOptions, prefix: &str) {
    let buffer_size = size(Kilobyte::Decimal, 1..=MAX_SOCKET_OPTION as usize);
    settings.set(&mut tcp.backlog, &format!("{prefix}.backlog"), integer(1..=MAX_SOCKET_OPTION));
    settings.set(&mut tcp.nodelay, &format!("{prefix}.nodelay"), boolean);
    settings.set(&mut tcp.keepalive, &format!("{prefix}.keepalive"), boolean);
    tcp.send_buffer_bytes = settings.value(&format!("{prefix}.sndbuf"), &buffer_size);
    tcp.receive_buffer_bytes = settings.value(&format!("{prefix}.recbuf"), &buffer_size);
}

pub(super) fn require_free(settings: &mut Settings, listener: &Setting<Listener>, taken: &[&[Listener]]) {
    if listener.value.port != 0 && taken.iter().any(|others| others.contains(&listener.value)) {
        settings.reject(listener, "repeats the address of another listener");
    }
}

pub(super) fn listener(text: &str) -> Parsed<Listener> {
    let allowed = || "a port from 0 to 65535, alone or after a host: 5672, 127.0.0.1:5672 or [::1]:5672".to_owned();
    // RabbitMQ writes IPv6 without brackets (`:::5672`), so the port is whatever follows the last colon.
    let (host, port) = match text.rsplit_once(':') {
        Some((written, port)) => (Some(host(written).ok_or_else(allowed)?.to_owned()), port),
        None => (None, text),
    };
    Ok(Listener { host, port: port.parse().map_err(|_| allowed())? })
}

pub(super) fn host_name(text: &str) -> Parsed<String> {
    host(text).map(str::to_owned).ok_or_else(|| "a host name or an IP address".to_owned())
}

pub(super) fn ip_address(text: &str) -> Parsed<IpAddr> {
    text.parse().map_err(|_| "an IP address".to_owned())
}

fn host(text: &str) -> Option<&str> {
    if let Some(bracketed) = text.strip_prefix('[') {
        return bracketed.strip_suffix(']').filter(|address| address.parse::<Ipv6Addr>().is_ok());
    }
    // Without a letter it is a mistyped address, and not a name.
    let is_name = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
        && text.bytes().any(|byte| byte.is_ascii_alphabetic());
    (is_name || text.parse::<IpAddr>().is_ok()).then_some(text)
}
