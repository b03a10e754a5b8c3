//! Starting and stopping a shard, in step with the others.

use std::path::PathBuf;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::{Either, select};
use leveret_broker::metadata::QueueId;
use leveret_engine::seam::{self, Listener};
use leveret_engine::{DataDirectory, Store, StoreOptions};

use crate::connection::ToConnection;
use crate::hosted_metadata::HostedMetadata;
use crate::hosted_queue::ToQueue;
use crate::node::{FIRST_SHARD, FoundLog, Letter, Node, NodeError};
use crate::shard::Shard;
use crate::{accept, alarms};

const MAX_CACHE_BYTES_PER_STORE: u64 = 32 << 20;
const MAX_TRANSIENT_BYTES: u64 = 512 << 20;
const MAX_METADATA_JOURNAL_BYTES: u64 = 16 << 20;

pub async fn run(
    node: Arc<Node>,
    index: usize,
    listeners: Vec<Box<dyn Listener>>,
    on_ready: impl FnOnce(),
) -> Result<(), NodeError> {
    let shard = Shard::new(node, index);
    seam::spawn(shard.clone().deliver_mail());
    let failure = shard.progress.changed.until(|| shard.progress.failure.take());
    let life =
        async { if index == FIRST_SHARD { lead(&shard, listeners, on_ready).await } else { follow(&shard).await } };
    match select(pin!(failure), pin!(life)).await {
        Either::Left((failure, _)) => Err(failure),
        Either::Right((outcome, _)) => outcome,
    }
}

async fn lead(shard: &Rc<Shard>, listeners: Vec<Box<dyn Listener>>, on_ready: impl FnOnce()) -> Result<(), NodeError> {
    let (node, progress) = (&shard.node, &shard.progress);
    let directory = DataDirectory::open(&node.settings.data_directory, node.shards()).await?;
    let metadata_store = open_store(shard, &directory, directory.metadata_folder(), true).await?;
    shard.broadcast(|| Letter::OpenStores(directory.clone()));
    let mut metadata = HostedMetadata::open(shard.clone(), metadata_store.clone()).await?;
    open_stores(shard).await?;
    progress.until(|progress| progress.found_logs.borrow().len() == node.shards()).await;
    metadata.reconcile(progress.found_logs.take().into_iter().flatten().collect()).await?;
    let serving = shard.clone();
    seam::spawn(async move { metadata.serve().await.unwrap_or_else(|error| serving.fail(error)) });

    for report in directory.loss_reports() {
        tracing::error!("data has been lost: see {}, and delete it once that is dealt with", report.display());
    }
    alarms::start(shard.clone());
    accept::start(shard, listeners);
    on_ready();

    progress.until(|progress| progress.should_stop.get()).await;
    shard.broadcast(|| Letter::CloseConnections);
    close_connections(shard).await;
    // Only now have all acks reached their queues.
    progress.until(|progress| progress.shards_without_connections.get() == node.shards()).await;
    shard.broadcast(|| Letter::CloseStores);
    close_stores(shard).await?;
    Ok(metadata_store.close().await?)
}

async fn follow(shard: &Rc<Shard>) -> Result<(), NodeError> {
    open_stores(shard).await?;
    close_connections(shard).await;
    close_stores(shard).await
}

async fn open_stores(shard: &Rc<Shard>) -> Result<(), NodeError> {
    let directory = shard.progress.changed.until(|| shard.progress.directory.get()).await;
    let mut found = Vec::new();
    for number in (0..directory.stores()).filter(|store| shard.node.shard_of_store(*store) == shard.index) {
        let store = open_store(shard, directory, directory.store_folder(number), false).await?;
        found.extend(store.logs().into_iter().map(|(id, needs_owner)| FoundLog {
            id: QueueId(id.0),
            store: number,
            needs_owner,
        }));
        shard.stores.borrow_mut().insert(number, store);
    }
    shard.tell_first_shard(Letter::StoresOpened(found));
    Ok(())
}

async fn open_store(
    shard: &Rc<Shard>,
    directory: &DataDirectory,
    folder: PathBuf,
    is_metadata: bool,
) -> Result<Rc<Store>, NodeError> {
    let (settings, stores) = (&shard.node.settings, directory.stores() as u64);
    let (failing, node) = (Rc::downgrade(shard), shard.node.clone());
    let options = StoreOptions {
        journal_bytes: (settings.journal_bytes / stores).min(if is_metadata {
            MAX_METADATA_JOURNAL_BYTES
        } else {
            u64::MAX
        }),
        cache_bytes: (settings.memory_limit_bytes / 8 / stores).min(MAX_CACHE_BYTES_PER_STORE) as usize,
        transient_bytes: ((settings.memory_limit_bytes / 4).min(MAX_TRANSIENT_BYTES) / stores) as usize,
        is_irreplaceable: is_metadata,
        damaged_folder: directory.damaged_folder(),
        raft_id: directory.raft_id(),
        on_starved: Rc::new(move |is_starved| match is_starved {
            true => _ = node.starved_stores.fetch_add(1, Ordering::Relaxed),
            false => _ = node.starved_stores.fetch_sub(1, Ordering::Relaxed),
        }),
        on_failure: Rc::new(move |error| {
            if let Some(shard) = failing.upgrade() {
                shard.fail(error);
            }
        }),
    };
    Ok(Store::open(folder, options).await?)
}

async fn close_connections(shard: &Rc<Shard>) {
    shard.progress.until(|progress| progress.should_close_connections.get()).await;
    shard.tell_connections(|| ToConnection::ShutDown);
    shard.progress.until(|_| shard.connections.borrow().is_empty()).await;
    shard.tell_first_shard(Letter::ConnectionsClosed);
}

async fn close_stores(shard: &Rc<Shard>) -> Result<(), NodeError> {
    shard.progress.until(|progress| progress.should_close_stores.get()).await;
    shard.queues.borrow().values().for_each(|inbox| inbox.push(ToQueue::Stop));
    shard.progress.until(|progress| progress.running_queues.get() == 0).await;
    let stores: Vec<_> = shard.stores.borrow().values().cloned().collect();
    for store in stores {
        store.close().await?;
    }
    Ok(())
}
