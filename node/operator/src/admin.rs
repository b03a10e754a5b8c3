//! A client of a node's HTTP API.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{Method, Request, StatusCode, Uri, header};
use http_body_util::{BodyExt, Limited};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use serde_json::Value as Json;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::secrets::Login;
use crate::trouble::{Attempt, Reason};

const CONNECT_PATIENCE: Duration = Duration::from_secs(5);
const REPLY_PATIENCE: Duration = Duration::from_secs(60);
const MAX_REPLY_BYTES: usize = 64 << 20;

type Failure = Box<dyn Error + Send + Sync>;

pub fn escaped(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// A path below `/api`, in which no name can be more than one segment, or none.
pub fn path(route: &str, names: &[&str]) -> Attempt<String> {
    if names.contains(&"") {
        return Err(Reason::InvalidSpec.because("a name is empty"));
    }
    Ok(names.iter().fold(route.to_owned(), |path, name| format!("{path}/{}", escaped(name))))
}

#[derive(Clone)]
pub struct Tls {
    /// The name that the certificate must have.
    pub server_name: String,
    /// In PEM. Without any, the system's count.
    pub authorities: String,
}

#[derive(Clone)]
pub struct Admin {
    pub host: String,
    pub port: u16,
    pub prefix: String,
    pub tls: Option<Tls>,
    pub login: Login,
}

impl Admin {
    pub fn at(uri: &str, authorities: String, login: Login) -> Option<Self> {
        let uri: Uri = if uri.contains("://") { uri.parse() } else { format!("http://{uri}").parse() }.ok()?;
        let host = uri.host()?.trim_matches(['[', ']']).to_owned();
        let (tls, usual_port) = match uri.scheme_str()? {
            "http" => (None, 80),
            "https" => (Some(Tls { server_name: host.clone(), authorities }), 443),
            _ => return None,
        };
        let (port, prefix) = (uri.port_u16().unwrap_or(usual_port), uri.path().trim_end_matches('/').to_owned());
        Some(Self { host, port, prefix, tls, login })
    }

    /// `None` if the path names nothing.
    pub async fn try_call(&self, method: Method, path: &str, body: &Json) -> Attempt<Option<Json>> {
        let (status, reply) = self.exchange(method, path, body).await?;
        let reason = reply["reason"].as_str().or(status.canonical_reason()).unwrap_or_default();
        match status {
            _ if status.is_success() => Ok(Some(reply)),
            StatusCode::NOT_FOUND => Ok(None),
            _ if status.is_server_error() => Err(Reason::BrokerUnavailable.because(format!("{}: {reason}", self.host))),
            _ => Err(Reason::RefusedByBroker.because(format!("{}: {reason}", status.as_u16()))),
        }
    }

    pub async fn call(&self, method: Method, path: &str, body: &Json) -> Attempt<Json> {
        let shown = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
        let missing = format!("the broker lacks something that `{shown}` names");
        self.try_call(method, path, body).await?.ok_or_else(|| Reason::MissingReference.because(missing))
    }

    pub async fn find(&self, path: &str) -> Attempt<Option<Json>> {
        self.try_call(Method::GET, path, &Json::Null).await
    }

    pub async fn get(&self, path: &str) -> Attempt<Json> {
        self.call(Method::GET, path, &Json::Null).await
    }

    pub async fn post(&self, path: &str, body: Json) -> Attempt<Json> {
        self.call(Method::POST, path, &body).await
    }

    pub async fn delete(&self, path: &str) -> Attempt<()> {
        self.try_call(Method::DELETE, path, &Json::Null).await.map(drop)
    }

    async fn exchange(&self, method: Method, path: &str, body: &Json) -> Attempt<(StatusCode, Json)> {
        let reply = timeout(REPLY_PATIENCE, self.send(method, path, body)).await;
        reply.unwrap_or_else(|_| Err("it has not answered in time".into())).map_err(|cause| {
            Reason::BrokerUnavailable.because(format!("no answer from {} port {}: {cause}", self.host, self.port))
        })
    }

    async fn send(&self, method: Method, path: &str, body: &Json) -> Result<(StatusCode, Json), Failure> {
        let login = BASE64_STANDARD.encode(format!("{}:{}", self.login.username, self.login.password));
        let host = if self.host.contains(':') { format!("[{}]", self.host) } else { self.host.clone() };
        let request = Request::builder()
            .method(method)
            .uri(format!("{}/api/{path}", self.prefix))
            .header(header::HOST, format!("{host}:{}", self.port))
            .header(header::AUTHORIZATION, format!("Basic {login}"))
            .header(header::CONTENT_TYPE, "application/json")
            .body(if body.is_null() { String::new() } else { body.to_string() })?;
        let stream = timeout(CONNECT_PATIENCE, TcpStream::connect((&*self.host, self.port))).await??;
        match &self.tls {
            None => converse(stream, request).await,
            Some(tls) => {
                let name = ServerName::try_from(tls.server_name.clone())?;
                converse(tls.connector()?.connect(name, stream).await?, request).await
            }
        }
    }
}

impl Tls {
    fn connector(&self) -> Result<tokio_rustls::TlsConnector, Failure> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(match self.authorities.trim() {
            "" => rustls_native_certs::load_native_certs().certs,
            pem => CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect(),
        });
        #[expect(deprecated, reason = "ring has no post-quantum key exchange")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = rustls::ClientConfig::builder_with_provider(provider);
        let config = config.with_safe_default_protocol_versions()?.with_root_certificates(roots);
        Ok(Arc::new(config.with_no_client_auth()).into())
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<String>,
) -> Result<(StatusCode, Json), Failure> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    // The connection ends once the sender is dropped, and its errors reach the reply.
    let reply = async move {
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await?.to_bytes();
        match serde_json::from_slice(&body) {
            Err(_) if head.status.is_success() && !body.is_empty() => Err("the reply is not JSON".into()),
            json => Ok((head.status, json.unwrap_or_default())),
        }
    };
    tokio::join!(reply, connection).0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_segment() {
        assert_eq!(path("queues", &["/", "../a?b #"]).unwrap(), "queues/%2F/%2E%2E%2Fa%3Fb%20%23");
        assert_eq!(path("queues", &["/", ""]).unwrap_err().reason, Reason::InvalidSpec);
    }

    #[test]
    fn a_uri_gives_the_place_and_whether_to_use_tls() {
        let read = |uri| {
            let admin = Admin::at(uri, String::new(), Login { username: String::new(), password: String::new() })?;
            Some(format!("{} {} {} {}", admin.host, admin.port, admin.prefix, admin.tls.is_some()))
        };
        assert_eq!(read("https://[::1]/mq/").unwrap(), "::1 443 /mq true");
        assert_eq!(read("localhost:15672").unwrap(), "localhost 15672  false");
        assert_eq!([read("amqp://localhost"), read("http://a b"), read("")], [None, None, None]);
    }
}
