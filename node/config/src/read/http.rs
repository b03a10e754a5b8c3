//! The `management.*` and `prometheus.*` keys, but for those of TLS.

use std::time::Duration;

use super::list_or_none;
use super::network::ip_address;
use crate::Config;
use crate::http::Endpoint;
use crate::settings::Settings;
use crate::value::{Kilobyte, Parsed, boolean, integer, milliseconds, size, word};

const HEADERS: [(&str, &str); 5] = [
    ("management.csp.policy", "content-security-policy"),
    ("management.hsts.policy", "strict-transport-security"),
    ("management.headers.content_type_options", "x-content-type-options"),
    ("management.headers.frame_options", "x-frame-options"),
    ("management.headers.xss_protection", "x-xss-protection"),
];

pub(super) fn read(settings: &mut Settings, config: &mut Config) {
    let http = &mut config.http;
    address(settings, &mut http.management, "management.listener.ip", "management.listener.port");
    address(settings, &mut http.management, "management.tcp.ip", "management.tcp.port");
    address(settings, &mut http.prometheus, "prometheus.tcp.ip", "prometheus.tcp.port");
    for (endpoint, listener, idle_timeout) in [
        (&mut http.management, "management.tcp.listener", "management.tcp.idle_timeout"),
        (&mut http.prometheus, "prometheus.tcp.listener", "prometheus.tcp.idle_timeout"),
    ] {
        settings.set(&mut endpoint.is_disabled, listener, word(&[("none", true)]));
        settings.set(&mut endpoint.idle_timeout, idle_timeout, milliseconds);
    }

    settings.set(&mut http.path_prefix, "management.path_prefix", path);
    settings.set(&mut http.max_body_bytes, "management.http.max_body_size", size(Kilobyte::Decimal, 1..=1 << 30));
    let origins =
        list_or_none(settings, "management.cors.allow_origins", "management.cors.allow_origins.*", header_value);
    http.allowed_origins = origins.into_iter().flatten().map(|origin| origin.value).collect();
    settings.set(&mut http.preflight_max_age_seconds, "management.cors.max_age", integer(0..=u32::MAX));
    http.headers =
        HEADERS.into_iter().filter_map(|(key, header)| Some((header, settings.value(key, header_value)?))).collect();
    settings.set(&mut http.login_timeout, "management.login_session_timeout", |text| {
        integer(1..=u64::from(u32::MAX))(text).map(|minutes| Duration::from_secs(minutes * 60))
    });
    for (is_allowed, key) in [
        (&mut http.takes_basic_auth, "management.disable_basic_auth"),
        (&mut http.allows_operator_policy_changes, "management.restrictions.operator_policy_changes.disabled"),
        (&mut http.allows_replica_changes, "management.restrictions.quorum_queue_replica_operations.disabled"),
    ] {
        settings.set(is_allowed, key, |text| boolean(text).map(|is_disabled| !is_disabled));
    }

    settings.set(&mut http.metrics_path, "prometheus.path", path);
    settings.set(&mut http.metrics_per_object, "prometheus.return_per_object_metrics", boolean);
    settings.set(&mut http.metrics_need_login, "prometheus.authentication.enabled", boolean);
}

fn address(settings: &mut Settings, endpoint: &mut Endpoint, ip_key: &'static str, port_key: &'static str) {
    let interface = settings.value(ip_key, ip_address);
    let port = settings.value(port_key, integer(0..=u16::MAX));
    endpoint.is_configured |= interface.is_some() || port.is_some();
    (endpoint.interface, endpoint.port) = (interface.or(endpoint.interface), port.unwrap_or(endpoint.port));
}

fn path(text: &str) -> Parsed<String> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte));
    let segments = text.split('/').filter(|segment| !segment.is_empty());
    is_plain
        .then(|| segments.flat_map(|segment| ["/", segment]).collect())
        .ok_or_else(|| "a path of letters, digits, slashes and -._~".to_owned())
}

fn header_value(text: &str) -> Parsed<String> {
    let is_printable = text.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    is_printable.then(|| text.to_owned()).ok_or_else(|| "printable ASCII".to_owned())
}
