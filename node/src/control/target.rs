//! Which node a command is for.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, bail};

use super::beacon;
use super::client::{Client, Silence};
use super::folder::SocketFolder;
use crate::{configuration, node_name};

#[derive(clap::Args)]
pub struct Target {
    /// The node's name, as NAME or NAME@HOST [default: RABBITMQ_NODENAME, or else the node in the default directory,
    /// or else the only one on this machine]
    #[arg(id = "target", short = 'n', long = "node", global = true, value_name = "NODE", display_order = 100)]
    node: Option<String>,
    /// The data directory of the node to ask
    #[arg(long, global = true, value_name = "DIR", display_order = 100)]
    data_dir: Option<PathBuf>,
}

impl Target {
    pub fn find(&self, patience: Option<Duration>) -> anyhow::Result<Client> {
        let by_default = || configuration::variable("RABBITMQ_NODENAME").filter(|_| self.data_dir.is_none());
        let Some(wanted) = self.node.clone().or_else(by_default) else { return self.local(patience) };
        if self.data_dir.is_none()
            && let Some(client) = search(Some(&wanted), patience)?
        {
            return Ok(client);
        }
        let absent = || Silence::NotRunning(format!("no node called {wanted} is running on this machine"));
        let mut client =
            self.local(patience).map_err(|error| if self.data_dir.is_some() { error } else { absent().into() })?;
        let own = client.describe()?.name;
        if !is_called(&own, &wanted) {
            let Ok(status) = client.status() else { bail!(absent()) };
            let member = status.nodes.into_iter().find(|node| is_called(&node.name, &wanted));
            let stranger = || Silence::NotRunning(format!("{}, or in the cluster of {own}", absent()));
            client.stands_in_for = Some(member.ok_or_else(stranger)?.name);
        }
        Ok(client)
    }

    fn local(&self, patience: Option<Duration>) -> anyhow::Result<Client> {
        if let Some(data_dir) = &self.data_dir {
            return Ok(Client::new(data_dir.clone(), None, patience));
        }
        if let Some(client) = come_upon(configuration::data_dir(&node_name::resolve(None)?), patience)? {
            return Ok(client);
        }
        let absent = "no node is running on this machine; start one, or name its directory with --data-dir";
        Ok(search(None, patience)?.ok_or(Silence::NotRunning(absent.to_owned()))?)
    }
}

/// A name without a host stands for any host.
pub fn is_called(node: &str, wanted: &str) -> bool {
    node.eq_ignore_ascii_case(wanted) || node.split('@').next() == Some(wanted)
}

/// A node in a directory that the operator has not named, so that it matters whose it is.
fn come_upon(data_dir: PathBuf, patience: Option<Duration>) -> anyhow::Result<Option<Client>> {
    let owner = SocketFolder::open(&data_dir).and_then(|folder| folder.owner()).ok();
    let client = Client::new(data_dir, Some(owner.unwrap_or(u32::MAX)), patience);
    match client.connect() {
        Err(error) if error.is::<Silence>() => Ok(None),
        connected => connected.map(|_| Some(client)),
    }
}

/// Where a trusted user's node fits, the others' are passed over. Among equals nothing is guessed.
fn search(wanted: Option<&str>, patience: Option<Duration>) -> anyhow::Result<Option<Client>> {
    let (data_dirs, have_all_answered) =
        beacon::data_dirs(wanted).context("cannot look for nodes; name a directory with --data-dir")?;
    let (mut found, mut obstacle) = (Vec::new(), None);
    for data_dir in data_dirs {
        come_upon(data_dir, patience).map_or_else(|error| obstacle = Some(error), |client| found.extend(client));
    }
    for is_trusted in [true, false] {
        let mut fitting = Vec::new();
        for client in found.extract_if(.., |client| client.found_owner.is_some_and(trusts) == is_trusted) {
            let name = client.describe()?.name;
            if wanted.is_none_or(|wanted| is_called(&name, wanted)) {
                fitting.push((format!("{name} in {}", client.data_dir.display()), client));
            }
        }
        if fitting.len() > 1 {
            let choices: Vec<_> = fitting.into_iter().map(|(choice, _)| choice).collect();
            bail!("several nodes are running; pick one with -n or --data-dir: {}", choices.join(", "));
        }
        // Otherwise a silent node may be the one that is meant.
        let is_sure = have_all_answered || (is_trusted && wanted.is_some() && fitting.len() == 1);
        if !is_sure {
            bail!("a node on this machine runs, but does not answer; pick one with --data-dir");
        }
        if let Some((_, client)) = fitting.pop() {
            return Ok(Some(client));
        }
    }
    obstacle.map_or(Ok(None), Err)
}

/// Anybody can start a node under any name. These users are the operator, or accounts that only root hands out.
pub fn trusts(user: u32) -> bool {
    let operators =
        [Some(rustix::process::geteuid().as_raw()), env::var("SUDO_UID").ok().and_then(|id| id.parse().ok())];
    operators.contains(&Some(user)) || is_service(user, &fs::read_to_string("/etc/passwd").unwrap_or_default())
}

/// System accounts, systemd's dynamic ones up to `nobody`, and those that are named for the broker.
fn is_service(user: u32, accounts: &str) -> bool {
    let is_named = |line: &str| match line.split(':').collect::<Vec<_>>()[..] {
        ["leveret" | "rabbitmq", _, id, ..] => id.parse() == Ok(user),
        _ => false,
    };
    matches!(user, ..1000 | 61184..=65534) || accounts.lines().any(is_named)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn people_and_their_subordinate_ids_are_not_services() {
        let accounts = "eve:x:1000:1001::/home/eve:/bin/sh\nrabbitmq:x:1001:1000::/:/bin/sh\n";
        let services = [0, 999, 1000, 1001, 1002, 65534, 100_000, u32::MAX].map(|user| is_service(user, accounts));
        assert_eq!(services, [true, true, false, true, false, true, false, false]);
    }
}
