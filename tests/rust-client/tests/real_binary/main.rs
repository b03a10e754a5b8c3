//! The real binary, driven by `amqprs`. Build it first; `LEVERET` names it if it is not `target/debug/leveret`.

mod benchmarks;
mod client;
mod crash;
mod messaging;
mod node;

use std::time::Duration;

/// Long enough that only a hang reaches it.
const PATIENCE: Duration = Duration::from_secs(60);

async fn patiently<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("the node hangs")
}
