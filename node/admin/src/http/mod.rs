//! From a socket to a route's handler and back.

mod browsers;
mod dispatch;
mod login;
mod room;

use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
pub use dispatch::Gate;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::Listener;

/// Of one listener. Further ones wait in its backlog.
const MAX_CONNECTIONS: usize = 1024;
const MAX_METRICS_CONNECTIONS: usize = 64;
const MAX_HEAD_BYTES: usize = 64 << 10;
const TLS_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection finishes its request and closes after this long, and is cut after twice that: its client may not read.
const MAX_CONNECTION_AGE: Duration = Duration::from_secs(600);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub fn serve(gate: Arc<Gate>, Listener { socket, is_for_metrics, tls, idle_timeout }: Listener) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    let listener = TcpListener::from_std(socket)?;
    let seats = Arc::new(Semaphore::new(if is_for_metrics { MAX_METRICS_CONNECTIONS } else { MAX_CONNECTIONS }));
    tokio::spawn(async move {
        while let Ok(seat) = seats.clone().acquire_owned().await {
            let (socket, peer) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!("cannot accept an HTTP connection: {error}");
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                    continue;
                }
            };
            let (gate, tls) = (gate.clone(), tls.as_ref().map(|config| tokio_rustls::TlsAcceptor::from(config())));
            tokio::spawn(async move {
                let outcome = async {
                    socket.set_nodelay(true)?;
                    let stream: Box<dyn Stream> = match tls {
                        Some(tls) => Box::new(tokio::time::timeout(TLS_HANDSHAKE_TIMEOUT, tls.accept(socket)).await??),
                        None => Box::new(socket),
                    };
                    converse(gate, stream, peer.ip().to_canonical(), is_for_metrics, idle_timeout).await
                };
                outcome.await.unwrap_or_else(|error| tracing::debug!("the HTTP connection of {peer} ended: {error}"));
                drop(seat);
            });
        }
    });
    Ok(())
}

async fn converse(
    gate: Arc<Gate>,
    stream: Box<dyn Stream>,
    peer: IpAddr,
    is_for_metrics: bool,
    idle_timeout: Duration,
) -> io::Result<()> {
    let service = hyper::service::service_fn(|request: hyper::Request<hyper::body::Incoming>| {
        let (gate, request) = (gate.clone(), request.map(Body::new));
        async move {
            let response =
                if is_for_metrics { gate.scrape(request, peer).await } else { gate.serve(request, peer).await };
            Ok::<_, Infallible>(response)
        }
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(idle_timeout).max_buf_size(MAX_HEAD_BYTES).half_close(true);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    if let Ok(outcome) = tokio::time::timeout(MAX_CONNECTION_AGE, connection.as_mut()).await {
        return outcome.map_err(io::Error::other);
    }
    connection.as_mut().graceful_shutdown();
    tokio::time::timeout(MAX_CONNECTION_AGE, connection).await?.map_err(io::Error::other)
}
