//! How much memory streams may keep their latest messages in. They only borrow it: it goes back before an alarm would ring.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::Ordering;

use leveret_engine::seam;

use crate::node::Letter;
use crate::shard::Shard;

/// Freeing more at once would hold its shard up.
const MAX_DEFAULT_BYTES_PER_STORE: u64 = 2 << 30;

/// On the first shard.
#[derive(Default)]
pub struct StreamCache {
    bytes_per_store: Cell<u64>,
}

impl StreamCache {
    pub fn follow_memory(&self, shard: &Rc<Shard>) {
        let Some(stores) = shard.progress.directory.get().map(|directory| directory.stores() as u64) else { return };
        let (limit, before) = (shard.node.memory_limit_bytes.load(Ordering::Relaxed), self.bytes_per_store.get());
        // The gap is the default size, so that filling up again does not by itself empty the cache again.
        let is_tight = seam::resident_bytes() > if before == 0 { limit / 2 } else { limit / 4 * 3 };
        let bytes = match shard.node.settings.stream_cache_bytes {
            _ if is_tight => 0,
            Some(bytes) => bytes / stores,
            None => (limit / 4 / stores).min(MAX_DEFAULT_BYTES_PER_STORE),
        };
        if self.bytes_per_store.replace(bytes) != bytes {
            shard.broadcast(|| Letter::Task(Box::new(move |shard| resize(&shard, bytes))));
        }
    }
}

fn resize(shard: &Shard, bytes_per_store: u64) {
    shard.stores.borrow().values().for_each(|store| store.set_history_limit(bytes_per_store as usize));
    (shard.node.settings.release_memory)(false);
}
