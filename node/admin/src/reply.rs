//! Answers and refusals, with the status codes and `error` words that RabbitMQ's clients branch on.

use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use leveret_broker::{Code, Refusal};
use serde::Serialize;
use serde_json::json;

pub type Answer = Result<Response, Failure>;

#[derive(Debug)]
pub struct Failure {
    pub status: StatusCode,
    pub error: &'static str,
    pub reason: String,
}

impl Failure {
    pub fn new(status: StatusCode, error: &'static str, reason: impl Into<String>) -> Self {
        Self { status, error, reason: reason.into() }
    }

    pub fn bad(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", reason)
    }

    /// The path names nothing.
    pub fn missing() -> Self {
        Self::new(StatusCode::NOT_FOUND, "Object Not Found", "Not Found")
    }

    /// The user is known, and may not do this. RabbitMQ never says 403.
    pub fn refused(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "not_authorised", reason)
    }

    pub fn not_allowed(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", reason)
    }

    pub fn within(self, place: impl std::fmt::Display) -> Self {
        Self { reason: format!("{place}: {}", self.reason), ..self }
    }

    pub fn unavailable(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "service_unavailable", reason)
    }

    pub fn stopping() -> Self {
        Self::unavailable("the node is stopping")
    }
}

impl From<Refusal> for Failure {
    fn from(Refusal { code, reason }: Refusal) -> Self {
        match code {
            Code::AccessRefused => Self::refused(reason),
            Code::NotFound => Self::new(StatusCode::NOT_FOUND, "not_found", reason),
            Code::InternalError | Code::ResourceError => Self::unavailable(reason),
            _ => Self::bad(reason),
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        with_status(self.status, &json!({ "error": self.error, "reason": self.reason }))
    }
}

pub fn encoded(status: StatusCode, json: Vec<u8>) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], Body::from(json)).into_response()
}

pub fn with_status(status: StatusCode, value: &impl Serialize) -> Response {
    encoded(status, serde_json::to_vec(value).unwrap_or_default())
}

pub fn ok(value: &impl Serialize) -> Answer {
    Ok(with_status(StatusCode::OK, value))
}

pub fn done() -> Answer {
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// For a PUT.
pub fn stored(was_there: bool) -> Answer {
    Ok(if was_there { StatusCode::NO_CONTENT } else { StatusCode::CREATED }.into_response())
}
