//! Keeping other sites' pages from acting through a browser that remembers a password.

use axum::http::header::{self, HeaderName, HeaderValue};
use axum::http::{HeaderMap, Method};
use leveret_config::http::Http;

use crate::reply::Failure;

const USUAL_HEADERS: [(&str, &str); 5] = [
    ("content-security-policy", "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

fn text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or("?"))
}

fn allows(http: &Http, origin: &str) -> bool {
    http.allowed_origins.iter().any(|allowed| allowed.trim_end_matches('/').eq_ignore_ascii_case(origin))
}

/// Programs send neither header. Browsers send `Sec-Fetch-Site` to secure and local addresses, and `Origin` to any.
pub fn check_origin(http: &Http, method: &Method, headers: &HeaderMap) -> Result<(), Failure> {
    let origin = text(headers, header::ORIGIN);
    let is_own = match text(headers, "sec-fetch-site") {
        Some(site) => matches!(site, "same-origin" | "none"),
        None => {
            origin.is_none_or(|origin| origin.split_once("://").map(|(_, host)| host) == text(headers, header::HOST))
        }
    };
    // Only then has the browser asked first, and been told that it may not add credentials by itself.
    let was_preflighted = method != Method::POST
        || text(headers, header::CONTENT_TYPE).is_some_and(|it| it.starts_with("application/json"));
    let is_allowed = origin.is_some_and(|origin| allows(http, origin)) || allows(http, "*") && was_preflighted;
    if method.is_safe() || is_own || is_allowed {
        return Ok(());
    }
    Err(Failure::refused("the request comes from another site's page; `management.cors.allow_origins` can allow that"))
}

pub fn add_headers(http: &Http, origin: Option<HeaderValue>, headers: &mut HeaderMap) {
    let mut set = |name: &'static str, value: &str| {
        HeaderValue::from_str(value)
            .into_iter()
            .for_each(|value| _ = headers.insert(HeaderName::from_static(name), value));
    };
    let configured = http.headers.iter().map(|(name, value)| (*name, value.as_str()));
    USUAL_HEADERS.into_iter().chain(configured).for_each(|(name, value)| set(name, value));
    let Some(origin) = origin.as_ref().and_then(|origin| origin.to_str().ok()) else { return };
    if allows(http, origin) {
        set("access-control-allow-origin", origin);
        set("access-control-allow-credentials", "true");
    } else if allows(http, "*") {
        set("access-control-allow-origin", "*");
    } else {
        return;
    }
    set("vary", "origin");
    set("access-control-allow-methods", "GET, HEAD, PUT, POST, DELETE");
    set("access-control-allow-headers", "authorization, content-type, x-reason, x-requested-with");
    set("access-control-max-age", &http.preflight_max_age_seconds.to_string());
}
