//! The data directory: its identity, and the stores in it.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use segment_format::layout::checkpoint::Checkpoint;
use segment_format::layout::file::{
    CHECKPOINT_NAMES, DAMAGED_FOLDER, FileError, FileId, FileKind, IDENTITY_NAMES, Identity, METADATA_STORE,
    decode_document, encode_document, store_name,
};

use crate::error::{IoContext, StoreError};
use crate::seam;
use crate::store::files::{read_if_present, write_twice};

/// Each shard has a store to itself. A directory that has known more shards keeps its stores, and they are shared out.
#[derive(Clone, Debug)]
pub struct DataDirectory {
    path: PathBuf,
    identity: Identity,
    better_copy: usize,
}

impl DataDirectory {
    /// Makes whatever is missing for `shards` shards. The caller holds the directory's lock.
    pub async fn open(path: &Path, shards: usize) -> Result<Self, StoreError> {
        let (known, better_copy) = read_identity(path).await?;
        if known.is_none() && holds_data(&path.join(METADATA_STORE)) {
            let identity = path.join(IDENTITY_NAMES[0]);
            return Err(StoreError::Damaged(format!("{} and its copy are missing or damaged", identity.display())));
        }
        let existing = known.as_ref().map_or(0, |identity| identity.stores);
        let raft_id = known.as_ref().map_or_else(|| seam::random().max(1), |identity| identity.raft_id);
        let cluster = known.as_ref().map(|identity| identity.cluster.clone()).unwrap_or_default();
        let identity = Identity { raft_id, stores: existing.max(shards), cluster };
        let mut directory = Self { path: path.to_owned(), identity, better_copy };
        let new_metadata = known.is_none().then(|| directory.metadata_folder());
        for folder in new_metadata.into_iter().chain((existing..shards).map(|number| directory.store_folder(number))) {
            create_store(&folder).await?;
        }
        let damaged = directory.damaged_folder();
        seam::disk().create_folder(&damaged).await.during("create", &damaged)?;
        seam::disk().sync_folder(path).await.during("sync", path)?;
        directory.write_identity().await?;
        Ok(directory)
    }

    async fn write_identity(&mut self) -> Result<(), StoreError> {
        let document = encode_document(FileKind::Identity, &self.identity);
        write_twice(&self.path, IDENTITY_NAMES, &mut self.better_copy, &document).await?;
        seam::disk().sync_folder(&self.path).await.during("sync", &self.path)
    }

    /// Empty until the node has promised itself to a cluster.
    pub fn cluster(&self) -> &[u8] {
        &self.identity.cluster
    }

    /// A directory makes this promise once.
    pub async fn promise_to(&mut self, cluster: Bytes) -> Result<(), StoreError> {
        self.identity.cluster = cluster;
        self.write_identity().await
    }

    pub fn raft_id(&self) -> u64 {
        self.identity.raft_id
    }

    pub fn stores(&self) -> usize {
        self.identity.stores
    }

    pub fn store_folder(&self, number: usize) -> PathBuf {
        self.path.join(store_name(number))
    }

    pub fn metadata_folder(&self) -> PathBuf {
        self.path.join(METADATA_STORE)
    }

    pub fn damaged_folder(&self) -> PathBuf {
        self.path.join(DAMAGED_FOLDER)
    }

    /// The reports of lost data that no operator has cleared yet.
    pub fn loss_reports(&self) -> Vec<PathBuf> {
        let folder = self.damaged_folder();
        let names = seam::disk().list(&folder).unwrap_or_default();
        names.iter().filter(|name| name.ends_with(".txt")).map(|name| folder.join(name)).collect()
    }
}

/// The identity, and which copy it came from.
async fn read_identity(folder: &Path) -> Result<(Option<Identity>, usize), StoreError> {
    let mut best: (Option<Identity>, usize) = (None, 1);
    let progress = |identity: &Identity| (identity.stores, identity.cluster.len());
    for (copy, name) in IDENTITY_NAMES.into_iter().enumerate() {
        let path = folder.join(name);
        match decode_document::<Identity>(FileKind::Identity, &read_if_present(&path).await?) {
            Err(cause @ FileError::Newer(_)) => return Err(StoreError::File { path, cause }),
            Ok(identity) if best.0.as_ref().is_none_or(|best| progress(&identity) > progress(best)) => {
                best = (Some(identity), copy);
            }
            _ => {}
        }
    }
    Ok(best)
}

fn holds_data(store: &Path) -> bool {
    seam::disk().list(store).is_ok_and(|names| names.iter().any(|name| FileId::from_name(name).is_some()))
}

async fn create_store(folder: &Path) -> Result<(), StoreError> {
    if holds_data(folder) {
        return Ok(());
    }
    seam::disk().create_folder(folder).await.during("create", folder)?;
    let checkpoint = Checkpoint { salt: seam::random(), ..Checkpoint::default() };
    write_twice(folder, CHECKPOINT_NAMES, &mut 1, &encode_document(FileKind::Checkpoint, &checkpoint)).await?;
    seam::disk().sync_folder(folder).await.during("sync", folder)
}
