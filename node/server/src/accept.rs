//! Accepting connections and sharing them out among the shards.

use std::cell::Cell;
use std::future::poll_fn;
use std::net::Ipv4Addr;
use std::pin::pin;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::select;
use leveret_engine::seam;
use leveret_protocols::Arrival;

use crate::ClientListener;
use crate::node::Letter;
use crate::shard::Shard;

const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub fn start(shard: &Rc<Shard>, listeners: Vec<ClientListener>) {
    // From a random start, so that no id comes again after a restart.
    let serial = Rc::new(Cell::new(seam::random() >> 16));
    for listener in listeners {
        let (shard, serial) = (shard.clone(), serial.clone());
        seam::spawn(async move {
            let stopping = shard.progress.until(|progress| progress.should_stop.get());
            select(pin!(stopping), pin!(accept(&shard, listener, &serial))).await;
        });
    }
}

/// Each round begins one shard further on. Clients often connect a publisher and a consumer in turn, and a fixed order
/// would leave all the publishers, and so all the routing, to half the shards.
fn least_used(connections: &[AtomicUsize]) -> usize {
    let (shards, load) = (connections.len(), |shard: usize| connections[shard].load(Ordering::Relaxed));
    let round = (0..shards).map(load).sum::<usize>() / shards;
    (round..round + shards).map(|shard| shard % shards).min_by_key(|shard| load(*shard)).unwrap_or(0)
}

async fn accept(shard: &Rc<Shard>, listener: ClientListener, serial: &Cell<u64>) {
    let ClientListener { mut listener, doorway, is_for_streams } = listener;
    let node = &shard.node;
    loop {
        match poll_fn(|cx| listener.poll_accept(cx)).await {
            Ok((_, peer)) if shard.progress.is_drained() => tracing::debug!("refused {peer}: the node is drained"),
            Ok((_, peer)) if node.has_all_its_connections() => {
                tracing::warn!(
                    "refused {peer}: the node has its limit of {} connections",
                    node.settings.max_connections
                );
            }
            Ok((socket, peer)) => {
                let chosen = least_used(&node.connections);
                node.connections[chosen].fetch_add(1, Ordering::Relaxed);
                let id = serial.replace(serial.get() + 1) * node.shards() as u64 + chosen as u64;
                let local = socket.local_address().unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into());
                let (arrival, doorway) =
                    (Box::new(Arrival { is_for_streams, ..Arrival::plain(peer, local) }), doorway.clone());
                shard.send(chosen, Letter::Connection { id, socket, arrival, doorway });
                shard.post();
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                seam::sleep(PAUSE_AFTER_ERROR).await;
            }
        }
        seam::yield_now().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_second_connection_is_spread_over_the_shards_too() {
        let connections = [0, 0].map(AtomicUsize::new);
        let chosen = [(); 8].map(|()| {
            let shard = least_used(&connections);
            connections[shard].fetch_add(1, Ordering::Relaxed);
            shard
        });
        assert_eq!(chosen, [0, 1, 1, 0, 0, 1, 1, 0]);
    }
}
