//! Accepting connections and sharing them out among the shards.

use std::cell::Cell;
use std::future::poll_fn;
use std::net::Ipv4Addr;
use std::pin::pin;
use std::rc::Rc;
use std::sync::atomic::Ordering;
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

async fn accept(shard: &Rc<Shard>, listener: ClientListener, serial: &Cell<u64>) {
    let ClientListener { mut listener, doorway, is_for_streams } = listener;
    let node = &shard.node;
    let load = |shard: &usize| node.connections[*shard].load(Ordering::Relaxed);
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
                let chosen = (0..node.shards()).min_by_key(load).unwrap_or(shard.index);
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
