//! The folder that a run works in.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::units::format_count;

/// Removed when dropped.
pub struct Scratch(PathBuf);

impl Scratch {
    /// Refuses a disk that the run could fill, since a node may be using it.
    pub fn create(parent: &Path, needed_bytes: u64) -> Result<Self> {
        let disk = rustix::fs::statvfs(parent).with_context(|| format!("cannot use {}", parent.display()))?;
        let free_bytes = disk.f_bavail.saturating_mul(disk.f_frsize);
        let [free, needed] = [free_bytes, needed_bytes].map(|bytes| format_count(bytes >> 20));
        ensure!(
            free_bytes >= needed_bytes,
            "{} has {free} MiB free, and the run may need {needed} MiB; lower --max-bytes",
            parent.display()
        );
        let path = parent.join(format!("leveret-bench-{:08x}", rand::random::<u32>()));
        // This fails if the name is taken, so all that is removed later is the run's own.
        fs::create_dir(&path).with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Self(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // The store's last request to the kernel may make a file during the first try.
        if let Err(error) = fs::remove_dir_all(&self.0).or_else(|_| fs::remove_dir_all(&self.0)) {
            eprintln!("warning: could not remove {}: {error}", self.0.display());
        }
    }
}
