//! Starting and stopping a shard, in step with the others.

use std::path::PathBuf;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use std::time::Duration;

use futures_util::future::{Either, select};
use leveret_broker::metadata::QueueId;
use leveret_engine::{DataDirectory, Role, Store, StoreOptions, seam};

use crate::connection::SHUTDOWN;
use crate::forming::{self, Founding};
use crate::hosted_metadata::HostedMetadata;
use crate::hosted_queue::ToQueue;
use crate::node::{FIRST_SHARD, FoundLog, Identity, Letter, Listeners, Node, NodeError};
use crate::progress::Step;
use crate::shard::Shard;
use crate::{accept, alarms, links, mesh, rounds, standby};

/// A member that finds no majority in this time serves what it safely can with the metadata that it has.
const ALONE_AFTER: Duration = Duration::from_millis(1500);
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(30);
const HANDOVER_PATIENCE: Duration = Duration::from_secs(1);
const WATCH_INTERVAL: Duration = Duration::from_millis(10);
const MAX_CACHE_BYTES_PER_STORE: u64 = 32 << 20;
const MAX_TRANSIENT_BYTES: u64 = 512 << 20;
const MAX_METADATA_JOURNAL_BYTES: u64 = 16 << 20;

pub async fn run(
    node: Arc<Node>,
    index: usize,
    listeners: Listeners,
    on_ready: impl FnOnce(),
) -> Result<(), NodeError> {
    let shard = Shard::new(node, index);
    shard.pause(shard.node.settings.starts_paused);
    seam::spawn(shard.clone().deliver_mail());
    let failure = shard.progress.changed.until(|| shard.progress.failure.take());
    let life =
        async { if index == FIRST_SHARD { lead(&shard, listeners, on_ready).await } else { follow(&shard).await } };
    match select(pin!(failure), pin!(life)).await {
        Either::Left((failure, _)) => Err(failure),
        Either::Right((outcome, _)) => outcome,
    }
}

async fn lead(shard: &Rc<Shard>, listeners: Listeners, on_ready: impl FnOnce()) -> Result<(), NodeError> {
    let (node, progress) = (&shard.node, &shard.progress);
    let directory = DataDirectory::open(&node.settings.data_directory, node.shards()).await?;
    let metadata_store = open_store(shard, &directory, directory.metadata_folder(), true).await?;
    node.identity.get_or_init(|| Identity::new(directory.raft_id(), metadata_store.term()));
    shard.broadcast(|| Letter::Step(Step::OpenStores(directory.clone())));
    open_stores(shard).await?;
    progress.until(|progress| progress.found_logs.borrow().len() == node.shards()).await;

    let serve = async {
        take_part(shard, directory.clone(), metadata_store.clone(), listeners.peers).await?;
        for report in directory.loss_reports() {
            tracing::error!("data has been lost: see {}, and delete it once that is dealt with", report.display());
        }
        standby::start(shard, listeners.standbys).await;
        progress.take(Step::HasCluster);
        progress.until(|progress| progress.has_definitions.get() || !node.settings.awaits_definitions).await;
        alarms::start(shard.clone());
        shard.broadcast(|| Letter::Step(Step::Serve));
        accept::start(shard, listeners.clients);
        seam::spawn(links::supervise(shard.clone()));
        on_ready();
        std::future::pending().await
    };
    if let Either::Left((failure, _)) =
        select(pin!(serve), pin!(progress.until(|progress| progress.should_stop.get()))).await
    {
        return failure;
    }

    links::retire(shard).await;
    shard.broadcast(|| Letter::Step(Step::CloseConnections));
    close_connections(shard).await;
    // Only now have all acks reached their queues.
    progress.until(|progress| progress.shards_without_connections.get() == node.shards()).await;
    shard.broadcast(|| Letter::Step(Step::StopQueues));
    let (is_handing_over, deadline) = (shard.hand_metadata_over(), seam::now() + HANDOVER_PATIENCE);
    stop_queues(shard).await;
    let leads = || shard.metadata.group.get().is_some_and(|group| group.standing().role == Role::Leading);
    while is_handing_over && leads() && seam::now() < deadline {
        seam::sleep(WATCH_INTERVAL).await;
    }
    progress.until(|progress| progress.shards_without_queues.get() == node.shards()).await;
    shard.broadcast(|| Letter::Step(Step::CloseStores));
    close_stores(shard).await?;
    Ok(metadata_store.close().await?)
}

