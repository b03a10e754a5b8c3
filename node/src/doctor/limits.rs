//! The limits of this process, which a node started in the same way would have.

use rustix::process::{Resource, getrlimit};

use super::finding::Finding;
use crate::{machine, settings};

/// With less, glommio refuses to start.
const LEAST_LOCKED_KIB: u64 = 512;
/// Four rings and glommio's buffers, rounded up. Whether rings count depends on the kernel's version.
const LOCKED_KIB_PER_SHARD: u64 = 320;
/// What a node should have room for if `connection_max` does not say.
const USUAL_CONNECTIONS: u64 = 10_000;

pub const RAISE_LOCKED_MEMORY: &str = "raise the limit on locked memory: `LimitMEMLOCK=128M` under systemd, as in the \
    packaged unit; `--ulimit memlock=134217728` for a container; `ulimit -l 131072` in a shell";
const RAISE_OPEN_FILES: &str = "raise the hard limit on open files: `LimitNOFILE=524288` under systemd, as in the \
    packaged unit; `--ulimit nofile=524288` for a container; `nofile` in /etc/security/limits.conf for a shell";

pub fn locked_memory(shards: usize) -> Finding {
    let Some(kib) = getrlimit(Resource::Memlock).current.map(|bytes| bytes >> 10) else {
        return Finding::ok("memlock", "no limit");
    };
    let wanted_kib = LEAST_LOCKED_KIB.max(shards as u64 * LOCKED_KIB_PER_SHARD);
    let found = format!("the limit is {kib} KiB, and `shards = {shards}` takes up to {wanted_kib} KiB");
    match kib {
        ..LEAST_LOCKED_KIB => Finding::failure("memlock", found, RAISE_LOCKED_MEMORY),
        _ if kib < wanted_kib => Finding::warning("memlock", found, RAISE_LOCKED_MEMORY),
        _ => Finding::ok("memlock", found),
    }
}

pub fn open_files(shards: usize, connection_max: Option<usize>) -> Finding {
    let files = machine::raise_file_limit();
    let connections = settings::files_for_connections(files, shards);
    let wanted = connection_max.map_or(USUAL_CONNECTIONS, |max| max as u64);
    let found = format!("the limit is {files}, which leaves room for {connections} connections");
    match connections < wanted {
        true => Finding::warning("open_files", format!("{found}, not {wanted}"), RAISE_OPEN_FILES),
        false => Finding::ok("open_files", found),
    }
}
