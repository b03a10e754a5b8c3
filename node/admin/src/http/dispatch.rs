//! Taking a request past the checks that all share, to the API, the UI's files or the metrics.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::body::Body;
use axum::extract::{FromRequestParts, RawPathParams, Request};
use axum::http::{HeaderValue, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{MethodFilter, on};
use bytes::Bytes;
use leveret_broker::access::Principal;
use tower_service::Service;

use super::browsers;
use super::room::Room;
use crate::call::Call;
use crate::reply::{Answer, Failure};
use crate::routes::{Needs, ROUTES, Route};
use crate::{Reply, State, metrics, ui};

const METRICS_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub struct Gate {
    state: Arc<State>,
    router: Router,
    has_started: AtomicBool,
}

/// Who sent a request. It travels in the request's extensions.
#[derive(Clone, Copy)]
enum Sender {
    Operator,
    At(IpAddr),
}

fn query_of(uri: &Uri) -> Vec<(String, String)> {
    form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect()
}

impl Gate {
    pub fn new(state: Arc<State>) -> Self {
        let room = Arc::new(Room::new(state.options.http.max_body_bytes));
        let router = ROUTES.iter().copied().flatten().fold(Router::new(), |router, route| {
            let (state, room) = (state.clone(), room.clone());
            let method = route.method.parse::<Method>().ok().and_then(|method| MethodFilter::try_from(method).ok());
            let handler = move |request| async move { handle(state, &room, route, request).await };
            router.route(route.path, on(method.expect("the table names only common methods"), handler))
        });
        let not_allowed = async || Failure::not_allowed("Method Not Allowed");
        let router = router.fallback(async || Failure::missing()).method_not_allowed_fallback(not_allowed);
        Self { state, router, has_started: AtomicBool::new(false) }
    }

    pub async fn call_as_operator(&self, method: &str, path: &str, body: Vec<u8>) -> Reply {
        let response = match Request::builder().method(method).uri(path).body(Body::from(body)) {
            Ok(request) => self.route(request, "/api", Sender::Operator).await,
            Err(cause) => Failure::bad(cause.to_string()).into_response(),
        };
        let status = response.status().as_u16();
        Reply { status, body: axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default().into() }
    }

    pub async fn serve(&self, request: Request, peer: IpAddr) -> Response {
        let (http, origin) = (&self.state.options.http, request.headers().get(header::ORIGIN).cloned());
        let (prefix, has_credentials) = (&http.path_prefix, request.headers().contains_key(header::AUTHORIZATION));
        let mut response = match request.uri().path().strip_prefix(prefix).and_then(|path| path.strip_prefix('/')) {
            _ if request.method() == Method::OPTIONS => StatusCode::NO_CONTENT.into_response(),
            Some(path) if path.starts_with("api/") => match self.admit(request.method(), request.headers()).await {
                Ok(()) => self.route(request, &format!("{prefix}/api"), Sender::At(peer)).await,
                Err(failure) => failure.into_response(),
            },
            Some(path) => match ui::asset(path).filter(|_| request.method().is_safe()) {
                Some((kind, bytes)) => ([(header::CONTENT_TYPE, kind)], bytes).into_response(),
                None => Failure::missing().into_response(),
            },
            None if ["/", prefix].contains(&request.uri().path()) => {
                Redirect::to(&format!("{prefix}/")).into_response()
            }
            None => Failure::missing().into_response(),
        };
        challenge(&mut response, has_credentials);
        browsers::add_headers(http, origin, response.headers_mut());
        response
    }

    /// Until the node has started, it does not know its users.
    async fn admit(&self, method: &Method, headers: &header::HeaderMap) -> Result<(), Failure> {
        if !self.has_started.load(Ordering::Relaxed) {
            let has_started = self.state.node.health().await?.has_started;
            has_started.then_some(()).ok_or_else(|| Failure::unavailable("the node is starting"))?;
            self.has_started.store(true, Ordering::Relaxed);
        }
        browsers::check_origin(&self.state.options.http, method, headers)
    }

    async fn route(&self, mut request: Request, prefix: &str, sender: Sender) -> Response {
        // An empty name can only be the default exchange's.
        let path = request.uri().path().strip_prefix(prefix).unwrap_or_default().replace("//", "/amq.default/");
        let query = request.uri().query().unwrap_or_default();
        let Ok(uri) = format!("{}?{query}", path.trim_end_matches('/')).parse() else {
            return Failure::missing().into_response();
        };
        *request.uri_mut() = uri;
        request.extensions_mut().insert(sender);
        let Ok(response) = self.router.clone().call(request).await;
        response
    }

    pub async fn scrape(&self, request: Request, peer: IpAddr) -> Response {
        let (state, (request, _)) = (&self.state, request.into_parts());
        let http = &state.options.http;
        let answer = async {
            if http.metrics_need_login {
                let user = state.log_in(&request.headers, peer).await?;
                check_tags(Needs::Monitoring, |tag| user.has_tag(&state.node.metadata(), tag))?;
            }
            let rest = request.uri.path().strip_prefix(&http.metrics_path).filter(|_| request.method.is_safe());
            let rest = rest.filter(|rest| rest.is_empty() || rest.starts_with('/')).ok_or_else(Failure::missing)?;
            let query = query_of(&request.uri);
            let text = metrics::render(&state.node, rest.trim_matches('/'), &query, http.metrics_per_object).await;
            Answer::Ok(([(header::CONTENT_TYPE, METRICS_TYPE)], text.ok_or_else(Failure::missing)??).into_response())
        };
        let mut response = answer.await.into_response();
        challenge(&mut response, request.headers.contains_key(header::AUTHORIZATION));
        response
    }
}

/// Only without credentials, or a mistyped password would open the browser's own dialog over the UI.
fn challenge(response: &mut Response, has_credentials: bool) {
    if response.status() == StatusCode::UNAUTHORIZED && !has_credentials {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"Leveret\""));
    }
}

