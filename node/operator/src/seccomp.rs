//! Putting the broker's seccomp profile on a host, since the runtimes' default ones forbid io_uring.

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

const PROFILE: &str = include_str!("../../deploy/seccomp.json");
const CHECK_INTERVAL: Duration = Duration::from_secs(60);

/// Below the kubelet's `seccomp` folder.
pub const PROFILE_PATH: &str = "leveret/seccomp.json";

fn install(folder: &Path) -> io::Result<()> {
    let (file, draft) = (folder.join("seccomp.json"), folder.join(".draft"));
    if !fs::read(&file).is_ok_and(|found| found == PROFILE.as_bytes()) {
        // A container that starts meanwhile must not read half of it.
        fs::write(&draft, PROFILE)?;
        fs::rename(draft, &file)?;
        tracing::info!("wrote {}", file.display());
    }
    Ok(())
}

pub async fn keep_in(folder: &Path) -> Result<(), String> {
    loop {
        install(folder).map_err(|cause| format!("cannot write the profile in {}: {cause}", folder.display()))?;
        tokio::time::sleep(CHECK_INTERVAL).await;
    }
}
