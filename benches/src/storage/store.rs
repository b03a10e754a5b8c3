//! A store set up as one shard of a default node has it.

use std::future::poll_fn;
use std::path::Path;
use std::pin::pin;
use std::rc::Rc;
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use futures_util::future::{Either, select};
use leveret_config::Config;
use leveret_engine::seam::{self, channel::Inbox};
use leveret_engine::{DataDirectory, Store, StoreOptions};
use segment_format::layout::file::FileId;

/// What a node gives each store, unless memory is short.
const CACHE_BYTES: usize = 32 << 20;
const CLEAR_TIMEOUT: Duration = Duration::from_secs(60);
const CLEAR_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// One shard's share of the default budget.
pub fn journal_bytes() -> u64 {
    Config::default().journal_max_bytes / thread::available_parallelism().map_or(1, usize::from) as u64
}

/// Runs `work` on a new store in `directory`, until it ends or the store fails.
pub async fn with_store<T>(directory: &Path, work: impl AsyncFnOnce(&Rc<Store>, &Path) -> Result<T>) -> Result<T> {
    let directory = DataDirectory::open(directory, 1).await?;
    let (folder, failures) = (directory.store_folder(0), Rc::<Inbox<anyhow::Error>>::default());
    let (starved, failed) = (failures.clone(), failures.clone());
    let options = StoreOptions {
        journal_bytes: journal_bytes(),
        cache_bytes: CACHE_BYTES,
        transient_bytes: 0,
        is_irreplaceable: false,
        damaged_folder: directory.damaged_folder(),
        raft_id: directory.raft_id(),
        on_starved: Rc::new(move |_| starved.push(anyhow!("the disk is full"))),
        on_failure: Rc::new(move |error| failed.push(error.into())),
    };
    let store = Store::open(folder.clone(), options).await?;
    match select(poll_fn(|cx| failures.poll_pop(cx)), pin!(work(&store, &folder))).await {
        Either::Left((failure, _)) => Err(failure),
        Either::Right((outcome, _)) => outcome,
    }
}

/// Waits for the segments of erased logs to go, so that the next case has neither their space nor their work.
pub async fn wait_until_clear(folder: &Path) -> Result<()> {
    let deadline = seam::now() + CLEAR_TIMEOUT;
    let is_segment = |name: &String| FileId::from_name(name).is_some_and(|file| file.segment_name() == *name);
    while seam::disk().list(folder)?.iter().any(is_segment) {
        ensure!(seam::now() < deadline, "the segments in {} outlive their logs", folder.display());
        seam::sleep(CLEAR_POLL_INTERVAL).await;
    }
    Ok(())
}