async fn follow(shard: &Rc<Shard>) -> Result<(), NodeError> {
    open_stores(shard).await?;
    close_connections(shard).await;
    stop_queues(shard).await;
    close_stores(shard).await
}

/// Returns once the node has a cluster, and metadata to serve clients by.
async fn take_part(
    shard: &Rc<Shard>,
    mut directory: DataDirectory,
    store: Rc<Store>,
    listener: Option<Box<dyn seam::Listener>>,
) -> Result<(), NodeError> {
    // Its task runs only when this one waits, so a member never tells a peer that it has no cluster.
    listener.into_iter().for_each(|listener| mesh::start_accepting(shard.clone(), listener));
    if directory.cluster().is_empty() {
        directory.promise_to(forming::find_cluster(shard).await.encode()).await?;
    }
    let founding = Founding::decode(directory.cluster())?;
    let (founding, progress) = (shard.node.founding.get_or_init(|| founding), &shard.progress);
    let metadata = HostedMetadata::open(
        shard.clone(),
        store,
        founding,
        progress.found_logs.take().into_iter().flatten().collect(),
    )?;
    let serving = shard.clone();
    seam::spawn(async move { metadata.serve().await.unwrap_or_else(|error| serving.fail(error)) });

    let began = seam::now();
    while seam::timeout_at(seam::now() + ALONE_AFTER, progress.until(|progress| progress.is_metadata_current.get()))
        .await
        .is_none()
    {
        let view = shard.view();
        let (roster, is_patient) = (view.metadata.roster(), seam::now() - began < CATCH_UP_PATIENCE);
        let may_catch_up = view.peers.is_empty() || is_patient && shard.can_reach_majority(&roster.metadata_voters());
        if roster.member(shard.me()).is_some() && !may_catch_up {
            tracing::warn!("no majority of the cluster is in reach; this node serves what it can without one");
            break;
        }
    }
    Ok(())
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
    shard.tell_first_shard(Letter::Step(Step::StoresOpened(found)));
    seam::spawn(rounds::watch_for_damage(shard.clone()));
    seam::spawn(rounds::wake_those_with_deadlines(shard.clone()));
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
    shard.links.stopped().await;
    shard.mesh.is_reluctant.set(true);
    shard.expel(&Default::default(), SHUTDOWN.into());
    shard.progress.until(|_| shard.connections.borrow().is_empty()).await;
    let forwarded = shard.progress.until(|progress| progress.forwarding_queues.get() == 0);
    seam::timeout_at(seam::now() + HANDOVER_PATIENCE, forwarded).await;
    shard.tell_first_shard(Letter::Step(Step::ConnectionsClosed));
}

async fn stop_queues(shard: &Rc<Shard>) {
    shard.progress.until(|progress| progress.should_stop_queues.get()).await;
    shard.hosts.tell_all(|| ToQueue::Stop);
    shard.progress.until(|progress| progress.running_queues.get() == 0).await;
    shard.tell_first_shard(Letter::Step(Step::QueuesStopped));
}

async fn close_stores(shard: &Rc<Shard>) -> Result<(), NodeError> {
    shard.progress.until(|progress| progress.should_close_stores.get()).await;
    shard.mesh.close();
    let stores: Vec<_> = shard.stores.borrow().values().cloned().collect();
    for store in stores {
        store.close().await?;
    }
    Ok(())
}
