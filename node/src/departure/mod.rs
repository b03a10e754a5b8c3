//! Joining another cluster, or leaving this one, while the node runs.
//!
//! A data directory belongs to one cluster for life. So the node records its intent, stops, and executes itself
//! again. Any start that finds the record sets the old data aside, which makes a crash no different from the restart.

mod intent;
mod set_aside;

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::{env, process};

use leveret_server::{ClusterSettings, Seed};

pub use intent::Destination;
use intent::Intent;

pub struct Departures {
    data_dir: PathBuf,
    is_ready: AtomicBool,
    is_paused: AtomicBool,
    /// Holds whether this process has recorded a departure.
    turn: Mutex<bool>,
}

/// The right to part from the cluster, which one command has at a time.
pub struct Turn<'a> {
    departures: &'a Departures,
    is_recorded: MutexGuard<'a, bool>,
}

impl Departures {
    /// Carries on with the recorded departure, if there is one. The caller holds the directory's lock.
    pub fn resume(data_dir: PathBuf, cluster: &mut ClusterSettings) -> anyhow::Result<Self> {
        let mut is_paused = false;
        if let Some(mut intent) = Intent::read(&data_dir)? {
            is_paused = intent.is_paused;
            // Once this is recorded, whatever is in the directory belongs to the new cluster.
            if !intent.is_set_aside {
                set_aside::move_data(&data_dir, &intent.folder)?;
                intent.is_set_aside = true;
                intent.write(&data_dir)?;
            }
            let folder = data_dir.join(&intent.folder);
            tracing::info!("this node is to {}; its old data is in {}", intent.destination, folder.display());
            cluster.seeds = match intent.destination {
                // No node can have this name, so the seed is never taken for this one, or for a peer's address.
                Destination::Join(address) => vec![Seed { name: format!("at {address}"), address }],
                Destination::Alone => Vec::new(),
            };
            cluster.discovery = None;
            cluster.must_join = !cluster.seeds.is_empty();
        }
        Ok(Self { data_dir, is_ready: false.into(), is_paused: is_paused.into(), turn: false.into() })
    }

    /// The node serves clients, so its directory has a cluster.
    pub fn arrive(&self) {
        let is_recorded = self.turn.lock();
        if is_recorded.as_deref().is_ok_and(|is_recorded| *is_recorded) {
            return;
        }
        if let Err(error) = Intent::remove(&self.data_dir) {
            tracing::warn!("{error:#}");
        }
        self.is_ready.store(true, Ordering::SeqCst);
    }

    /// False from when a departure is recorded until the next process has arrived.
    pub fn is_ready(&self) -> bool {
        self.is_ready.load(Ordering::SeqCst)
    }

    /// Whether clients are kept out until `start_app`.
    pub fn is_paused(&self) -> bool {
        self.is_paused.load(Ordering::SeqCst)
    }

    pub fn set_paused(&self, is_paused: bool) {
        self.is_paused.store(is_paused, Ordering::SeqCst);
    }

    pub fn take_turn(&self, must_be_ready: bool) -> Result<Turn<'_>, String> {
        let is_recorded = self.turn.try_lock().map_err(|_| "this node is already joining or leaving a cluster")?;
        match !*is_recorded && (self.is_ready() || !must_be_ready) {
            true => Ok(Turn { departures: self, is_recorded }),
            false => Err("this node is still starting, or about to restart; its log says more".to_owned()),
        }
    }
}

impl Turn<'_> {
    /// The node must restart after this.
    pub fn record(mut self, destination: Destination) -> anyhow::Result<()> {
        let Departures { data_dir, is_ready, .. } = self.departures;
        Intent::new(destination, set_aside::unused_name(data_dir), self.departures.is_paused()).write(data_dir)?;
        *self.is_recorded = true;
        is_ready.store(false, Ordering::SeqCst);
        Ok(())
    }
}

/// Keeps the pid, so that a supervisor notices nothing. Returns only if it fails.
pub fn execute_again() -> anyhow::Error {
    let execute = |program: PathBuf| {
        let mut arguments = env::args_os();
        process::Command::new(program).arg0(arguments.next().unwrap_or_default()).args(arguments).exec()
    };
    // The path keeps the process's name. The link still works after an upgrade has replaced the file.
    let _ = env::current_exe().map(execute);
    anyhow::Error::new(execute("/proc/self/exe".into())).context("cannot restart; start the node, and it will carry on")
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use leveret_engine::peer::Address;

    use super::*;

    const OLD_DATA: [&str; 6] = ["damaged", "identity.a", "identity.b", "metadata", "store-0", "store-1"];

    fn names_in(folder: &Path) -> Vec<String> {
        let entries = fs::read_dir(folder).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    fn about_to(destination: Destination) -> tempfile::TempDir {
        let directory = tempfile::tempdir().unwrap();
        for name in OLD_DATA.into_iter().chain(["leveret.conf"]) {
            fs::write(directory.path().join(name), "old").unwrap();
        }
        Intent::new(destination, "set-aside-1".to_owned(), false).write(directory.path()).unwrap();
        directory
    }

    #[test]
    fn a_move_is_finished_wherever_a_crash_cut_it_short() {
        for moved in 0..=OLD_DATA.len() {
            let directory = about_to(Destination::Alone);
            let (path, aside) = (directory.path(), directory.path().join("set-aside-1"));
            fs::create_dir(&aside).unwrap();
            OLD_DATA[..moved].iter().for_each(|name| fs::rename(path.join(name), aside.join(name)).unwrap());
            Departures::resume(path.to_owned(), &mut ClusterSettings::default()).unwrap().arrive();
            assert_eq!(names_in(&aside), OLD_DATA);
            assert_eq!(names_in(path), ["leveret.conf", "set-aside-1"]);
        }
    }

    #[test]
    fn a_crash_before_arriving_keeps_the_new_data_and_the_destination() {
        let address = Address { host: "127.0.0.1".to_owned(), port: 7 };
        let directory = about_to(Destination::Join(address.clone()));
        let (path, mut cluster) = (directory.path(), ClusterSettings::default());
        Departures::resume(path.to_owned(), &mut ClusterSettings::default()).unwrap();
        fs::write(path.join("identity.a"), "new").unwrap();
        Departures::resume(path.to_owned(), &mut cluster).unwrap();
        assert_eq!(fs::read(path.join("identity.a")).unwrap(), b"new");
        assert_eq!(fs::read(path.join("set-aside-1/identity.a")).unwrap(), b"old");
        assert!(cluster.must_join && cluster.seeds[0].address == address);
    }
}
