//! What the machine, or the container, allows the node.

use std::path::Path;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The machine's memory, or the lowest limit of the cgroups that the process is in.
pub fn memory_bytes() -> u64 {
    let system = rustix::system::sysinfo();
    let installed = system.totalram * u64::from(system.mem_unit);
    let memberships = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_memory_limit(Path::new("/sys/fs/cgroup"), &memberships).map_or(installed, |limit| limit.min(installed))
}

/// A limit may be set on any ancestor, as systemd does for a slice; in a container the root is the only one visible.
fn cgroup_memory_limit(root: &Path, memberships: &str) -> Option<u64> {
    let limits = memberships.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let (mount, files): (_, &[&str]) = match controllers {
            "" => (root.to_owned(), &["memory.max", "memory.high"]),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (root.join("memory"), &["memory.limit_in_bytes"])
            }
            _ => return None,
        };
        let files = Path::new(path).ancestors().flat_map(|group| files.iter().map(move |file| group.join(file)));
        files.filter_map(|file| std::fs::read_to_string(mount.join(file)).ok()?.trim().parse::<u64>().ok()).min()
    });
    limits.min()
}

/// Raises the limit on open files as far as it goes, and returns it.
pub fn raise_file_limit() -> u64 {
    let limit = getrlimit(Resource::Nofile);
    let raised = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    raised.map_or(limit.current, |()| limit.maximum).unwrap_or(u64::MAX)
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(memberships: &str, files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (path, contents) in files {
            std::fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            std::fs::write(root.path().join(path), contents).unwrap();
        }
        cgroup_memory_limit(root.path(), memberships)
    }

    #[test]
    fn the_lowest_limit_of_the_group_and_its_ancestors_counts() {
        let files =
            [("a.slice/memory.max", "1000\n"), ("a.slice/b.service/memory.max", "max\n"), ("other/memory.max", "1\n")];
        assert_eq!(limit("0::/a.slice/b.service\n", &files), Some(1000));
    }

    #[test]
    fn a_container_sees_its_limit_at_the_root() {
        assert_eq!(limit("0::/\n", &[("memory.max", "2000\n"), ("memory.high", "1500\n")]), Some(1500));
        assert_eq!(limit("4:memory:/docker/abc\n0::/\n", &[("memory/memory.limit_in_bytes", "3000\n")]), Some(3000));
    }

    #[test]
    fn an_unlimited_group_has_no_limit() {
        assert_eq!(limit("0::/a\n", &[("a/memory.max", "max\n")]), None);
    }
}
