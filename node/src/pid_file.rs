//! The file that `RABBITMQ_PID_FILE` names.

use std::fs;
use std::path::PathBuf;

use anyhow::Context;

use crate::configuration::variable;

/// The file is removed when this is dropped.
pub struct PidFile(PathBuf);

impl PidFile {
    /// Call it with the data directory locked, or a second start would take the running node's file.
    pub fn write() -> anyhow::Result<Option<Self>> {
        let Some(path) = variable("RABBITMQ_PID_FILE").map(PathBuf::from) else { return Ok(None) };
        let made = path.parent().map_or(Ok(()), fs::create_dir_all);
        made.and_then(|()| fs::write(&path, std::process::id().to_string()))
            .with_context(|| format!("cannot write RABBITMQ_PID_FILE, {}", path.display()))?;
        Ok(Some(Self(path)))
    }
}

impl Drop for PidFile {
    fn drop(&mut self) {
        if fs::read_to_string(&self.0).is_ok_and(|pid| pid == std::process::id().to_string()) {
            let _ = fs::remove_file(&self.0);
        }
    }
}
