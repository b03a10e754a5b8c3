//! The record of a departure, which lasts from the operator's word until the node is ready again.

use std::fmt;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, ensure};
use leveret_engine::peer::Address;
use serde::{Deserialize, Serialize};

use super::set_aside;

const VERSION: u32 = 1;
const NAME: &str = "departure.json";
const DRAFT_NAME: &str = "departure.json.new";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Destination {
    Join(Address),
    Alone,
}

impl fmt::Display for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Join(address) => write!(formatter, "join the cluster of the node at {address}"),
            Self::Alone => formatter.write_str("found a cluster of its own"),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Intent {
    version: u32,
    pub destination: Destination,
    /// Chosen once, so that a move that is resumed goes to the same place.
    pub folder: String,
    pub is_set_aside: bool,
    /// `stop_app` holds across the restart.
    #[serde(default)]
    pub is_paused: bool,
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

impl Intent {
    pub fn new(destination: Destination, folder: String, is_paused: bool) -> Self {
        Self { version: VERSION, destination, folder, is_set_aside: false, is_paused }
    }

    pub fn read(data_dir: &Path) -> anyhow::Result<Option<Self>> {
        let path = data_dir.join(NAME);
        match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.map_err(Into::into).and_then(|bytes| Self::decode(&bytes)).map(Some),
        }
        .with_context(|| format!("cannot carry on with the join or leave that {} records", path.display()))
    }

    fn decode(bytes: &[u8]) -> anyhow::Result<Self> {
        let Versioned { version } = serde_json::from_slice(bytes)?;
        ensure!(version == VERSION, "it has version {version}, and this release reads only version {VERSION}");
        let intent: Self = serde_json::from_slice(bytes)?;
        ensure!(set_aside::is_name(&intent.folder), "{:?} is no name for a folder of old data", intent.folder);
        Ok(intent)
    }

    /// Durably, and all or nothing.
    pub fn write(&self, data_dir: &Path) -> anyhow::Result<()> {
        let (draft, path) = (data_dir.join(DRAFT_NAME), data_dir.join(NAME));
        let write = || {
            let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
            file.write_all(&serde_json::to_vec(self)?)?;
            file.sync_all()?;
            fs::rename(&draft, &path)?;
            File::open(data_dir)?.sync_all()
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }

    /// Not synced: a record that comes back moves nothing, and a directory that has a cluster looks for no other.
    pub fn remove(data_dir: &Path) -> anyhow::Result<()> {
        let path = data_dir.join(NAME);
        match fs::remove_file(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.with_context(|| format!("cannot remove {}", path.display())),
        }
    }
}
