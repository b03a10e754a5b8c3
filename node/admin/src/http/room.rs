//! The memory that all requests together may take for large bodies and large replies. Small ones never wait for it.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use axum::response::Response;
use bytes::Bytes;
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::reply::{Answer, Failure};

const SMALL_BODY_BYTES: usize = 64 << 10;
/// The bodies in hand may together be this many times the largest.
const LARGEST_BODIES: usize = 4;
const BODY_TIMEOUT: Duration = Duration::from_secs(120);
const SMALL_REPLY_BYTES: u64 = 1 << 20;
const LARGE_REPLIES: usize = 8;
const REPLY_PATIENCE: Duration = Duration::from_secs(10);

pub struct Room {
    max_body_bytes: usize,
    bodies: Arc<Semaphore>,
    replies: Arc<Semaphore>,
}

pub struct ReplySeat(#[expect(dead_code, reason = "held until dropped")] OwnedSemaphorePermit);

/// Bytes that keep their room until they are dropped.
struct Held<Permit> {
    bytes: Bytes,
    _permit: Permit,
}

impl<Permit> AsRef<[u8]> for Held<Permit> {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

fn busy(with: &str) -> Failure {
    Failure::unavailable(format!("the node is busy with other large {with}; try again"))
}

impl Room {
    pub fn new(max_body_bytes: usize) -> Self {
        let bodies = Arc::new(Semaphore::new(max_body_bytes * LARGEST_BODIES));
        Self { max_body_bytes, bodies, replies: Arc::new(Semaphore::new(LARGE_REPLIES)) }
    }

    /// Room is taken as the bytes arrive, so a request that stalls holds only what it has sent.
    pub async fn read(&self, mut body: Body) -> Result<Bytes, Failure> {
        let (limit, mut bytes, mut room) = (self.max_body_bytes, Vec::new(), None::<OwnedSemaphorePermit>);
        let too_large = || {
            let reason = format!("the body is larger than {limit} bytes, which `management.http.max_body_size` sets");
            Failure::new(StatusCode::PAYLOAD_TOO_LARGE, "bad_request", reason)
        };
        if body.size_hint().lower() > limit as u64 {
            return Err(too_large());
        }
        let reading = async {
            while let Some(frame) = body.frame().await {
                let frame = frame.map_err(|cause| Failure::bad(format!("cannot read the body: {cause}")))?;
                let more = frame.into_data().unwrap_or_default();
                if bytes.len() + more.len() > limit {
                    return Err(too_large());
                }
                if bytes.len() + more.len() > SMALL_BODY_BYTES {
                    let mut taken =
                        self.bodies.clone().try_acquire_many_owned(more.len() as u32).map_err(|_| busy("requests"))?;
                    room.take().into_iter().for_each(|earlier| taken.merge(earlier));
                    room = Some(taken);
                }
                bytes.extend_from_slice(&more);
            }
            Ok(())
        };
        let late = |_| Failure::new(StatusCode::REQUEST_TIMEOUT, "bad_request", "the body did not arrive in time");
        timeout(BODY_TIMEOUT, reading).await.map_err(late)??;
        Ok(Bytes::from_owner(Held { bytes: bytes.into(), _permit: room }))
    }

    /// To be had before any work whose reply may be large and must not be lost.
    pub async fn seat(&self) -> Result<ReplySeat, Failure> {
        let seat = timeout(REPLY_PATIENCE, self.replies.clone().acquire_owned()).await;
        seat.ok().and_then(Result::ok).map(ReplySeat).ok_or_else(|| busy("replies"))
    }

    /// A large reply keeps a seat until its client has read it.
    pub async fn send(&self, response: Response, seat: Option<ReplySeat>) -> Answer {
        if response.body().size_hint().lower() <= SMALL_REPLY_BYTES {
            return Ok(response);
        }
        let seat = seat.or_else(|| self.replies.clone().try_acquire_owned().ok().map(ReplySeat));
        let ((head, body), _permit) = (response.into_parts(), seat.ok_or_else(|| busy("replies"))?);
        let bytes = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
        Ok(Response::from_parts(head, Bytes::from_owner(Held { bytes, _permit }).into()))
    }
}
