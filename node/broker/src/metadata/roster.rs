//! The cluster's nodes.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Code, Name, Refusal};

/// The others follow the metadata without a vote, so that a large cluster commits as fast as a small one.
const MAX_METADATA_VOTERS: usize = 5;
pub const MAX_NODES: usize = 64;

/// What a node says of itself each time it starts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    /// Of its data directory: a node that was wiped comes back with another.
    pub id: u64,
    pub name: Name,
    /// The host and port where it listens for peers, if it does.
    pub address: Option<(String, u16)>,
    pub zone: Option<String>,
    /// The newest version of the cluster protocol that it speaks.
    pub version: u32,
    /// The names of those in its configuration.
    #[serde(default)]
    pub static_shovels: Vec<Name>,
    /// The host and port that stream clients are sent to: without TLS, and with.
    #[serde(default)]
    pub stream_addresses: [Option<(String, u16)>; 2],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Duty {
    #[default]
    Serving,
    /// For maintenance: it takes no clients and leads nothing that another node can.
    Drained,
    /// Drained, and its replicas are moving to other nodes.
    Leaving,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub profile: Profile,
    pub duty: Duty,
    /// The boot and serial of its last command that was applied.
    pub last_command: (u64, u64),
    /// It runs no shovels or federation links.
    #[serde(default)]
    pub is_off_links: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    /// In the order they joined.
    pub members: Vec<Member>,
    pub forgotten: BTreeSet<u64>,
    /// The version that every node has reached. Nothing newer may be logged, and nothing older may take part.
    pub version: u32,
}

impl Roster {
    pub fn member(&self, id: u64) -> Option<&Member> {
        self.members.iter().find(|member| member.profile.id == id)
    }

    pub(super) fn member_mut(&mut self, id: u64) -> Option<&mut Member> {
        self.members.iter_mut().find(|member| member.profile.id == id)
    }

    pub fn named(&self, name: &str) -> Option<&Member> {
        self.members.iter().find(|member| *member.profile.name == *name)
    }

    pub fn ids(&self) -> impl Iterator<Item = u64> {
        self.members.iter().map(|member| member.profile.id)
    }

    pub fn name_of(&self, id: u64) -> Name {
        self.member(id).map_or_else(|| format!("former node {id:016x}").into(), |member| member.profile.name.clone())
    }

    /// The oldest members, taken from each zone in turn.
    pub fn metadata_voters(&self) -> Vec<u64> {
        let mut staying: Vec<(usize, &Profile)> = Vec::new();
        for Member { profile, .. } in self.members.iter().filter(|member| member.duty != Duty::Leaving) {
            staying.push((staying.iter().filter(|(_, older)| older.zone == profile.zone).count(), profile));
        }
        staying.sort_by_key(|(older_in_zone, _)| *older_in_zone);
        staying.into_iter().map(|(_, profile)| profile.id).take(MAX_METADATA_VOTERS).collect()
    }

    /// A node that has run since this directory was copied has given votes and serials that the copy knows nothing of.
    pub fn check_boot(&self, id: u64, boot: u64) -> Result<(), Refusal> {
        match self.member(id).filter(|member| member.last_command.0 > boot) {
            None => Ok(()),
            Some(member) => Err(Code::NotAllowed.because(format!(
                "node `{}` runs on an old copy of its data directory; start it with an empty one, and it is rebuilt",
                member.profile.name
            ))),
        }
    }

    /// Why a node with this id and version may not take part, if it may not.
    pub fn check_welcome(&self, id: u64, name: &str, version: u32) -> Result<(), Refusal> {
        let reason = if self.forgotten.contains(&id) {
            format!("node `{name}` was removed from the cluster, and can join again only with an empty data directory")
        } else if version < self.version {
            format!(
                "node `{name}` speaks cluster protocol version {version} at most, but every node has been upgraded to \
                 version {}",
                self.version
            )
        } else {
            return Ok(());
        };
        Err(Code::NotAllowed.because(reason))
    }

    pub(super) fn raise_version(&mut self) {
        self.version = self.members.iter().map(|member| member.profile.version).min().unwrap_or(0).max(self.version);
    }
}