fn check_tags(needs: Needs, has_tag: impl Fn(&str) -> bool) -> Result<(), Failure> {
    let (tags, reason): (&[&str], _) = match needs {
        Needs::Nobody => return Ok(()),
        Needs::Management => (&["management", "policymaker", "monitoring"], "Not management user"),
        Needs::Policymaker => (&["policymaker"], "Not policymaker user"),
        Needs::Monitoring => (&["monitoring"], "Not monitor user"),
        Needs::Administrator => (&[], "Not administrator user"),
    };
    tags.iter().chain(&["administrator"]).any(|tag| has_tag(tag)).then_some(()).ok_or_else(|| Failure::refused(reason))
}

async fn handle(state: Arc<State>, room: &Room, route: &Route, request: Request) -> Answer {
    let (mut parts, body) = request.into_parts();
    let by = match parts.extensions.get().copied().ok_or_else(Failure::missing)? {
        Sender::Operator => Principal::operator(),
        Sender::At(_) if route.needs == Needs::Nobody => Principal::default(),
        Sender::At(peer) => state.log_in(&parts.headers, peer).await?,
    };
    check_tags(route.needs, |tag| by.has_tag(&state.node.metadata(), tag))?;
    let names = RawPathParams::from_request_parts(&mut parts, &()).await.map_err(|it| Failure::bad(it.body_text()))?;
    let names = names.iter().map(|(key, name)| (key.to_owned(), name.to_owned())).collect();

    let body = match by.is_operator() {
        _ if parts.method.is_safe() => Bytes::new(),
        // It is in memory already.
        true => axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default(),
        false => room.read(body).await?,
    };

    let (metadata, query) = (state.node.metadata(), query_of(&parts.uri));
    if metadata.roster().member(state.node.id()).is_none() && !route.path.starts_with("/health") {
        return Err(Failure::unavailable("this node is still starting, or waiting for its cluster; its log says more"));
    }
    let call = Call { state, by, metadata, method: parts.method, headers: parts.headers, names, query, body };
    // Terraform tells by an empty list that a binding has gone with its vhost.
    let lists_bindings = route.method == "GET" && route.path.ends_with("{destination}");
    if call.optional("vhost").is_some_and(|vhost| !lists_bindings || call.metadata.vhost(vhost).is_some()) {
        call.vhost()?;
    }
    let takes_messages = route.path.ends_with("/get") || route.path.ends_with("/messages");
    let seat = if takes_messages { Some(room.seat().await?) } else { None };
    let response = (route.handler)(&call).await?;
    if call.by.is_operator() { Ok(response) } else { room.send(response, seat).await }
}
