//! The data directory's file system, tried on a file without a name.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use leveret_config::Config;
use leveret_engine::seam::AlignedBytes;
use rustix::fs::OFlags;

use super::finding::Finding;
use crate::settings;
use crate::terminal::counted;

const MAX_SYNCS: usize = 100;
const TIME_FOR_SYNCS: Duration = Duration::from_secs(1);
/// Every confirm waits for a sync. Solid-state disks, attached or not, stay well below this.
const SLOW_SYNC: Duration = Duration::from_millis(10);
/// For the reserves and the first segments, beside the journals.
const HEADROOM_BYTES: u64 = 256 << 20;
const USE_LOCAL_DISK: &str = "put the data directory on ext4 or XFS, on a disk or a volume of its own";

pub fn examine(data_dir: &Path, config: &Config) -> Vec<Finding> {
    let data_dir = std::path::absolute(data_dir).unwrap_or_else(|_| data_dir.to_owned());
    // The node makes what is missing.
    let is_missing = |path: &Path| path.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
    let folder = data_dir.ancestors().find(|folder| !is_missing(folder)).unwrap_or(&data_dir);
    let user = rustix::process::geteuid().as_raw();
    let file = match tempfile::tempfile_in(folder) {
        Ok(file) => file,
        Err(error) => {
            let found = format!("user {user} cannot write in {}: {}", folder.display(), error.kind());
            let fix = "run this as the node's user, and give that user the directory, on a writable file system";
            return vec![Finding::failure("data_dir", found, fix)];
        }
    };
    let mut findings = vec![Finding::ok("data_dir", format!("user {user} can write in {}", folder.display()))];
    if let Err(error) = try_out(&file, config, &mut findings) {
        let found = format!("cannot write and sync a file in {}: {error}", folder.display());
        findings.push(Finding::failure("file_system", found, "free some space, or see `dmesg` for a failing disk"));
    }
    findings
}

fn try_out(file: &File, config: &Config, findings: &mut Vec<Finding>) -> io::Result<()> {
    let system = rustix::fs::fstatfs(file)?;
    findings.push(judge_type(system.f_type as u32));
    let (free_bytes, alarm_bytes) =
        (system.f_bavail.saturating_mul(system.f_frsize as u64), settings::bytes(config, config.disk_free_limit));
    findings.push(judge_space(free_bytes, alarm_bytes, config.journal_max_bytes));
    findings.push(match rustix::fs::fcntl_setfl(file, OFlags::DIRECT) {
        Ok(()) => Finding::ok("direct_io", "supported"),
        Err(_) => Finding::warning("direct_io", "not supported, so writes go through the page cache", USE_LOCAL_DISK),
    });
    findings.push(judge_syncs(time_syncs(file)?));
    Ok(())
}

/// The numbers are those of statfs(2).
fn judge_type(magic: u32) -> Finding {
    let unfit = |found| Finding::warning("file_system", found, USE_LOCAL_DISK);
    match magic {
        0xEF53 => Finding::ok("file_system", "ext4, or an older ext"),
        0x5846_5342 => Finding::ok("file_system", "XFS"),
        0x0102_1994 | 0x8584_58F6 => unfit("in memory, so a reboot loses every message"),
        0x794C_7630 => unfit("an overlay, so the messages go with the container"),
        0x9123_683E | 0x2FC1_2FC1 => unfit("copy-on-write, so the space that the node reserves may not be there"),
        0x6969 | 0xFF53_4D42 | 0xFE53_4D42 | 0x00C3_6400 | 0x0102_1997 | 0x6573_5546 => {
            unfit("remote or in user space, so its locks and syncs may not hold")
        }
        _ => unfit(&format!("of type {magic:#x}, which Leveret does not know")),
    }
}

fn judge_space(free_bytes: u64, alarm_bytes: u64, journal_bytes: u64) -> Finding {
    let found = format!("{} MiB free; publishers are blocked below {} MiB", free_bytes >> 20, alarm_bytes >> 20);
    let wanted_bytes = alarm_bytes.saturating_add(journal_bytes).saturating_add(HEADROOM_BYTES);
    let fix = format!("have at least {} MiB free, or lower `disk_free_limit`", wanted_bytes >> 20);
    match free_bytes {
        _ if free_bytes <= alarm_bytes => Finding::failure("free_space", found, fix),
        _ if free_bytes < wanted_bytes => Finding::warning("free_space", found, fix),
        _ => Finding::ok("free_space", found),
    }
}

/// Of a block that is written over, as a journal's are.
fn time_syncs(file: &File) -> io::Result<Vec<Duration>> {
    let block = AlignedBytes::padded(b"leveret doctor");
    let sync = || {
        let start = Instant::now();
        file.write_all_at(&block, 0).and_then(|()| file.sync_data()).map(|()| start.elapsed())
    };
    sync()?;
    let deadline = Instant::now() + TIME_FOR_SYNCS;
    (0..MAX_SYNCS).take_while(|&count| count == 0 || Instant::now() < deadline).map(|_| sync()).collect()
}

fn judge_syncs(mut times: Vec<Duration>) -> Finding {
    times.sort();
    let [median, longest] = [times.get(times.len() / 2), times.last()].map(|time| time.copied().unwrap_or_default());
    let writes = counted(times.len(), "synced write");
    let found = format!("{median:.1?} in the median of {writes}, and {longest:.1?} at most");
    match median > SLOW_SYNC {
        true => Finding::warning("sync_latency", found, "use a solid-state disk that nothing else keeps busy"),
        false => Finding::ok("sync_latency", found),
    }
}

#[cfg(test)]
mod tests {
    use super::super::finding::Verdict;
    use super::*;

    #[test]
    fn one_slow_sync_does_not_make_a_slow_disk() {
        let verdict = |times: [u64; 3]| judge_syncs(times.map(Duration::from_millis).into()).verdict;
        assert_eq!(verdict([1, 500, 1]), Verdict::Ok);
        assert_eq!(verdict([20, 1, 20]), Verdict::Warning);
    }

    #[test]
    fn there_must_be_room_for_the_journals_above_the_alarm() {
        let verdicts = [50, 400, 600].map(|mib: u64| judge_space(mib << 20, 50 << 20, 256 << 20).verdict);
        assert_eq!(verdicts, [Verdict::Failure, Verdict::Warning, Verdict::Ok]);
    }
}
