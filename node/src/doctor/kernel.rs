//! The kernel's version, and whether its io_uring lets this process do what a shard does.

use std::path::Path;
use std::{fs, io, thread};

use leveret_engine::seam;
use leveret_engine::uring::{self, StartError};

use super::finding::{Finding, Verdict};
use super::limits;

type Version = (u32, u32);

/// The first with `IORING_OP_MKDIRAT`, the newest operation that a shard needs.
const OLDEST: Version = (5, 15);
/// On anything older, glommio ends the process.
const OLDEST_FOR_GLOMMIO: Version = (5, 8);
const UPGRADE: &str = "boot Linux 5.15 or later";

pub fn examine() -> Vec<Finding> {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let io_uring = match uring::probe() {
        Ok(()) if version(&release).is_some_and(|version| version < OLDEST_FOR_GLOMMIO) => {
            Finding::failure("io_uring", "it lacks operations that Leveret needs", UPGRADE)
        }
        Ok(()) => try_shard(),
        Err(error) => unavailable(error),
    };
    vec![judge_release(&release, io_uring.verdict == Verdict::Ok), io_uring]
}

fn version(release: &str) -> Option<Version> {
    let mut numbers = release.split(|character: char| !character.is_ascii_digit()).map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

/// Vendors port io_uring back, so what works counts for more than the number.
fn judge_release(release: &str, does_io_uring_work: bool) -> Finding {
    match (version(release).is_some_and(|version| version >= OLDEST), does_io_uring_work) {
        (true, _) => Finding::ok("kernel", format!("Linux {release}")),
        (false, true) => Finding::warning("kernel", format!("Linux {release} is older than is supported"), UPGRADE),
        (false, false) => Finding::failure("kernel", format!("Linux {release} is too old"), UPGRADE),
    }
}

fn try_shard() -> Finding {
    // The root folder exists, so this tries the operation and changes nothing.
    let shard = || uring::run_shard(None, async { seam::disk().create_folder(Path::new("/")).await });
    match thread::Builder::new().spawn(shard).map(thread::JoinHandle::join) {
        Ok(Ok(Ok(Ok(())))) => Finding::ok("io_uring", "a shard starts, and has the operations that it needs"),
        Ok(Ok(Ok(Err(error)))) => Finding::failure("io_uring", format!("it cannot make folders: {error}"), UPGRADE),
        Ok(Ok(Err(error))) => unavailable(error),
        Ok(Err(_)) => Finding::failure("io_uring", "a shard fails as it starts", LIFT_FILTER),
        Err(error) => Finding::failure("io_uring", format!("cannot start a thread: {error}"), "raise `ulimit -u`"),
    }
}

const LIFT_FILTER: &str = "allow io_uring_setup, io_uring_enter and io_uring_register: in a container with the \
    seccomp profile that ships with Leveret, seccomp.json, and under systemd with `SystemCallFilter=@aio`";

fn unavailable(error: StartError) -> Finding {
    let StartError::Refused(cause) = error else {
        return Finding::failure("io_uring", error.to_string(), limits::RAISE_LOCKED_MEMORY);
    };
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let is_disabled = matches!(read("/proc/sys/kernel/io_uring_disabled").trim(), "1" | "2");
    let is_filtered = read("/proc/self/status").lines().any(|line| line == "Seccomp:\t2");
    Finding::failure("io_uring", format!("it is refused: {cause}"), remedy(cause.kind(), is_disabled, is_filtered))
}

fn remedy(cause: io::ErrorKind, is_disabled: bool, is_filtered: bool) -> &'static str {
    match cause {
        io::ErrorKind::OutOfMemory => limits::RAISE_LOCKED_MEMORY,
        io::ErrorKind::PermissionDenied if is_disabled => {
            "run `sysctl kernel.io_uring_disabled=0` on the host, and put that setting in /etc/sysctl.d"
        }
        _ if is_filtered => LIFT_FILTER,
        io::ErrorKind::PermissionDenied => "allow io_uring in the SELinux or AppArmor policy",
        _ => "boot Linux 5.15 or later, built with CONFIG_IO_URING",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_kernel_fails_unless_its_io_uring_works() {
        let verdict = |release, works| judge_release(release, works).verdict;
        assert_eq!(verdict("5.15.0-91-generic", false), Verdict::Ok);
        assert_eq!(verdict("6.1-rc1", true), Verdict::Ok);
        assert_eq!(verdict("5.14.0-427.el9.x86_64", true), Verdict::Warning);
        assert_eq!(verdict("5.4.0", false), Verdict::Failure);
    }

    #[test]
    fn the_remedy_is_for_whatever_refused() {
        assert!(remedy(io::ErrorKind::PermissionDenied, true, true).contains("sysctl"));
        assert!(remedy(io::ErrorKind::PermissionDenied, false, true).contains("seccomp"));
        assert!(remedy(io::ErrorKind::OutOfMemory, false, true).contains("LimitMEMLOCK"));
        assert!(remedy(io::ErrorKind::Unsupported, false, false).contains("CONFIG_IO_URING"));
    }
}
